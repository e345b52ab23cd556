"""Answers questions about tools. Nothing here dispatches a call or costs budget."""

import re
from typing import Any

from hermes_host.errors import ConfigError
from hermes_host.policy import gate
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.catalog import Catalog, Entry
from hermes_host.tools.inventory import Finder, Inventory, brief
from hermes_host.tools.records import ToolStatus
from hermes_host.tools.refusals import GateRefusal, RefusedLookup, enforce
from hermes_host.tools.servers.server import QUICK_TOOLS
from hermes_host.tools.targets import Member, Target, servers_named, target_named
from hermes_host.tools.templates import fixed_interface
from hermes_kernel.errors import ToolDenied
from hermes_stubs.names import identifier, prefix
from hermes_stubs.render import built_in, description, signatures
from hermes_stubs.render.fixed import HELPERS
from hermes_stubs.render.signatures import stub_source
from hermes_stubs.spec import HOST, ToolSpec
from hermes_stubs.text import shorten

# How long a question about all tools waits for a server that is still starting.
_PATIENCE_SECONDS = 10.0
# How long to wait when the listing would only improve a "did you mean".
_SUGGESTION_SECONDS = 3.0
# How long a search waits for the model's vectors, which is enough to read cached ones.
_VECTORS_SECONDS = 0.5
_MAX_UNSEEN_SERVERS = 3
_MAX_INSTRUCTION_ROWS = 2
_MAX_FAILURE_LENGTH = 300


