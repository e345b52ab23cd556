"""Stores the remembered answers, in one file for each identity.

A writer holds a lock and replaces the file whole, so a reader needs no lock.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from hermes_host.config.models import IDENTITIES
from hermes_host.config.remembered import RememberedRule
from hermes_host.errors import HostError, NotFound
from hermes_host.storage.folders import make_private

FORMAT = 1
MAX_RULES = 2000
MAX_BYTES = 4 * 1024 * 1024

_NAME = "remembered.json"
_LOCK_SECONDS = 5


class RememberedStore:
    """The remembered answers of one identity."""

    def __init__(self, own_folder: Path) -> None:
        self.path = own_folder / _NAME
        self.problem: str | None = None
        """Why the latest call of `rules` could not read the file, as a warning."""
        self._rules: tuple[RememberedRule, ...] = ()
        self._stamp: tuple[int, ...] | None = None

    def rules(self) -> tuple[RememberedRule, ...]:
        """Return the rules on the disk, or none if the file is damaged.

        While the file is unchanged, this costs one `stat` and returns the same object.
        """
        try:
            status = os.stat(self.path)
            stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        except (FileNotFoundError, NotADirectoryError):
            self._rules, self._stamp, self.problem = (), None, None
            return ()
        except OSError as error:
            self._rules, self._stamp, self.problem = (), None, self._unusable(error.strerror)
            return ()
        if stamp != self._stamp or self.problem:
            try:
                self._rules, self.problem = self._read(), None
            except HostError as error:
                self._rules, self.problem = (), str(error)
            self._stamp = stamp
        return self._rules

    def add(self, rule: RememberedRule) -> None:
        """Store a rule, unless one with its id is there. Raises HostError."""
        with self._locked():
            rules = self._read()
            if all(other.id != rule.id for other in rules):
                self._write([*rules, rule])

    def remove(self, id: str) -> None:
        """Raises HostError."""
        with self._locked():
            self._write([rule for rule in self._read() if rule.id != id])

    def _read(self) -> tuple[RememberedRule, ...]:
        try:
            with open(self.path, "rb") as file:
                stored = json.loads(file.read(MAX_BYTES))
            if stored["format"] != FORMAT:
                raise HostError(self._unusable("it has the format of another release"))
            return _rules_adapter().validate_python(stored["rules"])
        except FileNotFoundError:
            return ()
        except OSError as error:
            raise HostError(self._unusable(error.strerror)) from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise HostError(self._unusable("it is damaged")) from None

    def _write(self, rules: Sequence[RememberedRule]) -> None:
        data = json.dumps({"format": FORMAT, "rules": [rule.to_dict() for rule in rules]}).encode()
        if len(rules) > MAX_RULES or len(data) > MAX_BYTES:
            raise HostError(
                f"{self.path} is full: it holds up to {MAX_RULES:,} remembered answers and "
                f"{MAX_BYTES:,} bytes. Make room with `hermes-kernel forget`."
            )
        draft = self.path.with_suffix(".draft")
        with open(draft, "wb", opener=_open_privately) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        # Two writes within one tick of the file system's clock must still look different.
        before = self.path.stat().st_mtime_ns if self.path.exists() else 0
        os.utime(draft, ns=(time.time_ns(), max(time.time_ns(), before + 1)))
        draft.replace(self.path)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the writers' lock. The wait is limited, since its holder may be suspended."""
        deadline = time.monotonic() + _LOCK_SECONDS
        try:
            make_private(self.path.parent)
            with open(self.path.with_suffix(".lock"), "wb", opener=_open_privately) as lock:
                while not _try_lock(lock.fileno()):
                    if time.monotonic() > deadline:
                        raise HostError(f"Another process keeps {self.path} locked. Try again.")
                    time.sleep(0.005)
                yield
        except OSError as error:
            raise HostError(f"{self.path} cannot be written: {error.strerror}.") from None

    def _unusable(self, why: str | None) -> str:
        return (
            f"The remembered answers in {self.path} allow nothing, because the file cannot be "
            f"read: {why}. Restore it, or delete it to start again."
        )


def list_remembered(state_folder: Path) -> tuple[list[RememberedRule], list[str]]:
    """Return everyone's rules, the oldest first, and a warning for each unreadable file."""
    stores = _stores(state_folder)
    rules = sorted((rule for store in stores for rule in store.rules()), key=lambda r: r.created_at)
    return rules, [store.problem for store in stores if store.problem]


def forget(state_folder: Path, id: str) -> RememberedRule:
    """Delete a rule and return it. Raises NotFound, and HostError if it cannot be deleted."""
    for store in _stores(state_folder):
        for rule in store.rules():
            if rule.id == id:
                store.remove(id)
                return rule
    raise NotFound(
        f"No remembered answer has the id {id!r}. `hermes-kernel remembered` lists them."
    )


def _stores(state_folder: Path) -> list[RememberedStore]:
    others = [path.parent for path in state_folder.glob(f"{IDENTITIES}/*/{_NAME}")]
    return [RememberedStore(folder) for folder in (state_folder, *others)]


@cache
def _rules_adapter() -> TypeAdapter[tuple[RememberedRule, ...]]:
    return TypeAdapter(tuple[RememberedRule, ...])


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
