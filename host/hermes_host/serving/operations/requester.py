"""Who asks for an operation, and how they can be reached while it runs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from hermes_host.cells.request import ANY_SIZE, Origin, ReplyLimit
from hermes_host.tools.approvals.requests import Approver

Json = dict[str, Any]


@dataclass(frozen=True)
class Requester:
    """The caller of one operation, with its callbacks and the limits of its client."""

    origin: Origin
    approve: Approver | None = None
    on_event: Callable[[Json], Awaitable[None]] | None = None
    is_user: bool = False
    """Whether this is the person at this machine, who may see more than cells and agents."""
    reply_limit: ReplyLimit = ANY_SIZE
    yield_after: float | None = None
    """Seconds after which a cell that has not ended is parked."""
    asks_between_requests: bool = False
    """Whether asking for approval ends the request, so no reply can go out until it is answered."""
    kills_kernels: bool = False
    """Whether the client's exit kills the kernels before the host can save them."""
