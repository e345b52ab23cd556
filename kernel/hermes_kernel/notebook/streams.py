"""`sys.stdout` and `sys.stderr` in a notebook, where each text belongs under a request."""

import io
import os
import select
import sys
from collections.abc import Callable
from typing import Any

from hermes_kernel.notebook import channel

_CHUNK_BYTES = 1024 * 1024

Owner = Callable[[], str | None]
"""The id of the request that the caller works for, or None if that is the running cell."""


class _Descriptor(io.RawIOBase):
    """Writes the running cell's text to a descriptor, and other text to the notebook's channel.

    The host gives whatever comes by descriptor to the running cell. Text on the channel names the
    request that it belongs to.
    """

    _last_written = 1

    def __init__(self, number: int, name: str, owner: Owner) -> None:
        self.name = name
        self._number = number
        self._owner = owner

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        owner = self._owner()
        # The host cannot tell which of two pipes was written first. So the first write after a
        # change of stream takes the channel, which keeps the order.
        is_change = self._number != self._last_written
        _Descriptor._last_written = self._number
        while rest:
            if owner is None and not is_change:
                rest = rest[self._write_some(rest) :]
            else:
                chunk, rest = bytes(rest[:_CHUNK_BYTES]), rest[_CHUNK_BYTES:]
                channel.host.request("write", request=owner or "", stream=self.name, data=chunk)
        return size

    def _write_some(self, data: memoryview) -> int:
        try:
            return os.write(self._number, data)
        except BlockingIOError:  # Node, for one, leaves a shared pipe non-blocking.
            select.select([], [self._number], [])
            return 0

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._number

    def close(self) -> None:
        """Stay open for later cells."""


def install(owner: Owner) -> None:
    """Replace `sys.stdout` and `sys.stderr`."""
    for number, name in ((1, "stdout"), (2, "stderr")):
        raw = _Descriptor(number, name, owner)
        stream = io.TextIOWrapper(
            raw, encoding="utf-8", errors="backslashreplace", write_through=True
        )
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
