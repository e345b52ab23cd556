"""Encodes and decodes pandas' frames, series and indexes.

A frame is written column by column, so that neither side needs Arrow.
"""

import datetime
import zoneinfo
from collections.abc import Callable
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy
import pandas

from hermes_kernel.codec.encoder import MAX_VALUES, Encoder, tagged
from hermes_kernel.codec.errors import cannot_encode

_MASKED = (pandas.arrays.IntegerArray, pandas.arrays.FloatingArray, pandas.arrays.BooleanArray)


def convert(value: Any, encoder: Encoder) -> Any:
    """Return the tagged list for a pandas value, or None for any other value."""
    if isinstance(value, pandas.DataFrame):
        columns = [_column(column.array, encoder) for _, column in value.items()]
        return tagged("frame", columns, value.columns, value.index, value.attrs)
    if isinstance(value, pandas.Series):
        return tagged("series", _column(value.array, encoder), value.index, value.name)
    if isinstance(value, pandas.RangeIndex):
        return tagged("range", value.start, value.stop, value.step, value.name)
    if isinstance(value, pandas.MultiIndex):
        return tagged("levels", list(value.levels), list(value.codes), list(value.names))
    if isinstance(value, pandas.Index):
        is_timed = isinstance(value, pandas.DatetimeIndex | pandas.TimedeltaIndex)
        frequency = value.freqstr if is_timed else None
        return tagged("index", _column(value.array, encoder), value.name, frequency)
    if value is pandas.NA or value is pandas.NaT:
        return tagged("missing", value is pandas.NA)
    if isinstance(value, pandas.Timestamp | pandas.Timedelta | pandas.Period | pandas.Interval):
        return tagged("first", _column(pandas.array([value]), encoder))
    return None


def _column(values: Any, encoder: Encoder) -> Any:
    dtype = values.dtype
    if isinstance(dtype, pandas.StringDtype):
        has_nan = dtype.na_value is not pandas.NA
        if dtype.storage == "python":
            return tagged("texts", values.to_numpy(object, na_value=None), has_nan)
        if encoder.redact:
            texts = values.to_numpy(object, na_value=None).tolist()
            if (changed := encoder.redacted(texts)) != texts:
                values = pandas.array(changed, dtype)
        return tagged("chunked texts", _arrow_texts(values, encoder), has_nan)
    if isinstance(dtype, pandas.CategoricalDtype):
        return tagged("categories", values.codes, dtype.categories, dtype.ordered)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        zone = getattr(dtype.tz, "key", None) or getattr(dtype.tz, "zone", None)
        zone = zone or dtype.tz.utcoffset(None)
        if zone is None:
            raise cannot_encode(f"a column in the time zone {dtype.tz}")
        return tagged("zoned", values.tz_convert(None).to_numpy(), zone)
    if isinstance(dtype, pandas.PeriodDtype):
        return tagged("periods", values.asi8, str(dtype))
    if isinstance(dtype, pandas.IntervalDtype):
        return tagged("intervals", values.left, values.right, values.closed)
    if isinstance(values, _MASKED):
        filled = values.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return tagged("masked", filled, values.isna())
    if isinstance(dtype, pandas.ArrowDtype):
        from hermes_kernel.codec import arrow

        return tagged("arrow", arrow.convert(values.__arrow_array__(), encoder))
    dtype = getattr(dtype, "numpy_dtype", dtype)
    if not isinstance(dtype, numpy.dtype):
        raise cannot_encode(f"a column of the type {dtype}")
    return numpy.asarray(values)


def _arrow_texts(values: Any, encoder: Encoder) -> list[Any]:
    """Return, for each Arrow chunk, its offsets, its UTF-8 and a mask of its missing items."""
    import pyarrow

    chunks = []
    for chunk in pyarrow.chunked_array(values.__arrow_array__()).cast("large_string").chunks:
        _, offsets, data = chunk.buffers()
        if len(chunk):
            ends = numpy.frombuffer(offsets, "int64")[chunk.offset :][: len(chunk) + 1]
            text = encoder.add_buffer(memoryview(data or b"")[ends[0] : ends[-1]])
            is_missing = (
                chunk.is_null().to_numpy(zero_copy_only=False) if chunk.null_count else None
            )
            chunks.append([ends - ends[0] if ends[0] else ends, text, is_missing])
    return chunks


