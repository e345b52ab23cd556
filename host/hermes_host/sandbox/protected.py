"""Finds protected files: those that a program outside the sandbox would run as code.

Most are known by name. Git's are found by reading each repository's config, which can include other
files and name commands. A cell may have written anything that is read here, so every search and
every read has a limit.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

PROTECTED_NAMES = frozenset(
    (
        *(".mcp.json", ".claude", ".codex", ".gemini", ".cursor", ".windsurf", ".roo", ".kiro"),
        *(".continue", ".opencode", "opencode.json", "opencode.jsonc", ".crush.json", "crush.json"),
        *(".pi", ".geminiignore"),
        *(".vscode", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".dir-locals.el"),
        *(".exrc", ".nvimrc", ".nvim.lua", ".envrc", ".mise.toml", "mise.toml", ".ripgreprc"),
        *(".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile"),
        *(".gitconfig", ".gitmodules", ".husky", ".pre-commit-config.yaml", "lefthook.yml"),
    )
)
"""Files and folders that clients, editors, shells and git's hooks load without being asked to."""
PROTECTED_FILES = "files that clients, editors and shells obey"
GIT_FILES = ("config", "config.worktree", "commondir", "hooks")
REPOSITORIES = "git's repositories"
GITS_CONFIG_AND_HOOKS = "git's config and hooks"
PACKAGE_FOLDERS = frozenset({"node_modules", "site-packages", "__pycache__"})
"""These are large and hold no file of the user's own, so no search enters them."""

_REPOSITORY_DEPTH = 2
_MAX_INCLUDES = 50
_MAX_FOLDERS = 2000
_MAX_CONFIG_BYTES = 100_000
_NAMED_IN_GIT_CONFIG = re.compile(r'^\s*(path|hookspath)\s*=\s*"?([^"\n]+)', re.I | re.M)
_COMMAND_IN_GIT_CONFIG = re.compile(
    r"^\s*(?:(?:fsmonitor|clean|smudge|process|textconv|\w*command|cmd|driver|editor|pager|helper"
    r"|askpass|program|external|difffilter)\s*=|[\w-]+\s*=\s*\"?!)(.+)",
    re.I | re.M,
)
_WORKTREE = re.compile(r'^\s*worktree\s*=\s*"?([^"\n]+)', re.I | re.M)


def near_the_top(top: Path) -> list[tuple[Path, set[str]]]:
    """Return the folders that are searched for protected files, each with the names in it."""
    found, level = list[tuple[Path, set[str]]](), [top]
    # The search is breadth first, so that the limit drops the deepest folders.
    for _ in range(_REPOSITORY_DEPTH + 1):
        folders, level = level[: _MAX_FOLDERS - len(found)], []
        for folder in folders:
            entries = _entries(folder)
            found.append((folder, {entry.name for entry in entries}))
            level += _subfolders(entries, but={".git", "node_modules", *PROTECTED_NAMES})
    return found


def is_repository(folder: Path) -> bool:
    """Whether git keeps a repository's files in this folder, as it does in a `.git`."""
    has_objects = os.path.isdir(folder / "objects") or os.path.isfile(folder / "commondir")
    return has_objects and os.path.isfile(folder / "HEAD")


def repositories(folder: Path, names: set[str]) -> Iterator[tuple[Path, Path]]:
    """Yield (checkout, git folder) for a folder's repository, its submodules and its worktrees."""
    if not names & {".git", "objects"}:
        return
    # In a worktree or a submodule, `.git` is a file that names the git folder.
    if os.path.isfile(git := folder / ".git"):
        git = folder / _text(git).removeprefix("gitdir:").strip()
    elif not os.path.isdir(git):
        git = folder  # A bare repository, or a `.git` that sandbox.write names.
    yield folder, git
    waiting = [git / "modules", git / "worktrees"]
    for _ in range(_MAX_FOLDERS):
        if not waiting:
            break
        if os.path.isfile((inner := waiting.pop(0)) / "HEAD"):
            named = _WORKTREE.findall(_text(inner / "config"))
            named += [os.path.dirname(line) for line in _text(inner / "gitdir").splitlines()[:1]]
            yield inner / (named[0].strip() if named else "."), inner
            waiting += [inner / "modules", inner / "worktrees"]
        else:
            waiting += _subfolders(_entries(inner), but=set())


def git_files(checkout: Path, git: Path) -> Iterator[Path]:
    """Yield a repository's config and hooks, and the files that lead git to them."""
    if os.path.isfile(checkout / ".git"):
        yield checkout / ".git"
    if os.path.isfile(git / "HEAD"):
        yield from _repository_files(git, checkout)
        if common := _text(git / "commondir").strip():
            yield from _repository_files(git / common, checkout)


def _repository_files(git: Path, checkout: Path) -> Iterator[Path]:
    yield from (git / name for name in GIT_FILES)
    yield from (Path(hook.path) for hook in _entries(git / "hooks") if hook.is_symlink())
    configs = [git / "config", git / "config.worktree"]
    for config in islice(configs, _MAX_INCLUDES):  # Included files are appended as they are found.
        text = _text(config)
        for key, value in _NAMED_IN_GIT_CONFIG.findall(text):
            is_included = key.lower() == "path"
            path = (config.parent if is_included else checkout) / _expanded(value)
            yield path
            if is_included:
                configs.append(path)
        words = re.split(r"""[\s;&|'"]+""", " ".join(_COMMAND_IN_GIT_CONFIG.findall(text)))
        yield from filter(os.path.isfile, (checkout / _expanded(word) for word in words[:1000]))


def _expanded(path: str) -> str:
    return os.path.expanduser(path.strip())


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """List a folder. Past the limit, only `.git` and the protected names are still collected."""
    with suppress(OSError), os.scandir(folder) as entries:
        first = list(islice(entries, _MAX_FOLDERS))
        rest = islice(entries, 100 * _MAX_FOLDERS)
        return first + [
            each for each in rest if each.name in PROTECTED_NAMES or each.name == ".git"
        ]
    return []


def _subfolders(entries: list[os.DirEntry[str]], but: set[str]) -> list[Path]:
    return [Path(e.path) for e in entries if e.name not in but and e.is_dir(follow_symlinks=False)]


def _text(path: Path) -> str:
    if not os.path.isfile(path):  # A cell may have left a pipe here, to make the host wait.
        return ""
    with suppress(OSError), path.open(errors="replace") as file:
        return file.read(_MAX_CONFIG_BYTES).replace("\0", "")
    return ""
