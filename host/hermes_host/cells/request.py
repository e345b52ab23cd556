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
    """Who asked for a cell."""

    source: str = "python"
    """python, cli, mcp, http, notebook, attach or pytest."""
    client: str | None = None
    """As the client names itself."""


class ReplyLimit(NamedTuple):
    """The largest reply that a caller passes on whole."""

    bytes: int = sys.maxsize
    lines: int = sys.maxsize

    @property
    def for_output(self) -> "ReplyLimit":
        """The rest is for an error, a hint and warnings."""
        return ReplyLimit(self.bytes - 3000, self.lines - 100)


ANY_SIZE = ReplyLimit()


@dataclass(frozen=True)
class CellRequest:
    """The defaults are those of a session's cell."""

    code: str
    timeout: float | None = None
    reset: bool = False
    label: str | None = None
    approve: Approver | None = None
    origin: Origin | None = None
    inputs: Encoded | None = field(default=None, repr=False)
    """Variables to set before the code runs."""
    program: Mapping[str, Any] | None = None
    """For `hermes_kernel.execution.programs`, if the code is a script or a command."""
    spending: Spending = field(default_factory=Spending)
    """Cells that share one budget share this."""
    share: int = 1
    """The number of steps among which one reply's room is divided."""
    reply_limit: ReplyLimit = ANY_SIZE
    may_be_killed: bool = False
    """Whether its named session must be saved after it, as the client's exit gives no time."""

    is_checked: bool = True
    has_clock: bool = True
    interrupt_kills: bool = True
    """If not, the cell may be saving its work, and a person decides whether to restart."""
    ends_with_reply: bool = True
    """If not, its ticket stays live for more requests, until the cell is closed."""
    recorded: Literal["at_start", "at_first_call", "never"] = "at_start"
    has_next_cell: bool = True
    """Whether a hint may speak of one."""
    is_for_a_person: bool = False
    takes_warnings: bool = True
    """Whether its result tells what has happened to the session, which is told only once."""

    def validate(self) -> None:
        """Raises SessionError."""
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
    """As the history knows it."""
    name: str | None = None


def new_cell_id() -> str:
    return secrets.token_hex(6)
