"""Reads a server's messages on every transport, with a limit on size and tolerance for bad text."""

import io
import json
import re
from collections.abc import Callable
from typing import Any

import mcp_types
from pydantic_core import from_json

from hermes_host.interpreter import pause_gc_if_owned

MAX_RESULT_BYTES = 64 * 1024 * 1024
TOO_LARGE = f"the reply is larger than the limit of {MAX_RESULT_BYTES:,} bytes; ask for less"
NOT_VALID = "the reply is not a valid MCP message"

_EDGE_BYTES = 200
_VERSION = rb'"jsonrpc"\s*:\s*"2\.0"'
_ID = rb'"id"\s*:\s*(\d+)'
_ID_FIRST = re.compile(rb'\{\s*(?:%s\s*,\s*)?%s\s*,\s*"(?:result|error|jsonrpc)"' % (_VERSION, _ID))
_ID_LAST = re.compile(rb"%s\s*(?:,\s*%s\s*)?\}\s*$" % (_ID, _VERSION))


class MessageBuffer:
    """A buffer for one message.

    Past the limit it keeps only the two ends, since one of them holds the request's id.
    """

    def __init__(self) -> None:
        # A BytesIO can be filled while the server writes, and then read without a copy.
        self._data = io.BytesIO()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += self._data.write(data)
        if self.size > MAX_RESULT_BYTES:
            whole, self._data = self._data.getvalue(), io.BytesIO()
            self._data.write(whole[:_EDGE_BYTES] + whole[-_EDGE_BYTES:])

    def take(self) -> tuple[bytes, bool]:
        """Empty the buffer. Return its bytes, and whether the message was over the limit."""
        taken = self._data.getvalue(), self.size > MAX_RESULT_BYTES
        self._data, self.size = io.BytesIO(), 0
        return taken


class LineReader:
    """Splits a stream of bytes into lines of a bounded size."""

    def __init__(self, on_line: Callable[[bytes, bool], None]) -> None:
        """`on_line` is called with each line, and with whether the line was over the limit."""
        self._on_line = on_line
        self._line = MessageBuffer()

    def feed(self, data: bytes) -> None:
        start = 0
        while (end := data.find(b"\n", start)) >= 0:  # `split` takes ten times as long.
            self._line.add(data[start:end])
            start = end + 1
            self._on_line(*self._line.take())
        if start < len(data):
            self._line.add(data[start:])


def decode(data: bytes) -> tuple[Any, bool]:
    """Return the JSON value, and whether the SDK's parser can read it too.

    Raises ValueError and RecursionError.
    """
    # JSON has no cycles, yet the garbage collector's search for them takes over half the time of
    # reading many rows.
    with pause_gc_if_owned():
        try:
            return from_json(data, cache_strings="keys"), True
        except ValueError:
            # `from_json` halves the time of a large call, but rejects bad Unicode and deep nesting.
            return json.loads(data.decode(errors="replace")), False


def failure(data: bytes, problem: str) -> mcp_types.JSONRPCError | None:
    """Return an error for the request that an unreadable message answers, so it need not time out.

    Return None if the data does not look like an answer.
    """
    head, tail = data[:_EDGE_BYTES], data[-_EDGE_BYTES:]
    found = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    if problem != TOO_LARGE and (found is None or b'"jsonrpc"' not in head + tail):
        return None
    error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message=problem)
    return mcp_types.JSONRPCError(jsonrpc="2.0", id=int(found[1]) if found else None, error=error)


def is_failure(message: mcp_types.JSONRPCMessage) -> bool:
    """Return whether `failure` made this message in place of one that could not be read."""
    problems = NOT_VALID, TOO_LARGE
    return isinstance(message, mcp_types.JSONRPCError) and message.error.message in problems
