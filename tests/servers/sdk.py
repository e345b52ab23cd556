"""A well-behaved server, written with the SDK: `python sdk.py stdio`, or `http|sse PORT`.

With port 0 it picks one. Once it listens, it prints the port.
"""

import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

server = MCPServer("sdk", log_level="ERROR")
READ_ONLY = ToolAnnotations(read_only_hint=True)


class Verdict(BaseModel):
    result: int


@server.tool(annotations=READ_ONLY)
def add(a: int, b: int) -> int:
    return a + b


@server.tool(annotations=READ_ONLY)
def verdict() -> Verdict:
    return Verdict(result=1)


@server.tool(annotations=READ_ONLY, structured_output=False)
async def text(size: int, ctx: Context) -> str:
    await ctx.report_progress(1)  # Makes an HTTP reply a stream of events.
    return "x" * size


@server.tool(annotations=READ_ONLY)
def header(ctx: Context, name: str) -> str:
    return ctx.request_context.request.headers.get(name, "")


@server.tool(annotations=READ_ONLY)
def routed(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@server.tool(annotations=READ_ONLY)
async def make_add_writable(ctx: Context) -> str:
    server.remove_tool("add")
    server.add_tool(add)
    await ctx.notify_tools_changed()
    await ctx.session.send_tool_list_changed()
    return "done"


@server.resource("notes://today", mime_type="application/json")
def today() -> str:
    return '{"mood": "fine"}'


@server.resource("notes://logo", mime_type="image/png")
def logo() -> bytes:
    return b"\x89PNG"


@server.resource("notes://day/{day}")
def day(day: str) -> str:
    return f"notes of {day}"


@server.prompt()
def greet(name: str) -> str:
    return f"Hello, {name}"


def main(transport, port=None):
    if transport == "stdio":
        server.run()
        return
    listener = socket.create_server(("127.0.0.1", int(port)))
    print(listener.getsockname()[1], flush=True)
    app = server.sse_app() if transport == "sse" else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
