"""Saves a kernel's variables to a file, and loads them into another kernel.

The file holds one pickle for each variable and then an index. The pickles share one memo, so shared
references stay shared; and each can fail alone, when it is saved or when it is loaded.

Variables of built-in types are saved by the pickler in C, which is forty times as fast as dill.
They come first in a snapshot, and none can fail to load, so the memo's numbers may be implicit.
"""

import collections
import datetime
import decimal
import importlib
import io
import json
import linecache
import os
import pickle
import struct
import sys
import uuid
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import ModuleType
from typing import IO, Any

import dill

from hermes_kernel.execution import tracebacks
from hermes_kernel.pickling import Capped, Pickler, shared_arrays
from hermes_kernel.state.gc_pause import no_collection

_DEPTH = 4
_PROTOCOL = 4
_VALUE_TYPES = {
    id(kind)
    for kind in (
        *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
        *(collections.Counter, collections.OrderedDict, collections.deque),
        *(decimal.Decimal, uuid.UUID, complex, range),
    )
}

_INDEX_LENGTH = struct.Struct("<Q")


def save(shell: Any, path: str, max_size: int, first_path: list[str]) -> dict[str, Any]:
    """Write a snapshot to `path`, and return its `size` and the `skipped` variables with reasons.

    `first_path` is `sys.path` as the kernel started. Only the entries added since are saved.
    """
    variables = dict(_own_variables(shell))
    skipped = {}
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file, warnings.catch_warnings(), no_collection():
        # When dill warns that it falls back on a name, the variable would not load.
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", dill.PicklingWarning)
        pickler = Pickler(Capped(file, max_size))
        pickler.shared_arrays = shared_arrays(variables.values())
        # Plain data gets half the room, so that it cannot crowd out the rest.
        ordered = _small_first(variables)
        plain, pickler.memo = _save_plain_data(file, ordered, max_size // 2)
        pickler.count = len(pickler.memo)
        entries = [(name, start, 0, 0) for name, start in plain.items()]
        for name, value in (each for each in ordered if each[0] not in plain):
            start, first = file.tell(), pickler.count
            rewind = partial(_cut_at, file, start)
            try:
                pickler.dump_variable(value, rewind)
                entries.append((name, start, first, pickler.count))
            except OSError as error:
                if error.errno is not None and error.filename is None:
                    raise  # Writing the snapshot failed, which is no fault of the variable.
                skipped[name] = _why(error)
            except (Exception, SystemExit) as error:
                skipped[name] = _why(error)
            if name in skipped:
                rewind()
        index = {
            "entries": entries,
            "plain": len(plain),
            "modules": _submodules(variables.values()),
            "sources": {name: linecache.getlines(name) for name in _cells(pickler.filenames)},
            "path": [entry for entry in map(str, sys.path) if entry not in first_path],
            "cwd": _working_folder(),
            "execution_count": shell.execution_count,
        }
        data = json.dumps(index).encode()
        file.write(data + _INDEX_LENGTH.pack(len(data)))
        return {"size": file.tell(), "skipped": skipped}


def _cut_at(file: IO[bytes], position: int) -> None:
    file.truncate(file.seek(position))


class _Unpickler(pickle._Unpickler):
    """The unpickler written in Python, since the memo of the one in C cannot be edited."""

    memo: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        if module == "__builtin__":  # dill's own name for the cells' globals.
            return dill.Unpickler(io.BytesIO()).find_class(module, name)
        return super().find_class(module, name)


def load(shell: Any, path: str) -> dict[str, Any]:
    """Load the snapshot at `path` and delete it. Return the `skipped` variables with reasons."""
    skipped = {}
    with open(path, "rb") as file, warnings.catch_warnings(), no_collection():
        warnings.simplefilter("ignore")
        os.unlink(path)
        end = file.seek(-_INDEX_LENGTH.size, os.SEEK_END)
        (length,) = _INDEX_LENGTH.unpack(file.read())
        file.seek(end - length)
        index = json.loads(file.read(length))
        _restore_surroundings(shell, index)
        unpickler = _Unpickler(file)
        entries, plain = index["entries"], index.get("plain", 0)
        values, unpickler.memo = _load_plain_data(file, plain)
        shell.user_ns.update(zip((name for name, *_ in entries), values, strict=False))
        for name, start, first, last in entries[plain:]:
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
    """Sort variables by size in MiB, so that one large value does not crowd out many small ones."""

    return sorted(variables.items(), key=lambda item: _rough_size(item[1], _DEPTH) // 2**20)


def _rough_size(value: Any, depth: int) -> int:
    """Estimate a value's size in bytes from a sample of its parts at each level."""
    with suppress(Exception):
        size, kind = sys.getsizeof(value), type(value)
        if issubclass(kind, dict):
            count, parts = len(value), dict.values(value)
        elif issubclass(kind, list | tuple | set | frozenset | deque):
            count, parts = len(value), value
        elif kind.__module__ == "__main__" and not issubclass(kind, type):
            count, parts = len(vars(value)), vars(value).values()
        else:
            return size
        sample = list(islice(parts, 0, None, count // (2 * depth) + 1)) if depth else []
        sample_size = sum(_rough_size(part, depth - 1) for part in sample)
        return size + sample_size * count // (len(sample) or 1)
    return 0


def _submodules(values: Any) -> list[str]:
    """Return the imported submodules of these modules, since `import xml.dom` binds only `xml`."""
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


class _NotPlain(Exception):
    pass


class _Pickler(pickle.Pickler):
    """The pickler in C, which raises `_NotPlain` for anything but plain data."""

    def reducer_override(self, value: Any) -> Any:
        """Allow only `_VALUE_TYPES`. Built-in containers, texts and numbers never reach this."""
        if id(type(value)) in _VALUE_TYPES or id(value) in _VALUE_TYPES:
            return NotImplemented
        raise _NotPlain


class _Meter:
    """A file that keeps nothing, and raises `_NotPlain` once its room is used up."""

    def __init__(self, room: int) -> None:
        self.room = room

    def write(self, data: bytes) -> None:
        self.room -= len(data)
        if self.room < 0:
            raise _NotPlain


def _save_plain_data(
    file: IO[bytes], variables: list[tuple[str, Any]], room: int
) -> tuple[dict[str, int], dict[int, Any]]:
    """Write the variables that are plain and fit in `room`. Return their positions and the memo."""
    pickler, starts = _Pickler(file, _PROTOCOL), {}
    try:
        for name, value in list(_plain(variables, room)):
            starts[name] = file.tell()
            pickler.dump(value)
    except (_NotPlain, RuntimeError):  # A thread has changed one meanwhile.
        file.truncate(file.seek(0))
        return {}, {}
    return starts, pickler.memo.copy()


def _load_plain_data(file: IO[bytes], count: int) -> tuple[list[Any], dict[int, Any]]:
    """Return the first `count` values, and the memo."""
    file.seek(0)
    unpickler = pickle.Unpickler(file)
    return [unpickler.load() for _ in range(count)], unpickler.memo.copy()


def _plain(variables: list[tuple[str, Any]], room: int) -> Iterator[tuple[str, Any]]:
    """Yield the variables that are plain and fit in `room`, found by a trial that writes nothing.

    A failure in the real pickler would leave numbers in its memo that the file does not have.
    """
    meter = _Meter(room)
    trial = _Pickler(meter, _PROTOCOL)
    for name, value in variables:
        try:
            trial.dump(value)
        except Exception:
            meter = _Meter(room)
            trial = _Pickler(meter, _PROTOCOL)
        else:
            room = meter.room
            yield name, value
