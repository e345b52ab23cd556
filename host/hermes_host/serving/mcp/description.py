"""What each MCP client is told of the server and its tools, as JSON.

Clients differ in their limits, so each known one has a `Profile`; docs/clients.md lists those
limits. Nothing here needs the SDK or a running server, so a client can be answered at once.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hermes_host.cells.request import ANY_SIZE, ReplyLimit
from hermes_host.errors import HostError
from hermes_host.host_view import HostView
from hermes_host.launchers.sandbox_spec import opened_by
from hermes_host.serving.operations.requester import Json
from hermes_host.serving.operations.table import OPERATIONS
from hermes_host.storage.folders import users_workspace
from hermes_host.storage.scripts import ScriptFinder
from hermes_host.storage.snapshots import SnapshotStore
from hermes_host.tools import definition
from hermes_host.tools.discovery import Discovery
from hermes_stubs.render import description

ANNOUNCE_SECONDS = 0.5
"""How often the description is checked for a change that clients must be told of."""

_HANDLE_DESCRIPTION = (
    "The handle from an earlier reply, to go on with its variables. Without it a new session "
    "starts. A handle lasts for 24 h after its last use."
)


@dataclass(frozen=True)
class Profile:
    """The settings that suit one client."""

    client_name: str | None = None
    """The name that the client gives in its `clientInfo`."""
    listing_seconds: float = 2.0
    """How long the first `tools/list` waits for servers."""
    yield_after: float | None = None
    reply_limit: ReplyLimit = ANY_SIZE
    is_plain: bool = True
    """Whether a reply is plain text, with no `structuredContent`."""
    meta: dict[str, Any] = field(default_factory=dict)
    """The `_meta` of each tool."""
    kills_kernels: bool = False
    """Whether the client, on exit, sends SIGTERM to the host's descendants before the host."""
    parses_text: bool = False
    """Whether it fills a missing `structuredContent` from a text such as `1`, and then fails."""


_CLAUDE_META = {"anthropic/alwaysLoad": True, "anthropic/maxResultSizeChars": 50_000}
PROFILES = {
    "claude-code": Profile("claude-code", 0, 50, ReplyLimit(49_000), meta=_CLAUDE_META),
    "codex": Profile("codex-mcp-client", 0, 25, ReplyLimit(11_000)),
    "opencode": Profile("opencode", 2, 50, ReplyLimit(49_000, lines=1950), kills_kernels=True),
    "gemini": Profile("gemini-cli-mcp-client", 2, 50, ReplyLimit(25_000), parses_text=True),
    "generic": Profile(is_plain=False),
}


def profile_named_by(client_name: str | None) -> Profile:
    """Return the profile for this `clientInfo` name, or else the generic one."""
    known = (profile for profile in PROFILES.values() if profile.client_name == client_name)
    return next(known, PROFILES["generic"])


def check_tools_and_client(tools: Collection[str], client: str | None = None) -> None:
    """Raise HostError unless `tools` names operations and `client` names a profile."""
    if isinstance(tools, str) or {*tools} - OPERATIONS.keys():
        raise HostError(f"tools must be a list with some of {', '.join(OPERATIONS)}.")
    if client is not None and client not in PROFILES:
        raise HostError(f"client must be one of {', '.join(PROFILES)}.")


class ServerDescription:
    """The server's instructions and tool list, which follow the host's catalog."""

    def __init__(
        self,
        host: HostView,
        tools: Collection[str] = (definition.NAME,),
        *,
        client: str | None = None,
        yield_after: float | None = None,
        over_http: bool = False,
    ) -> None:
        """`tools` names the operations to offer. `client` forces one profile on all clients."""
        check_tools_and_client(tools, client)
        self.tools = [name for name in OPERATIONS if name in tools]
        self.answered_early: set[object] = set()
        """The ids of the listings that were given before the SDK could be asked."""
        self._catalog, self._started_in = host.catalog, host.started_in
        self._discovery = Discovery(host.catalog)
        self._client, self._yield_after, self._over_http = client, yield_after, over_http
        self._last_description: str | None = None
        self._saved: str | None = None

    def profile(self, client_name: str | None) -> Profile:
        found = PROFILES[self._client] if self._client else profile_named_by(client_name)
        return found if self._yield_after is None else replace(found, yield_after=self._yield_after)

    def instructions(self) -> str | None:
        if definition.NAME not in self.tools:
            return None
        limits = self._discovery.limits()
        servers = [server.name for server in self._catalog.exposed_servers()]
        return description.introduction(servers, limits)

    async def listing(self, profile: Profile) -> list[Json]:
        """Return the tools for `tools/list`. The first call may wait for servers to start."""
        if self._saved is None:  # It is read once, since a change would void the model's cache.
            self._saved = self._saved_work()
        if self._last_description is None and profile.listing_seconds:
            with suppress(TimeoutError):
                async with asyncio.timeout(profile.listing_seconds):
                    await self._catalog.settle(profile.listing_seconds)
        self._last_description = self._description(PROFILES["generic"])
        return [self._definition(name, profile) for name in self.tools]

    def is_outdated(self) -> bool:
        """Whether the description has changed since the last listing or `note_announced`."""
        if self._last_description is None or definition.NAME not in self.tools:
            return False
        return self._last_description != self._description(PROFILES["generic"])

    def note_announced(self) -> None:
        self._last_description = self._description(PROFILES["generic"])

    def _saved_work(self) -> str:
        config = self._catalog.usable_config()
        workspace = users_workspace(config.code_execution, self._started_in)
        if workspace is None:
            return ""
        scripts = ScriptFinder(opened_by(config, workspace)).names()
        # Over HTTP, a client reaches a session only by the handle that it was given.
        store = SnapshotStore(config.own_folder)
        sessions = [] if self._over_http else store.saved_sessions(workspace)
        return description.saved_work(scripts, sessions)

    def _definition(self, name: str, profile: Profile) -> Json:
        if name == definition.NAME:
            tool = definition.tool_definition(self._description(profile), "mcp")
            schema = tool["inputSchema"]
            if self._over_http:
                schema["properties"]["session"]["description"] = _HANDLE_DESCRIPTION
            if profile.yield_after is not None:
                schema["properties"] |= definition.PARKING_FIELDS
                del schema["required"]
        else:
            operation = OPERATIONS[name]
            tool = {"name": name, "description": operation.description}
            tool |= {"inputSchema": operation.input, "outputSchema": operation.output}
            tool["annotations"] = operation.hints
        if profile.is_plain:
            # A client that sees an output schema insists on `structuredContent`.
            del tool["outputSchema"]
        return tool | ({"_meta": profile.meta} if profile.meta else {})

    def _description(self, profile: Profile) -> str:
        limits = self._discovery.limits()
        limits = replace(
            limits,
            max_output_bytes=min(limits.max_output_bytes, profile.reply_limit.for_output.bytes),
            keeps_sessions=limits.keeps_sessions and not self._over_http,
        )
        return self._discovery.tool_description(limits, self._saved or "")
