"""ipybox, with its sandbox and its approvals off."""

import asyncio
import json
from pathlib import Path

from harness import AT_ONCE, CALLS, CELLS, SERVER, serve, timed
from ipybox import CodeExecutor, generate_mcp_sources

TIMED_CELL = """
import time
from concurrent.futures import ThreadPoolExecutor
from mcptools.s import {tool} as tool
def call(_=None):
    return tool.run(tool.Params(text="hello"))
samples = []
for _ in range({times}):
    started = time.perf_counter()
    {call}
    samples.append(round((time.perf_counter() - started) * 1000, 4))
print(samples)
"""


def executor():
    return CodeExecutor(approve_tool_calls=False, log_level="ERROR")


async def new_session():
    other = executor()

    async def begin():
        await other.__aenter__()
        await other.execute("pass")

    samples = await timed(begin)
    await other.__aexit__(None, None, None)
    return samples


async def main():
    await generate_mcp_sources("s", SERVER, Path("mcptools"))
    async with executor() as box:
        await box.execute("pass")

        async def in_a_cell(tool, times, call="call()"):
            result = await box.execute(TIMED_CELL.format(tool=tool, times=times, call=call))
            return json.loads(result.text)

        at_once = f"list(ThreadPoolExecutor({AT_ONCE}).map(call, range({AT_ONCE})))"
        await serve(
            {
                "call": lambda: in_a_cell("echo", CALLS),
                "cell": lambda: timed(lambda: box.execute("pass"), CELLS),
                "session": new_session,
                "concurrent": lambda: in_a_cell("sleep", 3, at_once),
                "text": lambda: in_a_cell("text", 3),
            }
        )


asyncio.run(main())
