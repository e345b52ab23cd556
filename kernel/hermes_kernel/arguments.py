"""Turns Python values into JSON values for a tool call. The host validates the result.

The host copies this file into the `hermes_tools.py` that it writes out, so that a program sends
what a cell would. It may import only the standard library.
"""

import dataclasses
import datetime
import decimal
import enum
import os
import uuid
from collections.abc import Mapping, MappingView, Set
from typing import Any

MAX_ARGUMENT_DEPTH = 64

_PLAIN = (str, int, float, bool, type(None))


@dataclasses.dataclass(frozen=True)
class Unsendable:
    """Stands in for an argument with no JSON form, so that the host refuses and records it."""

    problem: str


class _TooDeep(Exception):
    pass


def encode_arguments(arguments: Mapping[str, Any]) -> Any:
    """Return the arguments as JSON values, with an `Unsendable` for each that has no JSON form."""
    try:
        return _encode(arguments, 0)
    except _TooDeep:
        return Unsendable(f"are circular, or nested more than {MAX_ARGUMENT_DEPTH} deep")


def _encode(value: Any, depth: int) -> Any:
    if type(value) in _PLAIN:
        return value
    if depth >= MAX_ARGUMENT_DEPTH:
        raise _TooDeep
    if isinstance(value, Mapping):
        return _encode_mapping(value, depth)
    if isinstance(value, list | tuple | range | MappingView):
        return [_encode(item, depth + 1) for item in value]  # type: ignore[union-attr]
    if isinstance(value, Set):
        return _in_stable_order([_encode(item, depth + 1) for item in value])
    simpler = _simplify(value)
    return simpler if isinstance(simpler, Unsendable) else _encode(simpler, depth + 1)


def _encode_mapping(mapping: Mapping[Any, Any], depth: int) -> dict[str, Any] | Unsendable:
    encoded = {}
    for key, item in mapping.items():
        name = _encode(key, depth + 1)
        if type(name) not in (str, int):
            return Unsendable(f"has a key of type {type(key).__name__}; keys must be strings")
        encoded[str(name)] = _encode(item, depth + 1)
    if len(encoded) < len(mapping):
        return Unsendable("has two keys that are the same as strings")
    return encoded


def _in_stable_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _simplify(value: Any) -> Any:
    """Convert a value one step towards JSON, or return an `Unsendable`."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return Unsendable("is bytes; decode it, or base64-encode it if the tool expects that")
    if isinstance(value, decimal.Decimal):
        return Unsendable("is a Decimal; pass float(x) or str(x), whichever the tool expects")
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        # `tolist` would give nanoseconds as a bare integer.
        return Unsendable("is a NumPy date or duration; pass it as a string")
    if hasattr(kind, "tolist"):  # NumPy numbers and arrays, pandas series
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return Unsendable(f"has the type {kind.__name__}, which has no JSON form")
