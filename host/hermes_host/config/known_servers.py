"""Recognises, by its command line, a server that runs code named in a project's files.

A cell could write such a file, so the server is confined by default. The list leaves out clients of
a remote API, such as GitHub's or Terraform's. They run nothing from a project, and a sandbox would
only take their network away.
"""

import os
import re
from collections.abc import Sequence

_GIT_SERVER = re.compile(r"(mcp-)?(server-)?git(-mcp)?(-server)?(?<!^git)")
_PROJECT_SERVER = re.compile(
    r"serena(-agent)?|eslint"
    r"|(?=.*mcp)(.*-)?(serena|eslint|language-server|nx|pytest|gradle)(-.*)?"
)
_REMOTE_RUNNERS = ("docker", "podman", "nerdctl", "kubectl", "ssh")
_SHELLS = ("sh", "bash", "zsh", "dash")
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs")


def is_git_server(command_line: Sequence[str]) -> bool:
    return any(map(_GIT_SERVER.fullmatch, _program_names(command_line)))


def runs_project_code(command_line: Sequence[str]) -> bool:
    """Whether the command starts a server that is known to run hooks, plugins or build files."""
    names = _program_names(command_line)
    return any(_GIT_SERVER.fullmatch(name) or _PROJECT_SERVER.fullmatch(name) for name in names)


def words_of(command_line: Sequence[str]) -> list[str]:
    """Return the command line, with the line that follows a shell's `-c` split into its words."""
    if command_line and os.path.basename(command_line[0]) in _SHELLS:
        pieces = re.findall(r""""([^"]*)"|'([^']*)'|([^\s;&|]+)""", " ".join(command_line))
        return ["".join(piece) for piece in pieces]
    return list(command_line)


def _program_names(command_line: Sequence[str]) -> list[str]:
    """Return the names of the programs, packages and modules that a command line may start."""
    words = words_of(command_line)
    names: list[str] = []
    if any(os.path.basename(word) in _REMOTE_RUNNERS for word in words[:2]):
        return []
    for word in words:
        if word.startswith("-") or "://" in word or (os.path.isabs(word) and os.path.isdir(word)):
            continue
        parts = word.lower().replace("_", "-").split("/")
        if word.startswith("@"):  # An npm package, such as @eslint/mcp.
            names.append("-".join(parts).removeprefix("@"))
        # A script is often known only by its package, as in git-mcp-server/dist/index.js.
        names += parts[-3:] if word.endswith(_SCRIPT_SUFFIXES) else parts[-1:]
    return [re.split(r"[.@=<>~\[]", name)[0] for name in names]
