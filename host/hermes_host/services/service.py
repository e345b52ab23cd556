"""One background service: its process, its log, and how the host learns its address.

A service is ready once it accepts a connection on its port, or prints a JSON line with `host` and
`port`. Its log keeps only the end of the output, redacted.
"""

import asyncio
import codecs
import ipaddress
import json
import os
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hermes_host.config.secrets.redaction import RedactedStream, Redactor
from hermes_host.errors import HostError, LaunchError
from hermes_host.launchers.base import LaunchContext, StreamName
from hermes_host.launchers.local_launch import prepare_launch
from hermes_host.processes.child import Child, describe_exit
from hermes_host.processes.reaper import Reaper
from hermes_host.storage.folders import RuntimeFolder, remove_folder
from hermes_kernel import supervise

READY_SECONDS = 180.0
GRACE_SECONDS = 5.0
MAX_LOG_CHARACTERS = 64_000
_TAIL_LINES, _TAIL_CHARACTERS = 200, 8000
_MAX_LINE_BYTES = 4096
_CUT = "[earlier output was dropped]\n"
_POLL_SECONDS = 0.05
_CONNECT_SECONDS = 1.0
_LOOPBACK = ("127.0.0.1", "::1")
_SUPERVISE = (sys.executable, "-I", "-S", os.path.realpath(supervise.__file__))


class ServiceError(HostError):
    """A background service cannot be started, or there is none."""


@dataclass(frozen=True)
class Service:
    """A background service that is ready at `url`."""

    path: str
    pid: int
    """The process from which all of the service's processes descend."""
    url: str


class ServiceProcess:
    """Runs one service, from its launch until the last of its processes has gone."""

    def __init__(
        self,
        context: LaunchContext,
        path: Path,
        command: str,
        port: int,
        runtime: RuntimeFolder,
        reaper: Reaper,
    ) -> None:
        self.port = port
        self.log = ServiceLog(context.redactor)
        self.service: Service | None = None
        """Set once it is ready."""
        self._path = path
        self._settled = asyncio.Event()
        self._failure = "it was stopped before it was ready."
        self._stop_asked = False
        self._work = asyncio.create_task(self._run(context, command, runtime, reaper))
        self._child: Child | None = None
        self._scratch: Path | None = None
        self.ended = asyncio.create_task(self._clean_up())

    async def ready(self) -> Service:
        """Wait until the service is ready.

        Raises ServiceError if it did not start, once its processes and files are gone.
        """
        await self._settled.wait()
        if self.service is None:
            output = f"\nThe end of its output:\n{self.log.tail()}" if self._child else ""
            raise ServiceError(
                f"The service in {self._path} did not start: {self._failure}{output}"
            )
        return self.service

    def stop(self) -> None:
        """Begin to stop the service. `ended` is done once it has stopped."""
        self._stop_asked = True
        self._work.cancel()

    async def _run(
        self, context: LaunchContext, command: str, runtime: RuntimeFolder, reaper: Reaper
    ) -> None:
        try:
            for host in _LOOPBACK:
                if await _accepts(host, self.port):
                    raise LaunchError(f"port {self.port} is in use. Give another, or none.")
            self._scratch = runtime.new_folder("b")
            launch = await prepare_launch(context, self._scratch, None, reaper)
            launch.environment["PORT"] = str(self.port)
            for warning in launch.warnings:
                self.log.write("stderr", f"[{warning}]\n".encode(errors="replace"))
            outputs = partial(self.log.write, "stdout"), partial(self.log.write, "stderr")
            self._child = child = launch.start([*_SUPERVISE, command], reaper, *outputs)
            async with asyncio.timeout(READY_SECONDS):
                url = await self._wait_for_url(child)
        except TimeoutError:
            self._failure = (
                f"in {READY_SECONDS:g} s it neither accepted a connection on port {self.port} "
                "nor printed a JSON line with its host and port."
            )
        except (LaunchError, OSError, ValueError) as error:
            self._failure = str(error)
        else:
            self.service = Service(str(self._path), child.pid, url)
            self._settled.set()
            await asyncio.wait([child.exited])

    async def _wait_for_url(self, child: Child) -> str:
        while not child.exited.done():
            if self.log.announced is not None:
                return self.log.announced
            for host in _LOOPBACK:
                if await _accepts(host, self.port):
                    return url_of(host, self.port)
            await asyncio.wait([child.exited], timeout=_POLL_SECONDS)
        raise LaunchError(f"it {describe_exit(child.exited.result())}.")

    async def _clean_up(self) -> None:
        try:
            await asyncio.wait([self._work])
            if (child := self._child) is not None:
                has_ended = child.exited.done() and not self._stop_asked
                await child.stop(GRACE_SECONDS)
                how = describe_exit(child.exited.result()) if has_ended else "was stopped"
                self.log.end(f"the service {how}")
            if self._scratch is not None:
                await asyncio.to_thread(remove_folder, self._scratch)
        finally:
            self._settled.set()


