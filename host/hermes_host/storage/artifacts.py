"""Stores the files that cells hand to their callers. Several hosts may share the folder.

An artifact is two files: its content, named by its id, and its description in `ID.json`.
"""

import hashlib
import json
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from hermes_host.config.models import IDENTITIES, Config
from hermes_host.errors import HostError, NotFound
from hermes_host.storage.quota import Draft, QuotaFolder

URI_PREFIX = "hermes://artifacts/"

_LAYOUT = "v1"
_ID = re.compile(r"[0-9a-f]{64}")
_MIME_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Artifact:
    """A reference to a stored file. `Host.artifact` gives the file."""

    id: str
    """The SHA-256 of the content, unless the same content is stored with another name or type."""
    name: str
    mime_type: str
    size: int

    @property
    def uri(self) -> str:
        return URI_PREFIX + self.id

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "uri": self.uri}


class ArtifactStore:
    """The artifacts of one identity. Its methods use the disk, and raise HostError."""

    def __init__(self, config: Config, own_folder: Path | None = None) -> None:
        self._limits = limits = config.code_execution.artifacts
        folder = (own_folder or config.own_folder) / "artifacts" / _LAYOUT
        self._quota_folder = QuotaFolder(
            folder, limits.quota, limits.max_age, "code_execution.artifacts", is_tallied=True
        )

    def begin(self, name: str, mime_type: str, size: int) -> "Upload":
        """Check an announced artifact against the limits, and reserve room for it."""
        if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
            raise HostError(f"An artifact's name has 1 to {_MAX_NAME_LENGTH} printable characters.")
        if not _MIME_TYPE.fullmatch(mime_type):
            raise HostError("An artifact's mime_type looks like text/csv, with no parameters.")
        if size > self._limits.max_size:
            raise HostError(
                f"{name!r} takes {size:,} bytes, and code_execution.artifacts.max_size is "
                f"{self._limits.max_size:,}. Nothing was stored; compress it or split it."
            )
        return Upload(
            self._quota_folder, self._quota_folder.draft(size), Artifact("", name, mime_type, size)
        )

    def sweep(self) -> None:
        self._quota_folder.sweep()

    def find(self, artifact_id: str) -> tuple[Artifact, Path]:
        """Return an artifact and its file, given its id or its URI. Raises NotFound."""
        artifact_id = artifact_id.removeprefix(URI_PREFIX)
        if _ID.fullmatch(artifact_id):
            path = self._quota_folder.folder / artifact_id
            with suppress(OSError, ValueError, TypeError):
                status = path.stat()
                found = Artifact(**json.loads(path.with_suffix(".json").read_bytes()))
                is_whole = status.st_size == found.size  # A power cut may have left it shorter.
                if is_whole and time.time() - status.st_mtime <= self._limits.max_age:
                    return found, path
        raise NotFound(
            f"There is no artifact with the id {artifact_id[:80]!r}. One is kept for "
            f"{self._limits.max_age:g} s (code_execution.artifacts.max_age)."
        )


def find_anyones(config: Config, artifact_id: str) -> tuple[Artifact, Path]:
    """Find an artifact whichever identity stored it. Raises NotFound."""
    for folder in chain([config.state_folder], config.state_folder.glob(f"{IDENTITIES}/*")):
        with suppress(NotFound):
            return ArtifactStore(config, folder).find(artifact_id)
    return ArtifactStore(config).find(artifact_id)  # This raises the usual NotFound.


class Upload:
    """An artifact whose content is arriving in pieces."""

    def __init__(self, quota_folder: QuotaFolder, draft: Draft, announced: Artifact) -> None:
        self._quota_folder = quota_folder
        self._draft = draft
        self._announced = announced
        self._bytes_left = announced.size
        self._digest = hashlib.sha256()

    def write(self, data: bytes) -> Artifact | None:
        """Add a piece. Returns the stored artifact once the announced size has arrived."""
        if len(data) > self._bytes_left:
            raise HostError("The artifact is larger than was announced.")
        self._draft.write(data)
        self._digest.update(data)
        self._bytes_left -= len(data)
        if self._bytes_left:
            return None
        stored = replace(self._announced, id=self._digest.hexdigest())
        description = json.dumps(asdict(stored)).encode()
        # The same content under another name gets another id, so the first keeps its name.
        with suppress(OSError):
            if (self._quota_folder.folder / f"{stored.id}.json").read_bytes() != description:
                stored = replace(stored, id=hashlib.sha256(description).hexdigest())
                description = json.dumps(asdict(stored)).encode()
        with self._quota_folder.draft(len(description)) as draft:
            draft.write(description)
            draft.commit(f"{stored.id}.json")
        self._draft.commit(stored.id)
        return stored

    def close(self) -> None:
        self._draft.close()
