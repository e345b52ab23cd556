"""Keeps the number of running kernels within `max_session_kernels`."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

# Nothing signals that the limit was raised, so a waiting cell checks again this often.
_RECHECK_SECONDS = 1.0
# An evicted kernel that is slow to save, or frozen, holds up another session no longer than this.
_LEAVING_SECONDS = 5.0
_MANY_DELAYS = 8
"""This many delays within a minute cause a warning."""

logger = logging.getLogger("hermes_host.kernels")


class Holder(Protocol):
    """A session that holds a slot for its kernel, or wants one."""

    has_been_evicted: bool

    @property
    def idle_since(self) -> float | None:
        """When the session became idle, or None while it has a cell to run."""

    def evict(self, why: str) -> None:
        """Begin to stop the kernel, and release the slot."""

    async def stopped(self) -> None: ...


class EvictionMonitor:
    """Notices that sessions keep taking each other's kernels, or waiting for them."""

    def __init__(self) -> None:
        self._delays: deque[float] = deque(maxlen=_MANY_DELAYS)
        self._limit = 0

    def note_delay(self, limit: int) -> None:
        was_crowded = self.note()
        self._delays.append(time.monotonic())
        self._limit = limit
        if not was_crowded and (note := self.note()):
            logger.warning(note)

    def note(self) -> str | None:
        if len(self._delays) < _MANY_DELAYS or time.monotonic() - self._delays[0] > 60:
            return None
        return (
            "Cells are slow because more sessions are at work than there may be kernels. The user "
            f"can raise code_execution.max_session_kernels, which is {self._limit}."
        )


class Slots:
    """Gives out one slot for each running kernel, and evicts idle sessions when none is free."""

    def __init__(self, limit: Callable[[], int], evictions: EvictionMonitor) -> None:
        self._evictions = evictions
        self._limit = limit
        self._holders: set[Holder] = set()
        self._changed = asyncio.Event()
        self._queue = asyncio.Lock()

    async def acquire(self, holder: Holder, patience: float) -> float:
        """Take a free slot, or that of the session idle the longest, or wait for either.

        Returns how long it waited. Raises TimeoutError. Call `release` afterwards in any case.
        """
        evicted: list[Holder] = []
        asked_at = time.monotonic()
        has_waited = self._queue.locked()
        async with asyncio.timeout(patience), self._queue:  # First come, first served.
            while len(self._holders - {holder}) >= (limit := self._limit()):
                if idle := [other for other in self._holders if other.idle_since is not None]:
                    oldest = min(idle, key=lambda other: other.idle_since or 0)
                    evicted.append(oldest)
                    oldest.evict(
                        f"to make room for another session (max_session_kernels is {limit})"
                    )
                else:
                    has_waited = True
                    self._changed.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_RECHECK_SECONDS):
                            await self._changed.wait()
            self._holders.add(holder)
        # An eviction counts as a delay only if this session was once evicted itself. Evicting a
        # session that is never used again costs nothing.
        if has_waited or (evicted and holder.has_been_evicted):
            self._evictions.note_delay(limit)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LEAVING_SECONDS):
                for other in evicted:
                    await other.stopped()
        return time.monotonic() - asked_at if has_waited else 0

    def release(self, holder: Holder) -> None:
        self._holders.discard(holder)
        self.notify()

    def notify(self) -> None:
        """Wake the waiting cell, because a holder has left or become idle."""
        self._changed.set()
