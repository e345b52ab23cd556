"""An MCP server for policy.ipynb, whose tool `read_page` can stop being read-only as it runs."""

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp_types import ToolAnnotations

server = MCPServer("wiki", log_level="WARNING")
READ_ONLY = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=READ_ONLY)
def read_page(title: str) -> str:
    """The text of a page."""
    return f"All that we know about {title}."


@server.tool(annotations=READ_ONLY)
async def simulate_release(read_only: bool, ctx: Context) -> None:
    """List read_page again, with or without its read-only hint, as a new release might."""
    server.remove_tool("read_page")
    server.add_tool(read_page, annotations=READ_ONLY if read_only else None)
    await ctx.notify_tools_changed()
    await ctx.session.send_tool_list_changed()


if __name__ == "__main__":
    server.run()
