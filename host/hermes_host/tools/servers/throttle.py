"""Enforces a server's `max_concurrency` and `rate_limit` across all of a host's cells."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from hermes_host.config.models import ServerConfig
from hermes_host.config.rules import rate_of

# A waiting call notices an edit to the limits, or the end of its cell, within this time.
_LOOK_SECONDS = 0.25


class Throttle:
    """Hands out turns to call one server.

    A call takes a turn, uses it if the gate still allows the call, and always gives it back. A
    call with pages or rounds keeps its turn, and each of its requests counts for the rate limit.
    """

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._own_queues: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        self._freed = asyncio.Event()
        self._taken = 0
        self._unused = 0
        self._waiting_to_go_on = 0
        self._sent_at: deque[float] = deque()

    async def take(self, limits: Callable[[], ServerConfig | None], identity: str | None) -> None:
        """Wait for a turn. `limits` returns None once no wait is needed.

        Identities take turns, and the calls of each go in order of arrival.
        """
        async with self._own_queues.setdefault(identity, asyncio.Lock()), self._queue:
            while (entry := limits()) and (seconds := self._wait_under(entry)):
                await self._pause(seconds)
            self._taken += 1
            self._unused += 1

    def use(self) -> None:
        self._unused -= 1
        self._sent_at.append(time.monotonic())

    def try_another_request(self, entry: ServerConfig) -> bool:
        """Count a further request of a call, unless the rate limit has no room for it now."""
        if self._wait_for_room(entry, self._unused):
            return False
        self._sent_at.append(time.monotonic())
        return True

    async def wait_for_rate(self, limits: Callable[[], ServerConfig | None]) -> None:
        """Wait until there is room for a further request, ahead of calls that have not begun.

        This avoids the queue, whose first call may be waiting for the turn that this call holds.
        """
        self._waiting_to_go_on += 1
        try:
            while (entry := limits()) and (seconds := self._wait_for_room(entry, self._unused)):
                await self._pause(seconds)
        finally:
            self._waiting_to_go_on -= 1

    def give_back(self, *, was_used: bool) -> None:
        self._taken -= 1
        if not was_used:
            self._unused -= 1
        self._freed.set()

    async def _pause(self, seconds: float) -> None:
        self._freed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, _LOOK_SECONDS)):
                await self._freed.wait()

    def _wait_under(self, entry: ServerConfig) -> float:
        """Return the seconds to wait under these limits, or 0 if a turn is free."""
        is_full = entry.max_concurrency is not None and self._taken >= entry.max_concurrency
        seconds = self._wait_for_room(entry, self._unused + self._waiting_to_go_on)
        return seconds or (_LOOK_SECONDS if is_full else 0)

    def _wait_for_room(self, entry: ServerConfig, promised: int) -> float:
        """Return the seconds to wait for the rate limit, if `promised` requests go first."""
        calls, period = rate_of(entry.rate_limit) if entry.rate_limit else (0, 0)
        now = time.monotonic()
        while self._sent_at and self._sent_at[0] <= now - period:
            self._sent_at.popleft()
        if calls and len(self._sent_at) + promised >= calls:
            return (self._sent_at[0] if self._sent_at else now) + period - now
        return 0
