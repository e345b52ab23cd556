"""`log`, `emit` and `artifact`: what a cell tells its caller besides printing."""

import io
import mimetypes
import os
import re
from typing import IO, Any

from hermes_kernel import text
from hermes_kernel.arguments import encode_arguments
from hermes_kernel.channel import rpc
from hermes_kernel.channel.wire import CHUNK_BYTES
from hermes_kernel.errors import InvalidArguments
from hermes_kernel.values import Media

LEVELS = ("debug", "info", "warning", "error")


def log(message: str, /, level: str = "info", **fields: Any) -> None:
    """Record a message, as in log("read {rows} rows", rows=3). The fields are kept as data."""
    if level not in LEVELS:
        raise InvalidArguments(f"log takes a level among {', '.join(LEVELS)}.", "log")
    template = str(message)
    rpc.host.request(
        "log",
        level=level,
        message=re.sub(r"\{(\w+)([!:][^{}]*)?\}", lambda slot: _filled(slot, fields), template),
        template=template,
        fields=encode_arguments(fields),
    )


def _filled(slot: re.Match[str], fields: dict[str, Any]) -> str:
    """Fill one `{field}`. Braces that name no field stay, since messages often quote JSON."""
    try:
        return slot[0].format_map(fields)
    except (LookupError, ValueError, TypeError):
        return slot[0]


def emit(value: Any) -> None:
    """Send a JSON value to the caller at once. It is in the result's `emits` too."""
    rpc.host.request("emit", holder=encode_arguments({"value": value}))


def artifact(
    name: str | os.PathLike[str],
    data: bytes | str | Media | None = None,
    mime_type: str | None = None,
) -> dict[str, Any]:
    """Store `data`, or else the file `name`. The caller gets a reference, and so do you."""
    if not isinstance(name, str | os.PathLike):
        usage = 'artifact takes a name first, as in artifact("a.csv", text) or artifact("a.csv").'
        raise InvalidArguments(usage, "artifact")
    name = os.fsdecode(name)
    kind = mime_type or getattr(data, "mime_type", None) or mimetypes.guess_type(name)[0]
    kind = kind or ("text/plain" if isinstance(data, str) else "application/octet-stream")
    with _content(name, data) as content:
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        upload = rpc.host.request("upload", name=os.path.basename(name), mime_type=kind, size=size)
        for offset in range(0, max(size, 1), CHUNK_BYTES):
            chunk = content.read(min(CHUNK_BYTES, size - offset))
            reference = rpc.host.request("chunk", upload=upload, data=chunk)
    if reference is None:
        raise InvalidArguments(f"{name!r} became shorter while it was read.", "artifact")
    return dict(reference)


def _content(name: str, data: object) -> IO[bytes]:
    if data is None:
        return open(name, "rb")
    if isinstance(data, str):
        return io.BytesIO(text.encode(data))
    if isinstance(data, bytes | bytearray | memoryview | Media):
        return io.BytesIO(bytes(data))
    problem = f"artifact takes bytes or text, not a {type(data).__name__}. Serialise it first."
    raise InvalidArguments(problem, "artifact")
