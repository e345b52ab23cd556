"""The reply for a cell that has not ended: its output so far, and what it waits for."""

import shlex
import time
from dataclasses import replace

from hermes_host.cells.context import HostContext
from hermes_host.cells.outcome import STOPPED_EARLY
from hermes_host.cells.result import CellResult, KernelState
from hermes_host.config.models import Config
from hermes_host.kernels.connection import KernelConnection
from hermes_host.sessions.handle import SPILL_PLACE, CellHandle
from hermes_host.tools.approvals.pending import PendingApproval


async def interim_result(
    handle: CellHandle, first: CellHandle | None, kernel: KernelConnection | None, host: HostContext
) -> CellResult:
    """`first` is the cell whose turn it is."""
    sandbox = kernel.confinement.backend if kernel else await host.backend()
    count, cells_run = (kernel.execution_count, kernel.cells_run) if kernel else (0, 0)
    state = KernelState(cells_run > (handle.state == "running"), count, False, sandbox)
    result = CellResult("running", "", -1, 0, 0.0, state, cell=handle.id)
    if (cell := handle.cell) is None:
        if handle.is_stopped:
            stopped = replace(result, status="interrupted", cell=None)
            return replace(stopped, error=STOPPED_EARLY.error, error_kind="not_started")
        ahead = f" behind the cell {first.id}. {_question_of(first, host) or ''}" if first else "."
        return replace(result, hint=f"It is queued{ahead}".strip())
    return replace(
        result,
        output=cell.output.take_unread(f"{SPILL_PLACE}, once the cell has ended").text,
        tool_calls_made=cell.ticket.used,
        duration_seconds=round(time.monotonic() - cell.started_at, 3),
        hint=_question_of(handle, host),
        session=cell.owner.name,
        label=cell.request.label,
        max_reply_bytes=2 * cell.output.cap,
    )


def _question_of(handle: CellHandle, host: HostContext) -> str | None:
    if (
        pending := next((p for p in host.shared.approvals if p.cell_id == handle.id), None)
    ) is None:
        return None
    count, name = len(pending.request.batch), pending.request.name
    calls = f"{count} calls to {name} wait" if count > 1 else f"A call to {name} waits"
    return f"{calls} for the user's approval. {_where_to_answer(pending, host)}"


def _where_to_answer(pending: PendingApproval, host: HostContext) -> str:
    if not pending.is_in_inbox:
        return "The user is asked in this client, while you wait."
    source = host.catalog.source
    is_found = source.path is None or source.last_valid.state_folder == Config().state_folder
    flag = "" if is_found else f" --config {shlex.quote(str(source.path))}"
    return (
        f"Tell the user to answer in a terminal of their own, with `hermes-kernel ui{flag}` or "
        f"`hermes-kernel approvals{flag}`. Do not answer for them."
    )
