"""The gate: pure functions that say whether a call may be sent.

The checks run in this order, and the first that fails gives the reason:

     1  the ticket is live                          cell_ended             check_ticket
     2  the config on disk is valid                 config_invalid         invalid_config
     3  the server is enabled and lists the tool    unknown_tool           check_server
     4  the filters and expose_mcp_tools pass it    not_exposed            check_server, check_tool
     5  no deny selects it                          denied                 check_tool
     6  on a read-only host, it is vouched for      read_only_host         check_tool
     7  its server is trusted, or it is granted     untrusted              check_tool
     8  it is hinted read-only, or it is granted    not_read_only          check_tool
     9  the arguments fit the schema                invalid_arguments      decide
    10  they fit no deny rule                       denied                 decide
    11  they fit the rule that grants the tool      arguments_not_allowed  decide
    12  a read's URLs are on allowed hosts          new_host               decide
    13  the cell has budget left                    budget                 check_budget, check_caps
    14  it needs no approval, or has one            not_approved           decide

A followed client's rules join those of `grants` in checks 5, 8, 10, 12 and 14. A remembered
answer counts only in check 14, and only where nothing but `otherwise: ask` asks.

A call must pass in every layer. The layers are the config, its `earlier_configs` (which a later
edit may only narrow) and its `session_policies`. A tool is "vouched for" if it is known only to
read: a trusted server marks it read-only, or the user lists it in `read_only_tools`.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from hermes_host.config.hosts import NetworkAccess
from hermes_host.config.models import Config
from hermes_host.config.narrowing import EXPLANATION
from hermes_host.config.remembered import RememberedRule
from hermes_host.config.rules import Rule
from hermes_host.policy import new_hosts, tool_policy
from hermes_host.policy.budget import Cost, Ticket
from hermes_host.policy.matching import CallArguments
from hermes_host.policy.refusal import Refusal, refused
from hermes_host.policy.tool_policy import ToolFacts, ToolPolicy, policy_of
from hermes_host.policy.urls import declares_a_url
from hermes_stubs.schema.schemas import Schema

_RULES_SHOWN = 8
_OTHERWISE = "grants.otherwise: ask"
_PROTECTED = "a protected file always needs approval"
_NEXT_CELL = "Variables are kept: go on in a new cell, which gets a new budget"


class Decision(NamedTuple):
    """The gate's answer for one call. The call may be sent if `refusal` is None."""

    refusal: Refusal | None
    """Every refusal is final except `not_approved`, on which the broker asks for approval."""
    rule: str | None = None
    """The rule that decided, in words. None if the server's hint did, or no rule was reached."""
    cost: Cost | None = None
    """What the call costs. None if the call was refused before its budget was checked."""
    asks_because: str | None = None
    """A clause that says why the call needs approval, if it does."""
    new_hosts: tuple[str, ...] = ()
    """The hosts in the call's URLs that nothing allows. The approval request names them."""
    may_be_remembered: bool = False
    """Whether a remembered answer could take the place of the approval that the call needs."""
    remembered: RememberedRule | None = None
    """The remembered answer that allowed the call."""


def decide(
    config: Config,
    tool: ToolFacts,
    ticket: Ticket,
    call: CallArguments,
    problem_with: Callable[[Any], str | None],
    *,
    approved: bool = False,
    protected_as: str | None = None,
    remembered: Callable[[], RememberedRule | None] | None = None,
    past_write_budget: bool = False,
    needs_person: str | None = None,
) -> Decision:
    """Run the checks on one call to a listed tool. This charges nothing.

    `problem_with` checks the arguments against the schema and returns what is wrong with them.
    `protected_as` is set if the call would write a protected file, which always needs approval.
    `remembered` looks for a stored rule that covers the call, and is None if none may count.
    `past_write_budget` is set for a call of a batch that would pass `max_write_calls`. The call
    then needs approval in place of that budget. `needs_person` names the flag by which a server
    requires an approval for each call. Unlike an `ask` rule, that flag grants nothing.
    """
    policies = _policies(config, tool)
    if refusal := check_ticket(ticket, tool.name) or _first_refusal(policies):
        return Decision(refusal, refusal.rule)
    if problem := problem_with(call.arguments):
        return Decision(refused("invalid_arguments", tool.name, problem))
    rule = because = None
    caps: list[Rule] = []
    hosts: tuple[str, ...] = ()
    may_be_remembered = remembered is not None and not (
        protected_as or past_write_budget or needs_person
    )
    # The config's own value is already the narrowest of all layers.
    network = config.code_execution.sandbox.network
    for layer, more in policies:
        found = _apply_rules(layer, tool, call, caps, network)
        hosts = hosts or found.new_hosts
        if found.refusal:
            return Decision(found.refusal.adding(more), found.rule)
        if found.asks_because and found.rule != _OTHERWISE and may_be_remembered:
            # This layer is the one to name, since no remembered answer can stand in for it.
            may_be_remembered, because = False, None
        if because is None and (found.asks_because or rule is None):
            rule, because = found.rule, found.asks_because
    if protected_as:
        rule = rule if because else _PROTECTED
        because = f"the file is among {protected_as}, so it always needs the user's approval"
    if needs_person and not because:
        rule, because = needs_person, "its server requires that a person approve each call"
    writes = any(layer.ungranted for layer, _ in policies)
    cost = Cost(tool.is_mcp, writes, frozenset(caps))
    if past_write_budget:
        rule = f"max_write_calls: {config.code_execution.max_write_calls}"
        because = f"its batch would pass code_execution.{rule}, so it needs approval"
    refusal = _check_budget(config, tool, ticket, 1, writes and not past_write_budget)
    if refusal is None and caps:
        refusal = check_caps(tool, ticket, [cost])
    if refusal:
        return Decision(refusal, refusal.rule, cost)
    if not because or approved:
        return Decision(None, rule, cost, because, hosts)
    stored = remembered() if remembered and may_be_remembered else None
    if stored:
        return Decision(None, stored.cited, cost, remembered=stored)
    refusal = not_approved(tool.name, because, "it needs approval")
    return Decision(refusal, rule, cost, because, hosts, may_be_remembered)


