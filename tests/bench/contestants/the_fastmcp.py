"""FastMCP's code mode. It runs a subset of Python, and keeps no variables."""

import asyncio

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.experimental.client.code_mode import CodeModeClient
from harness import AT_ONCE, CALLS, CELLS, HELLO, SERVER, serve, timed


async def main():
    async with CodeModeClient(Client(StdioTransport(**SERVER)), max_tool_calls=None) as client:

        async def run(code, times=1):
            return await timed(lambda: client.call_tool("execute", {"code": code}), times)

        async def calls():
            """Its code has no clock, so this is the mean."""
            [total] = await run(f"for _ in range({CALLS}):\n    await call_tool('echo', {HELLO})")
            return [total / CALLS]

        await run("pass")
        sleeps = f"[call_tool('sleep', {HELLO}) for _ in range({AT_ONCE})]"
        await serve(
            {
                "call": calls,
                "cell": lambda: run("pass", CELLS),
                "session": lambda: run("pass"),
                "concurrent": lambda: run(f"import asyncio\nawait asyncio.gather(*{sleeps})", 3),
                "text": lambda: run(f"x = await call_tool('text', {HELLO})", 3),
            }
        )


asyncio.run(main())
