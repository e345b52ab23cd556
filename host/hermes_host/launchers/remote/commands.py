"""The routes that put a few words before the far side's Python: `command` and `ssh`."""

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

# A prefix may hand its whole environment to the far side, as `srun` does.
_FOR_A_PREFIX = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TZ|TMPDIR|LANG|LANGUAGE|LC_\w+|XDG_\w+|SSL_CERT_(FILE|DIR)"
    r"|KUBECONFIG|DOCKER_(HOST|CONTEXT|CONFIG)|SLURM_(CONF|JOB_ID)"
)
# These follow the user's `options`, since ssh takes the first value that it is given. They override
# the user's ssh config, which is written for logins: a cell must not get the user's agent.
_SSH_SETTINGS = (
    *("BatchMode=yes", "RemoteCommand=none", "ClearAllForwardings=yes"),
    *("ForwardAgent=no", "ForwardX11=no", "PermitLocalCommand=no"),
    # A shared connection of the user's is used. One of ours would take other kernels down with it.
    "ControlMaster=no",
)


class _Prefix:
    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper

    async def close(self) -> None:
        pass


class CommandRoute(_Prefix):
    async def open(
        self, context: LaunchContext, scratch: Path, stdio: tuple[int, int]
    ) -> OpenStream:
        launcher = context.config.code_execution.launcher
        first, *rest = launcher.argv
        program = find_program(
            context, [first], "Install it, or change code_execution.launcher.argv."
        )
        argv = [program, *rest, launcher.python or DEFAULT_PYTHON, *PYTHON_ARGUMENTS]
        env = {name: value for name, value in os.environ.items() if _FOR_A_PREFIX.fullmatch(name)}
        env |= {"PATH": safe_search_path(context), **launcher.env}
        context.redactor.learn_variables(launcher.env)
        transport = Program(argv, env, context.workspace, self._reaper, stdio)
        return OpenStream(transport, f"the far side of {os.path.basename(first)}")


class SshRoute(_Prefix):
    async def open(
        self, context: LaunchContext, scratch: Path, stdio: tuple[int, int]
    ) -> OpenStream:
        launcher = context.config.code_execution.launcher
        program = find_program(context, ["ssh"], "Install OpenSSH's client.")
        settings = [word for setting in _SSH_SETTINGS for word in ("-o", setting)]
        # The far side's shell reads this.
        command = shlex.join([launcher.python or DEFAULT_PYTHON, *PYTHON_ARGUMENTS])
        argv = [program, *launcher.options, *settings, "-T", "--", str(launcher.host), command]
        env = host_environment() | {"PATH": safe_search_path(context)}
        return OpenStream(Program(argv, env, Path("/"), self._reaper, stdio), str(launcher.host))
