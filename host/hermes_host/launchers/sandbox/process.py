"""Starts a program inside a sandbox."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hermes_host.launchers.base import Confinement
from hermes_host.launchers.sandbox.paths import open_without_links
from hermes_host.processes.child import Child, Receiver
from hermes_host.processes.reaper import Reaper
from hermes_kernel import confine

_CONFINE = (sys.executable, "-I", "-S", os.path.realpath(confine.__file__))


@dataclass(frozen=True)
class Sandbox:
    confinement: Confinement
    limits: dict[str, Any]
    """For `hermes_kernel.confine`."""
    prefix: Sequence[str | Path] = ()
    """The words to put before a command. A path stands for the number of a descriptor on it."""

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path,
        reaper: Reaper,
        on_stdout: Receiver,
        on_stderr: Receiver,
    ) -> Child:
        """Raises OSError and ValueError."""
        with ExitStack() as stack:
            opened: dict[str | Path, int] = {}
            for path in (word for word in self.prefix if isinstance(word, Path)):
                opened[path] = open_without_links(path)
                stack.callback(os.close, opened[path])
            child = Child(
                [*(str(opened.get(word, word)) for word in self.prefix), *_CONFINE, *command],
                env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                cwd=Path("/"),
                reaper=reaper,
                on_stdout=on_stdout,
                on_stderr=on_stderr,
                pass_fds=list(opened.values()),
            )
        child.write(confine.encode_settings({**environment}, self.limits, str(cwd)))
        return child