def free_port() -> int:
    with socket.create_server((_LOOPBACK[0], 0)) as listener:
        return int(listener.getsockname()[1])


async def _accepts(host: str, port: int) -> bool:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with suppress(OSError), socket.socket(family) as client:
        client.setblocking(False)
        async with asyncio.timeout(_CONNECT_SECONDS):
            await asyncio.get_running_loop().sock_connect(client, (host, port))
        # With nobody listening, a socket that is given that very port connects to itself.
        return bool(client.getsockname() != client.getpeername())
    return False


class ServiceLog:
    """The end of a service's output, and the address that the service announces in it."""

    def __init__(self, redactor: Redactor) -> None:
        self.announced: str | None = None
        """The URL in the first JSON line with a host and a port."""
        self._text = ""
        self._line = b""
        decoder = codecs.getincrementaldecoder("utf-8")
        self._streams = {
            name: (decoder("replace"), RedactedStream(redactor)) for name in ("stdout", "stderr")
        }

    def write(self, stream: StreamName, data: bytes) -> None:
        decoder, redacted = self._streams[stream]
        self._add(redacted.feed(decoder.decode(data)))
        if stream == "stdout" and self.announced is None:
            *lines, rest = (self._line + data).split(b"\n")
            self._line = rest[:_MAX_LINE_BYTES]
            self.announced = next(filter(None, map(_announced_url, lines)), None)

    def end(self, notice: str) -> None:
        """Flush what is held back, and add a last line that says how the service ended."""
        for decoder, redacted in self._streams.values():
            self._add(redacted.feed(decoder.decode(b"", True)) + redacted.flush())
        self._add(f"[{notice}]\n" if self._text[-1:] in "\n" else f"\n[{notice}]\n")

    def text(self) -> str:
        return _CUT + self._text[-MAX_LOG_CHARACTERS:] if self._is_cut() else self._text

    def tail(self) -> str:
        """Return the last lines, few enough for an error message."""
        return "\n".join(self._text[-_TAIL_CHARACTERS:].splitlines()[-_TAIL_LINES:])

    def _is_cut(self) -> bool:
        return len(self._text) > MAX_LOG_CHARACTERS

    def _add(self, text: str) -> None:
        self._text = (self._text + text)[-MAX_LOG_CHARACTERS - 1 :]


def url_of(host: str, port: int) -> str:
    """Build the URL for a listening address.

    Raises ValueError unless `host` is an IP address or `localhost`.
    """
    if host != "localhost":
        address = ipaddress.ip_address(host.strip("[]").partition("%")[0] or "0.0.0.0")
        host = str(address)
        if address.is_unspecified:
            host = "127.0.0.1" if address.version == 4 else "::1"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announced_url(line: bytes) -> str | None:
    if len(line) < _MAX_LINE_BYTES and line.lstrip().startswith(b"{"):
        with suppress(ValueError, RecursionError):
            match json.loads(line):
                case {"host": str(host), "port": int() | str() as port}:
                    return url_of(host, int(port)) if 0 < int(str(port)) < 65536 else None
    return None
