"""The socket by which `sessions`, `attach`, `approvals` and `ui` reach a running host.

A client sends one line of JSON and gets its answer in the same form. The socket and its key lie in
the host's runtime folder, which no sandbox shows. A card, which is a small JSON file in the state
folder, points to them, since a host and a terminal may have different temporary folders.
"""

import asyncio
import json
import logging
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hermes_host.cells.context import HostContext
from hermes_host.config.models import Config
from hermes_host.errors import HostError
from hermes_host.sessions.session import Session
from hermes_host.storage.folders import make_private, remove_folder
from hermes_host.storage.user_files import write_whole
from hermes_host.tasks import Tasks, first_of
from hermes_host.tools.approvals.pending import PendingApproval

if TYPE_CHECKING:  # Slow to import, and most hosts are never attached to.
    from hermes_host.notebook.attachment import Attachment

VERSION = 1
SOCKET, KEY = "lobby", "lobby.key"

_REQUEST_SECONDS = 10.0
_WATCH_SECONDS = 0.5

logger = logging.getLogger(__name__)


def cards_folder(state_folder: Path) -> Path:
    """Return the folder that holds a card for each running host."""
    return state_folder / "lobbies"


class AttachServer:
    """Lists a host's sessions and approval requests, attaches frontends, and takes answers."""

    def __init__(self, context: HostContext, sessions: Callable[[], Sequence[Session]]) -> None:
        self._context = context
        self._sessions = sessions
        self._key = secrets.token_hex(16)
        self._connection_files: dict[Session, Path] = {}
        self._tasks = Tasks()
        self._server: asyncio.Server | None = None
        self._card: dict[str, Any] = {}
        self._card_paths: set[Path] = set()

    async def open(self) -> None:
        """Listen, and write the host's card. A failure is only logged, as the host still works."""
        folder, config = self._context.shared.runtime.path, self._context.catalog.usable_config()
        self._card = {"version": VERSION, "folder": str(folder), "state": str(config.state_folder)}
        try:
            (folder / KEY).write_text(self._key)
            self._server = await asyncio.start_unix_server(self._on_client, folder / SOCKET)
            self._write_card(config.state_folder)
        except OSError as error:
            logger.warning("`hermes-kernel sessions` will not list this host: %s", error)
        self._context.shared.approvals.on_inbox_request = self._write_default_card
        if config.code_execution.approval_inbox:
            self._write_default_card()

    def _write_default_card(self) -> None:
        """Let `ui` and `approvals` find a host that has its own `state_dir`, without its config.

        A host that does not use the inbox writes nothing outside its own state folder.
        """
        try:
            self._write_card(Config().state_folder)
        except OSError as error:
            logger.info("`hermes-kernel ui` needs --config to find this host: %s", error)

    def _write_card(self, state_folder: Path) -> None:
        path = cards_folder(state_folder) / f"{self._context.shared.runtime.path.name}.json"
        if not path.exists():
            make_private(path.parent)
            _remove_stale_cards(path.parent)
            self._card_paths.add(path)
            write_whole(path, json.dumps(self._card).encode())

    async def close(self) -> None:
        for card in self._card_paths:
            with suppress(OSError):
                card.unlink()
        if self._server is not None:
            self._server.close()
        await self._tasks.cancel()

    def _on_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.start(self._serve(reader, writer)).add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def answer(**fields: Any) -> None:
            writer.write(json.dumps(fields).encode() + b"\n")

        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                request = json.loads(await reader.readline())
            if not secrets.compare_digest(request["key"], self._key):
                raise HostError("The key is not this host's.")
            match request:
                case {"op": "list"}:
                    answer(ok=[self._session_row(session) for session in self._sessions()])
                case {"op": "attach", "id": str(wanted), "connection": dict(connection)}:
                    attachment = self._attach(self._find(wanted), connection)
                    answer(ok=None)
                    # The attachment stays open even after its session ends, because a cell that is
                    # sent while another process takes over the sockets would be lost.
                    await _keep_open_until(attachment, attachment.finished.wait(), reader.read(1))
                    answer(ok="left")
                case {"op": "attach", "id": str(wanted)}:
                    answer(ok=str(self._connection_file(self._find(wanted))))
                case {"op": "approvals", "known": list(known)}:
                    inbox = self._context.shared.approvals.inbox()
                    answer(ok=[self._approval_row(pending, known) for pending in inbox])
                case {"op": "outcome", "id": str(wanted)}:
                    answer(ok=None)
                    answer(ok=await self._context.shared.approvals.wait_for_outcome(wanted))
                case {"op": "answer", "valid_until": float(until)} if until < time.time():
                    # The host was suspended, and the person was told that the answer had failed.
                    raise HostError("The answer reached the host too late. Give it again.")
                case {"op": "answer", "id": str(wanted), "answer": choice}:
                    self._context.shared.approvals.answer_in_inbox(wanted, choice)
                    answer(ok=None)
                case _:
                    raise HostError("The host does not know this request. It may be older.")
        except HostError as error:
            answer(error=str(error))
        except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
            answer(error=f"The request could not be served ({type(error).__name__}).")

    def _session_row(self, session: Session) -> dict[str, Any]:
        return {
            "id": session.id,
            "name": session.name,
            "state": session.state,
            "execution_count": session.execution_count,
            "pid": os.getpid(),
            "workspace": str(self._context.workspace()[0]),
        }

    def _approval_row(self, pending: PendingApproval, known: list[str]) -> dict[str, Any]:
        """Describe an approval request. It may be large, so a known one is given by id only."""
        if pending.id in known:
            return {"id": pending.id}
        host = {"pid": os.getpid(), "workspace": str(self._context.workspace()[0])}
        return pending.to_dict() | host

    def _find(self, wanted: str) -> Session:
        for session in self._sessions():
            if session.id == wanted:
                return session
        raise HostError("The session has ended. `hermes-kernel sessions` lists the open ones.")

    def _attach(self, session: Session, connection: dict[str, Any]) -> "Attachment":
        from hermes_host.notebook.attachment import Attachment
        from hermes_host.notebook.sockets import JupyterSockets

        if not connection.get("key"):
            raise HostError("The connection file has no key, so anyone could run cells.")
        return Attachment(JupyterSockets(connection), session, self._context)

    def _connection_file(self, session: Session) -> Path:
        """Return the session's connection file, which any number of frontends may share.

        It is made at the first call, and removed when the session ends.
        """
        from hermes_host.notebook.sockets import CHANNELS

        if session not in self._connection_files:
            folder = self._context.shared.runtime.new_folder("j")
            connection = {
                "transport": "ipc",
                "ip": str(folder / "port"),
                "key": secrets.token_hex(32),
                "signature_scheme": "hmac-sha256",
                **{f"{channel}_port": number for number, channel in enumerate(CHANNELS, 1)},
            }
            path = folder / "kernel.json"
            path.touch(mode=0o600)
            path.write_text(json.dumps(connection))
            serving = _keep_open_until(
                self._attach(session, connection), self._until_closed(session)
            )
            self._connection_files[session] = path
            self._tasks.start(serving).add_done_callback(
                lambda _: remove_folder(self._connection_files.pop(session).parent)
            )
        return self._connection_files[session]

    async def _until_closed(self, session: Session) -> None:
        while session in self._sessions():  # noqa: ASYNC110
            await asyncio.sleep(_WATCH_SECONDS)


async def _keep_open_until(attachment: "Attachment", *ends: Awaitable[object]) -> None:
    """Close the attachment as soon as one of `ends` is done."""
    waits = [asyncio.ensure_future(end) for end in ends]
    try:
        await first_of(*waits)
    finally:
        for wait in waits:
            wait.cancel()
        await attachment.close()


def _remove_stale_cards(cards: Path) -> None:
    """Remove the cards of killed hosts, whose runtime folders have been removed already."""
    for card in cards.glob("*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            if not os.path.exists(json.loads(card.read_text())["folder"]):
                card.unlink()
