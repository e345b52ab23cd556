"""Completes a cell's result: adds the session's warnings, and stores what the reply must cut.

A session's warnings are given once. If the result that carried them never reaches its caller, they
go into the next result.

Output or emitted values that do not fit in the reply are stored whole. A session gets a spill file,
which its next cell can read. A run has no next cell, so it gets an artifact.
"""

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


MAX_SPILL_FILES = 10
"""The limit for each session. The oldest file is removed first."""


class Content(Protocol):
    """Data to be stored in a spill file or an artifact."""

    def chunks(self) -> Iterator[bytes]: ...

    def close(self) -> None: ...


class Lines:
    """A `Content` that is made of lines of text."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._data = "".join(f"{line}\n" for line in lines).encode()

    def chunks(self) -> Iterator[bytes]:
        yield self._data

    def close(self) -> None:
        pass


class Spills:
    """Writes one session's spill files into its kernel's scratch folder."""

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
        """Send the waiting files to the kernel. If it has died, they wait for the next one."""
        while self._waiting and kernel.is_alive:
            path, content = self._waiting.popleft()
            outdated = [self._written.popleft()] if len(self._written) >= MAX_SPILL_FILES else []
            self._written.append(path)
            try:
                await kernel.write_file(path, content.chunks(), remove=outdated)
            except KernelError as error:
                warn(f"The full text could not be saved to {path}: {error}")
            finally:
                content.close()

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop()[1].close()


async def as_artifact(store: ArtifactStore, name: str, content: Content) -> Artifact:
    """Store the content as a text artifact, and close it. Raises HostError."""

    def work() -> Artifact:
        with closing(content):
            size = sum(map(len, content.chunks()))
            with closing(store.begin(name, "text/plain", size)) as upload:
                *_, stored = [upload.write(chunk) for chunk in content.chunks() if chunk]
        assert stored is not None
        return stored

    return await asyncio.to_thread(work)


class ResultBuilder:
    """Ends each cell of one session, and builds its result."""

    def __init__(
        self, router: RequestRouter, supervisor: KernelSupervisor, *, is_run: bool
    ) -> None:
        self.spills = Spills()
        self._router = router
        self._context = router.context
        self._supervisor = supervisor
        self._is_run = is_run
        self._sandbox_warnings: list[str] = []
        self._warnings = NewWarnings()
        self._last_warned: tuple[CellHandle, KernelState, list[str]] | None = None
        """The latest cell whose result carried the session's warnings, and what it reported."""

    async def close(
        self, handle: CellHandle, kernel: KernelConnection | None, outcome: CellOutcome
    ) -> CellResult:
        cell, supervisor = handle.cell, self._supervisor
        has_caller = not handle.is_abandoned
        assert cell is not None
        self._requeue_undelivered_warnings()
        death_warnings: list[str] = []
        if kernel is None:
            count, reused, sandbox = 0, False, await self._context.backend()
        else:
            count, sandbox = kernel.execution_count, kernel.confinement.backend
            reused = kernel.cells_run > (0 if outcome.error_kind == "check" else 1)
            self._sandbox_warnings = kernel.confinement.warnings
            # If a kernel died after it had replied, the next result reports that, with the cause.
            if outcome.reply is None and not kernel.is_alive:
                supervisor.discard(None if has_caller else _KERNEL_ENDED)
                death_warnings.append(f"{_KERNEL_ENDED}.")
        state = KernelState(reused, count, supervisor.lost, sandbox, supervisor.restored)
        # The warnings are for the session's owner, so they wait unless this result goes to the
        # owner.
        if has_caller and cell.request.takes_warnings:
            self._last_warned = handle, state, [*supervisor.pending_warnings, *death_warnings]
            self._add_warnings(cell)
        if kernel is None:
            return close_cell(self._router, cell, outcome, state)
        place = f"the artifact {_OUTPUT_NAME}" if self._is_run else SPILL_PLACE
        paths = {}
        if cell.output.render(place).is_cut:
            paths["stdout_spill_path"] = await self._keep(_OUTPUT_NAME, cell.output, cell, kernel)
        if emits := cell.deliverables.emits:
            draft = result_of(cell, outcome, state, self._context.redactor, place)
            # Test with a smaller limit, to leave room for the path and for a warning about saving.
            tight = replace(draft, max_reply_bytes=draft.max_reply_bytes * 3 // 4)
            if "emits_total" in tight.to_dict():
                paths["emits_spill_path"] = await self._keep(
                    _EMITS_NAME, Lines(emits), cell, kernel
                )
        return close_cell(self._router, cell, outcome, state, place, **paths)

    async def _keep(
        self, name: str, content: Content, cell: Cell, kernel: KernelConnection
    ) -> str | None:
        """Store the content, and return its spill file's path, or None for a run."""
        if not self._is_run:
            path = self.spills.new_path(kernel, name)
            self.spills.add(path, content)
            await self.spills.deliver(kernel, cell.warn)
            return path
        try:
            stored = await as_artifact(self._context.artifacts(), name, content)
            cell.deliverables.artifacts.insert(0, stored)
        except HostError as error:
            cell.warn(f"The artifact {name} could not be stored. {error}")
        return None

    def _requeue_undelivered_warnings(self) -> None:
        """Make the previous result's warnings pending again if its caller never got it.

        A caller may leave just as its result is ready, or never come back for a parked cell.
        """
        if self._last_warned is not None:
            handle, state, pending_warnings = self._last_warned
            self._last_warned = None
            if not handle.is_heard and (handle.is_abandoned or handle.has_yielded):
                self._supervisor.lost |= state.state_reset
                self._supervisor.restored |= state.restored
                self._supervisor.pending_warnings[:0] = pending_warnings

    def _add_warnings(self, cell: Cell) -> None:
        supervisor = self._supervisor
        warnings = self._warnings.fresh([*self._sandbox_warnings, *self._context.warnings()])
        for warning in (*supervisor.pending_warnings, self._router.take_late_output(), *warnings):
            cell.warn(warning)
        supervisor.lost = supervisor.restored = False
        supervisor.pending_warnings = []
