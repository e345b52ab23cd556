"""Python types as a tree, and their spelling as annotations."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Plain:
    name: str


@dataclass(frozen=True)
class OneOf:
    """A `Literal`. The values are kept as source, in which `1` and `True` differ."""

    values: tuple[str, ...]


@dataclass(frozen=True)
class ListOf:
    item: "Type"


@dataclass(frozen=True)
class DictOf:
    value: "Type"


@dataclass(frozen=True)
class Either:
    members: tuple["Type", ...]


@dataclass(frozen=True)
class Field:
    key: str
    type: "Type"
    required: bool
    note: str = ""
    """Its description and constraints, on one line."""


@dataclass(eq=False)
class Record:
    """A `TypedDict`. Only through these can a type refer to itself."""

    name: str
    is_open: bool
    fields: list[Field] = field(default_factory=list, repr=False)


Type = Plain | OneOf | ListOf | DictOf | Either | Record

ANY = Plain("Any")
NONE = Plain("None")


def either(types: Iterable[Type]) -> Type:
    """The simplest union of some types."""
    flat = [m for each in types for m in (each.members if isinstance(each, Either) else [each])]
    if not flat or ANY in flat:
        return ANY
    values = dict.fromkeys(v for member in flat if isinstance(member, OneOf) for v in member.values)
    literal = OneOf(tuple(values))
    members = dict.fromkeys(literal if isinstance(member, OneOf) else member for member in flat)
    ordered = sorted(members, key=lambda member: member == NONE)
    return ordered[0] if len(ordered) == 1 else Either(tuple(ordered))


def annotation(
    kind: Type,
    spell: Callable[[Record], str] = lambda record: record.name,
    max_values: int | None = None,
) -> str:
    """Source for a type. With `max_values`, long enums are cut, which only a reader will accept."""
    match kind:
        case Plain(name):
            return name
        case OneOf(values):
            shown = values[:max_values]
            rest = [f"... {len(values) - len(shown)} more"] if shown != values else []
            return f"Literal[{', '.join([*shown, *rest])}]"
        case ListOf(item):
            return f"list[{annotation(item, spell, max_values)}]"
        case DictOf(value):
            return f"dict[str, {annotation(value, spell, max_values)}]"
        case Either(members):
            return " | ".join(annotation(member, spell, max_values) for member in members)
        case Record():
            return spell(kind)


def records_in(types: Iterable[Type]) -> list[Record]:
    """Every record that these types lead to, the nearest first."""
    found = list(dict.fromkeys(record for kind in types for record in _named_in(kind)))
    seen = set(found)
    for record in found:  # It grows as it is read.
        for inner in (inner for each in record.fields for inner in _named_in(each.type)):
            if inner not in seen:
                seen.add(inner)
                found.append(inner)
    return found


def _named_in(kind: Type) -> Iterator[Record]:
    match kind:
        case Record():
            yield kind
        case ListOf(inner) | DictOf(inner):
            yield from _named_in(inner)
        case Either(members):
            for member in members:
                yield from _named_in(member)
