"""Makes the rules that `always` and `always_any` would store, and looks up the stored ones."""

import asyncio
import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from hermes_host.config.models import Config
from hermes_host.config.remembered import CallPattern, LastingAnswer, RememberedRule
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.policy.remembered import (
    DIGEST,
    ON_HOST,
    covering_rule,
    is_prose_or_date,
    pattern_of,
)
from hermes_host.tools.approvals.text import as_text
from hermes_host.tools.catalog import Entry

MAX_RULE_BYTES = 100_000

_PATTERNS_IN_WORDS = 3
_MEMBERS_IN_WORDS = 8


class Store(Protocol):
    """The remembered answers of one identity, as `storage/remembered.py` keeps them."""

    problem: str | None

    def rules(self) -> tuple[RememberedRule, ...]: ...

    def add(self, rule: RememberedRule) -> None: ...


class ShownCall(NamedTuple):
    """What `always` would remember of one call."""

    patterns: dict[str, CallPattern]
    """Its patterns, by their JSON. Empty if one of them would hold a secret."""
    free: list[str]
    """The names of its arguments that are prose or dates."""


@dataclass(frozen=True)
class RememberedAnswers:
    """The remembered answers of one scope."""

    store_for: Callable[[Config], Store]
    workspace_of: Callable[[Config], Path]
    redactor: Redactor

    def covering(self, entry: Entry, arguments: dict[str, Any]) -> RememberedRule | None:
        """Return the stored rule that covers a call. Only the gate knows whether it counts."""
        config, (server, tool) = entry.config, entry.facts.id
        rules = [r for r in self.store_for(config).rules() if r.tool == tool and r.server == server]
        if not rules:
            return None
        place = self._place(entry)
        return covering_rule(
            [rule for rule in rules if (rule.workspace, rule.identity, rule.definition) == place],
            entry.tool.remembered_as(arguments),
            entry.tool.spec.input_schema,
            config.code_execution.sandbox.network,
        )

    def shown_call(self, entry: Entry, arguments: dict[str, Any]) -> ShownCall:
        schema, parts = entry.tool.spec.input_schema, entry.tool.remembered_as(arguments)
        patterns = [pattern_of(part, schema) for part in parts]
        redacted = self.redactor.value(parts)
        if redacted != parts and [pattern_of(part, schema) for part in redacted] != patterns:
            return ShownCall({}, [])
        free = [
            name for part in parts for name in part if is_prose_or_date(name, part[name], schema)
        ]
        return ShownCall({json.dumps(vars(pattern)): pattern for pattern in patterns}, free)

    def offers(
        self, entry: Entry, calls: Sequence[ShownCall]
    ) -> dict[LastingAnswer, RememberedRule]:
        """Return the rule that each answer would store for these calls, if it can be stored."""
        opening = f"Allows {as_text(str(entry.facts.id))} in this project from now on"
        rules = [self._rule(entry, "always_any", {}, f"{opening}, with any arguments.")]
        patterns = {text: each for call in calls for text, each in call.patterns.items()}
        if all(call.patterns for call in calls) and sum(map(len, patterns)) <= MAX_RULE_BYTES:
            free = dict.fromkeys(name for call in calls for name in call.free)
            words = opening + _in_words(list(patterns.values()), list(free))
            rules.insert(0, self._rule(entry, "always", patterns, words))
        return {rule.answer: rule for rule in rules if self.redactor.text(rule.words) == rule.words}

    async def keep(self, entry: Entry, rule: RememberedRule) -> None:
        """Store a rule. Raises HostError."""
        stamped = replace(rule, created_at=time.time())
        await asyncio.to_thread(self.store_for(entry.config).add, stamped)

    def _place(self, entry: Entry) -> tuple[str, str | None, str]:
        """Return the workspace, the identity and the definition to which a rule is bound."""
        server = entry.server.config if entry.server else None
        address = server and [server.command, server.args, server.url]
        definition = _digest([address, entry.tool.spec.input_schema])
        return str(self.workspace_of(entry.config)), entry.config.identity, definition

    def _rule(
        self, entry: Entry, answer: LastingAnswer, patterns: dict[str, CallPattern], words: str
    ) -> RememberedRule:
        workspace, identity, definition = place = self._place(entry)
        # The id follows from the rule, so two hosts that get the same answer store it once.
        id = _digest([place, entry.facts.id, answer, sorted(patterns)])[:12]
        server, tool = entry.facts.id
        return RememberedRule(
            id,
            words,
            answer,
            workspace,
            identity,
            server,
            tool,
            definition,
            (*patterns.values(),),
            0.0,
        )


def _in_words(patterns: Sequence[CallPattern], free: list[str]) -> str:
    """Return the end of the sentence that says what an `always` rule covers."""
    clauses = [" and ".join(_tests_in_words(each)) for each in patterns[:_PATTERNS_IN_WORDS]]
    words = "; or ".join(f"when {clause or 'it has no other arguments'}" for clause in clauses)
    if len(patterns) > _PATTERNS_IN_WORDS:
        words += "; or like any other call shown"
    names = f" ({_listed(free, _name)})" if free else ""
    hosts = sorted({host for each in patterns for host in each.link_hosts})
    known = f" other than {_listed(hosts, _host)}" if hosts else ""
    links = f"a link to a new host{known} asks again"
    return f", {words}. Text and dates{names} may differ, but {links}."


def _tests_in_words(pattern: CallPattern) -> Iterator[str]:
    for name, value in pattern.values.items():
        yield f"{_name(name)} is {_value(value)}"
    for name, members in pattern.lists.items():
        yield f"{_name(name)} has only some of ({_listed(members, _value)})"
    for name, amount in pattern.amounts.items():
        yield f"{_name(name)} is 0 to {amount}"


def _listed(items: Sequence[str], show: Callable[[str], str]) -> str:
    more = len(items) - _MEMBERS_IN_WORDS
    return ", ".join(map(show, items[:_MEMBERS_IN_WORDS])) + (f" and {more} more" * (more > 0))


def _name(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else as_text(name)


def _host(host: str) -> str:
    return "the unusual one shown" if host.startswith(DIGEST) else as_text(host)


def _value(written: str) -> str:
    if written.startswith(ON_HOST):
        return f"any URL on {as_text(written.removeprefix(ON_HOST))}"
    return "the long value shown" if written.startswith(DIGEST) else as_text(json.loads(written))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
