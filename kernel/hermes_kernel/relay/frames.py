"""The stream between a host and a relay: its format, and how both ends read and write it.

The host first sends the relay's program. The relay answers with `MARKER`, since a login script may
have printed something before it. From then on both send frames: a kind, a number, a length, and
that many bytes. The host brings the relay along, so the two never differ in version.
"""

import asyncio
import os
import struct
import threading
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

MARKER = b"\0hermes-relay\0"
MAX_PAYLOAD_BYTES = 1024 * 1024
READ_BYTES = 64 * 1024

OUTPUT_WINDOW = 512 * 1024
"""How much output the relay sends before it waits for the host to take some."""
OUTPUT_LIMIT = 8 * 1024 * 1024
"""The relay may exceed the window to keep a message behind earlier output, but only up to this."""
OUTPUT_OVERHEAD = 128
"""Each frame of output counts this much extra, for the host's cost of holding it."""

BEATS = 5
"""An end closes the stream after hearing nothing for this many of its own heartbeats."""

# Tunnels stop reading above this backlog, so that an interrupt never waits behind much more.
_CONGESTED_BYTES = 256 * 1024

_HEADER = struct.Struct("!BII")


class Kind(IntEnum):
    """The kinds of frame. Those that name no sender travel in both directions."""

    REPORT = 1
    """From the relay: JSON on how a kernel would run there, or on why none can."""
    START = 2
    """From the host: JSON with the kernel's settings and variables."""
    BEAT = 3
    OPEN = 4
    """From the relay: the kernel has made the connection `number`, to the channel named."""
    DATA = 5
    CREDIT = 6
    """A quarter of the window of the connection `number` is free again."""
    CLOSE = 7
    OUTPUT = 8
    """From the relay: what the kernel wrote to the descriptor `number`."""
    TAKEN = 9
    """From the host: it has taken `number` bytes of output."""
    STOP = 10
    """From the host: end the kernel, by force after `number` milliseconds."""
    EXIT = 11
    """From the relay: the kernel has ended, with `number` as its status plus `STATUS_OFFSET`."""
    KEEP = 12
    """From the host: leave the session's files for its next kernel."""
    CHECK = 13
    """From the host: has a file changed so that a new sandbox is needed? The relay answers with
    the same `number`, and with that file's path or with nothing."""


STATUS_OFFSET = 256
_KINDS = {kind.value: kind for kind in Kind}


class ProtocolError(Exception):
    """The other end broke the rules, so nothing more that it sends can be understood."""


class Frame(NamedTuple):
    kind: Kind
    number: int
    payload: bytes


def encode(kind: Kind, number: int = 0, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, number, len(payload)) + payload


class Decoder:
    """Splits a stream into frames. It holds less than one frame between calls."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Yield the frames that `data` completes. A bad header raises ProtocolError at once."""
        unread = self._unread
        unread += data
        while len(unread) >= _HEADER.size:
            code, number, length = _HEADER.unpack_from(unread)
            if code not in _KINDS:
                raise ProtocolError(f"a frame of the unknown kind {code}")
            if length > MAX_PAYLOAD_BYTES:
                raise ProtocolError(f"a frame of {length:,} bytes")
            end = _HEADER.size + length
            if len(unread) < end:
                return
            payload = bytes(unread[_HEADER.size : end])
            del unread[:end]
            yield Frame(_KINDS[code], number, payload)


class Inlet:
    """The reading half of a stream, which notices when the other end has gone or fallen silent."""

    def __init__(
        self, descriptor: int, on_data: Callable[[bytes], None], on_end: Callable[[], None]
    ) -> None:
        """The inlet owns the descriptor from now on, and closes it."""
        self._descriptor: int | None = descriptor
        self._on_data = on_data
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._missed = 0
        self._timer: asyncio.TimerHandle | None = None
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self._read, descriptor)

    def expect_beats(self, interval: float, on_silence: Callable[[], None]) -> None:
        """Call `on_silence` once `BEATS` intervals in a row have passed with nothing read."""
        # Counting intervals instead of time keeps a pause at this end from looking like silence.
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


class Outlet:
    """The writing half of a pipe, which never makes the event loop wait."""

    def __init__(self, descriptor: int) -> None:
        """The outlet owns the descriptor from now on, and closes it."""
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
        """Send heartbeats from a thread, so that they go on while the event loop is blocked."""

        def beat() -> None:
            while not self._closed.wait(seconds):
                with self._lock:
                    if not self._closed.is_set():
                        if not self._unsent:
                            self._unsent += encode(Kind.BEAT)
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
        """Write what the pipe will take, and return whether nothing is left."""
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
