"""The route to a Ray cluster, through a bridge process that all of a host's sessions share.

Ray's driver takes over its process's signals and output, and can join only one cluster, so it is
kept out of the host's process.
"""

import asyncio
import json
import os
import socket
import sys
from importlib.util import find_spec
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.remote.bundle import PYTHON_ARGUMENTS
from hermes_host.launchers.remote.route import OpenStream, Program
from hermes_host.processes.reaper import Reaper

_BRIDGE = str(Path(__file__).with_name("ray_bridge.py"))
_BRIDGE_EXIT_SECONDS = 3.0
_LAST_WORDS_SECONDS = 1.0


class RayRoute:
    """The `Route` that runs each kernel in a Ray actor."""

    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper
        self._bridges: dict[str, _Bridge] = {}

    async def open(
        self, context: LaunchContext, scratch: Path, stdio: tuple[int, int]
    ) -> OpenStream:
        if find_spec("ray") is None:
            raise LaunchError(
                "The ray launcher needs Ray. Install hermes-kernel with its extra `ray`, as in "
                "pip install '.[ray]'."
            )
        launcher = context.config.code_execution.launcher
        bridge = self._bridges.get(launcher.address)
        if bridge is None or bridge.program.exited.done():
            if bridge is not None:
                bridge.requests.close()
            bridge = self._bridges[launcher.address] = _Bridge(launcher.address, self._reaper)
        request = {
            "python": launcher.python,
            "arguments": PYTHON_ARGUMENTS,
            "resources": {"cpu": 1, **launcher.resources},
        }
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                ours.sendall(json.dumps(request).encode() + b"\n")
                socket.send_fds(bridge.requests, [b"+"], [*stdio, theirs.fileno()])
            except OSError:
                ours.close()
                raise
        # A worker's own folder is wherever someone ran `ray start`.
        overrides = {"starts_in_workspace": False}
        return OpenStream(_Actor(ours, bridge.program), "a Ray node", overrides)

    async def close(self) -> None:
        while self._bridges:
            _, bridge = self._bridges.popitem()
            bridge.requests.close()
            await bridge.program.close(_BRIDGE_EXIT_SECONDS)


class _Bridge:
    """A running `ray_bridge.py`, with the socket on which it takes requests."""

    def __init__(self, address: str, reaper: Reaper) -> None:
        self.requests, theirs = socket.socketpair()
        self.requests.setblocking(False)
        env = {"RAY_USAGE_STATS_ENABLED": "0", **os.environ}
        with theirs, open(os.devnull, "wb") as nowhere:
            argv = [sys.executable, "-P", _BRIDGE, address]
            stdio = (theirs.fileno(), nowhere.fileno())
            self.program = Program(argv, env, Path("/"), reaper, stdio, name="Ray's driver")


class _Actor:
    """The `Transport` of one actor.

    The bridge reports the actor's state on the `status` socket, as lines of JSON, and kills the
    actor when that socket is closed.
    """

    def __init__(self, status: socket.socket, bridge: Program) -> None:
        self._status, self._bridge = status, bridge
        self._text = b""
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._loop.add_reader(status.fileno(), self._read)

    async def last_words(self) -> str:
        await asyncio.wait([self._ended], timeout=_LAST_WORDS_SECONDS)
        if lines := self._text.splitlines():
            return str(json.loads(lines[-1])) or await self._bridge.last_words()
        return await self._bridge.last_words() or "Ray's driver has not reached the cluster."

    async def close(self, grace: float) -> None:
        await asyncio.wait([self._ended], timeout=grace)
        self._loop.remove_reader(self._status.fileno())
        self._status.close()

    def _read(self) -> None:
        try:
            data = self._status.recv(65536)
        except OSError:
            data = b""
        self._text += data
        if not data:
            self._loop.remove_reader(self._status.fileno())
            self._ended.set_result(None)
