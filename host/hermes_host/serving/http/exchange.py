"""Reading a request's arguments, and giving up on it when its client has gone."""

import asyncio
import json
import re
from collections.abc import Awaitable
from functools import partial
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from hermes_host.cells.request import Origin
from hermes_host.cells.result import to_json
from hermes_host.errors import HostError
from hermes_host.serving.http.guard import MAX_BODY_BYTES, TOO_LARGE
from hermes_host.tasks import run_cpu_bound
from hermes_kernel.text import encode

T = TypeVar("T")

MAX_VALUES = 20_000
"""No operation takes as many."""
_PART_BYTES = 256 * 1024


class TooLarge(HostError):
    pass


async def read_body(request: Request, most: int = MAX_VALUES) -> bytes:
    """Counts its JSON values as it arrives: one takes two bytes here, and seventy in memory."""
    body, values, is_in_text, escape = bytearray(), 0, False, b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise TooLarge(TOO_LARGE)
        for at in range(0, len(chunk), _PART_BYTES):
            plain = (escape + chunk[at : at + _PART_BYTES]).replace(b"\\\\", b"")
            escape = b"\\" * plain.endswith(b"\\")
            pieces = plain.replace(b'\\"', b"").split(b'"')
            outside = b"".join(pieces[is_in_text::2])
            values += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
            is_in_text ^= len(pieces) % 2 == 0
            if values > most:
                raise HostError(f"The body holds more than {most:,} JSON values.")
            await asyncio.sleep(0)
    return bytes(body)


async def json_body(request: Request, most: int = MAX_VALUES) -> dict[str, Any]:
    body = await read_body(request, most) or b"{}"
    try:
        if len(body) > _PART_BYTES:  # The hook lets other threads run.
            fields = await run_cpu_bound(partial(json.loads, body, object_hook=lambda d: d))
        else:
            fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HostError(f"The body is not JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise HostError("The body must be a JSON object.")
    return fields


def query_arguments(request: Request, fields: dict[str, Any]) -> dict[str, Any]:
    """Text that is not of its field's type stays text, for the schema to refuse by name."""
    arguments: dict[str, Any] = dict(request.query_params)
    for key, text in arguments.items():
        kind = fields.get(key, {}).get("type")
        if kind == "boolean":
            arguments[key] = {"true": True, "1": True, "false": False, "0": False}.get(text, text)
        elif kind == "integer" and text.isdecimal() and len(text) < 19:
            arguments[key] = int(text)
        elif kind == "number" and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
            arguments[key] = float(text)
    return arguments


def origin_of(request: Request) -> Origin:
    return Origin("http", request.headers.get("user-agent"))


def json_response(data: object) -> Response:
    return Response(encode(to_json(data)), media_type="application/json")


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Cancels the work, and raises ClientDisconnect, if the client leaves first."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    task, watcher = asyncio.ensure_future(work), asyncio.create_task(watch())
    try:
        await asyncio.wait([task, watcher], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        watcher.cancel()
