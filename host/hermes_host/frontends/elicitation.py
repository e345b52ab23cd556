"""Puts approval questions to an MCP client, in either protocol era."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

import mcp_types
from mcp.server import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from hermes_host.errors import SessionError
from hermes_host.frontends.operations.handlers import Reply
from hermes_host.tools.approvals import Approval, ApprovalRequest, Approver, NotApproved

# How long a parked cell's result waits for a client that has not come back.
_UNCLAIMED_SECONDS = 600.0
_MAX_QUESTION_LENGTH = 100_000
_KEY = "approval"
_FORM = {
    "type": "object",
    "properties": {
        "allow": {
            "type": "string",
            "title": "Allow",
            "oneOf": [
                {"const": "call", "title": "This call"},
                {"const": "cell", "title": "This tool, for the rest of the cell"},
                {"const": "no", "title": "No"},
            ],
        }
    },
    "required": ["allow"],
}

Context = ServerRequestContext[Any, Any]
Start = Callable[[Approver | None], Coroutine[Any, Any, Reply]]


class Elicitation:
    """Runs the operations that may have a question to ask.

    The older protocol lets a server ask in the middle of a request. In the newer one it must end
    the request with the question, and the client sends the request again with the answer. There the
    cell is parked in between, under a random handle, so that it never runs twice.
    """

    def __init__(self) -> None:
        self._parked: dict[str, _Cell] = {}

    async def run(
        self, context: Context, params: mcp_types.CallToolRequestParams, start: Start
    ) -> Reply | mcp_types.InputRequiredResult:
        if params.request_state is not None or params.input_responses:
            cell = self._unpark(params)
        elif not _can_ask(context):
            return await start(None)
        elif context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            cell = _Cell(start, (params.name, params.arguments))
        else:

            async def ask(request: ApprovalRequest) -> Approval:
                form = _form(request)
                answer = await context.session.elicit_form(form.message, _FORM, context.request_id)
                return _read(answer)

            return await start(ask)

        if (question := await cell.next_question()) is None:
            return cell.running.result()
        return mcp_types.InputRequiredResult(
            input_requests={_KEY: mcp_types.ElicitRequest(params=question)},
            request_state=self._park(cell),
        )

    def _park(self, cell: "_Cell") -> str:
        self._parked[handle := secrets.token_urlsafe(24)] = cell
        call_later = asyncio.get_running_loop().call_later
        cell.running.add_done_callback(
            lambda _: call_later(_UNCLAIMED_SECONDS, self._parked.pop, handle, None)
        )
        return handle

    def _unpark(self, params: mcp_types.CallToolRequestParams) -> "_Cell":
        handle = params.request_state or ""
        if handle not in self._parked or self._parked[handle].request != (
            params.name,
            params.arguments,
        ):
            raise SessionError(
                "This answer belongs to no waiting cell: it was used already, or came too late. "
                "The cell was not run again."
            )
        cell = self._parked.pop(handle)
        cell.answer(_read((params.input_responses or {}).get(_KEY)))
        return cell


class _Cell:
    """A cell that outlives the request that started it."""

    def __init__(self, start: Start, request: object) -> None:
        self.request = request
        self._open: tuple[mcp_types.ElicitRequestFormParams, asyncio.Future[Approval]] | None = None
        self._shown: asyncio.Future[Approval] | None = None
        self._changed = asyncio.Event()
        self.running = asyncio.create_task(start(self._ask))
        self.running.add_done_callback(lambda _: self._changed.set())

    async def next_question(self) -> mcp_types.ElicitRequestFormParams | None:
        """None once the cell has ended. Cancelling this stops the cell."""
        try:
            while not self.running.done():
                if self._open is not None and not self._open[1].done():
                    question, self._shown = self._open
                    return question
                self._changed.clear()
                await self._changed.wait()
        except asyncio.CancelledError:
            self.running.cancel()
            raise
        return None

    def answer(self, approval: Approval) -> None:
        """Only ever to the question that was shown, which the cell may since have withdrawn."""
        if self._shown is not None and not self._shown.done():
            self._shown.set_result(approval)

    async def _ask(self, request: ApprovalRequest) -> Approval:
        self._open = _form(request), asyncio.get_running_loop().create_future()
        self._changed.set()
        return await self._open[1]


def _can_ask(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def _form(request: ApprovalRequest) -> mcp_types.ElicitRequestFormParams:
    if len(question := request.question) > _MAX_QUESTION_LENGTH:
        raise NotApproved(f"its arguments take over {_MAX_QUESTION_LENGTH:,} characters to show")
    return mcp_types.ElicitRequestFormParams(message=question, requested_schema=_FORM)


def _read(answer: object) -> Approval:
    if isinstance(answer, mcp_types.ElicitResult) and answer.action == "accept":
        choice = (answer.content or {}).get("allow")
        return "call" if choice == "call" else "cell" if choice == "cell" else "no"
    return "no"
