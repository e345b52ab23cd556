"""Lets one host at a time hold a named session of a workspace."""

import fcntl
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from hermes_host.errors import SessionError
from hermes_host.storage.folders import make_private

# These flags are stored as the lock file's size, so that they outlast a killed host and need no
# free space.
_UNSAVED, _CLOSING = 1, 2


class NameIsClosing(SessionError):
    """Another host is saving the session, and will release its name soon."""


def key_of(workspace: Path, name: str) -> str:
    """Return what stands for a workspace's named session in the names of its files."""
    return hashlib.sha256(json.dumps([str(workspace.resolve()), name]).encode()).hexdigest()[:32]


class NameLock:
    """The lock on a session's name. Creating it raises SessionError if it cannot be taken."""

    def __init__(self, state_dir: Path, workspace: Path, name: str) -> None:
        self.name, self.key = name, key_of(workspace, name)
        self._path = state_dir / "locks" / self.key
        try:
            make_private(self._path.parent)
            self._descriptor = self._acquire()
            self._set(_CLOSING, False)
        except BlockingIOError:
            if self._is_closing_elsewhere():
                raise NameIsClosing(
                    f"Another host is still saving the session {name!r}. Try again shortly."
                ) from None
            raise SessionError(
                f"Another host holds the session {name!r} of this workspace. "
                "Close it there, or choose another name."
            ) from None
        except OSError as error:
            raise SessionError(
                f"The session {name!r} cannot be locked: {error}. "
                "Set code_execution.state_dir to a writable folder."
            ) from None

    @property
    def has_unsaved_work(self) -> bool:
        return bool(os.fstat(self._descriptor).st_size & _UNSAVED)

    @has_unsaved_work.setter
    def has_unsaved_work(self, value: bool) -> None:
        self._set(_UNSAVED, value)

    def announce_closing(self) -> None:
        """Tell other hosts that the name will be free soon, so that they may wait for it."""
        self._set(_CLOSING, True)

    def _set(self, flag: int, value: bool) -> None:
        with suppress(OSError):
            flags = os.fstat(self._descriptor).st_size
            os.ftruncate(self._descriptor, flags | flag if value else flags & ~flag)

    def _is_closing_elsewhere(self) -> bool:
        try:
            return bool(self._path.stat().st_size & _CLOSING)
        except OSError:  # The other host has just released the name.
            return True

    def _acquire(self) -> int:
        while True:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(descriptor)
                raise
            # The last holder may have just removed the file, and a lock on that excludes nobody.
            if os.fstat(descriptor).st_nlink:
                return descriptor
            os.close(descriptor)

    def release(self) -> None:
        """Release the name. The file stays if it has to tell the next host of unsaved work."""
        if not self.has_unsaved_work:
            with suppress(OSError):
                self._path.unlink()
        os.close(self._descriptor)
