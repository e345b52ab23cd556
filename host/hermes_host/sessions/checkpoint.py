"""The file that holds a session's variables while the session has no kernel.

Once a cell runs without being saved, the file is out of date and must not pass for the latest
state. A named session's file is then renamed to `.earlier`. If the host ends without saving again,
the next host loads that file, and warns that the later work is missing.
"""

import asyncio
import os
import secrets
from contextlib import closing, suppress
from pathlib import Path

from hermes_host.cells.context import HostContext
from hermes_host.errors import HostError
from hermes_host.kernels import transfer
from hermes_host.kernels.connection import KernelConnection
from hermes_host.storage.names import NameLock
from hermes_host.storage.snapshots import Header, Saved


class Checkpoint:
    """Saves and loads one session's variables, and knows whether the saved ones are current."""

    def __init__(self, context: HostContext, lock: NameLock | None) -> None:
        """A session with a name has a lock, and a file that outlasts the host."""
        self._context = context
        self._lock = lock
        self._store = context.snapshots()
        self._path = self._store.of_name(lock.key) if lock else None
        self.is_named = lock is not None
        self.key = lock.key if lock else secrets.token_hex(4)
        self.was_abandoned = lock is not None and lock.has_unsaved_work
        """Whether an earlier host ended with work in this session that it had not saved."""
        self.is_outdated = False
        """Whether the saved variables date from before that unsaved work."""
        self._earlier = self._path and self._path.with_suffix(".earlier")
        if self._path and self._earlier and self.was_abandoned and not os.path.exists(self._path):
            self.is_outdated = os.path.exists(self._earlier)
        self.is_saved = self.is_outdated or bool(self._path and os.path.exists(self._path))

    @property
    def has_expired(self) -> bool:
        """Whether variables were saved under this name, and have been removed for their age."""
        if self._path is None or not os.path.exists(self._store.mark_of_expiry(self.key)):
            return False
        return not any(path and os.path.exists(path) for path in (self._path, self._earlier))

    async def save(self, kernel: KernelConnection, reason: str, *, again: bool = False) -> Header:
        """Save the kernel's variables. Raises HostError.

        After a failure the previous save no longer counts, so that older variables cannot pass for
        the latest. The exception is `again`, which says that no cell has run since that save.
        """
        try:
            config = self._context.catalog.usable_config()
            self._path = self._path or self._store.temporary_path(config)
            header = await self.save_to(self._path, kernel, reason)
        except HostError:
            if not again:
                self.outdate()
            raise
        self._remove(self._earlier)
        self.is_saved, self.is_outdated = True, False
        self.mark(unsaved=False)
        return header

    async def save_to(self, path: Path, kernel: KernelConnection, reason: str) -> Header:
        config = self._context.catalog.usable_config()
        max_size = config.code_execution.snapshots.max_size
        folder, name = self._store.quota_folder(config), self._lock.name if self._lock else None
        return await transfer.save(kernel, folder, path, max_size, reason, name)

    async def load(self, kernel: KernelConnection) -> tuple[Header, dict[str, str]]:
        """Load the variables into a kernel, and return the header and those that are missing.

        Raises HostError with a message that can follow "because".
        """
        path = self._earlier if self.is_outdated else self._path
        assert path is not None
        if self.has_expired:
            self.is_saved = False
            raise HostError("they were older than code_execution.snapshots.max_age")
        try:
            with closing(await asyncio.to_thread(Saved, path)) as saved:
                return saved.header, await transfer.load(kernel, saved)
        except HostError as error:
            self.is_saved, kept = False, ""
            # Keep the file, since it may still open with another interpreter or release.
            with suppress(OSError):
                aside = path.rename(self._store.new_path())
                kept = f". It is kept as the snapshot {aside.name}"
            raise HostError(f"{error}{kept}") from None

    def mark(self, *, unsaved: bool) -> None:
        """Record for the next host whether a named session has work that is not saved."""
        if self._lock is not None:
            self._lock.has_unsaved_work = unsaved
            self._remove(self._store.mark_of_expiry(self.key))

    def announce_closing(self) -> None:
        if self._lock is not None:
            self._lock.announce_closing()

    def outdate(self) -> None:
        """Stop treating the saved variables as current.

        A named session's file is set aside for the next host, in case this host never saves again.
        """
        if self._path and self._earlier:
            with suppress(OSError):
                self._path.replace(self._earlier)
        self.is_saved = self.is_outdated = False
        self._remove(self._path)

    def discard(self) -> None:
        self.is_saved = self.is_outdated = False
        self._remove(self._path)
        self._remove(self._earlier)

    def _remove(self, path: Path | None) -> None:
        if path is not None:
            with suppress(OSError):
                path.unlink()

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()
        elif self._path is not None:
            self.discard()
            self._store.release(self._path)


def name_skipped(skipped: dict[str, str]) -> str:
    """List variables for a message, each with the reason why it was left out."""
    return "; ".join(f"{name} ({why})" for name, why in skipped.items())
