"""Turns all that a cell has produced into its result, with secrets redacted."""

import time
from dataclasses import replace

from hermes_host.cells.cell import Cell
from hermes_host.cells.outcome import CellOutcome
from hermes_host.cells.output import strip_ansi
from hermes_host.cells.result import CellResult, KernelState
from hermes_host.config.secrets.redaction import Redactor
from hermes_kernel.text import clean


def result_of(
    cell: Cell,
    outcome: CellOutcome,
    kernel: KernelState,
    redactor: Redactor,
    rest_is_in: str | None = None,
    stdout_spill_path: str | None = None,
    emits_spill_path: str | None = None,
) -> CellResult:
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
        hint=safe(outcome.hint.text(cell.request.is_for_a_person) if outcome.hint else None),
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
        max_reply_bytes=min(2 * cell.output.cap, cell.request.room.bytes),
        emits_as_json=tuple(deliverables.emits),
        kernel_errors=tuple(redactor.value(outcome.kernel_errors)),
        exception=outcome.exception and (safe(name) or "", safe(message) or ""),
    )
