"""Turns a finished cell into its result, with the news that its session has for the caller."""

from dataclasses import replace

from hermes_host.sessions.cell import Cell
from hermes_host.sessions.desk import Desk
from hermes_host.sessions.execution import Ending
from hermes_host.sessions.keeper import Keeper
from hermes_host.sessions.kernel import Kernel
from hermes_host.sessions.order import Order
from hermes_host.sessions.output import strip_ansi
from hermes_host.sessions.result import CellResult, KernelState
from hermes_host.sessions.services import Services
from hermes_host.sessions.spills import Spills
from hermes_kernel.text import clean


class Reporter:
    def __init__(
        self, session: str | None, services: Services, keeper: Keeper, desk: Desk, spills: Spills
    ) -> None:
        self._session = session
        self._services = services
        self._keeper = keeper
        self._desk = desk
        self._spills = spills
        self._sandbox_notes: list[str] = []
        self._told: set[str] = set()

    async def conclude(
        self, order: Order, cell: Cell, kernel: Kernel | None, ending: Ending, duration: float
    ) -> CellResult:
        spill_path = self._spills.new_path(kernel) if kernel else None
        output = cell.output.render(spill_path)
        if kernel and spill_path and output.is_cut:
            self._spills.add(spill_path, cell.output)
            cell.warn(await self._spills.deliver(kernel))
        if kernel:
            self._sandbox_notes = kernel.confinement.warnings
            if ending.status != "success" and not kernel.is_alive:
                self._keeper.discard(
                    "The previous cell ended its kernel." if order.abandoned else ""
                )
        state_reset = self._keeper.loss is not None
        if not order.abandoned:  # Otherwise nobody hears this result, and the news must keep.
            self._add_news(cell)
        count = kernel.execution_count if kernel else 0
        sandbox = kernel.sandbox if kernel else await self._services.backend()
        reused = count > (0 if ending.error_kind == "check" else 1)
        return CellResult(
            status=ending.status,
            output=output.text,
            exit_code=ending.exit_code,
            tool_calls_made=cell.ticket.used,
            duration_seconds=round(duration, 3),
            kernel=KernelState(reused, count, state_reset, sandbox),
            result=self._safe(cell.result),
            error=self._safe(ending.error),
            error_kind=ending.error_kind,
            hint=self._safe(ending.hint),
            stdout_truncated=output.is_cut,
            stdout_bytes_total=output.total_bytes,
            stdout_spill_path=spill_path if output.is_cut else None,
            session=self._session,
            label=order.label,
            warning=self._safe("\n".join(cell.warnings) or None),
            calls=tuple(map(replace, cell.calls)),
            images=tuple(cell.images),
            max_reply_bytes=2 * cell.output.cap,
            _kernel_errors=tuple(self._services.redactor.value(ending.kernel_errors)),
        )

    def _safe(self, text: str | None) -> str | None:
        return text and self._services.redactor.text(strip_ansi(clean(text)))

    def _add_news(self, cell: Cell) -> None:
        cell.warn(self._keeper.loss)
        self._keeper.loss = None
        cell.warn(self._desk.take_late_output())
        # Each standing note is told once, and again if it goes away and comes back.
        services = self._services
        notes = [*self._sandbox_notes, *services.discovery.notes(), services.workspace()[1]]
        for note in notes:
            cell.warn(None if note in self._told else note)
        self._told = {note for note in notes if note}
