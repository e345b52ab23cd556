"""Logs one line for each cell and call. The line's facts are also attributes of the log record."""

import json
import logging

from hermes_host.cells.events import Start
from hermes_host.cells.result import CellResult
from hermes_host.tools.records import CallRecord
from hermes_kernel.text import clip

cells = logging.getLogger("hermes_host.cells")
calls = logging.getLogger("hermes_host.calls")

_MAX_NAME_BYTES = 200
_MAX_ARGUMENT_BYTES = 10_000


def name_of(record: CallRecord, start: Start) -> str:
    """Return the tool's name, redacted and cut short, since a cell may have made it up."""
    return clip(start.redactor.text(record.name), _MAX_NAME_BYTES)


def as_shown(arguments: object, start: Start) -> str | None:
    """Return the arguments as redacted JSON, or None unless `trace_arguments` is on."""
    if arguments is None or not start.config.code_execution.trace_arguments:
        return None
    return clip(json.dumps(start.redactor.value(arguments)), _MAX_ARGUMENT_BYTES)


class CellLog:
    """Logs one cell and its calls. A read that succeeds is logged only at the debug level."""

    def __init__(self, cell_id: str, start: Start) -> None:
        self._id, self._start = cell_id, start
        self._facts = {"cell": cell_id, "session": start.owner.id}
        if start.config.identity:
            self._facts["identity"] = start.config.identity
        cells.debug("Cell %s has begun in session %r.", cell_id, start.owner.id, extra=self._facts)

    def begin_call(self, record: CallRecord) -> None:
        pass

    def end_call(self, record: CallRecord) -> None:
        is_plain_read = record.outcome == "ok" and not record.may_write
        level = logging.DEBUG if is_plain_read else logging.INFO
        if calls.isEnabledFor(level):
            name = name_of(record, self._start)
            arguments = as_shown(record.arguments, self._start)
            facts = {"tool": name, "outcome": record.outcome, "reason": record.reason}
            calls.log(
                level,
                "Cell %s called %r%s: %s, in %.3f s.",
                *(self._id, name, f" with {arguments}" if arguments else ""),
                record.outcome + (f" ({record.reason})" if record.reason else ""),
                record.duration_seconds,
                extra=self._facts | facts,
            )

    def end(self, result: CellResult) -> None:
        cells.info(
            "Cell %s of session %r has ended: %s, with %d calls, in %.3f s.",
            *(self._id, self._start.owner.id, result.status, result.tool_calls_made),
            result.duration_seconds,
            extra=self._facts | {"status": result.status},
        )
