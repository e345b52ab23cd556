"""A server's resources and prompts, offered as four read-only tools."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from hermes_host.tools.servers.listing import all_pages
from hermes_host.tools.tool import Answer, Send, Tool
from hermes_stubs.spec import ToolId, ToolSpec

_TEXT = {"type": "string"}


def resource_tools(server: str) -> dict[str, Tool]:
    return _tool(
        ToolId(server, "list_resources"),
        _list_resources,
        "List the server's resources, or with templates=True its resource templates.",
        {"templates": {"type": "boolean", "default": False}},
    ) | _tool(
        ToolId(server, "read_resource"),
        _read_resource,
        "Read one of the server's resources.",
        {"uri": _TEXT},
        required=["uri"],
    )


def prompt_tools(server: str) -> dict[str, Tool]:
    return _tool(
        ToolId(server, "list_prompts"), _list_prompts, "List the server's prompts.", {}
    ) | _tool(
        ToolId(server, "get_prompt"),
        _get_prompt,
        "Get one of the server's prompts, as a dict with its messages.",
        {"name": _TEXT, "arguments": {"type": "object", "additionalProperties": _TEXT}},
        required=["name"],
    )


def _tool(
    tool: ToolId,
    run: Callable[[Tool, dict[str, Any], Send], Awaitable[Answer]],
    description: str,
    properties: dict[str, Any],
    required: list[str] | None = None,
) -> dict[str, Tool]:
    schema = {
        "type": "object",
        "properties": properties,
        "required": required or [],
        "additionalProperties": False,
    }
    return {tool.tool: Tool(ToolSpec(tool, description, schema), True, run, is_ours=True)}


async def _list(send: Send, method: str, key: str) -> Answer:
    entries = await all_pages(partial(send, method), key)
    return Answer({key: entries}, {"structuredContent": entries})


async def _list_resources(_: Tool, arguments: dict[str, Any], send: Send) -> Answer:
    if arguments.get("templates"):
        return await _list(send, "resources/templates/list", "resourceTemplates")
    return await _list(send, "resources/list", "resources")


async def _list_prompts(_: Tool, arguments: dict[str, Any], send: Send) -> Answer:
    return await _list(send, "prompts/list", "prompts")


async def _read_resource(_: Tool, arguments: dict[str, Any], send: Send) -> Answer:
    result = await send("resources/read", arguments)
    contents = result.get("contents")
    parts = contents if isinstance(contents, list) else []
    return Answer(result, {"content": [{"type": "resource", "resource": part} for part in parts]})


async def _get_prompt(_: Tool, arguments: dict[str, Any], send: Send) -> Answer:
    result = await send("prompts/get", arguments)
    prompt = {key: result[key] for key in ("description", "messages") if key in result}
    return Answer(result, {"structuredContent": prompt})
