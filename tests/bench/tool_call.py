"""A tool call from a cell, beside the same call made directly with the SDK's client.

Both go to the same trivial stdio server, in rounds that alternate. Run it with `make bench`.
"""

import ast
import asyncio
import statistics
import sys
import time

from mcp import Client, StdioServerParameters

from hermes_host import Host
from tests.support import SERVERS

ROUNDS, CALLS = 9, 1000
SERVER = {"command": sys.executable, "args": ["-I", "-S", str(SERVERS / "echo.py")]}
CELL = f"""
import time
from hermes_tools import mcp__s__echo
times = []
for _ in range({CALLS}):
    started = time.perf_counter()
    mcp__s__echo(text="hello")
    times.append(time.perf_counter() - started)
print(times)
"""


async def from_a_cell(session):
    result = await session.execute(CELL)
    assert result.tool_calls_made == CALLS, result.error
    return ast.literal_eval(result.output)


async def directly(client):
    times = []
    for _ in range(CALLS):
        started = time.perf_counter()
        await client.call_tool("echo", {"text": "hello"})
        times.append(time.perf_counter() - started)
    return times


async def main():
    settings = {"expose_mcp_tools": True, "max_tool_calls": CALLS}
    async with (
        Host({"mcp_servers": {"s": SERVER}, "code_execution": settings}) as host,
        Client(StdioServerParameters(**SERVER), validate_tool_results=False) as client,
    ):
        session = await host.session()
        rounds = [(await directly(client), await from_a_cell(session)) for _ in range(ROUNDS + 1)]
    del rounds[0]  # It warms both up.

    for column, name in enumerate(("the SDK's client, directly", "from a cell")):
        times = [seconds * 1000 for pair in rounds for seconds in pair[column]]
        median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"{name:28} median {median:.3f} ms   p95 {p95:.3f} ms")
    ratios = [statistics.median(ours) / statistics.median(theirs) for theirs, ours in rounds]
    print(f"ratio {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    asyncio.run(main())
