"""Finds the user's own repositories, which are the only ones that a git server may open.

Git runs the commands that a repository's config and hooks name. The server can write where a cell
cannot, so opening a repository that a cell had made would give the cell those rights.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from hermes_host.config.known_servers import words_of
from hermes_host.config.models import ServerConfig, ServerSandbox
from hermes_host.sandbox import protected, system
from hermes_host.sandbox.paths import inside, read_without_links, trace
from hermes_host.sandbox.spec import SandboxSpec

HOW_TO_NAME_ONE = (
    "If it is the user's, they can name it in the server's entry, as in sandbox: {write: [PATH]}, "
    "and restart the host."
)

_NAMING_OPTION = re.compile(r"-r|--repo(sitory)?(-path|-dir)?")
_OPTIONS_OF_RUNNERS = ("--directory", "--project", "--from", "--with", "--with-editable", "cd")
_WORK_TREE = re.compile(r'^\s*worktree\s*=\s*"?([^"\n]+)', re.I | re.M)
_MAX_FILE_BYTES = 100_000

_OPENED_TO_CELLS: dict[Path, bool] = {}
"""The folders that this process has let cells write, and whether each began as a repository."""


@dataclass(frozen=True)
class Repository:
    """A checkout and its git folder. For a bare repository, the two are the same."""

    checkout: Path
    git: Path
    """The folder in which git keeps this checkout's files."""

    @property
    def common(self) -> Path:
        """The main git folder.

        It is derived from the path, since a cell may have written the files that name it.
        """
        return self.git.parents[1] if self.git.parent.name == "worktrees" else self.git

    @property
    def folders(self) -> tuple[Path, ...]:
        return self.checkout, self.common

    def holds(self, git: Path) -> bool:
        """Whether a git folder is this one's, or that of one of its submodules or worktrees."""
        inner = [self.common / "modules", self.common / "worktrees"]
        return git == self.common or inside(git, inner)


@dataclass(frozen=True)
class UsersRepositories:
    """The repositories that a git server may open, and the folders that cells can write."""

    writable: tuple[Repository, ...] = ()
    readable: tuple[Repository, ...] = ()
    cells_write: tuple[Path, ...] = ()

    @property
    def all(self) -> tuple[Repository, ...]:
        return (*self.writable, *self.readable)

    def problem_with(self, cwd: Path, arguments: Mapping[str, Any]) -> str | None:
        """Return why a call's `repo_path` is refused, or None if it is the user's.

        GitPython opens that path and runs its hooks without calling git, so the wrapper around git
        cannot check it.
        """
        given = arguments.get("repo_path")
        if given is None or (isinstance(given, str) and self._is_users(cwd, given)):
            return None
        known = ", ".join(sorted({str(each.checkout) for each in self.all})[:10]) or "none"
        return (
            f"repo_path must be the plain path of a repository that is known to be the user's, "
            f"and {given!r} is not. Those known are: {known}. {HOW_TO_NAME_ONE}"
        )

    def _is_users(self, cwd: Path, given: str) -> bool:
        # GitPython expands variables, and a `..` could go back through a folder that a cell swaps.
        if re.search(r"^~|[$\0]", given) or ".." in Path(given.lstrip("./")).parts:
            return False
        route = trace(cwd / given)
        if any(inside(link, self.cells_write) for link in route.links):
            return False
        if route.real != trace(os.path.normpath(cwd / given)).real:
            return False
        found = _repository_at(route.real)
        if found is None or found in self.all:
            return found is not None
        is_fixed = not inside(found.checkout, self.cells_write)
        return is_fixed and any(each.holds(found.git) for each in self.all)


def users_repositories(entry: ServerConfig, spec: SandboxSpec, cwd: Path) -> UsersRepositories:
    """Find the repositories that a server may open. `spec` is the cells'. This reads the disk."""
    added = entry.sandbox or ServerSandbox()
    opened = _OPENED_TO_CELLS.copy()
    cells_write = [*dict.fromkeys([*spec.writable(), *opened])]
    routes = map(trace, _named_folders(entry, cwd))
    named = [each.real for each in routes if not any(inside(x, cells_write) for x in each.links)]
    writable = [*filter(None, map(_repository_around, named))]
    writable += _repositories_in(spec.anchored(added.write), cells_write)
    writable += _repositories_in([spec.workspace], cells_write, are_named=False)
    readable = [*_repositories_in(spec.anchored((*added.read, *spec.read)), cells_write)]
    own = _repository_around(trace(spec.workspace).real)
    # In a writable workspace, a cell of an earlier host may have made the workspace's repository.
    # That gains the cell nothing as long as the server is given no more than this repository.
    is_given_more = bool(writable) or added != ServerSandbox()
    if own is not None and not (is_given_more and inside(own.git, cells_write)):
        writable.append(own)
    if spec.read_only:
        writable, readable = [], [*writable, *readable]

    def older_than_cells(found: list[Repository]) -> tuple[Repository, ...]:
        return tuple(each for each in dict.fromkeys(found) if opened.get(each.checkout, True))

    return UsersRepositories(
        older_than_cells(writable), older_than_cells(readable), tuple(cells_write)
    )


