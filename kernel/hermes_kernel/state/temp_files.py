"""Notices files in a sandbox's own /tmp, and keeps temporary folders for the next kernel."""

import os
import sys
import weakref
from contextlib import suppress
from itertools import islice

_FOLDER = "/tmp"
_MAX_FILES = 1000


class TempFiles:
    def __init__(self) -> None:
        self.are_saved = False
        """Whether the variables have been saved since the last cell."""
        self._known: set[str] | None = None

    def watch(self) -> None:
        self._known = set()
        self.new()

    def new(self) -> list[str]:
        with suppress(OSError):
            if self._known is not None:
                with os.scandir(_FOLDER) as entries:
                    found = {entry.path for entry in islice(entries, _MAX_FILES)}
                new, self._known = found - self._known, found
                return sorted(new)[:5]
        return []

    def before_exit(self) -> None:
        """A saved `TemporaryDirectory` will come back, so its folder must not go."""
        if self.are_saved and (tempfile := sys.modules.get("tempfile")):
            for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
                if isinstance((finalizer.peek() or [None])[0], tempfile.TemporaryDirectory):
                    finalizer.detach()
