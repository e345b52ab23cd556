"""Writes the source from which a kernel makes one stub.

Text from a server appears in it only inside string literals, so it can never run as code.
"""

from hermes_stubs.render.signatures import documentation, parameter_list
from hermes_stubs.schema.annotations import annotation, records_in
from hermes_stubs.schema.interface import interface_of
from hermes_stubs.spec import ToolSpec

FUNCTION = "stub"


def stub_source(spec: ToolSpec, name: str) -> str:
    """Return a module whose function `stub` has the tool's signature and docstring."""
    interface = interface_of(spec, name)
    records = records_in([*interface.argument_types, interface.result])
    lines = ["from typing import Any, Literal, NotRequired, TypedDict"]
    # Records may refer to each other, so all of them exist before any gets its fields' types.
    for record in records:
        keys = ", ".join(f"{f.key!r}: {field_type('Any', f.required)}" for f in record.fields)
        lines.append(f"{record.name} = TypedDict({record.name!r}, {{{keys}}})")
    for record in records:
        fields = ", ".join(
            f"{f.key!r}: {field_type(annotation(f.type), f.required)}" for f in record.fields
        )
        lines.append(f"{record.name}.__annotations__.update({{{fields}}})")
    lines += [
        f"def {FUNCTION}({parameter_list(interface)}) -> {annotation(interface.result)}: ...",
        f"{FUNCTION}.__doc__ = {documentation(spec, interface)!r}",
    ]
    return "\n".join(lines) + "\n"


def field_type(source: str, required: bool) -> str:
    """Return the annotation of a `TypedDict` field, given the source of its type."""
    return source if required else f"NotRequired[{source}]"
