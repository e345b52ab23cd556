"""The reading half of a link, which notices when the other end has gone or fallen silent."""

import asyncio
import os
from collections.abc import Callable

from hermes_kernel.relay.frames import BEATS, READ_BYTES


class Inlet:
    def __init__(
        self, descriptor: int, on_data: Callable[[bytes], None], on_end: Callable[[], None]
    ) -> None:
        """Takes the descriptor over."""
        self._descriptor: int | None = descriptor
        self._on_data = on_data
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._missed = 0
        self._timer: asyncio.TimerHandle | None = None
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self._read, descriptor)

    def expect_beats(self, interval: float, on_silence: Callable[[], None]) -> None:
        # Counted in turns, not by the clock: a pause at this end is no silence at the other.
        self._missed += 1
        if self._missed > BEATS:
            on_silence()
        elif self._descriptor is not None:
            self._timer = self._loop.call_later(interval, self.expect_beats, interval, on_silence)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None

    def _read(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._missed = 0
            self._on_data(data)
        else:
            self.close()
            self._on_end()
