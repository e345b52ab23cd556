"""The problems that a static check finds in a cell, and their messages."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from hermes_stubs.check.scan import Arguments, Use
from hermes_stubs.names import nearest
from hermes_stubs.render.signatures import signature
from hermes_stubs.schema.interface import meant_as, parameters, takes_other_arguments
from hermes_stubs.spec import ToolSpec

_MAX_SHOWN = 10


@dataclass(frozen=True)
class Finding:
    """One problem in a cell."""

    line: int | None
    """The line in the cell, or None if the problem is with the checker itself."""
    kind: Literal["syntax", "unknown_tool", "arguments", "type", "checker"]
    message: str

    def __str__(self) -> str:
        return self.message if self.line is None else f"line {self.line}: {self.message}"


def report(findings: Sequence[Finding]) -> str:
    """Return the first few findings as text, one on each line."""
    lines = [str(finding) for finding in findings[:_MAX_SHOWN]]
    rest = [f"and {len(findings) - _MAX_SHOWN} more"] if len(findings) > _MAX_SHOWN else []
    return "\n".join(lines + rest)


def syntax_error(error: SyntaxError) -> Finding:
    quoted = f"\n    {error.text.strip()[:200]}" if error.text and error.text.strip() else ""
    return Finding(error.lineno or 1, "syntax", f"{type(error).__name__}: {error.msg}{quoted}")


def unknown_tool(use: Use, known: Iterable[str]) -> Finding:
    """Return the finding for a tool that does not exist, suggesting similar `known` names."""
    name = use.tool.name if use.tool.server is None else f"{use.tool.server}/{use.tool.name}"
    close = nearest(name, known)
    if close:
        advice = f"Did you mean {' or '.join(close)}?"
    else:
        advice = "search_tools finds tools by a few words."
    start = "ImportError: Cannot import" if use.how == "import" else "ToolDenied: Cannot call"
    message = f"{start} {name[:200]!r}: there is no such tool. {advice}"
    return Finding(use.line, "unknown_tool", message)


def unknown_arguments(given: Arguments, spec: ToolSpec) -> list[str]:
    """Return the given arguments that the schema forbids, or that are typos for absent ones."""
    schema = spec.input_schema
    # Older drafts of JSON Schema ignore the keywords beside a `$ref`.
    if takes_other_arguments(schema) or {"patternProperties", "$ref"} & {*schema}:
        return []
    known = parameters(schema)
    spellings = {name for p in known for name in (p.name, p.python_name)}
    unknown = [name for name in given.names if name not in spellings]
    if schema.get("additionalProperties") is False:
        return unknown
    absent = [p.name for p in known if not {p.name, p.python_name} & {*given.names}]
    return [name for name in unknown if given.complete and meant_as(name, absent)]


def wrong_arguments(use: Use, spec: ToolSpec, name: str, unknown: Sequence[str]) -> Finding | None:
    """Return the finding for unknown, positional or missing arguments, if there are any."""
    given = use.arguments or Arguments(complete=False)
    absent = [
        p for p in parameters(spec.input_schema) if not {p.name, p.python_name} & {*given.names}
    ]
    faults = []
    for argument in unknown:
        close = difflib.get_close_matches(argument, [p.python_name for p in absent], n=1)
        advice = f" (did you mean {close[0]!r}?)" if close else ""
        faults.append(f"has no argument {argument!r}{advice}")
    if given.positional:
        faults.append("takes keyword arguments only")
    elif given.complete and "$ref" not in spec.input_schema:
        faults += [
            f"is missing the required argument {p.python_name!r}" for p in absent if p.required
        ]
    if not faults:
        return None
    message = (
        f"InvalidArguments: {name} {', and '.join(faults)}.\nSignature: {signature(spec, name)}"
    )
    return Finding(use.line, "arguments", message)
