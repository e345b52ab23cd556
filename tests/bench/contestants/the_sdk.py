"""The SDK's client, called directly, with output validation off."""

import asyncio
from contextlib import AsyncExitStack

import starts
from harness import AT_ONCE, CALLS, HELLO, REAL_CALLS, REAL_SERVER, SERVER, ZONE, serve, timed
from mcp import Client, StdioServerParameters


def client_of(server):
    return Client(StdioServerParameters(**server), validate_tool_results=False)


async def main():
    async with client_of(SERVER) as client, AsyncExitStack() as stack:
        real = None

        async def real_calls():
            nonlocal real
            real = real or await stack.enter_async_context(client_of(REAL_SERVER))
            return await timed(lambda: real.call_tool("get_current_time", ZONE), REAL_CALLS)

        def at_once():
            return asyncio.gather(*(client.call_tool("sleep", HELLO) for _ in range(AT_ONCE)))

        await serve(
            {
                **dict.fromkeys(("initialize", "serve"), lambda: asyncio.to_thread(starts.sdk)),
                "call": lambda: timed(lambda: client.call_tool("echo", HELLO), CALLS),
                "real": real_calls,
                "concurrent": lambda: timed(at_once, 3),
                "text": lambda: timed(lambda: client.call_tool("text", HELLO), 3),
                "rows": lambda: timed(lambda: client.call_tool("rows", HELLO)),
            }
        )


asyncio.run(main())
