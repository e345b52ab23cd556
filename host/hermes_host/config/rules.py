"""The entries of `grants`: selectors that name tools, and rules that add conditions to them.

A selector is a server's name, `server/tool`, or a stub's name, and may hold globs. A rule is a
selector with tests of the call's arguments (`when`) or a limit (`max_calls`).
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from hermes_host.config.conditions import Condition, read_test
from hermes_host.config.fields import Count, Name, one_or_many
from hermes_host.config.keys import explain, shape, shown
from hermes_stubs.names import bare_name, hermes_name, prefix
from hermes_stubs.spec import ToolId

T = TypeVar("T")
Effect = Literal["deny", "ask", "allow"]

_SELECTOR, _COUNT = TypeAdapter[str](Name), TypeAdapter[int](Count)
_KEYS = {"tool": "tool", "when": "when", "maxcalls": "max_calls"}
_RATE = re.compile(r"([1-9]\d{0,8}) */ *(s|sec|second|min|minute|h|hour)", re.IGNORECASE)


def matches(pattern: str, name: str) -> bool:
    """Whether a name matches a glob. A name always matches itself, even if it has brackets."""
    return pattern == name or fnmatchcase(name, pattern)


def selects(selectors: Iterable[str], tool: ToolId, stub_name: str) -> bool:
    """Whether a list that gives access names the tool. Only its current stub name counts."""
    return any(_selects(selector, tool, stub_name) for selector in selectors)


def restricts(selectors: Iterable[str], tool: ToolId, stub_name: str) -> bool:
    """Whether a list that takes access away names the tool.

    The stub name that the tool would have without a collision counts too, so that being renamed
    does not free a tool from a restriction.
    """
    return any(
        _selects(selector, tool, stub_name) or _selects(selector, tool, bare_name(tool))
        for selector in selectors
    )


def may_select_from(selectors: Iterable[str], server: str) -> bool:
    """Whether any tool of this server could be selected, judged without its listing."""
    for selector in selectors:
        if selector in ("*", server):
            return True
        if any(matches(server_part, server) for server_part, _ in _splits(selector)):
            return True
        if "/" not in selector and (matches(selector, server) or _may_be_stub(selector, server)):
            return True
    return False


def _selects(selector: str, tool: ToolId, stub_name: str) -> bool:
    if selector in ("*", tool.server):
        return True
    if "/" in selector:
        return any(
            matches(server, tool.server) and matches(name, tool.tool)
            for server, name in _splits(selector)
        )
    return (
        matches(selector, tool.server)
        or matches(selector, stub_name)
        or selector == hermes_name(stub_name)
    )


def _splits(selector: str) -> list[tuple[str, str]]:
    """Return every way to read a selector as `server/tool`, since either name may hold a slash."""
    return [(selector[:at], selector[at + 1 :]) for at, char in enumerate(selector) if char == "/"]


def _may_be_stub(selector: str, server: str) -> bool:
    """Whether the selector could match the stub name of one of this server's tools."""
    literal = re.split(r"[*?\[]", selector)[0]
    # Hermes shortens a long name, and keeps only this much of its start.
    start = prefix(server)[:55]
    return literal.startswith(start) or (literal != selector and start.startswith(literal))


@dataclass(frozen=True)
class RuleOrigin:
    """Where a followed client's rule is written."""

    file: Path | str
    """A file, or words such as "the command line of Claude Code"."""
    text: str
    """The rule in the client's own spelling, as in `permissions.deny: mcp__db__drop`."""
    advice: str = ""
    """Sentences to add to a refusal, where the cause and the cure are not plain from the text."""

    def __str__(self) -> str:
        return f"{self.text} in {self.file}"


@dataclass(frozen=True)
class Rule:
    """A selector with conditions. `written` is the entry as the config gave it."""

    tool: str
    when: tuple[tuple[str, Condition], ...] = ()
    """Pairs of an argument's name and its test."""
    max_calls: int | None = None
    written: Any = field(default=None, compare=False, repr=False)
    origin: RuleOrigin | None = None
    """Set if the rule is a followed client's, and not one of `grants`."""

    @cached_property
    def scope(self) -> str:
        """Describe the calls that the rule covers.

        Calls are counted under this text. It leaves out the limit, so editing that resets no count.
        """
        tests = " and ".join(f"{name} is {test.words}" for name, test in self.when)
        return f"{self.tool} when {tests}" if tests else self.tool

    @cached_property
    def words(self) -> str:
        """Describe the whole rule, with its limit."""
        if self.origin:
            return str(self.origin)
        most = self.max_calls
        return self.scope + ("" if most is None else f", at most {most} a cell")

    def cited(self, effect: Effect) -> str:
        """Describe the rule with the place where it is written."""
        return self.words if self.origin else f"grants.{effect}: {self.words}"


