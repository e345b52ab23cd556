"""Serves one client on stdin and stdout, from before the host has started."""

import asyncio
import json
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from hermes_host.host_view import HostView
from hermes_host.serving.mcp.description import ANNOUNCE_SECONDS, ServerDescription
from hermes_host.serving.mcp.opening import Opening, key_of
from hermes_host.serving.operations.requester import Json
from hermes_host.tasks import Tasks, first_of
from hermes_host.tools.mcp.connect import import_in_a_thread

_FIRST_LINE_SECONDS = 0.02


async def serve_stdio(
    host: HostView, description: ServerDescription, start: Callable[[], Awaitable[None]] | None
) -> None:
    """Serve until the client closes stdin. `start` starts the host if it is not running yet.

    People keep many windows open in which no tool is ever called. So the SDK, the kernel and the
    servers all wait until a message needs them.
    """
    host.catalog.use_stored_listings(starts_late=True)
    opening = Opening(description)
    lines = _StdioLines(opening)
    try:
        await first_of(lines.first_answer, timeout=_FIRST_LINE_SECONDS)
        if start is not None:
            await start()
        # It is the SDK that tells the client of a changed description.
        while not await first_of(lines.opening_ended, timeout=ANNOUNCE_SECONDS):
            if description.is_outdated():
                break
        if lines.has_only_greeted:
            await lines.early_answers.wait()
            return
        if opening.first_cell is not None:
            _start_for_cell(host, opening.first_cell)
        await import_in_a_thread(f"{__package__}.server")
        from hermes_host.serving.mcp.server import serve_lines

        opening.is_over = True
        await serve_lines(host, description, lines)
    finally:
        await lines.early_answers.cancel()


def _start_for_cell(host: HostView, code: str) -> None:
    """Start the kernel and the servers of a first cell, which then load while the SDK does."""
    if host.context.spare is not None:
        host.context.spare.fill()
    host.catalog.prepare_for_cell(code)


class _StdioLines:
    """The client's stdin and stdout, which the SDK uses as both its input and its output file.

    Descriptors 0 and 1 are redirected, so nothing else in this process or a child can reach the
    client. The SDK gets the lines that `Opening` has answered too, and its answers are dropped.
    """

    def __init__(self, opening: Opening) -> None:
        self._loop = asyncio.get_running_loop()
        self.first_answer: asyncio.Future[None] = self._loop.create_future()
        self.opening_ended: asyncio.Future[None] = self._loop.create_future()
        self.has_only_greeted = False
        """Whether the client has closed stdin, and has asked nothing that needs the SDK."""
        self.early_answers = Tasks()
        self._opening = opening
        self._unread: asyncio.Queue[str] = asyncio.Queue()
        self._answered: set[object] = set()
        self._writing = asyncio.Lock()
        stdin, self._stdout = os.dup(0), os.dup(1)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        threading.Thread(target=self._read, args=[stdin], daemon=True).start()

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._unread.get():
            yield line

    async def write(self, line: str) -> None:
        key = key_of(json.loads(line)) if self._answered else None
        if key in self._answered:
            self._answered.remove(key)
        else:
            await self._send(line)

    async def flush(self) -> None:
        pass

    def _read(self, stdin: int) -> None:
        with suppress(RuntimeError), open(stdin, encoding="utf-8", errors="replace") as lines:
            with suppress(OSError):
                for line in lines:
                    self._loop.call_soon_threadsafe(self._receive, line)
            self._loop.call_soon_threadsafe(self._receive, "")

    def _receive(self, line: str) -> None:
        """Take a line from the client. An empty one is the end of its input."""
        opening = self._opening
        if not opening.is_over:
            self.has_only_greeted = not line
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):
                message = None
            if found := opening.answer(message):
                key, answer = found
                self.early_answers.start(self._answer(answer))
                if message["method"] == "ping":
                    return  # Pings may come for days, and tell the SDK nothing.
                self._answered.add(key)
            elif opening.is_over:
                self.opening_ended.set_result(None)
        self._unread.put_nowait(line)

    async def _answer(self, answer: Awaitable[Json]) -> None:
        await self._send(json.dumps(await answer) + "\n")
        if not self.first_answer.done():
            self.first_answer.set_result(None)

    async def _send(self, line: str) -> None:
        def write() -> None:
            # An error means that the client has gone. The end of stdin then stops the server.
            with suppress(OSError), open(self._stdout, "wb", closefd=False) as file:
                file.write(line.encode())

        async with self._writing:
            await asyncio.to_thread(write)
