"""Holds, expires and erases the folders in which each identity's files are stored.

A host holds a shared lock on an identity's folder while that identity has a session there. This
keeps another host from erasing files that would only be written again.
"""

import fcntl
import os
import secrets
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from hermes_host.config.models import IDENTITIES, Config
from hermes_host.errors import HostError
from hermes_host.storage.artifacts import ArtifactStore
from hermes_host.storage.folders import make_private, remove_folder
from hermes_host.storage.snapshots import SnapshotStore

_ERASED = "erased"
_KEPT_FOR_SESSIONS = ("session-files/*/*", "session-packages/*/*")


def hold(own_folder: Path) -> ExitStack:
    """Mark the folder as in use, until the result is closed. An unwritable one needs no mark."""
    held = ExitStack()
    with suppress(OSError):
        make_private(own_folder)
        _lock(held, own_folder, fcntl.LOCK_SH)
    return held


def erase(config: Config) -> None:
    """Remove the folder of the config's identity. Raises HostError."""
    folder, erased = config.own_folder, config.state_folder / _ERASED
    assert config.identity is not None
    try:
        if os.path.lexists(folder):
            make_private(erased)
            # The folder is moved first, so that nobody finds it half removed.
            with suppress(FileNotFoundError), ExitStack() as held:
                _lock(held, folder, fcntl.LOCK_EX)
                folder.rename(erased / f"{folder.name}-{secrets.token_hex(4)}")
    except BlockingIOError:
        raise HostError(
            "The identity's data is still stored, because another host has a session of it. Close "
            "that, or call erase on each host: the last one deletes the data."
        ) from None
    except OSError as error:
        raise HostError(f"{folder} cannot be removed: {error.strerror}.") from None
    for path in list(erased.glob(f"{folder.name}-*")):
        remove_folder(path)
        if os.path.lexists(path):
            raise HostError(f"Some of the identity's files could not be removed. Delete {path}.")


def sweep(config: Config) -> None:
    """Remove what has expired, whoever stored it, and what killed hosts have left."""
    state = config.state_folder
    with suppress(OSError):
        for folder in (state, *state.glob(f"{IDENTITIES}/*")):
            SnapshotStore(folder).quota_folder(config).sweep()
            ArtifactStore(config, folder).sweep()
            _remove_kept(folder, time.time() - config.code_execution.snapshots.max_age)
        for path in list(state.glob(f"{_ERASED}/*")):
            remove_folder(path)


def _remove_kept(own_folder: Path, before: float) -> None:
    """Remove the files and packages that were kept for named sessions before that time."""
    with suppress(OSError):
        for path in [path for pattern in _KEPT_FOR_SESSIONS for path in own_folder.glob(pattern)]:
            with suppress(OSError):
                if path.lstat().st_ctime < before:
                    remove_folder(path)
                    path.unlink(missing_ok=True)


def _lock(held: ExitStack, folder: Path, kind: int) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    # Closing would not release the lock while a child that is just starting has a copy.
    held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
