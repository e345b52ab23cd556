"""Learns the shape of what tools return. The shapes stay in memory and hold no values."""

import json
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic_core import from_json

from hermes_host.tools.tool import Answer, Result
from hermes_kernel.values import value_of
from hermes_stubs.render.shapes import UNREAD, Shape
from hermes_stubs.spec import ToolId, ToolSpec

_MAX_TOOLS = 500
# Every result is read until there have been this many, and then one in this many.
_EAGER_RESULTS = 16
_MAX_BLOCKS = 5
_MAX_TEXT_LENGTH = 64 * 1024
_MAX_ARGUMENTS = 100


@dataclass
class _Observation:
    spec: ToolSpec
    shape: Shape
    results: int = 0


class Observations:
    """The shapes of the results of the most recently called tools."""

    def __init__(self) -> None:
        self._by_tool: dict[ToolId, _Observation] = {}

    def add(self, spec: ToolSpec, arguments: dict[str, Any], answer: Answer) -> None:
        if answer.result.get("isError"):
            return
        seen = self._current(spec) or _Observation(
            spec, Shape(f"{spec.id.tool} {spec.description}")
        )
        self._by_tool.pop(spec.id, None)
        # The tool goes last, so that the first one is the least recently used.
        self._by_tool[spec.id] = seen
        if len(self._by_tool) > _MAX_TOOLS:
            del self._by_tool[next(iter(self._by_tool))]
        seen.results += 1
        if seen.results <= _EAGER_RESULTS or seen.results % _EAGER_RESULTS == 0:
            value = value_of(_abridged(answer.for_value()), wrapped=answer.is_wrapped(spec))
            seen.shape.learn(value, _strings(arguments))

    def shape(self, spec: ToolSpec) -> str | None:
        seen = self._current(spec)
        return str(seen.shape) if seen else None

    def _current(self, spec: ToolSpec) -> _Observation | None:
        """Return what was seen of the tool, unless its definition has changed since."""
        seen = self._by_tool.get(spec.id)
        return seen if seen and (seen.spec is spec or seen.spec == spec) else None


def _strings(arguments: dict[str, Any]) -> set[str]:
    """Return the short strings among the arguments, which often come back as keys of a result."""
    found: set[str] = set()
    for value in islice(arguments.values(), _MAX_ARGUMENTS):
        items = islice(value, _MAX_ARGUMENTS) if isinstance(value, list) else [value]
        found |= {item for item in items if isinstance(item, str) and len(item) < 100}
    return found


def _abridged(result: Result) -> Result:
    """Return a result whose value has the same shape, but is quick to make at any size."""
    blocks = result.get("content")
    if not isinstance(blocks, list):
        return result
    return {"content": [_abridged_block(block) for block in blocks[:_MAX_BLOCKS]]}


def _abridged_block(block: Any) -> Any:
    match block:
        case {"type": "text", "text": str(text)} | {
            "type": "resource",
            "resource": {"text": str(text)},
        }:
            return {"type": "text", "text": _abridged_text(text)}
        case {"type": "image" | "audio", "data": str()} | {
            "type": "resource",
            "resource": {"blob": str()},
        }:
            return {"type": "image", "data": ""}
    return block


def _abridged_text(text: str) -> str:
    if len(text) <= _MAX_TEXT_LENGTH:
        return text
    start, end = text[:_MAX_TEXT_LENGTH].lstrip(), text[-100:].rstrip()
    if start[:1] + end[-1:] not in ("{}", "[]"):
        return ""
    try:
        value = from_json(start, allow_partial="trailing-strings", allow_inf_nan=False)
        _mark_the_cut(value)
        return json.dumps(value)
    except (ValueError, TypeError):
        return ""


def _mark_the_cut(value: Any) -> None:
    """Drop the row that was cut short, and mark each dict that was cut short."""
    while isinstance(value, dict | list) and value:
        if isinstance(value, dict):
            last = value[next(reversed(value))]
            value[UNREAD] = type(last)()
            value = last
        elif len(value) > 1:
            value.pop()
            return
        else:
            value = value[0]
