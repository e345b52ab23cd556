"""Runs the relay on the far side, and clears up after it."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

from hermes_host.launchers.remote.machine.mounted import misplaced
from hermes_kernel.relay import folders, start
from hermes_kernel.relay.serve import Relay


def main(order: dict[str, Any], own_folder: str) -> None:
    if problem := start.problem():
        sys.exit(problem)
    if target := misplaced(order["inner_mounts"]):
        sys.exit(f"{target} was moved or replaced on the host while the container started.")
    if os.getpid() == 1:
        _become_init()
    # Whatever else is printed must not end up among the frames.
    source, sink = os.dup(0), os.dup(1)
    os.dup2(2, 1)

    own = folders.Held(Path(own_folder))
    base = own.path.parent
    folders.sweep(base, order["closed_sessions"])
    scratch = folders.Held(Path(order["scratch"] or folders.session_folder(base, order["session"])))
    keep = bool(order["scratch"])
    try:
        keep |= asyncio.run(_serve(order, own.path, scratch.path, source, sink))
    finally:
        scratch.release(keep=keep)


async def _serve(order: dict[str, Any], own: Path, scratch: Path, source: int, sink: int) -> bool:
    # Late: these need packages whose absence has to be explained first.
    from hermes_host.errors import LaunchError
    from hermes_host.launchers.remote.machine.launch import FarLaunch

    (sockets := own / "s").mkdir()
    try:
        launch = FarLaunch(order, own, scratch, sockets)
        report = launch.report()
    except (LaunchError, OSError) as error:
        raise SystemExit(str(error)) from None
    relay = Relay(source, sink, sockets, launch.start, launch.changed_path)
    await relay.serve(report, order["beat_seconds"])
    return relay.keeps_files


def _become_init() -> None:
    """A container's first process inherits every orphan, and has to wait for them."""
    if relay := os.fork():
        while (ended := os.wait())[0] != relay:
            pass
        os._exit(0 if ended[1] == 0 else 1)
