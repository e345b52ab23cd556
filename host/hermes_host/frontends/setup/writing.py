"""Replaces a file that a running client may be writing at the same time."""

import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hermes_host.errors import HostError
from hermes_host.storage.folders import make_private

_ATTEMPTS = 20
# A client renews its lock while it holds it, so an older one was left by a process that died.
_STALE_LOCK_SECONDS = 10
_LOCK_WAIT_SECONDS = 15
_ADVICE = "`setup --undo` takes back what was changed before it."


def read_if_there(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise HostError(f"{path} cannot be read: {error.strerror}.") from None


def check_writable(path: Path) -> None:
    real = path.resolve()
    folder = next(folder for folder in real.parents if folder.exists())
    if not os.access(folder, os.W_OK) or (real.exists() and not os.access(real, os.W_OK)):
        raise HostError(f"{real} cannot be written, so nothing was changed. Make it writable.")


def update(
    path: Path, edit: Callable[[bytes | None], bytes | None], *, private: bool = False
) -> None:
    """Replace a file's content with what `edit` makes of it. None stands for no file.

    Claude Code locks `.claude.json` while it rewrites it, and we take the same lock. Codex takes no
    lock, so the file is also compared just before the rename, and edited again if it has changed.
    A symbolic link is followed, and a new file is private. Raises HostError.
    """
    try:
        make_private(path.resolve().parent)
        with _locked(path):
            for _ in range(_ATTEMPTS):
                before = read_if_there(path)
                after = edit(before)
                if after == before or _replace(path.resolve(), before, after, private):
                    return
    except OSError as error:
        raise HostError(f"{path} cannot be written ({error.strerror}). {_ADVICE}") from None
    raise HostError(f"{path} keeps changing. Close the client, and try again. {_ADVICE}")


def _replace(path: Path, before: bytes | None, after: bytes | None, private: bool) -> bool:
    """Replace the file in one step. Return False, and leave it, if it no longer holds `before`."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        try:
            with suppress(FileNotFoundError, PermissionError):
                old = path.stat()
                os.fchmod(
                    draft.fileno(), stat.S_IMODE(old.st_mode) & (0o700 if private else 0o7777)
                )
                os.fchown(draft.fileno(), old.st_uid, old.st_gid)
            draft.write(after or b"")
            draft.flush()
            os.fsync(draft.fileno())
            if read_if_there(path) != before:
                return False
            if after is None:
                path.unlink()
            else:
                os.replace(draft.name, path)
            return True
        finally:
            Path(draft.name).unlink(missing_ok=True)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold Claude Code's lock, which is a folder beside the file. Other files have no lock."""
    if path.name != ".claude.json":
        yield
        return
    lock = path.with_name(f"{path.name}.lock")
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        with suppress(FileExistsError):
            lock.mkdir()
            break
        with suppress(FileNotFoundError):
            if time.time() - lock.stat().st_mtime > _STALE_LOCK_SECONDS:
                lock.rmdir()
        if time.monotonic() > deadline:
            raise HostError(f"{path} stays locked. Close the client, and try again. {_ADVICE}")
        time.sleep(0.02)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            lock.rmdir()
