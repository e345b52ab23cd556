"""Serves Jupyter's graphical debugger without opening a port.

ipykernel has debugpy listen on loopback. A sandbox with no network forbids that. In one that shares
the machine's network, any process could connect and run code under the running cell's ticket. So
pydevd, which does debugpy's work, gets one end of a socket pair here instead.

Importing this module is slow, and raises ImportError if the interpreter has no debugpy.
"""

import asyncio
import importlib
import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from logging import Logger
from pathlib import Path
from typing import Any

from ipykernel import debugger as stock
from ipykernel.compiler import get_file_name, get_tmp_directory

import hermes_kernel
from hermes_kernel.notebook.shell import Compiler

Message = dict[str, Any]

_TRACING = {"suspend": False, "wait_for_ready_to_run": False, "notify_stdin": False}

os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")  # It would warn of frozen modules.
_breakpoint_hook = sys.breakpointhook
importlib.import_module("debugpy.server.api")  # This makes its copy of pydevd importable.
sys.breakpointhook = _breakpoint_hook  # `breakpoint()` goes on starting pdb.
importlib.reload(stock)  # The kernel started with debugpy hidden.
pydevd = importlib.import_module("pydevd")


class Connection:
    """The client's end of the Debug Adapter Protocol, on the control thread's event loop."""

    def __init__(self, on_event: Callable[[Message], None]) -> None:
        self._on_event = on_event
        self._numbers = count(1)
        self._replies: dict[int, asyncio.Future[Message]] = {}

    async def open(self, end: socket.socket) -> None:
        reader, self._writer = await asyncio.open_connection(sock=end)
        self._reading = asyncio.create_task(self._read(reader))

    async def ask(self, request: Message) -> Message:
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        body = json.dumps({**request, "type": "request", "seq": number}).encode()
        self._writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        return {**await reply, "request_seq": request.get("seq")}

    async def _read(self, reader: asyncio.StreamReader) -> None:
        while True:
            header = await reader.readuntil(b"\r\n\r\n")
            message = json.loads(await reader.readexactly(int(header.split()[1])))
            if message["type"] == "event":
                self._on_event(message)
            elif reply := self._replies.pop(message.get("request_seq"), None):
                reply.set_result(message)


class Debugger(stock.Debugger):
    """ipykernel's debugger, on a `Connection`.

    A frontend knows a cell by a file that is named for its code. Our cells run as `<cell N>`, so
    pydevd is told which file stands for which of them.
    """

    def __init__(self, log: Logger, compiler: Compiler, publish: Callable[[Message], None]) -> None:
        super().__init__(log, None, publish, None, None, [])
        self._compiler = compiler
        self._connection = Connection(self._handle_event)
        self._is_connected = False

    async def process_request(self, message: Message) -> Message:
        if message["command"] == "initialize" and not self._is_connected:
            self._is_connected = True
            await self._connect()
        return dict(await super().process_request(message))

    async def _connect(self) -> None:
        ours, theirs = socket.socketpair()
        pydevd.start_client = lambda *_: theirs  # type: ignore[attr-defined]
        pydevd.settrace("socket pair", trace_only_current_thread=True, **_TRACING)
        # A forked worker has no connection, so nobody could let it go on from a breakpoint.
        clear, state = pydevd.PyDevdAPI().remove_all_breakpoints, pydevd.get_global_debugger()
        os.register_at_fork(after_in_child=lambda: clear(state, "*"))
        await self._connection.open(ours)

    def before_cell(self) -> None:
        """Trace the cell's thread. Python stops tracing it after an interrupt at a breakpoint."""
        if self.is_started:
            pydevd.settrace(**_TRACING)

    def after_interrupt(self) -> None:
        """Let the threads go on that were stopped with the cell, which is over."""
        pydevd.PyDevdAPI().request_resume_thread("*")

    def start(self) -> bool:
        Path(get_tmp_directory()).mkdir(mode=0o700, parents=True, exist_ok=True)
        self._compiler.on_cell = self._map
        for code, place in list(self._compiler.places.items()):
            self._map(code, *place)
        return True

    def stop(self) -> None:
        self._compiler.on_cell = None

    async def attach(self, message: Message) -> Message:
        rules = [{"path": f"{Path(hermes_kernel.__file__).parent}/**", "include": False}]
        reply = await self._forward_message({**message, "arguments": {"rules": rules}})
        await self._forward_message({"command": "configurationDone"})
        return reply

    async def _forward_message(self, msg: Message) -> Message:
        return await self._connection.ask(msg)

    def _handle_event(self, msg: Message) -> None:
        if msg["event"] == "stopped":
            self.stopped_threads.add(msg["body"]["threadId"])
        elif msg["event"] == "continued":
            self.stopped_threads.clear()
        self.event_callback(msg)

    def _map(self, code: str, name: str, first_line: int) -> None:
        """Write the cell's file, and make its breakpoints hold for the code compiled as `name`."""
        path = Path(get_file_name(code))
        with suppress(OSError):  # Only its breakpoints need the file, so the cell still runs.
            path.write_text(code, encoding="utf-8", errors="replace")
        api = pydevd.PyDevdAPI()
        entry = api.SourceMappingEntry(first_line, code.count("\n") + 1, 1, name)
        api.set_source_mapping(pydevd.get_global_debugger(), str(path), [entry])
