"""A cell's life, as the stream of events that frontends and observers consume."""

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
