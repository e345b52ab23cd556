"""Starts a kernel in a sandbox on this machine, and tells whether an earlier one is current."""

import asyncio
import json
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext, Launched, LaunchRequest
from hermes_host.launchers.local_launch import LocalLaunch, arrange, prepare_launch
from hermes_host.launchers.packages.layers import Packages
from hermes_host.launchers.python import interpreters
from hermes_host.launchers.sandbox_spec import spec_for
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.backends.selection import prepare
from hermes_host.sandbox.paths import file_identity
from hermes_host.sandbox.spec import Confinement

if TYPE_CHECKING:
    from hermes_host.launchers.packages.supplier import Supplier


class LocalLauncher:
    """The `Launcher` that runs kernels as sandboxed child processes of the host."""

    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper

    async def confinement(self, context: LaunchContext) -> Confinement:
        sandbox = await asyncio.to_thread(lambda: prepare(spec_for(context)))
        return sandbox.confinement

    async def launch(self, request: LaunchRequest) -> Launched:
        launch = await prepare_launch(
            request.context, request.scratch, request.sockets, self._reaper
        )
        is_current = partial(_is_current, launch, await asyncio.to_thread(_fingerprint, launch))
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
        confinement = replace(confinement, advice=(*confinement.advice, *launch.warnings))
        return Launched(
            child,
            confinement,
            str(launch.temp),
            lambda words, gate: supplier().install(words, gate),
            is_current,
            ours,
        )

    def _supplier(self, packages: Packages) -> "Supplier":
        # This is imported late, since most kernels need nothing installed.
        from hermes_host.launchers.packages.supplier import Supplier

        return Supplier(packages, self._reaper)


def _fingerprint(launch: LocalLaunch) -> object:
    """Return a value that changes whenever a new launch would differ from this one.

    This reads the disk. Take it before the kernel starts, so that no change is missed.
    """
    sandbox, confinement = launch.sandbox, launch.sandbox.confinement
    named = (
        *sandbox.prefix,
        *sandbox.limits.get("mounts", ()),
        *(p for paths in sandbox.limits.get("files", {}).values() for p in paths),
    )
    return (
        interpreters.candidates(launch.context),
        (sandbox.prefix, sandbox.limits, launch.environment, launch.cwd),
        (confinement.gaps, confinement.advice),
        # A mount or a rule holds for a file, not for another that has since been given its name.
        [file_identity(Path(path)) for path in dict.fromkeys(named) if str(path).startswith("/")],
        [_status(path) for path in _installation(launch)],
    )


def _is_current(launch: LocalLaunch, before: object, context: LaunchContext) -> bool:
    """Whether a kernel with the fingerprint `before` is still what a launch would give."""
    with suppress(LaunchError, OSError):
        now = arrange(context, launch.scratch, launch.sockets, launch.interpreter)
        return _fingerprint(now) == before
    return False


def _installation(launch: LocalLaunch) -> Iterator[Path]:
    """Yield the paths that change when a package is installed or upgraded.

    A kernel reads a new `.pth` file, or an upgraded package, only when it starts.
    """
    yield launch.interpreter.path
    if (venv := launch.interpreter.venv) is not None:
        yield from (venv / "pyvenv.cfg", *venv.glob("lib/python*/site-packages"))


def _status(path: str | Path) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_mtime_ns
