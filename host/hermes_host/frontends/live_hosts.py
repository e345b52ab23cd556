"""Finds this user's live hosts, and asks them for their sessions and approval requests.

Each host leaves a card in its state folder: a small JSON file that names its private runtime
folder. That folder holds a Unix socket and a key. A request is one line of JSON that includes the
key, and the reply is one line too. `notebook.attach_server` is the other end.
"""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

import platformdirs

from hermes_host.config.source import ConfigSource, find_config
from hermes_host.errors import HostError, NotFound
from hermes_host.notebook import attach_server
from hermes_host.tools.approvals.pending import STALE, Outcome, check_answer, check_answer_fits
from hermes_host.tools.approvals.requests import ApprovalRequest

_ANSWER_SECONDS = 10.0
_SILENT_SECONDS = 4.0
"""A host that takes longer than this to list something is reported, and no longer waited for."""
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


@dataclass
class _HostInbox:
    """The approval requests that one host listed last."""

    folder: Path
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    _error: str | None = None
    _listing: asyncio.Task[None] | None = None
    _asked_at: float = 0.0

    def refresh(self) -> asyncio.Task[None]:
        """Ask the host for its requests, unless it has yet to reply to the last time."""
        if self._listing is None or self._listing.done():
            self._listing, self._asked_at = asyncio.create_task(self._list()), time.monotonic()
        return self._listing

    @property
    def is_silent(self) -> bool:
        is_asked = self._listing is not None and not self._listing.done()
        return is_asked and time.monotonic() - self._asked_at >= _SILENT_SECONDS

    @property
    def warning(self) -> str | None:
        return _silence(self.folder) if self.is_silent else self._error

    async def _list(self) -> None:
        known, self._error = self.rows, None
        try:
            async with _request(self.folder, None, op="approvals", known=list(known)) as (rows, _):
                self.rows = {row["id"]: known.get(row["id"], row) for row in rows}
        except _HostEnded:
            self.rows = {}
        except HostError as error:
            self._error = str(error)


class LiveInbox:
    """The approval requests of all of this user's live hosts.

    Each host is asked apart from the others, so one that is suspended delays none of them. Its
    requests stay listed.
    """

    def __init__(self, config: Path | None) -> None:
        self._card_folders = state_folders(config)
        self.state_folders = list(self._card_folders)
        """Those of the config, and those of all hosts that have been seen."""
        self._hosts: dict[Path, _HostInbox] = {}

    async def questions(
        self, seconds: float = _SILENT_SECONDS
    ) -> tuple[list[dict[str, Any]], list[str]]:
        """Return the waiting requests, in the order in which they expire, and any warnings.

        For a host that takes more than `seconds` to reply, its earlier reply is used.
        """
        warnings = self.find_hosts()
        if listings := [host.refresh() for host in self._hosts.values() if not host.is_silent]:
            await asyncio.wait(listings, timeout=seconds)
        rows = [row for host in self._hosts.values() for row in host.rows.values()]
        warnings += [host.warning for host in self._hosts.values() if host.warning]
        return sorted(rows, key=itemgetter("expires_at")), warnings

    def find_hosts(self) -> list[str]:
        """Read the hosts' cards again, and return any warnings."""
        warnings: list[str] = []
        found = _find_hosts(self._card_folders, warnings)
        self._hosts = {folder: self._hosts.get(folder) or _HostInbox(folder) for folder in found}
        self.state_folders = list(dict.fromkeys([*self.state_folders, *found.values()]))
        return warnings

    def is_silent(self, id: str) -> bool:
        """Whether the host of a listed request has stopped replying."""
        host = self._host_of(id)
        return host is not None and host.is_silent

    async def wait_for_outcome(self, id: str) -> Outcome:
        """Wait until a listed request ends, and return how.

        The host sends the outcome at once, since it may exit before it is next asked. There are two
        more outcomes than the host's own: `host_ended`, and `unknown` if the host did not say.
        """
        if host := self._host_of(id):
            with suppress(HostError, OSError, ValueError):
                async with _request(host.folder, None, op="outcome", id=id) as (_, connection):
                    line = await connection.readline()
                return (json.loads(line).get("ok") or "unknown") if line else "host_ended"
        return "unknown"

    async def answer_with_texts(self, id: str, typed: dict[str, Any]) -> None:
        """Accept a server's form, with the text that a person typed for each of its fields."""
        form = ApprovalRequest.from_row((await self._find(id)).rows[id]).form
        await self.answer(id, form.read(typed) if form else typed)

    async def answer(self, id: str, choice: Any) -> None:
        """Answer an approval request.

        Raises NotFound if it is no longer waiting, and HostError if its host does not reply.
        """
        check_answer(choice)
        host = await self._find(id)
        check_answer_fits(ApprovalRequest.from_row(host.rows[id]), choice)
        if host.is_silent:
            raise HostError(f"{_silence(host.folder)} The answer was not sent.")
        # A suspended host reads the answer when it resumes, and must not act on it then.
        request = {"id": id, "answer": choice, "valid_until": time.time() + _ANSWER_SECONDS}
        try:
            async with _request(host.folder, op="answer", **request):
                pass
        except _HostEnded:
            raise NotFound(STALE) from None
        except _ErrorReply:
            await asyncio.wait([host.refresh()], timeout=_SILENT_SECONDS)
            if id not in host.rows:
                raise NotFound(STALE) from None
            raise

    def _host_of(self, id: str) -> _HostInbox | None:
        return next((host for host in self._hosts.values() if id in host.rows), None)

    async def _find(self, id: str) -> _HostInbox:
        """Return the host of a request, as soon as one lists it."""
        if self._host_of(id) is None:
            self.find_hosts()
            listings = [host.refresh() for host in self._hosts.values()]
            with suppress(TimeoutError):
                for listing in asyncio.as_completed(listings, timeout=_ANSWER_SECONDS):
                    await listing
                    if self._host_of(id):
                        break
        if host := self._host_of(id):
            return host
        if warnings := [host.warning for host in self._hosts.values() if host.warning]:
            raise HostError(" ".join(["No host that replies has that request.", *warnings]))
        raise NotFound(STALE)


