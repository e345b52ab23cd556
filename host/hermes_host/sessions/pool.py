"""All the sessions of one host."""

import asyncio

from hermes_host.errors import SessionError
from hermes_host.launchers.base import Setup
from hermes_host.sessions.services import Services
from hermes_host.sessions.session import Session
from hermes_host.sessions.slots import Slots
from hermes_host.workspace.names import NameLock

MAX_SESSIONS = 512
MAX_NAME_LENGTH = 128


class Pool:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._slots = Slots(lambda: services.settings().max_session_kernels)
        self._sessions: dict[Session, NameLock | None] = {}

    def get(self, name: str | None, setup: Setup) -> Session:
        """A new session, or the open one of that name."""
        if name is not None and not _is_valid_name(name):
            raise SessionError(f"A session's name has 1 to {MAX_NAME_LENGTH} printable characters.")
        if name is not None and (named := [s for s in self._sessions if s.name == name]):
            return named[0]
        if len(self._sessions) >= MAX_SESSIONS:
            raise SessionError(f"{MAX_SESSIONS} sessions are open. Reuse one, or close some.")
        lock = None if name is None else self._lock(name)
        session = Session(name, self._services, self._slots, setup, self._on_close)
        self._sessions[session] = lock
        return session

    @property
    def sessions(self) -> list[Session]:
        return list(self._sessions)

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in list(self._sessions)))

    def _lock(self, name: str) -> NameLock:
        state_folder = self._services.catalog.usable_config().state_folder
        workspace, _ = self._services.workspace()
        return NameLock(state_folder, workspace, name)

    def _on_close(self, session: Session) -> None:
        if lock := self._sessions.pop(session):
            lock.release()


def _is_valid_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()
