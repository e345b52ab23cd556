"""Starts kernels, and keeps a spare one ready. A start that fails leaves nothing behind."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from hermes_host.errors import HostError, LaunchError
from hermes_host.kernels.connection import KernelConnection, KernelError
from hermes_host.launchers.base import LaunchContext, Launcher
from hermes_host.launchers.out_folder import must_make_out_first
from hermes_host.storage.folders import RuntimeFolder, remove_folder
from hermes_host.tasks import Tasks

# The first refill waits, because many hosts serve one session and never need a second kernel.
_FIRST_REFILL_SECONDS = 2.0
# Later refills wait briefly, so that they do not compete with the session's first cell.
_REFILL_SECONDS = 0.05
_HEAD_START_SECONDS = 0.3

K = TypeVar("K", bound=KernelConnection)


@dataclass(frozen=True)
class KernelStarter:
    """Starts kernels with one launcher. Each method raises LaunchError."""

    launcher: Launcher
    runtime: RuntimeFolder

    def new_scratch(self) -> Path:
        """Make a session's scratch folder, which outlasts its kernels."""
        return self._new_folder("s")

    async def start(self, kind: type[K], context: LaunchContext, scratch: Path) -> K:
        return await self.finish(await self.spawn(kind, context, scratch))

    async def spawn(self, kind: type[K], context: LaunchContext, scratch: Path) -> K:
        """Launch a kernel's process, and return while it is still importing."""
        kernel = kind(self._new_folder("k"), context.redactor)
        async with _stopped_on_failure(kernel):
            await kernel.spawn(self.launcher, context, scratch)
        return kernel

    async def finish(self, kernel: K, *, warm_up: bool = False) -> K:
        """Wait until a spawned kernel answers."""
        async with _stopped_on_failure(kernel):
            await kernel.wait_until_started()
            # This request runs no code, but makes IPython compile what a first cell needs.
            if warm_up:
                await kernel.consult("is_complete_request", {"code": "pass"})
        return kernel

    def _new_folder(self, kind: str) -> Path:
        try:
            return self.runtime.new_folder(kind)
        except OSError as error:
            raise _not_started(error) from None


@asynccontextmanager
async def _stopped_on_failure(kernel: KernelConnection) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        await kernel.stop(grace=0)
        if isinstance(error, OSError | KernelError):
            raise _not_started(error) from None
        raise


def _not_started(error: Exception) -> LaunchError:
    return LaunchError(f"The kernel could not be started: {error}")


Started = tuple[KernelConnection, Path]
"""A started kernel, and the scratch folder that its sandbox shows."""


class _Candidate:
    """A spare kernel that is starting or has started.

    A failure to start is ignored here. The session's own launch will meet it and report it.
    """

    def __init__(self, starter: KernelStarter, context: LaunchContext) -> None:
        self.scratch = starter.new_scratch()
        self.spawned = asyncio.create_task(self._spawn(starter, context), name="hermes-spare")
        self.ready = asyncio.create_task(self._finish(starter), name="hermes-spare")

    async def kernel_for(self, context: LaunchContext) -> KernelConnection | None:
        """Return the kernel once it is ready, or None if it does not suit this context.

        The check reads the disk, so it is made while the kernel is still importing.
        """
        kernel = await asyncio.shield(self.spawned)
        if kernel is None or not await kernel.is_as_if_new(context):
            return None
        has_started = await asyncio.shield(self.ready) is not None
        return kernel if has_started and kernel.is_alive else None

    async def discard(self) -> None:
        self.spawned.cancel()
        self.ready.cancel()
        await asyncio.wait([self.spawned, self.ready])
        if not self.spawned.cancelled() and (kernel := self.spawned.result()):
            await kernel.stop(grace=0)
        await asyncio.to_thread(remove_folder, self.scratch)

    async def _spawn(
        self, starter: KernelStarter, context: LaunchContext
    ) -> KernelConnection | None:
        with suppress(HostError):
            return await starter.spawn(KernelConnection, context, self.scratch)
        return None

    async def _finish(self, starter: KernelStarter) -> KernelConnection | None:
        with suppress(HostError):
            if kernel := await asyncio.shield(self.spawned):
                return await starter.finish(kernel, warm_up=True)
        return None


class Spare:
    """Keeps one kernel started ahead of time, so that a new session need not wait for its own.

    The kernel has run no code, and goes to one session only.
    """

    def __init__(
        self, starter: KernelStarter, context: Callable[[], LaunchContext], *, expects_one: bool
    ) -> None:
        """With `expects_one`, no spare is kept until a second session has needed a kernel."""
        self._expects_one = expects_one
        self._starter = starter
        self._context = context
        self._next: _Candidate | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._leaving = Tasks()
        self._takers = 0
        self._is_closed = False

    def fill(self) -> None:
        """Begin to start a spare kernel, if one is wanted and there is none."""
        if self._next is not None or self._is_closed:
            return
        context = self._context()
        if _is_wanted(context):
            with suppress(HostError):
                self._next = _Candidate(self._starter, context)

    async def head_start(self) -> None:
        """Call `fill` and wait briefly for the process, which importing the MCP SDK would delay."""
        self.fill()
        if self._next is not None:
            await asyncio.wait([self._next.spawned], timeout=_HEAD_START_SECONDS)

    async def ready(self) -> None:
        self.fill()
        if self._next is not None:
            await asyncio.wait([self._next.ready])

    async def take(self, context: LaunchContext) -> Started | None:
        """Return the spare kernel, or None if a launch in this context would give another."""
        options = context.options
        if self._is_closed or options.python or options.metadata or options.dir:
            return None
        candidate, self._next = self._next, None
        self._takers += 1
        loop = asyncio.get_running_loop()
        if self._takers == 1:
            if not self._expects_one:
                self._timer = loop.call_later(_FIRST_REFILL_SECONDS, self.fill)
        elif candidate is None or not candidate.ready.done():
            self.fill()  # Sessions come faster than kernels start, so start two at a time.
        else:
            loop.call_later(_REFILL_SECONDS, self.fill)
        if candidate is None:
            return None
        kernel = None
        try:
            kernel = await candidate.kernel_for(context) if _is_wanted(context) else None
        finally:
            if kernel is None:
                self._leaving.start(candidate.discard())
        return (kernel, candidate.scratch) if kernel else None

    async def close(self) -> None:
        self._is_closed = True
        if self._timer is not None:
            self._timer.cancel()
        if self._next is not None:
            self._leaving.start(self._next.discard())
        await self._leaving.wait()


def _is_wanted(context: LaunchContext) -> bool:
    settings = context.config.code_execution
    # On a remote machine, an unused spare would hold a container or a share of a cluster.
    is_local = settings.launcher.type == "local"
    return settings.spare_kernel and is_local and not must_make_out_first(context)
