"""The parts of a host that exist only while it runs.

This module is slow to import, so the host imports it while the first kernel is starting.
"""

import asyncio
from collections.abc import Awaitable, Callable

from hermes_host.cells.context import HostContext
from hermes_host.notebook.attach_server import AttachServer
from hermes_host.processes.reaper import Reaper
from hermes_host.services import BackgroundServices
from hermes_host.sessions.pool import Pool
from hermes_host.sessions.runs import Runs
from hermes_host.storage import identities
from hermes_host.tasks import Tasks
from hermes_host.telemetry import Telemetry

# How often the config is checked for changes, to keep the tool's description and the servers up to
# date. The gate does not depend on this, because each call reads the config itself.
_FOLLOW_SECONDS = 0.5
# Expired files are looked for once in each `max_age`, but within these bounds.
_MIN_SWEEP_SECONDS, _MAX_SWEEP_SECONDS = 1, 3600


class Running:
    """Holds a running host's sessions, its background services and its server for `attach`."""

    def __init__(self, context: HostContext, reaper: Reaper) -> None:
        self.context = context
        self.is_closing = False
        context.shared.observers.add(Telemetry())
        self.pool = pool = Pool(context)
        self.loop = asyncio.get_running_loop()
        self.closers: list[Callable[[], Awaitable[None]]] = []
        """What to await when the host closes, such as the shutdown of a frontend."""
        self.erasers: list[Callable[[str], Awaitable[None]]] = []
        """What to await with an identity that is erased, so that a frontend lets go of it."""
        self.apps = BackgroundServices(context.launch_context, context.shared.runtime, reaper)
        self._attach_server = AttachServer(context, lambda: pool.sessions)
        self._loops = Tasks()
        self._removals = Tasks()

    async def open(self, *, follow: bool) -> None:
        """Start the background work. With `follow`, also watch the config for changes."""
        await self._attach_server.open()
        self._loops.start(self._keep_sweeping(self._sweep()))
        if follow:
            self.context.catalog.follow_changes()
            self._loops.start(self._follow_changes())

    def runs(self, context: HostContext) -> Runs:
        return Runs(context, self.pool)

    async def erase(self, identity: str) -> None:
        """End the identity's sessions and delete its data. Cancelling this stops only the wait."""
        erasing = self.pool.being_erased
        if identity not in erasing:
            erasing[identity] = self._removals.start(self._erase(identity))
        await asyncio.shield(erasing[identity])

    async def close(self) -> None:
        await self._loops.cancel()
        await self._attach_server.close()
        await asyncio.gather(self.pool.close(), self.apps.close(), self.context.catalog.close())
        await asyncio.gather(*(close() for close in self.closers))
        await self._removals.wait()

    async def _erase(self, identity: str) -> None:
        try:
            await asyncio.gather(
                *(session.close(discard=True) for session in self.pool.of(identity)),
                *(erase(identity) for erase in self.erasers),
            )
            config = self.context.catalog.usable_config().model_copy(update={"identity": identity})
            await asyncio.to_thread(identities.erase, config)
            await self.context.shared.history.erase(config, identity)
        finally:
            del self.pool.being_erased[identity]

    def _sweep(self) -> asyncio.Future[None]:
        config = self.context.catalog.source.last_valid
        return self._removals.start(asyncio.to_thread(identities.sweep, config))

    async def _keep_sweeping(self, sweep: asyncio.Future[None]) -> None:
        while True:
            await asyncio.wait([sweep])
            settings = self.context.catalog.source.last_valid.code_execution
            seconds = min(settings.snapshots.max_age, settings.artifacts.max_age)
            await asyncio.sleep(min(max(seconds, _MIN_SWEEP_SECONDS), _MAX_SWEEP_SECONDS))
            sweep = self._sweep()

    async def _follow_changes(self) -> None:
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            self.context.catalog.follow_changes()
