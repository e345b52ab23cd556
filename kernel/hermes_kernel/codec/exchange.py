"""The kernel's side of `inputs=` and `get`.

Encoded values travel in chunks on the control channel, and are never written to disk.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from hermes_kernel.codec.encoder import Buffer
from hermes_kernel.codec.variables import allocate, decode, encode


class ValueExchange:
    """Holds the encoding that is being received, and the one that is being sent."""

    def __init__(self) -> None:
        self._incoming = memoryview(b"")
        self._outgoing: dict[str, Iterator[Buffer]] = {}

    def chunk(self, request: dict[str, Any], buffers: list[Any]) -> list[Buffer]:
        """Store the chunk in `buffers`. If there is none, return the next chunk to send."""
        if not buffers:
            # The host asks for chunks in advance, so a request that belongs to the previous `get`
            # can arrive after the next one has begun. It gets no chunk.
            return list(islice(self._outgoing.get(request["fetch"], ()), 1))
        offset = request["offset"]
        if offset == 0:
            self._incoming = allocate(request["size"])
        self._incoming[offset : offset + len(buffers[0])] = memoryview(buffers[0]).cast("B")
        return []

    def perform(self, task: dict[str, Any], shell: Any) -> dict[str, Any]:
        """Set the variables that were received, or encode one variable for the host to fetch."""
        variables = shell.user_ns
        if task["action"] == "set":
            data, self._incoming = self._incoming, memoryview(b"")
            variables.update(decode(data))
            return {}
        found = {name: variables[name] for name in [task["name"]] if name in variables}
        encoded = encode(found, task["max_size"])
        self._outgoing = {task["fetch"]: encoded.chunks()}
        return {"size": encoded.size}
