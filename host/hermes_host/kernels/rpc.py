"""The host's end of the RPC channel: one task for each request, and one reply."""

import asyncio
import logging
import traceback
from contextvars import Context, copy_context
from pathlib import Path
from typing import Any, Protocol

from hermes_host.config.redaction import Redactor
from hermes_host.kernels import messages
from hermes_host.kernels.sockets import Chunk, LoopSocket
from hermes_host.tasks import Tasks, is_large_request, run_cpu_bound
from hermes_kernel import errors, wire

MAX_OPEN_REQUESTS = 1024
MAX_OPEN_BYTES = 512 * 1024 * 1024
_QUICK_BYTES = 256 * 1024

_Key = tuple[bytes, bytes]
"""The sender and the request id."""

logger = logging.getLogger(__name__)


class Handler(Protocol):
    async def handle(self, request: messages.Request) -> Any:
        """The reply's value. Raises ToolError."""

    def context_of(self, ticket: str | None) -> Context | None:
        """The context variables under which to serve a request that has this ticket."""

    def on_redacted(self, request: messages.Request) -> None:
        """Hears that a secret was taken out of the value that answers this."""


class RpcServer:
    def __init__(
        self,
        path: Path,
        handler: Handler,
        redactor: Redactor,
        *,
        redacts_replies: bool = True,
        heeds_cancel: bool = True,
    ) -> None:
        self.socket = LoopSocket(path, self._on_message, self._on_hang_up)
        self.handler = handler
        self._redacts_replies = redacts_replies
        self._heeds_cancel = heeds_cancel
        self._redactor = redactor
        self._open: dict[_Key, tuple[asyncio.Task[None], str | None]] = {}
        self._cancelled: set[_Key] = set()
        self._unread: set[_Key] = set()
        """Large ones, which a thread has yet to read."""
        self._reading = Tasks()
        self._open_bytes = 0
        self._held: list[tuple[_Key, Chunk]] | None = None

    def cancel_all(self, ticket: str) -> list[asyncio.Task[None]]:
        """Cancel the requests made under a ticket. Each still gets an answer."""
        return [self._cancel(key) for key, (_, held) in self._open.items() if held == ticket]

    def hold_replies(self) -> None:
        """Keep the kernel waiting until `release_replies`."""
        self._held = self._held or []

    def release_replies(self) -> None:
        held, self._held = self._held or [], None
        for key, body in held:
            self.socket.answer(*key, body)

    async def close(self) -> None:
        self.socket.close()
        await self._reading.cancel()
        if tasks := [self._cancel(key) for key in self._open]:
            await asyncio.wait(tasks)

    def _cancel(self, key: _Key) -> asyncio.Task[None]:
        task, _ = self._open[key]
        if key not in self._cancelled:  # Again, and it could not tell its server.
            self._cancelled.add(key)
            # A turn later, so that a task that has not begun gets far enough to send its reply.
            task.get_loop().call_soon(task.cancel)
        return task

    def _on_hang_up(self, sender: bytes) -> None:
        """That is how an interrupted caller gives up its requests."""
        if self._heeds_cancel:
            self._unread -= {key for key in self._unread if key[0] == sender}
            for key in [key for key in self._open if key[0] == sender]:
                self._cancel(key)

    def _on_message(self, frames: list[bytes]) -> None:
        key = frames[0], frames[1][: wire.ID_BYTES].ljust(wire.ID_BYTES, b"\0")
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
            whole = wire.pack_in_place(reply := {"ok": await self.handler.handle(request)})
            if len(whole) > _QUICK_BYTES:
                body = await asyncio.to_thread(self._redacted, reply, whole)
            else:
                body = self._redacted(reply, whole)
            self._send(key, body)
            if body is not whole and bytes(body) != bytes(whole):
                self.handler.on_redacted(request)
            return
        except errors.ToolError as error:
            # Not the error itself, whose traceback would hold this frame and so the request.
            failure = errors.to_wire(error)
        except asyncio.CancelledError:
            message = "The cell was stopped. A call that had been sent may have run."
            failure = errors.to_wire(errors.ToolUnavailable(message, may_have_run=True))
        except Exception as error:
            trace = self._redactor.text(traceback.format_exc())
            logger.error("The host failed to serve a %r request:\n%s", request.op, trace)
            message = f"The host failed ({type(error).__name__}). A tool call may have run."
            failure = errors.to_wire(errors.ToolUnavailable(message, may_have_run=True))
        finally:
            del self._open[key]
            self._cancelled.discard(key)
            self._open_bytes -= size
        self._reply(key, {"error": failure})

    def _reply(self, key: _Key, reply: dict[str, Any]) -> None:
        self._send(key, self._redacted(reply, wire.pack(reply)))

    def _redacted(self, reply: dict[str, Any], body: Chunk) -> Chunk:
        """All that the kernel learns from the host passes here."""
        if self._redacts_replies and self._redactor.finds_any(body):
            return wire.pack(self._redactor.value(reply))
        return body

    def _send(self, key: _Key, body: Chunk) -> None:
        if self._held is not None and len(self._held) < MAX_OPEN_REQUESTS:
            self._held.append((key, body))
        else:
            self.socket.answer(*key, body)
