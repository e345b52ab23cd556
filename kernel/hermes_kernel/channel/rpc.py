"""The kernel's end of the RPC channel, which carries tool calls and other requests to the host.

The host binds one ZeroMQ ROUTER socket. A `Client` keeps a pool of DEALER sockets that connect to
it, each inside an `Exchange` that remembers which of its requests still await a reply.

- **Threads.** A caller borrows an exchange, waits on it itself, and gives it back. So one thread
  uses a socket at a time, as ZeroMQ requires, and Ctrl-C reaches the caller directly.
- **Tasks.** All tasks of one event loop share one borrowed exchange.
- **Ctrl-C.** A message is one frame that is sent or received in one call, so an interrupt cannot
  split it. The host is not told when a caller stops waiting, so the caller sends `cancel` for each
  open request. A reply that comes later is recognised by its id and dropped.
- **A lost connection.** A socket never reconnects, and nothing is sent twice. Each open request
  fails with `ToolUnavailable(may_have_run=True)`, and the next caller gets a new socket.
- **Fork.** A child makes its own context and sockets, and does not use its parent's.
"""

import asyncio
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

# These are imported by name, so that a cell which mocks `select` or `time` does not affect calls.
from select import POLLIN, poll
from time import monotonic, sleep
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from hermes_kernel import errors
from hermes_kernel.channel import tickets, wire
from hermes_kernel.channel.kept_results import kept

MAX_CONCURRENT_CALLS = 128
"""Further callers wait their turn, because each socket costs file descriptors at both ends."""
_RETRY_SECONDS = 0.1
_POLL_SECONDS = 0.001
_LOST = "The channel to the host was lost. A call that had been sent may have run."
# Plain integers, because arithmetic on pyzmq's enums is slow.
_READABLE, _WRITABLE = int(zmq.POLLIN), int(zmq.POLLOUT)

Reply = dict[str, Any]
_Socket = zmq.Socket[bytes]
_Context = zmq.Context[_Socket]
_call_numbers = itertools.count()


def outcome(reply: Reply) -> Any:
    """Return the value in a reply, or raise the `ToolError` in it."""
    if "error" in reply:
        raise errors.from_wire(reply["error"])
    return reply["ok"]


def _lost_reply() -> Reply:
    return {"error": errors.to_wire(errors.ToolUnavailable(_LOST, may_have_run=True))}


def _connect(context: _Context, endpoint: str) -> _Socket:
    """Return a socket that is writable for exactly as long as its connection lasts.

    Raises ConnectionError if nothing listens there, and ZMQError if no socket can be made.
    """
    while True:
        socket = context.socket(zmq.DEALER)
        try:
            socket.linger = 0
            socket.reconnect_ivl = -1  # Never reconnect.
            socket.immediate = True  # Accept messages only while connected,
            socket.sndhwm = 0  # and then accept any number of them.
            if _shake_hands(socket, endpoint):
                return socket
        except BaseException:
            socket.close()
            raise
        socket.close()
        sleep(_RETRY_SECONDS)


def _shake_hands(socket: _Socket, endpoint: str) -> bool:
    """Return False if the other end hung up, as a relay does while it has too many connections."""
    # The default address is made from the descriptor's number, which a closed socket may have had.
    address = f"inproc://monitor-{os.urandom(8).hex()}"
    with socket.get_monitor_socket(zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED, address) as failures:
        try:
            socket.connect(endpoint)
            has_failed, _, _ = zmq.select([failures], [socket], [])
            if has_failed and recv_monitor_message(failures)["event"] == zmq.EVENT_CLOSED:
                raise ConnectionError(f"nothing accepts connections at {endpoint}")
            return not has_failed
        finally:
            socket.disable_monitor()  # libzmq would block if it reported to a closed monitor.


class Exchange:
    """One socket and the requests that await a reply on it. One thread uses it at a time."""

    def __init__(self, socket: _Socket) -> None:
        self.socket = socket
        self.is_lost = False
        self.pending: dict[bytes, tuple[int, str | None, bytes] | None] = {}
        """The open requests by id. A tool call has its number, ticket and body, for `kept`."""
        self._ids = itertools.count(int.from_bytes(os.urandom(wire.ID_BYTES - 1)))
        # The descriptor becomes readable when the socket's state may have changed.
        self._changes = poll()
        self._changes.register(socket.fileno(), POLLIN)

    def send(self, op: str, fields: dict[str, Any]) -> bytes:
        """Send a request under the current ticket, and return its id."""
        ticket = tickets.current.get()
        body = wire.pack({"op": op, "ticket": ticket, **fields})
        if len(body) > wire.MAX_REQUEST_BYTES:
            raise errors.InvalidArguments(
                f"The request takes {len(body):,} bytes and the limit is "
                f"{wire.MAX_REQUEST_BYTES:,}. Nothing was sent; split it into smaller calls."
            )
        request_id = next(self._ids).to_bytes(wire.ID_BYTES)
        self.pending[request_id] = (next(_call_numbers), ticket, body) if op == "call" else None
        self._write(request_id + body)
        return request_id

    def receive(self) -> tuple[bytes, Reply]:
        """Wait for the reply to any open request, and return it with that request's id."""
        while (answer := self.receive_now()) is None:
            self._wait_for_a_change()
        return answer

    def _wait_for_a_change(self) -> None:
        """Poll briefly before sleeping, since waking a core can take as long as a quick call."""
        deadline = monotonic() + _POLL_SECONDS
        while not self._changes.poll(0 if monotonic() < deadline else None):
            os.sched_yield()  # The host or the server may be waiting for this core.

    def receive_now(self) -> tuple[bytes, Reply] | None:
        """Like `receive`, but return None if no reply has arrived."""
        while (events := self._events()) & _READABLE:
            message = self.socket.recv()
            request_id = message[: wire.ID_BYTES]
            if request_id in self.pending:
                call = self.pending.pop(request_id)
                reply = wire.unpack(memoryview(message)[wire.ID_BYTES :])
                if call is not None and "ok" in reply:
                    kept.keep(*call, message)
                return request_id, reply
        self.is_lost = not events & _WRITABLE
        if self.is_lost and self.pending:
            request_id, _ = self.pending.popitem()
            return request_id, _lost_reply()
        return None

    def abandon(self, request_id: bytes) -> None:
        """If this request is still open, ask the host to cancel it and ignore its reply."""
        if request_id in self.pending:
            del self.pending[request_id]
            self._write(request_id + wire.pack({"op": "cancel"}))

    def _events(self) -> int:
        events = self.socket.get(zmq.EVENTS)
        assert isinstance(events, int)
        return events

    def _write(self, message: bytes) -> None:
        with suppress(zmq.Again):  # The connection is lost, which `receive_now` will report.
            self.socket.send(message, zmq.NOBLOCK)


