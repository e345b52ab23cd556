"""Encodes and decodes NumPy's arrays and scalars."""

import math
from collections.abc import Callable
from typing import Any

import numpy

from hermes_kernel.codec.encoder import MAX_VALUES, Encoder, tagged
from hermes_kernel.codec.errors import cannot_encode


def convert(value: Any, encoder: Encoder) -> Any:
    """Return the tagged list for a NumPy value, or None for any other value."""
    if type(value) in (numpy.ndarray, numpy.memmap, numpy.recarray):
        return _convert_array(value, encoder)
    if isinstance(value, numpy.generic):
        return tagged("scalar", _convert_array(numpy.asarray(value), encoder))
    return None


def _convert_array(value: Any, encoder: Encoder) -> Any:
    dtype, shape = value.dtype, list(value.shape)
    if dtype.kind in "OT":
        return tagged("objects", value.ravel().tolist(), shape, dtype.kind)
    if dtype.hasobject:
        raise cannot_encode("a structured array that holds objects")
    if encoder.redact:
        value = _redacted(value, encoder)
        dtype = value.dtype
    is_column_major = value.ndim > 1 and value.flags.f_contiguous
    flat = numpy.ascontiguousarray(value.T if is_column_major else value).reshape(-1)
    data = encoder.add_buffer(flat.view(numpy.uint8) if flat.nbytes else b"")
    dtype_description = numpy.lib.format.dtype_to_descr(dtype)
    return tagged("array", data, dtype_description, shape, "F" if is_column_major else "C")


def _redacted(array: Any, encoder: Encoder) -> Any:
    """Return an array with its texts redacted. That may change the width of its items."""
    if names := array.dtype.names:
        fields = {name: array[name] for name in names}
        safe = {name: _redacted(field, encoder) for name, field in fields.items()}
        if all(safe[name] is fields[name] for name in names):
            return array
        layout = [(name, each.dtype, each.shape[array.ndim :]) for name, each in safe.items()]
        rows = numpy.empty(array.shape, layout)
        for name, field in safe.items():
            rows[name] = field
        return rows
    if array.dtype.kind in "SUV":
        texts = array.ravel().tolist()
        if (changed := encoder.redacted(texts)) != texts:
            return numpy.array(changed).reshape(array.shape)
    return array


def _array(data: memoryview, dtype_description: Any, shape: list[int], order: Any) -> Any:
    dtype = numpy.lib.format.descr_to_dtype(dtype_description)
    # NumPy would read the bytes of objects as pointers. Items of size zero need a limit of their
    # own, since any number of them fits an empty buffer.
    if dtype.hasobject or max(shape, default=0) > max(len(data), MAX_VALUES):
        raise ValueError("an array holds pointers or has too many items")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError("an array does not fit its buffer")
    return numpy.ndarray(shape, dtype, data, order=order)


def _objects(items: list[Any], shape: list[int], kind: str) -> Any:
    flat = numpy.fromiter(items, object, len(items))
    return (flat.astype("T") if kind == "T" else flat).reshape(shape)


DECODERS: dict[str, Callable[..., Any]] = {
    "array": _array,
    "objects": _objects,
    "scalar": lambda holder: holder[()],
}
