"""The state of one cell: its ticket, its clock, and all that it has produced so far.

The ticket is the secret that the cell sends with each tool call. The gate refuses every call once
the ticket has been retired. `cells.lifecycle` describes the states that a cell goes through.
"""

import asyncio
import base64
import contextvars
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from hermes_host.cells.context import HostContext
from hermes_host.cells.deliverables import Deliverables
from hermes_host.cells.events import Call, CallStart, Display, Event, Output
from hermes_host.cells.history_recorder import CellRecord
from hermes_host.cells.outcome import Stop
from hermes_host.cells.output import OutputBuffer
from hermes_host.cells.request import CellRequest, Origin, Owner
from hermes_host.cells.result import Image
from hermes_host.checks.hints import Reader
from hermes_host.config.models import MIN_OUTPUT_BYTES, Config
from hermes_host.config.secrets.redaction import RedactedStream
from hermes_host.launchers.base import StreamName
from hermes_host.network.proxy import MAX_CONNECTIONS, ProxiedConnection
from hermes_host.policy.budget import Ticket
from hermes_host.tools.approvals.cell import Approvals, Source
from hermes_host.tools.records import CallRecord, ToolContext, preview

MAX_UNSENT_RECORDS = 1000
MAX_IMAGES = 20
MAX_IMAGE_BYTES = 16 * 1024 * 1024
"""The limit for all of a cell's images together."""

_MAX_WARNINGS = 10
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_READERS: dict[str, Reader] = {"notebook": "notebook", "attach": "attached"}

State = Literal["preparing", "running", "stopping", "ended"]
Listener = Callable[[Event], None]


