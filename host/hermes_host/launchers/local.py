"""Starts a kernel on this machine, in a sandbox."""

import asyncio
import json
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from hermes_host.launchers.base import Confinement, Launched, LaunchError, LaunchRequest, Site
from hermes_host.launchers.freshness import fingerprint, still_holds
from hermes_host.launchers.python.packages import Packages
from hermes_host.launchers.sandbox.choice import prepare
from hermes_host.launchers.venue import open_venue
from hermes_host.processes.reaper import Reaper

if TYPE_CHECKING:
    from hermes_host.launchers.python.supplier import Supplier


class LocalLauncher:
    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper

    async def survey(self, site: Site) -> Confinement:
        return (await asyncio.to_thread(prepare, site, [], None)).confinement

    async def launch(self, request: LaunchRequest) -> Launched:
        venue = await open_venue(request.site, request.scratch, request.sockets, self._reaper)
        is_current = partial(still_holds, venue, await asyncio.to_thread(fingerprint, venue))
        packages = Packages(venue)
        supplier = cache(partial(self._supplier, packages))
        if packages.are_needed_at_the_start:
            await supplier().provide()
        if packages.shared:
            venue = await asyncio.to_thread(venue.showing, packages.shared)
        try:
            child = venue.start(
                packages.command,
                self._reaper,
                partial(request.on_output, "stdout"),
                partial(request.on_output, "stderr"),
            )
        except (OSError, ValueError) as error:
            raise LaunchError(f"The kernel could not be started: {error}") from None
        settings = {
            **request.options,
            "endpoints": dict(request.endpoints),
            "key": request.key,
            "profile": str(venue.home / ".ipython"),
            "layers": list(map(str, packages.layers)),
        }
        child.write(json.dumps(settings).encode() + b"\n")
        confinement = venue.sandbox.confinement
        confinement = replace(confinement, advice=(*confinement.advice, *venue.notes))
        return Launched(
            child, confinement, str(venue.temp), lambda words: supplier().install(words), is_current
        )

    def _supplier(self, packages: Packages) -> "Supplier":
        # Late, since most kernels need nothing installed and should not wait for its imports.
        from hermes_host.launchers.python.supplier import Supplier

        return Supplier(packages, self._reaper)
