"""Writes cells and their calls to the history, with secrets redacted."""

import asyncio
import hashlib
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hermes_host.cells.request import CellRequest, Origin, Owner
from hermes_host.cells.result import CellResult
from hermes_host.config.models import Config
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.network.proxy import ProxiedConnection
from hermes_host.storage.history.writer import Writer
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.arguments import json_problem
from hermes_host.tools.records import CallRecord
from hermes_kernel.errors import ToolUnavailable
from hermes_kernel.text import clean, clip

_MAX_NAME_BYTES = 1000
_MAX_ARGUMENT_BYTES = 100_000
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_SHOWN = json.JSONEncoder()
_ITEMS_PER_PIECE = 2000

_StoredArguments = tuple[str | None, str | None]
"""The digest of a call's arguments, and their text if that is kept."""


class HistoryRecorder:
    """Begins the records of one host's cells, and keeps a writer for each state folder."""

    def __init__(self) -> None:
        self._writers: dict[Path, Writer] = {}

    def begin(
        self,
        config: Config,
        redactor: Redactor,
        cell_id: str,
        request: CellRequest,
        owner: Owner,
        folder: Path,
    ) -> "CellRecord | None":
        """Record that a cell has begun, and return its record, or None if the history is off."""
        if not config.code_execution.history.enabled:
            return None
        origin = request.origin or Origin()
        names = {"source": origin.source, "client": origin.client, "label": request.label}
        return CellRecord(
            cell_id,
            self._writer_for(config),
            redactor,
            {key: v and clip(redactor.text(v), _MAX_NAME_BYTES) for key, v in names.items()}
            | {"session": owner.id, "folder": clean(str(folder)), "language": request.language}
            | {"identity": config.identity, "code": clean(redactor.text(request.code))},
        )

    def warnings(self, identity: str | None) -> list[str]:
        writers = self._writers.values()
        lost = "Some cells or calls are missing from the history, which could not be written."
        losses = [lost for writer in writers if writer.has_lost_rows_of(identity)]
        return [writer.problem for writer in writers if writer.problem] + losses

    async def erase(self, config: Config, identity: str) -> None:
        """Remove an identity's records, even if the history is off now. Raises HostError."""
        await self._writer_for(config).erase(identity)

    async def flush(self) -> None:
        await asyncio.gather(*(writer.flush() for writer in self._writers.values()))

    async def close(self) -> None:
        await asyncio.gather(*(writer.close() for writer in self._writers.values()))

    def _writer_for(self, config: Config) -> Writer:
        limits = config.code_execution.history
        if (state_folder := config.state_folder) not in self._writers:
            self._writers[state_folder] = Writer(state_folder, limits)
        writer = self._writers[state_folder]
        writer.limits = limits
        return writer


