"""Keeps the servers in step with the config, and finds tools by name for a host or a session."""

import asyncio
import math
import time
from collections import ChainMap, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hermes_host.config.models import Config, ServerConfig
from hermes_host.config.scope import ScopedSource, SessionScope
from hermes_host.config.source import ConfigView
from hermes_host.errors import ConfigError
from hermes_host.policy import gate
from hermes_host.policy.tool_policy import ToolFacts
from hermes_host.processes.confined import ConfinedProcess
from hermes_host.processes.reaper import Reaper
from hermes_host.tasks import Tasks, run_cpu_bound
from hermes_host.tools import file_writes, installs, targets
from hermes_host.tools.inventory import Inventory
from hermes_host.tools.mcp.connect import connect
from hermes_host.tools.observations import Observations
from hermes_host.tools.refusals import enforce, error_for
from hermes_host.tools.search.semantic import SemanticRanker
from hermes_host.tools.servers.base import Connector, Endpoint, ListingStore, RawListing
from hermes_host.tools.servers.server import QUICK_TOOLS, Server
from hermes_host.tools.servers.throttle import Throttle
from hermes_host.tools.targets import Target
from hermes_host.tools.tool import Tool
from hermes_kernel.errors import ToolError, ToolUnavailable
from hermes_stubs.names import bare_name, may_call, nearest
from hermes_stubs.spec import HOST, ToolId

# `locate` lists again when a listing is outdated by the time it arrives, up to this many times.
_MAX_ROUNDS = 10
_STORED_LISTING_SECONDS = 86400


@dataclass(frozen=True)
class Entry:
    """A tool and the config, both current until the event loop next gets control."""

    config: Config
    facts: ToolFacts
    tool: Tool
    server: Server | None


