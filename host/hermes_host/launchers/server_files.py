"""Finds the files that a local server runs as code, and that cells must therefore not change."""

import os
import re
import shutil
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from hermes_host.config.models import ServerConfig

_PROGRAM_MARKERS = ("__main__.py", "package.json", "pyproject.toml")
_PROJECT_RUNNERS = ("uv", "poetry", "npm", "pnpm", "yarn", "bun", "cargo", "go")
_PROJECT_OPTIONS = ("--directory", "--project", "--prefix")


def server_files(server: ServerConfig, default_cwd: Path) -> Iterator[Path]:
    """Yield the files that a server's command line names, and the folders on its PATH."""
    if server.command is None:
        return
    cwd = server.cwd or default_cwd
    search_path = server.env.get("PATH", os.environ.get("PATH", ""))
    yield from (cwd / folder for folder in search_path.split(os.pathsep))
    command = server.command if os.sep in server.command else None
    command = command or shutil.which(server.command, path=search_path)
    # Splitting also finds the value in `--script=run.py`, and the words of a `sh -c` line.
    words = {word for arg in server.args for word in (arg, *re.split(r"""[\s=;&|'"]+""", arg))}
    if module := python_module(server):
        words |= {module, f"{module}.py"}
    for word in filter(None, (command, *words)):
        path = cwd / word
        is_program = word == module or any(os.path.isfile(path / m) for m in _PROGRAM_MARKERS)
        if os.path.isfile(path) or is_program:
            yield _environment_of(path) or path


def python_module(server: ServerConfig) -> str | None:
    """Return the package of `python -m package`, if Python seeks it in the working folder first."""
    words = [Path(server.command or "").name, *server.args]
    if "-m" not in words[:-1] or server.env.get("PYTHONSAFEPATH"):
        return None
    before = words[: words.index("-m")]
    is_python = any(Path(word).name.startswith("python") for word in before)
    if not is_python or {"-P", "-I"} & set(before):
        return None
    return words[len(before) + 1].partition(".")[0]


def project_of(server: ServerConfig, default_cwd: Path) -> Path | None:
    """Return the folder whose code a command such as `uv run` or `npm run` starts, or None."""
    if Path(server.command or "").name not in _PROJECT_RUNNERS or "run" not in server.args:
        return None
    options = pairwise(part for word in server.args for part in word.split("=", 1))
    named = (value for option, value in options if option in _PROJECT_OPTIONS)
    return (server.cwd or default_cwd) / next(named, ".")


def _environment_of(path: Path) -> Path | None:
    """Return the venv or `node_modules` around a script, since the script runs code from there."""
    for folder in reversed(path.parents):
        if folder.name == "node_modules" or os.path.isfile(folder / "pyvenv.cfg"):
            return folder
    return None
