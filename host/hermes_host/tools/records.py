"""The public data classes that describe tools, calls and their callers."""

import reprlib
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, Literal, TypeVar

from hermes_stubs.text import shorten

Outcome = Literal["ok", "failed", "unavailable", "invalid", "denied", "cancelled", "running"]


def preview(arguments: Any) -> str:
    """Return the start of the arguments as text, in a time that does not grow with their size."""
    items = islice(arguments.items(), 8) if isinstance(arguments, dict) else ()
    return shorten(", ".join(f"{str(key)[:40]}={reprlib.repr(value)}" for key, value in items), 120)


@dataclass(eq=False)
class CallRecord:
    """One call that a cell attempted, whether or not it was sent."""

    name: str
    server: str | None = None
    tool: str | None = None
    """The tool's original name. It and `server` are None if the call named no known tool."""
    arguments: dict[str, Any] | None = field(default=None, repr=False)
    """The arguments as they were sent, or None if the call was not sent."""
    outcome: Outcome = "running"
    reason: str | None = None
    """The gate's reason, if it refused."""
    approval: str | None = None
    """The answer, such as `call` or `always`, if a person allowed it."""
    error: str | None = None
    duration_seconds: float = 0.0
    rule: str | None = None
    """The rule that decided, in words."""
    may_write: bool | None = None
    """Whether nobody vouches that the tool only reads. None if the gate refused it."""
    waited_seconds: float = 0.0
    """The part of its duration in which it waited for a person's answer."""
    unsent_preview: str = field(default="", repr=False)
    """The start of its arguments, if it was not sent."""
    remembered: str | None = None
    """The id of the remembered answer that allowed it. `rule` then has that id and its words."""

    @property
    def sent(self) -> bool:
        return self.arguments is not None


@dataclass(frozen=True)
class ToolStatus:
    """Whether a tool can be called now.

    A server that cannot be listed has one status, whose `tool` is None.
    """

    name: str
    server: str
    tool: str | None
    callable: bool
    reason: str | None = None
    """The gate's reason, or `unavailable`."""
    detail: str | None = None
    description: str = ""
    needs_approval: bool = False
    """Whether every call waits for a person's approval."""


@dataclass(frozen=True)
class Verdict:
    """What the gate would do with a call, in a new cell."""

    verdict: Literal["allow", "ask", "deny"]
    reason: str | None
    """For `deny`, the gate's reason or `unavailable`."""
    rule: str | None
    """The rule that decided, in words."""
    detail: str
    rules: tuple[str, ...] = ()
    """Sentences on all the rules that look at this tool's arguments."""


@dataclass(frozen=True)
class Image:
    """An image that a cell displayed or a function returns. `data` holds bytes, not base64."""

    data: bytes = field(repr=False)
    mime_type: str


Value = TypeVar("Value")


@dataclass(frozen=True)
class ToolContext(Generic[Value]):
    """What a registered function can know of its caller.

    A parameter of this type is filled in by the host. No cell can see it or set it.
    """

    value: Value = field(repr=False)
    """What the session was given as `context`, or None."""
    identity: str | None
    session: str
    """The ids by which the history knows the session and the cell."""
    cell: str


caller: ContextVar[ToolContext[object]] = ContextVar("hermes_caller")
