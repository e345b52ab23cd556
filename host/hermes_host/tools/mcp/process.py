"""A stdio server's process. It needs no SDK, so it can start while that is being imported."""

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable
from typing import Self

from hermes_host.config.models import ServerConfig
from hermes_host.processes.child import Child, describe_exit
from hermes_host.tools.mcp.proxies import network_variables
from hermes_host.tools.servers.base import Endpoint

NESTED_MARKER = "HERMES_KERNEL_IS_PARENT"
"""In a server's environment, so that hermes-kernel can refuse to run beneath itself."""

_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")
_HARMLESS_OF_A_CLIENT = (*_INHERITED, "CLAUDE_PROJECT_DIR", "LANG", "LC_ALL", "TZ")
_QUOTED_BYTES = 2000
_EXIT_SECONDS = 1.0


class ServerProcess:
    """A server's running process, and what it has written that may explain a failure."""

    child: Child

    def __init__(self, logins_removed: list[str]) -> None:
        self.on_stdout: Callable[[bytes], None] = lambda _: None
        self.has_sent_a_message = False
        """Once it has, its stdout is not quoted, since that may hold another cell's result."""
        self._stdout = self._stderr = b""
        self._is_in_a_line = False
        self._logins_removed = logins_removed

    @classmethod
    async def start(cls, endpoint: Endpoint) -> Self:
        """Start the server, in a sandbox if it has one.

        Raises LaunchError, OSError and ValueError.
        """
        config = endpoint.config
        inherited, logins_removed = _inherited_variables(config)
        env = inherited | {NESTED_MARKER: "1"} | config.env
        process, command = cls(logins_removed), [_program(config, env.get("PATH")), *config.args]
        out, err = process._on_stdout, process._on_stderr
        if config.effective_sandbox is None:
            process.child = Child(
                command,
                env=env,
                cwd=config.cwd,
                reaper=endpoint.reaper,
                on_stdout=out,
                on_stderr=err,
            )
        else:
            process.child = (await endpoint.confine(config, command, env, out, err)).child
        process.child.widen_stdout()
        return process

    @property
    def has_exited(self) -> bool:
        return self.child.exited.done()

    def diagnosis(self) -> str:
        """Return sentences on how the process ended, if it has, and on what it wrote."""
        words = f" It {describe_exit(self.child.exited.result())}." if self.has_exited else ""
        if self.has_exited and self._logins_removed:
            line = ", ".join(f'{name}: "${{{name}}}"' for name in self._logins_removed)
            words += (
                " It is untrusted, so it got no password for a proxy or an index. If it needs one, "
                f"the user can add this to its entry: env: {{{line}}}."
            )
        stdout = self._stdout.decode(errors="replace").strip()
        if stdout and not self.has_sent_a_message:
            words += (
                " It must write each message as one line of JSON that ends in a newline, but its "
                f"stdout had no such line, and ended with:\n{stdout}\n"
            )
        elif self._is_in_a_line:
            words += " Its last line on stdout has no newline, so it was not read."
        stderr = self._stderr.decode(errors="replace").strip()
        return f"{words} Its stderr ended with:\n{stderr}" if stderr else words

    async def stop(self) -> None:
        await self.child.stop(_EXIT_SECONDS)

    def _on_stdout(self, data: bytes) -> None:
        if not self.has_sent_a_message:
            self._stdout = _end_of(self._stdout + data)
        self._is_in_a_line = not data.endswith(b"\n")
        self.on_stdout(data)

    def _on_stderr(self, data: bytes) -> None:
        self._stderr = _end_of(self._stderr + data)


def _end_of(output: bytes) -> bytes:
    if len(output) <= _QUOTED_BYTES:
        return output
    # The first word is dropped, because the second half of a secret would not be redacted.
    return re.sub(rb"\A\S+", b"", output[-_QUOTED_BYTES - 1 :])


def _inherited_variables(config: ServerConfig) -> tuple[dict[str, str], list[str]]:
    """Return the variables that lie beneath a server's `env`, and those whose login was removed.

    A followed server gets its client's. A name does not show whether a value is secret, so a server
    that is confined or untrusted gets only a few that are known to be harmless.
    """
    if config.base_env is None:
        source, names = dict(os.environ), set(_INHERITED)
    elif config.trusted and config.effective_sandbox is None:
        return config.base_env, []
    else:
        source, names = config.base_env, set(_HARMLESS_OF_A_CLIENT)
    network, logins_removed = network_variables(is_trusted=config.trusted, but=config.env)
    return {name: source[name] for name in names if name in source} | network, logins_removed


def _program(config: ServerConfig, path: str | None) -> str:
    """Return the program to run, looking beside the host's Python if it is not on the PATH.

    A host that was started from a venv without activating it lacks the venv on its PATH.
    """
    command = str(config.command)
    if os.sep in command or shutil.which(command, path=path):
        return command
    folders = [os.path.dirname(sys.executable), sysconfig.get_path("scripts")]
    return shutil.which(command, path=os.pathsep.join(folders)) or command
