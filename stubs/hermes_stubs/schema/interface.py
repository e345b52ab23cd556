"""Describes a tool's arguments and result as Python types."""

import math
from dataclasses import dataclass
from typing import Any

from hermes_stubs.names import Namer
from hermes_stubs.schema.annotations import ANY, NONE, Either, Type
from hermes_stubs.schema.parameters import Parameter, parameters, takes_other_arguments
from hermes_stubs.schema.reading import TypeReader
from hermes_stubs.schema.schemas import Schema, keyword, parts_of
from hermes_stubs.spec import ToolSpec

# Generated source uses these names itself, so no record may have one of them.
_RESERVED = ("Any", "False", "Literal", "Media", "None", "NotRequired", "True", "TypedDict")
_MAX_DEFAULT_LENGTH = 60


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
