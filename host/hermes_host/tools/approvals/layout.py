"""Lays out the arguments of a call or a batch as data, which each place that asks then draws.

Every string in a layout is safe to show: it has no character that acts on a terminal, hides text
or reorders it. `dataclasses.asdict` turns a layout into JSON.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hermes_host.tools.approvals.text import as_line, as_text

# A value below a longer name stays JSON, since each of its parts would repeat that name.
_MAX_UNFOLDED_NAME_LENGTH = 80
_MAX_INLINE_LIST_LENGTH = 60
_DESTINATION = re.compile(r"(?:://|@)([\w.-]+)")


@dataclass(frozen=True, slots=True)
class Field:
    """One argument, or one part of a nested argument."""

    name: str
    """Such as `order.items[2].price`. A key that is not a plain word is in quotes."""
    value: str
    kind: Literal["json", "text", "absent"] = "json"
    """`json` is one line. `text` is a string of several lines, with no quotes, so whoever draws it
    must mark where it starts and ends. `absent` says that a call lacks a field that most have."""


@dataclass(frozen=True, slots=True)
class Row:
    """The calls of a batch that have the same arguments."""

    calls: str
    """Their numbers, counted from 1, such as `1-317, 319-500`."""
    count: int
    fields: list[Field]
    """What they have besides the shared fields, and besides or in place of the usual ones."""
    unusual: list[str]
    """The names of the fields in which they stand out from the other calls."""


@dataclass(frozen=True)
class Layout:
    """All that a call or a batch would send."""

    count: int
    shared: list[Field]
    """What every call has. For a single call, these are all its arguments."""
    usual: list[Field]
    """What every call has unless its row has a field of that name."""
    rows: list[Row]
    """Those that stand out come first, the rarest at the top. It is empty if no calls differ."""
    diff: str | None = None
    """The change to a file, which stands in place of the argument `content`."""


def lay_out(batch: Sequence[dict[str, Any]], diff: str | None = None) -> Layout:
    """Lay out calls, in time and memory that are linear in the size of their arguments."""
    if diff is not None:
        batch = [{key: value for key, value in batch[0].items() if key != "content"}]
    total = len(batch)
    numbers: dict[tuple[Field, ...], list[int]] = defaultdict(list)
    counts: Counter[Field] = Counter()
    for number, call in enumerate(batch, 1):
        fields = tuple(each for key in call for each in _unfold(_name(key), call[key]))
        numbers[fields].append(number)
        counts.update(fields)
    shared = [each for each, count in counts.items() if count == total]
    if len(shared) == len(counts):
        return Layout(total, shared, [], [], diff)

    usual = [each for each, count in counts.items() if total * 0.75 <= count < total]
    stated_once = {*shared, *usual}
    rarity = _Rarity(counts, total)
    ranked = []
    for fields, calls in numbers.items():
        names = {each.name for each in fields}
        own = [each for each in fields if each not in stated_once]
        own += [_absent(name) for name in rarity.expected if name not in names]
        rare = {each.name: count for each in own if (count := rarity.of(each))}
        row = Row(_ranges(calls), len(calls), own, list(rare))
        ranked.append((min(rare.values(), default=total), row))
    ranked.sort(key=lambda pair: pair[0])
    return Layout(total, shared, usual, [row for _, row in ranked], diff)


class _Rarity:
    """Tells which fields stand out in a batch, by their value or else by their sort of value."""

    def __init__(self, counts: Counter[Field], total: int) -> None:
        self._total = total
        self._values: dict[str, Counter[object]] = defaultdict(Counter)
        self._sorts: dict[str, Counter[object]] = defaultdict(Counter)
        for each, count in counts.items():
            self._values[each.name][each] = count
            self._sorts[each.name][_sort_of(each)] += count
        self.expected: list[str] = []
        """The names that most calls have, but not all."""
        self._highest: dict[str, tuple[int, int]] = {}
        for name, values in self._values.items():
            missing = total - values.total()
            if 0 < missing <= total * 0.25:
                self.expected.append(name)
            values[_absent(name)] = self._sorts[name][_sort_of(_absent(name))] = missing
            self._highest[name] = max(values.values()), max(self._sorts[name].values())

    def of(self, field: Field) -> int | None:
        """Return how many calls are like this field, or None if that is not remarkably few."""
        alike = self._values[field.name][field], self._sorts[field.name][_sort_of(field)]
        for count, highest in zip(alike, self._highest[field.name], strict=True):
            if highest * 4 > self._total and count * 3 <= highest:
                return count
        return None


def _sort_of(field: Field) -> object:
    """Return what values that all differ may still have in common: a type, and where they lead."""
    if field.kind == "absent":
        return None
    if field.kind == "text" or field.value[0] in '"[{':
        return frozenset(_DESTINATION.findall(field.value))
    return "number" if field.value[-1].isdigit() else "constant"


def _absent(name: str) -> Field:
    return Field(name, "(not given)", "absent")


def _unfold(name: str, value: Any) -> Iterator[Field]:
    if isinstance(value, str) and "\n" in value:
        yield Field(name, "\n".join(map(as_line, value.split("\n"))), "text")
    elif len(name) > _MAX_UNFOLDED_NAME_LENGTH or not _has_parts_to_show(value):
        yield Field(name, as_text(value))
    elif isinstance(value, dict):
        for key, part in value.items():
            yield from _unfold(f"{name}.{_name(key)}", part)
    else:
        for index, part in enumerate(value):
            yield from _unfold(f"{name}[{index}]", part)


def _has_parts_to_show(value: Any) -> bool:
    if not isinstance(value, list):
        return isinstance(value, dict) and bool(value)
    is_nested = any(isinstance(part, dict | list) for part in value)
    return is_nested or len(as_text(value)) > _MAX_INLINE_LIST_LENGTH


def _name(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else as_text(key)


def _ranges(numbers: list[int]) -> str:
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
