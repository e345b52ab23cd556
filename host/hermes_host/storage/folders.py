"""The host's private temporary folder, and the choice of a workspace."""

import fcntl
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from hermes_host.config.models import CodeExecution

_PREFIX = "host-"
_ON_DISK = "/var/tmp"
_BASE_PREFIX = "hermes-kernel-"
_WORKSPACE = "workspace"
# A Unix socket's path may take about 100 bytes, and ours add up to 60 to this.
_MAX_TEMP_BYTES = 40


class RuntimeFolder:
    """Holds sockets and scratch files. A lock on it tells other hosts that its owner lives."""

    def __init__(self) -> None:
        self.base = _base_folder()
        """Shared by this user's hosts, so that a sandbox can hide them all, present and future."""
        _sweep(self.base)
        # Locked under another name first, or a host that starts now could sweep it away.
        unlocked = Path(tempfile.mkdtemp(prefix=".", dir=self.base))
        self._lock = os.open(unlocked, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.path = unlocked.rename(self.base / (_PREFIX + unlocked.name[1:]))

    def new_folder(self, kind: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=self.path))

    def close(self) -> None:
        remove_folder(self.path)
        os.close(self._lock)


def remove_folder(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


def make_private(folder: Path) -> None:
    """Create a folder, and any that are missing above it, for this user alone."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
        missing.mkdir(mode=0o700, exist_ok=True)


def is_locked(path: Path | str) -> bool:
    """Whether a live process holds the file's lock. One that is missing has none."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _base_folder() -> Path:
    temp = os.path.realpath(tempfile.gettempdir())
    temp = temp if len(os.fsencode(temp)) <= _MAX_TEMP_BYTES else os.path.realpath("/tmp")
    if "TMPDIR" not in os.environ and _is_in_memory(temp) and os.access(_ON_DISK, os.W_OK):
        temp = os.path.realpath(_ON_DISK)  # Cells' temporary files would count against no limit.
    base = Path(temp, f"{_BASE_PREFIX}{os.geteuid()}")
    with suppress(FileExistsError):
        base.mkdir(mode=0o700)
    status = base.lstat()
    if (
        status.st_uid == os.geteuid()
        and stat.S_ISDIR(status.st_mode)
        and not status.st_mode & 0o077
    ):
        return base
    return Path(tempfile.mkdtemp(prefix=_BASE_PREFIX, dir=temp))  # Another user has the name.


def _is_in_memory(folder: str) -> bool:
    with suppress(OSError), open("/proc/self/mounts", errors="replace") as mounts:
        return any(line.split()[1:3] == [folder, "tmpfs"] for line in mounts)
    return False


def _sweep(base: Path) -> None:
    """Remove the folders of this user's hosts that were killed."""
    for path in base.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_folder(path)
            finally:
                os.close(descriptor)


def users_workspace(settings: CodeExecution, started_in: Path) -> Path | None:
    """None if the host was started in the home folder or in `/`, as clients often do."""
    if settings.workspace is not None:
        return settings.workspace
    return None if Path.home().resolve().is_relative_to(started_in.resolve()) else started_in


def is_temporary(workspace: Path) -> bool:
    """Whether it is one that `choose_workspace` has made, which holds nothing of the user's."""
    return workspace.match(f"{_BASE_PREFIX}*/{_PREFIX}*/{_WORKSPACE}")


def choose_workspace(
    settings: CodeExecution, started_in: Path, runtime: RuntimeFolder
) -> tuple[Path, str | None]:
    """The folder that cells run in, and a warning if it is not the one a user would expect."""
    if (workspace := users_workspace(settings, started_in)) is not None:
        return workspace, None
    scratch = runtime.path / _WORKSPACE
    scratch.mkdir(exist_ok=True)
    return scratch, (
        "The host was started in the home folder or above it, so cells run in a temporary "
        "folder. Set code_execution.workspace to keep their files."
    )
