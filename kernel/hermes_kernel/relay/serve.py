"""The relay, which runs beside a kernel on the remote machine.

It stands in for the host's sockets, and ends the kernel when the stream from the host ends.
"""

import asyncio
import itertools
import json
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from hermes_kernel.relay import frames
from hermes_kernel.relay.frames import Decoder, Frame, Inlet, Kind, Outlet
from hermes_kernel.relay.tunnels import Tunnels


class Process(Protocol):
    """What the relay needs from the kernel's process."""

    @property
    def exited(self) -> asyncio.Future[int]: ...
    def drain_output(self) -> None: ...
    def pause_output(self) -> None: ...
    def resume_output(self) -> None: ...
    async def stop(self, grace: float) -> None: ...


OnOutput = Callable[[int, bytes], None]
Start = Callable[[dict[str, Any], Mapping[str, str], OnOutput], Process]
"""Starts the kernel from START's settings and the endpoints. Raises OSError or ValueError."""
ChangedPath = Callable[[], Awaitable[Path | None]]
"""Returns a file that has changed so that the kernel needs a new sandbox, if there is one."""


class Relay:
    """Serves one kernel over the stream that is read from `source` and written to `sink`."""

    def __init__(
        self, source: int, sink: int, sockets: Path, start: Start, changed_path: ChangedPath
    ) -> None:
        self.keeps_files = False
        self._loop = asyncio.get_running_loop()
        self._sockets = sockets
        self._start = start
        self._changed_path = changed_path
        self._ended = asyncio.Event()
        self._decoder = Decoder()
        self._inlet = Inlet(source, self._on_data, self._ended.set)
        self._outlet = Outlet(sink)
        self._tunnels = Tunnels(self._outlet, self._send_earlier_output)
        self._numbers = itertools.count(1)
        self._listeners: list[socket.socket] = []
        self._kernel: Process | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._untaken = 0

    async def serve(self, report: dict[str, Any], beat_seconds: float) -> None:
        """Send the report, and serve until the stream ends. Then stop the kernel."""
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            self._loop.add_signal_handler(number, self._ended.set)
        self._outlet.write(frames.MARKER)
        self._outlet.send(Kind.REPORT, 0, json.dumps(report).encode())
        self._outlet.beat_every(beat_seconds)
        self._inlet.expect_beats(beat_seconds, self._ended.set)
        await self._ended.wait()
        self._outlet.close()
        self._inlet.close()
        if self._kernel is not None:
            await self._kernel.stop(0)

    def _on_data(self, data: bytes) -> None:
        try:
            for frame in self._decoder.feed(data):
                self._on_frame(frame)
        except Exception:
            self._ended.set()
            raise

    def _on_frame(self, frame: Frame) -> None:
        match frame.kind:
            case Kind.DATA | Kind.CREDIT | Kind.CLOSE:
                self._tunnels.receive(frame)
            case Kind.START:
                self._start_kernel(json.loads(frame.payload))
            case Kind.TAKEN if self._kernel is not None:
                self._untaken -= frame.number
                if self._untaken < frames.OUTPUT_WINDOW:
                    self._kernel.resume_output()
            case Kind.STOP if self._kernel is not None:
                self._in_a_task(self._kernel.stop(frame.number / 1000))
            case Kind.CHECK:
                self._in_a_task(self._check_the_sandbox(frame.number))
            case Kind.KEEP:
                self.keeps_files = True

    def _in_a_task(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _check_the_sandbox(self, number: int) -> None:
        self._outlet.send(Kind.CHECK, number, os.fsencode(await self._changed_path() or ""))

    def _start_kernel(self, launch_settings: dict[str, Any]) -> None:
        try:
            endpoints = {name: self._listen(name) for name in launch_settings["channels"]}
            self._kernel = self._start(launch_settings, endpoints, self._send_output)
        except (OSError, ValueError) as error:
            self._send_output(2, str(error).encode(errors="replace"))
            self._send_exit(1)
        else:
            self._kernel.exited.add_done_callback(lambda exited: self._send_exit(exited.result()))

    def _listen(self, channel: str) -> str:
        path = self._sockets / str(len(self._listeners))
        listener = socket.socket(socket.AF_UNIX)
        self._listeners.append(listener)
        listener.bind(str(path))
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        self._loop.add_reader(listener, self._accept, listener, channel)
        return f"ipc://{path}"

    def _accept(self, listener: socket.socket, channel: str) -> None:
        with suppress(OSError):
            connection, _ = listener.accept()
            if self._tunnels.is_full:
                connection.close()
            else:
                number = next(self._numbers)
                self._outlet.send(Kind.OPEN, number, channel.encode())
                self._tunnels.add(number, connection)

    def _send_earlier_output(self) -> None:
        """Send what the kernel has printed, so that it arrives before the kernel's next message.

        Draining lets a blocked writer print more. So if the host is far behind, nothing is drained
        and the message goes first.
        """
        if self._kernel is not None and self._untaken < frames.OUTPUT_LIMIT // 2:
            self._kernel.drain_output()

    def _send_output(self, descriptor: int, data: bytes) -> None:
        for start in range(0, len(data), frames.READ_BYTES):
            part = data[start : start + frames.READ_BYTES]
            self._outlet.send(Kind.OUTPUT, descriptor, part)
            self._untaken += len(part) + frames.OUTPUT_OVERHEAD
        if self._kernel is not None and self._untaken >= frames.OUTPUT_WINDOW:
            self._kernel.pause_output()

    def _send_exit(self, status: int) -> None:
        for listener in self._listeners:
            self._loop.remove_reader(listener)
            listener.close()
        self._tunnels.close()
        self._outlet.send(Kind.EXIT, status + frames.STATUS_OFFSET)