def state_folders(config: Path | None) -> list[Path]:
    """Return this config's state folder and the default one. Raises ConfigError."""
    configured = ConfigSource(config or find_config()).last_valid.state_folder
    return list(dict.fromkeys([configured, platformdirs.user_state_path("hermes-kernel")]))


async def live_sessions(config: Path | None) -> tuple[list[LiveSession], list[str]]:
    """Return the sessions of all live hosts, and any warnings."""
    warnings: list[str] = []

    async def ask(host: Path) -> list[LiveSession]:
        try:
            async with _request(host, _SILENT_SECONDS, op="list") as (rows, _):
                return [LiveSession(host, row) for row in rows]
        except HostError as error:
            if not isinstance(error, _HostEnded):
                warnings.append(str(error))
            return []

    found = await asyncio.gather(*map(ask, _find_hosts(state_folders(config), warnings)))
    return [session for sessions in found for session in sessions], warnings


def choose(sessions: list[LiveSession], wanted: str) -> LiveSession:
    """Return the one session that has this id or full id. Raises HostError."""
    matches = [each for each in sessions if wanted in (each.row["id"], each.full_id)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        ids = ", ".join(session.full_id for session in matches)
        raise HostError(f"Several hosts have that session. Give one of: {ids}.")
    raise HostError(f"No live session is called {wanted!r}. `hermes-kernel sessions` lists them.")


def _find_hosts(folders: Iterable[Path], warnings: list[str]) -> dict[Path, Path]:
    """Return each host's runtime folder with its state folder, and add to `warnings`."""
    hosts = {}
    cards = (c for folder in folders for c in attach_server.cards_folder(folder).glob("*.json"))
    for card in cards:
        with suppress(OSError, ValueError, KeyError, TypeError):
            facts = json.loads(card.read_text())
            if facts["version"] != attach_server.VERSION:
                warnings.append(f"{card} belongs to another release of hermes-kernel.")
            # The owner is checked because anyone may make a folder of this name once the host has
            # ended.
            elif os.lstat(facts["folder"]).st_uid == os.geteuid():
                hosts[Path(facts["folder"])] = Path(facts.get("state", card.parent.parent))
    return dict(sorted(hosts.items()))


def _silence(host: Path) -> str:
    return f"The host in {host} does not reply. It may be suspended."


@asynccontextmanager
async def _request(
    host: Path, seconds: float | None = _ANSWER_SECONDS, /, **request: Any
) -> AsyncIterator[tuple[Any, asyncio.StreamReader]]:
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
            answer = json.loads(await asyncio.wait_for(reader.readline(), seconds))
        except TimeoutError:
            raise HostError(_silence(host)) from None
        except (OSError, ValueError):
            raise _HostEnded("The session's host has ended.") from None
        if "error" in answer:
            raise _ErrorReply(answer["error"])
        yield answer["ok"], reader
    finally:
        writer.close()
