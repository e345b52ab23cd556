"""Edits JSON with comments in place. The text must already be valid.

This is written by hand because no maintained Python library leaves the rest of the text as it is.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import json5

_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_TOKEN = re.compile(
    rf"""(?P<comment>{_COMMENT})|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
    r"|[][{}:,]|[^][{}:,\s/\ufeff]+",
    re.DOTALL,
)

Keys = Sequence[str | int]


@dataclass
class _Member:
    """An object's member or an array's item, with its offsets in the text."""

    key: str | int
    start: int
    value_start: int
    end: int
    comma: int | None = None


@dataclass
class _Container:
    """An object or an array, with the offsets of its brackets."""

    start: int
    close: int = 0
    members: list[_Member] = field(default_factory=list)

    def get(self, key: str | int) -> _Member | None:
        return next((member for member in self.members if member.key == key), None)


def put(text: str, keys: Keys, value: Any) -> str:
    """Replace or add the member at the last key. All the keys before it must exist."""
    if next(_tokens(text, 0), None) is None:
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    parent = _container_at(text, keys[:-1])
    first_indent = re.search(r"\n([ \t]+)[\"'\w]", text)
    unit = first_indent[1] if first_indent else "  "
    last = parent.members[-1] if parent.members else None
    is_inline = last is not None and "\n" not in text[parent.start : last.start]
    outer = _indent_at(text, parent.start)
    indent = _indent_at(text, last.start) if last else outer + unit
    written = json.dumps(value, indent=None if is_inline else unit, ensure_ascii=False)
    written = written.replace("\n", f"\n{indent}")
    if member := parent.get(keys[-1]):
        return text[: member.value_start] + written + text[member.end :]
    if isinstance(keys[-1], str):
        written = f"{json.dumps(keys[-1], ensure_ascii=False)}: {written}"
    # The new member goes after any comments, so that they stay beside what they describe.
    at = len(text[: parent.close].rstrip())
    rest = text[at:]
    if is_inline and "\n" not in text[at : parent.close]:
        written = f" {written}"
    else:
        written = f"\n{indent}{written}"
        rest = rest if "\n" in text[at : parent.close] else f"\n{outer}{text[parent.close :]}"
    if last is None or last.comma is not None:
        return text[:at] + written + ("" if last is None else ",") + rest
    return f"{text[: last.end]},{text[last.end : at]}{written}{rest}"


def remove(text: str, keys: Keys) -> str:
    """Remove the member at the last key. Any comments inside it stay in its place."""
    parent = _container_at(text, keys[:-1])
    member = parent.get(keys[-1])
    assert member is not None
    start = member.start
    end = member.end if member.comma is None else member.comma + 1
    comments = [token[0] for token in _TOKEN.finditer(text, start, end) if token["comment"]]
    kept = "".join(f"{comment}\n{_indent_at(text, start)}" for comment in comments)
    line_start = len(text[:start].rstrip(" \t"))
    blank = re.compile(r"[ \t]*\n").match(text, end)
    if blank and text[line_start - 1] == "\n":  # The member has its lines to itself.
        start = start if kept else line_start
        end = blank.end()
        kept = kept.rstrip(" \t")
    text = text[:start] + kept + text[end:]
    if member.comma is None and len(parent.members) > 1:
        comma = parent.members[-2].comma
        assert comma is not None
        text = text[:comma] + text[comma + 1 :]
    return text


def _tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if not token["comment"])


def _container_at(text: str, keys: Keys) -> _Container:
    container = _read_container(text, 0)
    for key in keys:
        member = container.get(key)
        assert member is not None
        container = _read_container(text, member.value_start)
    return container


def _read_container(text: str, start: int) -> _Container:
    """Read the first container from `start` on, without parsing the containers inside it."""
    tokens = _tokens(text, start)
    opening = next(tokens)
    container = _Container(opening.start())
    while (first := next(tokens))[0] not in ("]", "}"):
        if first[0] == ",":
            container.members[-1].comma = first.start()
            continue
        key: str | int = len(container.members)
        value = last = first
        if opening[0] == "{":
            key = _key(first[0])
            next(tokens)  # Skip the colon.
            value = last = next(tokens)
        depth = int(value[0] in ("[", "{"))
        while depth:
            last = next(tokens)
            depth += (last[0] in ("[", "{")) - (last[0] in ("]", "}"))
        container.members.append(_Member(key, first.start(), value.start(), last.end()))
    container.close = first.start()
    return container


def _key(token: str) -> str:
    if "\\" in token:
        return str(next(iter(json5.loads(f"{{{token}: 0}}"))))
    return token[1:-1] if token[0] in "\"'" else token


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]
