"""A request to run a cell. The kinds of cell differ only in its fields."""

import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hermes_host.errors import SessionError
from hermes_host.policy.budget import Spending
from hermes_host.tools.approvals.requests import Approver
from hermes_kernel.codec.variables import Encoded

MAX_CODE_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Origin:
    """Says who asked for a cell. The history records it."""

    source: str = "python"
    """How the cell arrived: python, cli, mcp, http, notebook, attach or pytest."""
    client: str | None = None
    """The name that the client gives itself."""


class ReplyLimit(NamedTuple):
    """The size of the largest reply that a client passes on without cutting it."""

    bytes: int = sys.maxsize
    lines: int = sys.maxsize

    @property
    def for_output(self) -> "ReplyLimit":
        """The limit for the output alone, which leaves room for an error, a hint and warnings."""
        return ReplyLimit(self.bytes - 3000, self.lines - 100)


ANY_SIZE = ReplyLimit()


@dataclass(frozen=True)
class CellRequest:
    """A cell's code and how to run it. The defaults are those of a session's cell."""

    code: str
    timeout: float | None = None
    reset: bool = False
    label: str | None = None
    approve: Approver | None = None
    origin: Origin | None = None
    inputs: Encoded | None = field(default=None, repr=False)
    """Variables to set before the code runs."""
    program: Mapping[str, Any] | None = None
    """What `hermes_kernel.execution.programs` needs, if the code is a script or a command."""
    spending: Spending = field(default_factory=Spending)
    """The count of calls made. Cells that share one budget share this object."""
    share: int = 1
    """The number of steps that share the size limit of one reply."""
    reply_limit: ReplyLimit = ANY_SIZE
    may_be_killed: bool = False
    """Whether the client may kill the host, so a named session must be saved after this cell."""

    restarts: bool = False
    """Whether the cell gets a new kernel, with the session's variables and the present config."""
    is_checked: bool = True
    has_clock: bool = True
    interrupt_kills: bool = True
    """Whether a kernel that ignores an interrupt is killed.

    If not, the cell may be saving its work, and a person decides whether to restart.
    """
    ends_with_reply: bool = True
    """Whether the kernel's reply retires the ticket. If not, it is live until the cell closes."""
    recorded: Literal["at_start", "at_first_call", "never"] = "at_start"
    has_next_cell: bool = True
    """Whether another cell can follow, so that a hint may suggest one."""
    is_for_a_person: bool = False
    takes_warnings: bool = True
    """Whether the result carries the session's pending warnings, which are given only once."""

    def validate(self) -> None:
        """Raise SessionError if the code, the timeout or the label is not valid."""
        timeout: Any = self.timeout
        if not isinstance(self.code, str):
            raise SessionError(f"code must be a string, not {type(self.code).__name__}.")
        if timeout is not None and not (type(timeout) in (int, float) and timeout > 0):
            raise SessionError("timeout must be a number of seconds above 0.")
        if not isinstance(self.label, str | None):
            raise SessionError(f"label must be a string, not {type(self.label).__name__}.")
        try:
            size = len(self.code.encode())
        except UnicodeEncodeError:
            raise SessionError("code holds a lone surrogate. Write it as an escape.") from None
        if size > MAX_CODE_BYTES:
            raise SessionError(f"code is over {MAX_CODE_BYTES:,} bytes. Put large data in a file.")

    @property
    def language(self) -> str:
        return "shell" if self.program and "command" in self.program else "python"


@dataclass(frozen=True)
class Owner:
    """The session, notebook or program that a cell belongs to."""

    id: str = field(default_factory=lambda: secrets.token_hex(4))
    """The id under which the history records the owner's cells."""
    name: str | None = None


def new_cell_id() -> str:
    return secrets.token_hex(6)
