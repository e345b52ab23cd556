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

# For a relay to remove its files and exit, once its link is closed.
_LEAVE_SECONDS = 5.0
# A session that is closing removes its folder on the host within this time of its kernel's end.
_CLOSING_SECONDS = 1.0
_FAILURE_SECONDS = 10.0
_NOISE_BYTES = 500

# Beyond the grace, for the relay to kill the kernel and say so.
_STOP_SECONDS = 4.0


class RemoteKernel:
    """A kernel at the far end of a link, as a session sees it."""

    def __init__(
        self, stream: RelayStream, opened: OpenStream, redact: Callable[[str], str]
    ) -> None:
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.drain_output = stream.drain_output
        self.pause_output = stream.pause_output
        self.resume_output = stream.resume_output
        self._stream, self._opened, self._redact = stream, opened, redact

    async def watch(self) -> None:
        """Returns once `exited` is set."""
        stream = self._stream
        await first_of(stream.status, stream.ended)
        if stream.status.done():
            self.exited.set_result(stream.status.result())
            return
        if (why := stream.ended.result()) is None:
            words = await self._opened.transport.last_words()
            why = f"the link to {self._opened.name} dropped" + (f" ({words})" if words else "")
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
class _Arrival:
    stream: RelayStream
    opened: OpenStream
    report: launch_settings.Report
    confinement: Confinement


class RemoteLauncher:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._tasks = Tasks()
        self._logins = Logins()
        self._closing: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._kept: set[Path] = set()
        """The host's folders of the sessions whose files wait on a far side."""
        self._known: tuple[object, Confinement | str, float] | None = None
        """Settings, what they last led to, and until when that answers a survey."""

    async def confinement(self, context: LaunchContext) -> Confinement:
        """Connects only if no launch has shown the answer for these settings."""
        if self._known is not None:
            settings, outcome, expiry = self._known
            if settings == _settings_of(context) and time.monotonic() < expiry:
                if isinstance(outcome, str):
                    raise LaunchError(outcome)
                return outcome
        scratch = Path(tempfile.mkdtemp(prefix="survey-", dir=context.runtime_base))
        try:
            arrival = await self._arrive(context, scratch, {}, lambda *_: None)
            await self._leave(arrival.stream, arrival.opened, _LEAVE_SECONDS)
        finally:
            remove_folder(scratch)
        return arrival.confinement

    async def launch(self, request: LaunchRequest) -> Launched:
        context = request.context
        arrival = await self._arrive(context, request.scratch, request.endpoints, request.on_output)
        stream, opened = arrival.stream, arrival.opened
        try:
            settings = await asyncio.to_thread(
                launch_settings.for_the_kernel, request, arrival.report
            )
            if len(payload := json.dumps(settings).encode()) > MAX_PAYLOAD_BYTES:
                raise LaunchError(f"The cells' variables take over {MAX_PAYLOAD_BYTES:,} bytes.")
        except BaseException:
            self._tasks.start(self._leave(stream, opened, _LEAVE_SECONDS))
            raise
        context.redactor.learn_variables(settings["environment"])
        stream.outlet.send(Kind.START, 0, payload)
        kernel = RemoteKernel(stream, opened, context.redactor.text)
        self._tasks.start(self._attend(kernel, stream, opened, request.scratch))
        confinement = arrival.confinement
        if (
            opened.confinement is None
        ):  # The sandbox was made there, so only the relay can check it.
            confinement = replace(confinement, changed_path=stream.changed_path)
        return Launched(kernel, confinement, arrival.report.scratch)

    async def close(self) -> None:
        if not self._closing.done():
            self._closing.set_result(None)
        await self._tasks.wait()
        await self._route.close()

    async def _arrive(
        self,
        context: LaunchContext,
        scratch: Path,
        endpoints: Mapping[str, str],
        on_output: Callable[[StreamName, bytes], None],
    ) -> _Arrival:
        closed = {path for path in self._kept if not path.exists()}
        names = list(map(launch_settings.session_name, closed))
        try:
            settings = await asyncio.to_thread(
                launch_settings.for_the_relay, context, scratch, names
            )
            settings["is_for_a_cell"] = bool(endpoints)  # A survey must leave the workspace alone.
            is_ssh = context.config.code_execution.launcher.type == "ssh"
            connect = partial(self._connect, context, scratch, endpoints, on_output, settings)
            stream, opened, report = await (self._logins.run(connect) if is_ssh else connect())
        except BaseException as error:
            # A cell that did not start asks for a survey, which must not connect all over again.
            may_be_its_own = (
                context.options.dir or context.options.python or context.options.metadata
            )
            if not (may_be_its_own or self._knows(context)):
                why = str(error) or "The far side has not answered yet."
                self._known = _settings_of(context), why, time.monotonic() + _FAILURE_SECONDS
            raise
        self._kept -= closed
        stream.keep_alive(context.config.code_execution.launcher.heartbeat_timeout)
        confinement = opened.confinement or launch_settings.confinement_of(
            report, context, opened.name
        )
        self._known = _settings_of(context), confinement, math.inf
        return _Arrival(stream, opened, report, confinement)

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
            self._tasks.start(self._leave(stream, opened, 0))
            raise

    def _knows(self, context: LaunchContext) -> bool:
        return self._known is not None and self._known[::2] == (_settings_of(context), math.inf)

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

    async def _attend(
        self, kernel: RemoteKernel, stream: RelayStream, opened: OpenStream, scratch: Path
    ) -> None:
        try:
            await kernel.watch()
            if not opened.overrides.get("scratch"):
                await first_of(self._closing, stream.ended, timeout=_CLOSING_SECONDS)
                is_open = await asyncio.to_thread(scratch.exists)
                if is_open and not (self._closing.done() or stream.ended.done()):
                    stream.outlet.send(Kind.KEEP)
                    self._kept.add(scratch)
        finally:
            is_sound = not stream.ended.done() or stream.ended.result() is None
            await self._leave(stream, opened, _LEAVE_SECONDS if is_sound else 0)

    async def _leave(self, stream: RelayStream, opened: OpenStream, grace: float) -> None:
        stream.close()
        await opened.transport.close(grace)


def _settings_of(context: LaunchContext) -> object:
    settings = context.config.code_execution
    return settings.launcher, settings.sandbox, settings.read_only, context.workspace


async def _report_from(
    stream: RelayStream, opened: OpenStream, context: LaunchContext
) -> launch_settings.Report:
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


LOGINS_AT_ONCE = 6
LOGIN_PAUSES = (0.25, 0.5, 1.0, 2.0)

# These come before the login, so nothing has run on the far side.
_DROPPED = re.compile(
    r"(kex|ssh)_exchange_identification|Connection (closed|reset) by \S+ port|Exceeded MaxStartups"
)

T = TypeVar("T")


class Logins:
    """Paces SSH logins.

    By default sshd drops new connections at random while ten are logging in.
    """

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(LOGINS_AT_ONCE)

    async def run(self, connect: Callable[[], Awaitable[T]]) -> T:
        async with self._turns:
            for pause in LOGIN_PAUSES:
                try:
                    return await connect()
                except LaunchError as error:
                    if not _DROPPED.search(str(error)):
                        raise
                await asyncio.sleep(pause)
            return await connect()
