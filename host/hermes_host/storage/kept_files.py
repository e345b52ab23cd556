"""Keeps a named session's /tmp while no host has that session open.

No kernel of the session runs while these functions move the folder, so no cell can interfere.
"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from hermes_host.config.models import Config
from hermes_host.storage.folders import make_private, remove_folder

_LAYOUT = "session-files/v1"


def keep(config: Config, key: str, folder: Path) -> None:
    """Move the folder into storage, and discard those of other sessions that have expired.

    If it is too large, an empty file is stored instead, which tells the next host of the loss.
    """
    limits = config.code_execution.snapshots
    kept = config.own_folder / _LAYOUT / key
    sizes = []
    with suppress(OSError):
        sizes = [os.lstat(Path(top, n)).st_size for top, _, names in os.walk(folder) for n in names]
    discard(config, key)
    with suppress(OSError):
        for other in kept.parent.iterdir():
            if time.time() - other.lstat().st_ctime > limits.max_age:
                discard(config, other.name)
    if sizes:
        with suppress(OSError):
            make_private(kept.parent)
            if sum(sizes) > limits.max_size:
                kept.touch()
            else:
                shutil.move(folder, kept)


def has_any(config: Config, key: str) -> bool:
    """Whether files were kept for the session, or a mark that they were lost."""
    return os.path.lexists(config.own_folder / _LAYOUT / key)


def bring_back(config: Config, key: str, folder: Path) -> bool:
    """Move the kept files to `folder`. Returns False if they were lost."""
    kept = config.own_folder / _LAYOUT / key
    with suppress(OSError):
        if kept.is_dir():
            shutil.move(kept, folder)
            return True
    discard(config, key)
    return False


def discard(config: Config, key: str) -> None:
    kept = config.own_folder / _LAYOUT / key
    remove_folder(kept)
    with suppress(OSError):
        kept.unlink()
