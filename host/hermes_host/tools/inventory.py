"""Holds all known tools at one moment, says whether each can be called, and searches them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from hermes_host.config.models import CodeExecution, Config
from hermes_host.config.rules import Rule, as_rule, matches, may_select_from, restricts, selects
from hermes_host.policy import gate
from hermes_host.policy.budget import Ticket
from hermes_host.policy.tool_policy import ToolFacts, policy_of
from hermes_host.policy.urls import declares_a_url
from hermes_host.tools import file_writes, installs
from hermes_host.tools.records import ToolStatus
from hermes_host.tools.tool import Tool
from hermes_stubs.names import NameTable, nearest, prefix
from hermes_stubs.schema.schemas import parts_of, properties_of
from hermes_stubs.search import Document, Index, summary
from hermes_stubs.spec import HOST, ToolId, ToolSpec

_UNLISTED = {file_writes.ID: file_writes.WRITE_FILE, installs.ID: installs.INSTALL}


class Finder:
    """Searches the statuses of tools."""

    def __init__(self, rows: Iterable[ToolStatus]) -> None:
        # The index breaks ties by position, so of two equal matches the callable one comes first.
        self._rows = sorted(rows, key=lambda row: (not row.callable, row.name))
        self._index = Index(
            Document(row.name, row.server, row.tool or "", row.description) for row in self._rows
        )

    def search(self, query: str, similarity: Mapping[Any, float] | None = None) -> list[ToolStatus]:
        """Return the matching rows, best first. `similarity` has a model's scores by tool id."""
        scores = [similarity[row.server, row.tool] for row in self._rows] if similarity else ()
        return [self._rows[position] for position in self._index.search(query, scores)]

    def unmatched(self, query: str) -> list[str]:
        return self._index.unmatched(query)

    def search_name_or_words(self, query: str) -> list[ToolStatus]:
        """Search, but return the nearest names for a mistyped `server/tool` or stub name."""
        by_name = {row.name: row for row in self._rows if row.tool}
        is_name = re.fullmatch(r"\S+/\S+|mcp__\S+__\S+", query)
        close = nearest(query, by_name) if is_name else []
        return [by_name[name] for name in close] or self.search(query)


def brief(row: ToolStatus) -> dict[str, Any]:
    """Return a row of `search_tools`. It is short, because a model pays to read it."""
    entry = {"name": row.name, "summary": summary(row.description), "callable": row.callable}
    if row.needs_approval:
        entry["needs_approval"] = True
    return entry if row.callable else {**entry, "reason": row.reason, "detail": row.detail}


def _shares_names(server: str, servers: Iterable[str]) -> bool:
    """Return whether a tool of another server could have the stub name of one of this server's."""
    own, others = prefix(server), [prefix(each) for each in servers if each not in (server, HOST)]
    return any(own.startswith(other) or other.startswith(own) for other in others)


