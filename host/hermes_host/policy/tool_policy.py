"""Works out what one config says of a tool, whatever the arguments: the gate's checks 3 to 8."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hermes_host.config.models import Config, ToolFilter
from hermes_host.config.rules import (
    Effect,
    Rule,
    as_rule,
    matches,
    may_select_from,
    restricts,
    selects,
)
from hermes_host.policy.matching import RuleList
from hermes_host.policy.refusal import Refusal, refused
from hermes_stubs.spec import HOST, ToolId

_NO_RULES = RuleList()


class ToolFacts(NamedTuple):
    """What the gate knows of a listed tool."""

    id: ToolId
    name: str
    read_only: bool
    is_marked_writing: bool = False
    """Whether its server says explicitly that it writes."""
    needs_task: bool = False
    is_closed_world: bool = False
    """Whether its server marks it `openWorldHint: false`."""
    writes_files: bool = False
    """Whether it is the host's own `host/write_file`."""
    is_hidden: bool = False
    """Whether its server says, in `_meta.ui.visibility`, that it is not for a model."""
    installs_packages: bool = False
    """Whether it is the host's own `host/install`."""

    @property
    def is_mcp(self) -> bool:
        return self.id.server != HOST


@dataclass(frozen=True)
class ToolPolicy:
    """What one config says of one tool. `allow`, `ask` and `deny` are the rules that select it."""

    refusal: Refusal | None
    """The refusal that every call gets, if the tool cannot be called at all."""
    ungranted: Refusal | None = None
    """The refusal for a call that no rule covers. None if the tool is vouched for."""
    vouched_by: str | None = None
    """The entry of `read_only_tools` that vouches for the tool, if its hint is not enough."""
    asks_otherwise: bool = False
    """Whether a call that needs a rule and fits none asks for approval instead of being refused."""
    allow: RuleList = _NO_RULES
    ask: RuleList = _NO_RULES
    deny: RuleList = _NO_RULES
    checks_urls: bool = False
    """Whether the tool is vouched for, but the hosts of a call's URLs must still be allowed."""

    @property
    def always_asks(self) -> bool:
        return any(not rule.when for rule in self.ask) or bool(self.ungranted and not self.allow)


# A config never changes, so each tool's policy is worked out once and kept under the config's id.
_known: dict[int, dict[ToolFacts, ToolPolicy]] = {}


def policy_of(config: Config, tool: ToolFacts) -> ToolPolicy:
    if (of_config := _known.get(id(config))) is None:
        of_config = _known[id(config)] = {}
        weakref.finalize(config, _known.pop, id(config))
    if (policy := of_config.get(tool)) is None:
        policy = of_config[tool] = _compute_policy(config, tool)
    return policy


def check_server(config: Config, server: str, name: str) -> Refusal | None:
    """Refuse the tool `name` if its server is unknown, disabled or not exposed."""
    entry = config.mcp_servers.get(server)
    if entry is None and server in config.not_served:
        return refused("unknown_tool", name, config.not_served[server])
    if entry is None:
        known = ", ".join(sorted(config.mcp_servers)) or "none"
        why = f"no server {server!r} is configured. Servers: {known}."
        return refused("unknown_tool", name, why)
    if not entry.enabled:
        return refused("unknown_tool", name, f"the server {server!r} has enabled: false.")
    if entry.tools.include == ():
        return refused("not_exposed", name, f"mcp_servers.{server}.tools.include is empty.")
    if not may_select_from(config.code_execution.expose_mcp_tools, server):
        return _not_selected(config, server, name)
    return None


def _compute_policy(config: Config, tool: ToolFacts) -> ToolPolicy:
    def chosen(entries: Iterable[str | Rule], test: Callable[..., bool]) -> RuleList:
        return RuleList(r for r in map(as_rule, entries) if test([r.tool], tool.id, tool.name))

    settings, grants = config.code_execution, config.code_execution.grants
    allow = chosen(grants.allow, selects)
    if tool.installs_packages:
        # A glob that grants tools must not lift the limit that dependencies.allow sets.
        allow = RuleList(rule for rule in allow if rule.tool == str(tool.id))
    ask, deny = chosen(grants.ask, restricts), chosen(grants.deny, restricts)
    entry = config.mcp_servers.get(tool.id.server) if tool.is_mcp else None
    trusted = not tool.is_mcp or (entry is not None and entry.trusted)
    clients = _client_rules(config, tool)
    ask, deny = RuleList((*ask, *clients["ask"])), RuleList((*deny, *clients["deny"]))
    # Where our own config limits what is allowed, a client's allow rule must not lift the limit.
    if trusted and not allow:
        allow = RuleList(clients["allow"])
    is_hinted = tool.read_only and trusted
    vouched_by = (
        None if is_hinted or entry is None else _vouching_entry(entry.read_only_tools, tool)
    )
    ungranted = None if is_hinted or vouched_by else _ungranted(tool, trusted)

    refusal = _check_exposure(config, tool) if tool.is_mcp else None
    whole = next((rule for rule in deny if not rule.when), None)
    if not refusal and whole:
        refusal = denied_by(whole, tool)
    if not refusal and tool.needs_task:
        why = "its server runs it only as an MCP task, and tasks are not supported here."
        refusal = refused("task_required", tool.name, why)
    if not refusal and ungranted and settings.read_only:
        fault = "it is not marked read-only" if trusted else "its server is untrusted"
        fault = "cells can write only in hermes_tools.OUT" if tool.writes_files else fault
        refusal = refused("read_only_host", tool.name, f"this host is read-only, and {fault}.")
    checks_urls = ungranted is None and not (tool.is_closed_world and trusted)
    asks_otherwise = (ungranted is not None or checks_urls) and grants.otherwise == "ask"
    # A rule against editing some files says nothing in favour of writing them.
    if not refusal and tool.writes_files and not (allow or asks_otherwise):
        ask = ask if any(rule.origin is None for rule in ask) else _NO_RULES
    if not refusal and not (allow or ask or asks_otherwise):
        refusal = ungranted
    return ToolPolicy(refusal, ungranted, vouched_by, asks_otherwise, allow, ask, deny, checks_urls)


