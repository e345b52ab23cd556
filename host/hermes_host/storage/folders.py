"""Makes the host's private temporary folder, and chooses the workspace."""

import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from hermes_host.config.models import CodeExecution

_PREFIX = "host-"
_ON_DISK = "/var/tmp"
_BASE_PREFIX = "hermes-kernel-"
_WORKSPACE = "workspace"
# A Unix socket's path is limited to about 100 bytes, and the host adds up to 60 bytes to the path
# of the temporary folder.
_MAX_TEMP_BYTES = 40


class RuntimeFolder:
    """The folder for a host's sockets and scratch files.

    The host keeps it locked, which tells other hosts that it is still in use.
    """

    def __init__(self) -> None:
        self.base = _base_folder()
        """All of this user's hosts share it, so a sandbox can hide even those that start later."""
        _sweep(self.base)
        # The folder is locked under a hidden name first. Otherwise a host that starts now could
        # find it unlocked and remove it.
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
    """Remove a folder as far as that is possible, even one whose content a cell has made."""
    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path) and not os.path.islink(path):
        # `rmtree` gives up on folders that are read-only or very deep. These two follow no link.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            with suppress(OSError):
                words = [*command, os.path.abspath(path)]
                subprocess.run(words, env={"PATH": os.defpath}, capture_output=True, check=False)


def make_private(folder: Path) -> None:
    """Create a folder, and any that are missing above it, for this user alone."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
        missing.mkdir(mode=0o700, exist_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for a folder's lock, and hold it. Raises OSError."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_locked(path: Path | str) -> bool:
    """Whether a live process holds the file's lock. A missing file counts as unlocked."""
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
        # In memory, the temporary files of cells would count against no limit.
        temp = os.path.realpath(_ON_DISK)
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
    # The usual name is taken by something that is not this user's private folder.
    return Path(tempfile.mkdtemp(prefix=_BASE_PREFIX, dir=temp))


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
    """Return the configured workspace, or else the folder that the host was started in.

    Returns None if that is the home folder or above it, where clients often start their servers.
    """
    if settings.workspace is not None:
        return settings.workspace
    return None if _holds(started_in, os.path.expanduser("~")) else started_in


@lru_cache(maxsize=16)
def _holds(folder: Path, home: str) -> bool:
    """This is cached because every cell asks, and resolving two paths is a tenth of its cost."""
    return Path(home).resolve().is_relative_to(folder.resolve())


def is_temporary(workspace: Path) -> bool:
    """Whether `choose_workspace` made this workspace, so that it holds nothing of the user's."""
    return workspace.match(f"{_BASE_PREFIX}*/{_PREFIX}*/{_WORKSPACE}")


def choose_workspace(
    settings: CodeExecution, started_in: Path, runtime: RuntimeFolder
) -> tuple[Path, str | None]:
    """Return the folder that cells run in, and a warning if a user would not expect that one."""
    if (workspace := users_workspace(settings, started_in)) is not None:
        return workspace, None
    scratch = runtime.path / _WORKSPACE
    scratch.mkdir(exist_ok=True)
    return scratch, (
        "The host was started in the home folder or above it, so cells run in a temporary "
        "folder. Set code_execution.workspace to keep their files."
    )
