"""Starts a kernel on this machine, on the host's own interpreter."""

import json
import sys
from functools import partial

from hermes_host.launchers.base import Launched, LaunchError, LaunchRequest
from hermes_host.launchers.environment import cell_environment
from hermes_host.processes.child import Child
from hermes_host.processes.reaper import Reaper


class LocalLauncher:
    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper

    async def launch(self, request: LaunchRequest) -> Launched:
        if not request.workspace.is_dir():
            raise LaunchError(
                f"The workspace {request.workspace} is not a folder. "
                "Create it, or change code_execution.workspace."
            )
        environment = {
            "TMPDIR": str(request.scratch),
            "PYTHONUNBUFFERED": "1",
            **cell_environment(request.settings, request.workspace),
        }
        try:
            request.scratch.mkdir(exist_ok=True)  # A cell may have removed it.
            child = Child(
                # -P keeps the workspace's files from shadowing the kernel's own imports.
                [sys.executable, "-P", "-m", "hermes_kernel"],
                env=environment,
                cwd=request.workspace,
                reaper=self._reaper,
                on_stdout=partial(request.on_output, "stdout"),
                on_stderr=partial(request.on_output, "stderr"),
            )
        except (OSError, ValueError) as error:
            raise LaunchError(f"The kernel could not be started: {error}") from None
        settings = {
            "endpoints": dict(request.endpoints),
            "key": request.key,
            "profile": str(request.scratch / ".ipython"),
        }
        child.write(json.dumps(settings).encode() + b"\n")
        return Launched(child, sandbox="none", scratch=str(request.scratch))
