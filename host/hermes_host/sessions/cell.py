"""One cell: its ticket, and all that it has produced so far."""

import asyncio
import base64
from collections.abc import Callable
from typing import Literal

from hermes_host.policy.budget import Ticket
from hermes_host.sessions.events import Call, Display, Event, Output
from hermes_host.sessions.output import OutputBuffer
from hermes_host.sessions.result import Image
from hermes_host.tools.records import CallRecord

MAX_UNSENT_RECORDS = 1000
MAX_IMAGES = 20
MAX_IMAGE_BYTES = 16 * 1024 * 1024
"""For all of a cell's images together."""

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

Stop = Literal["timeout", "interrupted"]


class Cell:
    def __init__(self, max_output_bytes: int, listener: Callable[[Event], None] | None) -> None:
        self.ticket = Ticket()
        self.output = OutputBuffer(max_output_bytes)
        self.result: str | None = None
        self.images: list[Image] = []
        self.warnings: dict[str, None] = {}
        """An ordered set."""
        self.stop_asked: asyncio.Future[Stop] = asyncio.get_running_loop().create_future()
        self._listener = listener
        self._calls: dict[CallRecord, None] = {}
        self._unsent_records = 0

    @property
    def calls(self) -> list[CallRecord]:
        return list(self._calls)

    def stop(self, why: Stop) -> None:
        """No call is dispatched from this moment, although the kernel takes a while to stop."""
        self.ticket.live = False
        if not self.stop_asked.done():
            self.stop_asked.set_result(why)

    def warn(self, warning: str | None) -> None:
        if warning:
            self.warnings[warning] = None

    def begin_call(self, record: CallRecord) -> None:
        self._calls[record] = None

    def forget_call(self, record: CallRecord) -> None:
        self._calls.pop(record, None)

    def end_call(self, record: CallRecord) -> None:
        # The budget bounds the calls that are sent, but refusals are free.
        self._unsent_records += not record.sent
        if record.sent or self._unsent_records <= MAX_UNSENT_RECORDS:
            self.add(Call(record))
        else:
            self.forget_call(record)
            self.warn(f"Only the first {MAX_UNSENT_RECORDS} refused calls were recorded.")

    def add(self, event: Event) -> None:
        if isinstance(event, Output):
            self.output.write(event.stream, event.text)
        elif isinstance(event, Display):
            self._add_display(event)
        if self._listener is not None:
            self._listener(event)

    def detach(self) -> None:
        """Calls that were sent may outlast the cell, but its stream of events is over."""
        self._listener = None

    def _add_display(self, display: Display) -> None:
        kind = next((kind for kind in _IMAGE_TYPES if kind in display.data), None)
        if kind is not None:
            self._add_image(kind, display.data[kind])
        if display.is_result:
            self.result = display.text
        elif kind is None:
            markdown = display.data.get("text/markdown")
            text = markdown if isinstance(markdown, str) else display.text
            self.output.write("stdout", f"{text}\n" if text else "")

    def _add_image(self, kind: str, encoded: object) -> None:
        try:
            data = base64.b64decode(encoded)  # type: ignore[arg-type]
        except (ValueError, TypeError):
            self.warn("An image was left out because it is not valid base64.")
            return
        size = len(data) + sum(len(image.data) for image in self.images)
        if len(self.images) < MAX_IMAGES and size <= MAX_IMAGE_BYTES:
            self.images.append(Image(data, kind))
        else:
            limits = f"{MAX_IMAGES} images or {MAX_IMAGE_BYTES:,} bytes"
            self.warn(f"Images were left out: a cell may show {limits}. Show fewer at a time.")
