"""A tree that represents Python types, and functions that write it as annotations."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Plain:
    """A type that is only a name, such as `str`."""

    name: str


@dataclass(frozen=True)
class OneOf:
    """A `Literal`. Its values are kept as source text, because `1 == True` in Python."""

    values: tuple[str, ...]


@dataclass(frozen=True)
class ListOf:
    """A list whose items have one type."""

    item: "Type"


@dataclass(frozen=True)
class DictOf:
    """A dict with string keys, whose values have one type."""

    value: "Type"


@dataclass(frozen=True)
class Either:
    """A union. Make one with `either`, which simplifies it."""

    members: tuple["Type", ...]


@dataclass(frozen=True)
class Field:
    """One key of a `Record`."""

    key: str
    type: "Type"
    required: bool
    note: str = ""
    """The field's description and constraints, on one line."""


@dataclass(eq=False)
class Record:
    """A `TypedDict`. It is the only kind of type that can refer to itself.

    It `is_open` if its schema asks for other keys besides its fields.
    """

    name: str
    is_open: bool
    fields: list[Field] = field(default_factory=list, repr=False)


Type = Plain | OneOf | ListOf | DictOf | Either | Record

ANY = Plain("Any")
NONE = Plain("None")


def either(types: Iterable[Type]) -> Type:
    """Return the simplest union of the types, with their literals merged and `None` last."""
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
    name_of: Callable[[Record], str] = lambda record: record.name,
    max_values: int | None = None,
) -> str:
    """Return the source text of a type.

    With `max_values`, a long enum is cut short. The text is then for a reader, and is no longer
    valid Python.
    """
    match kind:
        case Plain(name):
            return name
        case OneOf(values):
            shown = values[:max_values]
            rest = [f"... {len(values) - len(shown)} more"] if shown != values else []
            return f"Literal[{', '.join([*shown, *rest])}]"
        case ListOf(item):
            return f"list[{annotation(item, name_of, max_values)}]"
        case DictOf(value):
            return f"dict[str, {annotation(value, name_of, max_values)}]"
        case Either(members):
            return " | ".join(annotation(member, name_of, max_values) for member in members)
        case Record():
            return name_of(kind)


def records_in(types: Iterable[Type]) -> list[Record]:
    """Return every record that these types refer to, directly or not, with the nearest first."""
    found = list(dict.fromkeys(record for kind in types for record in _direct_records(kind)))
    seen = set(found)
    for record in found:  # The loop also visits the records that it appends.
        for inner in (inner for each in record.fields for inner in _direct_records(each.type)):
            if inner not in seen:
                seen.add(inner)
                found.append(inner)
    return found


def _direct_records(kind: Type) -> Iterator[Record]:
    match kind:
        case Record():
            yield kind
        case ListOf(inner) | DictOf(inner):
            yield from _direct_records(inner)
        case Either(members):
            for member in members:
                yield from _direct_records(member)
