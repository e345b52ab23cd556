"""Replaces one of the user's files whole or not at all, and follows no link on the way.

The content goes to a file with no name where the system has those, so even a SIGKILL in the middle
leaves nothing behind. Folders are made only once the content is safely on the disk.
"""

import errno
import os
import secrets
import stat
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from hermes_host.sandbox.paths import open_without_links

MAX_REPLACED_BYTES = 32 * 1024 * 1024

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Two writes of one host must not both find a file unchanged.
_one_at_a_time = threading.Lock()


class FileChanged(Exception):
    """The file no longer holds what the write was meant to replace."""


def replaceable_content(real: Path) -> bytes | None:
    """Return the content that a write would replace, or None if there is no such file.

    `real` is a path with no links in it. Raises OSError if the user could not write there.
    """
    with ExitStack() as stack:
        folder, missing = _nearest_folder(real, stack)
        if not os.access(".", os.W_OK, dir_fd=folder):
            raise OSError(errno.EACCES, "Permission denied for its folder")
        return None if missing else _content(folder, real.name)


def write_whole(path: Path, content: bytes) -> None:
    """Write a file whole, at a path that the user has chosen and whose links may be followed.

    Raises OSError, and then nothing has changed.
    """
    real = path.resolve()
    try:
        replace_file(real, replaceable_content(real), content)
    except FileChanged:
        raise OSError(errno.EBUSY, "Another program is writing it") from None


def replace_file(real: Path, before: bytes | None, after: bytes) -> bool:
    """Write `after` if the file still holds `before`, and return whether folders were made.

    Raises FileChanged or OSError, and then nothing has changed.
    """
    with _one_at_a_time, ExitStack() as stack, ExitStack() as undo:
        folder, missing = _nearest_folder(real, stack)
        first_folder = folder
        temporary = f".hermes-{secrets.token_hex(8)}.tmp"
        undo.callback(_remove, temporary, first_folder)
        file, has_name = _create(folder, temporary, 0o666 if before is None else 0o600)
        stack.callback(os.close, file)
        with open(file, "wb", closefd=False) as stream:
            stream.write(after)
        if before is not None and not missing:
            _copy_permissions(folder, real.name, file)
        os.fsync(file)

        current = None if missing else _content(folder, real.name)
        if current != before:
            raise FileChanged
        for name in missing:
            os.mkdir(name, dir_fd=folder)
            undo.callback(_remove, name, folder, is_folder=True)
            folder = os.open(name, _FOLDER, dir_fd=folder)
            stack.callback(os.close, folder)
        if not has_name and before is None:
            os.link(f"/proc/self/fd/{file}", real.name, dst_dir_fd=folder)
        else:
            # Only a rename replaces a file, and only a file with a name can be renamed.
            if not has_name:
                os.link(f"/proc/self/fd/{file}", temporary, dst_dir_fd=first_folder)
            os.rename(temporary, real.name, src_dir_fd=first_folder, dst_dir_fd=folder)
        undo.pop_all()
        with suppress(OSError):  # Some file systems cannot do this for a folder.
            os.fsync(folder)
        return bool(missing)


def _nearest_folder(real: Path, stack: ExitStack) -> tuple[int, tuple[str, ...]]:
    """Open the deepest existing folder above `real`, and name the missing folders below it."""
    existing = next(folder for folder in real.parents if os.path.lexists(folder))
    descriptor = open_without_links(existing, _FOLDER)
    stack.callback(os.close, descriptor)
    return descriptor, real.parent.relative_to(existing).parts


def _content(folder: int, name: str) -> bytes | None:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "It is not a regular file")
    # A rename would ignore the file's own mode, which the user may have set to keep it as it is.
    if not os.access(name, os.W_OK, dir_fd=folder):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    with open(_open_to_read(folder, name), "rb") as stream:
        content = stream.read(MAX_REPLACED_BYTES + 1) or b""
    if len(content) > MAX_REPLACED_BYTES:
        raise OSError(errno.EFBIG, f"A file of over {MAX_REPLACED_BYTES:,} bytes is not replaced")
    return content


def _open_to_read(folder: int, name: str) -> int:
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def _create(folder: int, name: str, mode: int) -> tuple[int, bool]:
    """Return the descriptor of a new file, and whether the file had to be given `name`."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # Not every file system supports O_TMPFILE.
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, mode, dir_fd=folder), False
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), True


def _copy_permissions(folder: int, name: str, file: int) -> None:
    """Copy the mode, and also the owner and the access control list if this user may."""
    try:
        old = _open_to_read(folder, name)
    except FileNotFoundError:
        raise FileChanged from None
    try:
        status = os.fstat(old)
        for owner in (-1, status.st_uid):
            with suppress(OSError):
                os.fchown(file, owner, status.st_gid)
        os.fchmod(file, status.st_mode & 0o777)
        if hasattr(os, "getxattr"):
            with suppress(OSError):
                key = "system.posix_acl_access"
                os.setxattr(file, key, os.getxattr(old, key))
    finally:
        os.close(old)


def _remove(name: str, folder: int, *, is_folder: bool = False) -> None:
    with suppress(OSError):
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)
