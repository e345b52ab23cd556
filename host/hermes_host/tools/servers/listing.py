"""Turns what a server lists into tools, including four for its resources and prompts."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hermes_host.tools.tool import Answer, Result, Send, Tool
from hermes_kernel.errors import ToolFailed
from hermes_kernel.text import clean
from hermes_stubs.spec import ToolId, ToolSpec

MAX_PAGES = 10_000
NEEDS_PERSON = "anthropic/requiresUserInteraction"
_TEXT = {"type": "string"}


async def all_pages(fetch: Callable[[dict[str, Any]], Awaitable[Result]], key: str) -> list[Any]:
    """Return the entries under `key` on every page, without those that an earlier page had.

    A cursor that has come before ends the listing once its page brings nothing new. Some servers
    ignore the cursor, and others keep their place themselves and give the same cursor every time.
    """
    entries: list[Any] = []
    known: set[str] = set()
    cursors: set[object] = set()
    params: dict[str, Any] = {}
    for _ in range(MAX_PAGES):
        page = await fetch(params)
        listed, cursor = page.get(key), page.get("nextCursor")
        found = listed if isinstance(listed, list) else []
        new = [entry for entry in found if _identity(entry) not in known] if known else found
        entries += new
        # An empty string is a cursor only in the stateless protocol, whose results have a type.
        is_cursor = isinstance(cursor, str) and (cursor or "resultType" in page)
        if not is_cursor or (cursor in cursors and not new):
            return entries
        known.update(map(_identity, new))
        cursors.add(cursor)
        params = {"cursor": cursor}
    raise ToolFailed(f"the listing goes on for more than {MAX_PAGES:,} pages")


def _identity(entry: Any) -> str:
    """Return what stays the same when an entry is listed again. A resource's size need not."""
    match entry:
        case {"uri": uri, "name": name}:
            return repr((uri, name))
    return repr(entry)


def read_tools(server: str, entries: list[Any]) -> dict[str, Tool]:
    """Return the tools of a listing by name. Entries with no usable name are skipped."""
    tools: dict[str, Tool] = {}
    for entry in entries:
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str) or not name or clean(name) != name:
            continue
        tool = _read_tool(ToolId(server, name), entry)
        # A tool that is listed twice is read-only only if both entries say so.
        if name in tools:
            tool = replace(
                tool,
                read_only=tool.read_only and tools[name].read_only,
                is_marked_writing=tool.is_marked_writing or tools[name].is_marked_writing,
                is_closed_world=tool.is_closed_world and tools[name].is_closed_world,
                is_hidden=tool.is_hidden or tools[name].is_hidden,
                needs_person=tool.needs_person or tools[name].needs_person,
            )
        tools[name] = tool
    return tools


def _read_tool(tool: ToolId, entry: dict[str, Any]) -> Tool:
    description = entry.get("description")
    spec = ToolSpec(
        tool,
        description=clean(description) if isinstance(description, str) else "",
        input_schema=_object(entry, "inputSchema"),
        output_schema=_object(entry, "outputSchema") or None,
    )
    hints = _object(entry, "annotations")
    # Only a real true counts as the hint, although the SDK would accept "true" and 1.
    read_only = hints.get("readOnlyHint") is True
    is_denied = not read_only and hints.get("readOnlyHint") is not None
    is_marked_writing = is_denied or bool(hints.get("destructiveHint"))
    needs_task = _object(entry, "execution").get("taskSupport") == "required"
    is_closed = hints.get("openWorldHint") is False
    meta = _object(entry, "_meta")
    audience = _object(meta, "ui").get("visibility")
    return Tool(
        spec,
        read_only,
        _call,
        is_marked_writing,
        needs_task=needs_task,
        is_closed_world=is_closed,
        is_hidden=isinstance(audience, list) and "model" not in audience,
        needs_person=bool(meta.get(NEEDS_PERSON)),
    )


def _object(entry: dict[str, Any], key: str) -> dict[str, Any]:
    value = entry.get(key)
    return value if isinstance(value, dict) else {}


async def _call(tool: Tool, arguments: dict[str, Any], send: Send) -> Answer:
    return Answer(await send("tools/call", {"name": tool.spec.id.tool, "arguments": arguments}))


def resource_tools(server: str) -> dict[str, Tool]:
    """Return the two read-only tools through which cells reach a server's resources."""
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
    """Return the two read-only tools through which cells reach a server's prompts."""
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
