"""Sends a request again for as long as its server answers "not yet".

In the stateless protocol such an answer holds a state to echo, or requests for a form or for the
roots, whose results go with the next round.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hermes_host.tools.servers.base import SessionExpired, roots_result
from hermes_host.tools.servers.calls import Asker
from hermes_host.tools.tool import Result, Send
from hermes_kernel.errors import ToolFailed, ToolUnavailable

PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, *[1.0] * 4)


async def until_complete(
    send: Send, name: str, asker: Asker, roots: Sequence[Path], method: str, params: dict[str, Any]
) -> Result:
    """Send a request for the tool `name`, and repeat it until it has a result."""
    result = await send(method, params)
    for pause in PAUSES:
        if result.get("resultType") != "input_required":
            return result
        state, wanted = result.get("requestState"), result.get("inputRequests")
        more: dict[str, Any] = {"requestState": state} if isinstance(state, str) else {}
        if wanted or not more:
            more["inputResponses"] = await _respond(wanted, name, asker, roots)
        else:
            await asyncio.sleep(pause)
        try:
            result = await send(method, params | more)
        # The broker would retry on this error, but the call has already begun.
        except SessionExpired:
            message = f"The server ended our session during the call to {name!r}. It may have run."
            raise ToolUnavailable(message, name, may_have_run=True) from None
    if result.get("resultType") != "input_required":
        return result
    raise ToolFailed(f"{name} may have run, but had no result in {len(PAUSES) + 1} rounds.", name)


async def _respond(wanted: Any, name: str, asker: Asker, roots: Sequence[Path]) -> Result:
    """Return the results of a round's requests. Nobody is asked unless all can be answered."""
    offered = ("elicitation/create", "roots/list") if roots else ("elicitation/create",)
    requests = wanted.values() if isinstance(wanted, dict) else ()
    if not requests or any(
        not isinstance(r, dict) or r.get("method") not in offered for r in requests
    ):
        why = f"asks for input that the host does not offer. It offers {' and '.join(offered)}"
        raise ToolFailed(f"{name} {why}.", name)
    results = {}
    for key, request in wanted.items():
        is_form = request["method"] == "elicitation/create"
        results[key] = await asker.ask(request.get("params")) if is_form else roots_result(roots)
    return results
