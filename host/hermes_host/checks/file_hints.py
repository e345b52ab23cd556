"""Hints about the files that the sandbox hides from a cell, or keeps read-only.

Only the sandbox's plan and the config are consulted. Looking at the disk would reveal to the cell
which files exist outside the sandbox.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from hermes_host.checks.hints import Hint, with_edit
from hermes_host.sandbox.hiding import ENV_FILES, HIDDEN_FILES
from hermes_host.sandbox.paths import inside
from hermes_host.sandbox.plan import AGENTS_WORKSPACE, READ_ONLY_WORKSPACE
from hermes_host.sandbox.protected import PROTECTED_FILES, REPOSITORIES
from hermes_host.sandbox.spec import Confinement, SandboxSpec

_MISSING = re.compile(r"No such file or directory|Directory nonexistent|non-existent directory")
_DATABASE = re.compile(r"a readonly database|unable to open database")
_READ_ONLY = re.compile(rf"Read-only file system|Device or resource busy|{_DATABASE.pattern}")
_REFUSED = re.compile(rf"Permission denied|{_MISSING.pattern}|{_READ_ONLY.pattern}")
# Python quotes the path after the error, our helpers do not, and the shell's tools put it before.
_PATH = re.compile(
    r"""['"\u2018](?P<quoted>[^'"\u2019]+)['"\u2019]|(?P<bare>[^\s:]+): [A-Z][^:]*$"""
    r"|(?:denied|system|busy|directory): (?P<last>[^\s'\"].*)$"
)
_DATABASE_IN_CODE = re.compile(
    r"""(?:sqlite3\.connect\(["']|!sqlite3 +)(?:file:)?([^\s"'?]{1,500})"""
)

_LOOKS_IN_PYTHON = r"listdir|scandir|walk|[ir]?glob|iterdir|exists|is_?file|is_?dir"
_LOOKS = re.compile(rf"\b(?:{_LOOKS_IN_PYTHON})\(")
_PATH_IN_CODE = re.compile(
    rf"""(?:\b(?:{_LOOKS_IN_PYTHON}|Path|expanduser)\([rf]?["']|["'](?=(?:\.\.|~)/))"""
    r"""([^"'\n]{1,500})"""
)
_FOLDERS_IN_CODE = {"Path.cwd().parent": "..", "Path.home()": "~"}
_LISTING_COMMAND = re.compile(
    r"""(?:^|[!%]|\(["']|[;&] )(?:ls|find|tree|du) ([^\n;&|>"']{1,500})""", re.MULTILINE
)
_CHANGES_FOLDER = re.compile(r"\b(?:cd |chdir\(|cwd=|workdir=)")
_WILDCARD = re.compile(r"[*?\[{$]")
_MAX_PATHS = 20
_WORKSPACES = (AGENTS_WORKSPACE, READ_ONLY_WORKSPACE)

_ALWAYS = "The config, the state folder and other sessions' files cannot be opened."
_MUST_EXIST = "For a new file, name its folder, which must first be made outside the sandbox."
_OUT = "Save results in the folder OUT (`from hermes_tools import OUT`)"
_WRITE_FILE = (
    "To change a file of the project, call write_file(path, content) or patch(path, old_string, "
    "new_string) from hermes_tools, which need the user's permission."
)
_READ_A_DATABASE = (
    "SQLite writes beside a database in WAL mode even to read it. If no program is changing it, "
    'read it with sqlite3.connect("file:PATH?immutable=1", uri=True).'
)


@dataclass(frozen=True)
class Surroundings:
    """A cell that has run, and the sandbox in which it ran."""

    code: str
    confinement: Confinement
    cwd: Path
    own_home: Path | None
    """What `~` means to the cell. Like `cwd`, it is the kernel's word."""
    opened: SandboxSpec | None
    """What the config opens now, or None if the kernel does not have this machine's paths."""

    def path(self, name: str) -> Path:
        if self.own_home is not None and name.partition("/")[0] == "~":
            name = f"{self.own_home}{name[1:]}"
        return Path(os.path.normpath(self.cwd / name))


def refused_file_hint(line: str, around: Surroundings) -> Hint | None:
    """Return a hint if this line of an error is about a file that the sandbox refused."""
    if not _REFUSED.search(line):
        return None
    named = [found[found.lastgroup or 0] for found in _PATH.finditer(line)]
    if is_database := bool(_DATABASE.search(line)):  # SQLite's errors name no file.
        named = _DATABASE_IN_CODE.findall(around.code)[-1:]
    paths = [around.path(name) for name in named if not name.startswith(("/proc", "/dev"))]
    hint = _refused_paths_hint(line, paths, around)
    if is_database and hint is not None and hint.kind == "write":
        for_person = hint.for_person and f"{_READ_A_DATABASE} {hint.for_person}"
        return replace(
            hint, for_agent=f"{_READ_A_DATABASE} {hint.for_agent}", for_person=for_person
        )
    return hint


def hidden_listing_hint(around: Surroundings) -> Hint | None:
    """Return a hint if the cell's code lists, or tests for, a path that the sandbox hides.

    That raises no error: the path only seems to be missing or nearly empty.
    """
    confinement = around.confinement
    for name in islice(_paths_looked_at(around.code), _MAX_PATHS):
        path = around.path(name)
        if hint := _own_home_hint(path, around):
            return hint
        if confinement.can_read(path) or _is_the_sandboxs_own(path, around):
            continue
        if not name.startswith("/") and _CHANGES_FOLDER.search(around.code):
            continue
        if what := confinement.kept_as(path):
            return _guarded_file_hint(what)
        return _unopened_entry_hint(path, around) or with_edit(
            "read",
            f"The sandbox hides {str(path)[:200]!r}, so files there may be left out of a listing "
            "or seem not to exist. To see them,",
            "add the folder that is needed to code_execution.sandbox.read.",
        )
    return None


def _paths_looked_at(code: str) -> Iterator[str]:
    """Yield the paths that the code spells out for a listing or a test, up to their wildcards."""
    names = [word for words in _LISTING_COMMAND.findall(code) for word in words.split()]
    if _LOOKS.search(code):
        names += _PATH_IN_CODE.findall(code)
        names += [name for text, name in _FOLDERS_IN_CODE.items() if text in code]
    for name in dict.fromkeys(names):
        wildcard = _WILDCARD.search(name)
        yield os.path.dirname(name[: wildcard.start()]) if wildcard else name


def _is_the_sandboxs_own(path: Path, around: Surroundings) -> bool:
    """Whether the backend supplies this path, which the plan therefore lacks."""
    # If the workspace lies in /tmp, the folders that lead to it are the machine's.
    is_in_own_tmp = around.confinement.has_own_tmp and path.is_relative_to("/tmp")
    is_in_own_tmp &= path.parts[:3] != around.cwd.parts[:3]
    return is_in_own_tmp or inside(path, [Path("/proc"), Path("/dev")])


def _refused_paths_hint(line: str, paths: list[Path], around: Surroundings) -> Hint | None:
    confinement = around.confinement
    is_write, is_missing = bool(_READ_ONLY.search(line)), bool(_MISSING.search(line))
    is_refusal = is_write or not is_missing
    for path in paths:
        hint = _own_home_hint(path, around) if is_missing or _DATABASE.search(line) else None
        if hint := hint or _unopened_entry_hint(path, around):
            return hint
    # A failed write that names no path is most often about the working folder.
    suspects = [around.cwd] if is_write and not paths else paths
    kept = [confinement.kept_as(path) for path in suspects]
    if is_refusal and any(kept):
        # A line may quote a branch's name beside the file, and that looks like a path too.
        return _guarded_file_hint(
            min(filter(None, kept), key=lambda what: what == AGENTS_WORKSPACE)
        )
    if is_refusal and any(map(confinement.is_in_a_fixed_folder, paths)):
        return Hint(
            "write",
            "Under Landlock, a cell cannot add a file beside a protected file, and can read a "
            f"new one there only from the next cell on. {_OUT}. {_WRITE_FILE}",
        )
    if not all(map(confinement.can_read, paths)):
        return with_edit(
            "read",
            "The sandbox hides that path. Work in the workspace or in OUT, or",
            f"add it to code_execution.sandbox.read or sandbox.write. {_ALWAYS} {_MUST_EXIST}",
        )
    if is_write or (is_refusal and not all(map(confinement.can_write, paths))):
        return with_edit(
            "write",
            f"The sandbox keeps that path read-only. {_OUT}, or",
            "add its folder to code_execution.sandbox.write.",
        )
    return None


def _own_home_hint(path: Path, around: Surroundings) -> Hint | None:
    """Return a hint if the path is in the session's own home folder, and so not in the user's."""
    if around.own_home is None or not path.is_relative_to(around.own_home):
        return None
    opening = "In a cell, ~ is the sandbox's own folder, and not the real home folder."
    if around.opened is None:
        return Hint("home", f"{opening} For a file outside the sandbox, use its full path.")
    real = Path.home() / path.relative_to(around.own_home)
    opening = f"{opening} If the real one is meant, use the path {str(real)[:500]!r}"
    if around.confinement.can_read(real):
        return Hint("home", f"{opening}.")
    edit = f"add what is needed to code_execution.sandbox.read or sandbox.write. {_MUST_EXIST}"
    return with_edit("home", f"{opening}, and", edit)


def _unopened_entry_hint(path: Path, around: Surroundings) -> Hint | None:
    """Return a hint if the config opens the path, and yet this kernel's sandbox does not."""
    spec, confinement = around.opened, around.confinement
    if spec is None:
        return None
    for key, entries, is_open in (
        ("write", spec.write, confinement.can_write),
        ("read", spec.read, confinement.can_read),
    ):
        for entry in (around.path(str(each)) for each in spec.anchored(entries)):
            is_guarded = confinement.kept_as(entry) not in (None, *_WORKSPACES)
            if path.is_relative_to(entry) and not is_open(entry) and not is_guarded:
                return with_edit(
                    key,
                    f"code_execution.sandbox.{key} names {str(entry)!r}, but this kernel started "
                    "before that entry or that path existed. If the path is still missing,",
                    "make it outside the sandbox.",
                )
    return None


def _guarded_file_hint(what: str) -> Hint:
    """`what` is the plan's name for the file that the cell could not read or change."""
    if what == AGENTS_WORKSPACE:
        return Hint("write", f"The workspace is read-only for cells. {_OUT}. {_WRITE_FILE}")
    if what == READ_ONLY_WORKSPACE:
        return with_edit(
            "write",
            f"This host is read-only, so cells cannot write in the workspace. {_OUT}, or",
            "turn code_execution.read_only and --read-only off, or add a folder to "
            "code_execution.sandbox.write.",
        )
    if what == PROTECTED_FILES:
        return with_edit(
            "protected",
            f"The sandbox protects {what}. Use write_file, which needs an approval for it, or",
            "name that very file or folder in code_execution.sandbox.write.",
        )
    if what == REPOSITORIES:
        return with_edit(
            "protected",
            "Cells can read a repository, but not change it. Use the tools of a git server, or",
            "add its .git folder to code_execution.sandbox.write.",
        )
    if what == ENV_FILES:
        return with_edit(
            "hidden",
            "The sandbox hides .env files, since they hold secrets. Do without it, or",
            "name that file in code_execution.env_files or code_execution.sandbox.read.",
        )
    if what == HIDDEN_FILES:
        return Hint("hidden", "code_execution.sandbox.hide hides that path from cells.")
    opening = f"The sandbox protects {what} from cells, whatever sandbox.write opens around it:"
    outside = "do that outside the sandbox."
    return Hint("protected", f"{opening} ask the user to {outside}", f"{opening} {outside}")