def note_folders_of_cells(entry: ServerConfig, spec: SandboxSpec, cwd: Path) -> None:
    """Record which folders cells are about to get, and which of them are repositories already.

    Call this before cells can write. The config alone would not tell, since a session may have a
    workspace of its own.
    """
    added, writable = entry.sandbox or ServerSandbox(), spec.writable()
    named = [*_named_folders(entry, cwd), *spec.anchored((*added.read, *added.write))]
    above = [step for real in (trace(x).real for x in named) for step in (real, *real.parents)]
    for folder in (*writable, *(step for step in above if inside(step, writable))):
        _OPENED_TO_CELLS.setdefault(folder, _has_a_repository(folder))


def working_folder(entry: ServerConfig, cwd: Path) -> Path:
    """Return where the server's relative paths start, if it is started in `cwd`."""
    for before, word in pairwise(_words(entry)):
        if before in ("--directory", "cd"):
            cwd /= word
    return cwd


def _named_folders(entry: ServerConfig, cwd: Path) -> list[Path]:
    """Return the folders that a git server's arguments give as repositories, or else its `cwd`."""
    start, named = working_folder(entry, cwd), []
    for before, word in pairwise(_words(entry)):
        # Only words that look like paths count. A cell could name a folder after any other word,
        # such as a module's name.
        is_path = word.startswith(("/", ".")) and before not in _OPTIONS_OF_RUNNERS
        if _NAMING_OPTION.fullmatch(before) or (is_path and os.path.exists(start / word / ".git")):
            named.append(start / word)
    return named or ([] if entry.cwd is None else [cwd])


def _words(entry: ServerConfig) -> list[str]:
    return [part for word in words_of(entry.command_line) for part in _option_and_value(word)]


def _option_and_value(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _repositories_in(
    folders: Sequence[Path], cells_write: Sequence[Path], *, are_named: bool = True
) -> Iterator[Repository]:
    """Yield the repositories near the top of the folders that no cell can have made.

    With `are_named`, a folder that is itself a repository counts wherever it lies.
    """
    for route in map(trace, folders):
        if any(inside(link, cells_write) for link in route.links):
            continue
        candidates = [route.real] if are_named else []
        if not inside(route.real, cells_write):
            candidates += [
                folder
                for folder, names in protected.near_the_top(route.real)
                if ".git" in names
                and not inside(folder, cells_write)
                and ".hermes" not in folder.relative_to(route.real).parts
            ]
        yield from filter(None, map(_repository_at, candidates))


def _repository_around(folder: Path) -> Repository | None:
    for each in (folder, *folder.parents):
        if _has_a_repository(each):
            return _repository_at(each)
    return None


def _has_a_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git") or protected.is_repository(folder)


def _repository_at(checkout: Path) -> Repository | None:
    """Return the repository whose checkout this is, or None.

    The result is also None if the checkout holds the home folder, if `.git` is a link, or if `.git`
    names a git folder that does not point back to this checkout.
    """
    git = checkout / ".git"
    if system.holds_users_files(checkout) or os.path.islink(git):
        return None
    if os.path.isfile(git / "HEAD"):
        return Repository(checkout, git)
    if not os.path.lexists(git):
        return Repository(checkout, checkout) if protected.is_repository(checkout) else None
    git = trace(checkout / _text(git).removeprefix("gitdir:").strip()).real
    if git.parent.name == "worktrees":
        points_back = [os.path.dirname(_text(git / "gitdir").strip())]
    else:
        points_back = _WORK_TREE.findall(_text(git / "config"))
    if any(path and trace(git / path.strip()).real == checkout for path in points_back):
        return Repository(checkout, git)
    return None


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        return os.fsdecode(read_without_links(path, _MAX_FILE_BYTES)).replace("\0", "")
    return ""
