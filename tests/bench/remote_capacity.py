"""What a remote session, and a call from one, cost the host's machine.

It counts the host and the programs that carry its links (ssh clients, Ray's driver), and neither
the far side nor the server. Time is CPU time, so a far side on the same machine distorts it little.

    python -m tests.bench.remote_capacity [ssh] [ray]
"""

import asyncio
import sys
import time
from contextlib import ExitStack

import psutil

from hermes_host import Host
from tests.bench.remote_call import config, start_remote_machine
from tests.bench.tool_call import CALLS, from_a_cell

SESSIONS, BUSY, IDLE_SECONDS = 16, 4, 18


def carriers():
    children = psutil.Process().children()
    return [p for p in children if p.name() == "ssh" or "ray_bridge" in " ".join(p.cmdline())]


def usage():
    host = psutil.Process()
    return {
        "host_mb": host.memory_full_info().uss / 1e6,
        "carriers_mb": sum(process.memory_full_info().uss for process in carriers()) / 1e6,
        "descriptors": host.num_fds(),
        "threads": host.num_threads(),
        "host_cpu": time.process_time(),
        "carriers_cpu": sum(sum(process.cpu_times()[:2]) for process in carriers()),
    }


def growth(before, count):
    return {key: (value - before[key]) / count for key, value in usage().items()}


async def used_session(host):
    session = await host.session()
    result = await session.execute("import hermes_tools\nhermes_tools.tools.s.echo(text='')")
    assert result.status == "success", result.error
    return session


async def measure(name, launcher):
    launcher |= {"resources": {"cpu": 0.1}} if name == "ray" else {}
    async with Host(config(launcher, max_session_kernels=SESSIONS + 1)) as host:
        await used_session(host)
        first = usage()
        sessions = [await used_session(host) for _ in range(SESSIONS)]
        each = growth(first, SESSIONS)

        before = usage()
        await asyncio.sleep(IDLE_SECONDS)
        idle = growth(before, IDLE_SECONDS / 100)

        before = usage()
        await asyncio.gather(*map(from_a_cell, sessions[:BUSY]))
        call = growth(before, BUSY * CALLS / 1000)
    print(
        f"{name}: with one session, host {first['host_mb']:.0f} MB"
        f" and carriers {first['carriers_mb']:.0f} MB\n"
        f"  each further session: host {each['host_mb']:.2f} MB,"
        f" carriers {each['carriers_mb']:.2f} MB, {each['descriptors']:.0f} descriptors,"
        f" {each['threads']:.0f} threads\n"
        f"  {SESSIONS + 1} idle: {idle['host_cpu'] + idle['carriers_cpu']:.1f}% of a core\n"
        f"  CPU for a call, with {BUSY} sessions calling: host {call['host_cpu']:.2f} ms,"
        f" carriers {call['carriers_cpu']:.2f} ms"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["ssh", "ray"]:
        with ExitStack() as stack:
            asyncio.run(measure(name, start_remote_machine(name, stack)))
