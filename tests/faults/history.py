"""Copies the newest part of the history into the log, before the host prunes it."""

import re
import sqlite3
import time
from contextlib import closing, suppress

CELLS_BETWEEN_COPIES = 250
_CELLS_IN_A_COPY = 400
_CALL_ID = re.compile(r"\bs\d+\.\d+\.\d+\b")


def call_id_in(text):
    found = _CALL_ID.search(text or "")
    return found and found[0]


def copy_history(folder, log):
    at = time.monotonic()
    with (
        suppress(sqlite3.OperationalError),  # A reader too may need room on the disk.
        closing(sqlite3.connect(folder / "state/history.sqlite3")) as history,
    ):
        history.execute("BEGIN")
        query = "SELECT id, label, status FROM cells WHERE label NOT NULL ORDER BY started_at DESC"
        rows = history.execute(query).fetchall()
        # A slow cell may be written again after it was pruned, so the oldest rows can have gaps.
        rows = rows[: min(_CELLS_IN_A_COPY, len(rows) * 9 // 10)]
        query = "SELECT substr(arguments, 1, 500), outcome, sent FROM calls WHERE cell = ?"
        calls = [
            {"id": call_id_in(arguments), "outcome": outcome, "sent": sent}
            for cell, _, _ in rows
            for arguments, outcome, sent in history.execute(query, [cell])
        ]
        calls = [call for call in calls if call["id"]]
        log("history", at=at, cells={label: status for _, label, status in rows}, calls=calls)
