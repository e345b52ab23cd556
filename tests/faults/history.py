"""Copies the newest part of the history into the log, before the host prunes it.

The host prunes each identity's oldest cells first. So while a cell that had ended at an earlier
copy is still there, no cell that its identity has begun since then can have been pruned.
"""

import re
import sqlite3
import time
from collections import deque
from contextlib import closing, suppress

CELLS_BETWEEN_COPIES = 30
_COPIES_OF_A_CELL = 3
_CALL_ID = re.compile(r"\bs\d+\.\d+\.\d+\b")
_LATEST_ENDED = """SELECT identity, id, max(started_at) FROM cells
    WHERE status != 'running' GROUP BY identity"""
_CELLS_FROM = """SELECT id, label, status FROM cells WHERE identity IS ? AND label NOT NULL
    AND started_at >= (SELECT started_at FROM cells WHERE id = ?)"""
_CALLS = "SELECT substr(arguments, 1, 500), outcome, sent FROM calls WHERE cell = ?"


def call_id_in(text):
    found = _CALL_ID.search(text or "")
    return found and found[0]


class HistoryCopies:
    def __init__(self, folder, log):
        self._path, self._log = folder / "state/history.sqlite3", log
        self._earlier = deque(maxlen=_COPIES_OF_A_CELL)

    def make_one(self):
        """`whole_since` says, by identity, from when on the copy must have every cell."""
        at, whole_since, cells = time.monotonic(), {}, []
        with (
            suppress(sqlite3.OperationalError),  # A reader too may need room on the disk.
            closing(sqlite3.connect(f"file:{self._path}?mode=rw", uri=True)) as history,
        ):
            history.execute("BEGIN")
            for since, latest in self._earlier:
                for identity, cell, _ in (row for row in latest if row[0] not in whole_since):
                    if rows := history.execute(_CELLS_FROM, [identity, cell]).fetchall():
                        whole_since[identity] = since
                        cells += rows
            calls = [
                {"id": call_id, "outcome": outcome, "sent": sent}
                for cell, _, _ in cells
                for arguments, outcome, sent in history.execute(_CALLS, [cell])
                if (call_id := call_id_in(arguments))
            ]
            latest = history.execute(_LATEST_ENDED).fetchall()
            self._earlier.append((time.monotonic(), latest))
            facts = {"cells": {label: status for _, label, status in cells}, "calls": calls}
            self._log("history", at=at, whole_since=list(whole_since.items()), **facts)
