"""The parts of a host that exist only while it runs.

This module is slow to import, so the host imports it while the first kernel is starting.
"""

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

# How often the config is checked for changes, to keep the tool's description and the servers up to
# date. The gate does not depend on this, because each call reads the config itself.
_FOLLOW_SECONDS = 0.5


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
        self.apps = BackgroundServices(context.launch_context, context.shared.runtime, reaper)
        self._attach_server = AttachServer(context, lambda: pool.sessions)
        self._follower: asyncio.Task[None] | None = None

    async def open(self, *, follow: bool) -> None:
        """Start the background work. With `follow`, also watch the config for changes."""
        await self._attach_server.open()
        # A host that was killed leaves its unnamed sessions' variables on disk, so remove them.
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
