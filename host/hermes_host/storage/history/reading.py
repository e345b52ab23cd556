"""Queries the history. Records are plain dicts that can be written as JSON."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hermes_host.errors import HostError, NotFound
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
    "until": "started_at < :until",
    "before": "(started_at, id) < (:before_time, :before)",
    "status": "true_status(status, host) = :status",
    "text": "(instr(lower(code), lower(:text)) OR instr(lower(label), lower(:text)))",
}
# One and the same call must meet all of these.
_CALL_CONDITIONS = {
    "tool": ":tool IN (name, server, tool, server || '/' || tool)",
    "calls": """CASE :calls WHEN 'refused' THEN outcome = 'denied'
        WHEN 'written' THEN may_write AND sent IS NOT 0 END""",
    "arguments": """(instr(lower(arguments), :as_json) OR instr(lower(arguments), :in_string)
        OR instr(lower(arguments), :in_clipped))""",
}
_CHOICES = {
    "session": "SELECT session FROM cells GROUP BY 1 ORDER BY max(started_at) DESC",
    "folder": "SELECT folder FROM cells GROUP BY 1 ORDER BY max(started_at) DESC",
    "tool": "SELECT DISTINCT server || '/' || tool FROM calls WHERE server || tool NOT NULL",
}
_MAX_CHOICES = 1000
_SUMMARY = f"""id, started_at, source, client, session, folder, label, language, exit_code,
    identity, warning, true_status(status, host) AS status, duration_seconds, error_kind,
    substr(code, 1, {_PREVIEW_LENGTH}) AS preview,
    (SELECT count(*) FROM calls WHERE cell = id AND sent IS NOT 0) AS tool_calls_made,
    (SELECT count(*) FROM calls WHERE cell = id AND outcome = 'denied') AS calls_refused,
    (SELECT count(*) FROM calls WHERE cell = id AND may_write AND sent IS NOT 0) AS calls_written"""


@dataclass(frozen=True)
class Filter:
    """Selects the cells that meet every condition that is not None.

    `tool`, `calls` and `arguments` must all hold for the same call.
    """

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
    until: float | None = None
    arguments: str | None = None
    """Text in a call's arguments. Only arguments that were kept in full can match."""
    before: str | None = None
    """A cell's id. It selects the cells that are listed after that one, which are older."""


def find(state_folder: Path, wanted: Filter, limit: int, *, whole: bool = False) -> list[Record]:
    """Return the matching cells, the newest first.

    With `whole`, each record includes its code, output and calls. Raises HostError.
    """
    return find_in([state_folder], wanted, limit, whole=whole)


def find_in(
    state_folders: Sequence[Path], wanted: Filter, limit: int, *, whole: bool = False
) -> list[Record]:
    """Do what `find` does, over the histories of several state folders."""
    folders, values = _with_history(state_folders), _values(wanted)
    if wanted.before is not None:
        values["before_time"] = _start_of(folders, wanted.before)
    conditions = [condition for key, condition in _CONDITIONS.items() if key in values]
    if values.keys() & _CALL_CONDITIONS:
        conditions.append(f"EXISTS (SELECT 1 FROM calls WHERE cell = id AND {_of_a_call(values)})")
    columns = _SUMMARY + (", code, output, result, error, artifacts, connections" if whole else "")
    query = f"""SELECT {columns} FROM cells WHERE {" AND ".join(conditions) or 1}
        ORDER BY started_at DESC, id DESC LIMIT :limit"""
    found = {}
    for folder in folders:
        with _reading(folder) as connection:
            for row in connection.execute(query, {**values, "limit": limit}).fetchall():
                found[row["started_at"], row["id"]] = _record(connection, dict(row), whole=whole)
    return [found[key] for key in sorted(found, reverse=True)[:limit]]


def matching_calls(state_folders: Sequence[Path], wanted: Filter) -> list[int]:
    """Return the indexes, in the record of the cell `wanted.id`, of the calls that match."""
    values = _values(wanted)
    query = f"SELECT {_of_a_call(values)} FROM calls WHERE cell = :id ORDER BY position"
    matches = _column(_with_history(state_folders), query, values)
    return [index for index, is_match in enumerate(matches) if is_match]


def choices(state_folders: Sequence[Path]) -> dict[str, list[str]]:
    """Return values that occur in the history, for the filters `session`, `folder` and `tool`."""
    folders = _with_history(state_folders)
    return {
        key: list(dict.fromkeys(_column(folders, f"{query} LIMIT {_MAX_CHOICES}", {})))
        for key, query in _CHOICES.items()
    }


def _with_history(state_folders: Sequence[Path]) -> list[Path]:
    folders = dict.fromkeys(folder.resolve() for folder in state_folders)
    return [folder for folder in folders if (folder / database.FILE_NAME).exists()]


def _values(wanted: Filter) -> dict[str, Any]:
    """Return the values of a query's parameters."""
    values = {key: value for key, value in vars(wanted).items() if value is not None}
    if wanted.arguments is not None:
        # Arguments are stored as ASCII JSON, and clipped ones as a JSON string of that. The text
        # may be a piece of the JSON, such as `"issue": 412`, or a piece of a string in it.
        text = wanted.arguments
        in_string = json.dumps(text)[1:-1]
        values["as_json"] = "".join(c if c.isascii() else json.dumps(c)[1:-1] for c in text).lower()
        values["in_string"] = in_string.lower()
        values["in_clipped"] = json.dumps(in_string)[1:-1].lower()
    return values


def _of_a_call(values: dict[str, Any]) -> str:
    return " AND ".join(each for key, each in _CALL_CONDITIONS.items() if key in values) or "1"


def _start_of(folders: list[Path], id: str) -> float:
    for started_at in _column(folders, "SELECT started_at FROM cells WHERE id = :id", {"id": id}):
        return float(started_at)
    raise NotFound("`before` must be the id of a cell that is still in the history.")


def _column(folders: list[Path], query: str, values: dict[str, Any]) -> list[Any]:
    found = []
    for folder in folders:
        with _reading(folder) as connection:
            found += [row[0] for row in connection.execute(query, values)]
    return found


def _record(connection: sqlite3.Connection, cell: Record, *, whole: bool) -> Record:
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
    return cell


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