def check_ticket(ticket: Ticket | None, name: str) -> Refusal | None:
    if ticket is not None and ticket.live:
        return None
    why = "the cell that started this work has ended. Make the call from a running cell."
    return refused("cell_ended", name, why)


def invalid_config(name: str, problem: str) -> Refusal:
    why = f"calls are refused until the user mends the config. {problem}"
    return refused("config_invalid", name, why)


def unknown_tool(name: str, why: str) -> Refusal:
    return refused("unknown_tool", name, why)


def not_approved(name: str, because: str, why: str) -> Refusal:
    return refused("not_approved", name, f"{because}, and {why}.")


def check_server(config: Config, server: str, name: str) -> Refusal | None:
    """Run the parts of checks 3 and 4 that need no connection to the server."""
    for layer, more in _layers(config):
        if refusal := tool_policy.check_server(layer, server, name):
            return refusal.adding(more)
    return None


def check_tool(config: Config, tool: ToolFacts) -> Refusal | None:
    """Run checks 3 to 8, which do not depend on the arguments."""
    return _first_refusal(_policies(config, tool))


def check_budget(config: Config, tool: ToolFacts, ticket: Ticket, calls: int = 1) -> Refusal | None:
    """Refuse unless the cell's budgets cover this many calls to the tool."""
    return _check_budget(config, tool, ticket, calls, not is_vouched(config, tool))


def check_batch(config: Config, tool: ToolFacts, ticket: Ticket, calls: int) -> Refusal | None:
    """Refuse unless this many calls fit each of the budgets that no person may lift."""
    writes = not is_vouched(config, tool) and not may_lift_write_budget(config, tool)
    return _check_budget(config, tool, ticket, calls, writes)


def may_lift_write_budget(config: Config, tool: ToolFacts) -> bool:
    """Return whether a batch past `max_write_calls` is asked about. A limit of 0 always holds."""
    asks = all(layer.code_execution.grants.otherwise == "ask" for layer, _ in _layers(config))
    return asks and bool(config.code_execution.max_write_calls) and not tool.writes_files


def _check_budget(
    config: Config, tool: ToolFacts, ticket: Ticket, calls: int, writes: bool
) -> Refusal | None:
    left, limit, key = ticket.tightest_budget(config.code_execution, mcp=tool.is_mcp, writes=writes)
    if calls <= left:
        return None
    return _budget_refusal(tool, calls, left, limit, f"code_execution.{key}", f"{key}: {limit}")


def check_caps(tool: ToolFacts, ticket: Ticket, costs: Iterable[Cost]) -> Refusal | None:
    """Refuse unless these calls stay within the `max_calls` of each rule that they fit."""
    for rule, calls in Counter(rule for cost in costs for rule in cost.caps).items():
        limit, words = rule.max_calls or 0, f"grants.allow: {rule.words}"
        left = max(limit - ticket.spending.by_rule[rule.scope], 0)
        if calls > left:
            return _budget_refusal(tool, calls, left, limit, f"max_calls of {rule.scope}", words)
    return None


def is_vouched(config: Config, tool: ToolFacts) -> bool:
    """Return whether every layer knows that the tool only reads."""
    return not any(layer.ungranted for layer, _ in _policies(config, tool))


def always_asks(config: Config, tool: ToolFacts) -> bool:
    """Return whether each call to the tool needs approval, whatever its arguments."""
    return any(layer.always_asks for layer, _ in _policies(config, tool))


def judges_batches(config: Config, tool: ToolFacts) -> bool:
    """Return whether a `.map` must announce its calls first, to be approved or counted together."""
    return any(
        layer.ask
        or (layer.asks_otherwise and all(rule.when for rule in layer.allow))
        or any(rule.max_calls is not None for rule in layer.allow)
        for layer, _ in _policies(config, tool)
    )


