"""The host's end of the RPC channel, which serves a kernel's tool calls and other requests.

Each message is parsed and checked, since the kernel is untrusted. A valid request then runs as a
task of its own, and gets one reply even if it fails or is cancelled. Known secrets are redacted
from every reply. `hermes_kernel/channel/wire.py` describes the messages.

The socket is not told when a caller leaves. A request is cancelled when its caller sends `cancel`,
when its cell is stopped or ends, or when the server closes.
"""

import asyncio
import logging
import traceback
from contextvars import Context, copy_context
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import zmq

from hermes_host.config.secrets.redaction import Redactor
from hermes_host.kernels import messages
from hermes_host.kernels.sockets import Chunk, LoopSocket
from hermes_host.tasks import Tasks, is_large_request, run_cpu_bound
from hermes_kernel import errors
from hermes_kernel.channel import wire

MAX_OPEN_REQUESTS = 1024
MAX_OPEN_BYTES = 512 * 1024 * 1024
_QUICK_BYTES = 256 * 1024
"""A larger reply is searched for secrets on a thread."""

logger = logging.getLogger(__name__)


class _Key(NamedTuple):
    """Identifies a request. Each of the kernel's sockets chooses its own request ids."""

    sender: bytes
    request_id: bytes


class Handler(Protocol):
    async def handle(self, request: messages.Request) -> Any:
        """Return the value for the reply. Raises ToolError."""

    def context_of(self, ticket: str | None) -> Context | None:
        """The context variables under which to serve a request that has this ticket."""

    def on_redacted(self, request: messages.Request) -> None:
        """Called when a secret was removed from the reply to this request."""


