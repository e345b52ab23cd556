"""Writes one host's rows to the history, in batches and on a thread of its own.

Rows wait in memory for `BATCH_SECONDS`. If a write fails, they stay there and go with the next
batch. A write also removes the cells that are past the history's limits of age and size.
"""

import asyncio
import fcntl
import math
import os
import secrets
import sqlite3
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermes_host.config.models import History
from hermes_host.errors import HostError
from hermes_host.storage.folders import is_locked, make_private
from hermes_host.storage.history import database, removal
from hermes_host.tasks import Tasks
from hermes_kernel.text import clean

BATCH_SECONDS = 0.05
_PRUNE_SECONDS = 600.0
_MAX_WAITING_BYTES = 32 * 1024 * 1024
_ROW_OVERHEAD = 500
_ROWS_PER_STATEMENT = 50
_FAILURES = (OSError, sqlite3.Error, HostError)

Row = dict[str, Any]
_Key = tuple[str | None, str, int | None]
"""An identity and a cell's id, with the call's position if the row is that of a call."""


class _Backlog:
    """The rows that wait to be written, which pile up while the disk is full or stuck.

    Past `_MAX_WAITING_BYTES`, the identity that has most waiting loses its oldest rows.
    """

    def __init__(self) -> None:
        self.with_losses: set[str | None] = set()
        self._rows: dict[str | None, OrderedDict[_Key, Row]] = defaultdict(OrderedDict)
        self._bytes: Counter[str | None] = Counter()
        self._total = 0

    def add(self, key: _Key, row: Row) -> None:
        own = self._rows[key[0]]
        self._count(key[0], _size(row) - _size(own.get(key)))
        own[key] = row
        while self._total > max(_MAX_WAITING_BYTES, _size(row)):
            [(identity, _)] = self._bytes.most_common(1)
            self._count(identity, -_size(self._rows[identity].popitem(last=False)[1]))
            self.with_losses.add(identity)

    def take(self) -> dict[_Key, Row]:
        rows = {key: row for own in self._rows.values() for key, row in own.items()}
        self._rows.clear()
        self._bytes.clear()
        self._total = 0
        return rows

    def forget(self, identity: str) -> None:
        self._rows.pop(identity, None)
        self._total -= self._bytes.pop(identity, 0)
        self.with_losses.discard(identity)

    def _count(self, identity: str | None, change: int) -> None:
        self._bytes[identity] += change
        self._total += change