class Inventory:
    """Every known tool at one moment, with its stub name and what the gate says of it."""

    def __init__(
        self,
        config: Config,
        listings: Mapping[str, Mapping[str, Tool] | None],
        stored: Iterable[str] = (),
    ) -> None:
        """`listings` has the tools by server, with None for a server that is not yet listed.

        `stored` names the servers whose listings are those of an earlier host.
        """
        self.config = config
        self.listings = listings
        self.tools = {
            tool.spec.id: tool for tools in listings.values() for tool in (tools or {}).values()
        }
        self._selectable = _UNLISTED | self.tools
        """The tools, and the host's own, which rules can select although no listing has them."""
        self._listed = {server for server, tools in listings.items() if tools is not None}
        # Rules can select a stub name, so a stored listing must not settle who has one.
        doubtful = {server for server in stored if _shares_names(server, listings)}
        self.table = NameTable(self.tools, unlisted=listings.keys() - self._listed | doubtful)

    def facts(self, tool: ToolId) -> ToolFacts:
        return self._selectable[tool].facts(self.table.names.get(tool, tool.tool))

    @cached_property
    def statuses(self) -> dict[ToolId, ToolStatus]:
        """What the gate would say to a new cell's first call to each tool, given good arguments."""
        return {tool: self.status(tool) for tool in self.table.names}

    @cached_property
    def callable_names(self) -> dict[ToolId, str]:
        return {tool: status.name for tool, status in self.statuses.items() if status.callable}

    @cached_property
    def callable_specs(self) -> dict[str, ToolSpec]:
        """The specs of the callable tools, by stub name."""
        return {name: self.tools[tool].spec for tool, name in self.callable_names.items()}

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.shown)

    @cached_property
    def shown(self) -> list[ToolStatus]:
        """The statuses, without those of tools that their servers hide from a model."""
        return [status for tool, status in self.statuses.items() if not self.tools[tool].is_hidden]

    def status(self, tool: ToolId) -> ToolStatus:
        facts, needs_person = self.facts(tool), self._selectable[tool].needs_person
        refusal = gate.check_tool(self.config, facts) or gate.check_budget(
            self.config, facts, Ticket(token="")
        )
        return ToolStatus(
            facts.name,
            *tool,
            callable=refusal is None,
            reason=refusal.reason if refusal else None,
            detail=refusal.why if refusal else None,
            description=self._selectable[tool].spec.description,
            needs_approval=not refusal and (needs_person or gate.always_asks(self.config, facts)),
        )

    @cached_property
    def warnings(self) -> list[str]:
        """Warnings about selectors, filters and rules that are known to have no effect."""
        unmatched = [
            f"{key}: {entry!r} matches no tool." for key, entry in self._unmatched_entries()
        ]
        return list(dict.fromkeys([*unmatched, *self._rule_warnings()]))

    def _rule_warnings(self) -> Iterator[str]:
        grants = self.config.code_execution.grants
        for key in ("allow", "ask", "deny"):
            if not any(as_rule(entry).when for entry in getattr(grants, key)):
                continue
            selected: dict[Rule, list[ToolId]] = defaultdict(list)
            for tool in self._selectable:
                for rule in getattr(policy_of(self.config, self.facts(tool)), key):
                    selected[rule].append(tool)
            for rule, tools in selected.items():
                place = f"code_execution.grants.{key}: the rule for {rule.tool!r}"
                yield from (f"{place} {fault}" for fault in self._faults(key, rule, tools))

    def _faults(self, key: str, rule: Rule, tools: list[ToolId]) -> Iterator[str]:
        """Yield the end of a sentence for each likely mistake in a rule that selects `tools`."""
        schemas = [self._selectable[tool].spec.input_schema for tool in tools] if rule.when else []
        known = {name for schema in schemas for name in properties_of(parts_of(schema, schema))}
        for name, _ in rule.when if known else ():
            if not any(f"{name}.".startswith(f"{each}.") for each in known):
                advice = "".join(f" Did you mean {each!r}?" for each in nearest(name, known)[:1])
                yield f"tests {name!r}, which is not among its arguments.{advice}"
        is_filter = key == "allow" and rule.when and rule.max_calls is None
        # For a read, an `allow` rule on a URL lets that host be reached.
        is_filter = is_filter and "http" not in rule.scope.lower()
        is_filter = is_filter and not any(map(declares_a_url, schemas))
        if is_filter and all(gate.is_vouched(self.config, self.facts(tool)) for tool in tools):
            yield (
                "limits nothing, because a read-only tool needs no grant. To limit its arguments, "
                "use a rule in grants.deny with a `not` test."
            )

    def _unmatched_selectors(self, settings: CodeExecution) -> Iterator[tuple[str, str]]:
        grants = settings.grants
        names = {tool: tool.tool for tool in _UNLISTED} | dict(self.table.names)
        unlisted = self.config.mcp_servers.keys() - self._listed
        for key, selectors, test in (
            ("expose_mcp_tools", set(settings.expose_mcp_tools) - {"*"}, selects),
            ("grants.allow", {as_rule(entry).tool for entry in grants.allow}, selects),
            ("grants.ask", {as_rule(entry).tool for entry in grants.ask}, restricts),
            ("grants.deny", {as_rule(entry).tool for entry in grants.deny}, restricts),
        ):
            for selector in sorted(selectors):
                may_match = any(may_select_from([selector], server) for server in unlisted)
                if may_match:
                    continue
                if not any(test([selector], tool, name) for tool, name in names.items()):
                    yield key, selector

    def _unmatched_entries(self) -> Iterator[tuple[str, str]]:
        hosts = list(self._unmatched_selectors(self.config.code_execution))
        yield from ((f"code_execution.{key}", selector) for key, selector in hosts)
        for layer in self.config.session_policies:
            own = (
                each
                for each in self._unmatched_selectors(layer.code_execution)
                if each not in hosts
            )
            yield from ((f"policy.{key}", selector) for key, selector in own)
        for server in sorted(self._listed - {HOST}):
            entry = self.config.mcp_servers[server]
            names = [tool.tool for tool in self.tools if tool.server == server]
            for key, patterns in (
                ("tools.include", entry.tools.include or ()),
                ("tools.exclude", entry.tools.exclude),
                ("read_only_tools", entry.read_only_tools),
            ):
                for pattern in patterns:
                    if not any(matches(pattern, name) for name in names):
                        yield f"mcp_servers.{server}.{key}", pattern
