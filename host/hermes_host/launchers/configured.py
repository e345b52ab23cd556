"""Hands each launch to the launcher that the config names at that moment."""

from hermes_host.launchers.base import Confinement, Launched, Launcher, LaunchRequest, Site
from hermes_host.launchers.local import LocalLauncher
from hermes_host.processes.reaper import Reaper


class ConfiguredLauncher:
    def __init__(self, reaper: Reaper) -> None:
        self._launchers: dict[str, Launcher] = {"local": LocalLauncher(reaper)}

    async def survey(self, site: Site) -> Confinement:
        return await self._for(site).survey(site)

    async def launch(self, request: LaunchRequest) -> Launched:
        return await self._for(request.site).launch(request)

    async def close(self) -> None:
        """Called once every kernel has stopped."""

    def _for(self, site: Site) -> Launcher:
        return self._launchers[site.config.code_execution.launcher.type]
