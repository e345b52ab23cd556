"""Cells that outlast the request that started them. Later requests wait for them, or stop them."""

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
# A question that only the inbox has goes unseen until the model speaks of it.
_UNSEEN_QUESTION_SECONDS = 10.0
_AFTER_AN_ANSWER_SECONDS = 2.0
# Long enough for three interrupts and a kill.
_STOP_SECONDS = 10.0


def _future() -> asyncio.Future[None]:
    return asyncio.get_running_loop().create_future()


@dataclass(eq=False)
class _Visit:
    """One request that waits for a cell."""

    requester: Requester
    deadline: float
    cancelled: asyncio.Future[None] = field(default_factory=_future)
    is_between_requests: bool = False


class _Parked:
    def __init__(
        self,
        session: Session,
        key: str | None,
        wanted: CellRequest,
        seconds: float,
    ) -> None:
        self.key, self.yield_after = key, seconds
        self._can_ask = wanted.approve is not None
        self.is_mentioned = False
        self._visits: list[_Visit] = []
        self._changed = _future()
        approve = self._ask if self._can_ask else session.context.approve or self._ask
        self.handle = session.accept(replace(wanted, approve=approve))

    async def attend(self, requester: Requester, seconds: float) -> CellResult:
        handle, visit = self.handle, _Visit(requester, time.monotonic() + seconds)
        relay = requester.on_event and not handle.queue.is_open and _relay(handle, requester)
        ended: asyncio.Future[Any] = relay or handle.task
        self._visits.append(visit)
        self._tell_of_change()
        try:
            while not ended.done():
                left = math.inf if visit.is_between_requests else visit.deadline - time.monotonic()
                if left <= 0:
                    break
                await first_of(ended, self._changed, timeout=None if left == math.inf else left)
        except asyncio.CancelledError:
            visit.cancelled.set_result(None)
            raise
        finally:
            self._visits.remove(visit)
            if relay:
                relay.cancel()
                handle.queue.close()
        return replace(await handle.wait(None if handle.task.done() else 0), session=self.key)

    async def _ask(self, request: ApprovalRequest) -> Any:
        """Puts the question to a request that is waiting, or else to the next that comes."""
        while True:
            while not self._visits:
                if not self._can_ask:
                    raise NobodyToAsk
                await first_of(self._changed)
            visit = self._visits[-1]
            try:
                if visit.requester.approve is None:
                    raise NobodyToAsk
                visit.is_between_requests = visit.requester.asks_between_requests
                answer = await unless(visit.cancelled, invoke(visit.requester.approve, request))
            except Unanswered:
                visit.deadline = min(visit.deadline, time.monotonic() + _UNSEEN_QUESTION_SECONDS)
                raise
            finally:
                if visit.is_between_requests:
                    visit.is_between_requests = False
                    soon = time.monotonic() + _AFTER_AN_ANSWER_SECONDS
                    visit.deadline = max(visit.deadline, soon)
                self._tell_of_change()
            if not visit.cancelled.done():
                return answer

    def _tell_of_change(self) -> None:
        changed, self._changed = self._changed, _future()
        changed.set_result(None)


class ParkedCells:
    def __init__(self) -> None:
        self._cells: dict[str, _Parked] = {}

    async def run(
        self, session: Session, key: str | None, wanted: CellRequest, requester: Requester
    ) -> CellResult:
        """Cancelling this stops the cell, whose id the requester has not been given."""
        assert requester.yield_after is not None
        parked = _Parked(session, key, wanted, requester.yield_after)
        self._cells[parked.handle.id] = parked
        try:
            return await self._attend(parked, requester, requester.yield_after)
        finally:
            if not parked.handle.has_yielded:
                parked.handle.abandon()
                self._cells.pop(parked.handle.id, None)

    async def wait(self, id: str, requester: Requester) -> CellResult:
        """Cancelling this leaves the cell running."""
        parked, seconds = self._find(id), requester.yield_after
        return await self._attend(
            parked, requester, parked.yield_after if seconds is None else seconds
        )

    async def stop(self, id: str, requester: Requester) -> CellResult:
        (parked := self._find(id)).handle.stop()
        seconds = 0 if parked.handle.state == "queued" else _STOP_SECONDS
        return await self._attend(parked, requester, seconds)

    def _find(self, id: str) -> _Parked:
        if (parked := self._cells.get(id.strip())) is None:
            running = ", ".join(key for key, p in self._cells.items() if not p.handle.task.done())
            raise NotFound(
                "No cell with that id is parked here. If it ended long ago or under an earlier "
                f"host, the history has its result. Running now: {running or 'none'}."
            )
        return parked

    async def _attend(self, parked: _Parked, requester: Requester, seconds: float) -> CellResult:
        result, id = await parked.attend(requester, seconds), parked.handle.id
        ended = [each for each in self._cells.values() if each.handle.task.done()]
        for each in ended[:-MAX_ENDED_CELLS]:
            del self._cells[each.handle.id]
        parked.is_mentioned |= result.status != "running"
        if result.status == "running":
            how = f'Send wait="{id}" to go on waiting, or stop="{id}". Do not send the code again.'
            return replace(result, hint=" ".join(filter(None, [result.hint, how])))
        warnings = [result.warning]
        for each in ended:
            if each.key == parked.key and each.handle.has_yielded and not each.is_mentioned:
                each.is_mentioned = True
                warnings.append(_ended_unread(each.handle))
        return replace(result, warning="\n".join(filter(None, warnings)) or None)


def _ended_unread(handle: CellHandle) -> str:
    how = "error" if handle.task.exception() else handle.task.result().status
    return f'An earlier cell has ended with the status {how}. wait="{handle.id}" gives its result.'


def _relay(handle: CellHandle, requester: Requester) -> asyncio.Task[None]:
    events, tell = handle.events(), requester.on_event
    assert tell is not None

    async def relay() -> None:
        async with aclosing(events):
            while not isinstance(event := await anext(events), End):
                await tell(as_json(event))

    return asyncio.create_task(relay())
