"""Finds the hidden files and the repositories in the folders that a cell can see.

A sandbox can cover only what exists, so this search is repeated before each cell. It keeps each
folder's time of change, and reads a folder again only when that time has moved.
"""

import os
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hermes_host.errors import LaunchError
from hermes_host.sandbox import system
from hermes_host.sandbox.hiding import ENV_FILES, Hiding
from hermes_host.sandbox.paths import inside, settled_change_time, trace
from hermes_host.sandbox.protected import PACKAGE_FOLDERS
from hermes_host.sandbox.spec import SandboxSpec

MAX_FOLDERS = 200_000
_FEW_FOLDERS = 50
MAX_HIDDEN_FILES = 1000
"""Each hidden file needs a mount, and bubblewrap accepts only so many arguments."""


class Found(NamedTuple):
    """The result of one search."""

    hidden: dict[Path, str]
    """Each hidden file or folder, with the reason why it is hidden."""
    checkouts: list[Path]
    """The folders that hold a `.git`."""


class FileSearch:
    """The search for one sandbox. It finds nothing if that sandbox hides nothing."""

    def __init__(self, spec: SandboxSpec) -> None:
        hiding = spec.hiding()
        self._named = [pattern.start for pattern in hiding.patterns if not pattern.rest]
        self._hiding = hiding
        starts = [pattern.start for pattern in hiding.patterns if pattern.rest]
        starts += filter(None, [hiding.env_files_in])
        visible = [*spec.users_folders(), *system.system_paths()]
        tops = {start for start in starts if inside(start, visible)}
        tops |= {folder for folder in visible if inside(folder, starts)}
        self._trees = [_tree(top, hiding) for top in tops if not inside(top, tops - {top})]

    def is_quick(self) -> bool:
        """Whether a run would look at only a few folders, and read none of them."""
        return all(tree.is_small_and_unchanged() for tree in self._trees)

    def run(self) -> Found:
        """Search the folders as they are now. This reads the disk. Raises LaunchError."""
        found = Found({}, [])
        for path in filter(os.path.exists, self._named):
            found.hidden[path] = str(self._hiding.reason(str(path), is_folder=False))
        for tree in self._trees:
            tree.add_to(found)
        if len(found.hidden) > MAX_HIDDEN_FILES:
            raise LaunchError(
                f"Over {MAX_HIDDEN_FILES:,} files are to be hidden from cells, such as "
                f"{min(found.hidden)}. Name their folders in code_execution.sandbox.hide instead."
            )
        return found


class _Folder(NamedTuple):
    changed_at: int | None
    """None if the folder must be read again."""
    subfolders: list[str]
    hidden: dict[Path, str]
    is_checkout: bool


class _Tree:
    """The cached search of one folder and all below it. The kernels of a workspace share it."""

    def __init__(self, top: Path, hiding: Hiding) -> None:
        self._top, self._hiding = str(top), hiding
        self._folders: dict[str, _Folder] = {}
        self._lock = threading.Lock()

    def is_small_and_unchanged(self) -> bool:
        folders = self._folders
        if self._lock.locked() or not 0 < len(folders) <= _FEW_FOLDERS:
            return False
        return all(
            folder.changed_at is not None and folder.changed_at == settled_change_time(path)
            for path, folder in folders.items()
        )

    def add_to(self, found: Found) -> None:
        with self._lock:
            before, now, waiting = self._folders, dict[str, _Folder](), [self._top]
            while waiting:
                path = waiting.pop()
                folder, changed_at = before.get(path), settled_change_time(path)
                if folder is None or changed_at is None or folder.changed_at != changed_at:
                    folder = self._read(path, changed_at)
                now[path] = folder
                waiting += folder.subfolders
                found.hidden.update(folder.hidden)
                if folder.is_checkout:
                    found.checkouts.append(Path(path))
                if len(now) > MAX_FOLDERS:
                    raise LaunchError(
                        f"{self._top} has over {MAX_FOLDERS:,} folders, too many to search for "
                        "files to hide. Start in a smaller folder, or name the large ones in "
                        "code_execution.sandbox.hide."
                    )
            self._folders = now

    def _read(self, path: str, changed_at: int | None) -> _Folder:
        subfolders, hidden, is_checkout = [], {}, False
        out = str(self._hiding.out)
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                is_checkout |= entry.name == ".git"
                is_folder = entry.is_dir(follow_symlinks=False)
                reason = self._hiding.reason(entry.path, is_folder=is_folder)
                if entry.path == out or (reason == ENV_FILES and os.path.isdir(entry.path)):
                    continue
                if reason is not None:
                    hidden[Path(entry.path)] = reason
                elif is_folder and entry.name != ".git" and entry.name not in PACKAGE_FOLDERS:
                    subfolders.append(entry.path)
        return _Folder(changed_at, subfolders, hidden, is_checkout)


@lru_cache(maxsize=32)
def _tree(top: Path, hiding: Hiding) -> _Tree:
    return _Tree(trace(top).real, hiding)
