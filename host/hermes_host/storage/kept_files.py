"""Keeps a named session's /tmp while no host has that session open.

A folder under the session's key always holds all of its files. An empty file under that key, or a
draft beside it, tells the next host that they were lost.

No kernel of the session runs while these functions move the folder, so no cell can interfere.
"""

import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from hermes_host.config.models import Config
from hermes_host.storage.folders import make_private, remove_folder

_LAYOUT = "session-files/v1"


def keep(config: Config, key: str, folder: Path) -> None:
    """Move the folder into storage, or else mark it as lost. Other sessions' folders may expire.

    Raises OSError if even the mark cannot be stored.
    """
    limits = config.code_execution.snapshots
    kept, draft = _paths(config, key)
    discard(config, key)
    _expire(kept.parent, limits.max_age)
    if not any(names for _, _, names in os.walk(folder)):
        return
    make_private(kept.parent)
    try:
        files = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
        if sum(file.lstat().st_size for file in files) <= limits.max_size:
            _move(folder, draft)
            draft.rename(kept)
            return
    except OSError:
        remove_folder(draft)
    kept.touch()


def has_any(config: Config, key: str) -> bool:
    """Whether files were kept for the session, or a mark that they were lost."""
    return any(map(os.path.lexists, _paths(config, key)))


def bring_back(config: Config, key: str, folder: Path) -> bool:
    """Move the kept files to `folder`. Returns False if they were lost.

    Raises OSError, and then the files are still kept, and `folder` may hold a part of them.
    """
    kept, draft = _paths(config, key)
    if is_whole := kept.is_dir():
        _move(kept, folder)
        # What a copy leaves behind must not pass for whole while it is being removed.
        with suppress(OSError):
            kept.rename(draft)
    discard(config, key)
    return is_whole


def discard(config: Config, key: str) -> None:
    for path in _paths(config, key):
        _remove(path)


def _paths(config: Config, key: str) -> tuple[Path, Path]:
    """Return the path of the session's files, and that of their draft."""
    kept = config.own_folder / _LAYOUT / key
    return kept, kept.with_suffix(".draft")


def _expire(store: Path, max_age: float) -> None:
    """Replace each old folder with a mark, since its session may outlast it. Remove old marks."""
    for path in list(store.glob("*")):
        with suppress(OSError):
            if time.time() - path.lstat().st_ctime <= max_age:
                continue
            if path.is_dir() and not path.suffix:
                _remove(path.rename(path.with_suffix(".draft")))
                path.touch()
            else:
                _remove(path)


def _move(source: Path, target: Path) -> None:
    """Rename a folder. To another file system it is copied, and the caller removes `source`."""
    try:
        source.rename(target)
    except OSError:
        try:
            shutil.copytree(source, target, symlinks=True, copy_function=_copy_file)
        except shutil.Error as error:  # It lists every file that failed.
            raise OSError(error.args[0][0][2]) from None


def _copy_file(source: str, target: str) -> None:
    """Copy a regular file. A pipe or a socket holds nothing once its kernel has ended."""
    if stat.S_ISREG(os.lstat(source).st_mode):
        shutil.copy2(source, target)


def _remove(path: Path) -> None:
    # A folder that a cell has made read-only could not be emptied.
    for top, folders, _ in os.walk(path):
        for folder in (Path(top, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    remove_folder(path)
    with suppress(OSError):
        path.unlink()
