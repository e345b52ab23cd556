"""The format of the stream between a host and a relay, shared by both ends.

The host first sends the relay's program. The relay answers with `MARKER`, since a login script may
have printed something before it. From then on both send frames: a kind, a number, a length, and
that many bytes. The host brings the relay along, so the two never differ in version.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

MARKER = b"\0hermes-relay\0"
MAX_PAYLOAD_BYTES = 1024 * 1024
READ_BYTES = 64 * 1024

OUTPUT_WINDOW = 512 * 1024
"""How much output the relay sends before it waits for the host to take some."""
OUTPUT_LIMIT = 8 * 1024 * 1024
"""It passes the window to keep a message behind earlier output, but never this."""
OUTPUT_OVERHEAD = 128
"""Counted for each frame of output, as the host's cost of holding it."""

BEATS = 5
"""An end that has heard nothing for this many of its own heartbeats gives the link up."""

_HEADER = struct.Struct("!BII")


class Kind(IntEnum):
    REPORT = 1
    """From the relay: JSON on how a kernel would run there, or on why none can."""
    START = 2
    """From the host: JSON with the kernel's settings and variables."""
    BEAT = 3
    OPEN = 4
    """From the relay: the kernel has made the connection `number`, to the channel named."""
    DATA = 5
    CREDIT = 6
    """A quarter of the window of the connection `number` is free again."""
    CLOSE = 7
    OUTPUT = 8
    """From the relay: what the kernel wrote to the descriptor `number`."""
    TAKEN = 9
    """From the host: it has taken `number` bytes of output."""
    STOP = 10
    """From the host: end the kernel, by force after `number` milliseconds."""
    EXIT = 11
    """From the relay: the kernel has ended, with `number` as its status plus `STATUS_OFFSET`."""
    KEEP = 12
    """From the host: leave the session's files for its next kernel."""
    CHECK = 13
    """From the host: has a file changed so that a new sandbox is needed? The relay answers with
    the same `number`, and with that file's path or with nothing."""


STATUS_OFFSET = 256
_KINDS = {kind.value: kind for kind in Kind}


class ProtocolError(Exception):
    """The other end broke the rules, so nothing more that it sends can be understood."""


class Frame(NamedTuple):
    kind: Kind
    number: int
    payload: bytes


def encode(kind: Kind, number: int = 0, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, number, len(payload)) + payload


class Decoder:
    """Holds less than one frame between calls."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Raises ProtocolError, on a header alone."""
        unread = self._unread
        unread += data
        while len(unread) >= _HEADER.size:
            code, number, length = _HEADER.unpack_from(unread)
            if code not in _KINDS:
                raise ProtocolError(f"a frame of the unknown kind {code}")
            if length > MAX_PAYLOAD_BYTES:
                raise ProtocolError(f"a frame of {length:,} bytes")
            if len(unread) < (end := _HEADER.size + length):
                return
            payload = bytes(unread[_HEADER.size : end])
            del unread[:end]
            yield Frame(_KINDS[code], number, payload)
