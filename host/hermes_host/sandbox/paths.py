"""Paths as the operating system resolves them, with the links that it meets on the way."""

import ctypes
import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

_MAX_LINKS = 40
_PLACE_ONLY = getattr(os, "O_PATH", os.O_RDONLY)
TIMESTAMP_GRAIN_NS = 20_000_000
"""Two changes this close together may have one timestamp."""

# Python's `os.stat` gives no time of birth on Linux. The numbers are from linux/stat.h.
_statx = getattr(ctypes.CDLL(None), "statx", None)
_STATX_BYTES, _STATX_BIRTH_TIME, _BIRTH_TIME_BYTES = 256, 0x800, slice(80, 92)


@dataclass(frozen=True)
class TracedPath:
    """Where a path really leads, and through which links."""

    real: Path
    links: dict[Path, str]
    """The target of each symbolic link that was followed, by the link's real location."""

    def crosses(self, folders: Sequence[Path]) -> bool:
        """Whether whoever can write in `folders` could change what this path leads to."""
        return any(inside(step, folders) for step in (self.real, *self.links))


def _target_on_disk(path: Path | str) -> str | None:
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None


def trace(
    path: Path | str, target_of: Callable[[Path], str | None] = _target_on_disk
) -> TracedPath:
    """Resolve a path as `realpath` does, and also record the links on the way.

    The links matter because a cell may be able to replace one. `target_of` returns a link's target,
    or None for a path that is not a link.
    """
    here, links = Path("/"), {}
    steps = list(reversed((whole := Path(path).absolute()).parts))
    if target_of is _target_on_disk and whole.root == "/" and ".." not in steps:
        # Most paths have no link on them, and text is much quicker to walk than `Path`s.
        prefixes = accumulate(whole.parts[1:], "{}/{}".format, initial="")
        if not any(map(_target_on_disk, prefixes)):
            return TracedPath(whole, {})
    for _ in range(_MAX_LINKS):
        while steps:
            step = steps.pop()
            here = here.parent if step == ".." else here / step
            if (target := target_of(here)) is not None:
                links[here] = target
                steps += reversed(Path(target).parts)
                here = here.parent
                break
    return TracedPath(here, links)


def open_without_links(real: Path, flags: int = _PLACE_ONLY) -> int:
    """Open a real path one part at a time, and return the descriptor.

    Raises OSError if a part is a link, which a running cell may have put there since the path was
    traced.
    """
    descriptor = os.open("/", _PLACE_ONLY)
    for depth, name in enumerate(real.parts[1:], start=2):
        folder, mode = descriptor, flags if depth == len(real.parts) else _PLACE_ONLY
        try:
            descriptor = os.open(name, mode | os.O_NOFOLLOW, dir_fd=folder)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(real)) from None
        finally:
            os.close(folder)
    if stat.S_ISLNK(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.ELOOP, "It has become a link", str(real))
    return descriptor


def read_without_links(real: Path, limit: int) -> bytes:
    """Read a file that a cell may have replaced with a link, a pipe or a huge file.

    Raises OSError, or ValueError if the file has more than `limit` bytes.
    """
    descriptor = open_without_links(real, os.O_RDONLY | os.O_NONBLOCK)
    try:
        with open(descriptor, "rb", closefd=False) as file:
            content = file.read(limit + 1) or b""
    finally:
        os.close(descriptor)
    if len(content) > limit:
        raise ValueError(f"it is over {limit:,} bytes")
    return content


def settled_change_time(path: str) -> int | None:
    """Return a path's time of change, for use as the key of a cache.

    The result is None if the path is missing, or changed so recently that another change could get
    the same timestamp.
    """
    try:
        changed_at = os.lstat(path).st_ctime_ns
    except OSError:
        return None
    return changed_at if time.time_ns() - changed_at >= TIMESTAMP_GRAIN_NS else None


def file_identity(path: Path) -> object:
    """Return a value that tells a file from any that takes its name later, or None if missing.

    The inode alone would not do, since a file system gives a freed inode to the next file. Where
    the time of birth is not known, an edit in place changes the identity too.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    born: object = getattr(status, "st_birthtime", status.st_ctime_ns)
    result = ctypes.create_string_buffer(_STATX_BYTES)
    has_result = _statx and _statx(-1, os.fsencode(path), 0, _STATX_BIRTH_TIME, result) == 0
    if has_result and ctypes.c_uint32.from_buffer(result).value & _STATX_BIRTH_TIME:
        born = result.raw[_BIRTH_TIME_BYTES]
    return status.st_dev, status.st_ino, born


def inside(path: Path, folders: Iterable[Path]) -> bool:
    """Whether a path is one of the folders or lies below one. Links are not followed."""
    return any(path.is_relative_to(folder) for folder in folders)


def real_for_any_process(path: str) -> Path | None:
    """Return the real path, or None if it has a loop or leads through /proc.

    The links in /proc differ from process to process.
    """
    traced = trace("/" + path.lstrip("/"))
    has_loop = len(traced.links) > 0 and _loops(path)
    return None if has_loop or traced.crosses([Path("/proc")]) else traced.real


def _loops(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return error.errno == errno.ELOOP
    return False
