"""A server's `max_concurrency` and `rate_limit`, which all of a host's cells share."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from hermes_host.config.models import ServerConfig
from hermes_host.config.rules import rate_of

# A waiting call sees an edit to the limits, or the end of its cell, this soon.
_LOOK_SECONDS = 0.25


class Throttle:
    """A turn is taken, then perhaps used, and then always given back."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()
        self._taken = 0
        self._unused = 0
        self._sent_at: deque[float] = deque()

    async def take(self, limits: Callable[[], ServerConfig | None]) -> None:
        """First come, first served. `limits` gives None once the call has no need to wait."""
        async with self._queue:
            while (entry := limits()) and (seconds := self._wait_under(entry)):
                self._freed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(seconds, _LOOK_SECONDS)):
                        await self._freed.wait()
            self._taken += 1
            self._unused += 1

    def use(self) -> None:
        self._unused -= 1
        self._sent_at.append(time.monotonic())

    def give_back(self, *, was_used: bool) -> None:
        self._taken -= 1
        self._unused -= not was_used
        self._freed.set()

    def _wait_under(self, entry: ServerConfig) -> float:
        calls, period = rate_of(entry.rate_limit) if entry.rate_limit else (0, 0)
        now = time.monotonic()
        while self._sent_at and self._sent_at[0] <= now - period:
            self._sent_at.popleft()
        if calls and len(self._sent_at) + self._unused >= calls:
            return (self._sent_at[0] if self._sent_at else now) + period - now
        is_full = entry.max_concurrency is not None and self._taken >= entry.max_concurrency
        return _LOOK_SECONDS if is_full else 0
