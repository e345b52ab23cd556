"""The seam between the remote launcher and each way of reaching a far side."""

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
    """Whatever moves the stream's bytes to and from the far side's Python."""

    async def last_words(self) -> str:
        """Its own account of why the stream has ended, or has not begun."""

    async def close(self, grace: float) -> None:
        """Called once the stream is closed. The far side gets `grace` seconds to clear up."""


@dataclass(frozen=True)
class OpenStream:
    """One stream, as a route has set it up."""

    transport: Transport
    name: str
    """Of the far side, for messages."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """Changes to what `launch_settings.for_the_relay` tells the remote machine."""
    confinement: Confinement | None = None
    """Where the route itself confines the kernel."""


class Route(Protocol):
    async def open(
        self, context: LaunchContext, scratch: Path, stdio: tuple[int, int]
    ) -> OpenStream:
        """Start Python there with `bundle.PYTHON_ARGUMENTS`, on copies of these two descriptors.

        Raises LaunchError, OSError and ValueError.
        """

    async def close(self) -> None: ...


class Program:
    """A carrier that is a child process."""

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
            on_stdout=self._note,
            on_stderr=self._note,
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

    def _note(self, data: bytes) -> None:
        self._log = (self._log + data)[-_LOG_BYTES:]


def host_environment() -> dict[str, str]:
    """For a client program that keeps its environment to itself."""
    return {k: v for k, v in os.environ.items() if not INTERPRETER_VARIABLES.fullmatch(k)}


def safe_search_path(context: LaunchContext) -> str:
    """The host's PATH, without the folders where a cell could have put a program."""
    reach = ever_writable(context)
    folders = filter(os.path.isabs, os.get_exec_path())
    return os.pathsep.join(folder for folder in folders if not trace(folder).crosses(reach))


def find_program(context: LaunchContext, names: Sequence[str], cure: str) -> str:
    """The first of these that is installed. Raises LaunchError."""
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