class Discovery:
    """Searches, lists and describes the tools of one catalog."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def stub(self, target: Member | str) -> dict[str, str]:
        """Return what the kernel needs to make a tool's stub.

        A tool that is named by a string raises RefusedLookup if the gate would refuse every call.
        """
        entry = self._catalog.stored_entry(target)
        # A refusal is a decision of the gate, which needs the server's own listing.
        if entry is None or gate.check_tool(entry.config, entry.facts):
            entry = await self._locate(target)
        facts = entry.facts
        if isinstance(target, str) and (refusal := gate.check_tool(entry.config, facts)):
            raise RefusedLookup(refusal, facts)
        return {
            "server": facts.id.server,
            "tool": facts.id.tool,
            "name": facts.name,
            "source": stub_source(entry.tool.spec, facts.name),
        }

    async def describe(self, name: str) -> str:
        """Describe a tool, a helper or a whole server.

        Raises a ToolError if the name is unknown.
        """
        name = name.removeprefix("hermes_tools.").removeprefix(".")
        if name not in HELPERS and self._names_only_a_server(name):
            return await self._describe_server(name)
        try:
            target = target_named(name)
            entry = self._catalog.stored_entry(target) or await self._locate(target)
        except GateRefusal as refusal:
            if name in built_in.entries(fixed_interface()):
                return "\n".join(built_in.entries(fixed_interface())[name])
            why = refusal.why
            if refusal.reason == "not_exposed":
                return f"{name}\nRefused (not_exposed): {why}"
            raise ToolDenied(f"Cannot describe {name!r}: {why}", name, refusal.reason) from None
        spec = entry.tool.spec
        text = signatures.describe(spec, entry.facts.name, self._catalog.observations.shape(spec))
        status = self._catalog.inventory().status(spec.id)
        if entry.tool.is_hidden:
            return name + _status_line(status)
        rules = gate.rules_in_words(entry.config, entry.facts, spec.input_schema)
        lines = [text + _status_line(status), *(rules if status.callable else [])]
        if entry.server and entry.server.instructions:
            lines.append(_where_instructions_are(entry.server.name))
        return "\n".join(lines)

    async def search(self, query: str, limit: int) -> list[dict[str, Any]]:
        """Return the best matches, then rows for servers' instructions and for unseen servers.

        Unseen servers are not started, because a cell must not be able to run one that is not
        exposed.
        """
        inventory = await self._current("search_tools")
        unseen = self._unseen_servers()
        similarity = await self._catalog.ranker.similarities(query, inventory, _VECTORS_SECONDS)

        def rank() -> tuple[list[ToolStatus], list[str]]:
            return inventory.finder.search(query, similarity), inventory.finder.unmatched(query)

        is_quick = len(inventory.tools) <= QUICK_TOOLS
        found, unmatched = rank() if is_quick else await run_cpu_bound(rank)
        found = [row for row in found if row.server not in unseen]
        named = Finder(unseen.values()).search(query)
        # The wanted tool may be on any unseen server, but a disabled one is not worth a row.
        others = [r for r in unseen.values() if r not in named and r.reason != "unknown_tool"]
        ours = [
            ToolStatus(
                name, HOST, name, True, description=built_in.entries(fixed_interface())[name][1]
            )
            for name in built_in.matching(query, fixed_interface())
            if not inventory.table.claimants(name)
        ]
        is_asked_for = bool(ours) and ours[0].name == query.strip()
        is_asked_for &= not any(row.tool == query.strip() for row in found[:1])
        found = [ours[0], *found, *ours[1:]] if is_asked_for else [*found, *ours]
        said = self._matching_instructions(query, unmatched, unseen)
        rows = [brief(row) for row in found[:limit] + said + (named + others)[:_MAX_UNSEEN_SERVERS]]
        missing = [word for word in Finder(named + said).unmatched(query) if word in unmatched]
        if missing and rows and not ours:
            rows[0]["unmatched_words"] = missing
        return rows

    def _matching_instructions(
        self, query: str, unmatched: list[str], unseen: dict[str, ToolStatus]
    ) -> list[ToolStatus]:
        """Return a row for each of a few servers, with the best sentence of its instructions.

        A sentence must have all of the query's words, or one of `unmatched`, which no tool has.
        """
        sentences = [
            ToolStatus(
                server.name,
                server.name,
                None,
                False,
                "instructions",
                f"the summary is in the server's own words. {_where_instructions_are(server.name)}",
                description=sentence,
            )
            for server in self._catalog.exposed_servers()
            if server.instructions and server.name not in unseen
            for sentence in re.split(r"(?<=[.!?])\s+|\n+", server.instructions)
        ]
        best: dict[str, ToolStatus] = {}
        for row in Finder(sentences).search(query) if sentences else ():
            if row.server not in best and len(best) < _MAX_INSTRUCTION_ROWS:
                lacking = Finder([row]).unmatched(query)
                if not lacking or any(word not in lacking for word in unmatched):
                    best[row.server] = row
        return list(best.values())

    async def wait_for_vectors(self) -> None:
        """Wait for the search vectors with no time limit, for a host that ends after one search."""
        await self._catalog.ranker.ready(await self._settled())

    async def specs(self) -> dict[str, ToolSpec]:
        """Return the callable tools by stub name, waiting for every server. Raises ConfigError."""
        catalog = self._catalog
        max_age = catalog.config().code_execution.catalog_max_age
        await catalog.refresh(catalog.wanted_servers(), max_age=max_age)
        return catalog.inventory().callable_specs

    async def names(self, server: str | None = None) -> list[str]:
        """Return the callable tools' stub names, or one server's attribute names."""
        inventory = await self._settled()
        if server is None:
            return sorted(inventory.callable_names.values())
        servers = servers_named(server, {tool.server for tool in inventory.callable_names})
        tools = [tool for tool in inventory.callable_names if tool.server in servers]
        return sorted(inventory.table.attribute(tool) for tool in tools)

    async def servers(self) -> list[str]:
        inventory = await self._settled()
        return sorted({identifier(tool.server) for tool in inventory.callable_names})

    async def statuses(self) -> list[ToolStatus]:
        """Return the status of each tool of each enabled server, exposed or not.

        Raises ConfigError.
        """
        catalog = self._catalog
        max_age = catalog.config().code_execution.catalog_max_age
        await catalog.refresh(list(catalog.servers.values()), max_age=max_age)
        config, exposed = catalog.config(), catalog.exposed_servers()
        hidden = {s.name: s.tools for s in catalog.servers.values() if s not in exposed}
        down = {
            server.name: server.failure for server in catalog.servers.values() if server.failure
        }
        rows = [
            status
            for inventory in (catalog.inventory(), Inventory(config, hidden))
            for status in inventory.statuses.values()
            if status.server not in down
        ]
        rows += [_server_row(name, "unavailable", f"{why}.") for name, why in down.items()]
        return sorted(rows, key=lambda row: (row.server, row.name))

    async def visible(self) -> list[ToolStatus]:
        """Return the statuses that a cell may see. This starts no server that is not exposed."""
        catalog = self._catalog
        max_age = catalog.config().code_execution.catalog_max_age
        await catalog.refresh(catalog.wanted_servers(), max_age=max_age)
        unseen = self._unseen_servers()
        rows = [row for row in catalog.inventory().shown if row.server not in unseen]
        return sorted([*rows, *unseen.values()], key=lambda row: (row.server, row.name))

    async def settle(self) -> None:
        await self._catalog.settle(_PATIENCE_SECONDS)

    def instructions(self) -> str:
        return description.instructions(self.limits())

    def tool_description(self, limits: description.Limits | None = None, saved: str = "") -> str:
        limits, inventory = limits or self.limits(), self._catalog.inventory()
        names = inventory.callable_names
        servers = self._catalog.exposed_servers()
        starting = [
            server.name for server in servers if not server.failure and server.tools is None
        ]
        why_none = "" if names else self._why_none_callable(inventory)
        return description.tool_description(names, limits, why_none, starting, saved)

    def warnings(self, *, on_config: bool = True) -> list[str]:
        """Return the warnings for the user about the servers and the config."""
        try:
            config = self._catalog.config()
        except ConfigError as error:
            return [f"Tool calls are refused until the config is mended. {error}"]
        failed = [server for server in self._catalog.exposed_servers() if server.failure]
        return [
            *([*config.warnings, *self._catalog.inventory().warnings] if on_config else []),
            *(f"The server {server.name!r} is unavailable: {server.failure}." for server in failed),
            *filter(None, [self._catalog.ranker.problem(self._catalog.inventory())]),
        ]

    async def _locate(self, target: Target) -> Entry:
        try:
            return await self._catalog.locate(target)
        except ToolDenied as refusal:
            if refusal.reason != "unknown_tool" or target in built_in.entries(fixed_interface()):
                raise
        if any(server.is_unlisted for server in self._catalog.exposed_servers()):
            await self._catalog.settle(_SUGGESTION_SECONDS)
        return await self._catalog.locate(target)

    def _names_only_a_server(self, name: str) -> bool:
        is_server = name in self._catalog.usable_config().mcp_servers
        return is_server and not self._catalog.inventory().table.claimants(name)

    async def _describe_server(self, server: str) -> str:
        inventory = await self._current(server)
        if row := self._unseen_servers().get(server):
            return row.name + _status_line(row)
        rows = [row for row in inventory.shown if row.server == server]
        names = ", ".join(row.name for row in rows if row.callable)
        text = (
            f"{sum(row.callable for row in rows)} of this server's {len(rows)} tools can be "
            f"called. search_tools finds them by words, and says why others are refused.\n"
            f"{shorten(names, signatures.MAX_SIGNATURE_LENGTH)}"
        ).rstrip()
        if instructions := self._catalog.servers[server].instructions:
            quoted = "\n".join(f"> {line}" for line in instructions.splitlines())
            text += f"\nThe server's instructions, in its own words:\n{quoted}"
        return text

    def _unseen_servers(self) -> dict[str, ToolStatus]:
        """Return a row for each server that is disabled, not exposed, failing or still starting."""
        config, rows = self._catalog.usable_config(), {}
        for name in sorted(config.mcp_servers):
            if refusal := gate.check_server(config, name, name):
                rows[name] = _server_row(name, refusal.reason, refusal.why)
            elif (server := self._catalog.servers[name]).failure or server.is_unlisted:
                why = shorten(server.failure or "it is still starting", _MAX_FAILURE_LENGTH)
                rows[name] = _server_row(name, "unavailable", f"{why}.")
        return rows

    async def _current(self, name: str) -> Inventory:
        """Return the inventory. Raises if the config is invalid, since then no tool is callable."""
        await self.settle()
        try:
            self._catalog.config()
        except ConfigError as error:
            enforce(gate.invalid_config(name, str(error)), name)
        return self._catalog.inventory()

    async def _settled(self) -> Inventory:
        await self.settle()
        return self._catalog.inventory()

    def limits(self) -> description.Limits:
        settings = self._catalog.usable_config().code_execution
        return description.Limits(
            settings.max_tool_calls,
            settings.max_mcp_tool_calls,
            settings.timeout,
            settings.max_output_bytes,
            settings.read_only,
            settings.max_write_calls,
            settings.grants.otherwise == "ask",
            settings.checkpoint != "off",
        )

    def _why_none_callable(self, inventory: Inventory) -> str:
        """Return a sentence that says why no tool is callable."""
        config = inventory.config
        reasons = [f"{s.name}: {s.detail}" for s in inventory.statuses.values()]
        for name in sorted(config.mcp_servers):
            if refusal := gate.check_server(config, name, name):
                reasons.append(f"{name}: {refusal.why}")
        down = [server for server in self._catalog.exposed_servers() if server.failure]
        reasons += [f"{server.name}: it is unavailable." for server in down]
        if reasons:
            return f"For example, {reasons[0]}"
        return "No server has listed any." if config.mcp_servers else "No server is configured."


def _server_row(server: str, reason: str, detail: str) -> ToolStatus:
    return ToolStatus(f"{prefix(server)}*", server, None, False, reason, detail)


def _where_instructions_are(server: str) -> str:
    return f"describe({server!r}) shows the server's instructions."


def _status_line(status: ToolStatus) -> str:
    if status.needs_approval:
        return "\nEach call waits for the user's approval. With .map, one request covers all."
    return "" if status.callable else f"\nRefused ({status.reason}): {status.detail}"