class RpcServer:
    """Serves the requests that arrive on one socket, which it binds at `path`."""

    def __init__(
        self,
        path: Path,
        handler: Handler,
        redactor: Redactor,
        *,
        redacts_replies: bool = True,
        heeds_cancel: bool = True,
    ) -> None:
        self.socket = LoopSocket(zmq.ROUTER, path, self._on_message)
        self.handler = handler
        self._redacts_replies = redacts_replies
        self._heeds_cancel = heeds_cancel
        self._redactor = redactor
        self._open: dict[_Key, tuple[asyncio.Task[None], str | None]] = {}
        self._cancelled: set[_Key] = set()
        self._unread: set[_Key] = set()
        """Large requests that a thread is still parsing."""
        self._reading = Tasks()
        self._open_bytes = 0
        self._held: list[tuple[bytes, Chunk]] | None = None

    def cancel_all(self, ticket: str) -> list[asyncio.Task[None]]:
        """Cancel the requests made under a ticket. Each still gets an answer."""
        return [self._cancel(key) for key, (_, held) in self._open.items() if held == ticket]

    def hold_replies(self) -> None:
        """Keep the kernel waiting until `release_replies`."""
        self._held = self._held or []

    def release_replies(self) -> None:
        held, self._held = self._held or [], None
        for frames in held:
            self.socket.send(frames)

    async def close(self) -> None:
        self.socket.close()
        await self._reading.cancel()
        if tasks := [self._cancel(key) for key in self._open]:
            await asyncio.wait(tasks)

    def _cancel(self, key: _Key) -> asyncio.Task[None]:
        task, _ = self._open[key]
        # A second cancellation would stop the task from telling its MCP server about the first.
        if key not in self._cancelled:
            self._cancelled.add(key)
            # Wait a turn, so that a task that has not begun gets far enough to send its reply.
            task.get_loop().call_soon(task.cancel)
        return task

    def _on_message(self, frames: list[bytes]) -> None:
        key = _Key(frames[0], frames[1][: wire.ID_BYTES].ljust(wire.ID_BYTES, b"\0"))
        body = memoryview(frames[1])[wire.ID_BYTES :]
        try:
            if len(frames) != 2:
                raise errors.BadRequest("A request is one frame.")
            try:
                self._begin(key, messages.parse(body, messages.QUICK_VALUES), len(body))
            except messages.TooManyValues:
                self._check_room(key, len(body))
                self._open_bytes += len(body)
                self._unread.add(key)
                self._reading.start(self._read_slowly(key, body))
        except errors.BadRequest as error:
            self._reply(key, {"error": errors.to_wire(error)})

    async def _read_slowly(self, key: _Key, body: memoryview) -> None:
        try:
            try:
                request = await run_cpu_bound(messages.parse, body)
            finally:
                self._open_bytes -= len(body)
                is_wanted = key in self._unread
                self._unread.discard(key)
            if is_wanted:
                self._begin(key, request, len(body), is_large=True)
        except errors.BadRequest as error:
            self._reply(key, {"error": errors.to_wire(error)})

    def _begin(
        self, key: _Key, request: messages.Request, size: int, *, is_large: bool = False
    ) -> None:
        """Start serving a request, or act on a `Cancel`."""
        if not isinstance(request, messages.Cancel):
            self._check_room(key, size)
            self._open_bytes += size
            context = self.handler.context_of(request.ticket) or copy_context()
            if is_large:
                context.run(is_large_request.set, True)
            serving = asyncio.create_task(self._serve(key, request, size), context=context)
            self._open[key] = serving, request.ticket
        elif self._heeds_cancel and key in self._open:
            self._cancel(key)
        elif self._heeds_cancel:
            self._unread.discard(key)

    def _check_room(self, key: _Key, size: int) -> None:
        if key in self._open or key in self._unread:
            raise errors.BadRequest("A request with this id is still open.")
        if len(self._open) + len(self._unread) >= MAX_OPEN_REQUESTS:
            raise errors.BadRequest(f"More than {MAX_OPEN_REQUESTS} requests are open at once.")
        if self._open_bytes + size > MAX_OPEN_BYTES:
            raise errors.BadRequest(
                f"The requests that are open at once may take {MAX_OPEN_BYTES:,} bytes. "
                "Nothing was sent; make fewer such calls at a time."
            )

    async def _serve(self, key: _Key, request: messages.Request, size: int) -> None:
        try:
            reply = {"ok": await self.handler.handle(request)}
            whole = wire.pack_message(key.request_id, reply)
            if len(whole) > _QUICK_BYTES:
                message = await asyncio.to_thread(self._redacted, key, reply, whole)
            else:
                message = self._redacted(key, reply, whole)
            self._send(key, message)
            if message is not whole and bytes(message) != bytes(whole):
                self.handler.on_redacted(request)
            return
        except errors.ToolError as error:
            # Keeping the error itself would keep its traceback, and so the request, in memory.
            failure = errors.to_wire(error)
        except asyncio.CancelledError:
            text = "The cell was stopped. A call that had been sent may have run."
            failure = errors.to_wire(errors.ToolUnavailable(text, may_have_run=True))
        except Exception as error:
            trace = self._redactor.text(traceback.format_exc())
            logger.error("The host failed to serve a %r request:\n%s", request.op, trace)
            text = f"The host failed ({type(error).__name__}). A tool call may have run."
            failure = errors.to_wire(errors.ToolUnavailable(text, may_have_run=True))
        finally:
            del self._open[key]
            self._cancelled.discard(key)
            self._open_bytes -= size
        self._reply(key, {"error": failure})

    def _reply(self, key: _Key, reply: dict[str, Any]) -> None:
        self._send(key, self._redacted(key, reply, wire.pack_message(key.request_id, reply)))

    def _redacted(self, key: _Key, reply: dict[str, Any], message: memoryview) -> memoryview:
        """Return the packed reply without secrets. Every reply passes through here."""
        if self._redacts_replies and self._redactor.finds_any(message[wire.ID_BYTES :]):
            return wire.pack_message(key.request_id, self._redactor.value(reply))
        return message

    def _send(self, key: _Key, message: Chunk) -> None:
        if self._held is not None and len(self._held) < MAX_OPEN_REQUESTS:
            self._held.append((key.sender, message))
        else:
            self.socket.send((key.sender, message))
