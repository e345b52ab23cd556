"""What a host holds while it runs. It is imported only once the first kernel is starting."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from hermes_host.cells.context import HostContext
from hermes_host.notebook.attach_server import AttachServer
from hermes_host.processes.reaper import Reaper
from hermes_host.services import BackgroundServices
from hermes_host.sessions.pool import Pool
from hermes_host.sessions.runs import Runs
from hermes_host.telemetry import Telemetry

# Calls read the config themselves. This only keeps the description and the servers in step.
_FOLLOW_SECONDS = 0.5


class Running:
    def __init__(self, context: HostContext, reaper: Reaper) -> None:
        self.context = context
        self.is_closing = False
        context.shared.observers.add(Telemetry())
        self.pool = pool = Pool(context)
        self.loop = asyncio.get_running_loop()
        self.closers: list[Callable[[], Awaitable[None]]] = []
        """Of the frontends that last as long as the host."""
        self.apps = BackgroundServices(context.launch_context, context.shared.runtime, reaper)
        self._attach_server = AttachServer(context, lambda: pool.sessions)
        self._follower: asyncio.Task[None] | None = None

    async def open(self, *, follow: bool) -> None:
        await self._attach_server.open()
        # A killed host leaves its unnamed sessions' variables behind.
        folder = self.context.snapshots().quota_folder(self.context.catalog.usable_config())
        self.closers.append(partial(asyncio.shield, self.loop.run_in_executor(None, folder.sweep)))
        if follow:
            self.context.catalog.follow_changes()
            self._follower = asyncio.create_task(self._follow_changes())

    def runs(self, context: HostContext) -> Runs:
        return Runs(context, self.pool)

    async def close(self) -> None:
        if self._follower is not None:
            self._follower.cancel()
        await self._attach_server.close()
        await asyncio.gather(self.pool.close(), self.apps.close(), self.context.catalog.close())
        await asyncio.gather(*(close() for close in self.closers))

    async def _follow_changes(self) -> None:
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            self.context.catalog.follow_changes()