def rules_in_words(config: Config, tool: ToolFacts, schema: Schema) -> list[str]:
    """Describe, in sentences, the rules that test this tool's arguments or count its calls."""
    lines, network = [], config.code_execution.sandbox.network
    takes_urls = network is not True and declares_a_url(schema)
    for layer, _ in _policies(config, tool):
        limited = [rule for rule in layer.allow if rule.when or rule.max_calls is not None]
        lines += [f"Refused: {rule.words}." for rule in layer.deny if rule.when]
        lines += [f"Needs the user's approval: {rule.words}." for rule in layer.ask if rule.when]
        lines += [f"Allowed: {rule.words}." for rule in limited]
        if layer.checks_urls and takes_urls and all(rule.when for rule in layer.allow):
            fate = "needs the user's approval" if layer.asks_otherwise else "is refused"
            listed = f" but {', '.join(network)}" if isinstance(network, tuple) and network else ""
            unless = ", unless a rule allows the call" if layer.allow else ""
            lines += [f"A URL on any host{listed} {fate}{unless}."]
        if layer.ungranted and layer.allow and all(rule.when for rule in layer.allow):
            fate = "needs the user's approval" if layer.asks_otherwise else "is refused"
            if not layer.always_asks:
                lines.append(f"Any other call {fate}.")
    return list(dict.fromkeys(lines))


def _apply_rules(
    layer: ToolPolicy,
    tool: ToolFacts,
    call: CallArguments,
    caps: list[Rule],
    network: NetworkAccess,
) -> Decision:
    """Run checks 10, 11, 12 and 14 in one layer. Add the rules that count the call to `caps`."""
    for rule in call.candidates(layer.deny):
        if call.is_caught_by(rule):
            refusal = tool_policy.denied_by(rule, tool, _advice(call, [rule]))
            return Decision(refusal, refusal.rule)
    candidates = call.candidates(layer.allow)
    caps += [rule for rule in candidates if rule.max_calls is not None and call.is_caught_by(rule)]
    allowing = next(filter(call.passes, candidates), None)
    urls = new_hosts.uncovered_urls(call, network) if layer.checks_urls and not allowing else []
    hosts = new_hosts.host_names(urls) if urls else ()
    for rule in call.candidates(layer.ask):
        if call.is_caught_by(rule):
            what = rule.words + _advice(call, [rule]) if rule.when else "it"
            because = f"code_execution.grants.ask selects {what}"
            if rule.origin:
                because = f"{rule.origin} selects it{_advice(call, [rule])}"
            return Decision(None, rule.cited("ask"), asks_because=because, new_hosts=hosts)
    if allowing:
        return Decision(None, allowing.cited("allow"))
    if urls:
        problem = new_hosts.problem_in_words(urls)
        if layer.asks_otherwise:
            because = f"{problem} ({_OTHERWISE})"
            return Decision(None, _OTHERWISE, asks_because=because, new_hosts=hosts)
        cure = new_hosts.cure_in_words(tool.id, call, urls)
        return Decision(refused("new_host", tool.name, f"{problem}. {cure}"))
    if layer.ungranted is None:
        return Decision(None, layer.vouched_by and f"read_only_tools: {layer.vouched_by}")
    shown = layer.allow[:_RULES_SHOWN]
    rules = "; or ".join(rule.words for rule in shown)
    if shown != layer.allow:
        rules += "; or others"
    only = f"code_execution.grants.allow allows only {rules}{_advice(call, shown)}"
    if layer.asks_otherwise:
        because = (
            f"{only}. Other calls need approval" if shown else "it may write, so it needs approval"
        )
        return Decision(None, _OTHERWISE, asks_because=f"{because} ({_OTHERWISE})")
    if not shown:
        return Decision(layer.ungranted)
    words = f"grants.allow: {rules}"
    return Decision(refused("arguments_not_allowed", tool.name, f"{only}.", words), words)


def _advice(call: CallArguments, rules: Iterable[Rule]) -> str:
    """Return a parenthesis on the arguments that the rules could not judge, or an empty string."""
    doubts = dict.fromkeys(doubt for rule in rules for doubt in call.doubts(rule))
    return f" (to be judged, the call must spell out {' and '.join(doubts)})" if doubts else ""


def _budget_refusal(
    tool: ToolFacts, calls: int, left: int, limit: int, key: str, rule: str
) -> Refusal:
    message = f"Tool call limit reached ({limit}). Call to {tool.name!r} blocked"
    if calls > 1:
        message += f": the batch needs {calls} calls and {left} are left, so none was sent"
    message += f". {_NEXT_CELL} ({key})." if limit else f". {key} is 0, which allows no calls."
    return Refusal("budget", message, message, rule)


def _layers(config: Config) -> list[tuple[Config, str]]:
    """Return each layer's config, with the sentence to add to a refusal by that layer."""
    layers = [(config, "")]
    for earlier in config.earlier_configs:
        layers.append((earlier, f" {EXPLANATION}"))
    for layer in config.session_policies:
        layers.append((layer, " That is this session's own policy."))
    return layers


def _policies(config: Config, tool: ToolFacts) -> list[tuple[ToolPolicy, str]]:
    return [(policy_of(layer, tool), more) for layer, more in _layers(config)]


def _first_refusal(policies: list[tuple[ToolPolicy, str]]) -> Refusal | None:
    for layer, more in policies:
        if layer.refusal:
            return layer.refusal.adding(more)
    return None
