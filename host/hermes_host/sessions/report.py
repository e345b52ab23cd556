"""Completes a cell's result: adds the session's warnings, and stores what the reply must cut."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Protocol

from hermes_host.cells.cell import Cell
from hermes_host.cells.context import NewWarnings
from hermes_host.cells.lifecycle import close_cell, result_of
from hermes_host.cells.outcome import CellOutcome
from hermes_host.cells.result import CellResult, KernelState
from hermes_host.cells.router import RequestRouter
from hermes_host.errors import HostError
from hermes_host.kernels.connection import KernelConnection, KernelError
from hermes_host.sessions.handle import SPILL_PLACE, CellHandle
from hermes_host.sessions.supervisor import KernelSupervisor
from hermes_host.storage.artifacts import Artifact, ArtifactStore

_OUTPUT_NAME, _EMITS_NAME = "output.txt", "emits.jsonl"
_KERNEL_ENDED = "The previous cell ended its kernel"


# Puts the whole of what a reply had to cut where the caller can fetch it.


MAX_SPILL_FILES = 10
"""For each session. The oldest is removed first."""


class Content(Protocol):
    def chunks(self) -> Iterator[bytes]: ...

    def close(self) -> None: ...


class Lines:
    def __init__(self, lines: Iterable[str]) -> None:
        self._data = "".join(f"{line}\n" for line in lines).encode()

    def chunks(self) -> Iterator[bytes]:
        yield self._data

    def close(self) -> None:
        pass


class Spills:
    """Files that the session's next cell can read."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[str, Content]] = deque()
        self._written: deque[str] = deque()

    def new_path(self, kernel: KernelConnection, name: str) -> str:
        stem, _, suffix = name.partition(".")
        return f"{kernel.scratch}/{stem}-{secrets.token_hex(3)}.{suffix}"

    def add(self, path: str, content: Content) -> None:
        self._waiting.append((path, content))
        if len(self._waiting) > MAX_SPILL_FILES:
            self._waiting.popleft()[1].close()

    async def deliver(self, kernel: KernelConnection, warn: Callable[[str], None]) -> None:
        """Send the waiting files. A dead kernel's successor gets them."""
        while self._waiting and kernel.is_alive:
            path, content = self._waiting.popleft()
            outdated = [self._written.popleft()] if len(self._written) >= MAX_SPILL_FILES else []
            self._written.append(path)
            try:
                await kernel.write_file(path, content.chunks(), remove=outdated)
            except KernelError as error:
                warn(f"The whole could not be saved to {path}: {error}")
            finally:
                content.close()

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop()[1].close()


async def as_artifact(store: ArtifactStore, name: str, content: Content) -> Artifact:
    """For a run, which leaves no session to read a file in. Raises HostError."""

    def work() -> Artifact:
        with closing(content):
            size = sum(map(len, content.chunks()))
            with closing(store.begin(name, "text/plain", size)) as upload:
                *_, stored = [upload.write(chunk) for chunk in content.chunks() if chunk]
        assert stored is not None
        return stored

    return await asyncio.to_thread(work)


# Ends a session's cell: adds the session's news, and keeps what the reply has to cut.


class ResultBuilder:
    def __init__(
        self, router: RequestRouter, supervisor: KernelSupervisor, *, is_run: bool
    ) -> None:
        """What a run has to cut becomes an artifact, since no next cell could read a file."""
        self.spills = Spills()
        self._router = router
        self._context = router.context
        self._supervisor = supervisor
        self._is_run = is_run
        self._sandbox_warnings: list[str] = []
        self._warnings = NewWarnings()
        self._told: tuple[CellHandle, KernelState, list[str]] | None = None
        """The latest cell to carry news, and that news."""

    async def close(
        self, handle: CellHandle, kernel: KernelConnection | None, outcome: CellOutcome
    ) -> CellResult:
        cell, supervisor, is_heard = handle.cell, self._supervisor, not handle.is_abandoned
        assert cell is not None
        self._take_back_unheard_warnings()
        untold: list[str] = []
        if kernel is None:
            count, reused, sandbox = 0, False, await self._context.backend()
        else:
            count, sandbox = kernel.execution_count, kernel.confinement.backend
            reused = kernel.cells_run > (0 if outcome.error_kind == "check" else 1)
            self._sandbox_warnings = kernel.confinement.warnings
            # The death of one that had replied is for the next result, which says why.
            if outcome.reply is None and not kernel.is_alive:
                supervisor.discard(None if is_heard else _KERNEL_ENDED)
                untold.append(f"{_KERNEL_ENDED}.")
        state = KernelState(reused, count, supervisor.lost, sandbox, supervisor.restored)
        # The news is for the session's owner, and must keep unless the owner hears this result.
        if is_heard and cell.request.takes_warnings:
            self._told = handle, state, [*supervisor.pending_warnings, *untold]
            self._add_warnings(cell)
        if kernel is None:
            return close_cell(self._router, cell, outcome, state)
        place = f"the artifact {_OUTPUT_NAME}" if self._is_run else SPILL_PLACE
        paths = {}
        if cell.output.render(place).is_cut:
            paths["stdout_spill_path"] = await self._keep(_OUTPUT_NAME, cell.output, cell, kernel)
        if emits := cell.deliverables.emits:
            draft = result_of(cell, outcome, state, self._context.redactor, place)
            # Judged with room left for the path, and for a warning that saving it might bring.
            tight = replace(draft, max_reply_bytes=draft.max_reply_bytes * 3 // 4)
            if "emits_total" in tight.to_dict():
                paths["emits_spill_path"] = await self._keep(
                    _EMITS_NAME, Lines(emits), cell, kernel
                )
        return close_cell(self._router, cell, outcome, state, place, **paths)

    async def _keep(
        self, name: str, content: Content, cell: Cell, kernel: KernelConnection
    ) -> str | None:
        if not self._is_run:
            self.spills.add(path := self.spills.new_path(kernel, name), content)
            await self.spills.deliver(kernel, cell.warn)
            return path
        try:
            stored = await as_artifact(self._context.artifacts(), name, content)
            cell.deliverables.artifacts.insert(0, stored)
        except HostError as error:
            cell.warn(f"The artifact {name} could not be stored. {error}")
        return None

    def _take_back_unheard_warnings(self) -> None:
        """A caller may leave just as its result is ready, or never fetch a parked cell's."""
        if self._told is not None:
            (handle, state, pending_warnings), self._told = self._told, None
            if not handle.is_heard and (handle.is_abandoned or handle.has_yielded):
                self._supervisor.lost |= state.state_reset
                self._supervisor.restored |= state.restored
                self._supervisor.pending_warnings[:0] = pending_warnings

    def _add_warnings(self, cell: Cell) -> None:
        supervisor = self._supervisor
        warnings = self._warnings.fresh([*self._sandbox_warnings, *self._context.warnings()])
        for pending_warnings in (
            *supervisor.pending_warnings,
            self._router.take_late_output(),
            *warnings,
        ):
            cell.warn(pending_warnings)
        supervisor.lost, supervisor.restored, supervisor.pending_warnings = False, False, []
