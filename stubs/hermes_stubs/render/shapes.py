"""Records the field names and types of a tool's results, but never their values.

`{"city": "Oslo"}` and `{"alice": "admin"}` look alike, so a key is taken for data unless there is
evidence that it is not.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from hermes_stubs.render.signatures import quoted
from hermes_stubs.search import stem, words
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


# Tells a result's field names from keys that are data, such as ids, paths and people's names.


MAX_FIELDS = 40
UNREAD = "..."
"""The key that replaces the remaining keys of a dict that was read only in part."""

_MAX_TEXT_LENGTH = 300
_LIKE_A_NAME = re.compile(r"[_$@]{0,2}[A-Za-z][A-Za-z_]{0,39}\d{0,2}")
_COMMON_WORDS = """
    account action active address after amount args assignee at attribute author avatar before body
    branch by byte category change child children city closed code color column comment commit
    config content count country created currency current cursor data date datetime day default
    deleted description detail diff dir directory done duration email enabled end entity entry error
    event field file first folder format from full group has hash header height hit href html id
    index info input is issue item key kind label language last lat latitude length level limit line
    link list location login lon longitude match max message meta metadata method mime min mode
    modified more name next node note number object offset ok order output owner page parent path
    per phone position prev previous price priority property quantity query reason record ref
    relation repo response result role row schema score sha size slug source start state status
    subject success sum summary table tag target task text time timestamp timezone title to token
    total truncated type unit updated uri url user username uuid value version warning width zone
"""
_COMMON_STEMS = frozenset(map(stem, _COMMON_WORDS.split()))


def vocabulary(text: str) -> frozenset[str]:
    """Return the stems that a field's name may consist of, for a tool that `text` describes."""
    return _COMMON_STEMS | set(map(stem, words(text[:_MAX_TEXT_LENGTH])))


def field_names(
    value: Mapping[str, Any],
    *,
    known: Collection[str],
    columns: Collection[str],
    data: Collection[str],
) -> list[str]:
    """Return the keys of `value` that are field names, and so may be shown.

    `known` comes from `vocabulary`. If the value is a row of a list, `columns` are the keys that
    all the rows share. `data` are strings that are known to be data.
    """
    if len(value) > 5 * MAX_FIELDS:
        return []
    keys = [key for key in islice(value, MAX_FIELDS) if key != UNREAD]
    name_like = [key for key in keys if key not in data and _LIKE_A_NAME.fullmatch(key)]
    common = [key for key in name_like if all(stem(word) in known for word in words(key))]
    # When the keys are data, the values tend to have one type. A record's values seldom do.
    is_mixed = len({_kind(value[key]) for key in keys} - {type(None)}) > 1
    if len(name_like) == len(keys) and is_mixed and 4 * len(common) >= len(keys):
        return [key for key in keys if key in common or not _looks_like_data(key, value, common)]
    likely_fields = [key for key in name_like if key in common or key in columns]
    return likely_fields if is_mixed or 2 * len(likely_fields) >= len(keys) else []


def _looks_like_data(key: str, record: Mapping[str, Any], common: list[str]) -> bool:
    """Return whether a key looks like data among fields.

    In `{"total": 2, "alice": {...}, "bob": {...}}`, the last two keys do.
    """
    if key[0].isupper() and not any(name[0].isupper() for name in common):
        return True
    inner = record[key]
    if not isinstance(inner, dict) or len(inner) > MAX_FIELDS:
        return False
    siblings = [
        record[other] for other in islice(record, MAX_FIELDS) if other not in (key, *common)
    ]
    names_itself = any(item == key for item in inner.values())
    return names_itself or any(isinstance(r, dict) and r.keys() == inner.keys() for r in siblings)


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)
