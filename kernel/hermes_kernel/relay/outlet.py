"""The writing half of a pipe, which never makes the event loop wait."""

import asyncio
import os
import threading
from collections.abc import Callable

from hermes_kernel.relay.frames import Kind, encode

# An interrupt waits behind no more than this.
_CONGESTED_BYTES = 256 * 1024


class Outlet:
    def __init__(self, descriptor: int) -> None:
        """Takes the descriptor over."""
        self.on_drained: Callable[[], None] = lambda: None
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._unsent = bytearray()
        self._is_waiting = False
        self._lock = threading.Lock()
        self._closed = threading.Event()
        os.set_blocking(descriptor, False)

    @property
    def backlog(self) -> int:
        return len(self._unsent)

    @property
    def is_congested(self) -> bool:
        return self._is_waiting and len(self._unsent) > _CONGESTED_BYTES

    def send(self, kind: Kind, number: int = 0, payload: bytes = b"") -> None:
        self.write(encode(kind, number, payload))

    def write(self, data: bytes) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            self._unsent += data
            if not self._is_waiting and not self._flush():
                self._is_waiting = True
                self._loop.add_writer(self._descriptor, self._on_writable)

    def beat_every(self, seconds: float) -> None:
        """From a thread, so that a program that blocks its event loop keeps its kernels."""

        def beat() -> None:
            while not self._closed.wait(seconds):
                with self._lock:
                    if not self._closed.is_set():
                        self._unsent += b"" if self._unsent else encode(Kind.BEAT)
                        self._flush()

        threading.Thread(target=beat, name="hermes-heartbeat", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            if not self._closed.is_set():
                self._closed.set()
                self._unsent.clear()
                self._loop.remove_writer(self._descriptor)
                os.close(self._descriptor)

    def _flush(self) -> bool:
        try:
            del self._unsent[: os.write(self._descriptor, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # The reading half will notice.
            self._unsent.clear()
        return not self._unsent

    def _on_writable(self) -> None:
        with self._lock:
            if not self._flush():
                return
            self._is_waiting = False
            self._loop.remove_writer(self._descriptor)
        self.on_drained()
