"""Saves and loads variables of built-in types with the pickler in C, forty times as fast as dill.

They come first in a snapshot, and none can fail to load, so the memo's numbers may be implicit.
"""

import collections
import datetime
import decimal
import pickle
import uuid
from collections.abc import Iterator
from typing import IO, Any

_PROTOCOL = 4
_VALUE_TYPES = {
    id(kind)
    for kind in (
        *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
        *(collections.Counter, collections.OrderedDict, collections.deque),
        *(decimal.Decimal, uuid.UUID, complex, range),
    )
}


class _NotPlain(Exception):
    pass


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """It is not asked about the built-in containers, texts and numbers."""
        if id(type(value)) in _VALUE_TYPES or id(value) in _VALUE_TYPES:
            return NotImplemented
        raise _NotPlain


class _Meter:
    def __init__(self, room: int) -> None:
        self.room = room

    def write(self, data: bytes) -> None:
        self.room -= len(data)
        if self.room < 0:
            raise _NotPlain


def save(
    file: IO[bytes], variables: list[tuple[str, Any]], room: int
) -> tuple[dict[str, int], dict[int, Any]]:
    """Writes those that are plain and fit in `room`. Returns their positions, and the memo."""
    pickler, starts = _Pickler(file, _PROTOCOL), {}
    try:
        for name, value in list(_plain(variables, room)):
            starts[name] = file.tell()
            pickler.dump(value)
    except (_NotPlain, RuntimeError):  # A thread has changed one meanwhile.
        file.truncate(file.seek(0))
        return {}, {}
    return starts, pickler.memo.copy()


def load(file: IO[bytes], count: int) -> tuple[list[Any], dict[int, Any]]:
    """The first `count` values, and the memo."""
    file.seek(0)
    unpickler = pickle.Unpickler(file)
    return [unpickler.load() for _ in range(count)], unpickler.memo.copy()


def _plain(variables: list[tuple[str, Any]], room: int) -> Iterator[tuple[str, Any]]:
    """By a trial, since a failure would leave the memo with numbers that no file has."""
    trial = _Pickler(meter := _Meter(room), _PROTOCOL)
    for name, value in variables:
        try:
            trial.dump(value)
        except Exception:
            trial = _Pickler(meter := _Meter(room), _PROTOCOL)
        else:
            room = meter.room
            yield name, value
