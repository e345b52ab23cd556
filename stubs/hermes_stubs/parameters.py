"""A tool's parameters, and their spelling in Python."""

from dataclasses import dataclass
from typing import Any

from hermes_stubs.names import identifier


@dataclass(frozen=True)
class Parameter:
    name: str
    """As the server spells it."""
    python_name: str
    schema: Any
    required: bool


def parameters(input_schema: dict[str, Any]) -> list[Parameter]:
    """The parameters that a schema names, the required ones first."""
    properties = input_schema.get("properties")
    listed = input_schema.get("required")
    required = [name for name in listed if isinstance(name, str)] if type(listed) is list else []
    schemas = dict(properties) if isinstance(properties, dict) else {}
    schemas |= {name: True for name in required if name not in schemas}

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
