"""Tells a result's field names from keys that are data, such as ids, paths and people's names.

`{"city": "Oslo"}` and `{"alice": "admin"}` look alike, so a key is taken for data unless there is
evidence that it is not.
"""

import re
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

from hermes_stubs.search import stem, words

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