class ClientRule(NamedTuple):
    """A followed client's rule that selects a tool, with what it does to the calls that fit."""

    effect: Effect
    rule: Rule


def client_rule(
    effect: Effect, origin: RuleOrigin, when: tuple[tuple[str, Condition], ...] = ()
) -> ClientRule:
    return ClientRule(effect, Rule("*", when, origin=origin))


@runtime_checkable
class ClientRules(Protocol):
    """A followed client's rules for MCP tools. Implement it as a frozen dataclass."""

    def select(self, server: str, tool: str) -> Iterable[ClientRule]:
        """Return the rules that hold for a tool, given the names that the entry and server use.

        The gate tries deny, then ask, then allow. A client with another order leaves out the rules
        that lose. What cannot be followed, such as a hook, is a deny rule with `advice`.
        """


@dataclass(frozen=True)
class ServerRules:
    """The rules that one followed client has for one server."""

    rules: ClientRules | None
    may_allow: bool
    """False if only its deny and ask rules count, as when the server is direct in that client."""


def as_rule(entry: str | Rule) -> Rule:
    return entry if isinstance(entry, Rule) else Rule(entry)


def rate_of(text: str) -> tuple[int, int]:
    """Parse a rate such as `100/min` into calls and seconds. Raises ValueError."""
    found = _RATE.fullmatch(text)
    if found is None:
        raise ValueError("must be a whole number of calls and a period: 10/s, 100/min or 500/hour")
    return int(found[1]), {"s": 1, "m": 60, "h": 3600}[found[2][0].lower()]


def slowest(*rates: str | None) -> str | None:
    """Return the rate that allows the fewest calls, or None if none is given."""

    def pace(rate: str) -> tuple[float, int]:
        calls, seconds = rate_of(rate)
        return calls / seconds, calls

    return min(filter(None, rates), key=pace, default=None)


def read_entry(written: Any) -> str | Rule:
    """Parse one entry of a list in `grants`. A rule with no conditions becomes its selector.

    Raises ValueError.
    """
    if isinstance(written, Rule):
        return written
    if not isinstance(written, Mapping):
        return _checked(_SELECTOR, written, "")
    keys = {_KEYS.get(shape(key), str(key)): value for key, value in written.items()}
    if unknown := keys.keys() - _KEYS.values():
        raise ValueError(
            f"a rule has no key {shown(min(unknown))!r}, only tool, when and max_calls. "
            "Arguments go inside when"
        )
    if len(keys) < len(written):
        raise ValueError("a key of this rule is given twice, in two spellings. Keep one")
    if not keys.get("tool"):
        raise ValueError("a rule needs a tool, as in {tool: git/git_add, when: ...}")
    when = keys.get("when", {})
    if not isinstance(when, Mapping):
        raise ValueError("when must hold arguments' names, each with a test")
    tests = tuple((str(name).strip(), _test(name, test)) for name, test in when.items())
    most = keys.get("max_calls")
    most = None if most is None else _checked(_COUNT, most, "max_calls")
    tool = _checked(_SELECTOR, keys["tool"], "tool")
    return Rule(tool, tests, most, written) if tests or most is not None else tool


def _test(name: Any, written: Any) -> Condition:
    try:
        if ":" in str(name) and written is None:
            raise ValueError("needs a space after its colon")
        return read_test(written)
    except ValueError as error:
        raise ValueError(f"when.{shown(name)} {error}") from None


def _checked(kind: TypeAdapter[T], value: Any, name: str) -> T:
    try:
        return kind.validate_python(value)
    except ValidationError as error:
        raise ValueError(explain(error, name).removeprefix(": ")) from None


def _unlimited(entries: tuple[str | Rule, ...]) -> tuple[str | Rule, ...]:
    if any(as_rule(entry).max_calls is not None for entry in entries):
        raise ValueError("max_calls has an effect only in allow. Move that rule, or remove the key")
    return entries


def _rate(text: str) -> str:
    rate_of(text)
    return text


_Entry = Annotated[
    str | Rule,
    PlainValidator(read_entry),
    PlainSerializer(lambda entry: entry.written if isinstance(entry, Rule) else entry),
]
Rules = Annotated[
    tuple[_Entry, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, Mapping) else one_or_many(value)),
]
UnlimitedRules = Annotated[Rules, AfterValidator(_unlimited)]
Rate = Annotated[str, BeforeValidator(str), AfterValidator(_rate)]
