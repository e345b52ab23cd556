"""Finds the session that a caller's `session` argument means.

That argument is called the key. On this machine it is a name that the caller chooses (`Names`).
Over the network it is a random handle that the host has given out (`Handles`).
"""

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
    """The sessions that one caller can reach, by key."""

    async def for_cell(self, key: str | None) -> tuple[str | None, Session]:
        """Return the key to give back to the caller, and the session to run a cell in."""

    async def find(self, key: str | None) -> Session:
        """Return an existing session. Raises HostError if the key names none."""

    async def add(self, original: Session | None) -> tuple[str, Session]:
        """Start an empty session, or a fork of `original`, and return it with its key."""

    async def close(self, key: str) -> None:
        """End the session and drop its variables."""

    def all(self) -> dict[str, Session]: ...


class Names:
    """The directory of a caller on this machine, where any name starts or resumes a session."""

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
            was_open = key in self.all()
            session = await self._host.session(key)
            if was_open or session.state != "empty" or session.has_past():
                return session
            await session.close()
            raise NotFound(f"There is no session {key!r} with variables in this workspace.")
        if self._one_cell:
            raise SessionError("session is needed: the default one ends with each command.")
        self._default = self._default or await self._host.session()
        return self._default

    async def add(self, original: Session | None) -> tuple[str, Session]:
        name = f"session-{secrets.token_hex(3)}"
        return name, await (original.fork(name) if original else self._host.session(name))

    async def close(self, key: str) -> None:
        session = await self.find(key)
        if session is self._default:
            self._default = None
        await session.close(discard=True)

    def all(self) -> dict[str, Session]:
        return {s.name or "": s for s in self._host.pool.sessions if s.identity is None}


class Handles:
    """The directory of callers over the network, whose keys are random and cannot be guessed."""

    def __init__(self, host: HostView) -> None:
        self._host = host
        self._sessions: dict[str, tuple[Session, float]] = {}
        """Each session with the time of its last use, the least recently used first."""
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

    async def add(self, original: Session | None) -> tuple[str, Session]:
        self._expire(MAX_HANDLES - 1)
        session = await (original.fork() if original else self._host.session())
        key = secrets.token_hex(16)
        self._sessions[key] = session, time.monotonic()
        return key, session

    async def close(self, key: str) -> None:
        session = await self.find(key)
        del self._sessions[key]
        self._reused.discard(key)
        await session.close()

    def all(self) -> dict[str, Session]:
        return {key: session for key, (session, _) in self._sessions.items()}

    def _expire(self, keep: int) -> None:
        """Close idle sessions that have expired, and more if over `keep` would be left."""

        def keep_priority(key: str) -> tuple[bool, bool]:
            return self._sessions[key][0].has_variables, key in self._reused

        oldest = time.monotonic() - HANDLE_SECONDS
        idle = [key for key, (session, _) in self._sessions.items() if session.state != "busy"]
        old = [key for key in idle if self._sessions[key][1] <= oldest]
        # Each cell that names no session makes a new one. So that these do not push out a session
        # in use, those without variables go first, and then those that were used only once.
        surplus = len(self._sessions) - len(old) - keep
        if surplus > 0:
            old += sorted((key for key in idle if key not in old), key=keep_priority)[:surplus]
        for key in old:
            self._reused.discard(key)
            self._closing.start(self._sessions.pop(key)[0].close())
