"""Corrects dill where it would harm a file or restore something that does not work.

Stored snapshots call the functions here by name, so they must keep their names and their module.
"""

import abc
import enum
import importlib
import io
import pickle
import struct
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import IO, Any

import dill

from hermes_kernel.stub import Stub

_PROTOCOL = 4
_SHORT = 256
_STREAMS = ("stdin", "stdout", "stderr")
_ABC_DATA = type(vars(abc.ABC)["_abc_impl"])
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}


class _TooLarge(Exception):
    pass


class Capped:
    """A file that raises an error rather than grow past `limit` bytes."""

    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file = file
        self._limit = limit

    def write(self, data: bytes) -> int:
        if self._file.tell() + len(data) > self._limit:
            raise _TooLarge("it does not fit in code_execution.snapshots.max_size")
        return self._file.write(data)


class Pickler(dill.Pickler):  # type: ignore[misc]
    """Pickles variables one after another with a shared memo, so that each can fail alone."""

    def __init__(self, file: Capped) -> None:
        super().__init__(file, _PROTOCOL, byref=False, recurse=False)
        self.count = 0
        self.filenames: set[str] = set()
        self.shared_arrays: set[int] = set()
        self._in_two_steps = False

    def memoize(self, value: object) -> None:
        # Entries are numbered explicitly. Implicit numbers would shift if one pickle failed to
        # load.
        self.write(pickle.LONG_BINPUT + struct.pack("<I", self.count))
        self.memo[id(value)] = self.count, value
        self.count += 1

    def dump_variable(self, value: object, rewind: Callable[[], object]) -> None:
        """Pickle one variable. `rewind` discards what a failed attempt has written.

        dill gives up on a class that is reached again from its own body, as pydantic's are. The
        second attempt therefore makes each class empty and then fills it.
        """
        try:
            self._dump_alone(value)
        except dill.PicklingWarning:
            rewind()
            self._in_two_steps = True
            self._dump_alone(value)
        finally:
            self._in_two_steps = False

    def _dump_alone(self, value: object) -> None:
        """Pickle a value, and leave in the memo only what a later variable must share with it."""
        known = len(self.memo)
        failed = True
        try:
            self.dump(value)
            failed = False
        finally:
            for key in list(islice(reversed(self.memo), len(self.memo) - known)):
                if failed or _needs_no_sharing(self.memo[key][1]):
                    del self.memo[key]
            self.framer.current_frame = None
            self._postproc.clear()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:
            self.filenames.add(value.co_filename)
        elif issubclass(kind, ModuleType) and sys.modules.get(name := value.__name__) is value:
            return importlib.import_module, (name,)
        elif issubclass(kind, io.IOBase) and kind not in (io.BytesIO, io.StringIO):
            return _reduce_file(value)
        elif issubclass(kind, threading.Thread | subprocess.Popen):
            raise TypeError(f"a {kind.__name__} belongs to the process that started it")
        elif issubclass(kind, enum.EnumMeta) and value.__module__ == "__main__":
            return _reduce_enum(value)
        elif self._in_two_steps and issubclass(kind, type) and value.__module__ == "__main__":
            return _reduce_class(value)
        elif kind is MethodType and _is_method_of_a_stub(value):
            # dill would save the method's signature, whose generated types do not load.
            return getattr, (value.__self__, value.__name__)
        elif kind is _ABC_DATA:  # From 3.14 a class's annotations hold its whole namespace.
            return type(None), ()
        elif self.shared_arrays and _is_array(value) and id(value.base) in self.shared_arrays:
            offset = value.ctypes.data - value.base.ctypes.data
            return _view_of, (value.base, value.shape, value.dtype, offset, value.strides)
        elif issubclass(kind, BaseException) and _has_own_arguments(value):
            return _bare_exception, (kind, value.args), vars(value)
        elif kind in _LOCKS:  # dill's copy of an RLock can never be acquired.
            return _LOCKS[kind], ()
        return NotImplemented


def shared_arrays(values: Iterable[Any]) -> set[int]:
    """Return the ids of arrays whose memory several variables use, which NumPy would copy."""
    owners = (v if v.base is None else v.base for v in values if _is_array(v))
    fit = (o for o in owners if _is_array(o) and o.flags.forc and not o.dtype.hasobject)
    return {key for key, count in Counter(map(id, fit)).items() if count > 1}


def _is_array(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)


def _view_of(base: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return type(base)(shape, dtype, base, offset, strides)


def _is_method_of_a_stub(method: MethodType) -> bool:
    return type(method.__self__) is Stub and method.__module__ == Stub.__module__


def _has_own_arguments(error: BaseException) -> bool:
    """Whether its class, called with `args` as pickle would, may fail or give another message."""
    kind = type(error)
    is_stock = kind.__reduce__ is BaseException.__reduce__
    return is_stock and kind.__module__ == "__main__" and isinstance(kind.__init__, FunctionType)


def _bare_exception(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *args)


def _needs_no_sharing(value: Any) -> bool:
    """Whether a value can be pickled again wherever it occurs, without changing its meaning.

    Sharing such a value would make one variable fail to load because another did.
    """
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value) < _SHORT
    if kind is FunctionType or kind is BuiltinFunctionType or issubclass(kind, type):
        home = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
        return getattr(home, value.__name__, None) is value
    return kind is ModuleType and sys.modules.get(value.__name__) is value


def _reduce_file(file: Any) -> Any:
    """Reduce a standard stream or a closed file, and refuse an open one.

    dill would open the file again by name, which empties one that was opened for writing.
    """
    for name in _STREAMS:
        if file is getattr(sys, name):
            return getattr, (sys, name)
    if not file.closed:
        raise TypeError("it holds an open file")
    return _closed_file, ()


def _closed_file() -> io.StringIO:
    (file := io.StringIO()).close()
    return file


def _reduce_class(kind: Any) -> Any:
    """Reduce a class to an empty class and a body, so that the body can refer to the class."""
    own = vars(kind)
    shell = {key: own[key] for key in ("__module__", "__slots__", "__orig_bases__") if key in own}
    body = {
        key: item
        for key, item in own.items()
        if key != "_abc_impl" and not isinstance(item, GetSetDescriptorType | MemberDescriptorType)
    }
    return type(kind), (kind.__name__, kind.__bases__, shell), body, None, None, _fill_class


def _fill_class(kind: type, body: dict[str, Any]) -> None:
    for key, item in body.items():
        setattr(kind, key, item)


def _reduce_enum(kind: Any) -> Any:
    """Reduce an enum to its definition, since dill can only refer to one by name."""
    values = {name: member.value for name, member in kind.__members__.items()}
    stock = vars(_make_enum(kind.__name__, kind.__bases__, values))
    own = {key: item for key, item in vars(kind).items() if key not in stock or key == "__doc__"}
    own |= {k: v for k, v in vars(kind).items() if getattr(v, "__module__", "") == "__main__"}
    extras = {
        name: {key: item for key, item in vars(member).items() if not key.endswith("_")}
        for name, member in kind.__members__.items()
    }
    state = {key: item for key, item in own.items() if key not in values}, extras
    return _make_enum, (kind.__name__, kind.__bases__, values), state, None, None, _fill_enum


def _make_enum(name: str, bases: tuple[type, ...], values: dict[str, Any]) -> Any:
    maker: Any = type(bases[-1])
    body = maker.__prepare__(name, bases)
    for key, value in {"__module__": "__main__", **values}.items():
        body[key] = value
    return maker(name, bases, body)


def _fill_enum(kind: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    _fill_class(kind, state[0])
    for name, attributes in state[1].items():
        vars(kind[name]).update(attributes)
