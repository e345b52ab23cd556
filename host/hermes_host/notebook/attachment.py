"""Attaches a Jupyter frontend to an agent's session, whose queue and gate its cells share."""

import re
import warnings
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from hermes_host.cells.context import HostContext
from hermes_host.cells.events import Event
from hermes_host.cells.output import printable
from hermes_host.cells.request import CellRequest, Origin
from hermes_host.cells.result import CellResult, writes_in_words
from hermes_host.cells.tables import calls_table, tools_table
from hermes_host.errors import HostError
from hermes_host.notebook.events import for_a_person, inert_bundle, show
from hermes_host.notebook.request import Request
from hermes_host.notebook.responder import Responder, empty_reply, kernel_info
from hermes_host.notebook.sockets import JupyterSockets, Message
from hermes_host.policy.budget import Spending, Ticket
from hermes_host.sessions.handle import CellHandle
from hermes_host.sessions.session import Session
from hermes_host.tasks import first_of
from hermes_host.tools.mcp.connect import import_in_a_thread

ENDED = "The session has ended. `hermes-kernel sessions` lists the open ones."
_ORIGIN = Origin("attach")
_RESTART = "%restart"
_LEAVE = re.compile(r"(exit|quit)(\(\))?")
_MAGIC = re.compile(r"%(tools|calls)(?: +(.*))?")


class Attachment(Responder):
    """Runs a frontend's cells in an existing session.

    The agent may have changed how any value displays itself, so all output is made inert.
    """

    def __init__(self, sockets: JupyterSockets, session: Session, context: HostContext) -> None:
        super().__init__(sockets, context.redactor)
        self._session = session
        self._context = context
        self._count = 0
        self._last: CellResult | None = None

    async def _execute(self, request: Request) -> Message:
        code = request.content["code"]
        if _LEAVE.fullmatch(code.strip()):
            return {"status": "ok", "payload": [{"source": "ask_exit", "keepkernel": False}]}
        if not request.is_silent:
            self._count += 1
            request.publish("execute_input", {"code": code, "execution_count": self._count})
        if magic := _MAGIC.fullmatch(code.strip()):
            request.display(inert_bundle(await self._table(magic[1], magic[2] or "")))
        elif code.strip():
            return {**await self._run(request), "execution_count": self._count}
        return {"status": "ok", "execution_count": self._count}

    async def _run(self, request: Request) -> Message:
        code = request.content["code"]
        restarts = code.strip() == _RESTART
        wanted = CellRequest(
            f"# {_RESTART}" if restarts else code,
            approve=partial(self._prompts.approve, request),
            origin=_ORIGIN,
            restarts=restarts,
            is_for_a_person=True,
            takes_warnings=False,
        )
        try:
            async with self._session.accept(wanted) as cell:
                result = await self._result(request, cell)
        except HostError as error:
            has_ended = str(error).startswith("The session is closed")
            return request.fail(type(error).__name__, ENDED if has_ended else str(error))
        if result is None:
            return request.fail("KeyboardInterrupt", "The cell was interrupted before it began.")
        if result.kernel.state_reset and not (self._last and self._last.kernel.state_reset):
            request.write("stderr", "Warning: The session's earlier variables are gone.\n")
        if not request.is_hidden:
            self._last = result
        reply: Message = {"status": "ok"}
        if result.status != "success":
            traceback = printable(result.error or "The cell failed.")
            kind = "KeyboardInterrupt" if result.status == "interrupted" else "Error"
            name, message = map(printable, result.exception or (kind, traceback))
            if name in ("ToolDenied", "ImportError", "UsageError"):
                message, traceback = for_a_person(message), for_a_person(traceback)
            reply = request.fail(name, message, traceback)
            if result.writes_sent:
                request.write("stderr", f"Warning: {writes_in_words(result.writes_sent)}\n")
        warning = result.warning and for_a_person(result.warning)
        for title, text in (("Hint", result.hint), ("Warning", warning)):
            if text:
                request.write("stderr", f"{title}: {printable(text)}\n")
        return reply

    async def _result(self, request: Request, cell: CellHandle) -> CellResult | None:
        """Show the cell's events and return its result, or None if it is interrupted while queued.

        A cell that has begun is followed to its end even after an interrupt, since it may have sent
        writes. `Session.interrupt` is not used, because the running cell may be the agent's.
        """
        showing = self._tasks.start(self._show_events(request, cell.events()))
        interrupted = self._tasks.start(request.interrupted.wait())
        try:
            await first_of(showing, interrupted)
            if not showing.done():
                cell.abandon()
                if cell.state == "queued":
                    return None
            await showing
            return await cell.result()
        finally:
            showing.cancel()
            interrupted.cancel()

    async def _show_events(self, request: Request, events: AsyncGenerator[Event, None]) -> None:
        async with aclosing(events):
            async for event in events:
                if not request.is_silent:
                    show(request, event, self._count)
                    await self._batcher.sockets.caught_up()

    async def _table(self, magic: str, query: str) -> dict[str, str]:
        """Build the table for `%tools` or `%calls`."""
        if magic == "tools":
            return await tools_table(self._context, query, for_a_person)
        if self._last is None:
            return {"text/plain": "No cell has run here yet."}
        calls = self._last.calls
        for_mcp = sum(call.sent and call.server != "host" for call in calls)
        ticket = Ticket(spending=Spending(self._last.tool_calls_made, for_mcp))
        return calls_table("The last cell", calls, ticket, self._context.settings(), for_a_person)

    async def _answer_query(self, request: Request) -> Message:
        reply = empty_reply(request)
        match request.kind:
            case "kernel_info_request":
                return kernel_info(
                    f"Attached to the session {self._session.id}. Cells here share its variables.\n"
                    "Leaving does not end it.\n"
                )
            case "is_complete_request":
                await import_in_a_thread("IPython.core.inputtransformer2")
                return _completeness(str(request.content.get("code")))
            case "complete_request" | "inspect_request":
                answer = await self._session.consult(request.kind, request.content)
            case _:
                answer = None
        match answer:
            case {"matches": list(matches), "cursor_start": int(start), "cursor_end": int(end)}:
                words = [printable(str(match)) for match in matches]
                return {**reply, "matches": words, "cursor_start": start, "cursor_end": end}
            case {"found": True, "data": dict(data)}:
                return {**reply, "found": True, "data": inert_bundle(data)}
        return reply

    async def _handle_comm(self, request: Request) -> None:
        """Close any comm that is opened, since widgets would run scripts in the frontend."""
        if request.kind == "comm_open":
            request.publish("comm_close", {"comm_id": request.content.get("comm_id"), "data": {}})


def _completeness(code: str) -> Message:
    """Tell whether the code is complete.

    The host does this itself, because a console asks at each line and the kernel may be busy.
    """
    from IPython.core.inputtransformer2 import TransformerManager  # Slow to import.

    with warnings.catch_warnings():  # IPython's check changes the warning filters.
        status, indent = TransformerManager().check_complete(code)  # type: ignore[no-untyped-call]
    if status == "incomplete":
        return {"status": status, "indent": " " * indent}
    return {"status": "complete"}  # If it is not valid, the cell will say why.


class EndedSession(Responder):
    """Answers a frontend that is attached to a session which has ended."""

    async def _execute(self, request: Request) -> Message:
        return request.fail("SessionError", ENDED)

    async def _answer_query(self, request: Request) -> Message:
        return kernel_info(ENDED) if request.kind == "kernel_info_request" else empty_reply(request)

    async def _handle_comm(self, request: Request) -> None:
        pass
