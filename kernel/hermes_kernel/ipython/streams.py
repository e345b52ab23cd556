"""`sys.stdout` and `sys.stderr` for cells.

Text goes straight to descriptors 1 and 2, which the host reads. So prints, C code and child
processes keep their order, a flood slows the writer instead of filling a buffer, and what was
printed just before a crash or a kill is not lost.
"""

import io
import os
import sys
from collections.abc import Callable
from typing import Any

from hermes_kernel.channel import rpc, tickets

_LATE_CHUNK_BYTES = 64 * 1024


class _Descriptor(io.RawIOBase):
    """Writes to a descriptor, or over the RPC if the writer's cell has already ended."""

    def __init__(self, number: int, name: str, running_ticket: Callable[[], str | None]) -> None:
        self.name = f"<{name}>"
        self._number = number
        self._running_ticket = running_ticket
        self._kernel_pid = os.getpid()

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        while rest:
            if self._is_late():
                rpc.host.request("late_output", data=bytes(rest[:_LATE_CHUNK_BYTES]))
                rest = rest[_LATE_CHUNK_BYTES:]
            else:
                rest = rest[os.write(self._number, rest) :]
        return size

    def _is_late(self) -> bool:
        """Whether the writer works for a cell that has ended. A forked child cannot tell."""
        ticket = tickets.current.get()
        return ticket not in (None, self._running_ticket()) and os.getpid() == self._kernel_pid

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._number

    def close(self) -> None:
        """Stay open: later cells need the stream, whatever this one wraps around it or closes."""


def are_usable() -> bool:
    """Whether both streams can be flushed. ipykernel sends no reply to a cell if they cannot."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except BaseException:
        return False
    return True


class Streams:
    """Installs the two streams, and keeps copies of their descriptors to restore them from."""

    def __init__(self, running_ticket: Callable[[], str | None]) -> None:
        self._running_ticket = running_ticket
        self._copies = {number: os.dup(number) for number in (1, 2)}
        self.restore()

    def restore(self) -> None:
        """Undo what an earlier cell did to the streams, so that this cell's output is seen."""
        for number, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(self._copies[number], number)
            os.set_blocking(number, True)  # Node, for one, leaves a shared pipe non-blocking.
            raw = _Descriptor(number, name, self._running_ticket)
            stream = io.TextIOWrapper(
                raw, encoding="utf-8", errors="backslashreplace", write_through=True
            )
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)