class Cell:
    """A cell that has left the queue. Only `cells.lifecycle` makes, runs and ends one."""

    def __init__(
        self,
        id: str,
        request: CellRequest,
        owner: Owner,
        context: HostContext,
        listener: Listener | None,
    ) -> None:
        settings, loop = context.settings(), asyncio.get_running_loop()
        self.id, self.request, self.owner = id, request, owner
        self.state: State = "preparing"
        self.listener = listener
        self.context_variables = contextvars.copy_context()
        """The caller's context variables, in which registered functions and approvers run."""
        self.ticket = Ticket(spending=request.spending)
        self.timeout = min(request.timeout or math.inf, settings.timeout)
        self.clock = Clock(lambda: self.stop("timeout"))
        self.for_functions = ToolContext(context.value, context.identity, owner.id, id)
        origin = request.origin or Origin()
        self.reader: Reader = "agent"
        if request.is_for_a_person or context.catalog.source.last_valid.is_for_a_person:
            self.reader = _READERS.get(origin.source, "person")
        client, project = origin.client or origin.source, str(context.project_of(settings))
        self.approvals = Approvals(
            context.shared.approvals,
            context.remembered,
            request.approve or context.approve,
            id,
            Source(owner.name, context.identity, client, project, request.label),
            self.clock.pause,
            self.warn_of_call,
            self._record_unmade,
        )
        reply_limit = request.reply_limit.for_output
        cap = max(
            min(settings.max_output_bytes, reply_limit.bytes) // request.share, MIN_OUTPUT_BYTES
        )
        self.output = OutputBuffer(cap, context.redactor, reply_limit.lines)
        self.deliverables = Deliverables(self.tell)
        self.record: CellRecord | None = None
        """The cell's record in the history, if it has one."""
        self.result: str | None = None
        self.connections: list[ProxiedConnection] = []
        self.images: list[Image] = []
        self.warnings: dict[str, None] = {}
        """The warnings for the result. The dict serves as an ordered set."""
        self.was_refused_an_install = False
        self.refused_functions: set[str] = set()
        """The registered functions that the cell tried to import and was refused."""
        self.started_at = time.monotonic()
        self.stopped_at: float | None = None
        self.stop_asked: asyncio.Future[Stop] = loop.create_future()
        self.next_interrupt: asyncio.Future[None] = loop.create_future()
        """Is resolved, and then replaced, by each interrupt that does not kill the kernel."""
        self._context = context
        self._streams: dict[StreamName, RedactedStream] = {
            "stdout": RedactedStream(context.redactor),
            "stderr": RedactedStream(context.redactor),
        }
        self._calls: dict[CallRecord, None] = {}
        self._unsent_records = 0
        self._recorded_before_sending: set[CallRecord] = set()

    @property
    def calls(self) -> list[CallRecord]:
        return list(self._calls)

    def retire(self) -> None:
        """Retire the ticket. From now on, no call is sent and no approval is requested."""
        self.ticket.live = False
        self.state = "ended" if self.state == "ended" else "stopping"
        self.approvals.close()
        self.deliverables.close()

    def stop(self, why: Stop) -> None:
        """Ask for the cell to stop. Its calls are refused at once, before the kernel stops."""
        self.retire()
        if not self.stop_asked.done():
            self.stop_asked.set_result(why)

    def interrupt(self) -> None:
        """Interrupt the cell. Its request says whether a kernel that ignores this is killed."""
        if self.request.interrupt_kills or self.state == "preparing":
            self.stop("interrupted")
        else:
            self.retire()
            asked = self.next_interrupt
            self.next_interrupt = self.stop_asked.get_loop().create_future()
            asked.set_result(None)

    def begin_record(self) -> None:
        context = self._context
        config, folder = context.catalog.usable_config(), context.workspace()[0]
        self.record = context.shared.history.begin(
            config, context.redactor, self.id, self.request, self.owner, folder
        )

    def tell(self, event: Event) -> None:
        """Pass an event to the host's observers and to the cell's listener."""
        self._context.shared.observers.tell(self.id, event)
        if self.listener is not None:
            self.listener(event)

    def warn(self, warning: str | None) -> None:
        if warning:
            self.warnings[warning] = None

    def alert(self, warning: str) -> None:
        """Add a warning to the result, and keep it in the history too."""
        self.warn(warning)
        if self.record is not None:
            self.record.add_warning(warning)

    def note_connection(self, connection: ProxiedConnection) -> None:
        """Record a network connection that the cell asked the proxy for."""
        if len(self.connections) < MAX_CONNECTIONS:
            self.connections.append(connection)
            if self.request.recorded == "at_first_call" and self.record is None:
                self.begin_record()
            if self.record is not None:
                self.record.add_connection(connection)

    def config_now(self) -> Config:
        return self._context.catalog.config()

    def may_connect(self) -> bool:
        """Return whether the cell is live, and the history has room for another connection."""
        return self.ticket.live and len(self.connections) < MAX_CONNECTIONS

    def warn_of_call(self, warning: str) -> None:
        """Add a warning about one call, up to a limit, since a loop could cause any number."""
        if len(self.warnings) < _MAX_WARNINGS:
            self.warn(warning)

    def begin_call(self, record: CallRecord) -> None:
        if self.request.recorded == "at_first_call" and not (self._calls or self.record):
            self.begin_record()
        self._calls[record] = None
        self._context.shared.observers.tell(self.id, CallStart(record))
        if self.record is not None:
            self.record.begin_call(record)

    async def before_writing(self, record: CallRecord, arguments: dict[str, Any]) -> None:
        """Record a call that may write before it is sent. Raises ToolUnavailable if that fails."""
        if self.record is not None:
            self._recorded_before_sending.add(record)
            await self.record.before_writing(record, arguments)

    def end_call(self, record: CallRecord, given: Any = None) -> None:
        """Record that a call has ended or was refused.

        `given` holds the arguments as the cell passed them, which the history keeps for a refusal.
        """
        # The budget limits the calls that are sent. Refusals cost nothing, so they need a limit
        # here.
        self._unsent_records += not record.sent
        keep = record.sent or self._unsent_records <= MAX_UNSENT_RECORDS
        if self.record is not None:
            self.record.end_call(
                record, given, keep=keep or record in self._recorded_before_sending
            )
            self._recorded_before_sending.discard(record)
        if keep:
            record.unsent_preview = "" if record.sent else preview(given)
            self.tell(Call(record))
        else:
            self._context.shared.observers.tell(self.id, Call(record))
            self._calls.pop(record, None)
            self.warn(f"Only the first {MAX_UNSENT_RECORDS} refused calls were recorded.")

    def write(self, stream: StreamName, text: str) -> None:
        self._add_output(stream, self._streams[stream].feed(text))

    def show(self, display: Display, *, is_shown_already: bool = False) -> None:
        """Add rich output. If a frontend has shown it already, the images and output omit it."""
        self._flush_output()
        display = Display(self._context.redactor.value(display.data), display.is_result)
        if display.is_result:
            self.result = display.text
        if not is_shown_already:
            self._add_display(display)
        self.tell(display)

    def end_output(self) -> None:
        self._flush_output()
        self.output.finish()

    def release(self) -> None:
        """Free the large values of a cell that has ended.

        The garbage collector counts objects rather than bytes, so it would free them too late.
        """
        self.listener = None  # Calls that were sent may outlast the cell.
        self._calls = {call: None for call in self._calls if call.outcome == "running"}
        self.request, self.images = replace(self.request, inputs=None), []
        self.deliverables.release()

    def _record_unmade(self, record: CallRecord, arguments: Any) -> None:
        """Record a call that was refused with its batch before the cell came to make it."""
        redact = self._context.redactor.text
        record.error = record.error and redact(record.error)
        record.rule = record.rule and redact(record.rule)
        self.begin_call(record)
        self.end_call(record, arguments)

    def _flush_output(self) -> None:
        for name, stream in self._streams.items():
            self._add_output(name, stream.flush())

    def _add_output(self, stream: StreamName, text: str) -> None:
        if text:
            self.output.write(stream, text)
            self.tell(Output(stream, text))

    def _add_display(self, display: Display) -> None:
        kind = next((kind for kind in _IMAGE_TYPES if kind in display.data), None)
        if kind is not None:
            self._add_image(kind, display.data[kind])
        elif not display.is_result:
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


class Clock:
    """Measures a cell's time against its timeout. It is paused while an approval is awaited."""

    def __init__(self, on_timeout: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_timeout = on_timeout
        self._timer: asyncio.TimerHandle | None = None
        self._left: float | None = None

    def start(self, seconds: float) -> None:
        if math.isfinite(seconds):
            self._timer, self._left = self._loop.call_later(seconds, self._on_timeout), None

    def pause(self, paused: bool) -> None:
        if paused and self._timer is not None:
            left = self._timer.when() - self._loop.time()
            self.stop()
            self._left = left
        elif not paused and self._left is not None:
            self.start(self._left)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._left = None
