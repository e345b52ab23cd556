"""The host's private temporary folder, and the choice of a workspace."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX = "hermes-host-"
# A Unix socket's path may take about 100 bytes, and ours add about 45 to this.
_MAX_BASE_BYTES = 50


class RuntimeFolder:
    """Holds sockets and scratch files. A lock on it tells other hosts that its owner lives."""

    def __init__(self) -> None:
        base = tempfile.gettempdir()
        if len(os.fsencode(base)) > _MAX_BASE_BYTES:
            base = "/tmp"
        _sweep(Path(base))
        # Locked under another name first, or a host that starts now could sweep it away.
        unlocked = Path(tempfile.mkdtemp(prefix=".hermes-", dir=base))
        self._lock = os.open(unlocked, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.path = unlocked.rename(Path(base, _PREFIX + unlocked.name.removeprefix(".hermes-")))

    def new_folder(self, kind: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=self.path))

    def close(self) -> None:
        remove_folder(self.path)
        os.close(self._lock)


def remove_folder(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


def _sweep(base: Path) -> None:
    """Remove the folders of this user's hosts that were killed."""
    for path in base.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.geteuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_folder(path)
            finally:
                os.close(descriptor)


def is_too_broad(folder: Path) -> bool:
    """Clients often start servers in the home folder or in `/`, which is no workspace."""
    return Path.home().resolve().is_relative_to(folder.resolve())
