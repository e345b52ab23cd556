"""Starts a program inside a sandbox."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hermes_host.processes.child import Child, Receiver, describe_exit
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox import cgroups
from hermes_host.sandbox.paths import open_without_links
from hermes_host.sandbox.plan import Plan
from hermes_host.sandbox.spec import Confinement
from hermes_kernel import confine

CONFINE = (sys.executable, "-I", "-S", os.path.realpath(confine.__file__))
_OUTPUT_BYTES, _STDERR_BYTES = 1_000_000, 3000


def loader_variables() -> dict[str, str]:
    """Return the host's environment variables that an interpreter may need in order to start."""
    return {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}


@dataclass(frozen=True)
class Sandbox:
    """A prepared sandbox, in which programs can be started."""

    confinement: Confinement
    limits: dict[str, Any]
    """The settings that `hermes_kernel.confine` applies before it runs the program."""
    prefix: Sequence[str | Path] = ()
    """The arguments to put before a command.

    Each `Path` is opened, and replaced with the number of its descriptor.
    """
    plan: Plan | None = None

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path,
        reaper: Reaper,
        on_stdout: Receiver,
        on_stderr: Receiver,
        proxy: int | None = None,
    ) -> Child:
        """Start a command inside the sandbox.

        `proxy` is the descriptor of a socket, over which the sandbox sends back the socket that its
        network proxy is to listen on. Raises OSError and ValueError.
        """
        with ExitStack() as stack:
            opened: dict[str | Path, int] = {}
            for path in (word for word in self.prefix if isinstance(word, Path)):
                opened[path] = open_without_links(path)
                stack.callback(os.close, opened[path])
            entry = cgroups.entry(self.limits["memory"])
            child = Child(
                [*entry, *(str(opened.get(w, w)) for w in self.prefix), *CONFINE, *command],
                env=loader_variables(),
                cwd=Path("/"),
                reaper=reaper,
                on_stdout=on_stdout,
                on_stderr=on_stderr,
                pass_fds=[*opened.values(), *filter(None, [proxy])],
            )
        child.write(
            confine.encode_settings({**environment}, self.limits | {"proxy": proxy}, str(cwd))
        )
        return child


@dataclass(frozen=True)
class Outcome:
    """The result of a program that has ended."""

    output: bytes
    problem: str | None
    """How the program failed, or None. It completes "It ...", and includes the end of stderr."""


async def run_to_the_end(start: Callable[..., Child], seconds: float) -> Outcome:
    """Run a program for at most `seconds`, and keep the end of its output.

    `start` is called with `on_stdout` and `on_stderr`. Cancelling this call kills the program.
    """
    output, stderr = bytearray(), bytearray()
    try:
        child = start(
            on_stdout=lambda data: _keep_the_end(output, data, _OUTPUT_BYTES),
            on_stderr=lambda data: _keep_the_end(stderr, data, _STDERR_BYTES),
        )
    except (OSError, ValueError) as error:
        return Outcome(b"", f"could not be started: {error}")
    try:
        ended, _ = await asyncio.wait([child.exited], timeout=seconds)
    finally:
        await child.stop(0)
    if ended and child.exited.result() == 0:
        return Outcome(bytes(output), None)
    how = describe_exit(child.exited.result()) if ended else f"did not end in {seconds:g} s"
    return Outcome(bytes(output), f"{how}.\n{stderr.decode(errors='replace')}".strip())


def _keep_the_end(kept: bytearray, data: bytes, size: int) -> None:
    kept += data
    del kept[:-size]
