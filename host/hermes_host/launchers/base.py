"""The seam between a session and the place where its kernel runs."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from hermes_host.errors import HostError
from hermes_host.policy.config import CodeExecution

StreamName = Literal["stdout", "stderr"]


class LaunchError(HostError):
    """A kernel could not be started."""


@dataclass(frozen=True)
class LaunchRequest:
    settings: CodeExecution
    workspace: Path
    scratch: Path
    """A folder on the host that belongs to the session and outlasts its kernels."""
    endpoints: Mapping[str, str]
    """The host's ZeroMQ sockets, by channel. The kernel, or a relay for it, connects to them."""
    key: str
    """Signs Jupyter messages. It must not appear on a command line."""
    on_output: Callable[[StreamName, bytes], None]
    """Receives what the kernel writes to descriptors 1 and 2."""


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
    sandbox: str
    """What confines the kernel, or `none`."""
    scratch: str
    """The kernel's own path to a folder for the session's files."""


class Launcher(Protocol):
    async def launch(self, request: LaunchRequest) -> Launched:
        """Start a kernel, without waiting for it to be ready. Raises LaunchError."""
