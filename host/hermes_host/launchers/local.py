"""Starts a kernel on this machine, on the host's own interpreter, in a sandbox."""

import asyncio
import json
import sys
from functools import partial
from pathlib import Path

from hermes_host.launchers.base import Confinement, Launched, LaunchError, LaunchRequest, Site
from hermes_host.launchers.environment import cell_environment
from hermes_host.launchers.sandbox.choice import prepare
from hermes_host.launchers.sandbox.process import Sandbox
from hermes_host.processes.reaper import Reaper

# -P keeps the workspace's files from shadowing the kernel's own imports.
_KERNEL = [sys.executable, "-P", "-m", "hermes_kernel"]


class LocalLauncher:
    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper

    async def survey(self, site: Site) -> Confinement:
        return (await asyncio.to_thread(prepare, site, [], None)).confinement

    async def launch(self, request: LaunchRequest) -> Launched:
        home, temp = request.scratch / "home", request.scratch / "tmp"
        sandbox, environment = await asyncio.to_thread(_prepare, request, home, temp)
        request.site.redactor.learn_variables(environment)
        try:
            child = sandbox.start(
                _KERNEL,
                environment,
                request.site.workspace,
                self._reaper,
                partial(request.on_output, "stdout"),
                partial(request.on_output, "stderr"),
            )
        except (OSError, ValueError) as error:
            raise LaunchError(f"The kernel could not be started: {error}") from None
        settings = {
            **request.options,
            "endpoints": dict(request.endpoints),
            "key": request.key,
            "profile": str(home / ".ipython"),
        }
        child.write(json.dumps(settings).encode() + b"\n")
        return Launched(child, sandbox.confinement, scratch=str(temp))


def _prepare(request: LaunchRequest, home: Path, temp: Path) -> tuple[Sandbox, dict[str, str]]:
    for folder in (home, temp):
        folder.mkdir(parents=True, exist_ok=True)
    sandbox = prepare(request.site, [home, temp], request.sockets)
    return sandbox, cell_environment(request.site, sandbox.confinement, home, temp)
