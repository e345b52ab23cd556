"""A guest cell, whose code runs in another program. It has a ticket but no kernel."""

import asyncio
from typing import Any

from hermes_host.cells.context import HostContext
from hermes_host.cells.lifecycle import close_cell, open_cell, run_cell
from hermes_host.cells.request import CellRequest, Owner
from hermes_host.cells.result import CellResult
from hermes_host.cells.router import RequestRouter
from hermes_host.kernels import messages
from hermes_host.kernels.request import Reply
from hermes_host.kernels.rpc import MAX_OPEN_REQUESTS
from hermes_host.tasks import Tasks, first_of
from hermes_kernel.errors import BadRequest, ToolUnavailable

_ALLOWED = (
    *("call", "afford", "announce", "budget", "describe", "search"),
    *("log", "emit", "upload", "chunk"),
)


class _Program:
    """The `Work` of a guest. The host cannot stop it, so it only stops waiting for it."""

    def __init__(self) -> None:
        self.requests = Tasks()
        self._reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    @property
    def reply(self) -> Reply:
        return self._reply.result() if self._reply.done() else {}

    def end(self, error: str | None) -> None:
        if not self._reply.done():
            self._reply.set_result({"traceback": [error]} if error else {"status": "ok"})

    async def ends_before(self, *others: asyncio.Future[Any]) -> bool:
        await first_of(self._reply, *others)
        return self._reply.done()

    async def cancel_calls(self) -> None:
        await self.requests.cancel()

    interrupt = stop = cancel_calls

    def close(self) -> None:
        pass


def guest_request(code: str, **fields: Any) -> CellRequest:
    """Make the request for a guest cell, whose code is not checked and has no next cell."""
    return CellRequest(code, is_checked=False, has_next_cell=False, **fields)


class GuestCell:
    """Lets another program call tools as one cell, until `close` is called or its time is up."""

    def __init__(self, context: HostContext, request: CellRequest) -> None:
        request.validate()
        self._router = RequestRouter(context, Owner("guest"))
        self._cell = open_cell(self._router, request)
        self._program = _Program()
        self.ended = asyncio.create_task(self._run(), name="hermes-cell")

    @property
    def ticket(self) -> str:
        return self._cell.ticket.token

    async def handle(self, fields: dict[str, Any]) -> Any:
        """Serve one request, in the form that a kernel sends over the RPC. Raises ToolError."""
        if fields.get("op") not in _ALLOWED:
            raise BadRequest(f"op must be one of {', '.join(_ALLOWED)}.")
        if len(self._program.requests) >= MAX_OPEN_REQUESTS:
            raise BadRequest(f"More than {MAX_OPEN_REQUESTS} requests are open at once.")
        request = messages.check(fields | {"ticket": self.ticket})
        task = self._program.requests.start(self._router.handle(request))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            message = "The cell has ended. A call that had been sent may have run."
            raise ToolUnavailable(message, may_have_run=True)
        return task.result()

    def note_redaction(self, fields: dict[str, Any]) -> None:
        """Warn the cell that a secret was redacted from the answer to this request."""
        self._router.on_redacted(messages.check(fields | {"ticket": self.ticket}))

    async def close(self, error: str | None = None) -> CellResult:
        """End the cell and return its result. `error` is the program's failure, if it had one."""
        self._cell.retire()
        self._program.end(error)
        return await asyncio.shield(self.ended)

    async def _run(self) -> CellResult:
        outcome = await run_cell(self._router, self._cell, None, lambda _: self._program)
        await self._program.cancel_calls()
        return close_cell(self._router, self._cell, outcome)