class Writer:
    def __init__(self, state_folder: Path, limits: History) -> None:
        self.host_id = secrets.token_hex(8)
        self.limits = limits
        self.problem: str | None = None
        """Why the latest write failed, if it did."""
        self._folder = state_folder
        self._backlog = _Backlog()
        self._timer: asyncio.TimerHandle | None = None
        self._flush_lock = asyncio.Lock()
        self._flushes = Tasks()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="hermes-history")
        self._database: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None
        self._host_lock: int | None = None
        self._pruned_at = -math.inf

    def put(self, cell: str, position: int | None, row: Row, identity: str | None = None) -> None:
        """Queue a whole row, which replaces any earlier version of it.

        All rows of a table must have the same keys, with None for what is not known yet.
        """
        self._backlog.add((identity, cell, position), row)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(BATCH_SECONDS, self._begin_flush)

    async def flush(self) -> bool:
        """Write the waiting rows now, and return whether all of them are on disk."""
        return await asyncio.shield(self._begin_flush())

    def has_lost_rows_of(self, identity: str | None) -> bool:
        return identity in self._backlog.with_losses

    async def erase(self, identity: str) -> None:
        """Remove all of an identity's rows, whether waiting or written. Raises HostError."""
        async with self._flush_lock:
            self._backlog.forget(identity)
            path = self._folder / database.FILE_NAME
            try:
                if path.exists():
                    await self._in_thread(lambda: removal.erase(self._connection(), identity))
            except _FAILURES as error:
                raise HostError(
                    f"The identity's cells may still be in {path} ({error}). Remove the cause, "
                    "and erase it again."
                ) from None

    async def close(self) -> None:
        await self.flush()
        await self._in_thread(self._disconnect)
        self._thread.shutdown()

    def _begin_flush(self) -> asyncio.Future[bool]:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        return self._flushes.start(self._flush())

    async def _flush(self) -> bool:
        async with self._flush_lock:
            if not (batch := self._backlog.take()):
                return True
            try:
                await self._in_thread(self._write, batch)
            except _FAILURES as error:
                self.problem = database.explain(self._folder, error)
                for key, row in (batch | self._backlog.take()).items():
                    self._backlog.add(key, row)
                return False
            self.problem = None
            return True

    async def _in_thread(self, work: Callable[..., None], *arguments: Any) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _connection(self) -> sqlite3.Connection:
        """Return a connection to the file that has the history's name now."""
        if self._has_moved():
            self._disconnect()
        if self._database is None:
            self._database = database.connect(self._folder)
            self._file = os.stat(self._folder / database.FILE_NAME)
        return self._database

    def _has_moved(self) -> bool:
        """Whether the user has moved, removed or replaced the file that is open."""
        with suppress(OSError):
            now = os.stat(self._folder / database.FILE_NAME)
            return self._file is None or not os.path.samestat(self._file, now)
        return True

    def _write(self, batch: dict[_Key, Row]) -> None:
        connection = self._connection()
        self._host_lock = self._host_lock or self._lock_host_file()
        tables = {
            "cells": [row for (*_, position), row in batch.items() if position is None],
            "calls": [row for (*_, position), row in batch.items() if position is not None],
        }
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for table, rows in tables.items():
                for start in range(0, len(rows), _ROWS_PER_STATEMENT):
                    _replace(connection, table, rows[start : start + _ROWS_PER_STATEMENT])
            self._prune(connection)

    def _lock_host_file(self) -> int:
        """Create and lock the file that shows this host to be alive. Returns its descriptor."""
        hosts = self._folder / database.HOSTS_FOLDER
        make_private(hosts)
        # The file is locked under a hidden name first. Otherwise another host could find it
        # unlocked, and remove it as a dead host's.
        draft = hosts / f".{self.host_id}"
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        draft.rename(hosts / self.host_id)
        return descriptor

    def _prune(self, connection: sqlite3.Connection) -> None:
        if time.monotonic() - self._pruned_at >= _PRUNE_SECONDS:
            self._pruned_at = time.monotonic()
            removal.remove_older(connection, time.time() - self.limits.max_age)
            for path in (self._folder / database.HOSTS_FOLDER).glob("[!.]*"):
                if not is_locked(path):
                    path.unlink(missing_ok=True)
        removal.remove_surplus(connection, self.limits.max_size)

    def _disconnect(self) -> None:
        if self._database is not None:
            if self._has_moved():  # SQLite would leave the moved file without its latest rows.
                with suppress(sqlite3.Error):
                    database.empty_the_log(self._database)
            self._database.close()
        if self._host_lock is not None:
            with suppress(OSError):
                (self._folder / database.HOSTS_FOLDER / self.host_id).unlink()
            os.close(self._host_lock)
        self._database = self._host_lock = None


def _replace(connection: sqlite3.Connection, table: str, rows: list[Row]) -> None:
    """Write the rows in one statement.

    `executemany` would compete with the event loop for the interpreter lock at every row.
    """
    columns = list(rows[0])
    slots = ", ".join([f"({', '.join('?' * len(columns))})"] * len(rows))
    # One text with a lone surrogate would fail the rows of everyone in the batch.
    values = [clean(v) if type(v := row[name]) is str else v for row in rows for name in columns]
    connection.execute(f"REPLACE INTO {table} ({', '.join(columns)}) VALUES {slots}", values)


def _size(row: Row | None) -> int:
    if row is None:
        return 0
    texts = ("code", "output", "result", "error", "arguments", "connections")
    return _ROW_OVERHEAD + sum(len(row.get(key) or "") for key in texts)
