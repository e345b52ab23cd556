"""Turns what a registered function returns into the result that a cell receives.

A value that has a JSON form, such as a date or a model, takes that form, as the tool's output
schema says. Bytes, NaN, infinities, images and the values of NumPy and pandas have none. A result
that holds any of them is encoded as `inputs` are.
"""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import date, timedelta
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from hermes_host.config.models import CodeExecution
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.records import Image
from hermes_host.tools.tool import Answer
from hermes_kernel.codec.errors import UnsupportedValue
from hermes_kernel.codec.variables import encode_result
from hermes_kernel.values import Media

_SCALARS = frozenset({str, int, bool, type(None)})
_UNWRITTEN = "\0hermes: no JSON form\0"
_WINDOW = 1024 * 1024
_OVERLAP = 1024


class Recipient(NamedTuple):
    """What decides how a value is encoded for the kernel that made a call."""

    redactor: Redactor
    settings: Callable[[], CodeExecution]
    on_redacted: Callable[[], None]


recipient: ContextVar[Recipient | None] = ContextVar("hermes_recipient", default=None)
"""It is None for a `connect()` block, which reads only JSON."""


async def answer_with(value: Any) -> Answer:
    """Return the answer that carries a function's value. Raises whatever converting it raises."""
    kernel = recipient.get()
    converter = _Converter(keeps_nan=kernel is not None)
    plain = converter.convert(value)
    if converter.beyond_json is None:
        return Answer({"content": [], "structuredContent": {"result": plain}, "isError": False})
    if kernel is None:
        kind = converter.beyond_json.__name__
        raise UnsupportedValue(f"a connect() block takes only JSON, which has no {kind}")
    max_size = kernel.settings().max_value_size
    data, was_redacted = await run_cpu_bound(_encode, plain, max_size, kernel.redactor)
    if was_redacted:
        kernel.on_redacted()
    return Answer({"content": []}, encoded=data)


def _encode(value: Any, max_size: int, redactor: Redactor) -> tuple[bytes, bool]:
    """Return the encoding without the host's secrets, and whether the value held one."""
    data = encode_result(value, max_size)
    # NumPy stores four bytes for each character, so the zeros between them are left out.
    windows = (data[at : at + _WINDOW + _OVERLAP] for at in range(0, len(data), _WINDOW))
    if not any(redactor.finds_any(window.translate(None, b"\0")) for window in windows):
        return data, False
    safe = encode_result(value, max_size, redactor.value)
    return safe, safe != data


class _Converter:
    """Gives each part of a value its JSON form, but for the parts that have none."""

    def __init__(self, *, keeps_nan: bool) -> None:
        self.beyond_json: type | None = None
        """The type of a part that was kept as it is, if there was one."""
        self._keeps_nan = keeps_nan

    def convert(self, value: Any) -> Any:
        kind: type = type(value)
        if kind in _SCALARS:
            return value
        if isinstance(value, float):
            if math.isfinite(value):
                return float(value)
            return self._keep(float(value)) if self._keeps_nan else None
        if isinstance(value, dict):
            return {
                _json_key(key): item if type(item) in _SCALARS else self.convert(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple | set | frozenset | deque | Iterator):
            return [item if type(item) in _SCALARS else self.convert(item) for item in value]
        if isinstance(value, bytes | bytearray | memoryview):
            return self._keep(bytes(value))
        if isinstance(value, Image):
            return self._keep(Media(value.data, value.mime_type))
        if _needs_the_codec(kind):
            return self._keep(value)
        if hasattr(kind, "__pydantic_serializer__"):
            return self._model(value)
        if dataclasses.is_dataclass(kind):
            return self.convert({f.name: getattr(value, f.name) for f in dataclasses.fields(kind)})
        return to_jsonable_python(value, inf_nan_mode="null")

    def _keep(self, value: Any) -> Any:
        self.beyond_json = type(value)
        return value

    def _model(self, model: Any) -> Any:
        """Return a model's own JSON form, with the parts that this form spoils put back."""
        python = model.__pydantic_serializer__.to_python(model, by_alias=True, warnings=False)
        try:
            written = to_jsonable_python(model, fallback=lambda _: _UNWRITTEN)
        except UnicodeDecodeError:  # By default a model writes bytes as text.
            return self.convert(python)
        return self._restored(written, python)

    def _restored(self, written: Any, python: Any) -> Any:
        if isinstance(written, dict):
            items = python.items() if isinstance(python, dict) else ()
            twins = {_json_key(key): item for key, item in items}
            return {key: self._restored(item, twins.get(key)) for key, item in written.items()}
        if isinstance(written, list):
            is_twin = isinstance(python, list | tuple | deque) and len(python) == len(written)
            return list(map(self._restored, written, python if is_twin else repeat(None)))
        if written == _UNWRITTEN:
            if python is None:
                raise UnsupportedValue("a field of a model has no JSON form")
            return self.convert(python)
        is_nan = written is None and isinstance(python, float) and not math.isfinite(python)
        is_bytes = isinstance(python, bytes) and written == python.decode(errors="replace")
        return self.convert(python if is_nan or is_bytes else written)


def _json_key(key: Any) -> str:
    if type(key) is str:
        return key
    is_numpy = type(key).__module__ == "numpy"
    [text] = to_jsonable_python({key.item() if is_numpy else key: None})
    return str(text)


@lru_cache(maxsize=256)
def _needs_the_codec(kind: type) -> bool:
    """Return whether this is an image's type, or one of NumPy or pandas that has no JSON form."""
    if issubclass(kind, str | date | timedelta):
        return kind.__name__ == "NaTType"
    libraries = {each.__module__.partition(".")[0] for each in kind.__mro__}
    return kind is Media or bool(libraries & {"numpy", "pandas", "PIL"})
