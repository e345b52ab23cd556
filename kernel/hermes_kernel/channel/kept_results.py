"""The replies to a cell's calls, so that an exception in a loop does not lose what was fetched."""

from contextlib import suppress
from typing import Any

from hermes_kernel.channel import wire
from hermes_kernel.channel.results import result_in, value_in
from hermes_kernel.errors import ToolFailed

MAX_BYTES = 32 * 1024 * 1024
_OVERHEAD = 200


class KeptResults:
    """The successful calls of the running cell, and of the last earlier cell that made any.

    They are kept as the bytes that crossed the RPC, so a cell that changes a value does not change
    them.
    """

    def __init__(self) -> None:
        self._earlier: list[tuple[int, bytes, bytes]] = []
        self._calls: list[tuple[int, bytes, bytes]] = []
        self._ticket: str | None = None
        self._size = 0

    def begin(self, ticket: str | None) -> None:
        """Start keeping the calls of the cell that has this ticket."""
        if ticket != self._ticket:
            self._earlier, self._calls = self._calls or self._earlier, []
            self._ticket, self._size = ticket, 0

    def keep(self, number: int, ticket: str | None, request: bytes, reply: bytes) -> None:
        """Keep a call of the running cell, unless that would exceed `MAX_BYTES`."""
        size = self._size + len(request) + len(reply) + _OVERHEAD
        if ticket == self._ticket and size <= MAX_BYTES:
            self._size = size
            self._calls.append((number, request, reply))

    @property
    def count(self) -> int:
        """How many calls of the running cell have been kept."""
        return len(self._calls)

    def latest(self, count: int) -> list[dict[str, Any]]:
        """Decode the last few calls of the running cell or else the earlier one, newest first."""
        return _rows((self._calls or self._earlier)[-count:])[::-1]

    def earlier(self) -> list[dict[str, Any]]:
        """Decode the earlier cell's calls, in the order in which they were made."""
        return _rows(sorted(self._earlier))


def _rows(calls: list[tuple[int, bytes, bytes]]) -> list[dict[str, Any]]:
    rows = []
    for _, request, reply in calls:
        with suppress(ToolFailed):  # The call raised this too, so it was not a successful one.
            rows.append(_row(request, reply))
    return rows


def _row(request: bytes, reply: bytes) -> dict[str, Any]:
    call, answer = wire.unpack(request), wire.unpack(memoryview(reply)[wire.ID_BYTES :])["ok"]
    target = call["target"]
    return {
        "tool": target if isinstance(target, str) else "/".join(target),
        "arguments": call["arguments"],
        "result": result_in(answer) if call.get("raw") else value_in(answer),
    }


kept = KeptResults()
