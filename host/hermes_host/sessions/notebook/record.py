"""Writes a notebook's cells to the history."""

import secrets
import time

from hermes_host.sessions.cell import Cell
from hermes_host.sessions.execution import Ending
from hermes_host.sessions.journal import Origin
from hermes_host.sessions.report import describe_cell
from hermes_host.sessions.result import KernelState
from hermes_host.sessions.services import Services

_UNRECORDED_STATE = KernelState(reused=True, execution_count=0, state_reset=False, sandbox="")


class Recorder:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._session = secrets.token_hex(4)
        self._began: dict[Cell, float] = {}

    def begin(self, cell: Cell, code: str, label: str | None = None) -> None:
        services = self._services
        self._began[cell] = time.monotonic()
        cell.page = services.journal.begin(
            services.catalog.usable_config(),
            code,
            origin=Origin("notebook"),
            session=self._session,
            folder=services.workspace()[0],
            label=label,
        )

    def end(self, cell: Cell, ending: Ending) -> None:
        now = time.monotonic()
        duration = now - self._began.pop(cell, now)
        if cell.page is not None:
            cell.page.end(describe_cell(cell, ending, _UNRECORDED_STATE, duration, self._services))
