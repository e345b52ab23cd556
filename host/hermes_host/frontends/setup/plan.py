"""Collects the changes that `setup` means to make, and shows readers the files as they would be."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from hermes_host.config.following.files import Files
from hermes_host.config.following.json_parts import Keys
from hermes_host.frontends.setup.changes import Change, EditedFile, read_document
from hermes_host.frontends.setup.writing import read_if_there

Edit = tuple[Path, Change]


@dataclass(frozen=True)
class FilePlan:
    """The changes to make to one file."""

    path: Path
    changes: tuple[Change, ...] = ()
    template: bytes = b""
    """The content to start from if the file does not exist."""
    is_deleted: bool = False
    """Whether the file is deleted instead."""
    is_private: bool = False
    """Whether only its owner may read it afterwards. A new file is always private."""

    def applied_to(self, content: bytes | None) -> tuple[bytes | None, list[Change], list[Change]]:
        """Return the new content, the changes that had an effect, and those that undo them.

        None stands for no file. Raises ConfigError.
        """
        if self.is_deleted:
            return None, [], []
        start = self.template if content is None else content
        if not self.changes:
            return start or content, [], []
        file = EditedFile(self.path, start)
        for change in self.changes:
            file.make(change)
        return file.content() or (None if content is None else b""), file.made, file.inverse


class Plan:
    """The plans for several files, in the order of writing. A plan never changes."""

    def __init__(self) -> None:
        self._files: dict[Path, FilePlan] = {}
        # Plans that derive from one another share these, since a client's file can be megabytes.
        self._on_disk = lru_cache(None)(read_if_there)
        self._parsed = lru_cache(None)(read_document)
        self._contents: dict[str, bytes | None] = {}

    def with_file(self, file: FilePlan) -> "Plan":
        """Return this plan with one file's plan added or replaced."""
        plan = Plan()
        plan._files = self._files | {file.path: file}
        plan._on_disk, plan._parsed, plan._contents = self._on_disk, self._parsed, self._contents
        return plan

    def with_edits(self, edits: Iterable[Edit]) -> "Plan":
        """Return this plan with more changes."""
        plan = self
        for path, change in edits:
            file = plan._files.get(path, FilePlan(path))
            plan = plan.with_file(replace(file, changes=(*file.changes, change)))
        return plan

    def with_private(self, paths: Iterable[Path]) -> "Plan":
        """Return this plan with some of its files made private."""
        plan = self
        for path in paths:
            plan = plan.with_file(replace(plan._files[path], is_private=True))
        return plan

    def __contains__(self, path: Path) -> bool:
        return path in self._files

    def effective(self) -> Iterator[FilePlan]:
        """Yield the plan of each file that would change. Raises ConfigError for an unsafe edit."""
        return (f for path, f in self._files.items() if self.content(path) != self._on_disk(path))

    def content(self, path: Path) -> bytes | None:
        """Return what a file would hold, or None if it would not exist. Raises HostError."""
        file = self._files.get(path)
        if file is None:
            return self._on_disk(path)
        key = repr(file)
        if key not in self._contents:
            self._contents[key] = file.applied_to(self._on_disk(path))[0]
        return self._contents[key]

    def document(self, path: Path) -> dict[str, Any]:
        """Return a file's data as it would be. Do not change it. Raises HostError."""
        return self._parsed(self.content(path) or b"", path)


class PlannedFiles(Files):
    """The files as a reader would find them after a plan has been carried out."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan

    def content(self, path: Path) -> bytes | None:
        return self._plan.content(path) if path in self._plan else super().content(path)

    def exists(self, path: Path) -> bool:
        return self.content(path) is not None if path in self._plan else super().exists(path)

    def document(self, path: Path) -> dict[str, Any]:
        return self._plan.document(path)

    def json_parts(self, path: Path, wanted: Iterable[Keys]) -> dict[str, Any]:
        return self._plan.document(path)
