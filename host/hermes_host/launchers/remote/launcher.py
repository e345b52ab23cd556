"""Starts a kernel on a remote machine, by any route."""

import asyncio
import json
import math
import os
import re
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext, Launched, LaunchRequest, StreamName
from hermes_host.launchers.remote import bundle, launch_settings
from hermes_host.launchers.remote.route import OpenStream, Route
from hermes_host.launchers.remote.stream import RelayStream
from hermes_host.processes.child import Lost
from hermes_host.sandbox.spec import Confinement
from hermes_host.storage.folders import remove_folder
from hermes_host.tasks import Tasks, first_of
from hermes_kernel.relay.frames import MAX_PAYLOAD_BYTES, Kind

# How long a relay gets to remove its files and exit, once its stream is closed.
_EXIT_SECONDS = 5.0
# A session that is closing removes its folder on the host within this time of its kernel's end.
_CLOSING_SECONDS = 1.0
# How long `confinement` repeats a failure to connect before it tries again.
_FAILURE_SECONDS = 10.0
# How much of what was printed before the relay started goes into an error.
_NOISE_BYTES = 500
# How long a relay gets, beyond the grace, to kill the kernel and confirm it.
_STOP_SECONDS = 4.0

LOGINS_AT_ONCE = 6
LOGIN_PAUSES = (0.25, 0.5, 1.0, 2.0)

# ssh prints these before the login, so nothing has run yet and it is safe to try again.
_DROPPED = re.compile(
    r"(kex|ssh)_exchange_identification|Connection (closed|reset) by \S+ port|Exceeded MaxStartups"
)

T = TypeVar("T")


class RemoteKernel:
    """The `KernelProcess` of a kernel on a remote machine."""

    def __init__(
        self, stream: RelayStream, opened: OpenStream, redact: Callable[[str], str]
    ) -> None:
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.drain_output = stream.drain_output
        self.pause_output = stream.pause_output
        self.resume_output = stream.resume_output
        self._stream, self._opened, self._redact = stream, opened, redact

    async def watch(self) -> None:
        """Wait until the kernel exits or its stream ends, and then set `exited`."""
        stream = self._stream
        await first_of(stream.status, stream.ended)
        if stream.status.done():
            self.exited.set_result(stream.status.result())
            return
        if (why := stream.ended.result()) is None:
            words = await self._opened.transport.last_words()
            why = f"the stream to {self._opened.name} dropped" + (f" ({words})" if words else "")
        self.exited.set_result(Lost(self._redact(why)))

    async def stop(self, grace: float) -> None:
        if not self.exited.done():
            self._stream.outlet.send(Kind.STOP, int(grace * 1000))
            try:
                await first_of(self.exited, timeout=grace + _STOP_SECONDS)
            finally:
                if not self._stream.status.done():
                    self._stream.close("its relay did not confirm that it had stopped")
            await first_of(self.exited)


@dataclass(frozen=True)
class _ReadyRelay:
    """A relay that has sent its report, and waits to be told to start a kernel."""

    stream: RelayStream
    opened: OpenStream
    report: launch_settings.Report
    confinement: Confinement


