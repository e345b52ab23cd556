"""The interface between a session and the place where its kernel runs."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from hermes_host.config.models import Config
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.sandbox.spec import Confinement, Labelled

StreamName = Literal["stdout", "stderr"]
InstallGate = Callable[[list[str], Callable[[], Awaitable[None]]], Awaitable[None]]
"""Takes the names of packages that `dependencies.allow` does not cover, and a function that
installs them. It runs that function if the gate allows it, and otherwise raises LaunchError."""


@dataclass(frozen=True)
class KernelOptions:
    """What one session asks of its kernels, within what the config allows."""

    python: str | None = None
    """An interpreter to use in place of the one that would be found."""
    dir: str | None = None
    """The working folder. A relative one starts at the workspace."""
    metadata: str | None = None
    """The TOML in a script's PEP 723 header."""
    workspace_env: bool = False
    """Whether the workspace's own env files are read, as they are for a one-shot run."""


@dataclass(frozen=True)
class LaunchContext:
    """Where a kernel is to work, and what it must not reach."""

    config: Config
    config_files: Sequence[Path]
    workspace: Path
    started_in: Path
    """The host's working folder, which is also the default for its servers."""
    runtime_base: Path
    """Holds the sockets and scratch files of all this user's hosts."""
    redactor: Redactor
    options: KernelOptions = KernelOptions()
    current_config: Callable[[], Config] | None = None
    """Returns the latest config. Raises ConfigError while the file is not valid."""
    hidden: Labelled = ()
    """More folders that this kernel must not read."""
    keeps_packages: bool = False
    """Whether what `%pip` installs stays with the workspace, as it does for a notebook."""
    out: Path | None = None
    """The folder for `hermes_tools.OUT`, once it has been chosen for a cell."""
    install_gate: InstallGate | None = None
    """Decides on the packages in a script's header, if a cell waits for this kernel."""

    def config_now(self) -> Config:
        """Return the latest config, for decisions after the launch. Raises ConfigError."""
        return self.config if self.current_config is None else self.current_config()


@dataclass(frozen=True)
class LaunchRequest:
    """All that a launcher needs in order to start one kernel."""

    context: LaunchContext
    sockets: Path
    """The folder that holds the `endpoints`."""
    scratch: Path
    """A folder on the host that belongs to the session and outlasts its kernels."""
    endpoints: Mapping[str, str]
    """The host's ZeroMQ sockets, by channel. The kernel, or a relay for it, connects to them."""
    key: str
    """Signs Jupyter messages. It must not appear on a command line."""
    on_output: Callable[[StreamName, bytes], None]
    """Receives what the kernel writes to descriptors 1 and 2."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that the launcher adds, unread, to the kernel's settings."""


class KernelProcess(Protocol):
    """A running kernel, as its session controls it."""

    @property
    def exited(self) -> asyncio.Future[int]:
        """The exit status, negative for a signal, once all output has been delivered."""

    def drain_output(self) -> None:
        """Deliver the output that the kernel wrote before its latest message."""

    def pause_output(self) -> None:
        """Stop delivering output until `resume_output` is called."""

    def resume_output(self) -> None:
        """Deliver output again."""

    async def stop(self, grace: float) -> None:
        """End the kernel and all that it started, by force after `grace` seconds."""


@dataclass(frozen=True)
class Launched:
    """A kernel that has been started, with what its launcher offers for it."""

    process: KernelProcess
    confinement: Confinement
    scratch: str
    """The kernel's own path to a folder for the session's files."""
    install: Callable[[Sequence[str], InstallGate], Awaitable[str]] | None = None
    """Serves `%pip` with its arguments, and returns what to print. Raises LaunchError."""
    is_current: Callable[[LaunchContext], bool] | None = None
    """Whether a launch in the given context would now give the same kernel. It reads the disk."""
    proxy: socket.socket | None = None
    """The sandbox sends, over this socket, the socket that its network proxy is to listen on."""


class Launcher(Protocol):
    """Starts kernels in one kind of place.

    `LocalLauncher` in `local.py` shows what a launch must do. It starts `hermes_kernel`, writes
    the request's endpoints, key and options to its stdin as a line of JSON, and returns the
    process.

    A new place rarely needs a launcher of its own. If a command can run Python there, write a
    `Route` (see `remote/route.py`), and `RemoteLauncher` does the rest.
    """

    async def confinement(self, context: LaunchContext) -> Confinement:
        """Return how a kernel would be confined, without starting one. Raises LaunchError."""

    async def launch(self, request: LaunchRequest) -> Launched:
        """Start a kernel, without waiting for it to be ready. Raises LaunchError."""
