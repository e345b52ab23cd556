"""A tool's signature: as source for the kernel, and as text for a reader."""

from typing import Any

from hermes_stubs.parameters import parameters
from hermes_stubs.spec import ToolSpec

_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
}


def signature(spec: ToolSpec, name: str) -> str:
    """One line, such as `mcp__git__git_log(*, repo_path: str, max_count: int = ...)`."""
    parts = [
        f"{parameter.python_name}: {_type(parameter.schema)}"
        + ("" if parameter.required else " = ...")
        for parameter in parameters(spec.input_schema)
    ]
    return f"{name}({', '.join(['*', *parts] if parts else [])})"


def describe(spec: ToolSpec, name: str) -> str:
    return f"{signature(spec, name)}\n{spec.description}".rstrip()


def stub_source(spec: ToolSpec, name: str) -> str:
    """A module that defines the function `name` with the tool's signature and docstring."""
    return (
        "from typing import Any\n"
        f"def {signature(spec, name)}: ...\n"
        f"{name}.__doc__ = {spec.description!r}\n"
    )


def _type(schema: Any) -> str:
    return _TYPES.get(str(schema.get("type")), "Any") if isinstance(schema, dict) else "Any"
