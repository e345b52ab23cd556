"""Sends a cell's events as NDJSON or as server-sent events.

sse-starlette does not fit here: it has no NDJSON, and it sends the status before the first event,
when it is not yet known whether the request is valid.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hermes_host.cells.result import to_json
from hermes_host.errors import HostError
from hermes_host.serving.http.exchange import while_connected
from hermes_host.serving.operations.handlers import Reply
from hermes_host.serving.operations.requester import Json
from hermes_kernel.text import encode

NDJSON, SSE = "application/x-ndjson", "text/event-stream"
# Proxies hang up on a silent response.
_HEARTBEAT_SECONDS = 10.0
# Some clients split lines at these characters too, so they are escaped.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}

Start = Callable[[Callable[[Json], Awaitable[None]]], Awaitable[Reply]]


def wanted_stream(request: Request) -> str | None:
    """Return the streaming media type that the client accepts, or None."""
    accepted = request.headers.get("accept", "").lower()
    return next((kind for kind in (NDJSON, SSE) if kind in accepted), None)


class EventStream(Response):
    """A response that streams the events of one operation.

    The status and headers go out with the first event, so bad input still gets an error status.
    """

    def __init__(self, kind: str, start: Start) -> None:
        self._kind = kind
        self._start = start
        self._has_begun = False
        self._write_lock = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        heartbeat = asyncio.create_task(self._send_heartbeats())
        try:
            with suppress(ClientDisconnect):
                reply = await while_connected(
                    Request(scope, receive), self._start(self._send_event)
                )
                await self._send_event({"type": "end", "result": reply.data})
        except HostError as error:
            if not self._has_begun:
                raise
            await self._send_event({"type": "error", "error": str(error)})
        finally:
            heartbeat.cancel()
        await self._write(b"", more=False)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            await self._send_event({"type": "heartbeat"})

    async def _send_event(self, event: Json) -> None:
        line = to_json(event).translate(_LINE_ENDS)
        text = f"{line}\n" if self._kind == NDJSON else f"event: {event['type']}\ndata: {line}\n\n"
        await self._write(encode(text), more=True)

    async def _write(self, body: bytes, *, more: bool) -> None:
        async with self._write_lock:
            if not self._has_begun:
                self._has_begun = True
                headers = [(b"content-type", self._kind.encode()), (b"cache-control", b"no-store")]
                await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            await self._send({"type": "http.response.body", "body": body, "more_body": more})