def denied_by(rule: Rule, tool: ToolFacts, doubts: str = "") -> Refusal:
    """Return the refusal by a deny rule. `doubts` names the arguments that it could not judge."""
    if rule.origin:
        why = f"{rule.origin} refuses it{doubts}. {rule.origin.advice}".rstrip()
    elif rule.when:
        why = f"code_execution.grants.deny refuses {rule.words}{doubts}."
    else:
        why = "code_execution.grants.deny selects it."
    return refused("denied", tool.name, why, rule.cited("deny"))


def _client_rules(config: Config, tool: ToolFacts) -> dict[Effect, list[Rule]]:
    """Return the followed clients' rules that select the tool, by their effect.

    Allow rules are returned only if every client that serves the tool through us has one.
    """
    selected = list(config.edit_rules) if tool.writes_files else []
    entry = config.mcp_servers.get(tool.id.server) if tool.is_mcp else None
    allowing = []
    for client in entry.client_rules if entry else ():
        own = list(client.rules.select(*tool.id)) if client.rules else []
        selected += own
        if client.may_allow:
            allowing.append([rule for effect, rule in own if effect == "allow" and not rule.when])
    return {
        "deny": [rule for effect, rule in selected if effect == "deny"],
        "ask": [rule for effect, rule in selected if effect == "ask"],
        "allow": allowing[0] if allowing and all(allowing) else [],
    }


def _vouching_entry(patterns: tuple[str, ...], tool: ToolFacts) -> str | None:
    """Return the entry that vouches for the tool. A glob never covers one marked as writing."""
    if tool.id.tool in patterns:
        return tool.id.tool
    globs = () if tool.is_marked_writing else patterns
    return next((glob for glob in globs if matches(glob, tool.id.tool)), None)


def _ungranted(tool: ToolFacts, trusted: bool) -> Refusal:
    cure = (
        f"The user can allow it by adding {str(tool.id)!r} to code_execution.grants.allow, or to "
        "grants.ask to be asked first."
    )
    if tool.writes_files:
        why = (
            "cells cannot write this file themselves. Save results in hermes_tools.OUT. To let "
            f"cells edit the workspace, the user can add {str(tool.id)!r} to "
            "code_execution.grants.ask, which shows them each diff first, or to grants.allow."
        )
        return refused("not_read_only", tool.name, why)
    if trusted:
        return refused("not_read_only", tool.name, f"it is not marked read-only. {cure}")
    why = f"the server {tool.id.server!r} is untrusted, so its hints count for nothing. {cure}"
    return refused("untrusted", tool.name, why)


def _check_exposure(config: Config, tool: ToolFacts) -> Refusal | None:
    server = tool.id.server
    if refusal := check_server(config, server, tool.name):
        return refusal
    if tool.is_hidden:
        why = "its server does not offer it to a model (_meta.ui.visibility)."
        return refused("not_exposed", tool.name, why)
    if key := _filtered_by(config.mcp_servers[server].tools, tool.id.tool):
        return refused("not_exposed", tool.name, f"mcp_servers.{server}.tools.{key} leaves it out.")
    if not selects(config.code_execution.expose_mcp_tools, tool.id, tool.name):
        return _not_selected(config, str(tool.id), tool.name)
    return None


def _filtered_by(filters: ToolFilter, name: str) -> str | None:
    """Return the key of the filter that leaves the tool out, if any does."""
    if any(matches(pattern, name) for pattern in filters.exclude) or any(
        matches(pattern, name) and not any(matches(other, name) for other in allowed)
        for pattern, allowed in filters.exclude_unless
    ):
        return "exclude"
    if filters.include is not None and not any(matches(p, name) for p in filters.include):
        return "include"
    if not filters.resources and name in ("list_resources", "read_resource"):
        return "resources"
    if not filters.prompts and name in ("list_prompts", "get_prompt"):
        return "prompts"
    return None


def _not_selected(config: Config, selector: str, name: str) -> Refusal:
    if config.code_execution.expose_mcp_tools:
        why = f"code_execution.expose_mcp_tools does not select it. The user can add {selector!r}."
    else:
        why = (
            "code_execution.expose_mcp_tools is off or empty, so no MCP tool is exposed. "
            f"The user can set it to true, or to a list such as [{selector!r}]."
        )
    return refused("not_exposed", name, why)
