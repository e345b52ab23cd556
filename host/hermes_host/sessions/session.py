"""A session: a queue of cells that share one kernel's variables."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any, Self

from hermes_host.errors import SessionError
from hermes_host.launchers.base import LaunchError, Setup
from hermes_host.sessions.adviser import Adviser
from hermes_host.sessions.cell import Cell
from hermes_host.sessions.desk import Desk
from hermes_host.sessions.events import End, Event
from hermes_host.sessions.execution import Ending, not_started, run_cell
from hermes_host.sessions.feed import Feed
from hermes_host.sessions.keeper import Keeper
from hermes_host.sessions.kernel import Kernel, KernelError
from hermes_host.sessions.order import Order
from hermes_host.sessions.report import Reporter
from hermes_host.sessions.result import CellResult
from hermes_host.sessions.services import Services
from hermes_host.sessions.slots import Slots
from hermes_host.sessions.spills import Spills
from hermes_host.tools.approvals import Approver
from hermes_kernel.text import clean

MAX_QUEUED_CELLS = 256


class Session:
    """Made by `Host.session`. Its kernel starts with the first cell."""

    def __init__(
        self,
        name: str | None,
        services: Services,
        slots: Slots,
        setup: Setup,
        on_close: "Callable[[Session], None]",
    ) -> None:
        self.name = name
        self._services = services
        self._on_close = on_close
        self._desk = Desk(services)
        self._keeper = Keeper(services, slots, self._desk, setup)
        self._adviser = Adviser(services)
        self._spills = Spills()
        self._turn = asyncio.Lock()
        self._orders: dict[asyncio.Task[CellResult], Order] = {}
        self._reporter = Reporter(name, services, self._keeper, self._desk, self._spills)
        self._closing: asyncio.Task[None] | None = None

    async def execute(
        self,
        code: str,
        *,
        timeout: float | None = None,
        reset: bool = False,
        label: str | None = None,
        approve: Approver | None = None,
    ) -> CellResult:
        """Run a cell after those queued before it. Cancelling this stops the cell.

        `timeout` may shorten the configured one; `reset` starts a new kernel first; `approve`
        answers this cell's questions in place of the host's.
        """
        order = Order(code, timeout, reset, label, approve, None)
        try:
            return await asyncio.shield(self._submit(order))
        finally:
            order.abandon()

    async def stream(
        self,
        code: str,
        *,
        timeout: float | None = None,
        reset: bool = False,
        label: str | None = None,
        approve: Approver | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Like `execute`, but yields events as they happen, and last an `End` with the result."""
        feed = Feed()
        order = Order(code, timeout, reset, label, approve, feed)
        self._submit(order)
        try:
            while not isinstance(event := await feed.get(), End):
                yield event
        finally:
            order.abandon()
            feed.close()
        yield event

    async def interrupt(self) -> None:
        """Stop the running cell, if there is one. Its caller gets the status `interrupted`."""
        for order in self._orders.values():
            if order.cell is not None:
                order.cell.stop("interrupted")

    async def _consult(self, kind: str, content: dict[str, Any]) -> dict[str, Any] | None:
        """A completion or the like. None unless there is an idle kernel, and it answers."""
        if (kernel := self._keeper.kernel) is not None and not self._orders:
            with suppress(KernelError):
                return dict(self._services.redactor.value(await kernel.consult(kind, content)))
        return None

    async def close(self) -> None:
        """Stop the cells and the kernel. The variables are lost."""
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _close(self) -> None:
        for order in self._orders.values():
            order.abandon()
        if self._orders:
            await asyncio.wait(self._orders)
        await self._keeper.close()
        self._spills.close()
        self._on_close(self)

    def _submit(self, order: Order) -> asyncio.Task[CellResult]:
        order.validate()
        if self._closing is not None:
            raise SessionError("The session is closed. Get another from host.session().")
        if len(self._orders) >= MAX_QUEUED_CELLS:
            raise SessionError(f"{MAX_QUEUED_CELLS} cells are queued. Wait for some to finish.")
        self._keeper.mark_busy()
        # A task of its own, so that the cell is stopped properly even after its caller has gone.
        task = asyncio.create_task(self._take_turn(order), name="hermes-cell")
        self._orders[task] = order
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[CellResult]) -> None:
        del self._orders[task]
        if not self._orders:
            self._keeper.mark_idle()

    async def _take_turn(self, order: Order) -> CellResult:
        async with self._turn:
            result = await self._run(order)
        if order.feed is not None:
            order.feed.put(End(result))
        return result

    async def _run(self, order: Order) -> CellResult:
        settings = self._services.settings()
        cell = order.cell = Cell(
            settings.max_output_bytes,
            self._services.redactor,
            order.feed.put if order.feed else None,
            order.approve or self._services.approve,
            self.name,
        )
        timeout = min(order.timeout or math.inf, settings.timeout)
        if (order.timeout or 0) > timeout:
            cell.warn(f"The timeout was lowered to {timeout:g} s (code_execution.timeout).")
        started = time.monotonic()
        kernel = None
        try:
            kernel, ending = await self._prepare(order, cell, timeout)
            if kernel and not ending:
                started = time.monotonic()
                ending = await self._execute(kernel, order, cell, timeout)
            ending = ending or not_started("The cell was stopped before it began.", "interrupted")
        except LaunchError as error:
            ending = not_started(clean(str(error)))
        duration = time.monotonic() - started
        cell.detach()
        return await self._reporter.conclude(order, cell, kernel, ending, duration)

    async def _prepare(
        self, order: Order, cell: Cell, timeout: float
    ) -> tuple[Kernel | None, Ending | None]:
        """The kernel, and an ending if the check refuses the cell. Neither if it is stopped."""
        if order.abandoned:
            return None, None
        self._services.catalog.follow_changes()
        # A refused cell must not cost the variables. Otherwise the kernel comes first, so that it
        # starts while the servers do.
        old = self._keeper.kernel if order.reset else None
        if not (kernel := old or await self._ready_kernel(cell, timeout)):
            return None, None
        namespace = kernel.namespace.emptied() if old else kernel.namespace
        refusal = await self._adviser.check(order.code, cell, namespace, timeout)
        if cell.stop_asked.done():
            return None, None
        if refusal or not old:
            return kernel, refusal
        self._keeper.discard("")
        return await self._ready_kernel(cell, timeout), None

    async def _ready_kernel(self, cell: Cell, patience: float) -> Kernel | None:
        """None if the cell is stopped while it waits."""
        starting = asyncio.create_task(self._keeper.ready_kernel(patience))
        cell.stop_asked.add_done_callback(lambda _: starting.cancel())
        await asyncio.wait([starting])
        if starting.cancelled():
            return None
        cell.warn(await self._spills.deliver(kernel := starting.result()))
        self._adviser.follow(kernel.namespace)
        return None if cell.stop_asked.done() else kernel

    async def _execute(self, kernel: Kernel, order: Order, cell: Cell, timeout: float) -> Ending:
        if order.feed is not None:
            order.feed.throttle = lambda behind: kernel.pause() if behind else kernel.resume()
        self._desk.open(cell, kernel)
        try:
            tool_errors = self._services.settings().tool_errors
            ending = await run_cell(kernel, cell, order.code, timeout, tool_errors)
        finally:
            self._desk.close()
            if order.feed is not None:
                order.feed.throttle = None
                kernel.resume()
        return self._adviser.review(ending, cell, kernel)
