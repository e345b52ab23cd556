"""A stdio transport for the SDK's client, and a quicker path beside it for `tools/call`.

The SDK's client spends about eight turns of the event loop on a request, so we write `tools/call`
ourselves. The client still does the handshake, the listings, and all that a server asks or
announces, over the same pipes.
"""

import asyncio
import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import anyio
import mcp_types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage
from pydantic_core import to_json

from hermes_host.tools.mcp.messages import (
    NOT_VALID,
    TOO_LARGE,
    LineReader,
    decode,
    failure,
    is_failure,
)
from hermes_host.tools.mcp.process import ServerProcess
from hermes_host.tools.servers.base import OnProgress, trace_fields
from hermes_host.tools.tool import Result

LIST_CHANGED = "notifications/tools/list_changed"

# The SDK counts its own requests from 1. Our ids are integers too, since not every server echoes a
# string.
_FIRST_ID = 1_000_000_000
_PROTOCOL_KEYS = "io.modelcontextprotocol/"

_Outcome = Result | MCPError


class DirectCalls:
    """Writes `tools/call` straight to a stdio server, beside the SDK's client."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._ids = itertools.count(_FIRST_ID)
        self._pending: dict[int, asyncio.Future[_Outcome]] = {}
        self._on_progress: dict[int, OnProgress] = {}
        self._meta: dict[str, Any] = {}
        self._closed = False

    def observe(self, message: mcp_types.JSONRPCMessage) -> None:
        """Copy the version and client that the SDK names in each stateless request."""
        if isinstance(message, mcp_types.JSONRPCRequest) and message.method == "tools/list":
            meta = (message.params or {}).get("_meta") or {}
            self._meta = {k: value for k, value in meta.items() if k.startswith(_PROTOCOL_KEYS)}

    async def call(self, params: dict[str, Any], on_progress: OnProgress) -> Result:
        """Send a call, which reaches the pipe before any yield.

        Raises what the SDK's client would.
        """
        if self._closed:
            raise connection_closed()
        request_id = next(self._ids)
        meta = self._meta | trace_fields.get({}) | {"progressToken": request_id}
        self._send(id=request_id, method="tools/call", params=params | {"_meta": meta})
        self._on_progress[request_id] = on_progress
        self._pending[request_id] = answer = asyncio.get_running_loop().create_future()
        try:
            outcome: _Outcome = await answer
        finally:
            del self._on_progress[request_id]
            if self._pending.pop(request_id, None) is not None:
                cancellation = {"requestId": request_id, "reason": "caller cancelled"}
                self._send(method="notifications/cancelled", params=cancellation)
        if isinstance(outcome, MCPError):
            raise outcome
        return outcome

    def take(self, message: mcp_types.JSONRPCMessage) -> bool:
        """Deliver the message if it answers one of these calls, and return whether it did."""
        if not isinstance(message, mcp_types.JSONRPCResponse | mcp_types.JSONRPCError):
            return False
        if (answer := self._pending.pop(_as_number(message.id), None)) is None:
            return False
        if not answer.cancelled():
            answer.set_result(
                MCPError.from_error_data(message.error)
                if isinstance(message, mcp_types.JSONRPCError)
                else message.result
            )
        return True

    def take_plain(self, document: Any) -> bool:
        """Do as `take` for the JSON of a plain result or of progress, without building a model."""
        match document:
            case {"jsonrpc": "2.0", "id": int(number), "result": dict(result), **rest} if not rest:
                if (answer := self._pending.pop(number, None)) is not None:
                    if not answer.cancelled():
                        answer.set_result(result)
                    return True
            case {"method": "notifications/progress", "params": {"progressToken": int(number)}}:
                if number in self._on_progress:
                    self._on_progress[number]()
                    return True
        return False

    def close(self) -> None:
        self._closed = True
        while self._pending:
            if not (answer := self._pending.popitem()[1]).cancelled():
                answer.set_result(connection_closed())

    def _send(self, **message: Any) -> None:
        self._write(to_json({"jsonrpc": "2.0", **message}) + b"\n")


def connection_closed() -> ConnectionClosedError:
    return ConnectionClosedError(mcp_types.CONNECTION_CLOSED, "Connection closed")


def _as_number(request_id: int | str | None) -> int:
    """Return a request's id as a number. Like the SDK, this accepts "7" for 7."""
    try:
        return int(request_id or 0)
    except ValueError:
        return 0


class StdioServer:
    """The transport between the SDK's client and a server's process.

    The SDK's own transport would start the process itself. This one takes a process that may be
    sandboxed or already running, shares its pipes with `DirectCalls`, and limits a message's size.
    """

    def __init__(self, process: ServerProcess, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._deliveries, self._messages = anyio.create_memory_object_stream[
            SessionMessage | Exception
        ](math.inf)
        self.process, process.on_stdout = process, LineReader(self._on_line).feed
        self.calls = DirectCalls(lambda line: process.child.write(line))
        process.child.exited.add_done_callback(lambda _: self._end_messages())

    def streams(self) -> tuple[Any, Any]:
        return self._messages, self

    async def stop(self) -> None:
        self._end_messages()
        try:
            await self.process.stop()
        finally:
            self._close_streams()

    def _end_messages(self) -> None:
        self.calls.close()
        self._deliveries.close()

    def _close_streams(self) -> None:
        self._deliveries.close()
        self._messages.close()

    async def send(self, item: SessionMessage, /) -> None:
        self.calls.observe(item.message)
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        self.process.child.write(text.encode() + b"\n")

    async def aclose(self) -> None:
        """The pipe closes in `stop`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    def _on_line(self, line: bytes, is_too_long: bool) -> None:
        message = failure(line, TOO_LARGE) if is_too_long else _parse(line, self.calls)
        if message:
            self.process.has_sent_a_message |= not is_failure(message)
            self._deliver(message)

    def _deliver(self, message: mcp_types.JSONRPCMessage) -> None:
        if self.calls.take(message):
            return
        # The change is counted here, since a later answer could overtake the SDK's task.
        if isinstance(message, mcp_types.JSONRPCNotification) and message.method == LIST_CHANGED:
            self._on_change()
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # The client closed.
            self._deliveries.send_nowait(SessionMessage(message))


def _parse(line: bytes, calls: DirectCalls) -> mcp_types.JSONRPCMessage | None:
    """Parse a line. Return None if `calls` took it, or if it is no message, such as a banner."""
    if (start := line.find(b"{")) < 0:
        return None
    line = line[start:]
    try:
        if calls.take_plain(document := decode(line)[0]):
            return None
        return mcp_types.jsonrpc_message_adapter.validate_python(document, by_name=False)
    except (ValueError, RecursionError):
        return failure(line, NOT_VALID)
