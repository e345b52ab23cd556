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


@dataclass(frozen=True)
class Start:
    """The first event of every cell. Only observers hear it."""

    request: CellRequest
    owner: Owner
    config: Config = field(repr=False)
    redactor: Redactor = field(repr=False)
    """Both are its session's."""


@dataclass(frozen=True)
class CallStart:
    """A tool call has arrived. Only observers hear it, and later a `Call` with the same record."""

    record: CallRecord


@dataclass(frozen=True)
class Output:
    """Text that the cell wrote: uncut, and in pieces that need not be lines."""

    stream: StreamName
    text: str


@dataclass(frozen=True)
class Display:
    """Rich output, by MIME type, with binary data in base64."""

    data: dict[str, Any] = field(repr=False)
    is_result: bool = False
    """Whether it is the cell's last expression."""

    @property
    def text(self) -> str:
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
    """The last event of every cell."""

    result: CellResult


Event = Output | Display | Call | Emit | Log | Artifact | End
"""Later releases add kinds, so pass over any that you do not know."""


_HIGH_WATER = 1024 * 1024
_EVENT_OVERHEAD = 200


class EventQueue:
    """Carries a cell's events to one consumer, and slows the cell down to the consumer's pace."""

    def __init__(self) -> None:
        self.throttle: Callable[[bool], None] | None = None
        """Told True when the consumer has fallen behind, and False when it has caught up."""
        self.is_open = False
        """While it is not, nobody reads, and events are dropped."""
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._backlog = 0
        self._has_ended = False

    @property
    def is_behind(self) -> bool:
        return self._backlog > _HIGH_WATER

    def open(self) -> None:
        self.is_open = True

    def put(self, event: Event) -> None:
        if self.is_open:
            self._events.append(event)
            self._change_backlog(_weight(event))
            self._changed.set()

    def end(self) -> None:
        self._has_ended = True
        self._changed.set()

    async def get(self) -> Event | None:
        """None after the last."""
        while not (self._events or self._has_ended):
            self._changed.clear()
            await self._changed.wait()
        if not self._events:
            return None
        self._change_backlog(-_weight(event := self._events.popleft()))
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


def _weight(event: Event) -> int:
    if isinstance(event, Display):
        return _EVENT_OVERHEAD + sum(len(str(value)) for value in event.data.values())
    if isinstance(event, Emit | Log):
        return _EVENT_OVERHEAD + len(str(vars(event)))
    return _EVENT_OVERHEAD + (len(event.text) if isinstance(event, Output) else 0)


Observer = Callable[[str, Event | Start | CallStart], object]
"""Takes a cell's id and an event, on the host's loop. Nothing waits for it, so it is not async.

A call that outlasts its cell has its `Call` after the `End`.
"""

logger = logging.getLogger(__name__)


class Observers:
    """Passes each event of every cell of a host to whoever watches them all."""

    def __init__(self) -> None:
        self._observers: tuple[Observer, ...] = ()

    def add(self, observer: Observer) -> None:
        self._observers = (*self._observers, observer)

    def tell(self, cell_id: str, event: Event | Start | CallStart) -> None:
        for observer in self._observers:
            try:
                observer(cell_id, event)
            except Exception as error:  # Its text may quote a secret.
                logger.error("The observer %r failed (%s).", observer, type(error).__name__)
