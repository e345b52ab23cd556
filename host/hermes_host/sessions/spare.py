"""Keeps one kernel started ahead of time, so that a new session need not wait for its own."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermes_host.errors import HostError
from hermes_host.launchers.base import Launcher, Site
from hermes_host.sessions.kernel import Kernel
from hermes_host.workspace.folders import RuntimeFolder, remove_folder
from hermes_kernel.errors import BadRequest

# Many hosts serve one session and end. They should not pay for a second kernel.
_FIRST_REFILL_SECONDS = 2.0
# So that the start does not compete with the session's first cell.
_REFILL_SECONDS = 0.05
_HEAD_START_SECONDS = 0.3

Started = tuple[Kernel, Path]
"""With the scratch folder that its sandbox shows."""


class Spare:
    """The kernel has run no code, and goes to one session only."""

    def __init__(
        self, launcher: Launcher, runtime: RuntimeFolder, site: Callable[[], Site]
    ) -> None:
        self._launcher = launcher
        self._runtime = runtime
        self._site = site
        self._starting: asyncio.Task[Started | None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._leaving: set[asyncio.Task[None]] = set()
        self._spawned = asyncio.Event()
        self._takers = 0
        self._is_closed = False

    def fill(self) -> None:
        if self._starting is None and not self._is_closed and _is_wanted(site := self._site()):
            self._starting = asyncio.create_task(self._start(site), name="hermes-spare")

    async def head_start(self) -> None:
        """Fill, and wait briefly for the process: importing the MCP SDK would hold its start up."""
        self.fill()
        if self._starting is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEAD_START_SECONDS):
                    await self._spawned.wait()

    async def ready(self) -> None:
        self.fill()
        if self._starting is not None:
            await asyncio.wait([self._starting])

    async def take(self, site: Site) -> Started | None:
        """None unless it is just what a launch for this site would give now."""
        if site.setup.python or site.setup.metadata or site.setup.dir:
            return None
        starting, self._starting = self._starting, None
        self._takers += 1
        if self._takers == 1:
            self._timer = asyncio.get_running_loop().call_later(_FIRST_REFILL_SECONDS, self.fill)
        elif starting is None or not starting.done():
            self.fill()  # Sessions come faster than kernels start, so start two at a time.
        else:
            asyncio.get_running_loop().call_later(_REFILL_SECONDS, self.fill)
        if starting is None:
            return None
        try:
            started = await asyncio.shield(starting)
            if started and _is_wanted(site) and await started[0].is_as_if_new(site):
                starting = None
                return started
            return None
        finally:
            if starting is not None:
                self._in_background(_discard(starting))

    async def close(self) -> None:
        self._is_closed = True
        if self._timer is not None:
            self._timer.cancel()
        if self._starting is not None:
            self._in_background(_discard(self._starting))
        if self._leaving:
            await asyncio.wait(self._leaving)

    async def _start(self, site: Site) -> Started | None:
        """A failure is left for a session's own launch to meet and report."""
        with suppress(OSError, HostError):
            scratch = self._runtime.new_folder("s")
            kernel = Kernel(self._runtime.new_folder("k"), _refuse, _ignore, site.redactor)
            kernel.spawned = self._spawned
            try:
                await kernel.start(self._launcher, site, scratch)
                # It runs nothing, but has IPython compile the patterns that a first cell needs.
                await kernel.consult("is_complete_request", {"code": "pass"})
            except BaseException:
                await _stop((kernel, scratch))
                raise
            return kernel, scratch
        return None

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._leaving.add(task := asyncio.create_task(work))
        task.add_done_callback(self._leaving.discard)


def _is_wanted(site: Site) -> bool:
    """Elsewhere it would hold a container or a cluster's share for nobody."""
    settings = site.config.code_execution
    return settings.spare_kernel and settings.launcher.type == "local"


async def _discard(starting: asyncio.Task[Started | None]) -> None:
    starting.cancel()
    await asyncio.wait([starting])
    if not starting.cancelled() and (started := starting.result()):
        await _stop(started)


async def _stop(started: Started) -> None:
    await started[0].stop(grace=0)
    await asyncio.to_thread(remove_folder, started[1])


async def _refuse(_: object) -> None:
    raise BadRequest("This kernel has no session yet.")


def _ignore(*_: object) -> None:
    pass
