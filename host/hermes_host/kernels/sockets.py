"""The ZeroMQ sockets that the host binds for a kernel, driven directly by the event loop.

A kernel connects to a ROUTER for its requests, and to a DEALER for each Jupyter channel. libzmq
moves the bytes on a thread of its own, and gives each socket a descriptor that the loop watches.
(`zmq.asyncio` does the same with a future for each message, which is slower.)

The descriptor signals only that the socket's state may have changed, and any operation on the
socket can consume that signal. So the socket's `EVENTS` are checked after every send, and reading
goes on, over several turns of the loop if need be, until they show that nothing is left.

The kernel is untrusted. libzmq disconnects a peer that sends too large a frame, and a message whose
frames are too large or too many in total is dropped here. By then libzmq has held all of it in
memory, because it has no limit for a whole message.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from socket import SOMAXCONN

import zmq

from hermes_kernel.channel.wire import MAX_REQUEST_BYTES

MAX_MESSAGE_BYTES = 2 * MAX_REQUEST_BYTES
"""The margin lets a request that is only somewhat too large get an answer that says so."""
MAX_FRAMES = 10_000
MESSAGES_A_TURN = 32
"""After this many, other work gets a turn of the loop, however fast the messages come."""
_MAX_UNREAD_MESSAGES = 8
"""libzmq reads this far ahead for each peer, so a pause soon makes the peer wait."""
_MAX_UNSENT_MESSAGES = 4096
"""A ROUTER drops replies past this many for one peer, so it is well above `MAX_OPEN_REQUESTS`."""
# Plain integers, because arithmetic on pyzmq's enums is slow.
_READABLE, _WRITABLE = int(zmq.POLLIN), int(zmq.POLLOUT)
_LAST_FRAME, _MORE_FRAMES = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)

Chunk = bytes | memoryview


@cache
def _context_of(pid: int) -> zmq.Context[zmq.Socket[bytes]]:
    """The context that all hosts in a process share. A forked child cannot use its parent's.

    It is not pyzmq's global context, which belongs to the application that embeds the host.
    """
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    # The default of 1,023 sockets would be enough for only 341 kernels.
    context.set(zmq.MAX_SOCKETS, context.get(zmq.SOCKET_LIMIT))
    return context


def _bind(kind: zmq.SocketType, endpoint: str) -> zmq.Socket[bytes]:
    socket = _context_of(os.getpid()).socket(kind)
    try:
        socket.linger = 0
        socket.backlog = SOMAXCONN
        socket.maxmsgsize = MAX_MESSAGE_BYTES
        socket.rcvhwm = _MAX_UNREAD_MESSAGES
        socket.sndhwm = _MAX_UNSENT_MESSAGES
        socket.bind(endpoint)
    except BaseException:
        socket.close()
        raise
    return socket


class LoopSocket:
    """A socket bound at `path`, which passes the frames of each message to `on_message`.

    On a ROUTER, the first frame of a message names the peer, both when receiving and when sending.
    """

    def __init__(
        self, kind: zmq.SocketType, path: Path, on_message: Callable[[list[bytes]], None]
    ) -> None:
        """Raises OSError."""
        self.endpoint = f"ipc://{path}"
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._outbox: deque[Sequence[Chunk]] = deque()
        self._is_paused = False
        self._is_scheduled = False
        self._is_within_message = False
        try:
            self._socket = _bind(kind, self.endpoint)
        except zmq.ZMQError as error:
            raise OSError(error.errno, error.strerror) from None
        # Take one message at first, so that its task starts before we look for another.
        self._loop.add_reader(self._socket.fileno(), self._serve, 1)

    def send(self, frames: Sequence[Chunk]) -> None:
        """Send a message without blocking. Large frames are not copied, so do not change them.

        A DEALER keeps the message until the kernel has connected. A ROUTER drops it if the peer
        has left.
        """
        if self._socket.closed:
            return
        self._outbox.append(frames)
        self._flush()
        if self._possible_work():
            self._serve_soon()

    def pause(self) -> None:
        """Deliver no messages until `resume`. Sending goes on."""
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self._serve_soon()

    def close(self) -> None:
        if not self._socket.closed:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
            self._outbox.clear()

    def _possible_work(self) -> int:
        """Return the socket's events that need action now, as a bit mask."""
        if self._socket.closed:
            return 0
        events = self._socket.get(zmq.EVENTS)
        assert isinstance(events, int)
        wanted = (0 if self._is_paused else _READABLE) | (_WRITABLE if self._outbox else 0)
        return events & wanted

    def _serve_soon(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._serve_as_scheduled)

    def _serve_as_scheduled(self) -> None:
        self._is_scheduled = False
        self._serve(MESSAGES_A_TURN - 1)  # The descriptor may add one in the same turn.

    def _serve(self, max_messages: int) -> None:
        is_finished = False
        try:
            for _ in range(max_messages):
                work = self._possible_work()
                if not work:
                    is_finished = True
                    break
                if work & _WRITABLE:
                    self._flush()
                elif frames := self._receive():
                    self._on_message(frames)
        finally:
            if not is_finished:  # No new signal comes for what is left, even after an exception.
                self._serve_soon()

    def _flush(self) -> None:
        while self._outbox:
            # `send_multipart` would spend as long on checking its arguments as on sending.
            *leading, last = self._outbox[0]
            try:
                for frame in leading:
                    self._socket.send(frame, _MORE_FRAMES, copy=False)
                self._socket.send(last, _LAST_FRAME, copy=False)
            except zmq.Again:  # Only a first frame is ever refused, so nothing of it was sent.
                return
            self._outbox.popleft()

    def _receive(self) -> list[bytes] | None:
        """Return the next message, or None after discarding a part of one that is too large."""
        is_remainder = self._is_within_message
        frames: list[bytes] = []
        size = 0
        while size <= MAX_MESSAGE_BYTES and len(frames) < MAX_FRAMES:
            frames.append(self._socket.recv(zmq.NOBLOCK))
            size += len(frames[-1])
            self._is_within_message = bool(self._socket.get(zmq.RCVMORE))
            if not self._is_within_message:
                return None if is_remainder or size > MAX_MESSAGE_BYTES else frames
        return None
