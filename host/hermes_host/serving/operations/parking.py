"""Keeps cells that outlast the request that started them, for later requests to wait or stop.

Clients limit how long a request may take. After `yield_after` seconds the request is answered with
the status `running`, and the cell is parked: it runs on under its id. Its events and approval
requests go to whichever request is waiting for it.
"""

import asyncio
import math
import time
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from hermes_host.cells.events import End
from hermes_host.cells.request import CellRequest
from hermes_host.cells.result import CellResult
from hermes_host.errors import NotFound
from hermes_host.serving.operations.events import as_json
from hermes_host.serving.operations.requester import Requester
from hermes_host.sessions.handle import CellHandle
from hermes_host.sessions.session import Session
from hermes_host.tasks import first_of, invoke, unless
from hermes_host.tools.approvals.requests import ApprovalRequest, NobodyToAsk, Unanswered

MAX_ENDED_CELLS = 32
# An approval request that is only in the inbox goes unseen until the model mentions it, so the
# model gets its reply after this long at most.
_INBOX_ONLY_SECONDS = 10.0
# The request that brings the user's answer waits at least this long for the cell to end.
_AFTER_AN_ANSWER_SECONDS = 2.0
# Stopping a cell waits this long, which is enough for three interrupts and a kill.
_STOP_SECONDS = 10.0


def _future() -> asyncio.Future[None]:
    return asyncio.get_running_loop().create_future()


@dataclass(eq=False)
class _Waiter:
    """One request that waits for a cell."""

    requester: Requester
    deadline: float
    cancelled: asyncio.Future[None] = field(default_factory=_future)
    is_between_requests: bool = False


class _ParkedCell:
    """One cell, and the requests that are waiting for it."""

    def __init__(
        self,
        session: Session,
        key: str | None,
        wanted: CellRequest,
        seconds: float,
    ) -> None:
        self.key, self.yield_after = key, seconds
        self._can_ask = wanted.approve is not None
        self.is_end_reported = False
        self._waiters: list[_Waiter] = []
        self._changed = _future()
        approve = self._ask if self._can_ask else session.context.approve or self._ask
        self.handle = session.accept(replace(wanted, approve=approve))

    async def wait(self, requester: Requester, seconds: float) -> CellResult:
        """Wait up to `seconds` for the cell to end, and return its result so far."""
        handle = self.handle
        waiter = _Waiter(requester, time.monotonic() + seconds)
        relay = None
        if requester.on_event and not handle.queue.is_open:
            relay = _relay(handle, requester)
        ended: asyncio.Future[Any] = relay or handle.task
        self._waiters.append(waiter)
        self._notify_change()
        try:
            while not ended.done():
                left = (
                    math.inf if waiter.is_between_requests else waiter.deadline - time.monotonic()
                )
                if left <= 0:
                    break
                await first_of(ended, self._changed, timeout=None if left == math.inf else left)
        except asyncio.CancelledError:
            waiter.cancelled.set_result(None)
            raise
        finally:
            self._waiters.remove(waiter)
            if relay:
                relay.cancel()
                handle.queue.close()
        return replace(await handle.wait(None if handle.task.done() else 0), session=self.key)

    async def _ask(self, request: ApprovalRequest) -> Any:
        """Ask for approval through the latest waiting request, or else the next that comes."""
        while True:
            while not self._waiters:
                if not self._can_ask:
                    raise NobodyToAsk
                await first_of(self._changed)
            waiter = self._waiters[-1]
            try:
                if waiter.requester.approve is None:
                    raise NobodyToAsk
                waiter.is_between_requests = waiter.requester.asks_between_requests
                answer = await unless(waiter.cancelled, invoke(waiter.requester.approve, request))
            except Unanswered:
                waiter.deadline = min(waiter.deadline, time.monotonic() + _INBOX_ONLY_SECONDS)
                raise
            finally:
                if waiter.is_between_requests:
                    waiter.is_between_requests = False
                    soon = time.monotonic() + _AFTER_AN_ANSWER_SECONDS
                    waiter.deadline = max(waiter.deadline, soon)
                self._notify_change()
            if not waiter.cancelled.done():
                return answer

    def _notify_change(self) -> None:
        changed, self._changed = self._changed, _future()
        changed.set_result(None)


class ParkedCells:
    """The running and recently ended cells of one caller, by id."""

    def __init__(self) -> None:
        self._cells: dict[str, _ParkedCell] = {}

    async def run(
        self, session: Session, key: str | None, wanted: CellRequest, requester: Requester
    ) -> CellResult:
        """Start a cell, and wait until it ends or is parked.

        Cancelling this stops the cell, because the requester has not been given its id.
        """
        assert requester.yield_after is not None
        parked = _ParkedCell(session, key, wanted, requester.yield_after)
        self._cells[parked.handle.id] = parked
        try:
            return await self._wait_and_report(parked, requester, requester.yield_after)
        finally:
            if not parked.handle.has_yielded:
                parked.handle.abandon()
                self._cells.pop(parked.handle.id, None)

    async def wait(self, id: str, requester: Requester) -> CellResult:
        """Wait for a parked cell again. Cancelling this leaves the cell running."""
        parked = self._find(id)
        seconds = requester.yield_after
        return await self._wait_and_report(
            parked, requester, parked.yield_after if seconds is None else seconds
        )

    async def stop(self, id: str, requester: Requester) -> CellResult:
        parked = self._find(id)
        parked.handle.stop()
        seconds = 0 if parked.handle.state == "queued" else _STOP_SECONDS
        return await self._wait_and_report(parked, requester, seconds)

    def _find(self, id: str) -> _ParkedCell:
        if (parked := self._cells.get(id.strip())) is None:
            running = ", ".join(key for key, p in self._cells.items() if not p.handle.task.done())
            raise NotFound(
                "No cell with that id is parked here. If it ended long ago or under an earlier "
                f"host, the history has its result. Running now: {running or 'none'}."
            )
        return parked

    async def _wait_and_report(
        self, parked: _ParkedCell, requester: Requester, seconds: float
    ) -> CellResult:
        """Wait, then add how to go on waiting, or warn of cells whose results are unread."""
        result = await parked.wait(requester, seconds)
        id = parked.handle.id
        ended = [each for each in self._cells.values() if each.handle.task.done()]
        for each in ended[:-MAX_ENDED_CELLS]:
            del self._cells[each.handle.id]
        parked.is_end_reported |= result.status != "running"
        if result.status == "running":
            how = f'Send wait="{id}" to go on waiting, or stop="{id}". Do not send the code again.'
            return replace(result, hint=" ".join(filter(None, [result.hint, how])))
        warnings = [result.warning]
        for each in ended:
            if each.key == parked.key and each.handle.has_yielded and not each.is_end_reported:
                each.is_end_reported = True
                warnings.append(_unread_result_warning(each.handle))
        return replace(result, warning="\n".join(filter(None, warnings)) or None)


def _unread_result_warning(handle: CellHandle) -> str:
    how = "error" if handle.task.exception() else handle.task.result().status
    return f'An earlier cell has ended with the status {how}. wait="{handle.id}" gives its result.'


def _relay(handle: CellHandle, requester: Requester) -> asyncio.Task[None]:
    """Start a task that sends the cell's events to the requester until the cell ends."""
    events, on_event = handle.events(), requester.on_event
    assert on_event is not None

    async def relay() -> None:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, End):
                    break
                await on_event(as_json(event))

    return asyncio.create_task(relay())
