"""Starts a kernel on this machine, in a sandbox."""

import asyncio
import json
import socket
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext, Launched, LaunchRequest
from hermes_host.launchers.freshness import fingerprint, still_holds
from hermes_host.launchers.local_launch import prepare_launch
from hermes_host.launchers.packages.layers import Packages
from hermes_host.launchers.sandbox_spec import spec_for
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.backends.selection import prepare
from hermes_host.sandbox.confinement import Confinement

if TYPE_CHECKING:
    from hermes_host.launchers.packages.supplier import Supplier


class LocalLauncher:
    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper

    async def survey(self, context: LaunchContext) -> Confinement:
        sandbox = await asyncio.to_thread(lambda: prepare(spec_for(context)))
        return sandbox.confinement

    async def launch(self, request: LaunchRequest) -> Launched:
        launch = await prepare_launch(
            request.context, request.scratch, request.sockets, self._reaper
        )
        is_current = partial(still_holds, launch, await asyncio.to_thread(fingerprint, launch))
        packages = Packages(launch)
        supplier = cache(partial(self._supplier, packages))
        if packages.are_needed_at_the_start:
            await supplier().provide()
        if packages.shared:
            launch = await asyncio.to_thread(launch.showing, packages.shared)
        confinement = launch.sandbox.confinement
        ours, theirs = socket.socketpair() if confinement.has_proxy else (None, None)
        try:
            outputs = partial(request.on_output, "stdout"), partial(request.on_output, "stderr")
            child = launch.start(
                packages.command, self._reaper, *outputs, theirs.fileno() if theirs else None
            )
        except (OSError, ValueError) as error:
            if ours is not None:
                ours.close()
            raise LaunchError(f"The kernel could not be started: {error}") from None
        finally:
            if theirs is not None:
                theirs.close()
        settings = {
            **request.options,
            "endpoints": dict(request.endpoints),
            "key": request.key,
            "profile": str(launch.home / ".ipython"),
            "layers": list(map(str, packages.layers)),
            "has_own_tmp": confinement.has_own_tmp,
        }
        child.write(json.dumps(settings).encode() + b"\n")
        confinement = replace(confinement, advice=(*confinement.advice, *launch.notes))
        return Launched(
            child,
            confinement,
            str(launch.temp),
            lambda words: supplier().install(words),
            is_current,
            ours,
        )

    def _supplier(self, packages: Packages) -> "Supplier":
        # Late, since most kernels need nothing installed and should not wait for its imports.
        from hermes_host.launchers.packages.supplier import Supplier

        return Supplier(packages, self._reaper)
