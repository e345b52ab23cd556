"""hermes-kernel with its defaults, so with the sandbox, validation, redaction and history.

With `--beside`, earlier commits run this file too, for the works in `WORKS_OF_COMMITS`.
"""

import asyncio
import json
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from harness import (
    AT_ONCE,
    CALLS,
    CELLS,
    HELLO,
    REAL_CALLS,
    REAL_SERVER,
    SERVER,
    SESSIONS,
    ZONE,
    pss,
    serve,
    timed,
)

import hermes_kernel
from hermes_host import Host

CONFIG = {
    "mcp_servers": {"s": SERVER | {"env": {"API_TOKEN": "a-secret-to-look-for"}}},
    "code_execution": {"expose_mcp_tools": True, "max_tool_calls": CALLS},
}
TEXTS = ["x{}", "x{}-*", ["y{}", "z{}"]]
OTHER_TESTS = [{"regex": "x{}[0-9]+"}, {"not": "h*"}]
TIMED_CELL = """
import time
from hermes_tools import tools
samples = []
for _ in range({times}):
    started = time.perf_counter()
    {call}
    samples.append(round((time.perf_counter() - started) * 1000, 4))
print(samples)
"""


async def run(session, code):
    result = await session.execute(code)
    assert result.status == "success", result.error
    assert result.kernel.sandbox != "none"
    return result


def with_rules(on_the_tool, tests):
    """100 rules, none of which stops the call. The others name other tools."""
    grants = {"allow": [], "ask": [], "deny": []}
    for n in range(100):
        test = json.loads(json.dumps(tests[n % len(tests)]).replace("{}", str(n)))
        tool = "s/echo" if n < on_the_tool else f"other/tool_{n}"
        grants[list(grants)[n % 3]].append({"tool": tool, "when": {"text": test}})
    return CONFIG | {"code_execution": CONFIG["code_execution"] | {"grants": grants}}


async def rules(*kind):
    """One host, kernel and server, whose config goes back and forth."""
    samples = {"host": [], "no rules": []}
    cell = TIMED_CELL.format(call=f"tools.s.echo(**{HELLO})", times=CALLS // 10)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.json")).write_text(json.dumps(CONFIG))
        async with Host(path, lazy=True) as host:
            await run(session := await host.session(), cell)
            turns = [("host", with_rules(*kind)), ("no rules", CONFIG)]
            for number in range(20):
                for name, config in turns[:: 1 if number % 2 else -1]:
                    # As long as the other: a file that has just changed is read at each call.
                    path.write_text(json.dumps(config).ljust(10_000))
                    samples[name] += json.loads((await run(session, cell)).output)
    return samples


async def following(**how):
    import followed

    return await followed.compare(CONFIG, run, **how)


async def start(**how):
    import starts

    return starts.serve(CONFIG, **how)


async def window(figure):
    import windows

    return await asyncio.to_thread(windows.compare, figure)


async def main():
    async with Host(CONFIG) as host, AsyncExitStack() as stack:
        await run(session := await host.session(), "pass")
        real = None

        async def real_calls():
            """On a host of its own, so that the other works do not wait for this server."""
            nonlocal real
            if real is None:
                config = CONFIG | {"mcp_servers": {"s": CONFIG["mcp_servers"]["s"] | REAL_SERVER}}
                real = await (await stack.enter_async_context(Host(config))).session()
            cell = TIMED_CELL.format(call=f"tools.s.get_current_time(**{ZONE})", times=REAL_CALLS)
            return json.loads((await run(real, cell)).output)

        async def sources():
            """Where the host's process and the kernel's have their code from."""
            in_kernel = await run(session, "import hermes_kernel; print(hermes_kernel.__file__)")
            return [hermes_kernel.__file__, in_kernel.output.strip()]

        async def idle():
            await host.context.spare.ready()

        async def in_a_cell(call, times):
            cell = TIMED_CELL.format(call=f"tools.s.{call}", times=times)
            return json.loads((await run(session, cell)).output)

        async def sessions(count):
            """Closing is timed too when there are several, since a spare starts meanwhile."""
            opened = []

            async def begin():
                if opened:
                    await opened.pop().close()
                opened.append(await host.session())
                await run(opened[0], "pass")

            total = sum(await timed(begin, count))
            await opened.pop().close()
            await idle()
            return [total]

        async def memory():
            async with await host.session() as other:
                await run(other, "pass")
                await idle()
                return pss(other._supervisor.kernel._launched.process.pid)

        await serve(
            {
                "initialize": lambda: start(runs_a_cell=False),
                "serve": lambda: start(runs_a_cell=True),
                "idle": lambda: timed(idle),
                "call": lambda: in_a_cell(f"echo(**{HELLO})", CALLS),
                "real": real_calls,
                "sources": sources,
                "rules": lambda: rules(10, TEXTS + OTHER_TESTS),
                "globs": lambda: rules(100, TEXTS),
                "regexes": lambda: rules(100, OTHER_TESTS),
                "following": lambda: following(is_rewritten=False),
                "rewriting": lambda: following(is_rewritten=True),
                "cell": lambda: timed(lambda: run(session, "pass"), CELLS),
                "session": lambda: sessions(1),
                "sessions": lambda: sessions(SESSIONS),
                "concurrent": lambda: in_a_cell(f"sleep.map([{HELLO}] * {AT_ONCE}, {AT_ONCE})", 3),
                "text": lambda: in_a_cell(f"text(**{HELLO})", 3),
                "rows": lambda: in_a_cell(f"rows(**{HELLO})", 1),
                "memory": memory,
                "window": lambda: window("idle"),
                "window-cpu": lambda: window("cpu"),
                "window-used": lambda: window("used"),
            }
        )


asyncio.run(main())
