"""Copies bytes between Unix connections and the stream. The host and the relay both run this.

Nothing here reads ZeroMQ's messages, so any kind of socket works. Each connection has a window of
its own, which limits the bytes that are sent but not yet delivered. So a connection that is not
being read holds up no other, and the stream itself is always read.
"""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import dataclass, field

from hermes_kernel.relay.frames import READ_BYTES, Frame, Kind, Outlet, ProtocolError

MAX_CONNECTIONS = 512
WINDOW = 512 * 1024
_CREDIT = WINDOW // 4


@dataclass(eq=False)
class _Tunnel:
    number: int
    socket: socket.socket
    may_send: int = WINDOW
    may_receive: int = WINDOW
    undelivered: bytearray = field(default_factory=bytearray)
    is_closing: bool = False


class Tunnels:
    """The open connections of one stream. `before_data` is called before each DATA frame."""

    def __init__(self, outlet: Outlet, before_data: Callable[[], None] = lambda: None) -> None:
        self._outlet = outlet
        self._before_data = before_data
        self._loop = asyncio.get_running_loop()
        self._open: dict[int, _Tunnel] = {}
        self._stalled: set[_Tunnel] = set()
        outlet.on_drained = self._read_again

    def __contains__(self, number: int) -> bool:
        return number in self._open

    @property
    def is_full(self) -> bool:
        """Whether a new connection must be refused.

        That loses nothing: ZeroMQ has sent no message on it yet, and the kernel connects again.
        """
        return len(self._open) >= MAX_CONNECTIONS

    def add(self, number: int, connection: socket.socket) -> None:
        connection.setblocking(False)
        tunnel = self._open[number] = _Tunnel(number, connection)
        self._loop.add_reader(connection.fileno(), self._read, tunnel)

    def receive(self, frame: Frame) -> None:
        """Take DATA, CREDIT or CLOSE. Raises ProtocolError."""
        tunnel = self._open.get(frame.number)
        if tunnel is None or tunnel.is_closing:
            return  # The frame was sent before our CLOSE arrived.
        if frame.kind is Kind.DATA:
            tunnel.may_receive -= len(frame.payload)
            if tunnel.may_receive < 0:
                raise ProtocolError("more data than its window allows")
            was_idle = not tunnel.undelivered
            tunnel.undelivered += frame.payload
            if was_idle and not self._deliver(tunnel):
                self._loop.add_writer(tunnel.socket.fileno(), self._deliver_rest, tunnel)
        elif frame.kind is Kind.CREDIT:
            tunnel.may_send += _CREDIT
            if tunnel.may_send > WINDOW:
                raise ProtocolError("credit for data that was never sent")
            self._read_again()
        elif tunnel.undelivered:
            tunnel.is_closing = True
            self._stalled.discard(tunnel)
            self._loop.remove_reader(tunnel.socket.fileno())
        else:
            self._remove(tunnel)

    def close(self) -> None:
        for tunnel in list(self._open.values()):
            self._remove(tunnel)

    def _read(self, tunnel: _Tunnel) -> None:
        if not tunnel.may_send or self._outlet.is_congested:
            self._loop.remove_reader(tunnel.socket.fileno())
            self._stalled.add(tunnel)
            return
        try:
            data = tunnel.socket.recv(min(READ_BYTES, tunnel.may_send))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            tunnel.may_send -= len(data)
            self._before_data()
            self._outlet.send(Kind.DATA, tunnel.number, data)
        else:
            self._remove(tunnel)
            self._outlet.send(Kind.CLOSE, tunnel.number)

    def _read_again(self) -> None:
        for tunnel in [tunnel for tunnel in self._stalled if tunnel.may_send]:
            self._stalled.remove(tunnel)
            self._loop.add_reader(tunnel.socket.fileno(), self._read, tunnel)

    def _deliver(self, tunnel: _Tunnel) -> bool:
        """Write what the socket takes, send credit for it, and return whether all is written."""
        try:
            del tunnel.undelivered[: tunnel.socket.send(tunnel.undelivered)]
        except BlockingIOError:
            pass
        except OSError:  # The peer has closed, but what it sent must still be read.
            tunnel.undelivered.clear()
        while WINDOW - tunnel.may_receive - len(tunnel.undelivered) >= _CREDIT:
            tunnel.may_receive += _CREDIT
            self._outlet.send(Kind.CREDIT, tunnel.number)
        return not tunnel.undelivered

    def _deliver_rest(self, tunnel: _Tunnel) -> None:
        if self._deliver(tunnel):
            self._loop.remove_writer(tunnel.socket.fileno())
            if tunnel.is_closing:
                self._remove(tunnel)

    def _remove(self, tunnel: _Tunnel) -> None:
        del self._open[tunnel.number]
        self._stalled.discard(tunnel)
        self._loop.remove_reader(tunnel.socket.fileno())
        self._loop.remove_writer(tunnel.socket.fileno())
        tunnel.socket.close()