def _text_type(has_nan: bool) -> Any:
    """Return the dtype for text. Before pandas 3, text that uses NaN has the object dtype."""
    return pandas.api.types.pandas_dtype("str" if has_nan else "string")


def _texts(items: Any, has_nan: bool) -> Any:
    if not isinstance(_text_type(has_nan), pandas.StringDtype):
        return items
    return pandas.array(items, pandas.StringDtype("python", *[numpy.nan] * bool(has_nan)))


def _from_arrow_texts(chunks: list[Any], has_nan: bool) -> Any:
    kind = _text_type(has_nan)
    if find_spec("pyarrow") and isinstance(kind, pandas.StringDtype):
        import pyarrow

        arrays = []
        for ends, text, is_missing in chunks:
            present = None if is_missing is None else numpy.packbits(~is_missing, bitorder="little")
            buffers = [b if b is None else pyarrow.py_buffer(b) for b in (present, ends, text)]
            arrays.append(
                pyarrow.Array.from_buffers(pyarrow.large_string(), len(ends) - 1, buffers)
            )
            arrays[-1].validate(full=True)
        return kind.__from_arrow__(pyarrow.chunked_array(arrays, pyarrow.large_string()))
    items: list[str | None] = []
    for ends, text, is_missing in chunks:
        if ends[0] < 0 or (numpy.diff(ends) < 0).any():
            raise ValueError("texts overlap")
        found = [str(text[start:end], "utf-8") for start, end in pairwise(ends.tolist())]
        missing = [False] * len(found) if is_missing is None else is_missing.tolist()
        items += (None if gap else each for each, gap in zip(found, missing, strict=True))
    return _texts(numpy.array(items, dtype=object), has_nan)


def _series(values: Any, index: Any, name: Any = None) -> Any:
    # pandas would repeat a scalar for each row, so a few bytes could fill all memory.
    if not isinstance(values, numpy.ndarray | pandas.api.extensions.ExtensionArray):
        raise TypeError("a column is not an array")
    if values.shape != (len(index),):
        raise ValueError("a column does not fit its index")
    return pandas.Series(values, index, values.dtype, name, copy=False)


def _frame(columns: list[Any], names: Any, index: Any, attrs: dict[Any, Any]) -> Any:
    rows = pandas.RangeIndex(len(index))
    series = {number: _series(values, rows) for number, values in enumerate(columns)}
    frame = pandas.DataFrame(series, rows, copy=False)
    frame.columns, frame.index, frame.attrs = names, index, attrs
    return frame


def _range(start: int, stop: int, step: int, name: Any) -> Any:
    if len(range(start, stop, step)) > 100 * MAX_VALUES:
        raise ValueError("an index is too long")
    return pandas.RangeIndex(start, stop, step, name=name)


def _index(values: Any, name: Any, frequency: str | None) -> Any:
    index = pandas.Index(values, values.dtype, name=name, copy=False, tupleize_cols=False)
    try:
        return type(index)(index, freq=frequency) if frequency else index
    except ValueError:  # The name does not describe every frequency, such as one with holidays.
        return index


def _zoned(moments: Any, zone: Any) -> Any:
    zone = zoneinfo.ZoneInfo(zone) if isinstance(zone, str) else datetime.timezone(zone)
    return pandas.array(moments, copy=False).tz_localize("UTC").tz_convert(zone)


def _masked(values: Any, is_missing: Any) -> Any:
    return _MASKED[{"i": 0, "u": 0, "f": 1, "b": 2}[values.dtype.kind]](values, is_missing)


DECODERS: dict[str, Callable[..., Any]] = {
    "frame": _frame,
    "series": _series,
    "range": _range,
    "levels": lambda levels, codes, names: pandas.MultiIndex(levels, codes, names=names),
    "index": _index,
    "missing": lambda is_na: pandas.NA if is_na else pandas.NaT,
    "first": lambda values: pandas.array(values)[0],
    "texts": _texts,
    "chunked texts": _from_arrow_texts,
    "arrow": pandas.arrays.ArrowExtensionArray,
    "categories": pandas.Categorical.from_codes,
    "zoned": _zoned,
    "periods": lambda counts, kind: pandas.arrays.PeriodArray(counts, pandas.PeriodDtype(kind)),
    "intervals": pandas.arrays.IntervalArray.from_arrays,
    "masked": _masked,
}
