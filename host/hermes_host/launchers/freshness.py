"""Tells whether a kernel that was started earlier is still what a launch would give."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.local_launch import LocalLaunch, arrange
from hermes_host.launchers.python import interpreters
from hermes_host.sandbox.paths import file_identity


def fingerprint(launch: LocalLaunch) -> object:
    """This reads the disk. Take it before the kernel starts."""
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


def still_holds(launch: LocalLaunch, before: object, context: LaunchContext) -> bool:
    with suppress(LaunchError, OSError):
        now = arrange(context, launch.scratch, launch.sockets, launch.interpreter)
        return fingerprint(now) == before
    return False


def _installation(launch: LocalLaunch) -> Iterator[Path]:
    """A kernel reads a new `.pth` file, or an upgraded package, only when it starts."""
    yield launch.interpreter.path
    if (venv := launch.interpreter.venv) is not None:
        yield from (venv / "pyvenv.cfg", *venv.glob("lib/python*/site-packages"))


def _status(path: str | Path) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_mtime_ns
