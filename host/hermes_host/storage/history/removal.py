"""Removes cells from the history: by age, by size, or all those of one identity."""

import sqlite3

from hermes_host.errors import HostError
from hermes_host.storage.history import database

# Choosing what to remove reads the whole history, so each time frees a little more than it must.
_KEPT_SHARE = 0.95
# About what a row takes apart from its texts, with its entries in the indexes.
_CELL_BYTES, _CALL_BYTES = 250, 150


def _bytes_of(*columns: str) -> str:
    return " + ".join(f"coalesce(length(CAST({name} AS BLOB)), 0)" for name in columns)


_CELL_TEXTS = _bytes_of(
    *("code", "output", "result", "error", "artifacts", "warning", "connections"),
    *("label", "client", "session", "folder", "identity"),
)
_CALL_TEXTS = _bytes_of("name", "tool", "rule", "arguments", "calls.error")
# `stored` is what an identity stores in a cell and in all its newer ones. Taking the cells in the
# order of that number always takes the oldest cell of the identity that stores most.
_REMOVE_SURPLUS = f"""
    WITH sized AS (
        SELECT id, identity, started_at, {_CELL_BYTES} + {_CELL_TEXTS}
            + (SELECT total({_CALL_BYTES} + {_CALL_TEXTS}) FROM calls WHERE cell = id) AS size
        FROM cells
    ), stacked AS (
        SELECT id, size, sum(size) OVER (PARTITION BY identity ORDER BY started_at DESC, id)
            AS stored
        FROM sized
    ), ordered AS (
        SELECT id, sum(size) OVER (ORDER BY stored DESC, id) - size AS freed_before FROM stacked
    )
    DELETE FROM cells WHERE id IN (
        SELECT id FROM ordered WHERE freed_before < :surplus ORDER BY freed_before LIMIT :most
    )"""


def remove_older(connection: sqlite3.Connection, started_at: float) -> None:
    chosen = "FROM cells WHERE started_at < ?"
    connection.execute(f"DELETE FROM calls WHERE cell IN (SELECT id {chosen})", [started_at])
    connection.execute(f"DELETE {chosen}", [started_at])


def remove_surplus(connection: sqlite3.Connection, max_size: int) -> None:
    """Bring the history within its size, at the cost of whoever stores most. One cell stays."""
    if _bytes_in_use(connection) > max_size:
        _remove_calls_without_a_cell(connection)
    while (used := _bytes_in_use(connection)) > max_size:
        (count,) = connection.execute("SELECT count(*) FROM cells").fetchone()
        if count <= 1:
            break
        surplus = used - max_size * _KEPT_SHARE
        connection.execute(_REMOVE_SURPLUS, {"surplus": surplus, "most": count - 1})
        _remove_calls_without_a_cell(connection)


def erase(connection: sqlite3.Connection, identity: str) -> None:
    """Remove an identity's cells, and leave none of their bytes in the file or in its log."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute("DELETE FROM cells WHERE identity = ?", [identity])
        _remove_calls_without_a_cell(connection)
    # Rows that were replaced, moved or pruned earlier have left copies in unused parts of pages.
    connection.execute("VACUUM")
    if not database.empty_the_log(connection):
        raise HostError("another program keeps reading it")


def _remove_calls_without_a_cell(connection: sqlite3.Connection) -> None:
    """This includes the calls that a running cell has made since it was pruned."""
    connection.execute("DELETE FROM calls WHERE cell NOT IN (SELECT id FROM cells)")


def _bytes_in_use(connection: sqlite3.Connection) -> int:
    pages, free, size = (
        int(connection.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
