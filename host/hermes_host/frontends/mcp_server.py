"""`execute_code`, and on request the discovery tools, as an MCP server."""

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

import mcp_types
from mcp.server import Server, ServerRequestContext
from mcp.server.lowlevel import NotificationOptions
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from hermes_host.errors import HostError, SessionError
from hermes_host.frontends import mcp_discovery
from hermes_host.frontends.elicitation import Elicitation
from hermes_host.host import Host
from hermes_host.sessions import definition
from hermes_host.sessions.result import CellResult, KernelState, to_json
from hermes_host.sessions.session import Session
from hermes_host.tools.arguments import ArgumentRules

TOOL_NAMES = (definition.NAME, *mcp_discovery.DEFINITIONS)

_PROGRESS_SECONDS = 2.0
_ANNOUNCE_SECONDS = 0.5
_RULES = ArgumentRules(definition.INPUT_SCHEMA)

Context = ServerRequestContext[Any, Any]


async def serve_stdio(host: Host, tools: Collection[str] = (definition.NAME,)) -> None:
    """Serve one client until it closes stdin. `tools` are some of TOOL_NAMES."""
    frontend = _Frontend(host, await host.session(), tools)
    options = frontend.server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with _meanwhile(frontend.announce_changes()), stdio_server() as (read, write):
        await frontend.server.run(read, write, options)


class _Frontend:
    def __init__(self, host: Host, default_session: Session, tools: Collection[str]) -> None:
        self._tools = [name for name in TOOL_NAMES if name in tools]
        self._host = host
        self._default_session = default_session
        self._elicitation = Elicitation()
        self._bus = InMemorySubscriptionBus()
        self._listed: list[dict[str, Any]] | None = None
        self._legacy_client: ServerSession | None = None
        self.server: Server[Any] = Server(
            "hermes-kernel",
            version=version("hermes-kernel"),
            instructions=host.instructions() if definition.NAME in tools else None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._bus),
        )

    async def announce_changes(self) -> None:
        while True:
            await asyncio.sleep(_ANNOUNCE_SECONDS)
            if self._listed not in (None, current := self._definitions()):
                self._listed = current
                # Each protocol era hears of a change in its own way.
                await self._bus.publish(ToolsListChanged())
                if self._legacy_client is not None:
                    await self._legacy_client.send_tool_list_changed()

    async def _list_tools(self, context: Context, _: object) -> mcp_types.ListToolsResult:
        if self._listed is None:
            await self._host.wait_for_servers()
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._legacy_client = context.session
        self._listed = self._definitions()
        return mcp_types.ListToolsResult(tools=[*map(mcp_types.Tool.model_validate, self._listed)])

    def _definitions(self) -> list[dict[str, Any]]:
        known = {definition.NAME: self._host.tool_definition(), **mcp_discovery.DEFINITIONS}
        return [known[name] for name in self._tools]

    async def _call_tool(
        self, context: Context, params: mcp_types.CallToolRequestParams
    ) -> mcp_types.CallToolResult | mcp_types.InputRequiredResult:
        if params.name not in self._tools:
            message = f"There is no tool {params.name!r}; call tools from {definition.NAME}."
            if definition.NAME not in self._tools:
                message = f"There is no tool {params.name!r}, only {', '.join(self._tools)}."
            raise MCPError(mcp_types.INVALID_PARAMS, message)
        # Models often send null for an argument that they mean to leave out.
        arguments = {k: v for k, v in (params.arguments or {}).items() if v is not None}
        if params.name != definition.NAME:
            return await mcp_discovery.call(self._host, params.name, arguments)
        try:
            if problem := _RULES.problem(arguments):
                known = ", ".join(definition.INPUT_SCHEMA["properties"])
                raise SessionError(f"Bad arguments: {problem}. The arguments are {known}.")
            name = arguments.pop("session", "")
            session = await self._host.session(name) if name else self._default_session
            async with _meanwhile(_report_progress(context)):
                outcome = await self._elicitation.run(
                    context, params, lambda approve: session.execute(**arguments, approve=approve)
                )
        except SessionError as error:
            outcome = await self._rejected(str(error))
        return _reply(outcome) if isinstance(outcome, CellResult) else outcome

    async def _rejected(self, why: str) -> CellResult:
        sandbox = "none"
        with suppress(HostError):
            sandbox = (await self._host.sandbox()).backend
        kernel = KernelState(reused=False, execution_count=0, state_reset=False, sandbox=sandbox)
        return CellResult("error", "", -1, 0, 0.0, kernel, error=why, error_kind="not_started")


@asynccontextmanager
async def _meanwhile(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()


async def _report_progress(context: Context) -> None:
    """Clients give up on a request that stays silent."""
    started = time.monotonic()
    while True:
        await asyncio.sleep(_PROGRESS_SECONDS)
        seconds = round(time.monotonic() - started, 1)
        await context.session.report_progress(seconds, message=f"Running for {seconds:.0f} s")


def _reply(result: CellResult) -> mcp_types.CallToolResult:
    reply = result.to_dict()
    images = [
        mcp_types.ImageContent(
            data=base64.b64encode(image.data).decode(), mime_type=image.mime_type
        )
        for image in result.images
    ]
    return mcp_types.CallToolResult(
        content=[mcp_types.TextContent(text=to_json(reply)), *images],
        structured_content=reply,
        is_error=result.status != "success",
    )
