"""Keeps what a reader saw on the disk, with a cheap test of whether it is still so."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Two edits that are this close together may have the same timestamp. The system's clock for files
# ticks at least every 10 ms, but some file systems keep only whole seconds.
_FINE_GRAIN_NS, _COARSE_GRAIN_NS = 20_000_000, 2_000_000_000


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
    grain = _FINE_GRAIN_NS if changed_at % 1_000_000_000 else _COARSE_GRAIN_NS
    return time.time_ns() - changed_at > grain
