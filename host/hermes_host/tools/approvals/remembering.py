"""Makes the rules that `always` and `always_any` would store, and looks up the stored ones."""

import asyncio
import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Protocol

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

MAX_PATTERNS = 500
MAX_RULE_BYTES = 100_000

_PATTERNS_IN_WORDS = 3
_MEMBERS_IN_WORDS = 8


class Store(Protocol):
    """The remembered answers of one identity, as `storage/remembered.py` keeps them."""

    problem: str | None

    def rules(self) -> tuple[RememberedRule, ...]: ...

    def add(self, rule: RememberedRule) -> None: ...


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

    def offers(
        self, entry: Entry, calls: Sequence[dict[str, Any]]
    ) -> dict[LastingAnswer, RememberedRule]:
        """Return the rule that each answer would store for these calls, if it can be stored."""
        opening = f"Allows {as_text(str(entry.facts.id))} in this project from now on"
        rules = [self._rule(entry, "always_any", (), f"{opening}, with any arguments.")]
        schema = entry.tool.spec.input_schema
        parts = [part for call in calls for part in entry.tool.remembered_as(call)]
        patterns = [pattern_of(part, schema) for part in parts]
        redacted = self.redactor.value(parts)
        holds_a_secret = redacted != parts and [pattern_of(p, schema) for p in redacted] != patterns
        distinct = tuple({repr(pattern): pattern for pattern in patterns}.values())
        if 0 < len(distinct) <= MAX_PATTERNS and not holds_a_secret:
            free = {n: 0 for p in parts for n in p if is_prose_or_date(n, p[n], schema)}
            words = opening + _in_words(distinct, list(free))
            rules.insert(0, self._rule(entry, "always", distinct, words))
        return {
            rule.answer: rule
            for rule in rules
            if len(json.dumps(rule.to_dict())) <= MAX_RULE_BYTES
            and self.redactor.text(rule.words) == rule.words
        }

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
        self, entry: Entry, answer: LastingAnswer, patterns: tuple[CallPattern, ...], words: str
    ) -> RememberedRule:
        workspace, identity, definition = place = self._place(entry)
        # The id follows from the rule, so two hosts that get the same answer store it once.
        id = _digest([place, entry.facts.id, answer, [asdict(each) for each in patterns]])[:12]
        server, tool = entry.facts.id
        return RememberedRule(
            id, words, answer, workspace, identity, server, tool, definition, patterns, 0.0
        )


def _in_words(patterns: Sequence[CallPattern], free: list[str]) -> str:
    """Return the end of the sentence that says what an `always` rule covers."""
    clauses = [" and ".join(_tests_in_words(each)) for each in patterns[:_PATTERNS_IN_WORDS]]
    words = "; or ".join(f"when {clause or 'it has no other arguments'}" for clause in clauses)
    if len(patterns) > _PATTERNS_IN_WORDS:
        words += f"; or like one of the {len(patterns) - _PATTERNS_IN_WORDS} other calls shown"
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
