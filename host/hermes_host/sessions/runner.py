"""Takes one order of a session from its kernel's start to its result."""

import asyncio
import math
import time
from dataclasses import replace

from hermes_host.checks.namespace import Namespace
from hermes_host.launchers.base import LaunchError, Setup
from hermes_host.policy.config import MIN_OUTPUT_BYTES
from hermes_host.sessions.adviser import Adviser
from hermes_host.sessions.cell import Cell
from hermes_host.sessions.desk import Desk
from hermes_host.sessions.execution import Ending, not_started, run_cell
from hermes_host.sessions.journal import Origin
from hermes_host.sessions.keeper import Keeper
from hermes_host.sessions.kernel import Kernel
from hermes_host.sessions.order import Order
from hermes_host.sessions.report import Reporter
from hermes_host.sessions.result import CellResult
from hermes_host.sessions.services import Services
from hermes_host.sessions.slots import Slots
from hermes_host.sessions.vault import Vault
from hermes_host.workspace.names import NameLock
from hermes_kernel.text import clean


class Runner:
    def __init__(
        self,
        session_id: str,
        *,
        services: Services,
        slots: Slots,
        setup: Setup,
        lock: NameLock | None,
        is_run: bool,
    ) -> None:
        """A session with a name has a `lock`. One that `is_run` ends with its run."""
        self.services = services
        self.setup = setup
        self._id = session_id
        self._name = session_id if lock else None
        self._is_run = is_run
        self._desk = Desk(services, setup)
        self.keeper = Keeper(services, slots, self._desk, setup, Vault(services, lock))
        self._adviser = Adviser(services)
        self._reporter = Reporter(self._name, services, self.keeper, self._desk, is_run=is_run)

    async def run(self, order: Order) -> CellResult:
        cell = order.cell = open_cell(self.services, order, self._id, self._name)
        limit = self.services.settings().timeout
        timeout = min(order.timeout or math.inf, limit)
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
        if self._is_run and ending.status in ("timeout", "interrupted"):
            ending = replace(ending, hint=None)  # It would speak of variables and a next cell.
        if ending.error_kind not in ("not_started", "check") and not self._is_run:
            await self.keeper.checkpoint()
        return await self._reporter.conclude(order, cell, kernel, ending, duration)

    async def close(self, *, save: bool) -> None:
        await self.keeper.close(save=save)
        self._reporter.spills.close()

    async def _prepare(
        self, order: Order, cell: Cell, timeout: float
    ) -> tuple[Kernel | None, Ending | None]:
        """The kernel, and an ending if the check refuses the cell. Neither if it is stopped."""
        if order.abandoned:
            return None, None
        self.services.catalog.follow_changes()
        # A refused cell must not cost the variables, so a reset comes after the check. Otherwise
        # the kernel comes first, so that it starts while the servers do.
        kernel = self.keeper.kernel if order.reset else await self._ready_kernel(cell, timeout)
        namespace = kernel.namespace if kernel else Namespace()
        refusal = None
        if order.can_be_checked and not cell.stop_asked.done():
            namespace = namespace.emptied() if order.reset else namespace
            refusal = await self._adviser.check(order.code, cell, namespace, timeout)
        if cell.stop_asked.done():
            return None, None
        if refusal or not order.reset:
            return kernel, refusal
        await self.keeper.reset()
        return await self._ready_kernel(cell, timeout), None

    async def _ready_kernel(self, cell: Cell, patience: float) -> Kernel | None:
        """None if the cell is stopped while it waits."""
        if (kernel := self.keeper.kernel) is None or not kernel.is_alive:
            starting = asyncio.create_task(self.keeper.ready_kernel(patience))
            cell.stop_asked.add_done_callback(lambda _: starting.cancel())
            await asyncio.wait([starting])
            if starting.cancelled():
                return None
            await self._reporter.spills.deliver(kernel := starting.result(), cell.warn)
        self._adviser.follow(kernel.namespace)
        return None if cell.stop_asked.done() else kernel

    async def _execute(self, kernel: Kernel, order: Order, cell: Cell, timeout: float) -> Ending:
        if order.feed is not None:
            order.feed.throttle = lambda behind: kernel.pause() if behind else kernel.resume()
        self.keeper.before_cell()
        self._desk.open(cell, kernel)
        try:
            tool_errors = self.services.settings().tool_errors
            reply = kernel.execute(order.code, cell.ticket.token, tool_errors, order.program)
            is_saved = self.keeper.vault.is_full
            ending = await run_cell(kernel, cell, reply, timeout, is_saved=is_saved)
            if not reply.cancelled() and not kernel.is_alive:
                # Its result will not say that it is undone, so the older checkpoint cannot stand.
                self.keeper.vault.empty()
        finally:
            self._desk.close()
            if order.feed is not None:
                order.feed.throttle = None
                kernel.resume()
        return self._adviser.review(ending, cell, kernel)


def open_cell(services: Services, order: Order, session_id: str, name: str | None) -> Cell:
    """A cell with a new ticket, and its record in the history begun."""
    config = services.catalog.usable_config()
    cell = Cell(
        max(config.code_execution.max_output_bytes // order.share, MIN_OUTPUT_BYTES),
        services.redactor,
        order.feed.put if order.feed else None,
        order.approve or services.approve,
        name,
    )
    cell.ticket.spending = order.spending
    cell.page = services.journal.begin(
        config,
        order.code,
        origin=order.origin or Origin(),
        session=session_id,
        folder=services.workspace()[0],
        label=order.label,
        language=order.language,
    )
    return cell
