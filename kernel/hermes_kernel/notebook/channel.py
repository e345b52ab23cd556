"""Carries to the host what a stock kernel would send on IOPub and stdin.

The host acknowledges each message. A message therefore stays in order with the prints, which go
through descriptors 1 and 2, and a flood slows the cell instead of being dropped. Forked children
can send too.
"""

import os
import sys
from typing import Any

from hermes_kernel.channel import rpc, wire

_PART_BYTES = wire.MAX_REQUEST_BYTES // 2

# This client is separate from that of tool calls, whose sockets may all be waiting for slow tools.
host = rpc.Client()


class IOPub:
    """Takes the place of the IOPub socket."""

    def send_multipart(self, frames: list[Any], *_: Any, **__: Any) -> None:
        message = wire.pack([bytes(frame) for frame in frames])
        if len(message) > wire.MAX_PUBLISHED_BYTES:
            size = f"{len(message):,} bytes, and the limit is {wire.MAX_PUBLISHED_BYTES:,}"
            print(f"[not displayed: it takes {size}. Save it to a file.]", file=sys.stderr)
            return
        with host.exchange() as exchange:
            for start in range(0, len(message), _PART_BYTES):
                end = start + _PART_BYTES
                part = {"data": message[start:end], "start": start, "last": end >= len(message)}
                exchange.send("publish", part | {"sender": f"{os.getpid()}-{id(exchange)}"})
                exchange.receive()
