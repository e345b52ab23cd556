"""All that a local process is started with: interpreter, sandbox, folder and environment."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from hermes_host.launchers.base import LaunchError, Site
from hermes_host.launchers.environment import cell_environment, workspace_variables
from hermes_host.launchers.python import interpreters
from hermes_host.launchers.python.facts import OLDEST, PROBE, Facts, hosts_facts
from hermes_host.launchers.python.interpreters import Interpreter
from hermes_host.launchers.sandbox.choice import prepare
from hermes_host.launchers.sandbox.paths import trace
from hermes_host.launchers.sandbox.plan import Openings, working_folder
from hermes_host.launchers.sandbox.process import Sandbox, run_to_the_end
from hermes_host.processes.child import Child, Receiver
from hermes_host.processes.reaper import Reaper

_PROBE_SECONDS = 30
# By this name, tracebacks tell a library's frames from the user's.
_SHELF = "site-packages"


@dataclass(frozen=True)
class Venue:
    site: Site
    scratch: Path
    sockets: Path | None
    interpreter: Interpreter
    openings: Openings
    sandbox: Sandbox
    environment: dict[str, str]
    cwd: Path
    facts: Facts
    notes: tuple[str, ...] = ()
    """What was passed over, for the user's eyes."""

    @property
    def home(self) -> Path:
        return self.scratch / "home"

    @property
    def temp(self) -> Path:
        return self.scratch / "tmp"

    @property
    def shelf(self) -> Path:
        """For what the host gives a session to read."""
        return self.scratch / _SHELF

    def start(
        self, command: Sequence[str], reaper: Reaper, on_stdout: Receiver, on_stderr: Receiver
    ) -> Child:
        """Raises OSError and ValueError."""
        return self.sandbox.start(command, self.environment, self.cwd, reaper, on_stdout, on_stderr)

    def showing(self, folders: Sequence[Path]) -> "Venue":
        """With more of the host's own folders to read. This reads the disk."""
        openings = replace(self.openings, lent=[self.shelf, *folders])
        sandbox = prepare(self.site, [self.home, self.temp], self.sockets, openings)
        return replace(self, sandbox=sandbox)


def pip_layers(scratch: Path) -> list[Path]:
    """The folders that hold what `%pip` has installed for a session."""
    return [layer for layer in (scratch / _SHELF).glob("pip-*") if any(layer.iterdir())]


async def open_venue(site: Site, scratch: Path, sockets: Path | None, reaper: Reaper) -> Venue:
    """On the first interpreter that works. Raises LaunchError."""
    notes: list[str] = []
    for interpreter in interpreters.candidates(site):
        venue = await asyncio.to_thread(arrange, site, scratch, sockets, interpreter)
        site.redactor.learn_variables(venue.environment)
        found = venue.facts if interpreter.is_hosts else await _examine(venue, reaper)
        if isinstance(found, Facts):
            return replace(venue, facts=found, notes=(*notes, *venue.notes))
        problem = site.redactor.text(f"{interpreter.path} cannot be used: it {found}")
        if interpreter.is_named:
            raise LaunchError(f"{interpreter.origin}: {problem}")
        notes.append(f"The interpreter of {interpreter.origin} was passed over. {problem}")
    raise AssertionError("The host's own interpreter is always the last.")


def arrange(site: Site, scratch: Path, sockets: Path | None, interpreter: Interpreter) -> Venue:
    """This reads the disk."""
    home, temp, shelf = (scratch / name for name in ("home", "tmp", _SHELF))
    for folder in (home, temp, shelf):
        folder.mkdir(parents=True, exist_ok=True)
    openings = interpreters.openings(interpreter, site)
    sandbox = prepare(site, [home, temp], sockets, replace(openings, lent=[shelf]))
    cwd = working_folder(site, sandbox.confinement)
    found, notes = workspace_variables(site, sandbox.confinement, cwd)
    environment = cell_environment(site, sandbox.confinement, interpreter, home, temp, found)
    facts = hosts_facts()
    return Venue(
        site, scratch, sockets, interpreter, openings, sandbox, environment, cwd, facts, notes
    )


async def _examine(venue: Venue, reaper: Reaper) -> Facts | str:
    """Its facts, or why it is of no use."""
    path = venue.interpreter.path
    can_read, venv = venue.sandbox.confinement.can_read, venue.interpreter.venv
    if not all(
        can_read(trace(part).real) for part in (path, venv / "pyvenv.cfg" if venv else path)
    ):
        return (
            "is missing, is no Python installation, or lies behind a link that a cell could have "
            "made. Name its real path in code_execution.python."
        )
    # Not in the workspace, whose `json.py` would be imported.
    command = [str(path), "-B", "-c", PROBE]
    start = partial(venue.sandbox.start, command, venue.environment, venue.shelf, reaper)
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
