"""Finds interpreters, and what a sandbox must show for one to run. Nothing here runs them."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.sandbox_spec import ever_writable
from hermes_host.sandbox import system
from hermes_host.sandbox.paths import inside, read_without_links, trace
from hermes_host.sandbox.spec import SandboxSpec

_PROGRAM = re.compile(r"python[\d.]*[dt]?")
_HOME = re.compile(r"^home *= *(/[^\0\r\n]*?) *$", re.MULTILINE)
_LIBRARY_PARTS = ("lib", "lib64", "include")
_VENV_PARTS = (*_LIBRARY_PARTS, "bin", "share", "etc", "pyvenv.cfg")
_MAX_CONFIG_BYTES = 10_000


@dataclass(frozen=True)
class Interpreter:
    """A Python that a kernel might run on."""

    path: Path
    origin: str
    """Where it was named or found, for messages."""
    is_named: bool = False
    """Whether it was asked for by name, so that no other may take its place."""
    is_users_choice: bool = False
    """Whether the user picked it, rather than a cell or a caller, who may be a model."""

    @property
    def is_hosts(self) -> bool:
        return str(self.path) == sys.executable

    @property
    def venv(self) -> Path | None:
        folder = self.path.parent.parent
        return folder if os.path.isfile(folder / "pyvenv.cfg") else None


def candidates(context: LaunchContext) -> list[Interpreter]:
    """Return the interpreters to try, with the best first. Raises LaunchError."""
    configured = context.config.code_execution.python
    if (asked := context.options.python) is not None:
        return [Interpreter(_locate(asked, "interpreter", context), "interpreter", is_named=True)]
    if configured is not None:
        key = "code_execution.python"
        path = _locate(configured, key, context)
        return [Interpreter(path, key, is_named=True, is_users_choice=True)]
    found = []
    if active := os.environ.get("VIRTUAL_ENV"):
        path = _as_the_hosts(context.started_in / active / "bin/python")
        found.append(Interpreter(path, "VIRTUAL_ENV", is_users_choice=True))
    if os.path.isfile(context.workspace / ".venv/pyvenv.cfg"):
        path = _as_the_hosts(context.workspace / ".venv/bin/python")
        found.append(Interpreter(path, "the workspace's .venv"))
    return [*found, Interpreter(Path(sys.executable), "the host's own")]


def _locate(name: str, key: str, context: LaunchContext) -> Path:
    """Find a program, a venv's folder or a command on the PATH. Errors name the setting `key`."""
    if not name or "\0" in name:
        raise LaunchError(f"{key} must name a Python program or a venv's folder.")
    path = context.workspace / os.path.expanduser(name)
    if os.path.isfile(path / "pyvenv.cfg"):
        path = path / "bin/python"
    elif os.sep not in name:
        if (found := shutil.which(name)) is None:
            raise LaunchError(f"{key}: there is no {name!r} on the PATH. Give its full path.")
        path = Path(found)
    return _as_the_hosts(Path(os.path.abspath(path)))


def _as_the_hosts(path: Path) -> Path:
    """Return `sys.executable` if the path is another name for it, or else the path itself.

    The folders must match too, since the folder decides which venv a program belongs to.
    """
    ours = Path(sys.executable)
    pairs = ((path.parent, ours.parent), (path, ours))
    return ours if all(trace(one).real == trace(other).real for one, other in pairs) else path


def reach_of_cells(context: LaunchContext) -> list[Path]:
    """Return the folders in which a cell of any session may have left files."""
    return [*ever_writable(context), context.runtime_base]


def showing(interpreter: Interpreter, spec: SandboxSpec, context: LaunchContext) -> SandboxSpec:
    """Return the spec with what the sandbox must show for this interpreter to run.

    A cell may have made every link and file of a venv, in order to have some other folder opened.
    For a venv that cells can write, only a real Python installation is therefore shown, without the
    packages installed in it.
    """
    if interpreter.is_hosts:
        return spec
    reach = reach_of_cells(context)
    route = trace(interpreter.path)
    may_be_a_cells = route.crosses(reach)
    parts = _LIBRARY_PARTS if may_be_a_cells else (*_LIBRARY_PARTS, "bin")
    is_trusted = interpreter.is_users_choice and not may_be_a_cells
    programs = [route.real]
    shown: list[Path] = []
    hidden: list[Path] = []
    if (venv := interpreter.venv) is not None:
        real = trace(venv).real
        programs += [home / "python3" for home in _base_folders(real)]
        if not (may_be_a_cells or trace(venv).crosses(reach)):
            shown += _within(real, [venv / part for part in _VENV_PARTS])
            if interpreter.is_users_choice:
                shown += system.added_by_pth_files(real.glob("lib/python*/site-packages"))
    for program in programs:
        if (real := trace(program).real).parent.name == "bin" and not inside(real, reach):
            if libraries := _standard_libraries(real):
                shown += [program, *_installation(real, libraries, None if is_trusted else parts)]
            hidden += [folder / "site-packages" for folder in libraries if may_be_a_cells]
    # If the program itself is shown, so are the links that lead to it.
    shown += [interpreter.path] if route.real in shown else []
    return replace(spec, shown=tuple(shown), not_shown=tuple(hidden))


def _base_folders(venv: Path) -> list[Path]:
    """Return the folder that `home` names in a venv's `pyvenv.cfg`, as a list of at most one."""
    with suppress(OSError, ValueError):
        text = os.fsdecode(read_without_links(venv / "pyvenv.cfg", _MAX_CONFIG_BYTES))
        return [Path(home) for home in _HOME.findall(text)[:1]]
    return []


def _standard_libraries(program: Path) -> list[Path]:
    """Return the folders of the standard library, or [] if `program` is no installed Python."""
    if not _PROGRAM.fullmatch(program.name):
        return []
    prefix = program.parents[1]
    landmarks = [*prefix.glob("lib/python[23]*/os.py"), *prefix.glob("lib64/python[23]*/os.py")]
    return [path.parent for path in landmarks if trace(path).real == path]


def _installation(
    program: Path, libraries: list[Path], parts: Sequence[str] | None
) -> Iterator[Path]:
    """Yield the folders of an installation to show: the given `parts`, or all of it with None."""
    prefix = program.parents[1]
    yield from libraries
    if system.holds_users_files(prefix):
        yield from _within(prefix, list(prefix.glob("lib*/libpython*")))
    elif parts is None:
        yield prefix
    else:
        yield from _within(prefix, [prefix / part for part in parts])


def _within(folder: Path, paths: list[Path]) -> list[Path]:
    return [path for path in paths if folder in trace(path).real.parents]
