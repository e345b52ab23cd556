"""Checks a container's mounts, runs the relay on the remote machine, and clears up after it."""

import asyncio
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hermes_kernel.relay import folders, start
from hermes_kernel.relay.serve import Relay


def main(launch_settings: dict[str, Any], own_folder: str) -> None:
    """Run the relay until its stream ends. `own_folder` holds the unpacked code."""
    if problem := start.problem():
        sys.exit(problem)
    if target := misplaced(launch_settings["inner_mounts"]):
        sys.exit(f"{target} was moved or replaced on the host while the container started.")
    if os.getpid() == 1:
        _become_init()
    # Whatever else is printed must not end up among the frames.
    source, sink = os.dup(0), os.dup(1)
    os.dup2(2, 1)

    own = folders.Held(Path(own_folder))
    base = own.path.parent
    folders.sweep(base, launch_settings["closed_sessions"])
    scratch = folders.Held(
        Path(launch_settings["scratch"] or folders.session_folder(base, launch_settings["session"]))
    )
    keep = bool(launch_settings["scratch"])
    try:
        keep |= asyncio.run(_serve(launch_settings, own.path, scratch.path, source, sink))
    finally:
        scratch.release(keep=keep)


async def _serve(
    launch_settings: dict[str, Any], own: Path, scratch: Path, source: int, sink: int
) -> bool:
    """Serve the stream, and return whether the host asked to keep the session's files."""
    # These are imported late, so that `start.problem` can first explain a missing package.
    from hermes_host.errors import LaunchError
    from hermes_host.launchers.remote.machine.launch import MachineLaunch

    (sockets := own / "s").mkdir()
    try:
        launch = MachineLaunch(launch_settings, own, scratch, sockets)
        report = launch.report()
    except (LaunchError, OSError) as error:
        raise SystemExit(str(error)) from None
    relay = Relay(source, sink, sockets, launch.start, launch.changed_path)
    await relay.serve(report, launch_settings["beat_seconds"])
    return relay.keeps_files


def _become_init() -> None:
    """Fork, and return in the child while the parent waits for orphans.

    A container's first process inherits every orphan.
    """
    if relay := os.fork():
        while (ended := os.wait())[0] != relay:
            pass
        os._exit(0 if ended[1] == 0 else 1)


def misplaced(inner_mounts: Iterable[Sequence[str]]) -> str | None:
    """Return the first mount that does not show what the host meant, or None.

    `inner_mounts` is `Layout.inner_mounts` of `remote/mounts.py`. This runs before any cell does.
    """
    sources = None
    for target, outer, between in inner_mounts:
        sources = sources or _sources()
        expected = sources.get(os.path.realpath(outer))
        if expected is None or sources.get(os.path.realpath(target)) != expected / between:
            return target
    return None


def _sources() -> dict[str, Path]:
    """Return the source of each mount point: its device, followed by the path on that device."""
    rows = (line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {_text(row[4]): Path(_text(row[2] + row[3])) for row in rows}


def _text(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field))
