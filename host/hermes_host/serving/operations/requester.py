"""Who asks for an operation, and how they can be reached while it runs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from hermes_host.cells.request import ANY_SIZE, Origin, ReplyLimit
from hermes_host.tools.approvals.requests import Approver

Json = dict[str, Any]


@dataclass(frozen=True)
class Requester:
    origin: Origin
    approve: Approver | None = None
    on_event: Callable[[Json], Awaitable[None]] | None = None
    is_user: bool = False
    """The person at this machine, who may see what cells and agents may not."""
    reply_limit: ReplyLimit = ANY_SIZE
    yield_after: float | None = None
    """Seconds after which a cell that has not ended is parked."""
    asks_between_requests: bool = False
    """Whether a question ends the request, so that none is open to yield to until its answer."""
    kills_kernels: bool = False
