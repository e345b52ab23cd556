"""The routes that run Python through another command: `command` and `ssh`."""

import os
import re
import shlex
from pathlib import Path

from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.remote.bundle import PYTHON_ARGUMENTS
from hermes_host.launchers.remote.route import (
    DEFAULT_PYTHON,
    OpenStream,
    Program,
    find_program,
    host_environment,
    safe_search_path,
)
from hermes_host.processes.reaper import Reaper

# The command gets only these variables, since it may pass them all on, as `srun` does.
_PASSED_VARIABLES = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TZ|TMPDIR|LANG|LANGUAGE|LC_\w+|XDG_\w+|SSL_CERT_(FILE|DIR)"
    r"|KUBECONFIG|DOCKER_(HOST|CONTEXT|CONFIG)|SLURM_(CONF|JOB_ID)"
)
# These follow the user's `options`, since ssh takes the first value that it is given. They override
# the user's ssh config, which is written for logins: a cell must not get the user's agent.
_SSH_SETTINGS = (
    *("BatchMode=yes", "RemoteCommand=none", "ClearAllForwardings=yes"),
    *("ForwardAgent=no", "ForwardX11=no", "PermitLocalCommand=no"),
    # ssh may use the user's shared connection, but opens none itself: its end would disconnect
    # other kernels too.
    "ControlMaster=no",
)


class _StatelessRoute:
    """A route that runs one program for each stream, and so has nothing to close."""

    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper

    async def close(self) -> None:
        pass


class CommandRoute(_StatelessRoute):
    """The `Route` that puts `launcher.argv` before Python, as in `srun python3 ...`."""

    async def open(
        self, context: LaunchContext, scratch: Path, stdio: tuple[int, int]
    ) -> OpenStream:
        launcher = context.config.code_execution.launcher
        first, *rest = launcher.argv
        program = find_program(
            context, [first], "Install it, or change code_execution.launcher.argv."
        )
        argv = [program, *rest, launcher.python or DEFAULT_PYTHON, *PYTHON_ARGUMENTS]
        env = {
            name: value for name, value in os.environ.items() if _PASSED_VARIABLES.fullmatch(name)
        }
        env |= {"PATH": safe_search_path(context), **launcher.env}
        context.redactor.learn_variables(launcher.env)
        transport = Program(argv, env, context.workspace, self._reaper, stdio)
        return OpenStream(transport, f"the remote machine of {os.path.basename(first)}")


class SshRoute(_StatelessRoute):
    """The `Route` that runs Python on `launcher.host` through OpenSSH's client."""

    async def open(
        self, context: LaunchContext, scratch: Path, stdio: tuple[int, int]
    ) -> OpenStream:
        launcher = context.config.code_execution.launcher
        program = find_program(context, ["ssh"], "Install OpenSSH's client.")
        settings = [word for setting in _SSH_SETTINGS for word in ("-o", setting)]
        # The remote machine's shell parses this command, so it is quoted.
        command = shlex.join([launcher.python or DEFAULT_PYTHON, *PYTHON_ARGUMENTS])
        argv = [program, *launcher.options, *settings, "-T", "--", str(launcher.host), command]
        env = host_environment() | {"PATH": safe_search_path(context)}
        return OpenStream(Program(argv, env, Path("/"), self._reaper, stdio), str(launcher.host))
