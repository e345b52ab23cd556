"""A tool's signature and documentation, as short text and as the source of its stub.

The text goes into a model's context, so detail is dropped in steps until it fits a limit.

Text from a server appears in it only inside string literals, so it can never run as code.
"""

import json
import re
from dataclasses import dataclass

from hermes_stubs.schema.annotations import Record, Type, annotation, records_in
from hermes_stubs.schema.interface import Interface, interface_of
from hermes_stubs.spec import ToolSpec
from hermes_stubs.text import one_line, printable, shorten

MAX_SIGNATURE_LENGTH = 800
MAX_DESCRIBE_LENGTH = 1600


@dataclass(frozen=True)
class _Detail:
    """A level of detail: the most characters of a description and a note, and values of an enum."""

    description: int
    note: int
    values: int | None


_WHOLE = _Detail(10**9, 10**9, None)
_DETAIL_LEVELS = (_WHOLE, _Detail(600, 160, 30), _Detail(400, 80, 12), _Detail(250, 0, 6))


def signature(spec: ToolSpec, name: str) -> str:
    """Return a tool's signature, followed by the keys of the dicts that it takes.

    An example is `mcp__git__git_log(*, repo_path: str, max_count: int = 10)`.
    """
    interface = interface_of(spec, name)
    records = records_in(interface.argument_types)
    for detail in _DETAIL_LEVELS:
        lines = [_call(interface, name, detail), *_definitions(records, detail)]
        text = "\n".join(lines)
        if len(text) <= MAX_SIGNATURE_LENGTH:
            return text
    return _cut(lines, MAX_SIGNATURE_LENGTH, f"describe({name!r}) has more.")


def describe(spec: ToolSpec, name: str, observed: str | None = None) -> str:
    """Return the signature, the description and notes on the arguments, shortened to fit.

    `observed` is the shape of the results so far. It is shown if the declared result has an `Any`.
    """
    interface = interface_of(spec, name)
    text = _declared(spec, name, interface)
    if observed and _contains_any(interface.result):
        return f"{text}\nReturns (observed so far, not declared): {observed}"
    return text


def _contains_any(result: Type) -> bool:
    types = [result, *(field.type for record in records_in([result]) for field in record.fields)]
    return any(re.search(r"\bAny\b", annotation(kind, max_values=0)) for kind in types)


def _declared(spec: ToolSpec, name: str, interface: Interface) -> str:
    records = records_in([*interface.argument_types, interface.result])
    more = f"In a cell, help('hermes_tools.{name}') has it all."
    for detail in _DETAIL_LEVELS:
        returns = annotation(interface.result, max_values=detail.values)
        lines = [
            f"{_call(interface, name, detail)} -> {returns}",
            *_description_lines(spec, interface, detail),
            *_definitions(records, detail),
        ]
        text = "\n".join(lines if detail is _WHOLE else [*lines, f"[Shortened. {more}]"])
        if len(text) <= MAX_DESCRIBE_LENGTH:
            return text
    return _cut(lines, MAX_DESCRIBE_LENGTH, more)


def documentation(spec: ToolSpec, interface: Interface) -> str:
    """Return a stub's docstring, which is never shortened."""
    records = records_in([*interface.argument_types, interface.result])
    definitions = _definitions(records, _WHOLE, with_notes=True)
    return "\n".join([*_description_lines(spec, interface, _WHOLE), *definitions])


def parameter_list(interface: Interface, max_values: int | None = None) -> str:
    """Return the text between the parentheses of a stub's signature."""
    parts = [
        f"{argument.name}: {annotation(argument.type, max_values=max_values)}"
        + ("" if argument.required else f" = {argument.default}")
        for argument in interface.arguments
    ]
    rest = [f"**{interface.rest}: Any"] if interface.rest else []
    return ", ".join(["*", *parts, *rest] if parts else rest)


def _call(interface: Interface, name: str, detail: _Detail) -> str:
    return f"{name}({parameter_list(interface, detail.values)})"


def _description_lines(spec: ToolSpec, interface: Interface, detail: _Detail) -> list[str]:
    description = shorten(printable(spec.description).strip(), detail.description)
    notes = [
        f"  {argument.name}: {shorten(argument.note, detail.note)}"
        for argument in interface.arguments
        if argument.note and detail.note
    ]
    return [description, *notes] if description else notes


def _definitions(records: list[Record], detail: _Detail, *, with_notes: bool = False) -> list[str]:
    lines = []
    for record in records:
        entries = [
            f"{quoted(field.key)}{'' if field.required else '?'}: "
            + annotation(field.type, max_values=detail.values)
            for field in record.fields
        ]
        lines.append(f"{record.name} = {{{', '.join(entries + ['...'] * record.is_open)}}}")
        if with_notes:
            lines += [f"  {one_line(f.key)}: {f.note}" for f in record.fields if f.note]
    has_optional = any(not field.required for record in records for field in record.fields)
    heading = "Dicts (? marks an optional key):" if has_optional else "Dicts:"
    return [heading, *lines] if lines else []


def quoted(key: str) -> str:
    """Return a dict's key in double quotes, with unprintable characters escaped."""
    return printable(json.dumps(key, ensure_ascii=False))


def _cut(lines: list[str], limit: int, advice: str) -> str:
    marker = f"\n[Cut. {advice}]"
    text = shorten("\n".join(lines), max(limit - len(marker), 100))
    return (text.rpartition("\n")[0] or text) + marker


# Writes the source from which a kernel makes one stub.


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
