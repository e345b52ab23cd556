"""A tool's parameters, and their spelling in Python."""

from dataclasses import dataclass
from typing import Any

from hermes_stubs.names import identifier
from hermes_stubs.schemas import (
    Schema,
    alternatives,
    invites_other_keys,
    keyword,
    parts_of,
    properties_of,
    required_names,
)


@dataclass(frozen=True)
class Parameter:
    name: str
    """As the server spells it."""
    python_name: str
    schema: Any
    required: bool


def parameters(input_schema: dict[str, Any]) -> list[Parameter]:
    """The parameters that a schema names, the required ones first."""
    parts = parts_of(input_schema, input_schema)
    required = required_names(parts)
    schemas = properties_of(parts)
    schemas |= {
        name: schema
        for name, schema in _properties_of_alternatives(parts, input_schema).items()
        if name not in schemas
    }

    # A name that is valid as it stands keeps it, so no spelling ever means two parameters.
    taken = {name for name in schemas if identifier(name) == name}
    spelt = {name: name for name in taken}
    for name in sorted(schemas.keys() - taken):
        python_name = identifier(name)
        while python_name in taken:
            python_name += "_"
        taken.add(python_name)
        spelt[name] = python_name

    found = [Parameter(name, spelt[name], schemas[name], name in required) for name in schemas]
    return sorted(found, key=lambda parameter: not parameter.required)


def takes_other_arguments(input_schema: dict[str, Any]) -> bool:
    """Whether a signature needs `**kwargs`: the schema asks for more, or says nothing at all."""
    parts = parts_of(input_schema, input_schema)
    if invites_other_keys(parts):
        return True
    is_closed = keyword(parts, "additionalProperties") is False
    return not is_closed and not isinstance(keyword(parts, "properties"), dict)


def _properties_of_alternatives(parts: list[Schema], root: Schema) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for part in parts:
        for alternative in alternatives(part):
            for name, schema in properties_of(parts_of(alternative, root)).items():
                found.setdefault(name, []).append(schema)
    return {name: {"anyOf": schemas} for name, schemas in found.items()}