class _LoopExchange:
    """Lets all tasks of one event loop share one exchange."""

    def __init__(self, exchange: Exchange, loop: asyncio.AbstractEventLoop) -> None:
        self.exchange = exchange
        self.callers = 0
        self._loop = loop
        self._turns = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self._replies: dict[bytes, asyncio.Future[Reply]] = {}
        loop.add_reader(exchange.socket.fileno(), self._deliver)

    async def request(self, op: str, fields: dict[str, Any]) -> Reply:
        # A send can consume the descriptor's signal that a reply has come, so `_deliver` follows
        # each one.
        async with self._turns:
            request_id = self.exchange.send(op, fields)
            self._replies[request_id] = self._loop.create_future()
            try:
                self._deliver()
                return await self._replies[request_id]
            finally:
                del self._replies[request_id]
                self.exchange.abandon(request_id)
                self._deliver()

    def detach(self) -> Exchange:
        self._loop.remove_reader(self.exchange.socket.fileno())
        return self.exchange

    def _deliver(self) -> None:
        try:
            while answer := self.exchange.receive_now():
                self._resolve(*answer)
        except BaseException:
            # An interrupt may have lost any task's reply, and that task would wait for ever.
            for request_id in self._replies:
                self._resolve(request_id, _lost_reply())
            raise

    def _resolve(self, request_id: bytes, reply: Reply) -> None:
        future = self._replies.get(request_id)
        if future is not None and not future.done():
            future.set_result(reply)


class Client:
    """Sends requests to the host, from any thread, task or forked child."""

    def __init__(self) -> None:
        self.endpoint: str | None = None
        self._inherited: list[object] = []
        self._start_afresh()
        os.register_at_fork(after_in_child=self._after_fork)

    def request(self, op: str, **fields: Any) -> Any:
        """Send one request and return the value in its reply. Raises ToolError."""
        with self.exchange() as exchange:
            exchange.send(op, fields)
            _, reply = exchange.receive()
            return outcome(reply)

    async def request_async(self, op: str, **fields: Any) -> Any:
        """Like `request`, but other tasks run while this one waits."""
        loop = asyncio.get_running_loop()
        shared = self._loops.get(loop)
        if shared is None or shared.exchange.is_lost:
            shared = self._loops[loop] = _LoopExchange(self._borrow(), loop)
        shared.callers += 1
        try:
            return outcome(await shared.request(op, fields))
        finally:
            shared.callers -= 1
            if not shared.callers:
                if self._loops.get(loop) is shared:
                    del self._loops[loop]
                self._give_back(shared.detach())

    @contextmanager
    def exchange(self) -> Iterator[Exchange]:
        """Borrow a socket. Requests that are still open at the end are cancelled at the host."""
        turns = self._turns
        turns.get()
        try:
            exchange = self._borrow()
            try:
                yield exchange
            finally:
                self._give_back(exchange)
        finally:
            turns.put(None)

    def _start_afresh(self) -> None:
        self._context: _Context = zmq.Context()
        self._idle: list[Exchange] = []
        self._loops: dict[asyncio.AbstractEventLoop, _LoopExchange] = {}
        # This queue serves as a semaphore. It is quicker than `threading`'s, being written in C.
        self._turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(MAX_CONCURRENT_CALLS):
            self._turns.put(None)

    def _after_fork(self) -> None:
        # If the parent's sockets were garbage collected, pyzmq would warn that they are open.
        self._inherited += self._context, self._idle, self._loops
        self._start_afresh()

    def _borrow(self) -> Exchange:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        if self.endpoint is None:
            raise errors.ToolUnavailable(
                "This process has no channel to a host. Call tools from the cell itself, from "
                "threads, or from workers started by fork."
            )
        try:
            return Exchange(_connect(self._context, self.endpoint))
        except (ConnectionError, zmq.ZMQError) as error:
            raise errors.ToolUnavailable(f"The host cannot be reached: {error}.") from None

    def _give_back(self, exchange: Exchange) -> None:
        if exchange.socket.context is not self._context:  # The parent borrowed it before a fork.
            self._inherited.append(exchange)
        elif exchange.is_lost:
            exchange.socket.close()
        else:
            for request_id in list(exchange.pending):
                exchange.abandon(request_id)
            self._idle.append(exchange)


host = Client()
