"""Keeps what a reader saw on the disk, with a cheap test of whether it is still so."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Some file systems round their timestamps, to a multiple of the first and by up to the second.
_ROUNDED_TO_NS, _ROUNDED_BY_NS = 10_000_000, 2_000_000_000
_LONGEST_TICK_NS = 20_000_000
_CLOCK_REALTIME_COARSE = 5  # Linux stamps files by this clock, for which Python has no name.


class Watch:
    """The result of one look at a file or a folder. It is repeated only when a timestamp moves."""

    def __init__(self, path: Path, look: Callable[[], Any], *, is_deep: bool = False) -> None:
        """With `is_deep`, the result also depends on the folders below `path`."""
        self._path, self._look, self._is_deep = os.fsencode(path), look, is_deep
        self._stamps: list[tuple[bytes, tuple[int, ...] | None]] | None = None
        self.seen: Any = None
        self.refresh()

    def refresh(self) -> bool:
        """Bring `seen` up to date, and return whether it has changed."""
        if self._stamps is not None:
            for path, stamp in self._stamps:
                if _stamp(path) != stamp:
                    break
            else:
                return False
        below = [folder for folder, _, _ in os.walk(self._path)] if self._is_deep else []
        stamps = [(path, _stamp(path)) for path in below or [self._path]]
        is_settled = all(stamp is None or _is_settled(stamp[0]) for _, stamp in stamps)
        before, self.seen = self.seen, self._look()
        self._stamps = stamps if is_settled else None
        return bool(before != self.seen)


def first_missing(path: Path) -> Path | None:
    """Return the outermost part of the path that does not exist, or None if all of it does."""
    if os.path.exists(path):
        return None
    return first_missing(path.parent) or path


def _stamp(path: bytes) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _is_settled(changed_at: int) -> bool:
    """Whether a further edit would certainly get a later timestamp."""
    if changed_at % _ROUNDED_TO_NS == 0:
        return time.time_ns() > changed_at + _ROUNDED_BY_NS
    if sys.platform == "linux":
        return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) > changed_at
    return time.time_ns() > changed_at + _LONGEST_TICK_NS