class RemoteLauncher:
    """The `Launcher` for remote machines. Its route decides how they are reached."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._tasks = Tasks()
        self._logins = Logins()
        self._closing: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._kept_sessions: set[Path] = set()
        """The host's scratch folder of each session whose files a remote machine still keeps."""
        self._last_outcome: tuple[object, Confinement | str, float] | None = None
        """The last settings tried, their confinement or error, and when that answer expires."""

    async def confinement(self, context: LaunchContext) -> Confinement:
        """Return how a kernel would be confined. This connects only if that is not yet known."""
        if self._last_outcome is not None:
            settings, outcome, expiry = self._last_outcome
            if settings == _settings_of(context) and time.monotonic() < expiry:
                if isinstance(outcome, str):
                    raise LaunchError(outcome)
                return outcome
        scratch = Path(tempfile.mkdtemp(prefix="survey-", dir=context.runtime_base))
        try:
            relay = await self._start_relay(context, scratch, {}, lambda *_: None)
            await self._disconnect(relay.stream, relay.opened, _EXIT_SECONDS)
        finally:
            remove_folder(scratch)
        return relay.confinement

    async def launch(self, request: LaunchRequest) -> Launched:
        context = request.context
        relay = await self._start_relay(
            context, request.scratch, request.endpoints, request.on_output
        )
        stream, opened = relay.stream, relay.opened
        try:
            settings = await asyncio.to_thread(
                launch_settings.for_the_kernel, request, relay.report
            )
            if len(payload := json.dumps(settings).encode()) > MAX_PAYLOAD_BYTES:
                raise LaunchError(f"The cells' variables take over {MAX_PAYLOAD_BYTES:,} bytes.")
        except BaseException:
            self._tasks.start(self._disconnect(stream, opened, _EXIT_SECONDS))
            raise
        context.redactor.learn_variables(settings["environment"])
        stream.outlet.send(Kind.START, 0, payload)
        kernel = RemoteKernel(stream, opened, context.redactor.text)
        self._tasks.start(self._supervise(kernel, stream, opened, request.scratch))
        confinement = relay.confinement
        if opened.confinement is None:
            # The sandbox was made on the remote machine, so only the relay can check it.
            confinement = replace(confinement, changed_path=stream.changed_path)
        return Launched(kernel, confinement, relay.report.scratch)

    async def close(self) -> None:
        """Wait for every stream to be cleaned up, and then close the route."""
        if not self._closing.done():
            self._closing.set_result(None)
        await self._tasks.wait()
        await self._route.close()

    async def _start_relay(
        self,
        context: LaunchContext,
        scratch: Path,
        endpoints: Mapping[str, str],
        on_output: Callable[[StreamName, bytes], None],
    ) -> _ReadyRelay:
        """Connect, wait for the relay's report, and remember the outcome for `confinement`."""
        closed = {path for path in self._kept_sessions if not path.exists()}
        names = list(map(launch_settings.session_name, closed))
        try:
            settings = await asyncio.to_thread(
                launch_settings.for_the_relay, context, scratch, names
            )
            # `confinement` passes no endpoints, and must leave the workspace unchanged.
            settings["is_for_a_cell"] = bool(endpoints)
            is_ssh = context.config.code_execution.launcher.type == "ssh"
            connect = partial(self._connect, context, scratch, endpoints, on_output, settings)
            stream, opened, report = await (self._logins.run(connect) if is_ssh else connect())
        except BaseException as error:
            # After a failed start the host calls `confinement`, which should not connect again. A
            # failure is not remembered if the session's own options may have caused it.
            has_own_options = (
                context.options.dir or context.options.python or context.options.metadata
            )
            if not (has_own_options or self._has_connected(context)):
                why = str(error) or "The remote machine has not answered yet."
                self._last_outcome = _settings_of(context), why, time.monotonic() + _FAILURE_SECONDS
            raise
        self._kept_sessions -= closed
        stream.keep_alive(context.config.code_execution.launcher.heartbeat_timeout)
        confinement = opened.confinement or launch_settings.confinement_of(
            report, context, opened.name
        )
        self._last_outcome = _settings_of(context), confinement, math.inf
        return _ReadyRelay(stream, opened, report, confinement)

    async def _connect(
        self,
        context: LaunchContext,
        scratch: Path,
        endpoints: Mapping[str, str],
        on_output: Callable[[StreamName, bytes], None],
        settings: dict[str, Any],
    ) -> tuple[RelayStream, OpenStream, launch_settings.Report]:
        stream, opened = await self._open(context, scratch, endpoints, on_output)
        try:
            stream.outlet.write(
                await asyncio.to_thread(bundle.opening, settings | opened.overrides)
            )
            return stream, opened, await _report_from(stream, opened, context)
        except BaseException:
            self._tasks.start(self._disconnect(stream, opened, 0))
            raise

    def _has_connected(self, context: LaunchContext) -> bool:
        """Whether the last outcome is a success with these same settings."""
        return self._last_outcome is not None and self._last_outcome[::2] == (
            _settings_of(context),
            math.inf,
        )

    async def _open(
        self,
        context: LaunchContext,
        scratch: Path,
        endpoints: Mapping[str, str],
        on_output: Callable[[StreamName, bytes], None],
    ) -> tuple[RelayStream, OpenStream]:
        (their_source, sink), (source, their_sink) = os.pipe(), os.pipe()
        stream = RelayStream(source, sink, endpoints, on_output)
        try:
            return stream, await self._route.open(context, scratch, (their_source, their_sink))
        except BaseException as error:
            stream.close()
            if isinstance(error, OSError | ValueError):
                raise LaunchError(f"The launcher could not be started: {error}") from None
            raise
        finally:
            os.close(their_source)
            os.close(their_sink)

    async def _supervise(
        self, kernel: RemoteKernel, stream: RelayStream, opened: OpenStream, scratch: Path
    ) -> None:
        """Wait for a kernel to end, and then close its stream.

        If the session is still open, the relay is first told to keep the session's files.
        """
        try:
            await kernel.watch()
            if not opened.overrides.get("scratch"):
                await first_of(self._closing, stream.ended, timeout=_CLOSING_SECONDS)
                is_open = await asyncio.to_thread(scratch.exists)
                if is_open and not (self._closing.done() or stream.ended.done()):
                    stream.outlet.send(Kind.KEEP)
                    self._kept_sessions.add(scratch)
        finally:
            has_no_fault = not stream.ended.done() or stream.ended.result() is None
            await self._disconnect(stream, opened, _EXIT_SECONDS if has_no_fault else 0)

    async def _disconnect(self, stream: RelayStream, opened: OpenStream, grace: float) -> None:
        stream.close()
        await opened.transport.close(grace)


def _settings_of(context: LaunchContext) -> object:
    settings = context.config.code_execution
    return settings.launcher, settings.sandbox, settings.read_only, context.workspace


async def _report_from(
    stream: RelayStream, opened: OpenStream, context: LaunchContext
) -> launch_settings.Report:
    """Wait for the relay's report. Raises LaunchError with all that is known of the cause."""
    seconds = context.config.code_execution.launcher.connect_timeout
    await first_of(stream.report, stream.ended, timeout=seconds)
    if stream.report.done():
        try:
            return launch_settings.Report.model_validate_json(stream.report.result())
        except ValidationError:
            raise LaunchError(f"The relay on {opened.name} sent an unreadable report.") from None
    if stream.ended.done():
        why = stream.ended.result()
    else:
        why = f"There was no answer in {seconds:g} s (code_execution.launcher.connect_timeout)."
    printed = stream.noise[-_NOISE_BYTES:].decode(errors="replace").strip()
    parts = filter(None, [why, await opened.transport.last_words(), printed])
    message = "\n".join([f"No kernel could be started on {opened.name}.", *parts])
    raise LaunchError(context.redactor.text(message))


class Logins:
    """Paces SSH logins.

    By default sshd drops new connections at random while ten are logging in.
    """

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(LOGINS_AT_ONCE)

    async def run(self, connect: Callable[[], Awaitable[T]]) -> T:
        """Call `connect` when there is a free slot, and again if sshd drops the connection."""
        async with self._slots:
            for pause in LOGIN_PAUSES:
                try:
                    return await connect()
                except LaunchError as error:
                    if not _DROPPED.search(str(error)):
                        raise
                await asyncio.sleep(pause)
            return await connect()
