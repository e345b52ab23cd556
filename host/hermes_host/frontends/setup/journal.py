"""Writes the planned files, with backups and a journal from which `--undo` restores them.

The journal has one step for each write: the file's backup, a digest of what was written, and the
inverse changes. If the file still has that digest, undoing restores the backup. Otherwise it makes
the inverse changes, so that later edits are kept.

Format 1 was written by a `setup` that copied servers. Its steps are marked `copies` when they are
read, until `earlier` has converted that set-up.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs

from hermes_host.errors import HostError
from hermes_host.frontends.setup.changes import Change
from hermes_host.frontends.setup.plan import FilePlan
from hermes_host.frontends.setup.writing import check_writable, read_if_there, update

VERSION = 2


@dataclass
class Step:
    """One write to one file."""

    path: str
    backup: str | None
    """The name of the copy of the file as it was, or None if there was no file."""
    written: str | None
    """The digest of the new content, or None if the file was deleted."""
    inverse: list[Any]
    folder: int | None = None
    """The inode of the file's folder, by which the file is recognised after its project moves."""
    copies: bool = False

    @property
    def inverse_changes(self) -> list[Change]:
        return [Change(action, tuple(keys), value) for action, keys, value in self.inverse]


@dataclass
class Notes:
    """What a later `setup` and `doctor` need to know of the earlier runs."""

    kept: list[list[str]] = field(default_factory=list)
    """The name and the file of each server that `--keep` left direct."""
    projects: list[str] = field(default_factory=list)
    """The folders in which `setup` has been run."""
    left_direct: dict[str, str] = field(default_factory=dict)
    """Why the last run left a server direct that has a switch, by the server's key."""


class Journal:
    """One client's journal. It holds secrets, as the backups do, so its folder is private."""

    def __init__(self, client: str) -> None:
        """Read the journal, if there is one. Raises HostError."""
        self.folder = platformdirs.user_state_path("hermes-kernel") / "setup" / client
        self._path = self.folder / "journal.json"
        try:
            stored = json.loads(read_if_there(self._path) or '{"version": 2, "steps": []}')
            if stored["version"] not in (1, VERSION):
                raise HostError(f"{self._path} needs a newer hermes-kernel.")
            mark = {"copies": True} if stored["version"] == 1 else {}
            self.steps = [Step(**step | mark) for step in stored["steps"]]
            """The oldest first."""
            self.notes = Notes(**stored.get("notes", {}))
        except (ValueError, KeyError, TypeError):
            raise HostError(f"{self._path} is damaged. The backups are beside it.") from None

    def follow_moves(self, here: Path) -> dict[Path, Path]:
        """Point the steps at the files that have moved to this project. Return old and new paths.

        A file has moved if it is gone, and one here has its name, its content and the inode of its
        folder. The inode alone is not enough, since a new folder may get that of a deleted one.
        """
        moves = {}
        for old, step in {Path(step.path): step for step in self.steps}.items():
            if old.parent.exists():
                continue
            for folder in (here, *here.parents):
                for new in (folder / old.name, folder / old.parent.name / old.name):
                    with suppress(OSError):
                        is_same_folder = new.parent.stat().st_ino == step.folder
                        if is_same_folder and digest(new.read_bytes()) == step.written:
                            moves[old] = new
        for step in self.steps:
            step.path = str(moves.get(Path(step.path), step.path))
        return moves

    def carry_out(self, plans: list[FilePlan]) -> None:
        """Write the plans. The files are read again, since a running client may rewrite its own."""
        for plan in plans:
            plan.applied_to(read_if_there(plan.path))
            check_writable(plan.path)
        for plan in plans:
            edit = partial(self._record_step, plan, list(self.steps))
            update(plan.path, edit, private=plan.is_private)
        for step in self.steps:
            step.copies = False
        self._save()

    def _record_step(
        self, plan: FilePlan, earlier: list[Step], before: bytes | None
    ) -> bytes | None:
        """Return a file's new content, after noting how to undo it. A retry replaces the note."""
        after, _, inverse = plan.applied_to(before)
        backup = None
        if before is not None:
            backup = f"{hashlib.sha256(before).hexdigest()[:12]}-{plan.path.name.lstrip('.')}"
            update(self.folder / backup, lambda _: before)
        folder = plan.path.resolve().parent.stat().st_ino
        step = Step(str(plan.path), backup, digest(after), list(map(astuple, inverse)), folder)
        self.steps = [*earlier, step]
        self._save()
        return after

    @property
    def paths(self) -> list[Path]:
        """The files that were written, in the order in which to undo them."""
        return list(dict.fromkeys(Path(step.path) for step in self.steps))[::-1]

    def undone(self, path: Path, content: bytes | None) -> tuple[bytes | None, bool]:
        """Return what undoing leaves of a file's content, and whether that is the original."""
        is_exact = True
        for step in reversed([step for step in self.steps if step.path == str(path)]):
            backup = read_if_there(self.folder / step.backup) if step.backup else None
            # A file that we made may since have become a link, which must not be left dangling.
            can_restore = backup is not None or not (step.backup or path.is_symlink())
            if can_restore and digest(content) == step.written:
                content = backup
            elif content is not None:
                content = FilePlan(path, tuple(step.inverse_changes)).applied_to(content)[0]
                is_exact = False
            elif step.backup:
                is_exact = False
        return content, is_exact

    def leave_shared_settings(self, others: Iterable["Journal"]) -> list["Journal"]:
        """Move the undoing of our changes to `code_execution` to a client that shares the config.

        That client may rely on them, since its own `setup` found them there. Returns the journals
        that changed. Nothing is written before `undo`.
        """
        heirs = {path: other for other in others for path in other.paths}
        changed = []
        for step in reversed(self.steps):
            heir = heirs.get(Path(step.path))
            shared = [
                change
                for change in step.inverse
                if change[1][0] == "code_execution" or change[:2] == ["remove_if_empty", ["follow"]]
            ]
            if heir and shared:
                step.inverse = [change for change in step.inverse if change not in shared]
                step.written = ""  # No content has this digest, so the backup is not restored.
                heir.steps.insert(0, Step(step.path, None, "", shared))
                changed.append(heir)
        return changed

    def undo(self, heirs: Iterable["Journal"]) -> None:
        """Undo every step and delete the journal. The backups are kept."""
        paths = [p for p in self.paths if p.exists() or self.undone(p, None)[0] is not None]
        for path in paths:
            check_writable(path)
        for path in paths:
            update(path, partial(lambda path, content: self.undone(path, content)[0], path))
        for heir in heirs:
            heir._save()
        self._path.unlink()

    def _save(self) -> None:
        steps = list(map(asdict, self.steps))
        journal = {"version": VERSION, "steps": steps, "notes": asdict(self.notes)}
        update(self._path, lambda _: json.dumps(journal, indent=1, default=str).encode())


def digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()
