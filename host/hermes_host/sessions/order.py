"""A caller's request to run a cell."""

from dataclasses import dataclass
from typing import Any

from hermes_host.errors import SessionError
from hermes_host.sessions.cell import Cell
from hermes_host.sessions.feed import Feed
from hermes_host.tools.approvals import Approver

MAX_CODE_BYTES = 4 * 1024 * 1024


@dataclass(eq=False)
class Order:
    code: str
    timeout: float | None
    reset: bool
    label: str | None
    approve: Approver | None
    feed: Feed | None
    cell: Cell | None = None
    """Set when its turn comes."""
    abandoned: bool = False

    def abandon(self) -> None:
        self.abandoned = True
        if self.cell is not None:
            self.cell.stop("interrupted")

    def validate(self) -> None:
        timeout: Any = self.timeout
        if not isinstance(self.code, str):
            raise SessionError(f"code must be a string, not {type(self.code).__name__}.")
        if timeout is not None and not (type(timeout) in (int, float) and timeout > 0):
            raise SessionError("timeout must be a number of seconds above 0.")
        try:
            size = len(self.code.encode())
        except UnicodeEncodeError:
            raise SessionError("code holds a lone surrogate. Write it as an escape.") from None
        if size > MAX_CODE_BYTES:
            raise SessionError(f"code is over {MAX_CODE_BYTES:,} bytes. Put large data in a file.")
