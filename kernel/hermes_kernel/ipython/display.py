"""Sends rich output to the host.

It takes the RPC channel rather than IOPub because a reply comes back: that keeps a display in order
with the prints around it, and nothing is dropped at a high-water mark.
"""

import base64
import sys
from typing import Any

from ipykernel.zmqshell import ZMQDisplayPublisher
from IPython.core.displayhook import DisplayHook

from hermes_kernel import errors, text
from hermes_kernel.arguments import encode_arguments
from hermes_kernel.channel import rpc

MAX_TEXT_BYTES = 4 * 1024 * 1024


def send(bundle: dict[str, Any], *, is_result: bool) -> None:
    data = encode_arguments({kind: _portable(value) for kind, value in bundle.items()})
    try:
        rpc.host.request("display", data=data, is_result=is_result)
    except errors.ToolError as error:
        print(f"[not displayed: {error}]", file=sys.stderr)


def _portable(value: Any) -> Any:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


class Publisher(ZMQDisplayPublisher):
    def publish(self, data: Any, *_: Any, **__: Any) -> None:
        self._validate_data(data)
        send(data, is_result=False)


class ResultHook(DisplayHook):
    """Reports a cell's last expression."""

    # ipykernel sets these three on whatever hook it is given.
    session: Any = None
    pub_socket: Any = None
    topic: Any = None

    def set_parent(self, parent: object) -> None:
        pass

    def write_output_prompt(self) -> None:
        pass

    def finish_displayhook(self) -> None:
        """The stock one flushes `sys.stdout`, which the cell may have closed."""
        self._is_active = False

    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        plain = text.clip(format_dict.get("text/plain", ""), MAX_TEXT_BYTES)
        send({**format_dict, "text/plain": plain}, is_result=True)
