"""Encodes variables as bytes, and decodes them.

An encoding has three parts: the length of a msgpack body, that body, and then raw buffers, so that
an array is copied only as bytes. A value that msgpack lacks is written as a tagged list, whose
first item is an extension value that names its kind.
"""

import datetime
import decimal
import mmap
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgpack

from hermes_kernel.codec.encoder import ALIGNMENT, MAX_VALUES, Buffer, Encoder, Redact, tagged
from hermes_kernel.codec.errors import UnsupportedValue, cannot_encode
from hermes_kernel.values import Media

_LENGTH_BYTES = 8
_CHUNK_BYTES = 1024 * 1024
_INLINE_BYTES = 4096
_MAX_DECIMAL_LENGTH = 1000
# Keys of other types could be chosen so that their hashes collide, which takes quadratic time.
_KEYS = frozenset({str, bytes, float, bool, type(None), datetime.date, datetime.datetime})


@dataclass(frozen=True)
class Encoded:
    """Variables in encoded form, ready to be sent."""

    names: tuple[str, ...]
    parts: tuple[Buffer, ...]
    """The encoding, in order. Some parts are views of the values' own memory, and not copies."""
    size: int

    def chunks(self) -> Iterator[Buffer]:
        """Yield the encoding in chunks to send, joining small parts and splitting large ones."""
        small = bytearray()
        for part in (memoryview(each) for each in self.parts):
            if small and len(small) + len(part) > _CHUNK_BYTES // 4:
                yield bytes(small)
                small.clear()
            if len(part) > _CHUNK_BYTES // 4:
                yield from (
                    part[at : at + _CHUNK_BYTES] for at in range(0, len(part), _CHUNK_BYTES)
                )
            else:
                small += part
        if small:
            yield bytes(small)


def encode(variables: Mapping[str, Any], max_size: int, redact: Redact | None = None) -> Encoded:
    """Encode variables, given by name, in at most `max_size` bytes. Raises UnsupportedValue."""
    encoder, packed = Encoder([_convert_numpy, _convert_pandas, _convert_image], redact), []
    packer = msgpack.Packer(
        default=encoder.convert, strict_types=True, unicode_errors="surrogatepass"
    )
    for name, value in variables.items():
        try:
            value = encoder.redacted(value)
            if type(value) is bytes and len(value) > _INLINE_BYTES:
                value = tagged("bytes", encoder.add_buffer(value))
            packed += [packer.pack(name), packer.pack(value)]
        except UnsupportedValue as error:
            raise UnsupportedValue(f"in {name!r}, {error}") from None
        except (ValueError, RecursionError) as error:
            raise UnsupportedValue(
                f"{name!r} is nested too deeply or holds itself ({error})"
            ) from None
    body = [packer.pack_map_header(len(variables)), *packed]
    length = sum(map(len, body))
    padding = bytes(-(_LENGTH_BYTES + length) % ALIGNMENT)
    size = _LENGTH_BYTES + length + len(padding) + encoder.size
    if size > max_size:
        raise UnsupportedValue(
            f"it takes {size:,} bytes, and code_execution.max_value_size is {max_size:,}. "
            "Raise that, or use a file in the workspace"
        )
    parts = (length.to_bytes(_LENGTH_BYTES), *body, padding, *encoder.buffers)
    return Encoded(tuple(variables), parts, size)


def encode_result(value: Any, max_size: int, redact: Redact | None = None) -> bytes:
    """Encode a tool's value in one piece, for a reply. Raises UnsupportedValue."""
    return b"".join(encode({"result": value}, max_size, redact).parts)


def decode_result(data: bytes) -> Any:
    """Return the value that `encode_result` encoded. Raises UnsupportedValue."""
    return decode(memoryview(bytearray(data))).get("result")  # The copy makes arrays writable.


def _convert_numpy(value: Any, encoder: Encoder) -> Any:
    # NumPy and pandas are optional and slow to import, so use them only if they are loaded.
    if "numpy" not in sys.modules:
        return None
    from hermes_kernel.codec import arrays

    return arrays.convert(value, encoder)


def _convert_pandas(value: Any, encoder: Encoder) -> Any:
    if "pandas" not in sys.modules:
        return None
    from hermes_kernel.codec import frames

    return frames.convert(value, encoder)


