"""Saves a kernel's variables to a file, and loads them into another kernel.

The file holds one pickle for each variable and then an index. The pickles share one memo, so shared
references stay shared; and each can fail alone, when it is saved or when it is loaded.
"""

import enum
import importlib
import io
import json
import linecache
import os
import pickle
import struct
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import IO, Any

import dill

from hermes_kernel import tracebacks

_PROTOCOL = 4
_INDEX_LENGTH = struct.Struct("<Q")
_SHORT = 256
_STREAMS = ("stdin", "stdout", "stderr")


class _TooLarge(Exception):
    pass


class _Capped:
    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file = file
        self._limit = limit

    def write(self, data: bytes) -> int:
        if self._file.tell() + len(data) > self._limit:
            raise _TooLarge("it does not fit in code_execution.snapshots.max_size")
        return self._file.write(data)


class _Pickler(dill.Pickler):  # type: ignore[misc]
    def __init__(self, file: _Capped) -> None:
        super().__init__(file, _PROTOCOL, byref=False, recurse=False)
        self.count = 0
        self.filenames: set[str] = set()

    def memoize(self, value: object) -> None:
        # Numbered outright. The usual implicit numbers would shift if one pickle failed to load.
        self.write(pickle.LONG_BINPUT + struct.pack("<I", self.count))
        self.memo[id(value)] = self.count, value
        self.count += 1

    def dump_alone(self, value: object) -> None:
        """Leaves in the memo only what a later variable must share with this one."""
        known, failed = len(self.memo), True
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
        return NotImplemented


def _needs_no_sharing(value: Any) -> bool:
    """Pickled again wherever it occurs, so that it ties no variable to another's fate."""
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value) < _SHORT
    if kind is FunctionType or kind is BuiltinFunctionType or issubclass(kind, type):
        home = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
        return getattr(home, value.__name__, None) is value
    return kind is ModuleType and sys.modules.get(value.__name__) is value


def _reduce_file(file: Any) -> Any:
    """dill would open it again by name, which empties a file that was opened for writing."""
    for name in _STREAMS:
        if file is getattr(sys, name):
            return getattr, (sys, name)
    if not file.closed:
        raise TypeError("it holds an open file")
    return _closed_file, ()


def _closed_file() -> io.StringIO:
    (file := io.StringIO()).close()
    return file


def _reduce_enum(kind: Any) -> Any:
    """dill can only refer to an enum by name."""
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
    for key, item in state[0].items():
        setattr(kind, key, item)
    for name, attributes in state[1].items():
        vars(kind[name]).update(attributes)


def save(shell: Any, path: str, max_size: int, first_path: list[str]) -> dict[str, Any]:
    """`skipped` says why each variable that was left out could not be saved."""
    variables = dict(_own_variables(shell))
    entries, skipped = [], {}
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file, warnings.catch_warnings():
        # Its warning that it falls back on a name means that the variable would not load.
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", dill.PicklingWarning)
        pickler = _Pickler(_Capped(file, max_size))
        for name, value in _small_first(variables):
            start, first = file.tell(), pickler.count
            try:
                pickler.dump_alone(value)
                entries.append((name, start, first, pickler.count))
            except OSError as error:
                if error.errno is not None and error.filename is None:
                    raise  # Our own disk.
                skipped[name] = _why(error)
            except (Exception, SystemExit) as error:
                skipped[name] = _why(error)
            if name in skipped:
                file.truncate(file.seek(start))
        index = {
            "entries": entries,
            "modules": _submodules(variables.values()),
            "sources": {name: linecache.getlines(name) for name in _cells(pickler.filenames)},
            "path": [entry for entry in map(str, sys.path) if entry not in first_path],
            "cwd": _working_folder(),
            "execution_count": shell.execution_count,
        }
        file.write((data := json.dumps(index).encode()) + _INDEX_LENGTH.pack(len(data)))
        return {"size": file.tell(), "skipped": skipped}


class _Unpickler(pickle._Unpickler):
    """The one in Python, since the memo of the one in C cannot be edited."""

    memo: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        return dill.Unpickler(io.BytesIO()).find_class(module, name)


def load(shell: Any, path: str) -> dict[str, Any]:
    skipped = {}
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        os.unlink(path)
        end = file.seek(-_INDEX_LENGTH.size, os.SEEK_END)
        (length,) = _INDEX_LENGTH.unpack(file.read())
        file.seek(end - length)
        index = json.loads(file.read(length))
        _restore_surroundings(shell, index)
        unpickler = _Unpickler(file)
        for name, start, first, last in index["entries"]:
            file.seek(start)
            try:
                shell.user_ns[name] = unpickler.load()
            except (Exception, SystemExit) as error:
                skipped[name] = _why(error)
                for number in range(first, last):  # No other variable may get a half-made part.
                    unpickler.memo.pop(number, None)
    return {"skipped": skipped}


def _restore_surroundings(shell: Any, index: dict[str, Any]) -> None:
    sys.path += [entry for entry in index["path"] if entry not in sys.path]
    with suppress(OSError):
        os.chdir(index["cwd"])
    shell.execution_count = index["execution_count"]
    for name, lines in index["sources"].items():
        linecache.cache[name] = sum(map(len, lines)), None, lines, name
    for name in index["modules"]:
        with suppress(Exception, SystemExit):
            importlib.import_module(name)


def _own_variables(shell: Any) -> Iterator[tuple[str, Any]]:
    hidden = shell.user_ns_hidden
    for name, value in list(shell.user_ns.items()):
        is_ipythons = hidden.get(name, hidden) is value or name == "_exit_code"
        if type(name) is str and not (is_ipythons or name[:2] == name[-2:] == "__"):
            yield name, value


def _small_first(variables: dict[str, Any]) -> list[tuple[str, Any]]:
    """So that one large value does not crowd out many. Otherwise in the order of definition."""

    def weight(item: tuple[str, Any]) -> int:
        with suppress(Exception):
            return sys.getsizeof(item[1]) // 2**20
        return 0

    return sorted(variables.items(), key=weight)


def _submodules(values: Any) -> list[str]:
    """`import xml.dom` binds only `xml`."""
    packages = tuple(f"{value.__name__}." for value in values if type(value) is ModuleType)
    return [name for name in list(sys.modules) if name.startswith(packages)]


def _cells(filenames: set[str]) -> list[str]:
    return [name for name in filenames if name.startswith(tracebacks.CELL_PREFIX)]


def _working_folder() -> str:
    with suppress(OSError):
        return os.getcwd()
    return "."


def _why(error: BaseException) -> str:
    message = tracebacks.message_of(error)
    if isinstance(error, pickle.UnpicklingError) and "Memo value not found" in message:
        return "it shares a part with another that was lost"
    return message[:200] or type(error).__name__
