"""Collects what a test's cells did, to show it if the test fails."""

import asyncio
import textwrap
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from hermes_host.cells.request import CellRequest, Origin
from hermes_host.cells.result import CellResult
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.sessions.handle import CellHandle
from hermes_host.sessions.session import Session
from hermes_host.tools.records import CallRecord
from hermes_kernel.text import clip

_ORIGIN = Origin("pytest")
_MAX_CELLS = 20
_MAX_CALLS = 30
_MAX_TEXT_BYTES = 4000
_MAX_CALL_BYTES = 300


@dataclass
class _Entry:
    code: str
    result: CellResult | None = None


class FailureReport:
    """The cells of one test, and the problems that must fail it."""

    def __init__(self) -> None:
        self.finished_cells = 0
        self.redactor = Redactor()
        self.warnings: Callable[[], list[str]] = list
        self.complaints: list[str] = []
        self._entries: list[_Entry] = []

    @property
    def calls(self) -> list[CallRecord]:
        return [call for entry in self._entries if entry.result for call in entry.result.calls]

    def complain(self, problem: str) -> None:
        """Record a problem that fails the test, whatever the test asserts."""
        self.complaints.append(problem)

    def watch(self, session: Session) -> None:
        """Record each cell of this session and of its forks. A second call does nothing."""
        if "accept" in vars(session):
            return
        accept, fork = session.accept, session.fork

        def watched_accept(request: CellRequest) -> CellHandle:
            handle = accept(replace(request, origin=request.origin or _ORIGIN))
            entry = _Entry(request.code)
            self._entries.append(entry)
            handle.task.add_done_callback(partial(self._finish, entry))
            return handle

        async def watched_fork(name: str | None = None) -> Session:
            forked = await fork(name)
            self.watch(forked)
            return forked

        vars(session).update(accept=watched_accept, fork=watched_fork)

    def _finish(self, entry: _Entry, task: asyncio.Task[CellResult]) -> None:
        self.finished_cells += 1
        if not task.cancelled() and task.exception() is None:
            entry.result = task.result()

    async def watch_run(self, code: object, run: Awaitable[CellResult]) -> CellResult:
        """Await a run that has no session, and record it as a cell."""
        entry = _Entry(str(code))
        self._entries.append(entry)
        try:
            entry.result = await run
        finally:
            self.finished_cells += 1
        return entry.result

    def text(self) -> str:
        """Return the report, with secrets redacted and long parts cut."""
        left_out = max(len(self._entries) - _MAX_CELLS, 0)
        parts = [f"({left_out} earlier cells are left out.)"] if left_out else []
        for number, entry in enumerate(self._entries[left_out:], left_out + 1):
            parts.append(self._cell(number, entry))
        parts += [self._safe(f"Note: {each}", _MAX_TEXT_BYTES) for each in self.warnings()]
        return "\n\n".join(parts)

    def _cell(self, number: int, entry: _Entry) -> str:
        texts: dict[str, str | None] = {"code": str(entry.code)}
        title = f"Cell {number}: did not finish"
        result = entry.result
        if result is not None:
            label = f" ({result.label})" if result.label else ""
            title = f"Cell {number}{label}: {result.status}"
            calls = [self._call(call) for call in result.calls[:_MAX_CALLS]]
            if len(result.calls) > _MAX_CALLS:
                calls.append(f"and {len(result.calls) - _MAX_CALLS} more")
            texts |= {"output": result.output, "result": result.result, "calls": "\n".join(calls)}
            texts |= {"error": result.error, "hint": result.hint, "warning": result.warning}
        lines = [title]
        for name, text in texts.items():
            if text := (text or "").strip("\n"):
                lines += [f"  {name}:", textwrap.indent(self._safe(text, _MAX_TEXT_BYTES), "    ")]
        return "\n".join(lines)

    def _call(self, call: CallRecord) -> str:
        given = ", ".join(f"{key}={value!r}" for key, value in (call.arguments or {}).items())
        arguments = f"({self._safe(given, _MAX_CALL_BYTES)})" if call.sent else ""
        reason = f" ({call.reason})" if call.reason else ""
        error = f": {self._safe(call.error, _MAX_CALL_BYTES)}" if call.error else ""
        return f"{call.name}{arguments} -> {call.outcome}{reason}{error}"

    def _safe(self, text: str, size: int) -> str:
        # The text is redacted before it is cut, since half a secret would not be recognised.
        return clip(self.redactor.text(text), size)
