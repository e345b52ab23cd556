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
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermes_host.config.models import History
from hermes_host.errors import HostError
from hermes_host.storage.folders import is_locked, make_private
from hermes_host.storage.history import database
from hermes_host.tasks import Tasks

BATCH_SECONDS = 0.05
_PRUNE_SECONDS = 600.0
_PRUNE_ROWS = 200
# Rows pile up while the disk is full or stuck. Past this size the oldest are dropped, and counted
# in `Writer.dropped` so that the user can be warned.
_MAX_WAITING_BYTES = 32 * 1024 * 1024
_ROW_OVERHEAD = 500
_ROWS_PER_STATEMENT = 50

Row = dict[str, Any]
_Key = tuple[str, int | None]
"""A cell's id, with the call's position if the row is that of a call."""


class Writer:
    def __init__(self, state_folder: Path, limits: History) -> None:
        self.host_id = secrets.token_hex(8)
        self.limits = limits
        self.problem: str | None = None
        """Why the latest write failed, if it did."""
        self.dropped = 0
        self._folder = state_folder
        self._waiting: dict[_Key, Row] = {}
        self._waiting_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._flush_lock = asyncio.Lock()
        self._flushes = Tasks()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="hermes-history")
        self._database: sqlite3.Connection | None = None
        self._host_lock: int | None = None
        self._pruned_at = -math.inf

    def put(self, cell: str, position: int | None, row: Row) -> None:
        """Queue a whole row, which replaces any earlier version of it.

        All rows of a table must have the same keys, with None for what is not known yet.
        """
        self._enqueue((cell, position), row)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(BATCH_SECONDS, self._begin_flush)

    async def flush(self) -> bool:
        """Write the waiting rows now, and return whether all of them are on disk."""
        return await asyncio.shield(self._begin_flush())

    async def close(self) -> None:
        await self.flush()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._disconnect)
        self._thread.shutdown()

    def _enqueue(self, key: _Key, row: Row) -> None:
        self._waiting_bytes += _size(row) - _size(self._waiting.get(key))
        self._waiting[key] = row
        while self._waiting_bytes > _MAX_WAITING_BYTES and len(self._waiting) > 1:
            self._waiting_bytes -= _size(self._waiting.pop(next(iter(self._waiting))))
            self.dropped += 1

    def _begin_flush(self) -> asyncio.Future[bool]:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        return self._flushes.start(self._flush())

    async def _flush(self) -> bool:
        async with self._flush_lock:
            batch, self._waiting, self._waiting_bytes = self._waiting, {}, 0
            if not batch:
                return True
            try:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._write, batch)
            except (OSError, sqlite3.Error, HostError) as error:
                self.problem = database.explain(self._folder, error)
                newer, self._waiting, self._waiting_bytes = self._waiting, {}, 0
                for key, row in (batch | newer).items():
                    self._enqueue(key, row)
                return False
            self.problem = None
            return True

    def _write(self, batch: dict[_Key, Row]) -> None:
        if self._database is not None and not (self._folder / database.FILE_NAME).exists():
            self._disconnect()  # The user has removed it.
        self._database = connection = self._database or database.connect(self._folder)
        self._host_lock = self._host_lock or self._lock_host_file()
        tables = {
            "cells": [row for (_, position), row in batch.items() if position is None],
            "calls": [row for (_, position), row in batch.items() if position is not None],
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
        def remove(choice: str, value: float) -> int:
            chosen = f"SELECT id FROM cells {choice}"
            connection.execute(f"DELETE FROM calls WHERE cell IN ({chosen})", [value])
            return connection.execute(f"DELETE FROM cells WHERE id IN ({chosen})", [value]).rowcount

        if time.monotonic() - self._pruned_at >= _PRUNE_SECONDS:
            self._pruned_at = time.monotonic()
            remove("WHERE started_at < ?", time.time() - self.limits.max_age)
            for path in (self._folder / database.HOSTS_FOLDER).glob("[!.]*"):
                if not is_locked(path):
                    path.unlink(missing_ok=True)
        while _bytes_in_use(connection) > self.limits.max_size:
            (count,) = connection.execute("SELECT count(*) FROM cells").fetchone()
            if count <= 1:
                break
            remove("ORDER BY started_at LIMIT ?", min(count // 10 + 1, _PRUNE_ROWS))

    def _disconnect(self) -> None:
        if self._database is not None:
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
    values = [row[column] for row in rows for column in columns]
    connection.execute(f"REPLACE INTO {table} ({', '.join(columns)}) VALUES {slots}", values)


def _bytes_in_use(connection: sqlite3.Connection) -> int:
    pages, free, size = (
        int(connection.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _size(row: Row | None) -> int:
    if row is None:
        return 0
    texts = ("code", "output", "result", "error", "arguments", "connections")
    return _ROW_OVERHEAD + sum(len(row.get(key) or "") for key in texts)
