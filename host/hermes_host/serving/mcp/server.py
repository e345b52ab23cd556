"""The SDK's server, with handlers that perform the operations and shape their replies."""

import asyncio
import base64
import itertools
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mcp_types
from mcp.server import Server, ServerRequestContext
from mcp.server.lowlevel import NotificationOptions
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS, is_version_at_least

from hermes_host.cells.request import Origin
from hermes_host.cells.result import CellResult, KernelState, plain_text, to_json
from hermes_host.errors import HostError
from hermes_host.host_view import HostView
from hermes_host.serving.mcp.description import ANNOUNCE_SECONDS, Profile, ServerDescription
from hermes_host.serving.mcp.elicitation import Elicitation
from hermes_host.serving.mcp.opening import NAME
from hermes_host.serving.operations.directory import Names
from hermes_host.serving.operations.handlers import Handlers, Reply
from hermes_host.serving.operations.requester import Json, Requester
from hermes_host.serving.operations.table import OPERATIONS
from hermes_host.storage.artifacts import URI_PREFIX
from hermes_host.tools import definition
from hermes_host.tools.approvals.requests import Approver
from hermes_kernel.text import clip

_PROGRESS_SECONDS = 2.0
_MAX_PROGRESS_BYTES = 16 * 1024
_FIRST_WITH_LINKS = "2025-06-18"
_MAX_LEGACY_CLIENTS = 256

Context = ServerRequestContext[Any, Any]

logger = logging.getLogger(__name__)


async def serve_lines(host: HostView, description: ServerDescription, lines: Any) -> None:
    """Serve one client, with `lines` as both the SDK's input and its output."""
    frontend = McpFrontend(host, Handlers(host, Names(host)), description)
    options = frontend.server.create_initialization_options()
    async with _in_background(frontend.announce_changes()), stdio_server(lines, lines) as streams:
        await frontend.server.run(streams[0], streams[1], options)


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> Any:
        """Declare that the tool list can change. The SDK's HTTP transport has no other way."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


class McpFrontend:
    """Offers the operations as the tools of an MCP server, and artifacts as its resources."""

    def __init__(self, host: HostView, handlers: Handlers, description: ServerDescription) -> None:
        self._tools = tools = description.tools
        self._host = host
        self._handlers = handlers
        self._description = description
        self._elicitation = Elicitation()
        self._bus = InMemorySubscriptionBus()
        self._legacy_clients: dict[str | None, ServerSession] = {}
        self.server: Server[Any] = _Server(
            NAME,
            version=version(NAME),
            instructions=description.instructions(),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=_list_resources,
            on_list_resource_templates=_list_resource_templates,
            on_read_resource=self._read_resource,
            on_subscriptions_listen=ListenHandler(self._bus),
            get_tool_input_schema=lambda name: OPERATIONS[name].input if name in tools else None,
        )

    async def announce_changes(self) -> None:
        """Tell clients whenever the tool's description changes, until cancelled."""
        while True:
            await asyncio.sleep(ANNOUNCE_SECONDS)
            if self._description.is_outdated():
                self._description.note_announced()
                # Newer clients subscribe to the bus, and older ones are told one by one.
                await self._bus.publish(ToolsListChanged())
                for client in list(self._legacy_clients.values()):
                    # A client that has gone must not keep the others from being told.
                    try:
                        async with asyncio.timeout(ANNOUNCE_SECONDS):
                            await client.send_tool_list_changed()
                    except Exception as error:
                        logger.info("A client was not told that the tools changed: %r.", error)

    async def _list_tools(self, context: Context, _: object) -> mcp_types.ListToolsResult:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            key = context.request.headers.get("mcp-session-id") if context.request else None
            self._legacy_clients[key] = context.session
            if len(self._legacy_clients) > _MAX_LEGACY_CLIENTS:
                del self._legacy_clients[next(iter(self._legacy_clients))]
        if context.request_id in self._description.answered_early:
            self._description.answered_early.remove(context.request_id)
            return mcp_types.ListToolsResult(tools=[])  # This second answer is never sent.
        tools = await self._description.listing(self._description.profile(_client_name(context)))
        return mcp_types.ListToolsResult(tools=[*map(mcp_types.Tool.model_validate, tools)])

    async def _call_tool(
        self, context: Context, params: mcp_types.CallToolRequestParams
    ) -> mcp_types.CallToolResult | mcp_types.InputRequiredResult:
        if params.name not in self._tools:
            message = f"There is no tool {params.name!r}; call tools from {definition.NAME}."
            if definition.NAME not in self._tools:
                message = f"There is no tool {params.name!r}, only {', '.join(self._tools)}."
            raise MCPError(mcp_types.INVALID_PARAMS, message)
        progress = _Progress(context)
        client = _client_name(context)
        profile = self._description.profile(client)
        arguments = params.arguments or {}

        async def start(approve: Approver | None) -> Reply:
            requester = Requester(
                Origin("mcp", client),
                approve,
                progress.report if progress.is_wanted else None,
                reply_limit=profile.reply_limit,
                yield_after=profile.yield_after,
                asks_between_requests=context.protocol_version in MODERN_PROTOCOL_VERSIONS,
                kills_kernels=profile.kills_kernels,
            )
            return await self._handlers.perform(params.name, arguments, requester)

        try:
            async with _in_background(progress.keep_alive()):
                outcome = await self._elicitation.run(context, params, start)
        except HostError as error:
            if not OPERATIONS[params.name].runs_code:
                text = mcp_types.TextContent(text=str(error))
                return mcp_types.CallToolResult(content=[text], is_error=True)
            outcome = await self._not_started_reply(str(error))
        if not isinstance(outcome, Reply):
            return outcome
        return await _as_result(
            outcome, profile, context.protocol_version, arguments.get("session")
        )

    async def _not_started_reply(self, why: str) -> Reply:
        kernel = KernelState(False, 0, False, await self._host.context.backend())
        result = CellResult("error", "", -1, 0, 0.0, kernel, error=why, error_kind="not_started")
        return Reply(result.to_dict(), result)

    async def _read_resource(
        self, _: Context, params: mcp_types.ReadResourceRequestParams
    ) -> mcp_types.ReadResourceResult:
        try:
            identity = self._host.context.identity
            artifact, path = await self._host.artifact(str(params.uri), identity=identity)
            return mcp_types.ReadResourceResult(
                contents=[await _artifact_contents(artifact.to_dict(), path)]
            )
        except HostError as error:
            raise MCPError(mcp_types.INVALID_PARAMS, str(error), {"uri": str(params.uri)}) from None


