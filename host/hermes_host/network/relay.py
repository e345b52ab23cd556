"""Passes bytes between a cell's client and a server, so that each sees what it would with no proxy.

The end of a stream means something: a download with no length is whole if its connection was
closed, and cut if it was reset. A connection here is therefore reset unless it is closed on
purpose, which also covers a cell that ends and a host that is killed.
"""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import h11

MAX_HEAD_BYTES = 256 * 1024
HALF_CLOSED_SECONDS = 60.0
"""How long both sides may be silent after one has finished, which may mean that it has left."""

_READ_BYTES = 64 * 1024
_RESET_ON_CLOSE, _CLOSE_NORMALLY = struct.pack("ii", 1, 0), struct.pack("ii", 0, 0)
_FOR_ONE_CONNECTION = {
    *(b"host", b"connection", b"keep-alive", b"upgrade"),
    *(b"proxy-connection", b"proxy-authorization", b"proxy-authenticate"),
}
_FRAMING = {b"content-length", b"transfer-encoding"}
_CLOSE = (b"Connection", b"close")

Header = tuple[bytes, bytes]


class _Reader(asyncio.StreamReader):
    """A reader that keeps its error until the data before it has been read, as a socket does."""

    failure: BaseException | None = None

    def set_exception(self, exc: BaseException) -> None:
        self.failure = exc
        self.feed_eof()


class Peer:
    """A connection to a client or a server. Its `with` block resets it unless it is closed."""

    def __init__(self, reader: _Reader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._unread = b""
        self._set_linger(_RESET_ON_CLOSE)

    @classmethod
    async def connect(cls, *address: Any, **options: Any) -> Self:
        """Open a connection, with the arguments of the event loop's `create_connection`."""
        loop, reader = asyncio.get_running_loop(), _Reader()
        transport, protocol = await loop.create_connection(
            lambda: asyncio.StreamReaderProtocol(reader), *address, **options
        )
        if not options.get("ssl"):
            transport.set_write_buffer_limits(0)  # A reset would discard whatever waits here.
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reset()

    @property
    def has_ended(self) -> bool:
        return self._reader.at_eof()

    async def read(self) -> bytes:
        """Return the next bytes, or none at the end. Raises OSError."""
        data, self._unread = self._unread or await self._reader.read(_READ_BYTES), b""
        if not data and self._reader.failure:
            raise self._reader.failure
        return data

    async def next_event(self, parser: h11.Connection) -> object:
        while (event := parser.next_event()) is h11.NEED_DATA:
            parser.receive_data(await self.read())
        return event

    def become_tunnel(self, parser: h11.Connection) -> None:
        """Take back the bytes that the parser has read past the head of a CONNECT or its answer."""
        self._unread = parser.trailing_data[0]

    async def discard_rest(self) -> None:
        while await self.read():
            pass

    async def write(self, data: bytes | None) -> None:
        """Send bytes. Raises OSError."""
        if self._writer.is_closing():
            raise ConnectionResetError("the connection was lost")
        self._writer.write(data or b"")
        await self._writer.drain()

    def end_writing(self) -> None:
        with suppress(OSError):  # If the other end has gone, reading shows that.
            if self._writer.can_write_eof():
                self._writer.write_eof()

    async def close(self) -> None:
        self._set_linger(_CLOSE_NORMALLY)
        self._writer.close()
        with suppress(OSError):
            await self._writer.wait_closed()

    def reset(self) -> None:
        self._writer.transport.abort()

    def _set_linger(self, value: bytes) -> None:
        if not self._writer.is_closing():
            own = self._writer.get_extra_info("socket")
            own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, value)


class BadResponse(Exception):
    """A server's answer does not begin as HTTP, and the client has been sent none of it."""


class Relay:
    """One exchange between a client and a server.

    Its methods raise OSError or h11.ProtocolError if the exchange was cut. Both connections must
    then be reset.
    """

    def __init__(self, client: Peer, server: Peer) -> None:
        self._client, self._server = client, server
        self._deadline = asyncio.timeout(None)

    async def tunnel(self) -> None:
        """Pass bytes both ways until each side has finished."""
        async with self._tasks() as tasks:
            download = tasks.create_task(self._download())
            while data := await self._client.read():
                try:
                    await self._pass(self._server, data)
                except OSError:
                    await download  # The client still gets what the server has sent.
                    raise
            self._end(self._server)

    async def forward(self, parser: h11.Connection, request: h11.Request) -> None:
        """Send `request` with the body that `parser` reads, and pass the response back.

        Also raises BadResponse.
        """
        outgoing = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        await self._pass(self._server, outgoing.send(request))
        async with self._tasks() as tasks:
            upload = tasks.create_task(self._send_body(parser, outgoing))
            waiting = tasks.create_task(self._pass_end_after(upload))
            await self._send_response(outgoing, parser)
            self._end(self._client)
            await upload
            waiting.cancel()

    @asynccontextmanager
    async def _tasks(self) -> AsyncIterator[asyncio.TaskGroup]:
        try:
            async with self._deadline, asyncio.TaskGroup() as tasks:
                yield tasks
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _download(self) -> None:
        while data := await self._server.read():
            await self._pass(self._client, data)
        self._end(self._client)

    async def _send_body(self, parser: h11.Connection, outgoing: h11.Connection) -> None:
        while parser.their_state is h11.SEND_BODY:
            event = await self._client.next_event(parser)
            data = outgoing.send(event if isinstance(event, h11.Data) else h11.EndOfMessage())
            # A server may answer early and close. The client reads that once it has sent it all.
            with suppress(OSError):
                await self._pass(self._server, data)

    async def _pass_end_after(self, upload: asyncio.Task[None]) -> None:
        await upload
        await self._client.discard_rest()  # More bytes would be a request that was not checked.
        self._end(self._server)

    async def _send_response(self, outgoing: h11.Connection, parser: h11.Connection) -> None:
        is_old_client = parser.their_http_version == b"1.0"
        while parser.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            try:
                event = await self._server.next_event(outgoing)
            except h11.RemoteProtocolError as error:
                is_silent = self._server.has_ended and not outgoing.trailing_data[0]
                if parser.our_state is h11.SEND_BODY or is_silent:
                    raise
                raise BadResponse(str(error)) from None
            match event:
                case h11.InformationalResponse() if is_old_client:
                    continue
                case h11.Response(status_code=status, reason=reason):
                    headers = passed_on(event.headers.raw_items())
                    event = h11.Response(status_code=status, reason=reason, headers=headers)
                case h11.EndOfMessage() if is_old_client:
                    event = h11.EndOfMessage()
            assert isinstance(event, h11.Event)
            await self._pass(self._client, parser.send(event))

    async def _pass(self, to: Peer, data: bytes | None) -> None:
        await to.write(data)
        if self._deadline.when() is not None:
            self._restart_deadline()

    def _end(self, to: Peer) -> None:
        to.end_writing()
        self._restart_deadline()

    def _restart_deadline(self) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + HALF_CLOSED_SECONDS)


def passed_on(headers: Iterable[Header]) -> list[Header]:
    """Return a message's headers for the next connection, which carries only that exchange."""
    headers = list(headers)
    options = b",".join(value for name, value in headers if name.lower() == b"connection")
    named = {name.strip() for name in options.lower().split(b",")}
    dropped = _FOR_ONE_CONNECTION | (named - _FRAMING)
    return [*(header for header in headers if header[0].lower() not in dropped), _CLOSE]
