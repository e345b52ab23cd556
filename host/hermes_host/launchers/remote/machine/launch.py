"""Finds a kernel's folders and interpreter on the far side, and starts it in a sandbox there."""

import json
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_runtime_dir

from hermes_host.errors import LaunchError
from hermes_host.launchers.remote.machine import variables
from hermes_host.processes.child import Child
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.backends.selection import prepare, working_folder
from hermes_host.sandbox.paths import trace
from hermes_host.sandbox.spec import SandboxSpec
from hermes_host.sandbox.workspace import make_out, remove_placeholders, usual_out
from hermes_kernel import out_folder
from hermes_kernel.relay import start
from hermes_kernel.relay.serve import OnOutput


class _NoReaper(Reaper):
    """A process for each relay would buy little: a kernel ends itself when its stdin closes."""

    def prepare(self) -> None:
        pass


class FarLaunch:
    def __init__(self, order: dict[str, Any], own: Path, scratch: Path, sockets: Path) -> None:
        """`order` is what `launchers.remote.orders` makes. Raises LaunchError and OSError."""
        self._order = order
        self._home, self._temp = scratch / "home", scratch / "tmp"
        private = [self._home, self._temp]
        if (workspace := _users_workspace(order)) is None:
            private.append(scratch / "workspace")
        for folder in private:
            folder.mkdir(exist_ok=True)
        self._is_temporary = workspace is None
        workspace = workspace or private[-1]
        self._python = _interpreter(order["python"], workspace)
        spec = SandboxSpec.from_json(order["sandbox"])
        is_writable = spec.workspace_is_writable or order["workspace"] is not None
        spec = replace(spec, workspace=workspace, out=None)
        self._warnings = remove_placeholders(spec) if order["is_for_a_cell"] else []
        self._spec = spec = replace(
            spec,
            workspace_is_writable=is_writable or self._is_temporary,
            out=_out_folder(spec, scratch) if order["is_for_a_cell"] else None,
            read=(*spec.read, *_installation_of(self._python, workspace)),
            private=tuple(private),
            sockets=sockets,
            # Of the host's own paths, only those that are here too.
            config_files=tuple(filter(os.path.exists, spec.config_files)),
            protected=tuple(pair for pair in spec.protected if os.path.exists(pair[0])),
            hidden=(
                *(pair for pair in spec.hidden if os.path.exists(pair[0])),
                (Path(jupyter_runtime_dir()), "Jupyter's runtime folder"),
                (own.parent, "other sessions' files"),
            ),
        )
        self._sandbox = prepare(spec)
        self._cwd = trace(working_folder(spec, self._sandbox.confinement)).real

    def report(self) -> dict[str, Any]:
        """Sent before any cell runs."""
        confinement, workspace = self._sandbox.confinement, trace(self._spec.workspace).real
        folders = [workspace, self._cwd] if self._order["workspace_env"] else []
        env_files, notes = variables.env_files(folders, self._spec)
        report = {
            "backend": confinement.backend,
            "gaps": confinement.gaps,
            "advice": (*confinement.advice, *self._warnings, *notes),
            "network": confinement.network,
            "unix_sockets": confinement.unix_sockets,
            "workspace": str(workspace),
            "is_temporary": self._is_temporary,
            "scratch": str(self._temp),
            "env_files": env_files,
        }
        if (plan := self._sandbox.plan) is None:
            return report
        rules = {str(path): access for path, access in plan.rules.items()}
        kept = {str(path): what for path, what in (plan.withheld | plan.guarded).items()}
        links = {str(link): target for link, target in plan.links.items()}
        return report | {"rules": rules, "links": links, "kept": kept}

    async def changed_path(self) -> Path | None:
        return await self._sandbox.confinement.changed_path()

    def start(self, order: dict[str, Any], endpoints: Mapping[str, str], output: OnOutput) -> Child:
        confinement = self._sandbox.confinement
        environment = variables.inherited(self._order["inherit"], self._python, confinement)
        environment["TMPDIR"] = str(self._temp)
        environment[out_folder.VARIABLE] = str(self._spec.out)
        # A container's user may have no home folder.
        if confinement.backend != "none" or self._order["scratch"]:
            environment["HOME"] = str(self._home)
        child = self._sandbox.start(
            # -P keeps the workspace's files from shadowing the kernel's own imports.
            [self._python, "-P", start.__file__],
            environment | order["environment"],
            self._cwd,
            _NoReaper(),
            partial(output, 1),
            partial(output, 2),
        )
        here = {"endpoints": dict(endpoints), "profile": str(self._home / ".ipython")}
        child.write(json.dumps(order["settings"] | here).encode() + b"\n")
        return child


def _users_workspace(order: dict[str, Any]) -> Path | None:
    if order["workspace"] is not None:
        if not (named := Path(order["workspace"]).expanduser().absolute()).is_dir():
            raise LaunchError(
                f"The workspace {named} is not a folder. Create it, or change "
                "code_execution.launcher.workspace."
            )
        return named
    if not order["starts_in_workspace"] or Path.home().resolve().is_relative_to(Path.cwd()):
        return None
    return Path.cwd()


def _out_folder(spec: SandboxSpec, scratch: Path) -> Path:
    """The folder for `hermes_tools.OUT`. A person's kernel makes it when a cell asks for it."""
    if not spec.read_only:
        if not spec.for_agent:
            return usual_out(spec.workspace)
        with suppress(OSError):
            return make_out(spec.workspace)
    (scratch / "out").mkdir(exist_ok=True)
    return trace(scratch / "out").real


def _interpreter(name: str | None, workspace: Path) -> str:
    """The relay never runs it outside the sandbox, since a cell may have written it."""
    if name is None:
        return sys.executable
    path = str(workspace / os.path.expanduser(name)) if os.sep in name else name
    if (found := shutil.which(path)) is None:
        raise LaunchError(f"The interpreter {path} does not exist, or cannot be run.")
    return found


def _installation_of(python: str, workspace: Path) -> list[Path]:
    """What must be readable for it to run. Only a Python installation is opened in this way."""
    if python == sys.executable:
        return []
    route = trace(python)
    prefixes = {trace(step.parent.parent).real for step in (route.real, *route.links)}
    outside = [prefix for prefix in prefixes if not prefix.is_relative_to(trace(workspace).real)]
    return [
        part
        for prefix in outside
        if any(prefix.glob("lib/python3.*/os.py")) or (prefix / "pyvenv.cfg").is_file()
        for part in (prefix / name for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
    ]
