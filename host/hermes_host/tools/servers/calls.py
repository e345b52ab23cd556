"""A server's open calls: times them, and finds the cell to which a form of the server belongs."""

import asyncio
from contextvars import ContextVar
from typing import Any, Protocol
from weakref import ref

from hermes_host.tasks import unless
from hermes_host.tools.tool import Result

CANCELLED: Result = {"action": "cancel"}


class Asker(Protocol):
    """Passes a server's forms to whoever answers the approval requests of one call's cell."""

    @property
    def cell(self) -> object:
        """An object that is the same for all calls of one cell."""

    async def ask(self, params: Any) -> Result:
        """Take the parameters of `elicitation/create`, and return its result."""

    def warn(self, why: str) -> None:
        """Tell the cell why a form was cancelled. `why` is a clause."""


class OpenCall:
    """One request that waits for its answer. Its time does not run while a form is open."""

    def __init__(self, asker: Asker, seconds: float) -> None:
        self.asker = asker
        self.timer = asyncio.timeout(seconds)
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._seconds = seconds
        self._open_forms = 0

    def restart_timer(self) -> None:
        if not self.ended.done() and not self.timer.expired():
            deadline = asyncio.get_running_loop().time() + self._seconds
            self.timer.reschedule(None if self._open_forms else deadline)

    def count_forms(self, change: int) -> None:
        self._open_forms += change
        self.restart_timer()


current_call: ContextVar[ref[OpenCall] | None] = ContextVar("hermes_open_call", default=None)
"""The call that this task serves. Over HTTP, the SDK handles a request that comes on a call's own
stream with that call's context variables. The reference is weak because a cancelled timer stays in
the event loop with a copy of those variables, and would keep the call's arguments in memory."""


async def pass_form_on(calls: list[OpenCall], params: Any) -> Result:
    """Answer a form that a server sent as a request of its own, while `calls` were open.

    Such a request names no call. If the calls are of several cells, the form is cancelled, since
    the wrong user might get it.
    """
    reference = current_call.get()
    own = reference() if reference else None
    if own is not None and own in calls:
        calls = [call for call in calls if call.asker.cell is own.asker.cell]
    if not calls:
        return CANCELLED
    if any(call.asker.cell is not calls[0].asker.cell for call in calls):
        for call in calls:
            call.asker.warn("several cells were calling that server, and the form names no call")
        return CANCELLED
    for call in calls:
        call.count_forms(+1)
    try:
        all_ended = asyncio.gather(*(call.ended for call in calls))
        asker = (own if own is not None and own in calls else calls[0]).asker
        return await unless(all_ended, asker.ask(params)) or CANCELLED
    finally:
        for call in calls:
            call.count_forms(-1)
