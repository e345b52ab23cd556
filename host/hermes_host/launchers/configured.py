"""Hands each launch to the launcher that the config names at that moment."""

import asyncio
import pkgutil
from typing import TYPE_CHECKING

from hermes_host.launchers.base import LaunchContext, Launched, Launcher, LaunchRequest
from hermes_host.launchers.local import LocalLauncher
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.spec import Confinement

if TYPE_CHECKING:
    from hermes_host.launchers.remote.launcher import RemoteLauncher

_ROUTES = {
    "container": "container:ContainerRoute",
    "ssh": "commands:SshRoute",
    "command": "commands:CommandRoute",
    "ray": "cluster:RayRoute",
}
"""The class in `remote/` for each `launcher.type` other than `local`."""


class ConfiguredLauncher:
    """The `Launcher` that a host uses. It creates each remote launcher when first needed."""

    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper
        self._local = LocalLauncher(reaper)
        self._remote: dict[str, RemoteLauncher] = {}

    async def confinement(self, context: LaunchContext) -> Confinement:
        return await self._for(context).confinement(context)

    async def launch(self, request: LaunchRequest) -> Launched:
        return await self._for(request.context).launch(request)

    async def close(self) -> None:
        """Close the remote launchers. Call this once every kernel has stopped."""
        await asyncio.gather(*(launcher.close() for launcher in self._remote.values()))

    def _for(self, context: LaunchContext) -> Launcher:
        kind = context.config.code_execution.launcher.type
        if kind == "local":
            return self._local
        if kind not in self._remote:
            # This is imported late, so that a host with only local kernels starts faster.
            from hermes_host.launchers.remote.launcher import RemoteLauncher

            route = pkgutil.resolve_name(f"{__package__}.remote.{_ROUTES[kind]}")
            self._remote[kind] = RemoteLauncher(route(self._reaper))
        return self._remote[kind]
