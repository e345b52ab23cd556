"""Prepares what a local process starts with: interpreter, sandbox, folder and environment."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.environment import cell_environment, workspace_variables
from hermes_host.launchers.python import interpreters
from hermes_host.launchers.python.facts import OLDEST, PROBE, Facts, hosts_facts
from hermes_host.launchers.python.interpreters import Interpreter
from hermes_host.launchers.sandbox_spec import spec_for
from hermes_host.processes.child import Child, Receiver
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.backends.selection import prepare, working_folder
from hermes_host.sandbox.paths import trace
from hermes_host.sandbox.process import Sandbox, run_to_the_end
from hermes_host.sandbox.spec import SandboxSpec
from hermes_kernel import out_folder

_PROBE_SECONDS = 30
# By this name, tracebacks tell a library's frames from the user's.
_PACKAGES = "site-packages"


@dataclass(frozen=True)
class LocalLaunch:
    """A prepared launch, from which a kernel or another program can be started."""

    context: LaunchContext
    scratch: Path
    sockets: Path | None
    interpreter: Interpreter
    spec: SandboxSpec
    sandbox: Sandbox
    environment: dict[str, str]
    cwd: Path
    facts: Facts
    warnings: tuple[str, ...] = ()
    """Warnings about the interpreters, env files and entries of the sandbox that were skipped."""

    @property
    def home(self) -> Path:
        return self.scratch / "home"

    @property
    def temp(self) -> Path:
        return self.scratch / "tmp"

    @property
    def packages_folder(self) -> Path:
        """The folder of packages that the host writes and the session reads."""
        return self.scratch / _PACKAGES

    def start(
        self,
        command: Sequence[str],
        reaper: Reaper,
        on_stdout: Receiver,
        on_stderr: Receiver,
        proxy: int | None = None,
    ) -> Child:
        """Start a command in the sandbox. Raises OSError and ValueError."""
        return self.sandbox.start(
            command, self.environment, self.cwd, reaper, on_stdout, on_stderr, proxy
        )

    def showing(self, folders: Sequence[Path]) -> "LocalLaunch":
        """Return a copy whose sandbox can also read these host folders. This reads the disk."""
        spec = replace(self.spec, lent=(self.packages_folder, *folders))
        return replace(self, spec=spec, sandbox=prepare(spec))


def own_tmp(scratch: Path) -> Path:
    """Return the folder that a session sees as /tmp."""
    return scratch / "root-tmp"


def packages_folder_in(scratch: Path) -> Path:
    return scratch / _PACKAGES


def pip_layers(scratch: Path) -> list[Path]:
    """Return the folders that hold what `%pip` has installed for a session."""
    return [layer for layer in packages_folder_in(scratch).glob("pip-*") if any(layer.iterdir())]


async def prepare_launch(
    context: LaunchContext, scratch: Path, sockets: Path | None, reaper: Reaper
) -> LocalLaunch:
    """Prepare a launch on the first interpreter that works. Raises LaunchError."""
    warnings: list[str] = []
    for interpreter in interpreters.candidates(context):
        launch = await asyncio.to_thread(arrange, context, scratch, sockets, interpreter)
        context.redactor.learn_variables(launch.environment)
        found = launch.facts if interpreter.is_hosts else await _examine(launch, reaper)
        if isinstance(found, Facts):
            return replace(launch, facts=found, warnings=(*warnings, *launch.warnings))
        problem = context.redactor.text(f"{interpreter.path} cannot be used: it {found}")
        if interpreter.is_named:
            raise LaunchError(f"{interpreter.origin}: {problem}")
        warnings.append(f"The interpreter of {interpreter.origin} was passed over. {problem}")
    raise AssertionError("The host's own interpreter is always the last.")


def arrange(
    context: LaunchContext, scratch: Path, sockets: Path | None, interpreter: Interpreter
) -> LocalLaunch:
    """Prepare a launch on one interpreter, without running it. This reads the disk."""
    home, temp, packages_folder = (scratch / name for name in ("home", "tmp", _PACKAGES))
    for folder in (home, temp, packages_folder, own_tmp(scratch)):
        folder.mkdir(parents=True, exist_ok=True)
    spec = interpreters.showing(interpreter, spec_for(context), context)
    spec = replace(
        spec, private=(home, temp), sockets=sockets, lent=(packages_folder,), tmp=own_tmp(scratch)
    )
    sandbox = prepare(spec)
    cwd = working_folder(spec, sandbox.confinement)
    found, warnings = workspace_variables(context, spec, sandbox.confinement, cwd)
    if sandbox.confinement.backend != "none":
        warnings += tuple(_missing_entries(spec))
    environment = cell_environment(context, sandbox.confinement, interpreter, home, temp, found)
    can_use_out = spec.out is not None and sandbox.confinement.can_write(spec.out)
    environment[out_folder.VARIABLE] = str(spec.out if can_use_out else temp)
    facts = hosts_facts()
    return LocalLaunch(
        context, scratch, sockets, interpreter, spec, sandbox, environment, cwd, facts, warnings
    )


def _missing_entries(spec: SandboxSpec) -> Iterator[str]:
    """Yield a warning for each path outside the workspace that cannot be opened, as it is missing.

    Those inside it are left out, since one config names `.git` or `.env` for many projects.
    """
    for key, entries in (("read", spec.read), ("write", spec.write)):
        for path in (trace(entry).real for entry in spec.anchored(entries)):
            if not (os.path.exists(path) or path.is_relative_to(trace(spec.workspace).real)):
                yield (
                    f"code_execution.sandbox.{key} names {path}, which does not exist and so was "
                    "not opened. A kernel that starts after it has been made will have it."
                )


async def _examine(launch: LocalLaunch, reaper: Reaper) -> Facts | str:
    """Run the interpreter in its sandbox, and return its facts or why it cannot be used."""
    path = launch.interpreter.path
    can_read, venv = launch.sandbox.confinement.can_read, launch.interpreter.venv
    if not all(
        can_read(trace(part).real) for part in (path, venv / "pyvenv.cfg" if venv else path)
    ):
        return (
            "is missing, is no Python installation, or lies behind a link that a cell could have "
            "made. Name its real path in code_execution.python."
        )
    # This does not run in the workspace, where a `json.py` would be imported.
    command = [str(path), "-B", "-c", PROBE]
    start = partial(
        launch.sandbox.start, command, launch.environment, launch.packages_folder, reaper
    )
    outcome = await run_to_the_end(start, _PROBE_SECONDS)
    if outcome.problem:
        return outcome.problem
    try:
        facts = Facts.model_validate_json(outcome.output.strip().rpartition(b"\n")[2])
    except ValidationError:
        return "does not answer as Python would."
    if facts.release < OLDEST:
        return f"is Python {facts.version}, and {'.'.join(map(str, OLDEST))} or newer is needed."
    return facts
