"""The events of a cell's life, and their delivery to its consumer and to the host's observers."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hermes_host.cells.request import CellRequest, Owner
from hermes_host.cells.result import CellResult, Log
from hermes_host.config.models import Config
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.launchers.base import StreamName
from hermes_host.storage.artifacts import Artifact
from hermes_host.tools.records import CallRecord

logger = logging.getLogger(__name__)

# A consumer has fallen behind once its unread events take about this many bytes.
_MAX_BACKLOG = 1024 * 1024
_EVENT_OVERHEAD = 200


@dataclass(frozen=True)
class Start:
    """The first event of every cell, with its session's config. Only observers receive it."""

    request: CellRequest
    owner: Owner
    config: Config = field(repr=False)
    redactor: Redactor = field(repr=False)


@dataclass(frozen=True)
class CallStart:
    """A tool call has arrived. Only observers receive this. A `Call` with its record follows."""

    record: CallRecord


@dataclass(frozen=True)
class Output:
    """Text that the cell wrote to stdout or stderr.

    It is never truncated, and arrives in pieces that need not be whole lines.
    """

    stream: StreamName
    text: str


@dataclass(frozen=True)
class Display:
    """Rich output that the cell displayed. `data` holds it by MIME type, with binary in base64."""

    data: dict[str, Any] = field(repr=False)
    is_result: bool = False
    """Whether this is the value of the cell's last expression."""

    @property
    def text(self) -> str:
        """The plain text form of the output, or an empty string if it has none."""
        plain = self.data.get("text/plain")
        return plain if isinstance(plain, str) else ""


@dataclass(frozen=True)
class Call:
    """A tool call has finished, or was refused."""

    record: CallRecord


@dataclass(frozen=True)
class Emit:
    """A JSON value that the cell passed to `emit`."""

    value: Any


@dataclass(frozen=True)
class End:
    """The last event of every cell, which carries its result."""

    result: CellResult


Event = Output | Display | Call | Emit | Log | Artifact | End
"""Anything that a cell's stream yields. Later releases add kinds, so ignore unknown ones."""


class EventQueue:
    """Carries a cell's events to one consumer, and slows the cell down to the consumer's pace."""

    def __init__(self) -> None:
        self.throttle: Callable[[bool], None] | None = None
        """Is called with True when the consumer falls behind, and False when it catches up."""
        self.is_open = False
        """Whether there is a consumer. Without one, events are dropped."""
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._backlog = 0
        self._has_ended = False

    @property
    def is_behind(self) -> bool:
        return self._backlog > _MAX_BACKLOG

    def open(self) -> None:
        self.is_open = True

    def put(self, event: Event) -> None:
        if self.is_open:
            self._events.append(event)
            self._change_backlog(_estimated_size(event))
            self._changed.set()

    def end(self) -> None:
        self._has_ended = True
        self._changed.set()

    async def get(self) -> Event | None:
        """Wait for the next event. Return None once there will be no more."""
        while not (self._events or self._has_ended):
            self._changed.clear()
            await self._changed.wait()
        if not self._events:
            return None
        event = self._events.popleft()
        self._change_backlog(-_estimated_size(event))
        return event

    def close(self) -> None:
        self.is_open = False
        self._events.clear()
        self._change_backlog(-self._backlog)

    def _change_backlog(self, change: int) -> None:
        was_behind = self.is_behind
        self._backlog += change
        if self.throttle is not None and was_behind != self.is_behind:
            self.throttle(not was_behind)


def _estimated_size(event: Event) -> int:
    if isinstance(event, Display):
        return _EVENT_OVERHEAD + sum(len(str(value)) for value in event.data.values())
    if isinstance(event, Emit | Log):
        return _EVENT_OVERHEAD + len(str(vars(event)))
    return _EVENT_OVERHEAD + (len(event.text) if isinstance(event, Output) else 0)


Observer = Callable[[str, Event | Start | CallStart], object]
"""A function that is called on the host's loop with a cell's id and an event.

Nothing waits for an observer, so it is not async. If a tool call outlasts its cell, its `Call`
comes after the `End`.
"""


class Observers:
    """Passes the events of all of a host's cells to each observer."""

    def __init__(self) -> None:
        self._observers: tuple[Observer, ...] = ()

    def add(self, observer: Observer) -> None:
        self._observers = (*self._observers, observer)

    def tell(self, cell_id: str, event: Event | Start | CallStart) -> None:
        for observer in self._observers:
            try:
                observer(cell_id, event)
            except Exception as error:  # The message may quote a secret, so it is not logged.
                logger.error("The observer %r failed (%s).", observer, type(error).__name__)
