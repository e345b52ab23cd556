"""Encodes and decodes the Arrow arrays that a pandas column may hold.

An array is written level by level, as offsets, masks and plain values. The receiver builds each
level with a fixed constructor and validates it, so it allocates only for data that it was sent.
"""

from collections.abc import Callable
from typing import Any

import numpy
import pyarrow
from pyarrow import types

from hermes_kernel.codec.encoder import Encoder, tagged
from hermes_kernel.codec.errors import cannot_encode

_MAX_GAP_WIDTH = 64
_TYPES: dict[str, Callable[..., Any]] = {
    "named": pyarrow.type_for_alias,
    "timestamp": pyarrow.timestamp,
    "binary": pyarrow.binary,
    "decimal128": pyarrow.decimal128,
    "decimal256": pyarrow.decimal256,
}


def convert(array: Any, encoder: Encoder) -> Any:
    """Return the tagged list for an array. Raises UnsupportedValue."""
    if isinstance(array, pyarrow.ChunkedArray):
        chunks = array.chunks or [array.combine_chunks()]
        return tagged("arrow column", [convert(chunk, encoder) for chunk in chunks])
    kind = array.type
    is_missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    if types.is_dictionary(kind):
        indices, values = convert(array.indices, encoder), convert(array.dictionary, encoder)
        return tagged("arrow dictionary", indices, values, kind.ordered)
    if types.is_struct(kind):
        fields = [_field(kind[n], array.field(n), encoder) for n in range(kind.num_fields)]
        return tagged("arrow struct", fields, is_missing)
    if types.is_fixed_size_list(kind):
        size = kind.list_size
        values = array.values.slice(array.offset * size, len(array) * size)
        return tagged("arrow rows", _field(kind.value_field, values, encoder), size, is_missing)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        ends = array.offsets.to_numpy() if len(array) else numpy.zeros(1, "i4")
        values = array.values.slice(ends[0], ends[-1] - ends[0])
        form = "map" if types.is_map(kind) else "list" if types.is_list(kind) else "large"
        field = _field(kind.field(0), values, encoder)
        return tagged("arrow lists", form, field, ends - ends[0], is_missing)
    if getattr(kind, "extension_name", None) in ("arrow.uuid", "arrow.json"):
        return tagged("arrow extension", kind.extension_name, convert(array.storage, encoder))
    description = _description(kind)
    if not (types.is_decimal(kind) or types.is_primitive(kind)) or kind in ("bool", "null"):
        return tagged("arrow items", array.to_pylist(), description)
    width = kind.byte_width
    data = memoryview(array.buffers()[1] or b"")[array.offset * width :][: len(array) * width]
    return tagged("arrow numbers", encoder.add_buffer(data), is_missing, description)


def _field(field: Any, values: Any, encoder: Encoder) -> list[Any]:
    return [field.name, field.nullable, convert(values, encoder)]


def _description(kind: Any) -> list[Any]:
    """Return a key of `_TYPES` and the arguments that give this type."""
    if types.is_timestamp(kind):
        return ["timestamp", kind.unit, kind.tz]
    if types.is_decimal128(kind) or types.is_decimal256(kind):
        return [f"decimal{kind.bit_width}", kind.precision, kind.scale]
    if types.is_fixed_size_binary(kind):
        return ["binary", kind.byte_width]
    try:
        pyarrow.type_for_alias(str(kind))
    except ValueError:
        raise cannot_encode(f"a column that holds the Arrow type {kind}") from None
    return ["named", str(kind)]


def _type(description: list[Any]) -> Any:
    return _TYPES[description[0]](*description[1:])


def _expect(kind: type, value: Any) -> Any:
    # Arrow and NumPy would expand anything else, and a range of any length takes a few bytes.
    if not isinstance(value, kind):
        raise TypeError(f"a part of a column is not of the type {kind.__name__}")
    return value


def _with_values(name: str, is_nullable: bool, values: Any) -> tuple[Any, Any]:
    return pyarrow.field(name, _expect(pyarrow.Array, values).type, is_nullable), values


def _items(items: list[Any], description: list[Any]) -> Any:
    kind = _type(description)
    # A missing item takes one byte to send, and the type's whole width to hold.
    if types.is_fixed_size_binary(kind) and kind.byte_width > _MAX_GAP_WIDTH and None in items:
        raise ValueError(f"a column of over {_MAX_GAP_WIDTH} bytes an item has missing items")
    return pyarrow.array(_expect(list, items), kind)


def _numbers(data: memoryview, is_missing: Any, description: list[Any]) -> Any:
    kind = _type(description)
    length = len(data) // kind.byte_width
    present = _present(is_missing, length)
    return pyarrow.Array.from_buffers(kind, length, [present, pyarrow.py_buffer(data)])


def _present(is_missing: Any, length: int) -> Any:
    """Return the bitmap of the items that are not missing."""
    if is_missing is None:
        return None
    if _expect(numpy.ndarray, is_missing).shape != (length,):
        raise ValueError("a mask does not fit its column")
    return pyarrow.py_buffer(numpy.packbits(~is_missing, bitorder="little"))


def _nested(kind: Any, length: int, is_missing: Any, children: list[Any], *more: Any) -> Any:
    buffers = [_present(is_missing, length), *map(pyarrow.py_buffer, more)]
    return pyarrow.Array.from_buffers(kind, length, buffers, children=children)


def _struct(described: list[Any], is_missing: Any) -> Any:
    fields, children = zip(*(_with_values(*each) for each in described), strict=True)
    return _nested(pyarrow.struct(fields), len(children[0]), is_missing, list(children))


def _rows(described: list[Any], size: int, is_missing: Any) -> Any:
    field, values = _with_values(*described)
    return _nested(pyarrow.list_(field, size), len(values) // size, is_missing, [values])


def _lists(form: str, described: list[Any], ends: Any, is_missing: Any) -> Any:
    field, values = _with_values(*described)
    if form == "map":
        kind = pyarrow.map_(*field.type)
        if values.null_count or values.field(0).null_count:
            raise ValueError("a map lacks a key")  # Arrow would abort the process.
    else:
        kind = pyarrow.list_(field) if form == "list" else pyarrow.large_list(field)
    ends = numpy.ascontiguousarray(_expect(numpy.ndarray, ends), "i8" if form == "large" else "i4")
    return _nested(kind, len(ends) - 1, is_missing, [values], ends)


def _extension(name: str, storage: Any) -> Any:
    kind = pyarrow.uuid() if name == "arrow.uuid" else pyarrow.json_(storage.type)
    return pyarrow.ExtensionArray.from_storage(kind, _expect(pyarrow.Array, storage))


def _dictionary(indices: Any, values: Any, is_ordered: bool) -> Any:
    indices, values = _expect(pyarrow.Array, indices), _expect(pyarrow.Array, values)
    return pyarrow.DictionaryArray.from_arrays(indices, values, ordered=is_ordered)


def _column(chunks: list[Any]) -> Any:
    return pyarrow.chunked_array([_expect(pyarrow.Array, chunk) for chunk in chunks])


_BUILDERS: dict[str, Callable[..., Any]] = {
    "arrow column": _column,
    "arrow items": _items,
    "arrow numbers": _numbers,
    "arrow struct": _struct,
    "arrow rows": _rows,
    "arrow lists": _lists,
    "arrow extension": _extension,
    "arrow dictionary": _dictionary,
}


def decode(kind: str, *fields: Any) -> Any:
    """Return the array that a tagged list stands for, once Arrow has found it sound."""
    array = _BUILDERS[kind](*fields)
    array.validate(full=True)
    return array
