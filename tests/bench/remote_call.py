"""A tool call from a kernel on each launcher, beside the same call from a local kernel.

All go to the same trivial stdio server, in rounds that alternate. The default is `ssh` alone:

    python -m tests.bench.remote_call [ssh] [command] [container] [ray]
"""

import asyncio
import statistics
import sys
import time
from contextlib import AsyncExitStack, ExitStack

from hermes_host import Host
from tests import remote_machines
from tests.bench.tool_call import CALLS, ROUNDS, SERVER, from_a_cell


def start_remote_machine(name, stack):
    """Gives the launcher's config."""
    if name in ("local", "command"):
        return remote_machines.COMMAND if name == "command" else {}
    kinds = {
        "ssh": remote_machines.Sshd,
        "container": remote_machines.Podman,
        "ray": remote_machines.RayCluster,
    }
    remote_machine = kinds[name](stack)
    if name == "ray":
        stack.enter_context(remote_machine.enter())
    return remote_machine.launcher


def config(launcher, **more):
    settings = {"expose_mcp_tools": True, "max_tool_calls": CALLS, "launcher": launcher}
    return {"mcp_servers": {"s": SERVER}, "code_execution": settings | more}


async def compare(name, launcher, local):
    async with Host(config(launcher)) as host:
        session = await host.session()
        starts = []
        for _ in range(4):
            started = time.perf_counter()
            assert (await session.execute("1", reset=True)).status == "success"
            starts.append(time.perf_counter() - started)
        rounds = [(await from_a_cell(local), await from_a_cell(session)) for _ in range(ROUNDS + 1)]
    del rounds[0], starts[0]  # They warm up.
    here, there = (statistics.median(t for pair in rounds for t in pair[n]) * 1000 for n in (0, 1))
    ratios = [statistics.median(far) / statistics.median(near) for near, far in rounds]
    print(
        f"{name:10} call {there:.3f} ms, local {here:.3f} ms,"
        f" ratio {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f});"
        f" new kernel {statistics.median(starts):.1f} s"
    )


async def main(names):
    async with AsyncExitStack() as stack:
        local = await (await stack.enter_async_context(Host(config({})))).session()
        for name in names:
            with ExitStack() as remote_machine:
                await compare(name, start_remote_machine(name, remote_machine), local)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ["ssh"]))
