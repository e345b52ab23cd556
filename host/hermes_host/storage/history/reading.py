"""Queries the history. Records are plain dicts that can be written as JSON."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hermes_host.errors import HostError
from hermes_host.storage.folders import is_locked
from hermes_host.storage.history import database

STATUSES = ("success", "error", "timeout", "interrupted", "running", "host_died")
NOBODY = ""
"""As a filter's `identity`, this selects the cells that have no identity."""
Record = dict[str, Any]

_PREVIEW_LENGTH = 200
_CONDITIONS = {
    "id": "id = :id",
    "session": "session = :session",
    "identity": "coalesce(identity, '') = :identity",
    "source": "source = :source",
    "folder": "folder = :folder",
    "since": "started_at >= :since",
    "status": "true_status(status, host) = :status",
    "text": "(instr(lower(code), lower(:text)) OR instr(lower(label), lower(:text)))",
    "tool": """id IN (SELECT cell FROM calls WHERE :tool IN
        (name, server, tool, server || '/' || tool))""",
    "calls": """EXISTS (SELECT 1 FROM calls WHERE cell = id AND CASE :calls
        WHEN 'refused' THEN outcome = 'denied' WHEN 'written' THEN may_write AND sent IS NOT 0
    END)""",
}
_SUMMARY = f"""id, started_at, source, client, session, folder, label, language, exit_code,
    identity, warning, true_status(status, host) AS status, duration_seconds, error_kind,
    substr(code, 1, {_PREVIEW_LENGTH}) AS preview,
    (SELECT count(*) FROM calls WHERE cell = id AND sent IS NOT 0) AS tool_calls_made,
    (SELECT count(*) FROM calls WHERE cell = id AND outcome = 'denied') AS calls_refused,
    (SELECT count(*) FROM calls WHERE cell = id AND may_write AND sent IS NOT 0) AS calls_written"""


@dataclass(frozen=True)
class Filter:
    """Selects the cells that meet every condition that is not None."""

    id: str | None = None
    session: str | None = None
    source: str | None = None
    folder: str | None = None
    status: str | None = None
    text: str | None = None
    tool: str | None = None
    since: float | None = None
    calls: str | None = None
    """Either `refused` or `written`. It selects the cells that made such a call."""
    identity: str | None = None


def find(state_folder: Path, wanted: Filter, limit: int, *, whole: bool = False) -> list[Record]:
    """Return the matching cells, the newest first.

    With `whole`, each record includes its code, output and calls. Raises HostError.
    """
    if not (state_folder / database.FILE_NAME).exists():
        return []
    values = {key: value for key, value in vars(wanted).items() if value is not None}
    where = " AND ".join(_CONDITIONS[key] for key in values) or "1"
    columns = _SUMMARY + (", code, output, result, error, artifacts, connections" if whole else "")
    query = f"SELECT {columns} FROM cells WHERE {where} ORDER BY started_at DESC LIMIT :limit"
    with _reading(state_folder) as connection:
        cells = [dict(row) for row in connection.execute(query, {**values, "limit": limit})]
        for cell in cells:
            started = datetime.fromtimestamp(cell["started_at"], UTC)
            cell["started_at"] = started.isoformat(timespec="milliseconds")
            for key in ("identity", "warning", "connections"):
                if key in cell and cell[key] is None:
                    del cell[key]
            if "connections" in cell:
                cell["connections"] = json.loads(cell["connections"])
            if whole:
                del cell["preview"]
                cell["artifacts"] = json.loads(cell["artifacts"] or "[]")
                cell["calls"] = _calls(connection, cell)
    return cells


def sessions(state_folder: Path, limit: int) -> list[str]:
    """Return the ids of sessions, the most recently active first. Raises HostError."""
    if not (state_folder / database.FILE_NAME).exists():
        return []
    query = "SELECT session FROM cells GROUP BY session ORDER BY max(started_at) DESC LIMIT ?"
    with _reading(state_folder) as connection:
        return [row["session"] for row in connection.execute(query, [limit])]


def _calls(connection: sqlite3.Connection, cell: Record) -> list[Record]:
    rows = connection.execute("SELECT * FROM calls WHERE cell = ? ORDER BY position", [cell["id"]])
    calls = [dict(row) for row in rows]
    for call in calls:
        del call["cell"], call["position"]
        for key in ("sent", "may_write"):
            call[key] = None if call[key] is None else bool(call[key])
        call["arguments"] = call["arguments"] and json.loads(call["arguments"])
        if call["outcome"] == "running" and cell["status"] == "host_died":
            call["outcome"] = "unknown"
    return calls


@contextmanager
def _reading(state_folder: Path) -> Iterator[sqlite3.Connection]:
    """Open the history, with an SQL function that tells a running cell from a dead host's."""

    def true_status(status: str, host: str) -> str:
        hosts = state_folder / database.HOSTS_FOLDER
        return "host_died" if status == "running" and not is_locked(hosts / host) else status

    try:
        with closing(database.connect(state_folder)) as connection:
            connection.row_factory = sqlite3.Row
            connection.create_function("true_status", 2, true_status)
            yield connection
    except (OSError, sqlite3.Error, HostError) as error:
        raise HostError(database.explain(state_folder, error)) from None
