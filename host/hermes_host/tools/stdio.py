"""A stdio transport for the SDK's client.

The SDK's own keeps the process to itself and reads lines of any length. This one lets the reaper
know the process, keeps the end of its stderr, caps a message, and writes without yielding, so that
nothing can happen between the gate's decision and the pipe.
"""

import json
import math
import re
from contextlib import suppress
from typing import Any, Self

import anyio
import mcp_types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from hermes_host.policy.config import ServerConfig
from hermes_host.processes.child import Child, describe_exit
from hermes_host.processes.reaper import Reaper

MAX_RESULT_BYTES = 64 * 1024 * 1024
TOO_LARGE = f"the reply is larger than the limit of {MAX_RESULT_BYTES:,} bytes; ask for less"
NESTED_MARKER = "HERMES_KERNEL_IS_PARENT"
"""In a server's environment, so that hermes-kernel can refuse to run beneath itself."""

_STDERR_BYTES = 2000
_EXIT_SECONDS = 1.0
_EDGE_BYTES = 200
_VERSION = rb'"jsonrpc"\s*:\s*"2\.0"'
_ID = rb'"id"\s*:\s*(\d+)'
_ID_FIRST = re.compile(rb'\{\s*(?:%s\s*,\s*)?%s\s*,\s*"(?:result|error|jsonrpc)"' % (_VERSION, _ID))
_ID_LAST = re.compile(rb"%s\s*(?:,\s*%s\s*)?\}\s*$" % (_ID, _VERSION))


class StdioServer:
    """The server's process, and the stream that writes to it."""

    def __init__(self, config: ServerConfig, reaper: Reaper) -> None:
        self._deliveries, self._messages = anyio.create_memory_object_stream[
            SessionMessage | Exception
        ](math.inf)
        self._line = bytearray()
        self._overflowed = False
        self._stderr = b""
        try:
            self._child = Child(
                [str(config.command), *config.args],
                env=get_default_environment() | {NESTED_MARKER: "1"} | config.env,
                cwd=config.cwd,
                reaper=reaper,
                on_stdout=self._on_stdout,
                on_stderr=self._on_stderr,
            )
        except BaseException:
            self._close_streams()
            raise
        self._child.exited.add_done_callback(lambda _: self._deliveries.close())

    @property
    def has_exited(self) -> bool:
        return self._child.exited.done()

    def last_words(self) -> str:
        """How the process ended, if it has, and the end of its stderr."""
        words = f" It {describe_exit(self._child.exited.result())}." if self.has_exited else ""
        stderr = self._stderr.decode(errors="replace").strip()
        return f"{words} Its stderr ended with:\n{stderr}" if stderr else words

    def streams(self) -> tuple[Any, Any]:
        return self._messages, self

    async def stop(self) -> None:
        try:
            await self._child.stop(_EXIT_SECONDS)
        finally:
            self._close_streams()

    def _close_streams(self) -> None:
        self._deliveries.close()
        self._messages.close()

    async def send(self, item: SessionMessage, /) -> None:
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        self._child.write(text.encode() + b"\n")

    async def aclose(self) -> None:
        """The pipe closes in `stop`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    def _on_stderr(self, data: bytes) -> None:
        self._stderr += data
        if len(self._stderr) > _STDERR_BYTES:
            # From the start of a word: the second half of a secret would not be redacted.
            self._stderr = re.sub(rb"\A\S+", b"", self._stderr[-_STDERR_BYTES - 1 :])

    def _on_stdout(self, data: bytes) -> None:
        *endings, rest = data.split(b"\n")
        for ending in endings:
            self._extend_line(ending)
            line, self._line = self._line, bytearray()
            overflowed, self._overflowed = self._overflowed, False
            if message := _failure(line, TOO_LARGE) if overflowed else _parse(line):
                self._deliver(message)
        self._extend_line(rest)

    def _extend_line(self, data: bytes) -> None:
        self._line += data
        if self._overflowed or len(self._line) > MAX_RESULT_BYTES:
            self._overflowed = True
            del self._line[_EDGE_BYTES:-_EDGE_BYTES]  # The request's id is at one end.

    def _deliver(self, message: mcp_types.JSONRPCMessage) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # The client closed.
            self._deliveries.send_nowait(SessionMessage(message))


def _parse(line: bytearray) -> mcp_types.JSONRPCMessage | None:
    """None for a line that is no message: servers do print banners and logs to stdout."""
    if (start := line.find(b"{")) < 0:
        return None
    del line[:start]
    try:
        document = json.loads(line.decode(errors="replace"))
        return mcp_types.jsonrpc_message_adapter.validate_python(document, by_name=False)
    except (ValueError, RecursionError):
        return _failure(line, "the reply is not a valid MCP message")


def _failure(line: bytearray, problem: str) -> mcp_types.JSONRPCError | None:
    """An error for the request that an unreadable line answers, so that it need not time out."""
    head, tail = bytes(line[:_EDGE_BYTES]), bytes(line[-_EDGE_BYTES:])
    found = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    if found is None or b'"jsonrpc"' not in head + tail:
        return None
    error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message=problem)
    return mcp_types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error)
