"""Keeps a loop of calls from trying again and again to reach a server that refuses."""

import math
import time

_FREE_FAILURES = 4
_FORGOTTEN_SECONDS = 10.0
_LONGEST_SECONDS = 30.0


class Backoff:
    def __init__(self) -> None:
        self._failures = 0
        self._until = -math.inf

    @property
    def is_pausing(self) -> bool:
        return time.monotonic() < self._until

    def note_failure(self, retry_after: float | None, *, is_busy: bool) -> float:
        """The pause in seconds. The first few cost none, so that a cure shows at once."""
        now = time.monotonic()
        self._failures = 1 + self._failures * (now < self._until + _FORGOTTEN_SECONDS)
        counted = self._failures - (0 if is_busy else _FREE_FAILURES)
        ours = min(2 ** min(counted - 1, 10), _LONGEST_SECONDS) if counted > 0 else 0
        self._until = now + (pause := retry_after or ours)
        return pause
