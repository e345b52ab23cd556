"""Writes the planned files, with backups and a journal from which `--undo` restores them.

The journal has one step for each write: the file's backup, a digest of what was written, and the
inverse changes. If the file still has that digest, undoing restores the backup. Otherwise it makes
the inverse changes, so that later edits are kept.
"""

import hashlib
import json
import os
import stat
import tempfile
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from hermes_host.errors import HostError
from hermes_host.frontends.setup.changes import Change, EditedFile
from hermes_host.storage.folders import make_private

VERSION = 1


@dataclass
class FilePlan:
    """The changes to make to one file."""

    path: Path
    changes: list[Change] = field(default_factory=list)
    template: bytes = b""
    """The content to start from if the file does not exist."""
    holds_secrets: bool = False

    def edited(self, content: bytes | None) -> EditedFile:
        """Apply the changes to `content`, or to the template if it is None. Raises ConfigError."""
        file = EditedFile(self.path, self.template if content is None else content)
        for change in self.changes:
            file.make(change)
        return file


def read_if_there(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise HostError(f"{path} cannot be read: {error.strerror}.") from None


class Journal:
    """One client's journal. It holds secrets, as the backups do, so its folder is private."""

    def __init__(self, client: str) -> None:
        self.folder = platformdirs.user_state_path("hermes-kernel") / "setup" / client
        self._path = self.folder / "journal.json"

    def steps(self) -> list[dict[str, Any]]:
        """Return a step for each file that was written, the oldest first."""
        try:
            content = read_if_there(self._path)
            journal = json.loads(content) if content else None
            if journal and journal["version"] != VERSION:
                raise HostError(f"{self._path} needs a newer hermes-kernel.")
            return list(journal["steps"]) if journal else []
        except (ValueError, KeyError, TypeError):
            raise HostError(f"{self._path} is damaged. The backups are beside it.") from None

    def carry_out(self, plans: list[FilePlan]) -> None:
        """Write the plans. The files are read again, since a running client may rewrite its own."""
        steps = self.steps()
        writes = []
        for plan in plans:
            before = read_if_there(plan.path)
            file = plan.edited(before)
            if file.made:
                _check_writable(plan.path)
                writes.append((plan, before, file.content(), file.inverse))
        for plan, before, after, inverse in writes:
            step = {"path": str(plan.path), "backup": None, "written": _digest(after)}
            if before is not None:
                backup = _digest(before)[:12] + f"-{plan.path.name.lstrip('.')}"
                _write(self.folder / backup, before, private=True)
                step["backup"] = backup
            steps.append(step | {"inverse": list(map(astuple, inverse))})
            self._save(steps)
            _write(plan.path, after, private=plan.holds_secrets)

    def undone(self) -> dict[Path, tuple[bytes | None, bool]]:
        """Return what undoing would leave in each file, without writing anything.

        Each value is the content, or None for no file, and whether that is exactly the original.
        """
        files: dict[Path, tuple[bytes | None, bool]] = {}
        for step in reversed(self.steps()):
            path = Path(step["path"])
            content, is_exact = files[path] if path in files else (read_if_there(path), True)
            backup = step["backup"] and read_if_there(self.folder / step["backup"])
            is_backup_lost = step["backup"] and backup is None
            if content is not None and _digest(content) == step["written"] and not is_backup_lost:
                content = backup
            elif content is not None:
                inverse = [Change(action, tuple(keys), v) for action, keys, v in step["inverse"]]
                content, is_exact = FilePlan(path, inverse).edited(content).content(), False
            files[path] = content, is_exact and (content is not None or not step["backup"])
        return files

    def undo(self) -> None:
        """Undo every step and delete the journal. The backups are kept."""
        files = self.undone()
        for path in files:
            _check_writable(path)
        for path, (content, _) in files.items():
            if content is None:
                path.unlink(missing_ok=True)
            else:
                _write(path, content, private=False)
        self._path.unlink()

    def _save(self, steps: list[dict[str, Any]]) -> None:
        text = json.dumps({"version": VERSION, "steps": steps}, indent=1, default=str)
        _write(self._path, text.encode(), private=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _check_writable(path: Path) -> None:
    real = path.resolve()
    folder = next(folder for folder in real.parents if folder.exists())
    if not os.access(folder, os.W_OK) or (real.exists() and not os.access(real, os.W_OK)):
        raise HostError(f"{real} cannot be written, so nothing was changed. Make it writable.")


def _write(path: Path, content: bytes, *, private: bool) -> None:
    """Write a file in one step. A symbolic link is followed, and a new file is private."""
    real = path.resolve()
    try:
        make_private(real.parent)
        with tempfile.NamedTemporaryFile(dir=real.parent, delete=False) as draft:
            try:
                if not private and real.exists():
                    old = real.stat()
                    os.fchmod(draft.fileno(), stat.S_IMODE(old.st_mode))
                    with suppress(PermissionError):
                        os.fchown(draft.fileno(), old.st_uid, old.st_gid)
                draft.write(content)
                draft.flush()
                os.fsync(draft.fileno())
                os.replace(draft.name, real)
            finally:
                Path(draft.name).unlink(missing_ok=True)
    except OSError as error:
        advice = "`setup --undo` takes back what was changed before it"
        raise HostError(f"{path} cannot be written ({error.strerror}). {advice}.") from None