class Catalog:
    """The servers and registered functions of a host, and the tools that they offer."""

    def __init__(
        self,
        source: ConfigView,
        reaper: Reaper,
        confine: Callable[..., Awaitable[ConfinedProcess]],
        listings: ListingStore | None = None,
    ) -> None:
        """`confine` takes `source` and `reaper`, and then the arguments of `Endpoint.confine`."""
        self.source, self.confine = source, confine
        self.reaper = reaper
        self.starts_late = False
        """Whether a server is lazy unless its entry says otherwise."""
        self._listings = listings
        self._stores_all = False
        self._own_servers: dict[str, Server] = {}
        self.servers: Mapping[str, Server] = self._own_servers
        """The enabled servers. A server connects only when something needs it."""
        self.connect: Connector = connect
        """The pytest plugin puts its fakes and recordings here, beneath the gate."""
        self.wrap_function: Callable[[Tool], Tool] = lambda tool: tool
        """The pytest plugin wraps registered functions with this, for the same purpose."""
        self._functions: dict[str, Tool] = {}
        self._throttles: dict[str, Throttle] = defaultdict(Throttle)
        self._observations = Observations()
        self.ranker = self._own_ranker = SemanticRanker()
        self._applied: Config | None = None
        self._inventory: Inventory | None = None
        self._closing = Tasks()
        self._closed = False

    @property
    def functions(self) -> Mapping[str, Tool]:
        return self._functions

    @property
    def observations(self) -> Observations:
        return self._observations

    def throttle(self, server: str) -> Throttle:
        return self._throttles[server]

    def use_stored_listings(self, *, starts_late: bool = False) -> None:
        """Read and store the listing of every server, and not only of those that say `lazy`."""
        self._stores_all, self.starts_late = True, starts_late
        self._applied = None
        self.usable_config()

    def register(self, tool: Tool) -> None:
        self._functions = {**self._functions, tool.spec.id.tool: tool}
        self._changed()

    def unregister(self, name: str) -> bool:
        """Remove a registered function, and return whether there was one."""
        before = self._functions
        self._functions = {key: tool for key, tool in before.items() if key != name}
        self._changed()
        return name in before

    def config(self) -> Config:
        """Return the config on disk, and make the servers match it. Raises ConfigError."""
        config = self._current()
        if config is not self._applied and not self._closed:
            self._apply(config)
        return config

    def usable_config(self) -> Config:
        """Return the config, or the last valid one. Use it only for settings that grant nothing."""
        try:
            return self.config()
        except ConfigError:
            return self.source.last_valid

    def exposed_servers(self) -> list[Server]:
        config = self.source.last_valid
        servers = self.servers.values()
        return [server for server in servers if not gate.check_server(config, server.name, "")]

    def inventory(self) -> Inventory:
        """Return the functions, and the exposed servers' tools as they were last listed."""
        if self._inventory is None:
            servers = self.exposed_servers()
            listings = {HOST: self.functions, **{server.name: server.tools for server in servers}}
            stored = [server.name for server in servers if server.is_stored]
            self._inventory = Inventory(self.source.last_valid, listings, stored)
        return self._inventory

    async def locate(self, target: Target, *, listed_after: float = -math.inf) -> Entry:
        """Find a tool in a current listing, which covers checks 2 and 3 of the gate.

        Raises the ToolError that a call to the tool would raise.
        """
        asked_at = time.monotonic()
        failed: set[Server] = set()
        for _ in range(_MAX_ROUNDS):
            config = self._valid_config(target)
            if file_writes.is_named_by(target) and file_writes.NAME not in self.functions:
                tool = file_writes.WRITE_FILE
                return Entry(config, tool.facts(file_writes.NAME), tool, None)
            if installs.is_named_by(target) and installs.NAME not in self.functions:
                return Entry(config, installs.INSTALL.facts(installs.NAME), installs.INSTALL, None)
            since = max(asked_at - config.code_execution.catalog_max_age, listed_after)
            entry = self._listed(config, target, since) if isinstance(target, ToolId) else None
            if entry:
                return entry
            names = self._servers_for(config, target)
            servers = [self.servers[name] for name in names if name != HOST]
            stale = [server for server in servers if not server.is_current(since)]
            waiting = [server for server in stale if server not in failed]
            if not waiting:
                return self._choose(config, target, names, stale)
            await _refresh(waiting)
            failed |= {server for server in waiting if server.failure}
        raise _unavailable(target, waiting[0], "its listing changes faster than it can be read")

    def stored_entry(self, target: Target) -> Entry | None:
        """Find a tool of a server that is waiting to start. Use it to describe, never to decide."""
        config = self._valid_config(target)
        names = targets.possible_servers(target, self.servers)
        if not all(name in self.servers and self.servers[name].is_waiting for name in names):
            return None
        inventory = self.inventory()
        match targets.possible_tools(target, names, inventory.table):
            case [tool]:
                server = self.servers[tool.server]
                return Entry(config, inventory.facts(tool), inventory.tools[tool], server)
        return None

    def wanted_servers(self) -> list[Server]:
        """Return the exposed servers, without those that are waiting until a cell needs them."""
        return [server for server in self.exposed_servers() if not server.is_waiting]

    async def refresh(self, servers: Iterable[Server], *, max_age: float = math.inf) -> None:
        """List the servers whose listing is in doubt or too old. Errors go to `Server.failure`."""
        since = time.monotonic() - max_age
        await _refresh([server for server in servers if not server.is_current(since)])
        await self._judge_many_off_the_loop()

    async def settle(self, patience: float) -> None:
        """Bring the exposed servers' listings up to date, as far as can be done promptly.

        A server is waited for at most `patience` seconds, and one that has never answered only
        for that long after it was first tried.
        """
        now = time.monotonic()
        since = now - self.usable_config().code_execution.catalog_max_age
        waits = []
        for server in self.wanted_servers():
            if not server.is_current(since):
                first_tried = server.started_at or now
                start = first_tried if server.is_unlisted else now
                waits.append((server.refresh(), start + patience))
        for listing, deadline in waits:
            await asyncio.wait([listing], timeout=max(deadline - time.monotonic(), 0))
        await self._judge_many_off_the_loop()

    async def _judge_many_off_the_loop(self) -> None:
        """Fill a large inventory's cached statuses on a thread, so the event loop need not."""
        inventory = self.inventory()
        if len(inventory.tools) > QUICK_TOOLS and "callable_specs" not in vars(inventory):
            await run_cpu_bound(lambda: inventory.callable_specs)

    def follow_changes(self) -> None:
        """Start listing new exposed servers, and connected ones that have announced a change."""
        self.usable_config()
        for server in self.wanted_servers():
            announced = server.is_connected and not server.failure
            if server.started_at is None or (announced and not server.is_current(-math.inf)):
                server.refresh()
        if not self.starts_late:
            self._begin_ranking()

    def prepare_for_cell(self, code: str) -> None:
        """Start the waiting servers that the code names, and those whose listing is a day old."""
        self.follow_changes()
        for server in self.exposed_servers():
            if server.is_waiting:
                age = abs(time.time() - (server.stored_at or 0))
                if age > _STORED_LISTING_SECONDS or may_call(code, server.name):
                    server.refresh()
        self._begin_ranking()

    def _begin_ranking(self) -> None:
        if self.source.last_valid.code_execution.search.model is not None:
            self.ranker.begin(self.inventory())

    async def close(self) -> None:
        self._closed = True
        for name in list(self._own_servers):
            self._retire(name)
        await self._own_ranker.close()
        await self._closing.wait()

    def _current(self) -> Config:
        return self.source.current()

    def _to_run(self, config: Config) -> tuple[Mapping[str, ServerConfig], Path]:
        """Return the configs of this catalog's own servers, and the folder of their logins."""
        return config.mcp_servers, config.state_folder

    def _apply(self, config: Config) -> None:
        (entries, folder), servers = self._to_run(config), self._own_servers
        wanted = {name: entry for name, entry in entries.items() if entry.enabled}
        for name, server in list(servers.items()):
            tokens_moved = server.config.url and server.state_dir != folder
            if name not in wanted or tokens_moved or not server.config.connects_like(wanted[name]):
                self._retire(name)
        for name, entry in wanted.items():
            if name in servers:
                servers[name].config = entry
            else:
                confine = partial(self.confine, self.source, self.reaper)
                endpoint = Endpoint(name, entry, folder, self.reaper, self.source.redactor, confine)
                servers[name] = Server(endpoint, self.connect, self._changed, self._store_listing)
            server = servers[name]
            server.is_lazy = self.starts_late if entry.lazy is None else entry.lazy
            if server.started_at is None and not server.is_stored and not entry.problem:
                self._read_listing(config, server)
        self._applied = config
        self._changed()

    def _read_listing(self, config: Config, server: Server) -> None:
        store = self._store_for(server)
        if store and (found := store.read(config, server.name)):
            fields, listed_at = found
            capabilities = bool(fields.get("resources")), bool(fields.get("prompts"))
            raw = RawListing(fields["tools"], *capabilities, fields.get("instructions", ""))
            server.use_stored(raw, listed_at)

    def _store_for(self, server: Server) -> ListingStore | None:
        is_configured = self._own_servers.get(server.name) is server
        return self._listings if is_configured and (self._stores_all or server.is_lazy) else None

    def _store_listing(self, server: Server, raw: RawListing) -> None:
        config, store, redactor = self._applied, self._store_for(server), self.source.redactor
        if config and store:
            # The work of a large listing is done off the loop, and its writes stay in order.
            writing = run_cpu_bound(
                lambda: store.write(config, server.name, redactor.value(vars(raw)))
            )
            self._closing.start(writing)

    def _retire(self, name: str) -> None:
        self._closing.start(self._own_servers.pop(name).close())

    def _changed(self) -> None:
        self._inventory = None

    def _valid_config(self, target: Target) -> Config:
        if self._closed:
            raise ToolUnavailable("The host has closed.", str(target))
        try:
            return self.config()
        except ConfigError as error:
            raise error_for(gate.invalid_config(str(target), str(error)), str(target)) from None

    def _listed(self, config: Config, tool: ToolId, since: float) -> Entry | None:
        """Find a tool quickly in the usual case: it is in an exposed server's current listing."""
        server = self.servers.get(tool.server)
        if server and server.is_current(since) and tool in (inventory := self.inventory()).tools:
            return Entry(config, inventory.facts(tool), inventory.tools[tool], server)
        return None

    def _servers_for(self, config: Config, target: Target) -> list[str]:
        """Return the names of the exposed servers that could have the tool.

        Raises if none could.
        """
        names = targets.possible_servers(target, {*config.mcp_servers, HOST})
        refusals = {
            name: None if name == HOST else gate.check_server(config, name, str(target))
            for name in names or [targets.server_meant(target)]
        }
        allowed = [name for name in names if refusals[name] is None]
        if not allowed:
            enforce(next(iter(refusals.values())), str(target))
            raise self._unknown(target, [])
        return allowed

    def _choose(
        self, config: Config, target: Target, names: list[str], down: list[Server]
    ) -> Entry:
        inventory = self.inventory()
        reachable = [name for name in names if name not in {server.name for server in down}]
        found = targets.possible_tools(target, reachable, inventory.table)
        if down and not (len(found) == 1 and _is_spelt_uniquely(target, found[0])):
            raise _unavailable(target, down[0], str(down[0].failure))
        if len(found) != 1:
            raise self._unknown(target, found)
        tool = found[0]
        server = None if tool.server == HOST else self.servers[tool.server]
        return Entry(config, inventory.facts(tool), inventory.tools[tool], server)

    def _unknown(self, target: Target, rivals: list[ToolId]) -> ToolError:
        names, name = self.inventory().table.names, str(target)
        if rivals:
            choices = ", ".join(f"{names[tool]} for {str(tool)!r}" for tool in rivals)
            why = f"more than one tool could have that name. Use {choices}."
        elif close := nearest(name, names.values()):
            why = f"there is no such tool. Did you mean {' or '.join(close)}?"
        else:
            why = "there is no such tool. search_tools finds tools by a few words."
        return error_for(gate.unknown_tool(name, why), name)


