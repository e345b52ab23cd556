"""Makes, runs and ends every cell, and builds its result with secrets redacted.

`sessions/` builds the results of a cell that is still running, and of a whole run.

A cell goes through these states in order, and may skip from any of them to `ended`.

    State      What happens                                                            Calls are
    queued     The request is valid, and has an id, which is never the ticket.         refused
    preparing  `open_cell` makes the ticket and the history row, and tells `Start`.    refused
               Then the kernel is made ready and the code is checked.
    running    `run_cell` admits the ticket, sends the code and starts the clock.      gated
               An approval request pauses the clock.
    stopping   The ticket is retired first. Then the kernel is interrupted, and        refused
               killed if need be.
    ended      `close_cell` retires the ticket, drains the output, makes the result,   refused
               ends the row and tells `End`. It runs once.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from hermes_host.cells.cell import Cell, Listener
from hermes_host.cells.events import End, Start
from hermes_host.cells.outcome import CellOutcome, outcome_of
from hermes_host.cells.output import strip_ansi
from hermes_host.cells.request import CellRequest, new_cell_id
from hermes_host.cells.result import CellResult, KernelState
from hermes_host.cells.router import RequestRouter
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.kernels.connection import KernelConnection
from hermes_host.kernels.request import Reply
from hermes_kernel.text import clean

NO_KERNEL = KernelState(reused=False, execution_count=0, state_reset=False, sandbox="none")


class Work(Protocol):
    """Code that runs under a cell's ticket. `KernelRequest` says what each method does."""

    @property
    def reply(self) -> Reply | None: ...

    async def ends_before(self, *others: asyncio.Future[Any]) -> bool: ...

    async def interrupt(self) -> None: ...

    async def stop(self) -> None: ...

    async def cancel_calls(self) -> None: ...

    def close(self) -> None: ...


def open_cell(
    router: RequestRouter,
    request: CellRequest,
    listener: Listener | None = None,
    cell_id: str | None = None,
) -> Cell:
    """Make a cell in the state `preparing`. Call `close_cell` afterwards, whatever happens."""
    context = router.context
    cell = Cell(cell_id or new_cell_id(), request, router.owner, context, listener)
    if request.recorded == "at_start":
        cell.begin_record()
    config = context.catalog.source.last_valid
    context.shared.observers.tell(cell.id, Start(request, router.owner, config, context.redactor))
    return cell


async def run_cell(
    router: RequestRouter,
    cell: Cell,
    kernel: KernelConnection | None,
    send: Callable[[Reply], Work],
    *,
    is_saved: bool = False,
) -> CellOutcome:
    """Run a cell until it replies, is stopped or loses its kernel, and return how it ended.

    `send` starts the code, and takes the metadata that carries the ticket. `is_saved` says whether
    a checkpoint of the variables exists.
    """
    request, stop = cell.request, None
    if cell.state == "preparing":
        cell.state, cell.started_at = "running", time.monotonic()
        router.admit(cell, kernel)
        if request.has_clock:
            cell.clock.start(cell.timeout)
    tool_errors = router.context.settings().tool_errors
    work = send({"hermes_ticket": cell.ticket.token, "hermes_tool_errors": tool_errors})
    try:
        interrupt = cell.next_interrupt
        while not await work.ends_before(cell.stop_asked, interrupt):
            if cell.stop_asked.done():
                stop = cell.stop_asked.result()
                await work.stop()
                break
            interrupt = cell.next_interrupt
            await work.interrupt()
        if work.reply is None:
            cell.retire()
            await work.cancel_calls()
    finally:
        work.close()
        if request.ends_with_reply:
            _end_work(router, cell)
    status = kernel.exited.result() if kernel and not kernel.is_alive else None
    return outcome_of(
        request, work.reply, stop, cell.timeout, exit_status=status, is_saved=is_saved
    )


def close_cell(
    router: RequestRouter,
    cell: Cell,
    outcome: CellOutcome,
    kernel: KernelState = NO_KERNEL,
    rest_is_in: str | None = None,
    **paths: str | None,
) -> CellResult:
    """End a cell, record it, and return its result.

    If the output has to be cut, `rest_is_in` tells the reader where to find all of it. `paths` are
    the spill paths that `result_of` takes.
    """
    assert cell.state != "ended"
    _end_work(router, cell)
    cell.state = "ended"
    result = result_of(cell, outcome, kernel, router.context.redactor, rest_is_in, **paths)
    if result.stdout_spill_path is None:
        cell.output.close()
    if cell.record is not None:
        cell.record.end(result)
    cell.tell(End(result))
    cell.release()
    return result


def _end_work(router: RequestRouter, cell: Cell) -> None:
    """Retire the ticket and finish the output. Later output does not belong to this cell."""
    if cell.stopped_at is None:
        cell.stopped_at = time.monotonic()
        cell.retire()
        cell.clock.stop()
        router.dismiss(cell)
        cell.end_output()


def result_of(
    cell: Cell,
    outcome: CellOutcome,
    kernel: KernelState,
    redactor: Redactor,
    rest_is_in: str | None = None,
    stdout_spill_path: str | None = None,
    emits_spill_path: str | None = None,
) -> CellResult:
    """Turn all that a cell has produced into its result, with secrets redacted."""

    def safe(text: str | None) -> str | None:
        return text and redactor.text(strip_ansi(clean(text)))

    output, deliverables = cell.output.render(rest_is_in), cell.deliverables
    name, message = outcome.exception or ("", "")
    return CellResult(
        status=outcome.status,
        output=output.text,
        exit_code=outcome.exit_code,
        tool_calls_made=cell.ticket.used,
        duration_seconds=round((cell.stopped_at or time.monotonic()) - cell.started_at, 3),
        kernel=kernel,
        result=safe(cell.result),
        error=safe(outcome.error),
        error_kind=outcome.error_kind,
        hint=safe(outcome.hint.text(cell.reader) if outcome.hint else None),
        stdout_truncated=output.is_cut,
        stdout_bytes_total=output.total_bytes,
        stdout_spill_path=stdout_spill_path,
        session=cell.owner.name,
        label=cell.request.label,
        warning=safe("\n".join(cell.warnings) or None),
        calls=tuple(replace(call) if call.outcome == "running" else call for call in cell.calls),
        images=tuple(cell.images),
        logs=tuple(deliverables.logs),
        logs_total=deliverables.logs_total,
        artifacts=tuple(deliverables.artifacts),
        emits_spill_path=emits_spill_path,
        id=cell.id if cell.record else None,
        max_reply_bytes=min(2 * cell.output.cap, cell.request.reply_limit.bytes),
        emits_as_json=tuple(deliverables.emits),
        kernel_errors=tuple(redactor.value(outcome.kernel_errors)),
        exception=outcome.exception and (safe(name) or "", safe(message) or ""),
    )
