"""The caller's handle on a cell that a session has accepted."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from typing import Self

from hermes_host.cells.cell import Cell
from hermes_host.cells.events import End, Event, EventQueue
from hermes_host.cells.request import CellRequest, new_cell_id
from hermes_host.cells.result import CellResult
from hermes_host.errors import SessionError
from hermes_host.tasks import first_of

SPILL_PLACE = "stdout_spill_path"
"""The field of the result that the marker in cut output points to."""


class CellHandle:
    """A cell that was queued with `Session.submit`. Use it to wait for, watch or stop the cell.

    The cell runs whether or not anyone waits for it. If the handle is used in `async with`, leaving
    the block stops the cell.
    """

    def __init__(
        self, request: CellRequest, so_far: Callable[["CellHandle"], Awaitable[CellResult]]
    ) -> None:
        self.id = new_cell_id()
        self.request = request
        self.queue = EventQueue()
        self.cell: Cell | None = None
        """The cell itself, once it has left the queue."""
        self.task: asyncio.Task[CellResult]
        self.is_stopped = False
        self.is_abandoned = False
        self.has_yielded = False
        """Whether `wait` has returned a result with the status `running`."""
        self.is_heard = False
        """Whether the final result has reached the caller."""
        self._so_far = so_far

    @property
    def state(self) -> str:
        """The cell's state: `queued`, `preparing`, `running`, `stopping` or `ended`."""
        return self.cell.state if self.cell else "queued"

    def events(self) -> AsyncGenerator[Event, None]:
        """Yield the cell's events from now on. The last is an `End` with the result.

        A slow reader slows the cell down, until it stops reading and closes the generator. Raises
        SessionError if the events already have a reader.
        """
        if self.queue.is_open:
            raise SessionError("The cell's events have a reader already.")
        self.queue.open()
        return self._read()

    async def result(self) -> CellResult:
        """Wait for the cell to end, and return its result. Cancelling this does not stop it."""
        result = await asyncio.shield(self.task)
        self.is_heard = True
        return result

    async def wait(self, yield_after: float | None = None) -> CellResult:
        """Like `result`, but leave out the output that an earlier `wait` returned.

        If the cell has not ended after `yield_after` seconds, return its output so far, with the
        status `running`.
        """
        if yield_after is not None:
            if type(yield_after) not in (int, float) or not yield_after >= 0:
                raise SessionError("yield_after must be a number of seconds, 0 or more.")
            if not await first_of(self.task, timeout=yield_after):
                self.has_yielded = True
                return await self._so_far(self)
        result = await self.result()
        assert self.cell is not None
        rest = self.cell.output.take_unread(result.stdout_spill_path and SPILL_PLACE)
        return replace(result, output=rest.text)

    def stop(self) -> None:
        """Stop the cell, whose status becomes `interrupted`. A queued cell never runs."""
        self.is_stopped = True
        if self.cell is not None:
            self.cell.interrupt()

    def abandon(self) -> None:
        """Stop the cell because its caller has gone, and so will not read the result."""
        self.is_abandoned = True
        self.stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.abandon()
        self.queue.close()

    async def _read(self) -> AsyncGenerator[Event, None]:
        try:
            while True:
                event = await self.queue.get()
                if event is None or isinstance(event, End):
                    break
                yield event
        finally:
            self.queue.close()
        yield End(await self.result())
