"""Stores a session's saved variables. The host keeps a kernel's bytes, and never unpickles them.

A file is one line of JSON, the kernel's bytes, and the SHA-256 of both.
"""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from hermes_host.config.models import Config
from hermes_host.errors import HostError, NotFound
from hermes_host.storage.folders import make_private
from hermes_host.storage.names import key_of
from hermes_host.storage.quota import Draft, QuotaFolder
from hermes_kernel.channel.wire import CHUNK_BYTES

FORMAT = 2
"""Format 1 lacks the header's `session`."""

_NAMED = "session-"
_DIGEST_BYTES = 32
_MAX_HEADER_BYTES = 1024 * 1024
_ID = re.compile(r"snap-[0-9a-f]{24}")


@dataclass(frozen=True)
class Snapshot:
    """A reference to a session's saved variables."""

    id: str
    size: int
    """The size in bytes."""
    skipped: dict[str, str]
    """Why each variable that was left out could not be saved."""


@dataclass(frozen=True)
class Header:
    """The first line of a snapshot's file."""

    python: str
    """The major and minor version of Python, since bytecode does not work in another."""
    size: int
    skipped: dict[str, str]
    execution_count: int
    reason: str
    """Why it was saved, as a clause."""
    session: str | None = None
    """The name of the session, if it has one."""


class SnapshotStore:
    """Gives the paths of one identity's snapshots."""

    def __init__(self, own_folder: Path) -> None:
        self.folder = own_folder / "snapshots"
        self._expired = own_folder / "expired-sessions"
        self._owner_draft: Draft | None = None
        self._temporary: set[Path] = set()

    def of_name(self, key: str) -> Path:
        """Return the path at which the named session with this key is saved."""
        return self.folder / f"{_NAMED}{key}"

    def saved_sessions(self, workspace: Path) -> list[str]:
        """Return the names of the workspace's sessions that have saved variables, newest first."""
        saved_at: dict[str, float] = {}
        for path in self.folder.glob(f"{_NAMED}*"):
            with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
                name = json.loads(file.readline(_MAX_HEADER_BYTES))["session"]
                if path.stem == self.of_name(key_of(workspace, name)).name:
                    saved_at[name] = path.stat().st_mtime
        return sorted(saved_at, key=lambda name: -saved_at[name])

    def mark_of_expiry(self, key: str) -> Path:
        """Return the empty file that exists if this named session's variables have expired."""
        return self._expired / key

    def of_id(self, snapshot_id: str) -> Path:
        """Return the path of an existing snapshot. Raises NotFound."""
        if not (isinstance(snapshot_id, str) and _ID.fullmatch(snapshot_id)):
            raise NotFound("That is not the id of a snapshot. One starts with snap-.")
        if not (path := self.folder / snapshot_id).exists():
            age = "code_execution.snapshots.max_age"
            raise NotFound(f"There is no snapshot {snapshot_id}. It may have passed {age}.")
        return path

    def new_path(self, key: str = "") -> Path:
        """Return a path with a new id, which starts with part of `key` so `latest` finds it."""
        return self.folder / f"snap-{(key[:8] + secrets.token_hex(12))[:24]}"

    def latest(self, key: str) -> str | None:
        """Return the id of the newest snapshot of the session with this key, if any."""
        with suppress(OSError, ValueError):
            found = self.folder.glob(f"snap-{key[:8]}*")
            return max(found, key=lambda path: path.stat().st_mtime_ns).name
        return None

    def temporary_path(self, config: Config) -> Path:
        """Return a path for a session with no name. Pass it to `release` afterwards.

        The file depends on a draft that this store holds open. If this host is killed, the next one
        therefore removes the file.
        """
        self._owner_draft = self._owner_draft or self.quota_folder(config).draft(0)
        path = self.folder / self._owner_draft.dependent_name()
        self._temporary.add(path)
        return path

    def release(self, path: Path) -> None:
        """Give a temporary path back, and close the draft if it was the last."""
        self._temporary.discard(path)
        if not self._temporary and self._owner_draft is not None:
            self._owner_draft.close()
            self._owner_draft = None

    def quota_folder(self, config: Config) -> QuotaFolder:
        limits, section = config.code_execution.snapshots, "code_execution.snapshots"
        return QuotaFolder(self.folder, limits.quota, limits.max_age, section, on_expiry=self._mark)

    def _mark(self, name: str) -> None:
        if name.startswith(_NAMED):
            with suppress(OSError):
                make_private(self._expired)
                self.mark_of_expiry(Path(name).stem.removeprefix(_NAMED)).touch(0o600)


class Saving:
    """A snapshot that is being written. Its methods use the disk, and raise HostError."""

    def __init__(self, quota_folder: QuotaFolder, path: Path, header: Header) -> None:
        line = json.dumps({"format": FORMAT, **asdict(header)}).encode() + b"\n"
        self._name = path.name
        self._digest = hashlib.sha256()
        self._draft = quota_folder.draft(
            len(line) + header.size + _DIGEST_BYTES, replacing=path.name
        )
        try:
            self.write(line)
        except BaseException:
            self.close()
            raise

    def write(self, data: bytes | memoryview) -> None:
        self._digest.update(data)
        self._draft.write(data)

    def commit(self) -> None:
        self._draft.write(self._digest.digest())
        self._draft.commit(self._name, durable=True)

    def close(self) -> None:
        self._draft.close()


class Saved:
    """An open snapshot whose checksum is right.

    Opening it raises HostError, with a clause that the caller puts into its own sentence.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise HostError(f"it cannot be read ({error.strerror})") from None
        try:
            self.header = self._verify()
        except BaseException:
            self.close()
            raise

    def chunks(self) -> Iterator[bytes]:
        self._file.seek(self._start)
        for offset in range(0, self.header.size, CHUNK_BYTES):
            yield self._file.read(min(CHUNK_BYTES, self.header.size - offset))

    def close(self) -> None:
        self._file.close()

    def _verify(self) -> Header:
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            line = self._file.readline(_MAX_HEADER_BYTES)
            fields = json.loads(line)
            version = fields.pop("format")
            if version > FORMAT:
                raise HostError(f"its format {version} needs a newer hermes-kernel")
            self._start = len(line)
            self.header = Header(**fields)
            size = self._start + self.header.size + _DIGEST_BYTES
            if os.fstat(self._file.fileno()).st_size == size:
                digest = hashlib.sha256(line)
                for chunk in self.chunks():
                    digest.update(chunk)
                if digest.digest() == self._file.read():
                    return self.header
        raise HostError("it is damaged")
