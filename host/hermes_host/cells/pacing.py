"""Spaces out one identity's cells while others are at work.

All cells share the host's event loop. A loop of short cells would keep it busy, and every step of
another user's cell would then wait.
"""

import math
import time

CELLS_PER_SECOND = 50
BURST = 25
"""This many cells may start at once after a pause."""
_AT_WORK_SECONDS = 60.0
"""Someone counts as being at work for this long after one of their cells began."""


class Pacer:
    """Says how long each cell must wait. Sessions that have no identity never do."""

    def __init__(self) -> None:
        self._latest: tuple[str | None, float] = None, -math.inf
        self._another_began_at = -math.inf
        """When the latest cell began that was not of the identity in `_latest`."""
        self._busy_until: dict[str, float] = {}
        """When each identity's cells would be through at the full rate, the least recent first."""

    def admit(self, identity: str | None) -> float:
        """Count a cell that is about to begin, and return the seconds that it must wait first."""
        now = time.monotonic()
        if identity != self._latest[0]:
            self._another_began_at = self._latest[1]
        self._latest = identity, now
        busy = self._busy_until
        while busy and busy[oldest := next(iter(busy))] < now:
            del busy[oldest]
        if identity is None or now - self._another_began_at > _AT_WORK_SECONDS:
            return 0
        busy[identity] = max(busy.pop(identity, now), now) + 1 / CELLS_PER_SECOND
        return max(busy[identity] - now - BURST / CELLS_PER_SECOND, 0)
