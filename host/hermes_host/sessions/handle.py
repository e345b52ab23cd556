"""A cell that a session has accepted, from the side of whoever asked for it."""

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


class CellHandle:
    """The cell runs whether or not anyone waits for it. Leaving an `async with` stops it."""

    def __init__(
        self, request: CellRequest, so_far: Callable[["CellHandle"], Awaitable[CellResult]]
    ) -> None:
        self.id = new_cell_id()
        self.request = request
        self.queue = EventQueue()
        self.cell: Cell | None = None
        """Set when its turn comes."""
        self.task: asyncio.Task[CellResult]
        self.is_stopped = False
        self.is_abandoned = False
        self.has_yielded = False
        self.is_heard = False
        """Whether its result has reached whoever asked."""
        self._so_far = so_far

    @property
    def state(self) -> str:
        """`queued`, `preparing`, `running`, `stopping` or `ended`."""
        return self.cell.state if self.cell else "queued"

    def events(self) -> AsyncGenerator[Event, None]:
        """Those from now on, and last an `End`. A slow reader slows the cell, until it leaves."""
        if self.queue.is_open:
            raise SessionError("The cell's events have a reader already.")
        self.queue.open()
        return self._read()

    async def result(self) -> CellResult:
        """The whole result, once the cell has ended. Cancelling this does not stop the cell."""
        result = await asyncio.shield(self.task)
        self.is_heard = True
        return result

    async def wait(self, yield_after: float | None = None) -> CellResult:
        """Like `result`, but with only the output that no earlier `wait` gave.

        After `yield_after` seconds it gives the output so far, with the status `running`.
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
        """Its status becomes `interrupted`. One that is still queued never runs."""
        self.is_stopped = True
        if self.cell is not None:
            self.cell.interrupt()

    def abandon(self) -> None:
        self.is_abandoned = True
        self.stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.abandon()
        self.queue.close()

    async def _read(self) -> AsyncGenerator[Event, None]:
        try:
            while not isinstance(event := await self.queue.get(), End | None):
                yield event
        finally:
            self.queue.close()
        yield End(await self.result())