def _convert_image(value: Any, encoder: Encoder) -> Any:
    if "PIL.Image" not in sys.modules:
        return None
    from hermes_kernel.codec import images

    return images.convert(value, encoder)


def allocate(size: int) -> memoryview:
    """Return memory to receive an encoding in.

    Unlike a bytearray, it is aligned, and no time is spent on filling it with zeros.
    """
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    # Ask for huge pages, as NumPy does. Mapping small ones takes longer than copying the data.
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def decode(data: memoryview) -> dict[str, Any]:
    """Return the variables of an encoding, by name. Arrays keep using the memory of `data`.

    Whatever `data` holds, the only error that this raises is UnsupportedValue.
    """
    end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
    decoder = _Decoder(data[end + -end % ALIGNMENT :])
    try:
        variables = msgpack.unpackb(
            data[_LENGTH_BYTES:end],
            list_hook=decoder.list,
            object_pairs_hook=decoder.dict,
            strict_map_key=False,
            unicode_errors="surrogatepass",
            max_array_len=MAX_VALUES,
            max_map_len=MAX_VALUES // 2,
        )
        return dict(variables.items())
    except UnsupportedValue:
        raise
    except ImportError as error:
        raise UnsupportedValue(
            f"the receiving side needs the package {error.name} for it"
        ) from None
    except Exception as error:
        raise UnsupportedValue(
            f"it could not be rebuilt ({type(error).__name__}: {error})"
        ) from None


class _Decoder:
    """The hooks that msgpack calls for each list and dict of one encoding."""

    def __init__(self, buffers: memoryview) -> None:
        self._buffers = buffers
        self._bytes_used = 0
        self._values = 0

    def list(self, items: list[Any]) -> Any:
        self._count(len(items))
        if not items or type(items[0]) is not msgpack.ExtType:
            return items
        kind = items[0].data.decode()
        decoder = self._buffer if kind == "buffer" else _decoder_for(kind)
        return decoder(*items[1:])

    def dict(self, pairs: Any) -> dict[Any, Any]:
        self._count(2 * len(pairs))
        for key, _ in pairs:
            kind = type(key)
            is_small = kind is int and key.bit_length() <= 64
            if not (kind in _KEYS or is_small or kind.__module__.startswith(("numpy", "pandas"))):
                raise cannot_encode(f"a dict with a key of the type {kind.__name__}")
        return dict(pairs)

    def _buffer(self, start: int, size: int) -> memoryview:
        # Count the total, or one buffer could be referred to, and copied, any number of times.
        self._bytes_used += size
        if min(start, size) < 0 or max(start + size, self._bytes_used) > len(self._buffers):
            raise ValueError("a buffer lies outside the data")
        return self._buffers[start : start + size]

    def _count(self, values: int) -> None:
        self._values += values or 1
        if self._values > MAX_VALUES:
            raise UnsupportedValue(
                f"it holds over {MAX_VALUES:,} Python values. Use an array or a file"
            )


def _decoder_for(kind: str) -> Callable[..., Any]:
    """Return the function that rebuilds a kind of value. A library loads only if it is needed."""
    if kind in _DECODERS:
        return _DECODERS[kind]
    if kind == "image":
        from hermes_kernel.codec import images

        return images.decode
    if kind.startswith("arrow "):
        from hermes_kernel.codec import arrow

        return partial(arrow.decode, kind)
    from hermes_kernel.codec import arrays

    if kind in arrays.DECODERS:
        return arrays.DECODERS[kind]
    from hermes_kernel.codec import frames

    return frames.DECODERS[kind]


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    from zoneinfo import ZoneInfo

    moment = datetime.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(ZoneInfo(zone))


_DECODERS: dict[str, Callable[..., Any]] = {
    "integer": lambda data: int.from_bytes(data, signed=True),
    "tuple": tuple,
    "bytes": memoryview.tobytes,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": _datetime,
    "timedelta": datetime.timedelta,
    "decimal": lambda text: decimal.Decimal(text if len(text) <= _MAX_DECIMAL_LENGTH else ""),
    "uuid": lambda data: uuid.UUID(bytes=data),
    "media": lambda data, kind, uri: Media(bytes(memoryview(data)), str(kind), uri),
}
