"""Reads a request's arguments within limits, and cancels its work if the client leaves."""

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
"""The most JSON values in one body. No operation needs this many."""
_PART_BYTES = 256 * 1024


class TooLarge(HostError):
    """The request's body is over the size limit."""


async def read_body(request: Request, max_values: int = MAX_VALUES) -> bytes:
    """Read the body, and refuse one with too many bytes or JSON values. Raises HostError.

    A value can take two bytes in the body and seventy once it is parsed, so the values are counted
    as they arrive: one for each comma and opening bracket outside a string.
    """
    body = bytearray()
    values = 0
    is_in_text = False
    escape = b""  # A backslash at the end of one part escapes the first byte of the next.
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise TooLarge(TOO_LARGE)
        for at in range(0, len(chunk), _PART_BYTES):
            plain = (escape + chunk[at : at + _PART_BYTES]).replace(b"\\\\", b"")
            escape = b"\\" if plain.endswith(b"\\") else b""
            pieces = plain.replace(b'\\"', b"").split(b'"')
            outside = b"".join(pieces[is_in_text::2])
            values += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
            is_in_text ^= len(pieces) % 2 == 0
            if values > max_values:
                raise HostError(f"The body holds more than {max_values:,} JSON values.")
            await asyncio.sleep(0)
    return bytes(body)


async def json_body(request: Request, max_values: int = MAX_VALUES) -> dict[str, Any]:
    """Read the body as a JSON object, or as {} if it is empty. Raises HostError."""
    body = await read_body(request, max_values) or b"{}"
    try:
        if len(body) > _PART_BYTES:
            # The parser holds the GIL. A hook written in Python lets other threads run.
            fields = await run_cpu_bound(partial(json.loads, body, object_hook=lambda d: d))
        else:
            fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HostError(f"The body is not JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise HostError("The body must be a JSON object.")
    return fields


def query_arguments(request: Request, fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the query's values to the types that the schemas in `fields` give.

    A value that does not convert stays text, so that validation refuses it by name.
    """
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
    """Await `work`. If the client leaves first, cancel it and raise ClientDisconnect."""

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
