"""Finds a kernel's folders, interpreter and variables on the remote machine, and starts it."""

import json
import os
import shutil
import site
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_runtime_dir

from hermes_host.errors import LaunchError
from hermes_host.processes.child import Child
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.backends.selection import prepare, working_folder
from hermes_host.sandbox.hiding import not_loaded
from hermes_host.sandbox.paths import read_without_links, trace
from hermes_host.sandbox.spec import Confinement, SandboxSpec, passed_on
from hermes_host.sandbox.workspace import make_out, remove_placeholders, usual_out
from hermes_kernel import out_folder
from hermes_kernel.relay import start
from hermes_kernel.relay.serve import OnOutput

_HARMLESS = (
    *("HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE", "LC_*"),
    *("LD_LIBRARY_PATH", "PYTHONPATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    # A scheduler uses these to tell a job which devices and how many cores it has.
    *("*_VISIBLE_DEVICES", "OMP_NUM_THREADS"),
)
# Two files of this size still fit in the report's frame after JSON escaping.
_MAX_ENV_FILE_BYTES = 64_000


class _NoReaper(Reaper):
    """Starts no reaper process. A kernel ends itself when its stdin closes, which is enough."""

    def prepare(self) -> None:
        pass


class MachineLaunch:
    """A sandbox prepared on the remote machine, in which the relay starts one kernel."""

    def __init__(
        self, launch_settings: dict[str, Any], own: Path, scratch: Path, sockets: Path
    ) -> None:
        """Prepare from `launch_settings.for_the_relay`. Raises LaunchError and OSError."""
        self._launch_settings = launch_settings
        self._home, self._temp = scratch / "home", scratch / "tmp"
        private = [self._home, self._temp]
        if (workspace := _users_workspace(launch_settings)) is None:
            private.append(scratch / "workspace")
        for folder in private:
            folder.mkdir(exist_ok=True)
        self._is_temporary = workspace is None
        workspace = workspace or private[-1]
        self._python = _interpreter(launch_settings["python"], workspace)
        spec = SandboxSpec.from_json(launch_settings["sandbox"])
        is_writable = spec.workspace_is_writable or launch_settings["workspace"] is not None
        spec = replace(spec, workspace=workspace, out=None)
        self._warnings = remove_placeholders(spec) if launch_settings["is_for_a_cell"] else []
        self._spec = spec = replace(
            spec,
            workspace_is_writable=is_writable or self._is_temporary,
            out=_out_folder(spec, scratch) if launch_settings["is_for_a_cell"] else None,
            read=(*spec.read, *_installation_of(self._python, workspace)),
            private=tuple(private),
            sockets=sockets,
            # The host's paths need protecting only if they exist on this machine too.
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
        """Return the fields of `launch_settings.Report`, which are sent before any cell runs."""
        confinement, workspace = self._sandbox.confinement, trace(self._spec.workspace).real
        folders = [workspace, self._cwd] if self._launch_settings["workspace_env"] else []
        env_files, warnings = _read_env_files(folders, self._spec)
        report = {
            "backend": confinement.backend,
            "gaps": confinement.gaps,
            "advice": (*confinement.advice, *self._warnings, *warnings),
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
        kept = {
            str(path): what for path, what in (plan.read_only_workspace | plan.protected).items()
        }
        links = {str(link): target for link, target in plan.links.items()}
        return report | {"rules": rules, "links": links, "kept": kept}

    async def changed_path(self) -> Path | None:
        return await self._sandbox.confinement.changed_path()

    def start(
        self, launch_settings: dict[str, Any], endpoints: Mapping[str, str], output: OnOutput
    ) -> Child:
        """Start the kernel, with the settings from `launch_settings.for_the_kernel`."""
        confinement = self._sandbox.confinement
        environment = _inherited_variables(
            self._launch_settings["inherit"], self._python, confinement
        )
        environment["TMPDIR"] = str(self._temp)
        environment[out_folder.VARIABLE] = str(self._spec.out)
        # A container's user may have no home folder.
        if confinement.backend != "none" or self._launch_settings["scratch"]:
            environment["HOME"] = str(self._home)
        child = self._sandbox.start(
            # -P keeps the workspace's files from shadowing the kernel's own imports.
            [self._python, "-P", start.__file__],
            environment | launch_settings["environment"],
            self._cwd,
            _NoReaper(),
            partial(output, 1),
            partial(output, 2),
        )
        here = {"endpoints": dict(endpoints), "profile": str(self._home / ".ipython")}
        child.write(json.dumps(launch_settings["settings"] | here).encode() + b"\n")
        return child


def _users_workspace(launch_settings: dict[str, Any]) -> Path | None:
    """Return the workspace, or None if a temporary folder should be used instead."""
    if launch_settings["workspace"] is not None:
        named = Path(launch_settings["workspace"]).expanduser().absolute()
        if not named.is_dir():
            raise LaunchError(
                f"The workspace {named} is not a folder. Create it, or change "
                "code_execution.launcher.workspace."
            )
        return named
    if not launch_settings["starts_in_workspace"]:
        return None
    if Path.home().resolve().is_relative_to(Path.cwd()):
        return None
    return Path.cwd()


def _out_folder(spec: SandboxSpec, scratch: Path) -> Path:
    """Return the folder for `hermes_tools.OUT`. A person's kernel creates it on first use."""
    if not spec.read_only:
        if not spec.for_agent:
            return usual_out(spec.workspace)
        with suppress(OSError):
            return make_out(spec.workspace)
    (scratch / "out").mkdir(exist_ok=True)
    return trace(scratch / "out").real


def _interpreter(name: str | None, workspace: Path) -> str:
    """Find the kernel's interpreter without running it, since a cell may have written it."""
    if name is None:
        return sys.executable
    path = str(workspace / os.path.expanduser(name)) if os.sep in name else name
    if (found := shutil.which(path)) is None:
        raise LaunchError(f"The interpreter {path} does not exist, or cannot be run.")
    return found


def _installation_of(python: str, workspace: Path) -> list[Path]:
    """Return what must be readable for an interpreter to run.

    Only folders of a Python installation or a venv are opened in this way.
    """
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


def _inherited_variables(
    patterns: Sequence[str], python: str, confinement: Confinement
) -> dict[str, str]:
    """Return the part of a cell's environment that comes from the remote machine."""
    environment = passed_on([*_HARMLESS, *patterns])
    folders = dict.fromkeys([os.path.dirname(python), *os.get_exec_path()])
    environment["PATH"] = os.pathsep.join(f for f in folders if confinement.can_read(trace(f).real))
    if site.ENABLE_USER_SITE:
        environment["PYTHONUSERBASE"] = site.getuserbase()
    return environment | {"PYTHONUNBUFFERED": "1"}


def _read_env_files(folders: Sequence[Path], spec: SandboxSpec) -> tuple[list[str], list[str]]:
    """Return the text of each folder's `.env`, and a warning for each that was not read.

    The host parses the text, so that it learns which secrets to redact.
    """
    contents, warnings = [], []
    for path in filter(Path.is_file, dict.fromkeys(folder / ".env" for folder in folders)):
        if spec.hides(path):
            warnings.append(not_loaded(path))
            continue
        try:
            if any(map(path.samefile, spec.config_files)):
                raise ValueError("the config reads it for servers' secrets")
            # A cell may have left a link to a file that it cannot read itself.
            contents.append(read_without_links(path, _MAX_ENV_FILE_BYTES).decode("latin-1"))
        except (OSError, ValueError) as error:
            warnings.append(f"{path} was not loaded: {error}.")
    return contents, warnings