class CellRecord:
    """Writes one cell's row in the history, and a row for each of its calls."""

    def __init__(self, id: str, writer: Writer, redactor: Redactor, facts: dict[str, Any]) -> None:
        self.id = id
        self._writer = writer
        self._redactor = redactor
        self._positions: dict[CallRecord, int] = {}
        self._prepared: dict[CallRecord, tuple[Any, _StoredArguments]] = {}
        self._count = 0
        unknown = ("exit_code", "duration_seconds", "error_kind", "output", "result", "error")
        self._row = facts | dict.fromkeys((*unknown, "artifacts", "warning", "connections"))
        self._row.update(id=self.id, host=writer.host_id, started_at=time.time(), status="running")
        self._put(None, self._row)

    def end(self, result: CellResult) -> None:
        cap = result.max_reply_bytes // 2
        self._row = self._row | {
            "status": result.status,
            "exit_code": result.exit_code,
            "duration_seconds": result.duration_seconds,
            "error_kind": result.error_kind,
            "output": result.output,
            "result": result.result and clip(result.result, cap),
            "error": result.error and clip(result.error, cap),
            "artifacts": json.dumps([artifact.to_dict() for artifact in result.artifacts]),
        }
        self._put(None, self._row)

    def add_warning(self, warning: str) -> None:
        warnings = filter(None, [self._row["warning"], clean(self._redactor.text(warning))])
        self._row = self._row | {"warning": "\n".join(warnings)}

    def add_connection(self, connection: ProxiedConnection) -> None:
        earlier = self._row["connections"]
        added = json.dumps(self._redactor.value(vars(connection)))
        self._row = self._row | {
            "connections": f"{earlier[:-1]},{added}]" if earlier else f"[{added}]"
        }
        self._put(None, self._row)

    async def prepare(self, record: CallRecord, arguments: Any) -> None:
        """Hash and redact large arguments now, in a thread, to spare the loop that work later."""
        mode = self._writer.limits.arguments
        facts = await run_cpu_bound(partial(self._stored_form, arguments, mode, is_checked=False))
        self._prepared[record] = arguments, facts

    def begin_call(self, record: CallRecord) -> None:
        self._positions[record] = self._count
        self._count += 1

    async def before_writing(self, record: CallRecord, arguments: dict[str, Any]) -> None:
        """Put a call on disk before it is sent. Raises ToolUnavailable if that fails."""
        self._put_call(record, self._positions[record], arguments, sent=None)
        if not await self._writer.flush():
            why = f"it may write, and so must be recorded first. {self._writer.problem}"
            raise ToolUnavailable(f"The call to {record.name!r} did not run: {why}", record.name)

    def end_call(self, record: CallRecord, given: Any, *, keep: bool) -> None:
        """Write the row of a call that has ended, unless `keep` is false."""
        position = self._positions.pop(record)
        if keep:
            arguments = record.arguments if record.sent else given
            # Write the row in the loop's next turn, so that the cell gets its answer first.
            put = partial(self._put_call, record, position, arguments, sent=record.sent)
            asyncio.get_running_loop().call_soon(put)
        if record in self._prepared:
            asyncio.get_running_loop().call_soon(self._prepared.pop, record)

    def _stored_form(self, arguments: Any, mode: str, *, is_checked: bool) -> _StoredArguments:
        if arguments is None or mode == "none" or (not is_checked and json_problem(arguments)):
            return None, None
        digest, shown = hashlib.sha256(), None
        for piece in _canonical_pieces(arguments):
            digest.update(piece.encode())
        if mode == "full":
            shown = "".join(_SHOWN.iterencode(self._redactor.value(arguments)))
            if len(shown) > _MAX_ARGUMENT_BYTES:
                shown = json.dumps(clip(shown, _MAX_ARGUMENT_BYTES))
        return digest.hexdigest(), shown

    def _put_call(
        self, record: CallRecord, position: int, arguments: Any, *, sent: bool | None
    ) -> None:
        known, facts = self._prepared.get(record, (None, (None, None)))
        if known is not arguments:
            mode = self._writer.limits.arguments
            facts = self._stored_form(arguments, mode, is_checked=sent is not False)
        digest, shown = facts
        row = {
            "cell": self.id,
            "position": position,
            "name": clean(self._redactor.text(record.name)),
            "server": record.server,
            "tool": record.tool and clean(record.tool),
            "outcome": record.outcome,
            "reason": record.reason,
            "approval": record.approval,
            "rule": record.rule and clip(clean(record.rule), _MAX_NAME_BYTES),
            "may_write": record.may_write,
            "sent": sent,
            "duration_seconds": record.duration_seconds,
            "arguments_hash": digest,
            "arguments": shown,
            "error": record.error,
        }
        self._put(position, row)

    def _put(self, position: int | None, row: dict[str, Any]) -> None:
        self._writer.put(self.id, position, row, self._row["identity"])


def _canonical_pieces(arguments: dict[str, Any]) -> Iterator[str]:
    """Yield the arguments as canonical JSON, with long lists split into pieces.

    No other thread can run during a call of the encoder, so each call has to be short.
    """
    if not any(
        type(value) is list and len(value) > _ITEMS_PER_PIECE for value in arguments.values()
    ):
        yield _canonical(arguments)
        return
    for number, (key, value) in enumerate(sorted(arguments.items())):
        yield f"{',' if number else '{'}{_canonical(key)}:"
        if type(value) is list and value:
            for at in range(0, len(value), _ITEMS_PER_PIECE):
                yield ("," if at else "[") + _canonical(value[at : at + _ITEMS_PER_PIECE])[1:-1]
            yield "]"
        else:
            yield _canonical(value)
    yield "}"
