"""Finds this user's live hosts, and asks them for their sessions and approval requests.

Each host leaves a card in its state folder: a small JSON file that names its private runtime
folder. That folder holds a Unix socket and a key. A request is one line of JSON that includes the
key, and the reply is one line too. `notebook.attach_server` is the other end.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import platformdirs

from hermes_host.config.source import ConfigSource, find_config
from hermes_host.errors import HostError, NotFound
from hermes_host.notebook import attach_server
from hermes_host.tools.approvals.pending import STALE, check_answer, check_answer_fits
from hermes_host.tools.approvals.requests import ApprovalRequest

_ANSWER_SECONDS = 10.0
_MAX_ANSWER_BYTES = 256 * 1024 * 1024


class _HostEnded(HostError):
    """The host has ended. If it was killed, its card may still be there."""


class _ErrorReply(HostError):
    """The host has answered with an error."""


@dataclass(frozen=True)
class LiveSession:
    """A session of a running host."""

    host: Path
    """The host's runtime folder."""
    row: dict[str, Any]

    @property
    def full_id(self) -> str:
        """The id with the host's pid, since two hosts may have sessions of the same name."""
        return f"{self.row['id']}@{self.row['pid']}"

    async def connection_file(self) -> str:
        """Return the path of a Jupyter connection file for the session."""
        async with _request(self.host, op="attach", id=self.row["id"]) as (path, _):
            return str(path)

    async def serve(self, connection: dict[str, Any]) -> bool:
        """Have the host answer on Jupyter's sockets until one side leaves.

        Return True if the frontend left, and False if the host did.
        """
        request = {"op": "attach", "id": self.row["id"], "connection": connection}
        async with _request(self.host, **request) as (_, host):
            with suppress(OSError):
                return bool(await host.read())
        return False


class LiveInbox:
    """The approval requests of all of this user's live hosts."""

    def __init__(self, config: Path | None) -> None:
        self.state_folders = state_folders(config)
        self._rows: dict[str, tuple[Path, dict[str, Any]]] = {}

    async def questions(self) -> tuple[list[dict[str, Any]], list[str]]:
        """Return the waiting requests, in the order in which they expire, and any warnings."""
        known = self._rows
        found, warnings = await _ask_all(self.state_folders, op="approvals", known=list(known))
        self._rows = {row["id"]: known.get(row["id"], (host, row)) for host, row in found}
        rows = [row for _, row in self._rows.values()]
        return sorted(rows, key=itemgetter("expires_at")), warnings

    async def answer_with_texts(self, id: str, typed: dict[str, Any]) -> None:
        """Accept a server's form, with the text that a person typed for each of its fields."""
        await self.questions()
        form = ApprovalRequest.from_row(self._rows[id][1]).form if id in self._rows else None
        await self.answer(id, form.read(typed) if form else typed)

    async def answer(self, id: str, choice: Any) -> None:
        """Answer an approval request. Raises NotFound if it is no longer waiting."""
        check_answer(choice)
        await self.questions()
        if id not in self._rows:
            raise NotFound(STALE)
        host, row = self._rows[id]
        check_answer_fits(ApprovalRequest.from_row(row), choice)
        try:
            async with _request(host, op="answer", id=id, answer=choice):
                pass
        except (_HostEnded, _ErrorReply):
            raise NotFound(STALE) from None


def state_folders(config: Path | None) -> list[Path]:
    """Return this config's state folder and the default one. Raises ConfigError."""
    configured = ConfigSource(config or find_config()).last_valid.state_folder
    return list(dict.fromkeys([configured, platformdirs.user_state_path("hermes-kernel")]))


async def live_sessions(config: Path | None) -> tuple[list[LiveSession], list[str]]:
    """Return the sessions of all live hosts, and any warnings."""
    found, warnings = await _ask_all(state_folders(config), op="list")
    return [LiveSession(*each) for each in found], warnings


async def _ask_all(
    folders: list[Path], **request: Any
) -> tuple[list[tuple[Path, dict[str, Any]]], list[str]]:
    """Send a request to every host. Return each row with its host's folder, and any warnings."""
    warnings: list[str] = []

    async def ask(host: Path) -> list[tuple[Path, dict[str, Any]]]:
        try:
            async with _request(host, **request) as (rows, _):
                return [(host, row) for row in rows]
        except HostError as error:
            if not isinstance(error, _HostEnded):
                warnings.append(str(error))
            return []

    found = await asyncio.gather(*map(ask, _find_hosts(folders, warnings)))
    return [row for rows in found for row in rows], warnings


def choose(sessions: list[LiveSession], wanted: str) -> LiveSession:
    """Return the one session that has this id or full id. Raises HostError."""
    matches = [each for each in sessions if wanted in (each.row["id"], each.full_id)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        ids = ", ".join(session.full_id for session in matches)
        raise HostError(f"Several hosts have that session. Give one of: {ids}.")
    raise HostError(f"No live session is called {wanted!r}. `hermes-kernel sessions` lists them.")


def _find_hosts(folders: Iterable[Path], warnings: list[str]) -> list[Path]:
    """Return the runtime folders that the hosts' cards name, and add to `warnings`."""
    hosts = set()
    cards = (c for folder in folders for c in attach_server.cards_folder(folder).glob("*.json"))
    for card in cards:
        with suppress(OSError, ValueError, KeyError, TypeError):
            facts = json.loads(card.read_text())
            if facts["version"] != attach_server.VERSION:
                warnings.append(f"{card} belongs to another release of hermes-kernel.")
            # The owner is checked because anyone may make a folder of this name once the host has
            # ended.
            elif os.lstat(facts["folder"]).st_uid == os.geteuid():
                hosts.add(Path(facts["folder"]))
    return sorted(hosts)


@asynccontextmanager
async def _request(host: Path, **request: Any) -> AsyncIterator[tuple[Any, asyncio.StreamReader]]:
    """Send one request to a host, and yield its reply and the connection, which is still open."""
    try:
        key = (host / attach_server.KEY).read_text()
        address = host / attach_server.SOCKET
        reader, writer = await asyncio.open_unix_connection(address, limit=_MAX_ANSWER_BYTES)
    except OSError:
        raise _HostEnded("The session's host has ended.") from None
    try:
        writer.write(json.dumps({**request, "key": key}).encode() + b"\n")
        try:
            answer = json.loads(await asyncio.wait_for(reader.readline(), _ANSWER_SECONDS))
        except TimeoutError:
            raise HostError(f"The host in {host} gave no answer. It may be suspended.") from None
        except (OSError, ValueError):
            raise _HostEnded("The session's host has ended.") from None
        if "error" in answer:
            raise _ErrorReply(answer["error"])
        yield answer["ok"], reader
    finally:
        writer.close()
