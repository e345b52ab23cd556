"""Learns the shape of a tool's results. It keeps field names and types, and never a value."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from hermes_stubs.render.field_names import MAX_FIELDS, field_names, vocabulary
from hermes_stubs.render.signatures import quoted
from hermes_stubs.text import shorten

MAX_TEXT_LENGTH = 600

_MAX_DEPTH = 6
_MAX_NODES = 300
_MAX_VISITS = 1000
_SAMPLES = 5


@dataclass
class _Node:
    """A summary of the values that have been seen at one place in the results."""

    seen: int = 0
    scalars: set[str] = field(default_factory=set)
    lists: int = 0
    items: "_Node | None" = None
    dicts: int = 0
    fields: dict[str, "_Node"] = field(default_factory=dict)
    others: "_Node | None" = None
    """The values whose keys are not kept as field names."""


class Shape:
    """The shape of one tool's results so far, which `str` gives as a type.

    Its size is limited, and so is the work of learning from a value, however large that is.
    """

    def __init__(self, about: str) -> None:
        """`about` is the tool's name and description, whose words are likely to name its fields."""
        self._vocabulary = vocabulary(about)
        self._root = _Node()
        self._nodes = 1
        self._visits = 0

    def learn(self, value: Any, data: Collection[str] = ()) -> None:
        """Add a result. `data` are strings that name no field, such as the call's arguments."""
        self._visits = 0
        self._learn(self._root, value, 0, (), data)

    def __str__(self) -> str:
        texts = (_text(self._root, depth) for depth in range(_MAX_DEPTH, 0, -1))
        fitting = next((text for text in texts if len(text) <= MAX_TEXT_LENGTH), None)
        return fitting or shorten(_text(self._root, 1), MAX_TEXT_LENGTH)

    def _learn(
        self, node: _Node, value: Any, depth: int, columns: Collection[str], data: Collection[str]
    ) -> None:
        node.seen += 1
        self._visits += 1
        is_within_limits = (
            depth < _MAX_DEPTH and self._visits < _MAX_VISITS and self._nodes < _MAX_NODES
        )
        if isinstance(value, list):
            node.lists += 1
            if is_within_limits and value:
                self._learn_items(node, value, depth + 1, data)
        elif not isinstance(value, dict):
            node.scalars.add("None" if value is None else type(value).__name__)
        elif is_within_limits:
            self._learn_fields(node, value, depth + 1, columns, data)
        elif not node.dicts:
            node.scalars.add("dict")

    def _learn_items(
        self, node: _Node, value: list[Any], depth: int, data: Collection[str]
    ) -> None:
        sample = value[:: -(-len(value) // _SAMPLES)]
        rows = [item for item in sample if isinstance(item, dict)]
        counts = Counter(key for row in rows for key in islice(row, MAX_FIELDS))
        columns = {key for key, count in counts.items() if count == len(rows) > 1}
        node.items = node.items or self._new()
        for item in sample:
            self._learn(node.items, item, depth, columns, data)

    def _learn_fields(
        self,
        node: _Node,
        value: dict[str, Any],
        depth: int,
        columns: Collection[str],
        data: Collection[str],
    ) -> None:
        node.dicts += 1
        node.scalars.discard("dict")
        for key in field_names(value, known=self._vocabulary, columns=columns, data=data):
            if key not in node.fields and len(node.fields) < MAX_FIELDS:
                node.fields[key] = self._new()
        for key, known in node.fields.items():
            if key in value:
                self._learn(known, value[key], depth, (), data)
        for key in islice((key for key in value if key not in node.fields), _SAMPLES):
            node.others = node.others or self._new()
            self._learn(node.others, value[key], depth, (), data)

    def _new(self) -> _Node:
        self._nodes += 1
        return _Node()


def _text(node: _Node | None, depth: int) -> str:
    if node is None:
        return "Any"
    members = []
    if node.lists:
        members.append(f"list[{_text(node.items, depth)}]")
    if node.dicts:
        members.append(_dict_text(node, depth - 1) if depth else "dict")
    scalars = node.scalars - {"int"} if "float" in node.scalars else node.scalars
    return " | ".join(members + sorted(scalars, key=lambda name: (name == "None", name)))


def _dict_text(node: _Node, depth: int) -> str:
    if not node.fields:
        return f"dict[str, {_text(node.others, depth)}]"
    entries = [
        f"{quoted(key)}{'?' if inner.seen < node.dicts else ''}: {_text(inner, depth)}"
        for key, inner in node.fields.items()
    ]
    return f"{{{', '.join(entries + ['...'] * (node.others is not None))}}}"
