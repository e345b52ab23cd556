"""The interface between the remote launcher and each way of reaching a remote machine."""

import asyncio
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.sandbox_spec import ever_writable
from hermes_host.processes.child import Child, describe_exit
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.paths import trace
from hermes_host.sandbox.spec import Confinement

DEFAULT_PYTHON = "python3"
INTERPRETER_VARIABLES = re.compile(r"PYTHON\w+|VIRTUAL_ENV\w*|CONDA_\w+|UV_\w+|PYENV_\w+")

_LOG_BYTES = 1500
_LAST_WORDS_SECONDS = 1.0


class Transport(Protocol):
    """Whatever moves the stream's bytes to and from Python on the remote machine."""

    async def last_words(self) -> str:
        """Return the transport's explanation of why the stream has ended, or has not begun."""

    async def close(self, grace: float) -> None:
        """Clean up after the stream has closed, giving the remote end `grace` seconds to exit."""


@dataclass(frozen=True)
class OpenStream:
    """One stream, as a route has set it up."""

    transport: Transport
    name: str
    """What messages call the remote machine."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """Changes to what `launch_settings.for_the_relay` tells the remote machine."""
    confinement: Confinement | None = None
    """The confinement, if the route itself confines the kernel, as a container does."""


class Route(Protocol):
    """One way to start Python on a remote machine.

    `CommandRoute` in `commands.py` is the smallest implementation. It builds a command line that
    ends in `python3` and `bundle.PYTHON_ARGUMENTS`, runs it as a `Program` on `stdio`, and returns
    `OpenStream(program, name)`.

    To add a route, list its class in `_ROUTES` in `launchers/configured.py`, and add its type and
    settings to `config/launcher_config.py`. The class is constructed with the host's `Reaper`.
    """

    async def open(
        self, context: LaunchContext, scratch: Path, stdio: tuple[int, int]
    ) -> OpenStream:
        """Start Python on the remote machine with `bundle.PYTHON_ARGUMENTS`.

        `stdio` holds the descriptors for its stdin and stdout. The caller closes them afterwards,
        so keep copies. Raises LaunchError, OSError and ValueError.
        """

    async def close(self) -> None:
        """Release whatever the route's streams share. Called once all of them have ended."""


class Program:
    """A `Transport` that is a child process, such as `ssh`."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        reaper: Reaper,
        stdio: tuple[int, int],
        name: str | None = None,
    ) -> None:
        self._name = name or os.path.basename(argv[0])
        self._log = b""
        self._child = Child(
            argv,
            env=env,
            cwd=cwd,
            reaper=reaper,
            on_stdout=self._keep_log,
            on_stderr=self._keep_log,
            stdio=stdio,
        )
        self.exited = self._child.exited

    async def last_words(self) -> str:
        await asyncio.wait([self.exited], timeout=_LAST_WORDS_SECONDS)
        log = self._log.decode(errors="replace").strip()
        if not self.exited.done():
            return log
        return f"{self._name} {describe_exit(self.exited.result())}{': ' if log else ''}{log}"

    async def close(self, grace: float) -> None:
        await self._child.stop(grace)

    def _keep_log(self, data: bytes) -> None:
        self._log = (self._log + data)[-_LOG_BYTES:]


def host_environment() -> dict[str, str]:
    """Return the host's variables, for a client that does not pass them to the remote machine."""
    return {k: v for k, v in os.environ.items() if not INTERPRETER_VARIABLES.fullmatch(k)}


def safe_search_path(context: LaunchContext) -> str:
    """Return the host's PATH, without the folders where a cell could have put a program."""
    reach = ever_writable(context)
    folders = filter(os.path.isabs, os.get_exec_path())
    return os.pathsep.join(folder for folder in folders if not trace(folder).crosses(reach))


def find_program(context: LaunchContext, names: Sequence[str], cure: str) -> str:
    """Return the path of the first of these programs that is installed.

    Raises LaunchError, with `cure` as its advice if none is.
    """
    for name in names:
        found = shutil.which(name, path=safe_search_path(context))
        if found and trace(found).crosses(ever_writable(context)):
            raise LaunchError(
                f"{found} lies in a folder that cells can write, so the host does not run it. "
                "Move it out."
            )
        if found:
            return os.path.abspath(found)
    raise LaunchError(f"{' or '.join(names)} was not found on the host's PATH. {cure}")
