"""Notices new repositories and protected files, since a mount can protect only what exists.

The watch keeps each folder's time of change, and reads a folder again only when that has moved.
"""

import os
import threading
from collections import deque
from contextlib import suppress
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hermes_host.sandbox.paths import settled_change_time
from hermes_host.sandbox.protected import GIT_FILES, PACKAGE_FOLDERS, PROTECTED_NAMES

MAX_FOLDERS = 3000
"""The most ordinary folders that the first look takes in. As many again may be added later."""

_MAX_ENTRIES = 100_000
_MAX_FILES_A_FOLDER = 200
_QUICK_LOOK_PATHS = 100
_IN_GIT = frozenset({*GIT_FILES, "git-rebase-todo"})
_UNDER_A_REPOSITORY = frozenset({"modules", "worktrees", "rebase-merge"})

Stamps = dict[str, tuple[int, int]]
"""By path, a file's time of change and its inode."""


class _Kind(Enum):
    """Whether a folder is an ordinary one, is protected with all its files, or is git's."""

    PLAIN, PROTECTED, GIT = range(3)


class _Folder(NamedTuple):
    kind: _Kind
    changed_at: int | None
    """None if it must be read again."""
    files: tuple[str, ...]


class FolderWatch:
    """Keeps track of the protected files below one folder. Compare two looks to find changes."""

    def __init__(self, top: Path) -> None:
        self._top = str(top)
        self._folders = {self._top: _Folder(_Kind.PLAIN, None, ())}
        self._left_out: set[str] = set()
        self._stamps: Stamps = {}
        self._folder_limit = MAX_FOLDERS
        self._lock = threading.Lock()
        self.overflows = 0
        """Counts the times that a new folder was not watched, because of the limit."""

    def quick_look(self) -> Stamps | None:
        """Return the last stamps if the tree is small and unchanged. Otherwise call `look`."""
        if self._lock.locked() or len(self._folders) + len(self._stamps) > _QUICK_LOOK_PATHS:
            return None
        with self._lock:
            is_same = not self._changed_folders() and all(
                _stamp(path) == stamp for path, stamp in self._stamps.items()
            )
            return self._stamps if is_same else None

    def look(self) -> Stamps:
        """Return the stamp of each protected file as it is now. This reads the disk."""
        with self._lock:
            waiting = deque(self._changed_folders())
            while waiting:
                waiting += self._read(waiting.popleft())
            self._folder_limit = 2 * MAX_FOLDERS
            files = (path for folder in self._folders.values() for path in folder.files)
            self._stamps = {path: stamp for path in files if (stamp := _stamp(path))}
            return self._stamps

    def _changed_folders(self) -> list[str]:
        return [
            path
            for path, folder in self._folders.items()
            if folder.changed_at is None or (_stamp(path) or [0])[0] != folder.changed_at
        ]

    def _read(self, path: str) -> list[str]:
        """Read one folder again, and return its subfolders that are new."""
        kind, entries, changed_at = self._folders[path].kind, [], settled_change_time(path)
        if os.path.isdir(path) and not os.path.islink(path):
            with suppress(OSError), os.scandir(path) as listing:
                entries = list(islice(listing, _MAX_ENTRIES))
        elif path != self._top:
            del self._folders[path]
            return []
        names, files, new = {entry.name for entry in entries}, [], []
        is_repository = "HEAD" in names and (kind is _Kind.GIT or {"objects", "refs"} <= names)
        for entry in entries:
            inner = _kind_of(entry.name, kind, is_repository)
            if not entry.is_dir(follow_symlinks=False):
                is_protected = inner is _Kind.PROTECTED or entry.name == ".git"
                if is_protected and not entry.name.endswith(".sample"):
                    files.append(entry.path)
            elif inner is not None and entry.path not in self._folders and self._add(entry, inner):
                new.append(entry.path)
        if is_repository:
            files.append(f"{path}/config")
        self._folders[path] = _Folder(kind, changed_at, tuple(files[-_MAX_FILES_A_FOLDER:]))
        return new

    def _add(self, folder: os.DirEntry[str], kind: _Kind) -> bool:
        """Start to watch a folder, and return whether the limit allowed that."""
        is_first_look = self._folder_limit == MAX_FOLDERS
        if folder.path in self._left_out:
            return False
        if len(self._folders) >= self._folder_limit + (
            MAX_FOLDERS if kind is not _Kind.PLAIN else 0
        ):
            self.overflows += not is_first_look
            # The folder stays out for good, or its old files would later be reported as new.
            if is_first_look:
                self._left_out.add(folder.path)
            return False
        self._folders[folder.path] = _Folder(kind, None, ())
        return True


def _kind_of(name: str, above: _Kind, is_in_a_repository: bool) -> _Kind | None:
    """Return the kind of an entry in a folder of the kind `above`. None means not watched."""
    if is_in_a_repository or above is _Kind.GIT:
        if name in _IN_GIT:
            return _Kind.PROTECTED
        if above is _Kind.GIT or name in _UNDER_A_REPOSITORY or name in ("objects", "refs"):
            return _Kind.GIT if name in _UNDER_A_REPOSITORY or not is_in_a_repository else None
    if name in PACKAGE_FOLDERS:
        return None
    if name == ".git":
        return _Kind.GIT
    # Claude Code keeps whole checkouts in .claude/worktrees.
    is_protected = name in PROTECTED_NAMES or (above is _Kind.PROTECTED and name != "worktrees")
    return _Kind.PROTECTED if is_protected else _Kind.PLAIN


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_ino
