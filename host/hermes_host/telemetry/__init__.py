"""Logs and traces each cell and call, for a program that has asked for either."""

import logging
import sys
from typing import Protocol

from hermes_host.cells.events import Call, CallStart, End, Event, Start
from hermes_host.cells.result import CellResult
from hermes_host.telemetry import logs
from hermes_host.tools.records import CallRecord


class CellWatcher(Protocol):
    """Logs or traces one cell. `begin_call` runs in the task that serves the call."""

    def begin_call(self, record: CallRecord) -> None: ...

    def end_call(self, record: CallRecord) -> None: ...

    def end(self, result: CellResult) -> None: ...


class Telemetry:
    """An observer that passes each cell's events to the log and to OpenTelemetry.

    It checks at each cell's start which of them is on, so a provider may be installed at any time.
    """

    def __init__(self) -> None:
        self._cells: dict[str, list[CellWatcher]] = {}
        self._calls: dict[CallRecord, list[CellWatcher]] = {}

    def __call__(self, cell_id: str, event: Event | Start | CallStart) -> None:
        if isinstance(event, Start):
            if watchers := _watchers(cell_id, event):
                self._cells[cell_id] = watchers
        elif not (self._cells or self._calls):
            pass
        elif isinstance(event, CallStart) and cell_id in self._cells:
            self._calls[event.record] = self._cells[cell_id]
            for watcher in self._cells[cell_id]:
                watcher.begin_call(event.record)
        elif isinstance(event, Call):
            for watcher in self._calls.pop(event.record, ()):
                watcher.end_call(event.record)
        elif isinstance(event, End):
            for watcher in self._cells.pop(cell_id, ()):
                watcher.end(event.result)


def _watchers(cell_id: str, start: Start) -> list[CellWatcher]:
    watchers: list[CellWatcher] = []
    if logs.cells.isEnabledFor(logging.INFO) or logs.calls.isEnabledFor(logging.INFO):
        watchers.append(logs.CellLog(cell_id, start))
    # A program that has installed a provider has imported one of these modules.
    if "opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules:
        from hermes_host.telemetry import spans

        if spans.has_provider():
            watchers.append(spans.CellSpans(cell_id, start))
    return watchers
