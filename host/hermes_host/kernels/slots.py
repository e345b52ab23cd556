"""Keeps the number of running kernels within `max_session_kernels`, and shares them fairly.

Identities take turns for the slots. One that has a kernel already never takes the last free slot,
and gives a kernel up between two cells if another identity waits with none. The sessions that have
no identity take their turns as one, but may use every slot.
"""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol
from weakref import WeakValueDictionary

# Nothing signals that the limit was raised, so a waiting cell checks again this often.
_RECHECK_SECONDS = 1.0
# An evicted kernel that is slow to save, or frozen, holds up another session no longer than this.
_LEAVING_SECONDS = 5.0
# A kernel that has been idle this long may make room for another identity's second one.
_UNUSED_SECONDS = 60.0
_MANY_DELAYS = 8
"""This many delays within a minute cause a warning."""

logger = logging.getLogger("hermes_host.kernels")


class Holder(Protocol):
    """A session that holds a slot for its kernel, or wants one."""

    identity: str | None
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
        self._queues: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        """Each identity's waiting sessions, which are served in their order of arrival."""
        self._waiting: list[Holder] = []
        """The first in each of those queues, in the order in which they became first."""

    async def acquire(self, holder: Holder, patience: float) -> float:
        """Take a free slot, or that of an idle session, or wait for either.

        Returns how long it waited. Raises TimeoutError. Call `release` afterwards in any case.
        """
        if holder in self._holders:
            return 0
        asked_at = time.monotonic()
        queue = self._queues.setdefault(holder.identity, asyncio.Lock())
        has_waited = queue.locked()
        async with asyncio.timeout(patience), queue:
            self._waiting.append(holder)
            try:
                while (evicted := self._claim(holder)) is None:
                    has_waited = True
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_RECHECK_SECONDS):
                            await self._changed.wait()
            finally:
                self._waiting.remove(holder)
                self.notify()
            limit = self._limit()
            for other in evicted:
                other.evict(f"to make room for another session (max_session_kernels is {limit})")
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
        """Wake the waiting cells, because a holder has left or become idle."""
        self._changed.set()
        self._changed.clear()

    def give_way(self, holder: Holder) -> None:
        """Before a cell, evict its session if that is the only way for another identity to start.

        A session with a long queue never becomes idle, and would keep its slot to the end.
        """
        if self._waiting and holder in self._holders:
            held = self._held()
            without = sum(not held[other.identity] for other in self._waiting)
            idle = sum(other.idle_since is not None for other in self._holders)
            available = max(self._limit() - len(self._holders) + idle, 0)
            if without > available and held[holder.identity] == max(held.values()):
                holder.evict(
                    f"to give another user a turn (max_session_kernels is {self._limit()})"
                )

    def _held(self) -> Counter[str | None]:
        return Counter(holder.identity for holder in self._holders)

    def _claim(self, holder: Holder) -> list[Holder] | None:
        """Return what `_room_for` does, or None if it is another identity's turn.

        The identity with the fewest kernels goes first, and then the one that has waited longest.
        """
        held = self._held()
        if (evicted := self._room_for(holder, held)) is None:
            return None
        ready = (each for each in self._waiting if self._room_for(each, held) is not None)
        with_none = next((each for each in self._waiting if not held[each.identity]), None)
        first = with_none or min(ready, key=lambda each: held[each.identity])
        return evicted if first is holder else None

    def _room_for(self, holder: Holder, held: Counter[str | None]) -> list[Holder] | None:
        """Return the sessions to evict so that this one gets a slot, or None if it must wait."""
        free, own = self._limit() - len(self._holders), held[holder.identity]
        idle = [other for other in self._holders if other.idle_since is not None]
        idle.sort(key=lambda other: (-held[other.identity], other.idle_since))
        if holder.identity is None or not own:
            return _first(idle, 1 - free)
        long_ago = time.monotonic() - _UNUSED_SECONDS
        spare = [
            other
            for other in idle
            if other.identity != holder.identity
            and (held[other.identity] > own + 1 or (other.idle_since or 0) < long_ago)
        ]
        if (evicted := _first(spare, 2 - free)) is not None:
            return evicted
        return _first([each for each in idle if each.identity == holder.identity], max(1 - free, 1))


def _first(holders: list[Holder], count: int) -> list[Holder] | None:
    """Return that many holders, or None if there are too few."""
    return holders[: max(count, 0)] if len(holders) >= count else None
