"""The routes behind `with connect():` in the module that `stubs` writes.

A guest is a program that runs outside any kernel. It opens a cell, calls tools under that cell's
budget and timeout, and closes the cell.
"""

import asyncio
import base64
import binascii
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hermes_host.cells.context import HostContext
from hermes_host.cells.guest import GuestCell, guest_request
from hermes_host.errors import HostError, SessionError
from hermes_host.kernels import messages
from hermes_host.serving.http.exchange import json_body, json_response, origin_of, while_connected
from hermes_host.tasks import is_large_request
from hermes_kernel import errors
from hermes_kernel.text import clip
from hermes_kernel.values import Media, value_of

MAX_GUESTS = 256
_LARGE_REQUEST_BYTES = 100_000
_CODE = "# A program's `with connect():` block."


class Guests:
    """The open `connect()` blocks, by the ticket of each one's cell."""

    def __init__(self, context: HostContext) -> None:
        self._context = context
        self._cells: dict[str, GuestCell] = {}

    def routes(self) -> list[Route]:
        return [
            Route("/v1/cells", self._open, methods=["POST"]),
            Route("/v1/cells/{cell}", self._request, methods=["POST"]),
        ]

    def __contains__(self, cell: str) -> bool:
        return cell in self._cells

    def __len__(self) -> int:
        return len(self._cells)

    async def aclose(self) -> None:
        await asyncio.gather(*(cell.close("The host closed.") for cell in self._cells.values()))

    async def _open(self, request: Request) -> Response:
        fields = await json_body(request)
        if unknown := fields.keys() - {"timeout", "label"}:
            raise HostError(f"There is no argument {min(unknown)!r}, only timeout and label.")
        wanted = guest_request(_CODE, origin=origin_of(request), **fields)
        if len(self._cells) >= MAX_GUESTS:
            raise SessionError(f"{MAX_GUESTS} connect() blocks are open. Wait for some to end.")
        cell = GuestCell(self._context, wanted)
        self._cells[cell.ticket] = cell
        cell.ended.add_done_callback(lambda _: self._cells.pop(cell.ticket))
        return json_response({"cell": cell.ticket})

    async def _request(self, request: Request) -> Response:
        fields = await json_body(request, messages.MAX_VALUES)
        is_large_request.set(int(request.headers.get("content-length", 0)) > _LARGE_REQUEST_BYTES)
        reply: dict[str, Any]
        try:
            if (cell := self._cells.get(request.path_params["cell"])) is None:
                why = "This connect() block has ended or timed out. Open another."
                raise errors.ToolDenied(why, reason="cell_ended")
            if fields.get("op") == "chunk":
                fields["data"] = _decode_base64(fields.get("data"))
            answer = await while_connected(request, cell.handle(fields))
            is_value = fields["op"] == "call" and not fields.get("raw")
            reply = _encode_value(answer) if is_value else {"ok": answer}
        except errors.ToolError as error:
            return json_response(self._context.redactor.value({"error": errors.to_wire(error)}))
        safe = self._context.redactor.value(reply)
        if safe != reply:
            cell.note_redaction(fields)
        return json_response(safe)

    async def close(self, request: Request) -> Response:
        """End the cell that the request names, and answer with its result."""
        cell = self._cells[request.path_params["cell"]]
        error = request.query_params.get("error")
        return json_response((await cell.close(error and clip(error, 2000))).to_dict())


def _decode_base64(data: Any) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except (binascii.Error, TypeError, ValueError):
        raise errors.BadRequest("data must be base64.") from None


def _encode_value(answer: dict[str, Any]) -> dict[str, Any]:
    """Build the reply that carries a tool's value.

    Media has no JSON form of its own, so `media` lists where it is: an index into the list, or null
    for the whole value.
    """
    value = value_of(answer["result"], wrapped=answer["wrapped"])
    if isinstance(value, Media):
        return {"ok": _encode_media(value), "media": [None]}
    places = [n for n, v in enumerate(value) if isinstance(v, Media)] if type(value) is list else []
    for place in places:
        value[place] = _encode_media(value[place])
    return {"ok": value, "media": places}


def _encode_media(media: Media) -> dict[str, Any]:
    return vars(media) | {"data": base64.b64encode(media.data).decode()}
