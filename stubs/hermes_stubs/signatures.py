"""A tool's signature and documentation, as text for a reader who pays for every word."""

import json
import re
from dataclasses import dataclass

from hermes_stubs.annotations import Record, Type, annotation, records_in
from hermes_stubs.interface import Interface, interface_of
from hermes_stubs.spec import ToolSpec
from hermes_stubs.text import one_line, printable, shorten

MAX_SIGNATURE_LENGTH = 800
MAX_DESCRIBE_LENGTH = 1600


@dataclass(frozen=True)
class _Detail:
    """How many characters of a description and of a note, and how many values of an enum."""

    description: int
    note: int
    values: int | None


_WHOLE = _Detail(10**9, 10**9, None)
_EVER_SHORTER = (_WHOLE, _Detail(600, 160, 30), _Detail(400, 80, 12), _Detail(250, 0, 6))


def signature(spec: ToolSpec, name: str) -> str:
    """Such as `mcp__git__git_log(*, repo_path: str, max_count: int = 10)`, then its dicts' keys."""
    interface = interface_of(spec, name)
    records = records_in(interface.argument_types)
    for detail in _EVER_SHORTER:
        lines = [_call(interface, name, detail), *_definitions(records, detail)]
        if len(text := "\n".join(lines)) <= MAX_SIGNATURE_LENGTH:
            return text
    return _cut(lines, MAX_SIGNATURE_LENGTH, f"describe({name!r}) has more.")


def describe(spec: ToolSpec, name: str, observed: str | None = None) -> str:
    """The signature, the description and notes on the arguments, shortened until they fit.

    `observed` is the shape of the results so far. It is shown if the schema leaves that open.
    """
    interface = interface_of(spec, name)
    text = _declared(spec, name, interface)
    if observed and _is_vague(interface.result):
        return f"{text}\nReturns (observed so far, not declared): {observed}"
    return text


def _is_vague(result: Type) -> bool:
    types = [result, *(field.type for record in records_in([result]) for field in record.fields)]
    return any(re.search(r"\bAny\b", annotation(kind, max_values=0)) for kind in types)


def _declared(spec: ToolSpec, name: str, interface: Interface) -> str:
    records = records_in([*interface.argument_types, interface.result])
    more = f"In a cell, help('hermes_tools.{name}') has it all."
    for detail in _EVER_SHORTER:
        returns = annotation(interface.result, max_values=detail.values)
        lines = [
            f"{_call(interface, name, detail)} -> {returns}",
            *_prose(spec, interface, detail),
            *_definitions(records, detail),
        ]
        text = "\n".join(lines if detail is _WHOLE else [*lines, f"[Shortened. {more}]"])
        if len(text) <= MAX_DESCRIBE_LENGTH:
            return text
    return _cut(lines, MAX_DESCRIBE_LENGTH, more)


def documentation(spec: ToolSpec, interface: Interface) -> str:
    """A stub's docstring, from which nothing is cut."""
    records = records_in([*interface.argument_types, interface.result])
    definitions = _definitions(records, _WHOLE, with_notes=True)
    return "\n".join([*_prose(spec, interface, _WHOLE), *definitions])


def parameter_list(interface: Interface, max_values: int | None = None) -> str:
    parts = [
        f"{argument.name}: {annotation(argument.type, max_values=max_values)}"
        + ("" if argument.required else f" = {argument.default}")
        for argument in interface.arguments
    ]
    rest = [f"**{interface.rest}: Any"] if interface.rest else []
    return ", ".join(["*", *parts, *rest] if parts else rest)


def _call(interface: Interface, name: str, detail: _Detail) -> str:
    return f"{name}({parameter_list(interface, detail.values)})"


def _prose(spec: ToolSpec, interface: Interface, detail: _Detail) -> list[str]:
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
    return printable(json.dumps(key, ensure_ascii=False))


def _cut(lines: list[str], limit: int, advice: str) -> str:
    marker = f"\n[Cut. {advice}]"
    text = shorten("\n".join(lines), max(limit - len(marker), 100))
    return (text.rpartition("\n")[0] or text) + marker
