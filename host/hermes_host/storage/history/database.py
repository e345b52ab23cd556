"""Opens the history's database, and creates or extends its tables."""

import os
import sqlite3
import time
from pathlib import Path

from hermes_host.errors import HostError
from hermes_host.storage.folders import locked, make_private

VERSION = 1
FILE_NAME = "history.sqlite3"
HOSTS_FOLDER = "hosts"
"""Each live host keeps a locked file here, which tells a reader that its cells still run."""

_BUSY_SECONDS = 10.0
_TABLES = (
    """CREATE TABLE cells (
        id TEXT PRIMARY KEY, host TEXT NOT NULL, started_at REAL NOT NULL,
        source TEXT NOT NULL, client TEXT, session TEXT NOT NULL, folder TEXT NOT NULL,
        label TEXT, language TEXT NOT NULL, status TEXT NOT NULL, exit_code INTEGER,
        duration_seconds REAL, error_kind TEXT, artifacts TEXT,
        code TEXT NOT NULL, output TEXT, result TEXT, error TEXT
    )""",
    "CREATE INDEX cells_by_time ON cells (started_at)",
    "CREATE INDEX cells_by_session ON cells (session, started_at)",
    """CREATE TABLE calls (
        cell TEXT NOT NULL, position INTEGER NOT NULL, name TEXT NOT NULL, server TEXT, tool TEXT,
        outcome TEXT NOT NULL, reason TEXT, approval TEXT, sent INTEGER, duration_seconds REAL,
        arguments_hash TEXT, arguments TEXT, error TEXT,
        PRIMARY KEY (cell, position)
    ) WITHOUT ROWID""",
)
# These columns were added later. They may be null, so a release that lacks them can share the file,
# and `VERSION` stays the same.
_ADDED_COLUMNS = (
    ("calls", "rule", "TEXT"),
    ("calls", "may_write", "INTEGER"),
    *(("cells", name, "TEXT") for name in ("identity", "warning", "connections")),
)


def connect(state_folder: Path) -> sqlite3.Connection:
    """Open the history, and create it if needed. Raises OSError, sqlite3.Error or HostError."""
    make_private(state_folder)
    path = state_folder / FILE_NAME
    # An existing file is not opened here, because closing any descriptor of it would drop the locks
    # that this process holds on it.
    if not path.exists():
        _create(path)
    database = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
    try:
        _prepare(database)
    except BaseException:
        database.close()
        raise
    return database


def empty_the_log(database: sqlite3.Connection) -> bool:
    """Move all that the write-ahead log holds into the file. Returns False if that is in use."""
    return not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def explain(state_folder: Path, error: Exception) -> str:
    """Return a message that says why the history cannot be used and what to do."""
    return (
        f"The history in {state_folder / FILE_NAME} cannot be used ({error}). Free some space, "
        "move the file away, or set code_execution.history.enabled to false."
    )


def _create(path: Path) -> None:
    """Make an empty file, without the log and the index that a moved or removed one has left.

    Hosts that still have the old file open go on using those two, so they cannot be shared.
    """
    with locked(path.parent):
        if not path.exists():
            for suffix in ("-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600))


def _prepare(database: sqlite3.Connection) -> None:
    if _version(database) == 0:
        _use_write_ahead_log(database)
        with database:
            database.execute("BEGIN IMMEDIATE")
            if _version(database) == 0:
                for statement in (*_TABLES, f"PRAGMA user_version = {VERSION}"):
                    database.execute(statement)
    if (version := _version(database)) != VERSION:
        raise HostError(f"its format {version} needs a newer hermes-kernel")
    if _missing_columns(database):
        with database:
            database.execute("BEGIN IMMEDIATE")
            for table, name, kind in _missing_columns(database):
                database.execute(f"ALTER TABLE {table} ADD COLUMN {name} {kind}")
    # With this setting a killed process loses nothing. A power cut may lose the latest records.
    database.execute("PRAGMA synchronous = NORMAL")


def _missing_columns(database: sqlite3.Connection) -> list[tuple[str, str, str]]:
    query = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
    return [each for each in _ADDED_COLUMNS if not database.execute(query, each[:2]).fetchone()]


def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    """Switch to WAL. SQLite ignores the busy timeout for this statement, so it is retried here."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