class _Progress:
    """Sends logs, emits and artifacts as progress notifications, with a regular heartbeat."""

    def __init__(self, context: Context) -> None:
        self.is_wanted = bool(context.meta and context.meta.get("progress_token") is not None)
        self._session: ServerSession | None = context.session
        self._numbers = itertools.count(1)

    async def report(self, event: Json) -> None:
        if event["type"] in ("log", "emit", "artifact"):
            await self._send(clip(to_json(event), _MAX_PROGRESS_BYTES))

    async def keep_alive(self) -> None:
        started = time.monotonic()
        try:
            while True:
                await asyncio.sleep(_PROGRESS_SECONDS)
                await self._send(f"Running for {time.monotonic() - started:.0f} s")
        finally:
            self._session = None  # An operation that asks for approval outlives its request.

    async def _send(self, message: str) -> None:
        if self._session is not None:
            await self._session.report_progress(next(self._numbers), message=message)


def _client_name(context: Context) -> str | None:
    hello = context.session.client_params
    return hello.client_info.name if hello else None


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()


async def _list_resources(*_: object) -> mcp_types.ListResourcesResult:
    """List nothing, since clients reach artifacts by the links in results."""
    return mcp_types.ListResourcesResult(resources=[])


async def _list_resource_templates(*_: object) -> mcp_types.ListResourceTemplatesResult:
    template = mcp_types.ResourceTemplate(
        name="artifact", uri_template=URI_PREFIX + "{id}", description="A file that a cell stored."
    )
    return mcp_types.ListResourceTemplatesResult(resource_templates=[template])


async def _as_result(
    reply: Reply, profile: Profile, version: str, session_given: object
) -> mcp_types.CallToolResult:
    """Turn a reply into an MCP result that suits the client's profile and protocol version."""
    data, result = reply.data, reply.result
    if profile.is_plain and result is not None:
        is_new = result.session not in (None, session_given)
        text = plain_text(result, profile.reply_limit, names_session=is_new)
    else:
        text = data["text"] if data.keys() == {"text"} else to_json(data)
    blocks: list[mcp_types.ContentBlock] = [mcp_types.TextContent(text=text)]
    for image in result.images if result else ():
        encoded = base64.b64encode(image.data).decode()
        blocks.append(mcp_types.ImageContent(data=encoded, mime_type=image.mime_type))
    if is_version_at_least(version, _FIRST_WITH_LINKS) and not profile.is_plain:
        for part in (data, *data.get("steps", ())):
            for stored in part.get("artifacts", ()):
                link = {key: stored[key] for key in ("uri", "name", "mime_type", "size")}
                blocks.append(mcp_types.ResourceLink(**link))
    if reply.file is not None:
        blocks.append(
            mcp_types.EmbeddedResource(resource=await _artifact_contents(data, reply.file))
        )
    failed = result is not None and result.status not in ("success", "running")
    structured: Json | None = data
    if profile.is_plain:
        structured = {} if profile.parses_text else None
    return mcp_types.CallToolResult(content=blocks, structured_content=structured, is_error=failed)


async def _artifact_contents(
    artifact: Json, path: Path
) -> mcp_types.TextResourceContents | mcp_types.BlobResourceContents:
    data = await asyncio.to_thread(path.read_bytes)
    known = {key: artifact[key] for key in ("uri", "mime_type")}
    if artifact["mime_type"].startswith("text/") or artifact["mime_type"].endswith(("json", "xml")):
        with suppress(UnicodeDecodeError):
            return mcp_types.TextResourceContents(text=data.decode(), **known)
    return mcp_types.BlobResourceContents(blob=base64.b64encode(data).decode(), **known)
