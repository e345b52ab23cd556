"""A tool's parameters and result, as Python names and types."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hermes_stubs.names import Namer, identifier
from hermes_stubs.schema.annotations import ANY, NONE, Either, Type
from hermes_stubs.schema.reading import TypeReader
from hermes_stubs.schema.schemas import (
    Schema,
    alternatives,
    asks_for_other_keys,
    keyword,
    parts_of,
    properties_of,
    required_without_default,
)
from hermes_stubs.spec import ToolSpec

# Generated source uses these names itself, so no record may have one of them.
_RESERVED = ("Any", "False", "Literal", "Media", "None", "NotRequired", "True", "TypedDict")
_MAX_DEFAULT_LENGTH = 60


# Reads a tool's parameters from its input schema, and gives each a Python name.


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


# Describes a tool's arguments and result as Python types.


@dataclass(frozen=True)
class Argument:
    """One keyword argument of a stub."""

    key: str
    """The name as the server spells it. `name` is its spelling in Python."""
    name: str
    type: Type
    required: bool
    default: str
    """The source text of the server's default value, or `...` if it is not shown."""
    note: str


@dataclass(frozen=True)
class Interface:
    """The arguments and the result of one tool."""

    arguments: list[Argument]
    rest: str | None
    """The name of the `**` parameter, if there is one."""
    result: Type

    @property
    def argument_types(self) -> list[Type]:
        return [argument.type for argument in self.arguments]


def interface_of(spec: ToolSpec, name: str) -> Interface:
    """Work out a tool's interface from its schemas. `name` is its stub name."""
    namer = Namer([*_RESERVED, name])
    schema = spec.input_schema
    reader = TypeReader(schema, namer, is_input=True)
    arguments = [_argument(parameter, reader, schema) for parameter in parameters(schema)]
    reader.finish()
    rest = Namer(argument.name for argument in arguments).take("kwargs")
    return Interface(
        arguments, rest if takes_other_arguments(schema) else None, _result(spec, namer)
    )


def _argument(parameter: Parameter, reader: TypeReader, root: Schema) -> Argument:
    kind = reader.read(parameter.schema, parameter.name)
    default = keyword(parts_of(parameter.schema, root), "default", ...)
    return Argument(
        parameter.name,
        parameter.python_name,
        kind,
        parameter.required,
        _default_source(default, kind),
        reader.note(parameter.schema),
    )


def _default_source(value: Any, kind: Type) -> str:
    if value is None:
        # If the type excludes None, showing it as the default would suggest a call that fails.
        members = kind.members if isinstance(kind, Either) else (kind,)
        return "None" if NONE in members or kind == ANY else "..."
    is_number = isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value)
    if is_number or isinstance(value, str) or value in ([], {}):
        source = repr(value)
        return source if len(source) <= _MAX_DEFAULT_LENGTH else "..."
    return "..."


def _result(spec: ToolSpec, namer: Namer) -> Type:
    schema = spec.output_schema
    if schema is None:
        return ANY
    reader = TypeReader(schema, namer)
    kind = reader.read(schema["properties"]["result"] if spec.wraps_result else schema, "result")
    reader.finish()
    return kind
