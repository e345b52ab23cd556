"""Checks, redacts and limits what a cell sends with `emit`, `log` and `artifact`."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from hermes_host.cells.context import HostContext
from hermes_host.cells.events import Emit, Event
from hermes_host.cells.result import Log, json_size, to_json
from hermes_host.errors import HostError
from hermes_host.kernels import messages
from hermes_host.storage.artifacts import Artifact, ArtifactStore, Upload
from hermes_host.tools.arguments import json_problem
from hermes_kernel.errors import InvalidArguments, ToolFailed
from hermes_kernel.text import clean, clip

MAX_EMITS = 100_000
MAX_EMIT_BYTES = 16 * 1024 * 1024
"""The limit for all of a cell's emitted values together."""
MAX_LOGS = 1000
MAX_LOG_BYTES = 16 * 1024
"""The limit for a log record's message, and separately for its fields."""
MAX_ARTIFACTS = 1000
MAX_OPEN_UPLOADS = 32

T = TypeVar("T")
Delivery = messages.WriteLog | messages.EmitValue | messages.BeginUpload | messages.AddChunk


class Deliverables:
    """Holds the values, log records and artifacts that one cell has sent."""

    def __init__(self, tell: Callable[[Event], None]) -> None:
        self.emits: list[str] = []
        """The emitted values as JSON text, which takes far less memory than objects do."""
        self.logs: deque[Log] = deque(maxlen=MAX_LOGS)
        self.logs_total = 0
        self.artifacts: list[Artifact] = []
        self._tell = tell
        self._emit_bytes = 0
        self._uploads: dict[str, Upload] = {}
        """The uploads that are waiting for their next chunk, by handle."""
        self._begun = self._open = 0
        self._is_closed = False

    def emit(self, value: Any) -> None:
        text = clean(to_json(value))
        size = len(text.encode())
        if len(self.emits) >= MAX_EMITS or self._emit_bytes + size > MAX_EMIT_BYTES:
            limits = f"{MAX_EMITS:,} values or {MAX_EMIT_BYTES:,} bytes"
            raise ToolFailed(f"A cell may emit {limits}. Store more with artifact().", "emit")
        self.emits.append(text)
        self._emit_bytes += size
        self._tell(Emit(value))

    def log(self, record: Log) -> None:
        self.logs.append(record)
        self.logs_total += 1
        self._tell(record)

    async def begin_upload(self, store: ArtifactStore, name: str, mime_type: str, size: int) -> str:
        """Begin to store an artifact, and return the handle that `add_chunk` takes."""
        if self._begun >= MAX_ARTIFACTS or self._open >= MAX_OPEN_UPLOADS:
            limits = f"{MAX_ARTIFACTS:,} artifacts, {MAX_OPEN_UPLOADS} at a time"
            raise ToolFailed(f"A cell may store {limits}. Put them in an archive.", "artifact")
        self._begun += 1
        self._open += 1
        try:
            upload = await _on_disk(lambda: store.begin(name, mime_type, size), Upload.close)
        except BaseException:
            self._open -= 1
            raise
        handle = secrets.token_hex(8)
        self._await_chunk(handle, upload)
        return handle

    async def add_chunk(self, handle: str, data: bytes) -> Artifact | None:
        """Write a chunk of an upload, and return the artifact if it is now complete."""
        if (upload := self._uploads.pop(handle, None)) is None:
            raise ToolFailed("No such artifact is being stored.", "artifact")
        try:
            stored = await _on_disk(lambda: upload.write(data), lambda _: None)
        except BaseException:
            self._open -= 1
            upload.close()
            raise
        if stored is None:
            self._await_chunk(handle, upload)
        else:
            self._open -= 1
            self.artifacts.append(stored)
            self._tell(stored)
        return stored

    def close(self) -> None:
        """Abandon the uploads that are not complete."""
        self._is_closed = True
        while self._uploads:
            self._uploads.popitem()[1].close()

    def release(self) -> None:
        """Free the emitted values and the log records, once the result holds them."""
        self.emits = []
        self.logs.clear()

    def _await_chunk(self, handle: str, upload: Upload) -> None:
        self._uploads[handle] = upload
        if self._is_closed:
            self.close()


async def deliver(to: Deliverables, request: Delivery, context: HostContext) -> Any:
    """Serve a request from `emit`, `log` or `artifact`, with secrets redacted. Raises ToolError."""
    redactor = context.redactor
    match request:
        case messages.EmitValue():
            return to.emit(redactor.value(_as_json(request.holder, "emit").get("value")))
        case messages.WriteLog():
            if json_size(fields := _as_json(request.fields, "log")) > MAX_LOG_BYTES:
                problem = f"log takes {MAX_LOG_BYTES:,} bytes of fields. Use emit or artifact."
                raise InvalidArguments(problem, "log")
            message, template = (
                clip(redactor.text(text), MAX_LOG_BYTES)
                for text in (request.message, request.template)
            )
            return to.log(Log(request.level, message, template, redactor.value(fields)))
        case messages.BeginUpload():
            name, kind = map(redactor.text, (request.name, request.mime_type))
            return await to.begin_upload(context.artifacts(), name, kind, request.size)
        case messages.AddChunk():
            stored = await to.add_chunk(request.upload, request.data)
            return stored and stored.to_dict()


def _as_json(arguments: Any, helper: str) -> dict[str, Any]:
    if problem := json_problem(arguments):
        raise InvalidArguments(f"{helper} takes JSON values, but {problem}.", helper)
    return dict(arguments)


async def _on_disk(work: Callable[[], T], undo: Callable[[T], None]) -> T:
    """Run `work` in a thread.

    A thread cannot be cancelled. If the caller is, this waits for the work and then calls `undo`.
    """
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    except HostError as error:
        raise ToolFailed(f"The artifact was not stored. {error}", "artifact") from None
    except asyncio.CancelledError:
        await asyncio.wait([task])
        if task.exception() is None:
            undo(task.result())
        raise
