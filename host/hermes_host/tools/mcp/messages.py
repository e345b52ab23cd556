"""Reads a server's messages alike on every transport: of a bounded size, and forgiving."""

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


class Bounded:
    """Bytes up to the limit. Of more, only the ends, at one of which is the request's id."""

    def __init__(self) -> None:
        # Filled while the server writes, and taken without a copy.
        self._data = io.BytesIO()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += self._data.write(data)
        if self.size > MAX_RESULT_BYTES:
            whole, self._data = self._data.getvalue(), io.BytesIO()
            self._data.write(whole[:_EDGE_BYTES] + whole[-_EDGE_BYTES:])

    def take(self) -> tuple[bytes, bool]:
        """The bytes, and whether there were too many."""
        taken = self._data.getvalue(), self.size > MAX_RESULT_BYTES
        self._data, self.size = io.BytesIO(), 0
        return taken


class LineReader:
    def __init__(self, on_line: Callable[[bytes, bool], None]) -> None:
        """`on_line` gets what `Bounded.take` gives."""
        self._on_line = on_line
        self._line = Bounded()

    def feed(self, data: bytes) -> None:
        start = 0
        while (end := data.find(b"\n", start)) >= 0:  # `split` takes ten times as long.
            self._line.add(data[start:end])
            start = end + 1
            self._on_line(*self._line.take())
        if start < len(data):
            self._line.add(data[start:])


def decode(data: bytes) -> tuple[Any, bool]:
    """The JSON value, and whether the SDK can read it too. Raises ValueError and RecursionError."""
    # JSON has no cycles, yet looking for them takes over half the time of reading many rows.
    with pause_gc_if_owned():
        try:
            return from_json(data, cache_strings="keys"), True
        except ValueError:  # It halves the time of a large call, but refuses bad Unicode and depth.
            return json.loads(data.decode(errors="replace")), False


def failure(data: bytes, problem: str) -> mcp_types.JSONRPCError | None:
    """An error for the request that an unreadable message answers, which then need not time out."""
    head, tail = data[:_EDGE_BYTES], data[-_EDGE_BYTES:]
    found = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    if problem != TOO_LARGE and (found is None or b'"jsonrpc"' not in head + tail):
        return None
    error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message=problem)
    return mcp_types.JSONRPCError(jsonrpc="2.0", id=int(found[1]) if found else None, error=error)
