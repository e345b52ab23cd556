"""The process that Jupyter starts in place of a kernel."""

import asyncio
import json
import os
import signal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from hermes_host.cells.context import HostContext
from hermes_host.config.loading import ForNotebook
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.config.source import find_config
from hermes_host.errors import HostError
from hermes_host.frontends.live_hosts import LiveSession
from hermes_host.host import Host
from hermes_host.notebook.attachment import EndedSession
from hermes_host.notebook.proxy import NotebookProxy
from hermes_host.notebook.sockets import JupyterSockets

_WATCH_SECONDS = 1.0


async def serve_notebook(
    connection_file: Path,
    config: Path | None,
    flags: Mapping[str, Any],
    spec_name: str | None,
    client: str | None,
) -> None:
    """Serve one notebook from a host of its own, until Jupyter shuts the kernel down."""
    async with AsyncExitStack() as stack:

        async def start_host() -> HostContext:
            host = Host(
                ForNotebook(config or find_config(), flags), for_a_person=True, client=client
            )
            return (await stack.enter_async_context(host)).context

        proxy = NotebookProxy(
            JupyterSockets(read_connection(connection_file)), connection_file, start_host, spec_name
        )
        try:
            await _run_until_stopped(proxy.finished.wait(), on_interrupt=proxy.interrupt)
        finally:
            await proxy.close()


async def serve_attached(connection_file: Path, session: LiveSession | None) -> None:
    """Connect Jupyter to another host's session.

    Jupyter would treat our exit as a crash, so this keeps answering after the session or its host
    has ended.
    """
    connection = read_connection(connection_file)

    async def serve() -> None:
        if session is None or not await session.serve(connection):
            ended = EndedSession(JupyterSockets(connection), Redactor())
            try:
                await ended.finished.wait()
            finally:
                await ended.close()

    await _run_until_stopped(serve(), on_interrupt=lambda: None)


def read_connection(path: Path) -> dict[str, Any]:
    """Read a Jupyter connection file. Raises HostError."""
    try:
        connection = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise HostError(f"The connection file {path} cannot be read: {error}") from None
    # The path is made absolute because a process in another folder may bind the socket.
    if connection.get("transport") == "ipc":
        connection["ip"] = os.path.abspath(connection.get("ip", ""))
    return connection


async def _run_until_stopped(work: Awaitable[Any], on_interrupt: Callable[[], None]) -> None:
    """Wait for `work`, unless a signal comes first or the Jupyter that started us ends."""
    loop = asyncio.get_running_loop()
    signalled = asyncio.Event()
    loop.add_signal_handler(signal.SIGINT, on_interrupt)
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, signalled.set)
    waits = [
        asyncio.ensure_future(wait) for wait in (work, signalled.wait(), _wait_for_jupyter_exit())
    ]
    done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in pending:
        wait.cancel()
    for wait in done:
        wait.result()


async def _wait_for_jupyter_exit() -> None:
    try:
        parent = psutil.Process(int(os.environ["JPY_PARENT_PID"]))
    except (KeyError, ValueError, psutil.Error):
        # Jupyter named no parent process, or it runs on another machine.
        await asyncio.Event().wait()
        return
    with suppress(psutil.Error):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110
            await asyncio.sleep(_WATCH_SECONDS)
