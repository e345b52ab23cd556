"""The host's end of the stream to a relay.

A cell may have taken the relay over, so everything that arrives is checked and limited. A relay can
do only what its kernel could: connect to the session's sockets, print, and end.
"""

import asyncio
import os
import socket
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from hermes_host.launchers.base import StreamName
from hermes_host.tasks import first_of
from hermes_kernel.relay import frames
from hermes_kernel.relay.frames import Decoder, Frame, Inlet, Kind, Outlet, ProtocolError
from hermes_kernel.relay.tunnels import Tunnels

MAX_NOISE_BYTES = 64 * 1024
"""The most that login scripts may print before the relay starts."""
MAX_BACKLOG_BYTES = 8 * 1024 * 1024
"""The most that may wait to be sent. Only a relay that never reads our answers comes near it."""

_CHECK_SECONDS = 60
_STREAMS: dict[int, StreamName] = {1: "stdout", 2: "stderr"}


class RelayStream:
    """Decodes a relay's frames, and joins its connections to the session's sockets."""

    def __init__(
        self,
        source: int,
        sink: int,
        endpoints: Mapping[str, str],
        on_output: Callable[[StreamName, bytes], None],
    ) -> None:
        """The stream takes over the descriptors `source` and `sink`, and closes them."""
        loop = asyncio.get_running_loop()
        self.report: asyncio.Future[bytes] = loop.create_future()
        self.status: asyncio.Future[int] = loop.create_future()
        """The kernel's exit status, once the relay has reported it."""
        self.ended: asyncio.Future[str | None] = loop.create_future()
        """Why the host gave up on the stream, or None if it was merely closed."""
        self.noise = b""
        self._endpoints = {name.encode(): endpoint for name, endpoint in endpoints.items()}
        self._on_output = on_output
        self._decoder: Decoder | None = None
        self._inlet = Inlet(source, self.feed, self.close)
        self.outlet = Outlet(sink)
        self._tunnels = Tunnels(self.outlet)
        self._held: deque[tuple[StreamName, bytes]] = deque()
        self._is_paused = False
        self._untaken = 0
        self._taken = 0
        self._checks = 0
        self._check: asyncio.Future[bytes] | None = None

    async def changed_path(self) -> Path | None:
        """Ask the relay for a file whose change calls for a new sandbox."""
        self._checks += 1
        self._check = answer = asyncio.get_running_loop().create_future()
        self.outlet.send(Kind.CHECK, self._checks)
        await first_of(answer, self.status, self.ended, timeout=_CHECK_SECONDS)
        if answer.done():
            return Path(os.fsdecode(answer.result())) if answer.result() else None
        has_ended = self.status.done() or self.ended.done()
        return None if has_ended else Path()  # A sandbox that cannot be checked is replaced.

    def keep_alive(self, timeout: float) -> None:
        """Send heartbeats, and close the stream if the relay is silent for `timeout` seconds."""
        why = f"the stream was silent for {timeout:g} s (launcher.heartbeat_timeout)"
        self.outlet.beat_every(timeout / frames.BEATS)
        self._inlet.expect_beats(timeout / frames.BEATS, lambda: self.close(why))

    def drain_output(self) -> None:
        while self._held:
            stream, data = self._held.popleft()
            self._taken += len(data) + frames.OUTPUT_OVERHEAD
            self._on_output(stream, data)
        if self._taken >= frames.OUTPUT_WINDOW // 4:
            self.outlet.send(Kind.TAKEN, self._taken)
            self._untaken, self._taken = self._untaken - self._taken, 0

    def pause_output(self) -> None:
        self._is_paused = True

    def resume_output(self) -> None:
        self._is_paused = False
        # Delivery is deferred, since the caller is still handling earlier output.
        asyncio.get_running_loop().call_soon(self._deliver)

    def close(self, why: str | None = None) -> None:
        if not self.ended.done():
            self.ended.set_result(why)
            self._inlet.close()
            self.outlet.close()
            self._tunnels.close()
            self.drain_output()

    def feed(self, data: bytes) -> None:
        """Handle bytes from the relay. A breach of the protocol closes the stream."""
        if self.ended.done():
            return
        try:
            if self._decoder is None:
                self.noise, found, data = (self.noise + data).partition(frames.MARKER)
                if len(self.noise) > MAX_NOISE_BYTES:
                    raise ProtocolError("a flood of text before it started")
                if not found:
                    return
                self._decoder = Decoder()
            for frame in self._decoder.feed(data):
                self._on_frame(frame)
            if self.outlet.backlog > MAX_BACKLOG_BYTES:
                raise ProtocolError("requests without reading the answers")
        except ProtocolError as error:
            self.close(f"its relay sent {error}")

    def _on_frame(self, frame: Frame) -> None:
        if not self.report.done():
            if frame.kind is not Kind.REPORT:
                raise ProtocolError(f"{frame.kind.name} before its report")
            self.report.set_result(frame.payload)
            return
        if self.status.done():
            return
        match frame.kind:
            case Kind.DATA | Kind.CREDIT | Kind.CLOSE:
                self._tunnels.receive(frame)
            case Kind.OUTPUT if frame.number in _STREAMS:
                self._untaken += len(frame.payload) + frames.OUTPUT_OVERHEAD
                if self._untaken > frames.OUTPUT_LIMIT:
                    raise ProtocolError("more output than its window allows")
                self._held.append((_STREAMS[frame.number], frame.payload))
                self._deliver()
            case Kind.OPEN if frame.payload in self._endpoints:
                self._connect(frame.number, self._endpoints[frame.payload])
            case Kind.EXIT if frame.number < 2 * frames.STATUS_OFFSET:
                self._tunnels.close()
                self.drain_output()
                self.status.set_result(frame.number - frames.STATUS_OFFSET)
            case Kind.CHECK if self._check is not None:
                if frame.number == self._checks and not self._check.done():
                    self._check.set_result(frame.payload)
            case Kind.BEAT:
                pass
            case _:
                raise ProtocolError(f"an unexpected {frame.kind.name} frame")

    def _deliver(self) -> None:
        if not self._is_paused:
            self.drain_output()

    def _connect(self, number: int, endpoint: str) -> None:
        if number in self._tunnels:
            raise ProtocolError("the number of a connection that is still open")
        if self._tunnels.is_full or (connection := _connection_to(endpoint)) is None:
            self.outlet.send(Kind.CLOSE, number)
        else:
            self._tunnels.add(number, connection)


def _connection_to(endpoint: str) -> socket.socket | None:
    try:
        connection = socket.socket(socket.AF_UNIX)
    except OSError:
        return None
    connection.setblocking(False)
    if connection.connect_ex(endpoint.removeprefix("ipc://")) == 0:
        return connection
    connection.close()
    return None
