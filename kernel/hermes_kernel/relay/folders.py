"""Temporary folders on the remote machine. A lock on one tells other relays that it is in use."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# A relay's folder is unlocked only while it is being unpacked. A session's folder stays unlocked
# while it waits for the session's next kernel.
_MAX_AGE_SECONDS = {"relay": 600, "session": 24 * 3600}


class Held:
    """Locks a folder so that no other relay removes it.

    The lock is shared, because two kernels of one session may overlap briefly.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        while True:
            path.mkdir(mode=0o700, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            if path.exists():  # Another relay may have removed it while we waited for the lock.
                return
            os.close(self._lock)

    def release(self, *, keep: bool) -> None:
        os.utime(self._lock)
        os.close(self._lock)
        if not keep:
            _remove_if_unused(self.path)


def session_folder(base: Path, session: str) -> Path:
    return base / f"session-{session}"


def sweep(base: Path, closed_sessions: Iterable[str]) -> None:
    """Remove what killed relays have left, and what was kept for kernels that never came."""
    for session in closed_sessions:
        _remove_if_unused(session_folder(base, session))
    for kind, seconds in _MAX_AGE_SECONDS.items():
        for path in base.glob(f"{kind}-*"):
            with suppress(OSError):
                if time.time() - path.lstat().st_mtime > seconds:
                    _remove_if_unused(path)


def _remove_if_unused(path: Path) -> None:
    with suppress(OSError):
        lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path, ignore_errors=True)
        finally:
            os.close(lock)
