"""Takes one cell of a session through its life, and supplies the kernel for it."""

import asyncio
from dataclasses import replace
from functools import partial

from hermes_host.cells.cell import Cell
from hermes_host.cells.checks import CellChecks
from hermes_host.cells.context import SessionContext
from hermes_host.cells.events import EventQueue
from hermes_host.cells.installs import install_through_the_gate
from hermes_host.cells.lifecycle import close_cell, open_cell, run_cell
from hermes_host.cells.outcome import STOPPED_EARLY, CellOutcome, not_started
from hermes_host.cells.request import Owner
from hermes_host.cells.result import CellResult
from hermes_host.cells.router import RequestRouter
from hermes_host.errors import HostError, LaunchError
from hermes_host.kernels import transfer
from hermes_host.kernels.connection import KernelConnection
from hermes_host.kernels.namespace import Namespace
from hermes_host.kernels.slots import Slots
from hermes_host.launchers.base import KernelOptions
from hermes_host.sessions.checkpoint import Checkpoint
from hermes_host.sessions.handle import CellHandle
from hermes_host.sessions.report import ResultBuilder
from hermes_host.sessions.supervisor import KernelSupervisor
from hermes_host.storage.names import NameLock
from hermes_host.tasks import unless
from hermes_kernel.text import clean


class Runner:
    """Runs a session's cells one at a time: gets a kernel, checks, executes and reports."""

    def __init__(
        self,
        context: SessionContext,
        owner: Owner,
        options: KernelOptions,
        slots: Slots,
        lock: NameLock | None,
        *,
        is_run: bool,
    ) -> None:
        """A named session has a `lock`. `is_run` marks the temporary session of a one-shot run."""
        self.context, self.owner, self.options, self.is_run = context, owner, options, is_run
        self._router = router = RequestRouter(context, owner, options)
        checkpoint = Checkpoint(context, lock)
        self.supervisor = KernelSupervisor(context, slots, router, options, checkpoint)
        self._slots = slots
        self._checks = CellChecks(context)
        self._sandbox_policy = context.sandbox_policy()
        self._results = ResultBuilder(router, self.supervisor, is_run=is_run)

    async def run(self, handle: CellHandle) -> CellResult:
        request = replace(handle.request, has_next_cell=False) if self.is_run else handle.request
        cell = handle.cell = open_cell(self._router, request, handle.queue.put, handle.id)
        if (request.timeout or 0) > cell.timeout:
            cell.warn(f"The timeout was lowered to {cell.timeout:g} s (code_execution.timeout).")
        if handle.is_stopped:
            cell.interrupt()
        try:
            kernel, outcome = await self._outcome(cell, handle.queue)
            if outcome.error_kind not in ("not_started", "check") and not self.is_run:
                await self.supervisor.save_checkpoint(cell.request.may_be_killed)
            return await self._results.close(handle, kernel, outcome)
        finally:
            # Free the inputs, because the caller may keep the handle long after the cell.
            if request.inputs is not None:
                handle.request = replace(request, inputs=None)
            if cell.state != "ended":
                close_cell(self._router, cell, CellOutcome("error", -1, "The host failed."))

    async def close(self, *, save: bool) -> None:
        await asyncio.gather(self.supervisor.close(save=save), self.context.close())
        self._results.spills.close()

    async def _outcome(
        self, cell: Cell, queue: EventQueue
    ) -> tuple[KernelConnection | None, CellOutcome]:
        try:
            kernel, refusal = await self._prepare(cell)
        except LaunchError as error:
            return None, not_started(clean(str(error)))
        if cell.stop_asked.done():
            return None, STOPPED_EARLY
        if refusal is not None:
            return kernel, refusal
        assert kernel is not None
        self.supervisor.before_cell(cell.request.may_be_killed)
        if cell.request.inputs is not None:
            try:
                await unless(cell.stop_asked, transfer.give(kernel, cell.request.inputs))
            except HostError as error:
                return kernel, not_started(clean(f"The inputs were not set: {error}."))
            if cell.stop_asked.done():
                return None, STOPPED_EARLY
        return kernel, await self._execute(kernel, cell, queue)

    async def _prepare(self, cell: Cell) -> tuple[KernelConnection | None, CellOutcome | None]:
        """Return the kernel, and an outcome if the check refuses the cell.

        This returns early if the cell is stopped.
        """
        if seconds := self.context.shared.pacer.admit(self.context.identity):
            await unless(cell.stop_asked, asyncio.sleep(seconds))
        self.context.catalog.prepare_for_cell(cell.request.code)
        # A refused cell must not cost the variables, so a reset comes after the check. Otherwise
        # the kernel comes first, so that it starts while the servers do.
        reset = cell.request.reset
        kernel = self.supervisor.kernel if reset else await self._ready_kernel(cell)
        namespace = kernel.namespace if kernel else Namespace()
        namespace = namespace.emptied() if reset else namespace
        if cell.request.inputs is not None:
            namespace = namespace.with_names(cell.request.inputs.names)
        refusal = await self._checks.check(cell, namespace)
        if refusal or not reset or cell.stop_asked.done():
            return kernel, refusal
        await self.supervisor.reset()
        return await self._ready_kernel(cell), None

    async def _ready_kernel(self, cell: Cell) -> KernelConnection | None:
        """Return a kernel with an up-to-date sandbox, or None if the cell is stopped meanwhile."""
        if cell.stop_asked.done():
            return None
        if (policy := self.context.sandbox_policy()) != self._sandbox_policy:
            self._sandbox_policy = policy
            self.supervisor.evict("when its session's policy changed")
        if cell.request.restarts:
            self.supervisor.evict("when the user restarted its kernel")
        if not self.is_run:
            self._slots.give_way(self.supervisor)
        await unless(cell.stop_asked, self.supervisor.replace_outdated_sandbox())
        if cell.stop_asked.done():
            return None
        kernel = self.supervisor.kernel
        if kernel is None or not kernel.is_alive:
            install_gate = partial(install_through_the_gate, self.context, cell)
            starting = self.supervisor.ready_kernel(cell.timeout, install_gate)
            kernel = await unless(cell.stop_asked, starting)
            if kernel is None:
                return None
            waited = self.supervisor.waited_for_slot
            if self.is_run and waited:
                # The wait for a slot counts against a run's timeout.
                cell.timeout = max(round(cell.timeout - waited, 3), 0.001)
            await self._results.spills.deliver(kernel, cell.warn)
        self._checks.follow(kernel.namespace)
        return kernel

    async def _execute(
        self, kernel: KernelConnection, cell: Cell, queue: EventQueue
    ) -> CellOutcome:
        request, checkpoint = cell.request, self.supervisor.checkpoint
        queue.throttle = lambda behind: kernel.pause() if behind else kernel.resume()
        try:
            outcome = await run_cell(
                self._router,
                cell,
                kernel,
                lambda tags: kernel.execute(request.code, tags, request.program),
                is_saved=checkpoint.is_saved,
            )
        finally:
            queue.throttle = None
            if queue.is_behind:
                kernel.resume()
        if outcome.reply is not None and not kernel.is_alive:
            # The kernel died after it replied, so the result will not say that the cell was undone.
            # The variables from before the cell must therefore not come back.
            checkpoint.discard()
        self._router.tables.remember(cell)
        await self._checks.protected_files.after_cell(cell, kernel.confinement)
        return self._checks.review(outcome, cell, kernel)
