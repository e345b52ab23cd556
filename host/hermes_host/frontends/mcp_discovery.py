"""`search_tools` and `describe` as MCP tools."""

from typing import Any

import mcp_types

from hermes_host.errors import HostError
from hermes_host.host import Host
from hermes_host.sessions.result import to_json
from hermes_host.tools.arguments import ArgumentRules
from hermes_kernel.helpers import SEARCH_LIMIT

_TEXT = {"type": "string"}
# They read the listings of the configured servers, and call none of their tools.
_HINTS = {
    "readOnlyHint": True,
    "destructiveHint": False,
    "idempotentHint": True,
    "openWorldHint": False,
}


def _object(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


_ROW = _object(
    {"name": _TEXT, "summary": _TEXT, "callable": {"type": "boolean"}}, reason=_TEXT, detail=_TEXT
)
DEFINITIONS: dict[str, dict[str, Any]] = {
    "search_tools": {
        "name": "search_tools",
        "description": (
            "Find the tools that code in execute_code can call, the best match first. "
            "One that is withheld comes with the reason."
        ),
        "inputSchema": _object(
            {"query": {**_TEXT, "description": "Words of a tool's name, server or purpose."}},
            limit={"type": "integer", "minimum": 1, "default": SEARCH_LIMIT},
        ),
        "outputSchema": _object({"tools": {"type": "array", "items": _ROW}}),
        "annotations": _HINTS,
    },
    "describe": {
        "name": "describe",
        "description": (
            "Get the Python signature of a tool in hermes_tools, what it returns, "
            "and why it is withheld if it is."
        ),
        "inputSchema": _object(
            {"name": {**_TEXT, "description": "A name from search_tools, or server/tool."}}
        ),
        "outputSchema": _object({"text": _TEXT}),
        "annotations": _HINTS,
    },
}
_RULES = {name: ArgumentRules(tool["inputSchema"]) for name, tool in DEFINITIONS.items()}


async def call(host: Host, name: str, arguments: dict[str, Any]) -> mcp_types.CallToolResult:
    try:
        if problem := _RULES[name].problem(arguments):
            known = ", ".join(DEFINITIONS[name]["inputSchema"]["properties"])
            raise HostError(f"Bad arguments: {problem}. The arguments are {known}.")
        if name == "describe":
            text = await host.describe(arguments["name"])
            return _reply(text, structured_content={"text": text})
        limit = int(arguments.get("limit", SEARCH_LIMIT))  # To JSON Schema, 3.0 is an integer.
        found = {"tools": await host.search_tools(arguments["query"], limit)}
        return _reply(to_json(found), structured_content=found)
    except HostError as error:
        return _reply(str(error), is_error=True)


def _reply(text: str, **fields: Any) -> mcp_types.CallToolResult:
    return mcp_types.CallToolResult(content=[mcp_types.TextContent(text=text)], **fields)
