"""What a caller's `session` argument means."""

import secrets
import time
from typing import Protocol

from hermes_host.errors import NotFound, SessionError
from hermes_host.host_view import HostView
from hermes_host.launchers.base import KernelOptions
from hermes_host.sessions.session import Session
from hermes_host.tasks import Tasks

MAX_HANDLES = 256
HANDLE_SECONDS = 24 * 3600


class Directory(Protocol):
    async def for_cell(self, key: str | None) -> tuple[str | None, Session]:
        """The session to run a cell in, and the key by which the caller can find it again."""

    async def find(self, key: str | None) -> Session: ...

    async def add(self, model: Session | None) -> tuple[str, Session]:
        """A new session: an empty one, or a fork."""

    async def close(self, key: str) -> None: ...

    def all(self) -> dict[str, Session]: ...


class Names:
    """For one caller on this machine: any name starts or resumes a session."""

    def __init__(self, host: HostView, *, one_cell: bool = False) -> None:
        """With `one_cell`, the default session ends with the command that runs in it."""
        self._host = host
        self._one_cell = one_cell
        self._default: Session | None = None

    async def for_cell(self, key: str | None) -> tuple[str | None, Session]:
        if self._one_cell and not key:
            return None, self._host.pool.for_run(KernelOptions())
        return key or None, await (self._host.session(key) if key else self.find(None))

    async def find(self, key: str | None) -> Session:
        if key:
            was_open, session = key in self.all(), await self._host.session(key)
            if was_open or session.state != "empty" or session.has_past():
                return session
            await session.close()
            raise NotFound(f"There is no session {key!r} with variables in this workspace.")
        if self._one_cell:
            raise SessionError("session is needed: the default one ends with each command.")
        self._default = self._default or await self._host.session()
        return self._default

    async def add(self, model: Session | None) -> tuple[str, Session]:
        name = f"session-{secrets.token_hex(3)}"
        return name, await (model.fork(name) if model else self._host.session(name))

    async def close(self, key: str) -> None:
        session = await self.find(key)
        self._default = None if session is self._default else self._default
        await session.close(discard=True)

    def all(self) -> dict[str, Session]:
        return {s.name or "": s for s in self._host.pool.sessions if s.identity is None}


class Handles:
    """For callers over the network: the host makes each key, and none can be guessed."""

    def __init__(self, host: HostView) -> None:
        self._host = host
        self._sessions: dict[str, tuple[Session, float]] = {}
        """With the time of last use, the least recent first."""
        self._reused: set[str] = set()
        self._closing = Tasks()

    async def for_cell(self, key: str | None) -> tuple[str | None, Session]:
        return (key, await self.find(key)) if key else await self.add(None)

    async def find(self, key: str | None) -> Session:
        self._expire(MAX_HANDLES)
        if not key:
            raise SessionError("session is needed: give the handle that an earlier reply had.")
        if key not in self._sessions:
            raise NotFound(
                "There is no session with that handle: it was closed or has expired, or the host "
                "has restarted. Leave session out to start a new one."
            )
        session, _ = self._sessions.pop(key)
        self._reused.add(key)
        self._sessions[key] = session, time.monotonic()
        return session

    async def add(self, model: Session | None) -> tuple[str, Session]:
        self._expire(MAX_HANDLES - 1)
        session = await (model.fork() if model else self._host.session())
        self._sessions[key := secrets.token_hex(16)] = session, time.monotonic()
        return key, session

    async def close(self, key: str) -> None:
        session = await self.find(key)
        del self._sessions[key]
        self._reused.discard(key)
        await session.close()

    def all(self) -> dict[str, Session]:
        return {key: session for key, (session, _) in self._sessions.items()}

    def _expire(self, keep: int) -> None:
        def worth(key: str) -> tuple[bool, bool]:
            return self._sessions[key][0].has_variables, key in self._reused

        oldest, entries = time.monotonic() - HANDLE_SECONDS, self._sessions.items()
        idle = [key for key, (session, _) in entries if session.state != "busy"]
        old = [key for key in idle if self._sessions[key][1] <= oldest]
        # Each cell that names no session makes one, and those must not push out one that is in use.
        if (surplus := len(self._sessions) - len(old) - keep) > 0:
            old += sorted((key for key in idle if key not in old), key=worth)[:surplus]
        for key in old:
            self._reused.discard(key)
            self._closing.start(self._sessions.pop(key)[0].close())
