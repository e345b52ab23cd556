"""Turns the values that msgpack does not know into tagged lists and raw buffers."""

import datetime
import decimal
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import msgpack

from hermes_kernel.codec.errors import cannot_encode
from hermes_kernel.values import Media

MAX_VALUES = 10_000_000
"""The most Python values that one encoding may hold outside its buffers.

A limit on bytes is not enough, since an empty list takes one byte to send and seventy to hold.
"""
ALIGNMENT = 64
"""Each buffer starts at a multiple of this many bytes, so that an array can use it in place."""

Buffer = bytes | memoryview
Converter = Callable[[Any, "Encoder"], Any]
"""Returns the tagged list for a value of one library, or None for any other value."""
Redact = Callable[[Any], Any]
"""Returns a copy of a JSON value with its texts changed, and leaves any other value as it is."""


def tagged(kind: str, *fields: Any) -> list[Any]:
    """Return the list that stands for a value: a tag that names its kind, and then its fields."""
    return [msgpack.ExtType(0, kind.encode()), *fields]


class Encoder:
    """Converts values for msgpack, and collects the buffers of one encoding."""

    def __init__(self, converters: Sequence[Converter], redact: Redact | None) -> None:
        self.redact = redact
        self.buffers: list[Buffer] = []
        self.size = 0
        self._converters = converters

    def add_buffer(self, data: Any) -> list[Any]:
        """Add bytes without copying them, and return a tagged list that says where they are."""
        view = memoryview(data).cast("B")
        reference = tagged("buffer", self.size, len(view))
        padding = bytes(-len(view) % ALIGNMENT)
        self.buffers += [view, padding]
        self.size += len(view) + len(padding)
        return reference

    def redacted(self, value: Any) -> Any:
        """Return a value with `redact` applied to the texts and bytes that msgpack will meet."""
        if self.redact is None:
            return value
        if type(value) is str:
            return self.redact(value)
        if type(value) is bytes:
            text: str = self.redact(value.decode(errors="surrogateescape"))
            return text.encode(errors="surrogateescape")
        if type(value) is list:
            return [self.redacted(item) for item in value]
        if type(value) is dict:
            # A text is redacted together with its key, which may say that it is a secret.
            pairs = (
                self.redact({key: item}).popitem()
                if type(key) is type(item) is str
                else (self.redacted(key), self.redacted(item))
                for key, item in value.items()
            )
            return dict(pairs)
        return value

    def convert(self, value: Any) -> Any:
        """Convert a value whose type is not exactly one of msgpack's. Raises UnsupportedValue."""
        return self.redacted(self._convert(value))

    def _convert(self, value: Any) -> Any:
        kind = type(value)
        if kind is int:
            return tagged("integer", value.to_bytes(value.bit_length() // 8 + 1, signed=True))
        if kind is tuple:
            return tagged("tuple", list(value))
        if isinstance(value, dict):
            return dict(value)
        if kind in (datetime.date, datetime.time):
            return tagged(kind.__name__, value.isoformat())
        if kind is datetime.datetime:
            return tagged("datetime", value.isoformat(), getattr(value.tzinfo, "key", None))
        if kind is datetime.timedelta:
            return tagged("timedelta", value.days, value.seconds, value.microseconds)
        if kind is decimal.Decimal:
            return tagged("decimal", str(value))
        if isinstance(value, uuid.UUID):  # Some database drivers have a subclass of their own.
            return tagged("uuid", value.bytes)
        if kind is Media:
            return tagged("media", value.data, value.mime_type, value.uri)
        for converter in self._converters:
            converted = converter(value, self)
            if converted is not None:
                return converted
        module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
        raise cannot_encode(f"a value of the type {module}{kind.__qualname__}")
