"""A session: a queue of cells that share one kernel's variables."""

import asyncio
import shlex
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar, cast

from hermes_host.cells.context import HostContext
from hermes_host.cells.events import Event
from hermes_host.cells.outcome import STOPPED_EARLY
from hermes_host.cells.request import CellRequest, Origin
from hermes_host.cells.result import CellResult, KernelState
from hermes_host.config.models import Config
from hermes_host.errors import SessionError
from hermes_host.kernels.connection import KernelConnection, KernelError
from hermes_host.sessions import snapshots
from hermes_host.sessions.handle import SPILL_PLACE, CellHandle
from hermes_host.sessions.runner import Runner
from hermes_host.storage.snapshots import Snapshot
from hermes_host.tasks import outlasting, unless
from hermes_host.tools.approvals.pending import PendingApproval
from hermes_host.tools.approvals.requests import Approver
from hermes_host.tools.methods import ToolMethods

MAX_QUEUED_CELLS = 256

T = TypeVar("T")


class Registry(Protocol):
    """What a session needs from the `Pool`, which it cannot import without a cycle."""

    def new_like(self, model: "Session", name: str | None) -> "Session": ...

    def forget(self, session: "Session") -> None: ...


class Session(ToolMethods):
    """Runs cells one at a time, and keeps their variables from one cell to the next.

    Get one from `Host.session`. Its kernel starts with the first cell. Close it with `close`, or
    use it in `async with`. A named session saves its variables when it closes, and has them again
    when it is next opened.
    """

    def __init__(self, runner: Runner, registry: Registry) -> None:
        self.name = runner.owner.name
        self.id = runner.owner.id
        """The id under which the history records the session: its name, or else a random tag."""
        self.identity = runner.context.identity
        self.context = runner.context
        self._catalog, self._discovery = runner.context.catalog, runner.context.discovery
        self.options = runner.options
        self._runner = runner
        self._supervisor = runner.supervisor
        self._registry = registry
        self._turn = asyncio.Lock()
        self._queued: dict[asyncio.Task[Any], CellHandle | None] = {}
        self._closing: asyncio.Task[None] | None = None

    @property
    def state(self) -> str:
        """`busy` or `idle`, or, when the session has no kernel, `saved` or `empty`."""
        if self._queued:
            return "busy"
        if self._supervisor.kernel:
            return "idle"
        return "saved" if self._supervisor.checkpoint.is_saved else "empty"

    @property
    def workspace(self) -> Path:
        """The folder that the session's cells run in."""
        return self.context.workspace()[0]

    @property
    def is_closing(self) -> bool:
        """True once `close` has been called."""
        return self._closing is not None

    @property
    def execution_count(self) -> int | None:
        """The kernel's execution count, or None while the session has no kernel."""
        kernel = self._supervisor.kernel
        return kernel.execution_count if kernel else None

    def submit(
        self,
        code: str,
        *,
        timeout: float | None = None,
        reset: bool = False,
        label: str | None = None,
        approve: Approver | None = None,
        origin: Origin | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> CellHandle:
        """Queue a cell and return its handle at once. The arguments are those of `execute`.

        The cell runs whether or not anyone waits for it.
        """
        encoded = snapshots.encode_inputs(inputs, self.context)
        return self.accept(CellRequest(code, timeout, reset, label, approve, origin, encoded))

    def accept(self, request: CellRequest) -> CellHandle:
        """Queue a cell. Raises SessionError."""
        request.validate()
        handle = CellHandle(request, self._so_far)
        handle.task = self._enqueue(lambda: self._runner.run(handle), handle)
        handle.task.add_done_callback(lambda _: handle.queue.end())
        return handle

    async def execute(
        self,
        code: str,
        *,
        timeout: float | None = None,
        reset: bool = False,
        label: str | None = None,
        approve: Approver | None = None,
        origin: Origin | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> CellResult:
        """Run a cell after those queued before it, and return its result.

        A cell that fails raises nothing here, so check the result's `status`. Cancelling this call
        stops the cell.

        `timeout` is in seconds, and can only shorten the configured one. `reset` drops the
        variables and starts a new kernel first. `inputs` become variables before the code runs.
        `approve` answers this cell's approval requests instead of the session's or the host's
        approver. `label` and `origin` are recorded in the history.

        Raises SessionError if an argument is not valid, or if the session is closed or its queue is
        full.
        """
        encoded = snapshots.encode_inputs(inputs, self.context)
        request = CellRequest(code, timeout, reset, label, approve, origin, encoded)
        async with self.accept(request) as cell:
            return await cell.result()

    async def stream(
        self,
        code: str,
        *,
        timeout: float | None = None,
        reset: bool = False,
        label: str | None = None,
        approve: Approver | None = None,
        origin: Origin | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Run a cell like `execute`, and yield its events. The last is an `End` with the result."""
        encoded = snapshots.encode_inputs(inputs, self.context)
        request = CellRequest(code, timeout, reset, label, approve, origin, encoded)
        async with self.accept(request) as cell, aclosing(cell.events()) as events:
            async for event in events:
                yield event

    async def get(self, name: str) -> Any:
        """Return a copy of a variable, as it is once the queued cells have run.

        Raises NotFound if there is no such variable, and SessionError if its type is not supported
        or it is too large. Cancelling this call stops the copying, and keeps the variables.
        """
        return await self._in_turn(
            lambda: snapshots.get_variable(self._runner, name), only_reads=True
        )

    async def interrupt(self) -> None:
        """Stop the running cell, if there is one. Its caller gets the status `interrupted`."""
        for handle in self._queued.values():
            if handle is not None and handle.cell is not None:
                handle.stop()

    async def snapshot(self) -> Snapshot:
        """Save the variables once the queued cells have run, and return the snapshot."""
        return await self._in_turn(lambda: snapshots.snapshot(self._runner), only_reads=True)

    async def restore(self, snapshot: Snapshot | str | None = None) -> dict[str, str]:
        """Replace the variables with those of a snapshot, by default this session's latest.

        Returns the variables that could not be restored, each with the reason. If the snapshot
        cannot be loaded at all, this raises and nothing changes.
        """
        key = snapshot.id if isinstance(snapshot, Snapshot) else snapshot
        return await self._in_turn(lambda: snapshots.restore(self._runner, key))

    async def fork(self, name: str | None = None) -> "Session":
        """Return a new session that starts with a copy of this session's variables."""
        forked = self._registry.new_like(self, name)
        try:
            await forked._in_turn(
                lambda: self._in_turn(lambda: snapshots.copy(self._runner, forked._runner))
            )
        except BaseException:
            await forked.close(discard=True)
            raise
        return forked

    async def close(self, *, discard: bool = False) -> None:
        """Stop the cells and the kernel. A named session saves its variables, unless `discard`."""
        self._closing = self._closing or asyncio.create_task(self._close(discard))
        await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def has_variables(self) -> bool:
        if (kernel := self._supervisor.kernel) is None:
            return self._supervisor.checkpoint.is_saved
        return bool(kernel.namespace.names or kernel.namespace.altered)

    def has_past(self) -> bool:
        """Return whether an earlier host left a snapshot or unsaved work under this name."""
        checkpoint, store = self._supervisor.checkpoint, self._runner.context.snapshots()
        return checkpoint.was_abandoned or bool(store.latest(checkpoint.key))

    async def consult(self, kind: str, content: dict[str, Any]) -> dict[str, Any] | None:
        """Send the kernel a request such as a completion, and return its reply.

        Returns None if there is no idle kernel, or if the kernel does not answer.
        """
        kernel = self._supervisor.kernel
        if kernel is not None and not self._queued:
            with suppress(KernelError):
                reply = await kernel.consult(kind, content)
                return dict(self._runner.context.redactor.value(reply))
        return None

    async def _so_far(self, handle: CellHandle) -> CellResult:
        first, kernel = next(iter(self._queued.values()), None), self._supervisor.kernel
        ahead = None if first is handle else first
        return await interim_result(handle, ahead, kernel, self._runner.context)

    async def _close(self, discard: bool) -> None:
        self._supervisor.checkpoint.announce_closing()
        for handle in filter(None, self._queued.values()):
            handle.abandon()
        try:
            if self._queued:
                await asyncio.wait(self._queued)
            await self._runner.close(save=self.name is not None and not discard)
        finally:
            self._registry.forget(self)

    def _check_open(self) -> None:
        if self._closing is not None:
            raise SessionError("The session is closed. Get another from host.session().")

    async def _in_turn(self, work: Callable[[], Awaitable[T]], *, only_reads: bool = False) -> T:
        """Queue work other than a cell, and wait for it.

        If the wait is cancelled, work that has not begun is dropped. Work that has begun is stopped
        if it `only_reads` the variables, and otherwise finishes, so that no change is half made.
        """
        caller_left = asyncio.get_running_loop().create_future()

        async def while_wanted() -> T | None:
            if caller_left.done():
                return None
            return await (unless(caller_left, work()) if only_reads else work())

        task = self._enqueue(while_wanted, None)
        try:
            return cast(T, await outlasting(task))
        finally:
            caller_left.cancel()

    def _enqueue(
        self, work: Callable[[], Awaitable[T]], handle: CellHandle | None
    ) -> asyncio.Task[T]:
        self._check_open()
        if len(self._queued) >= MAX_QUEUED_CELLS:
            raise SessionError(f"{MAX_QUEUED_CELLS} cells are queued. Wait for some to finish.")
        self._supervisor.mark_busy()

        async def take_turn() -> T:
            try:
                async with self._turn:
                    return await work()
            finally:
                del self._queued[task]
                if not self._queued:
                    self._supervisor.mark_idle()

        # The work has its own task, so that a cell ends properly even after its caller has gone.
        task = asyncio.create_task(take_turn(), name="hermes-cell")
        self._queued[task] = handle
        return task


async def interim_result(
    handle: CellHandle, first: CellHandle | None, kernel: KernelConnection | None, host: HostContext
) -> CellResult:
    """Return the reply for a cell that has not ended: its output so far, and what it waits for.

    `first` is the cell at the head of the queue, if that is another cell.
    """
    sandbox = kernel.confinement.backend if kernel else await host.backend()
    count, cells_run = (kernel.execution_count, kernel.cells_run) if kernel else (0, 0)
    state = KernelState(cells_run > (handle.state == "running"), count, False, sandbox)
    result = CellResult("running", "", -1, 0, 0.0, state, cell=handle.id)
    if (cell := handle.cell) is None:
        if handle.is_stopped:
            stopped = replace(result, status="interrupted", cell=None)
            return replace(stopped, error=STOPPED_EARLY.error, error_kind="not_started")
        ahead = (
            f" behind the cell {first.id}. {_approval_hint(first, host) or ''}" if first else "."
        )
        return replace(result, hint=f"It is queued{ahead}".strip())
    return replace(
        result,
        output=cell.output.take_unread(f"{SPILL_PLACE}, once the cell has ended").text,
        tool_calls_made=cell.ticket.used,
        duration_seconds=round(time.monotonic() - cell.started_at, 3),
        hint=_approval_hint(handle, host),
        session=cell.owner.name,
        label=cell.request.label,
        max_reply_bytes=2 * cell.output.cap,
    )


def _approval_hint(handle: CellHandle, host: HostContext) -> str | None:
    """Return a hint about the approval request that the cell is waiting for, if any."""
    pending = next((p for p in host.shared.approvals if p.cell_id == handle.id), None)
    if pending is None:
        return None
    count, name = len(pending.request.batch), pending.request.name
    calls = f"{count} calls to {name} wait" if count > 1 else f"A call to {name} waits"
    return f"{calls} for the user's approval. {_where_to_answer(pending, host)}"


def _where_to_answer(pending: PendingApproval, host: HostContext) -> str:
    if not pending.is_in_inbox:
        return "The user is asked in this client, while you wait."
    source = host.catalog.source
    is_default_folder = (
        source.path is None or source.last_valid.state_folder == Config().state_folder
    )
    flag = "" if is_default_folder else f" --config {shlex.quote(str(source.path))}"
    return (
        f"Tell the user to answer in a terminal of their own, with `hermes-kernel ui{flag}` or "
        f"`hermes-kernel approvals{flag}`. Do not answer for them."
    )
