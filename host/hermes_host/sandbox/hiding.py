"""Decides, from a path alone, whether cells may see a file.

Two things hide a file: a pattern in `sandbox.hide`, and for an agent the name `.env`.
`sandbox/file_search.py` finds such files on the disk.
"""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import has_magic
from itertools import takewhile
from pathlib import Path
from typing import Self

from hermes_host.sandbox.paths import trace

HIDDEN_FILES = "files that sandbox.hide names"
ENV_FILES = ".env files"

_ANY_FOLDERS = "**"
_ENV_FILES_WITHOUT_SECRETS = (".env.example", ".env.sample", ".env.template")


def is_env_file(name: str) -> bool:
    """Whether the name is `.env` or `.env.*`, or that of an editor's copy of one."""
    name = name.lower().strip("#~")
    return (name == ".env" or name.startswith(".env.")) and name not in _ENV_FILES_WITHOUT_SECRETS


def not_loaded(path: Path) -> str:
    """Return the warning that a hidden `.env` was not loaded into a run's variables."""
    return (
        f"{path} was not loaded, since it is hidden from cells. To load it, name it in "
        "code_execution.env_files."
    )


@dataclass(frozen=True)
class Pattern:
    """One entry of `sandbox.hide`, split where its first wildcard is."""

    start: Path
    """The real path of the part that has no wildcard."""
    rest: tuple[str, ...]
    """The parts from the first wildcard on, with their case folded."""

    @classmethod
    def parse(cls, text: str, workspace: Path) -> Self:
        """Parse an entry. As in a `.gitignore`, one with no slash matches at any depth."""
        path = Path(os.path.expanduser(text))
        parts = path.parts
        if "/" not in text.rstrip("/") and not text.startswith("~") and text.strip("./"):
            parts = (_ANY_FOLDERS, *parts)
        while parts[-1:] == (_ANY_FOLDERS,):  # A folder is hidden with all that is in it.
            parts = parts[:-1]
        plain = tuple(takewhile(lambda part: not has_magic(part), parts))
        start = trace(workspace.joinpath(*plain)).real
        return cls(start, tuple(map(_folded, parts[len(plain) :])))

    def fits(self, path: str) -> bool:
        if not self.rest:
            return path == str(self.start)
        if not _part_fits(self.rest[-1], _folded(os.path.basename(path))):
            return False  # This settles nearly every file of a search, and is much quicker.
        if not Path(path).is_relative_to(self.start):
            return False
        return _parts_fit(self.rest, list(map(_folded, Path(path).relative_to(self.start).parts)))


@dataclass(frozen=True)
class Hiding:
    """The rules that hide files from one sandbox. All paths here are real paths."""

    patterns: tuple[Pattern, ...]
    env_files_in: Path | None
    """The folder whose `.env` files are hidden, at any depth."""
    opened: frozenset[Path]
    """The `.env` files that the user has named, and so opened again."""
    out: Path | None
    """Nothing in this folder is hidden, since only cells put files there."""

    def reason(self, path: str, *, is_folder: bool) -> str | None:
        """Return why this path is hidden, or None. The folders above it are not considered."""
        if any(pattern.fits(path) for pattern in self.patterns):
            return HIDDEN_FILES
        # A folder named .env is a virtual environment.
        if is_folder or self.env_files_in is None or not is_env_file(os.path.basename(path)):
            return None
        is_hidden = Path(path).is_relative_to(self.env_files_in) and Path(path) not in self.opened
        return ENV_FILES if is_hidden else None

    def hides(self, path: Path) -> bool:
        """Whether a file of this path would be hidden, even if there is none yet."""
        if self.out is not None and path.is_relative_to(self.out):
            return False
        steps: Iterable[Path] = (path, *path.parents)
        return any(self.reason(str(step), is_folder=step != path) for step in steps)


def _folded(name: str) -> str:
    """Normalize a name, since some file systems ignore differences of case and Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()


def _part_fits(pattern: str, name: str) -> bool:
    return pattern == name or fnmatchcase(name, pattern)  # A folder may be named `[slug]`.


def _parts_fit(pattern: Sequence[str], names: Sequence[str]) -> bool:
    reached = {0}  # The possible numbers of names that the pattern has matched so far.
    for part in pattern:
        if part == _ANY_FOLDERS:
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and _part_fits(part, names[n])}
    return len(names) in reached
