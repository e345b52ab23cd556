"""Asks Linux for notice of changes to some paths, so that they need not be checked at each call.

The system queues a notice before the edit that causes it returns. So while there is no notice,
every edit that has finished has been seen. That holds only for a disk of this machine.
"""

import ctypes
import os
import struct
import sys
import weakref
from collections.abc import Iterable
from pathlib import Path

# The events of inotify: a file's content, anything's attributes, and the names in a folder.
_FILE_EVENTS, _FOLDER_EVENTS = 0x2 | 0x4, 0x4 | 0x40 | 0x80 | 0x100 | 0x200
_EVENT = struct.Struct("iIII")
# The types that statfs gives for ext4, Btrfs, XFS, ZFS, F2FS, tmpfs and overlayfs.
_LOCAL = {0xEF53, 0x9123683E, 0x58465342, 0x2FC12FC1, 0xF2F52010, 0x01021994, 0x794C7630}


class Notices:
    """One queue of notices. It is opened when it is first needed, and is slow to close."""

    def __init__(self) -> None:
        self._queue = -1
        self._names: dict[int, set[bytes]] = {}
        """For each watched file or folder, the names in it that matter."""

    def ask_for(self, paths: Iterable[Path]) -> bool:
        """Watch these paths and the way to each. Return whether notices can be relied on."""
        if sys.platform != "linux":
            return False
        if self._queue < 0:
            self._libc = ctypes.CDLL(None)
            self._queue = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if self._queue < 0:
                return False
            weakref.finalize(self, os.close, self._queue)
        self._names = {}
        done: set[Path] = set()
        return all(self._watch_way_to(path, done) for path in paths)

    def any_arrived(self) -> bool:
        """Empty the queue, and return whether it held a notice about one of the paths."""
        found = False
        while True:
            try:
                events = os.read(self._queue, 4096)
            except BlockingIOError:
                return found
            while events:
                watch, _, _, length = _EVENT.unpack_from(events)
                name = events[_EVENT.size : _EVENT.size + length].rstrip(b"\0")
                # With no name, it is about a watched file itself, or says that notices were lost.
                found = found or not name or name in self._names.get(watch, ())
                events = events[_EVENT.size + length :]

    def _watch_way_to(self, path: Path, done: set[Path]) -> bool:
        """Watch each name before looking at it, so that no change can fall between the two."""
        if path in done or path == path.parent:
            return True
        done.add(path)
        if not self._watch_way_to(path.parent, done):
            return False
        if not os.path.isdir(path.parent):
            return True
        if not self._watch(path.parent, _FOLDER_EVENTS, path.name):
            return False
        try:
            return self._watch_way_to(path.parent.resolve() / os.readlink(path), done)
        except OSError:  # It is no link.
            return not os.path.isfile(path) or self._watch(path, _FILE_EVENTS, "")

    def _watch(self, path: Path, events: int, name: str) -> bool:
        status = (ctypes.c_ulong * 32)()
        if self._libc.statfs(bytes(path), status) != 0 or status[0] not in _LOCAL:
            return False
        watch: int = self._libc.inotify_add_watch(self._queue, bytes(path), events)
        self._names.setdefault(watch, set()).add(os.fsencode(name))
        return watch >= 0
