"""Reads a tool's parameters from its input schema, and gives each a Python name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hermes_stubs.names import identifier
from hermes_stubs.schema.schemas import (
    Schema,
    alternatives,
    asks_for_other_keys,
    keyword,
    parts_of,
    properties_of,
    required_without_default,
)


@dataclass(frozen=True)
class Parameter:
    """One property of a tool's input schema."""

    name: str
    """The name as the server spells it."""
    python_name: str
    schema: Any
    required: bool


def parameters(input_schema: dict[str, Any]) -> list[Parameter]:
    """Return the parameters that a schema declares, with the required ones first."""
    parts = parts_of(input_schema, input_schema)
    required = required_without_default(parts, input_schema)
    schemas = properties_of(parts)
    schemas |= {
        name: schema
        for name, schema in _properties_of_alternatives(parts, input_schema).items()
        if name not in schemas
    }

    # Names that are already valid are assigned first, so that no spelling means two parameters.
    taken = {name for name in schemas if identifier(name) == name}
    python_names = {name: name for name in taken}
    for name in sorted(schemas.keys() - taken):
        python_name = identifier(name)
        while python_name in taken:
            python_name += "_"
        taken.add(python_name)
        python_names[name] = python_name

    found = [
        Parameter(name, python_names[name], schemas[name], name in required) for name in schemas
    ]
    return sorted(found, key=lambda parameter: not parameter.required)


def takes_other_arguments(input_schema: dict[str, Any]) -> bool:
    """Return whether a stub needs `**kwargs`.

    It does if the schema asks for other keys, or says nothing about its keys at all.
    """
    parts = parts_of(input_schema, input_schema)
    if asks_for_other_keys(parts):
        return True
    is_closed = keyword(parts, "additionalProperties") is False
    return not is_closed and not isinstance(keyword(parts, "properties"), dict)


def meant_as(given: str, declared: Iterable[str]) -> str | None:
    """Return the declared name that `given` is a typo for, if there is one.

    A typo is one letter that is added, missing, changed or swapped with the next. A different
    digit, as in `arg1` and `arg2`, is not a typo.
    """
    typed = _letters(given)
    return next((name for name in declared if _is_typo(typed, _letters(name))), None)


def _letters(name: str) -> str:
    return re.sub(r"[_ -]", "", name).lower()


def _is_typo(one: str, other: str) -> bool:
    if one == other or min(len(one), len(other)) < 3 or abs(len(one) - len(other)) > 1:
        return one == other
    pairs = enumerate(zip(one, other, strict=False))
    at = next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))
    one, other = one[at:], other[at:]
    if one[:1].isdigit() or other[:1].isdigit():
        return False
    is_swap = one[:2] == other[:2][::-1] and one[2:] == other[2:]
    return is_swap or one[1:] in (other, other[1:]) or one == other[1:]


def _properties_of_alternatives(parts: list[Schema], root: Schema) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for part in parts:
        for alternative in alternatives(part):
            for name, schema in properties_of(parts_of(alternative, root)).items():
                found.setdefault(name, []).append(schema)
    return {name: {"anyOf": schemas} for name, schemas in found.items()}
