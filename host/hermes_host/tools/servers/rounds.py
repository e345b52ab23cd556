"""Sends a request again for as long as its server answers "not yet", with a state to echo."""

import asyncio
from typing import Any

from hermes_host.tools.servers.base import SessionExpired
from hermes_host.tools.tool import Result, Send, state_to_resend
from hermes_kernel.errors import ToolFailed, ToolUnavailable

PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, *[1.0] * 4)


async def until_complete(send: Send, name: str, method: str, params: dict[str, Any]) -> Result:
    """Send a request for the tool `name`, and repeat it after each pause until it has a result."""
    result = await send(method, params)
    for pause in PAUSES:
        if (state := state_to_resend(result)) is None:
            return result
        await asyncio.sleep(pause)
        try:
            result = await send(method, params | {"requestState": state})
        # The broker would retry on this error, but the call has already begun.
        except SessionExpired:
            message = f"The server ended our session during the call to {name!r}. It may have run."
            raise ToolUnavailable(message, name, may_have_run=True) from None
    if state_to_resend(result) is None:
        return result
    raise ToolFailed(f"{name} may have run, but had no result in {len(PAUSES) + 1} rounds.", name)
