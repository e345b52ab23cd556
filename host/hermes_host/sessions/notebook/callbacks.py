"""The budget that widgets' callbacks share. Only the next cell refills it."""

from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from hermes_host.policy.budget import Spending
from hermes_host.sessions.cell import Cell
from hermes_host.sessions.desk import Desk
from hermes_host.sessions.events import Event
from hermes_host.sessions.execution import Ending
from hermes_host.sessions.kernel import KernelError
from hermes_host.sessions.notebook import running
from hermes_host.sessions.notebook.events import show
from hermes_host.sessions.notebook.kernel import NotebookKernel
from hermes_host.sessions.notebook.record import Recorder
from hermes_host.sessions.notebook.request import Request
from hermes_host.sessions.services import Services
from hermes_host.tools.approvals import ApprovalRequest, NotApproved
from hermes_host.tools.records import CallRecord


class _CallbackCell(Cell):
    """Most messages from widgets only move a slider. The history hears of those that call tools."""

    def __init__(
        self, services: Services, recorder: Recorder, listener: Callable[[Event], None]
    ) -> None:
        limit = services.settings().max_output_bytes
        super().__init__(limit, services.redactor, listener, _cannot_ask, None)
        self._recorder = recorder

    def begin_call(self, record: CallRecord) -> None:
        if not self._calls:
            self._recorder.begin(self, "", "widgets' callbacks")
        super().begin_call(record)


class Callbacks:
    """The ticket outlasts a callback, for the timers and tasks that it starts."""

    def __init__(self, services: Services, desk: Desk, recorder: Recorder) -> None:
        self.cell: Cell | None = None
        self._services = services
        self._desk = desk
        self._recorder = recorder
        self._spending = Spending()
        """It outlasts a ticket that is ended by an interrupt."""
        self._running: dict[Request, Cell] = {}
        self._latest: Request

    async def run(self, kernel: NotebookKernel, request: Request) -> None:
        self._latest = request
        cell = self._running[request] = self.cell = self.cell or self._open(kernel)
        try:
            with suppress(KernelError):
                await kernel.relay(request, hermes_ticket=cell.ticket.token)
        finally:
            del self._running[request]
            self._close_if_done(cell)

    def refill(self) -> None:
        """Call when a cell starts. A callback that is running keeps what it has."""
        cell, self.cell, self._spending = self.cell, None, Spending()
        if cell is not None:
            self._close_if_done(cell)

    async def interrupt(self, kernel: NotebookKernel) -> None:
        if not (stopping := list(self._running.items())):
            return
        for _, cell in stopping:
            cell.retire()
            if cell is self.cell:
                self.cell = None
        for request, cell in stopping:
            await running.interrupt(kernel, request, cell)

    def _open(self, kernel: NotebookKernel) -> Cell:
        cell = _CallbackCell(self._services, self._recorder, lambda e: show(self._latest, e))
        cell.ticket.spending = self._spending
        self._desk.admit(cell, kernel)
        return cell

    def _close_if_done(self, cell: Cell) -> None:
        if cell is not self.cell and cell not in self._running.values():
            self._desk.dismiss(cell)
            cell.detach()
            self._recorder.end(cell, Ending("success", 0))


async def _cannot_ask(_: ApprovalRequest) -> NoReturn:
    raise NotApproved("Jupyter cannot ask during a widget's callback. Make the call in a cell")
