"""A private folder with limits on its total size and on the age of its files.

A file is written as a `Draft`, which reserves its room and is renamed when it is complete, so the
file appears whole or not at all. An open draft is locked. A sweep removes expired files, and the
unlocked drafts that killed hosts left. Several hosts may share the folder.
"""

import fcntl
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from hermes_host.errors import HostError
from hermes_host.storage.folders import is_locked, locked, make_private

_DRAFT_PREFIX = ".draft-"
_DEPENDENT_SEPARATOR = "+"
_TALLY_SECONDS = 60


class QuotaFolder:
    def __init__(
        self,
        folder: Path,
        quota: int,
        max_age: float,
        section: str,
        *,
        is_tallied: bool = False,
        on_expiry: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`section` names the part of the config that sets the two limits, for messages.

        With `is_tallied`, a running total is kept in a file, so that a folder of many small files
        is not scanned for each new one. `on_expiry` gets the name of each file that is about to be
        removed for its age.
        """
        self._tally = folder.with_name(f"{folder.name}.tally") if is_tallied else None
        self.folder = folder
        self._quota = quota
        self._max_age = max_age
        self._section = section
        self._on_expiry = on_expiry

    def draft(self, size: int, replacing: str | None = None) -> "Draft":
        """Reserve room for a file, or raise HostError. Only expired files are removed for it.

        `replacing` names a file that the new one will replace, whose size is not counted.
        """
        with _explained(self.folder):
            make_private(self.folder)
            with locked(self.folder):
                used, swept_at = self._read_tally()
                is_recent = 0 <= time.time() - swept_at < _TALLY_SECONDS
                if used + size > self._quota or not is_recent:
                    used, swept_at = self._sweep(replacing), time.time()
                if used + size > self._quota:
                    raise HostError(
                        f"It takes {size:,} bytes, and {used:,} of the {self._quota:,} that "
                        f"{self._section}.quota allows are in use. Raise that, or lower max_age."
                    )
                if self._tally is not None:
                    self._tally.write_text(f"{used + size} {swept_at}")
                return Draft(self.folder, size)

    def sweep(self) -> None:
        """Remove expired files and abandoned drafts. A failure is ignored."""
        with suppress(OSError), locked(self.folder):
            self._sweep(None)

    def _read_tally(self) -> tuple[int, float]:
        """Return an upper bound of the bytes in use, and the time of the last exact count."""
        with suppress(OSError, ValueError):
            if self._tally is not None:
                used, swept_at = self._tally.read_text().split()
                return int(used), float(swept_at)
        return 0, 0

    def _sweep(self, uncounted: str | None) -> int:
        """Remove what has expired and what killed hosts left. Returns the size of the rest."""
        used = 0
        oldest = time.time() - self._max_age
        with os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    is_draft = entry.name.startswith(_DRAFT_PREFIX)
                    owner = self.folder / entry.name.partition(_DEPENDENT_SEPARATOR)[0]
                    is_stale = not is_locked(owner) if is_draft else status.st_mtime < oldest
                    if is_stale:
                        if not is_draft:
                            self._on_expiry(entry.name)
                        os.unlink(entry.path)
                    elif not (uncounted and entry.name.startswith(uncounted)):
                        used += status.st_size
        return used


class Draft:
    """A file that is being written. Closing it without a commit removes it."""

    def __init__(self, folder: Path, size: int) -> None:
        descriptor, path = tempfile.mkstemp(prefix=_DRAFT_PREFIX, dir=folder)
        self._path = Path(path)
        self._file = os.fdopen(descriptor, "wb")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # The file gets its full size now, so that other hosts count it against the quota.
            self._file.truncate(size)
        except OSError:
            self.close()
            raise

    def dependent_name(self) -> str:
        """Return a new name for a file that is kept, however old, while this draft is open."""
        return f"{self._path.name}{_DEPENDENT_SEPARATOR}{secrets.token_hex(8)}"

    def write(self, data: bytes | memoryview) -> None:
        with _explained(self._path.parent):
            self._file.write(data)

    def commit(self, name: str, *, durable: bool = False) -> None:
        """Give the file its final name. With `durable`, it is synced to the disk first."""
        with _explained(self._path.parent):
            self._file.truncate()
            if durable:
                os.fsync(self._file)
            self._path.replace(self._path.with_name(name))
        self.close()

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        with suppress(OSError):
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    """Turn an OSError into a HostError that says what to do."""
    try:
        yield
    except OSError as error:
        raise HostError(
            f"{folder} cannot be written ({error.strerror}). Free some space, or change "
            "code_execution.state_dir."
        ) from None