async def _refresh(servers: list[Server]) -> None:
    # Unlike `gather`, `wait` does not cancel a shared listing when one caller gives up.
    if servers:
        await asyncio.wait([server.refresh() for server in servers])


def _is_spelt_uniquely(target: Target, tool: ToolId) -> bool:
    """Return whether the name ends in the tool's own digest, which no unlisted tool will share."""
    return isinstance(target, str) and target.startswith(f"{bare_name(tool)}_")


def _unavailable(target: Target, server: Server, why: str) -> ToolUnavailable:
    message = f"The call to {str(target)!r} did not run. The server {server.name!r} is unavailable"
    return ToolUnavailable(f"{message}: {why}.", str(target))


class ScopedCatalog(Catalog):
    """The tools as one session has them: the host's, and its own functions and servers.

    It uses its parent's connections. Nothing of its own reaches the parent.
    """

    source: ScopedSource

    def __init__(self, parent: Catalog, scope: SessionScope) -> None:
        """Raises ConfigError."""
        super().__init__(ScopedSource(parent.source, scope), parent.reaper, parent.confine)
        inherited: Any = parent.servers
        self.servers = ChainMap(self._own_servers, inherited)
        self.connect, self.wrap_function = parent.connect, parent.wrap_function
        self.ranker, self.starts_late = parent.ranker, parent.starts_late
        self.has_private_results = False
        """True if this session's results may differ from other sessions', whatever its scope."""
        self._parent = parent
        self._parents_inventory: Inventory | None = None

    @property
    def own_functions(self) -> Mapping[str, Tool]:
        return self._functions

    @property
    def functions(self) -> Mapping[str, Tool]:
        return {**self._parent.functions, **self._functions}

    @property
    def observations(self) -> Observations:
        is_shared = self._adds_nothing() and not self.has_private_results
        return self._parent.observations if is_shared else self._observations

    def throttle(self, server: str) -> Throttle:
        is_hosts = server in self._parent.source.last_valid.mcp_servers
        return self._parent.throttle(server) if is_hosts else super().throttle(server)

    def inventory(self) -> Inventory:
        parents = self._parent.inventory()
        if self._adds_nothing():
            return parents
        if parents is not self._parents_inventory:
            self._parents_inventory = parents
            self._changed()
        return super().inventory()

    def _adds_nothing(self) -> bool:
        return not self._functions and self.source.last_valid is self._parent.source.last_valid

    def _current(self) -> Config:
        return self.source.view_of(self._parent.config())

    def _to_run(self, config: Config) -> tuple[Mapping[str, ServerConfig], Path]:
        own = {name: config.mcp_servers[name] for name in self.source.scope.servers}
        return own, config.own_folder
