"""The seam between a session and the place where its kernel runs."""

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


@dataclass(frozen=True)
class KernelOptions:
    """What one session asks of its kernels, within what the config allows."""

    python: str | None = None
    """An interpreter, in place of the one that would be found."""
    dir: str | None = None
    """The working folder. A relative one starts at the workspace."""
    metadata: str | None = None
    """The TOML in a script's PEP 723 header."""
    workspace_env: bool = False
    """Whether the workspace's own env files are read, as they are for a one-shot run."""


@dataclass(frozen=True)
class LaunchContext:
    """Where a kernel is to work, and what it must be kept from."""

    config: Config
    config_files: Sequence[Path]
    workspace: Path
    started_in: Path
    """The host's working folder, and so that of its servers."""
    runtime_base: Path
    """Holds the sockets and scratch files of all this user's hosts."""
    redactor: Redactor
    options: KernelOptions = KernelOptions()
    current_config: Callable[[], Config] | None = None
    """For what is decided after the launch. Raises ConfigError while the file is not valid."""
    hidden: Labelled = ()
    """More that this kernel must not read."""
    keeps_packages: bool = False
    """Whether what `%pip` installs stays with the workspace, as it does for a notebook."""
    out: Path | None = None
    """The folder for `hermes_tools.OUT`, once it has been chosen for a cell."""

    def config_now(self) -> Config:
        return self.config if self.current_config is None else self.current_config()


@dataclass(frozen=True)
class LaunchRequest:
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
    @property
    def exited(self) -> asyncio.Future[int]:
        """The exit status, negative for a signal, once all output has been delivered."""

    def drain_output(self) -> None:
        """Deliver the output that the kernel wrote before its latest message."""

    def pause_output(self) -> None: ...

    def resume_output(self) -> None: ...

    async def stop(self, grace: float) -> None:
        """End the kernel and all that it started, by force after `grace` seconds."""


@dataclass(frozen=True)
class Launched:
    process: KernelProcess
    confinement: Confinement
    scratch: str
    """The kernel's own path to a folder for the session's files."""
    install: Callable[[Sequence[str]], Awaitable[str]] | None = None
    """Serves `%pip` with its arguments, and returns what to print. Raises LaunchError."""
    is_current: Callable[[LaunchContext], bool] | None = None
    """Whether a launch in a context would give the same now. It reads the disk."""
    proxy: socket.socket | None = None
    """Over this comes the socket that its network proxy is to listen on."""


class Launcher(Protocol):
    async def confinement(self, context: LaunchContext) -> Confinement:
        """How a kernel would be confined, without starting one. Raises LaunchError."""

    async def launch(self, request: LaunchRequest) -> Launched:
        """Start a kernel, without waiting for it to be ready. Raises LaunchError."""
