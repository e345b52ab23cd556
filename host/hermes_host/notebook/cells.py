"""A notebook's cells: one for each execute request, and one that widgets' callbacks share."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from hermes_host.cells.cell import Cell
from hermes_host.cells.checks import CellChecks
from hermes_host.cells.context import NewWarnings
from hermes_host.cells.events import Emit, Event
from hermes_host.cells.lifecycle import close_cell, open_cell, run_cell
from hermes_host.cells.outcome import STOPPED_EARLY, CellOutcome, items_of
from hermes_host.cells.request import CellRequest, Origin
from hermes_host.cells.result import Log, writes_in_words
from hermes_host.cells.router import RequestRouter
from hermes_host.notebook.connection import EXIT_SECONDS, NotebookConnection, NotebookSupervisor
from hermes_host.notebook.events import show
from hermes_host.notebook.prompts import Prompts
from hermes_host.notebook.request import Request
from hermes_host.notebook.sockets import Message
from hermes_host.policy.budget import Spending
from hermes_host.storage.artifacts import Artifact
from hermes_host.tools.approvals.requests import ApprovalRequest, Unanswered

_INSTALL = "`hermes-kernel install "
_cell_request = partial(
    CellRequest, origin=Origin("notebook"), interrupt_kills=False, is_for_a_person=True
)


class NotebookCells:
    """Runs a notebook's requests as cells, each with its ticket, budget and history record."""

    def __init__(
        self,
        router: RequestRouter,
        supervisor: NotebookSupervisor,
        prompts: Prompts,
        spec_name: str | None,
    ) -> None:
        """`spec_name` is the kernelspec's name, for hints that say how to install it again."""
        self.running: dict[Request, Cell] = {}
        self._router = router
        self._supervisor = supervisor
        self._prompts = prompts
        self._install = f"{_INSTALL}--name {spec_name} " if spec_name else _INSTALL
        self._checks = CellChecks(router.context)
        self._warnings = NewWarnings()
        self._callbacks: Cell | None = None
        """The callbacks' cell. It stays open for the timers and tasks that a callback starts."""
        self._callbacks_spending = Spending()
        """What callbacks have spent. Only the next cell resets it; an interrupt does not."""
        self._latest_callback: Request

    async def run(
        self, kernel: NotebookConnection, request: Request, on_forward: Callable[[], None]
    ) -> Message:
        """Run an execute request, and return the content of its reply.

        `on_forward` is called once the code has been sent to the kernel.
        """
        router = self._router
        code = request.content["code"]
        router.context.catalog.prepare_for_cell(code)
        self.end_callbacks()
        # Some frontends send empty or hidden cells of their own.
        is_typed_by_person = code.strip() and not request.is_hidden
        wanted = _cell_request(
            code,
            approve=partial(self._prompts.approve, request),
            recorded="at_start" if is_typed_by_person else "at_first_call",
        )
        cell = self.running[request] = open_cell(router, wanted, partial(_show, request))
        outcome = CellOutcome("interrupted", -1, "The notebook was shut down.")
        try:
            self._show_warnings(request)
            outcome = await self._outcome(kernel, request, cell, on_forward)
        finally:
            del self.running[request]
            if not request.is_hidden:
                router.tables.remember(cell)
            result = close_cell(router, cell, outcome)
        reply = _reply(request, cell, outcome)
        if result.hint and not request.is_hidden:
            hint = f"Hint: {result.hint.replace(_INSTALL, self._install)}"
            request.write("stderr", f"{hint}\n")
            if outcome.error:  # nbclient and papermill report the reply's traceback.
                reply["traceback"] = [*items_of(reply, "traceback"), hint]
        if result.status != "success" and result.writes_sent:
            cell.warn(writes_in_words(result.writes_sent))
        self._show_warnings(request, *cell.warnings)
        return reply

    async def run_callback(self, kernel: NotebookConnection, request: Request) -> None:
        """Forward a widget's message to the kernel, in the cell that callbacks share."""
        self._latest_callback = request
        if self._callbacks is None or not self._callbacks.ticket.live:
            self._callbacks = self._open_callbacks()
        cell = self.running[request] = self._callbacks
        try:
            await run_cell(self._router, cell, kernel, partial(kernel.forward, request))
        finally:
            del self.running[request]
            if cell is self._callbacks and not cell.ticket.live:
                self._callbacks = None
            self._close_if_unused(cell)

    def end_callbacks(self) -> None:
        """Give later callbacks a new cell and budget. A running callback keeps the old ones."""
        cell, self._callbacks = self._callbacks, None
        self._callbacks_spending = Spending()
        if cell is not None:
            if cell.calls:
                self._router.tables.remember(cell, "Widgets' callbacks")
            self._close_if_unused(cell)

    def interrupt(self) -> None:
        for cell in set(self.running.values()):
            cell.interrupt()

    async def _outcome(
        self,
        kernel: NotebookConnection,
        request: Request,
        cell: Cell,
        on_forward: Callable[[], None],
    ) -> CellOutcome:
        self._checks.follow(kernel.namespace)
        if refusal := await self._checks.check(cell, kernel.namespace):
            return refusal
        if request.interrupted.is_set():
            return STOPPED_EARLY
        asyncio.get_running_loop().call_soon(on_forward)
        outcome = await run_cell(self._router, cell, kernel, partial(kernel.forward, request))
        kernel.cancel_inputs(cell.ticket.token)
        if outcome.reply is None:
            # This reply reports the lost variables, so the next cell need not warn of them.
            kernel.execution_count = 0
        elif {"source": "ask_exit", "keepkernel": False} in items_of(outcome.reply, "payload"):
            # Stop the kernel now, so that it does not exit in the middle of the next cell.
            await kernel.stop(EXIT_SECONDS)
        await self._checks.protected_files.after_cell(cell, kernel.confinement)
        return self._checks.review(outcome, cell, kernel)

    def _open_callbacks(self) -> Cell:
        wanted = _cell_request(
            "",
            label="widgets' callbacks",
            approve=_cannot_ask,
            spending=self._callbacks_spending,
            is_checked=False,
            has_clock=False,
            ends_with_reply=False,
            recorded="at_first_call",  # Most messages from widgets only move a slider.
        )
        return open_cell(self._router, wanted, lambda event: _show(self._latest_callback, event))

    def _close_if_unused(self, cell: Cell) -> None:
        if cell is not self._callbacks and cell not in self.running.values():
            close_cell(self._router, cell, CellOutcome("success", 0))

    def _show_warnings(self, request: Request, *warnings: str) -> None:
        if request.is_hidden:
            return
        supervisor = self._supervisor
        fresh = self._warnings.fresh([*supervisor.warnings, *self._router.context.warnings()])
        late_output = self._router.take_late_output()
        for warning in filter(None, [*supervisor.pending_warnings, late_output, *fresh, *warnings]):
            request.write("stderr", f"Warning: {warning}\n")
        supervisor.pending_warnings = []


def _show(request: Request, event: Event) -> None:
    """Show what only the host has. The kernel's output and displays were forwarded already."""
    if isinstance(event, Log | Emit | Artifact):
        show(request, event)


def _reply(request: Request, cell: Cell, outcome: CellOutcome) -> Message:
    """Return the kernel's reply, or make one for a failure that only the host knows of."""
    if outcome.reply is None:
        names = {"check": "CheckFailed", "not_started": "KeyboardInterrupt"}
        return request.fail(names.get(outcome.error_kind or "", "KernelDied"), outcome.error or "")
    reply = {key: value for key, value in outcome.reply.items() if not key.startswith("hermes_")}
    if outcome.status == "timeout":
        why = f"The cell timed out after {cell.timeout:g} s (code_execution.notebook.timeout)."
        reply |= request.fail("TimeoutError", why)
    return reply


async def _cannot_ask(_: ApprovalRequest) -> NoReturn:
    raise Unanswered("Jupyter cannot ask during a widget's callback. Make the call in a cell")
