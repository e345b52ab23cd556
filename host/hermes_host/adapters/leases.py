"""Opens, shares and closes the sessions of agents' runs. All adapters of one host share this."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from hermes_host import Host, HostError, Session

MAX_NAMED_SESSIONS = 128


class _NamedSessions:
    """The named sessions that adapters have opened on one host."""

    def __init__(self) -> None:
        self.turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        """The lock of each identity and name that is in use."""
        self._by_last_use: WeakKeyDictionary[Session, asyncio.Lock] = WeakKeyDictionary()

    async def mark_used(self, session: Session, turn: asyncio.Lock) -> None:
        """Mark a session as used, and close the least recently used beyond the limit.

        Closing saves a named session, so a host can serve any number of conversations.
        """
        self._by_last_use.pop(session, None)
        self._by_last_use[session] = turn
        still_open = [each for each in self._by_last_use.items() if not each[0].is_closing]
        for oldest, its_turn in still_open[:-MAX_NAMED_SESSIONS]:
            if not its_turn.locked() and oldest.state != "busy":
                await oldest.close()


_named: WeakKeyDictionary[Host, _NamedSessions] = WeakKeyDictionary()


class Lease:
    """One run's use of a session. Its async methods must run on the host's loop.

    The session is the application's if `options` has a name. Otherwise it is the run's own, and a
    `key` gives it a name under which a later run can find it, even in another process.
    """

    def __init__(
        self, host: Callable[[], Host], options: Mapping[str, Any], key: str | None
    ) -> None:
        """`host` is not called until the session is needed, since it may start one."""
        self.is_paused = False
        self.may_have_session = False
        self._host, self._options = host, dict(options)
        self._is_own = options.get("name") is None
        if self._is_own and key is not None:
            # The key gives access to the variables, so the history does not show it.
            digest = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
            self._options["name"] = f"agent-{digest[:32]}"
        self._unnamed: Session | None = None
        self._own_turn = asyncio.Lock()

    @property
    def address(self) -> tuple[Host, str | None, str] | None:
        """What tells a named session from all others, or None if the session has no name."""
        name = self._options.get("name")
        return None if name is None else (self._host(), self._options.get("identity"), name)

    def drop_name(self) -> None:
        """Use an unnamed session from now on, and leave the named one as it is."""
        self._options["name"], self._is_own = None, True

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        """Give the session to this run alone, so no other changes its tools or its options."""
        self.may_have_session = True
        if (address := self.address) is None:
            async with self._own_turn:
                self._unnamed = self._unnamed or await self._host().session(**self._options)
                yield self._unnamed
            return
        named = _named.setdefault(self._host(), _NamedSessions())
        turn = named.turns.setdefault(address[1:], asyncio.Lock())
        async with turn:
            session = await self._host().session(**self._options)
            await named.mark_used(session, turn)
            yield session

    async def end(self) -> None:
        """Close the run's own session and drop its variables, unless the run is paused."""
        is_kept = self.is_paused and self.address is not None
        if is_kept or not (self._is_own and self.may_have_session):
            return
        self.may_have_session = False
        session, self._unnamed = self._unnamed, None
        if self.address is not None:
            with suppress(HostError):  # The host is closing, or the session never opened.
                session = await self._host().session(**self._options)
        if session is not None:
            await session.close(discard=True)

    def end_soon(self) -> None:
        """Like `end`, from any thread and without waiting."""
        if self.may_have_session:
            with suppress(RuntimeError, HostError):  # The host has closed, with its sessions.
                loop = self._host().loop
                loop.call_soon_threadsafe(lambda: loop.create_task(self.end()))
