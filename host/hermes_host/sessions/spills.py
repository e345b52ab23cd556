"""Puts the whole of a cut output where the next cell can read it."""

import secrets
from collections import deque

from hermes_host.sessions.kernel import Kernel, KernelError
from hermes_host.sessions.output import OutputBuffer

MAX_SPILL_FILES = 10
"""For each session. The oldest is removed first."""


class Spills:
    def __init__(self) -> None:
        self._waiting: tuple[str, OutputBuffer] | None = None
        self._written: deque[str] = deque()

    def new_path(self, kernel: Kernel) -> str:
        return f"{kernel.scratch}/output-{secrets.token_hex(3)}.txt"

    def add(self, path: str, output: OutputBuffer) -> None:
        self.close()
        self._waiting = path, output

    async def deliver(self, kernel: Kernel) -> str | None:
        """Send the waiting file, or say why that failed. A dead kernel's successor gets it."""
        if self._waiting is None or not kernel.is_alive:
            return None
        path, output = self._waiting
        outdated = [self._written.popleft()] if len(self._written) >= MAX_SPILL_FILES else []
        self._written.append(path)
        try:
            await kernel.write_file(path, output.chunks(), remove=outdated)
        except KernelError as error:
            return f"The whole output could not be saved to {path}: {error}"
        finally:
            self.close()
        return None

    def close(self) -> None:
        if self._waiting is not None:
            self._waiting[1].close()
            self._waiting = None
