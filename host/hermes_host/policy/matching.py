"""Decides whether a call's arguments fit a rule's `when`.

A test cannot judge every value, such as one of another type. Such doubt goes against the call: the
value does not fit an `allow` rule, but it does fit an `ask` or `deny` rule.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from hermes_host.config.conditions import RealPath, starts_of, wanted_instead
from hermes_host.config.rules import Rule
from hermes_host.config.text_patterns import comparable_start
from hermes_host.policy.urls import Url, find_urls
from hermes_stubs.schema.schemas import Schema, alternatives, keyword, parts_of, properties_of

_OMITTED: Any = object()
"""Stands for an argument that was left out. No test can judge a value of this type."""


class RuleList(tuple[Rule, ...]):
    """Rules in their order, with an index that rules most of them out quickly."""

    @cached_property
    def by_argument(self) -> list[tuple[str | None, tuple[str, ...], dict[int, tuple[str, ...]]]]:
        """Index the rules by the prefixes that a text must have to fit them (see `starts_of`).

        Each rule is filed under the argument whose prefixes are longest. An entry holds the
        argument's name, the prefixes of all its rules, and the prefixes by each rule's position.
        """
        found: dict[str | None, dict[int, tuple[str, ...]]] = defaultdict(dict)
        for position, rule in enumerate(self):
            starts = ((starts_of(test), name) for name, test in rule.when)
            best, name = max(starts, key=lambda each: min(map(len, each[0])), default=(("",), None))
            found[name][position] = best
        return [(name, tuple(chain(*each.values())), each) for name, each in found.items()]


@dataclass
class CallArguments:
    """The arguments of one tool call, as they would be sent.

    Lookups are cached, so make a new instance for each decision.
    """

    arguments: Any
    schema: Schema = field(default_factory=dict)
    real_path: RealPath = lambda _: None
    known_urls: list[Url] | None = None
    """The URLs in the arguments, if they have been looked for already."""
    has_url_formats: bool = True
    """False if the schema is known to mark no argument as a URL."""
    _values: dict[str, list[Any]] = field(default_factory=dict)

    def urls(self) -> list[Url]:
        if self.known_urls is None:
            self.known_urls = find_urls(self.arguments, self.schema if self.has_url_formats else {})
        return self.known_urls

    def candidates(self, rules: RuleList) -> Sequence[Rule]:
        """Return the rules in order, without most that cannot fit. This only saves time."""
        if len(rules) < 2:
            return rules
        positions: list[int] = []
        for name, together, each in rules.by_argument:
            values = self._values_of(name) if name else []
            is_one_text = len(values) == 1 and type(values[0]) is str
            text = comparable_start(values[0]) if is_one_text else None
            if text is None:
                positions += each
            elif text.startswith(together):
                positions += [n for n, starts in each.items() if text.startswith(starts)]
        return [rules[position] for position in sorted(positions)] if positions else ()

    def passes(self, rule: Rule) -> bool:
        """Return whether each tested argument has values that all certainly fit, for `allow`."""
        for name, test in rule.when:
            if not (values := self._values_of(name)):
                return False
            for value in values:
                if not test.fits(value, self.real_path):
                    return False
        return True

    def is_caught_by(self, rule: Rule) -> bool:
        """Return whether each tested argument has a value that may fit.

        That is enough for `ask`, `deny` and `max_calls`.
        """
        for name, test in rule.when:
            for value in self._values_of(name):
                if test.fits(value, self.real_path) is not False:
                    break
            else:
                return False
        return True

    def doubts(self, rule: Rule) -> list[str]:
        """Return what the call must spell out before the rule can be judged."""
        doubts = []
        for name, test in rule.when:
            each = (wanted_instead(test, value, self.real_path) for value in self._values_of(name))
            if kinds := next(filter(None, each), None):
                doubts.append(f"{name!r} as {' or '.join(dict.fromkeys(kinds))}")
        return doubts

    def _values_of(self, name: str) -> list[Any]:
        if (values := self._values.get(name)) is None:
            value, folded = self.arguments.get(name), name.casefold()
            is_simple = type(value) in (str, int, float, bool) and "." not in name
            if is_simple and [*map(str.casefold, self.arguments)].count(folded) == 1:
                values = [value]
            else:
                values = list(self._find(self.arguments, self.schema, name))
            self._values[name] = values
        return values

    def _find(self, value: Any, schema: Any, path: str | None) -> Iterator[Any]:
        """Yield the values at a dotted path. An array at any step stands for its items."""
        if type(value) is list:
            items = path and keyword(self._parts(schema), "items")
            for item in value:
                yield from self._find(item, items, path)
        elif path is None:
            yield value
        elif type(value) is not dict and value is not _OMITTED:
            yield _OMITTED
        else:
            given = {} if value is _OMITTED else value
            declared = properties_of(self._parts(schema))
            for key, rest in _readings(path, declared):
                inner = declared.get(key)
                if key in given:
                    yield from self._find(given[key], inner, rest)
                else:
                    default = keyword(self._parts(inner), "default", _OMITTED)
                    yield from self._find(default, inner, rest)
                # Servers written in Go accept `Force` for `force`, so other cases count too.
                for other in given:
                    if other != key and other.casefold() == key.casefold():
                        yield from self._find(given[other], inner, rest)

    def _parts(self, schema: Any) -> list[Schema]:
        """Return a schema's parts. For an optional value, include those of its non-null type."""
        parts = parts_of(schema, self.schema)
        kinds = [each for part in parts for each in alternatives(part) if each != {"type": "null"}]
        return parts + (parts_of(kinds[0], self.schema) if len(kinds) == 1 else [])


def _readings(path: str, declared: dict[str, Any]) -> list[tuple[str, str | None]]:
    """Return the ways to split a path into its first name and the rest.

    A dot is part of a name only if the schema declares that name.
    """
    words = path.split(".")
    splits = [(".".join(words[:n]), ".".join(words[n:]) or None) for n in range(1, len(words) + 1)]
    return [split for split in splits if split[0] in declared] or splits[:1]
