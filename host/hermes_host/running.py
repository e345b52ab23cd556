"""What a host holds while it runs. It is imported only once the first kernel is starting."""

import asyncio

from hermes_host.launchers.background import BackgroundServices
from hermes_host.processes.reaper import Reaper
from hermes_host.sessions.notebook.lobby import Lobby
from hermes_host.sessions.pool import Pool
from hermes_host.sessions.runs import Runs
from hermes_host.sessions.scripts import Library, ScriptInfo
from hermes_host.sessions.services import Services

# Calls read the config themselves. This only keeps the description and the servers in step.
_FOLLOW_SECONDS = 0.5


class Running:
    def __init__(self, services: Services, reaper: Reaper) -> None:
        self.services = services
        self.pool = pool = Pool(services)
        self.runs = Runs(services, pool)
        self.apps = BackgroundServices(services.site, services.runtime, reaper)
        self._lobby = Lobby(services, lambda: pool.sessions)
        self._follower: asyncio.Task[None] | None = None

    async def open(self, *, follow: bool) -> None:
        await self._lobby.open()
        if follow:
            self.services.catalog.follow_changes()
            self._follower = asyncio.create_task(self._follow_changes())

    async def scripts(self) -> list[ScriptInfo]:
        return await asyncio.to_thread(Library(self.services.site()).listing)

    async def close(self) -> None:
        if self._follower is not None:
            self._follower.cancel()
        await self._lobby.close()
        await asyncio.gather(self.pool.close(), self.apps.close(), self.services.catalog.close())

    async def _follow_changes(self) -> None:
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            self.services.catalog.follow_changes()
