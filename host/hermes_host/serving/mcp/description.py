"""What each MCP client is told of the server and its tools. It needs no SDK and no server."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hermes_host.cells.request import ANY_SIZE, ReplyLimit
from hermes_host.errors import HostError
from hermes_host.host_view import HostView
from hermes_host.serving.operations.requester import Json
from hermes_host.serving.operations.table import OPERATIONS
from hermes_host.storage.listings import read_listing, write_listing
from hermes_host.tools import definition
from hermes_host.tools.discovery import Discovery
from hermes_host.tools.inventory import Inventory
from hermes_host.tools.servers.listing import names_and_hints, read_tools
from hermes_host.tools.tool import Tool
from hermes_stubs.render import description

_HANDLE = (
    "The handle from an earlier reply, to go on with its variables. Without it a new session "
    "starts. A handle lasts for 24 h after its last use."
)


# What suits each known client. docs/clients.md has the limits that these come from.


@dataclass(frozen=True)
class Profile:
    client_name: str | None = None
    """As in its `clientInfo`."""
    listing_seconds: float = 2.0
    """How long the first `tools/list` waits for servers."""
    yield_after: float | None = None
    reply_limit: ReplyLimit = ANY_SIZE
    is_plain: bool = True
    """Whether a reply is plain text, with no `structuredContent`."""
    meta: dict[str, Any] = field(default_factory=dict)
    """For the `_meta` of each tool."""
    kills_kernels: bool = False
    """Whether its exit sends SIGTERM to all our descendants, before we hear of it."""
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
    known = (profile for profile in PROFILES.values() if profile.client_name == client_name)
    return next(known, PROFILES["generic"])


# What a client is told of the server and its tools, as JSON. It needs no SDK and no server.


def check_tools_and_client(tools: Collection[str], client: str | None = None) -> None:
    if isinstance(tools, str) or {*tools} - OPERATIONS.keys():
        raise HostError(f"tools must be a list with some of {', '.join(OPERATIONS)}.")
    if client is not None and client not in PROFILES:
        raise HostError(f"client must be one of {', '.join(PROFILES)}.")


class ServerDescription:
    def __init__(
        self,
        host: HostView,
        tools: Collection[str] = (definition.NAME,),
        *,
        client: str | None = None,
        yield_after: float | None = None,
        over_http: bool = False,
    ) -> None:
        """`tools` are names of operations. `client` names the profile for every client."""
        check_tools_and_client(tools, client)
        self.tools = [name for name in OPERATIONS if name in tools]
        self.answered_early: set[object] = set()
        """The ids of the listings that were given before the SDK could be asked."""
        self._catalog = host.catalog
        self._discovery = Discovery(host.catalog)
        self._client, self._yield_after, self._over_http = client, yield_after, over_http
        self._told: str | None = None
        self._stored: dict[str, dict[str, Tool]] = {}
        self._described: tuple[object, Inventory] | None = None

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
        if self._told is None and profile.listing_seconds:
            with suppress(TimeoutError):
                async with asyncio.timeout(profile.listing_seconds):
                    await self._catalog.settle(profile.listing_seconds)
        self._told = self._description(PROFILES["generic"])
        return [self._definition(name, profile) for name in self.tools]

    def has_changed(self) -> bool:
        """Since a client was last told, which this counts as."""
        if self._told is None or definition.NAME not in self.tools:
            return False
        before, self._told = self._told, self._description(PROFILES["generic"])
        return before != self._told

    async def store_listings(self) -> None:
        for server in self._catalog.exposed_servers():
            if server.tools is not None and server.tools is not self._stored.get(server.name):
                self._stored[server.name] = server.tools
                config, entries = self._catalog.source.last_valid, server.tools.values()
                if server.name in config.mcp_servers:
                    await asyncio.to_thread(
                        write_listing, config, server.name, names_and_hints(entries)
                    )

    def _definition(self, name: str, profile: Profile) -> Json:
        if name == definition.NAME:
            tool = definition.tool_definition(self._description(profile), "mcp")
            schema = tool["inputSchema"]
            if self._over_http:
                schema["properties"]["session"]["description"] = _HANDLE
            if profile.yield_after is not None:
                schema["properties"] |= definition.PARKING_FIELDS
                del schema["required"]
        else:
            operation = OPERATIONS[name]
            tool = {"name": name, "description": operation.description}
            tool |= {"inputSchema": operation.input, "outputSchema": operation.output}
            tool["annotations"] = operation.hints
        if profile.is_plain:
            del tool["outputSchema"]  # A client would then insist on `structuredContent`.
        return tool | ({"_meta": profile.meta} if profile.meta else {})

    def _description(self, profile: Profile) -> str:
        limits = self._discovery.limits()
        limits = replace(
            limits,
            max_output_bytes=min(limits.max_output_bytes, profile.reply_limit.for_output.bytes),
            keeps_sessions=limits.keeps_sessions and not self._over_http,
        )
        return self._discovery.tool_description(limits, self._inventory())

    def _inventory(self) -> Inventory:
        """With the last run's listing for each server that is still starting."""
        current, starting = self._catalog.inventory(), self._discovery.starting()
        if self._described is None or self._described[0] != (current, starting):
            stored = {name: read_listing(current.config, name) for name in starting}
            known = {name: read_tools(name, each) for name, each in stored.items() if each}
            described = (
                Inventory(current.config, {**current.listings, **known}) if known else current
            )
            self._described = (current, starting), described
        return self._described[1]
