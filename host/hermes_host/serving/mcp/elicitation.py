"""Shows approval requests in an MCP client, as elicitation forms, in old and new protocols."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import mcp_types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS, is_version_at_least

from hermes_host.errors import SessionError
from hermes_host.serving.operations.handlers import Reply
from hermes_host.tasks import unless
from hermes_host.tools.approvals.requests import (
    Approval,
    ApprovalRequest,
    Approver,
    Response,
    Unanswered,
)

# How long a parked cell's result waits for a client that has not come back.
_UNCLAIMED_SECONDS = 600.0
_MAX_MESSAGE_LENGTH = 100_000
_KEY = "approval"
_FIRST_WITH_ONE_OF = "2025-11-25"
# Clients cut a long title, so the message says what each of these would cover.
_REMEMBERING: dict[Approval, str] = {
    "always": "Always, for calls like this",
    "always_any": "Always, with any arguments",
}

Context = ServerRequestContext[Any, Any]
Start = Callable[[Approver | None], Coroutine[Any, Any, Reply]]


@dataclass(frozen=True)
class _OpenForm:
    """An approval request that waits for the client's answer."""

    form: mcp_types.ElicitRequestFormParams
    reply: asyncio.Future[object]
    """It is cancelled if the cell withdraws the approval request, or the inbox answers it."""


@dataclass(frozen=True)
class _Operation:
    """An operation that keeps running between a client's requests."""

    call: object
    """The tool's name and arguments, which a client must send again."""
    running: asyncio.Task[Reply]
    forms: asyncio.Queue[_OpenForm]


class Elicitation:
    """Runs operations, and passes their approval requests to the client.

    The older protocol lets a server ask in the middle of a request. In the newer one the server
    must end the request with the form, and the client sends the request again with the answer. In
    between, the operation is parked under a random key, so that its cells never run twice.
    """

    def __init__(self) -> None:
        self._parked: dict[str, tuple[_Operation, _OpenForm]] = {}

    async def run(
        self, context: Context, params: mcp_types.CallToolRequestParams, start: Start
    ) -> Reply | mcp_types.InputRequiredResult:
        """Start or resume an operation, and return its reply or the next form to fill in."""
        if params.request_state is not None or params.input_responses:
            operation = self._resume(params)
        elif not _can_ask(context):
            return await start(None)
        elif context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            forms: asyncio.Queue[_OpenForm] = asyncio.Queue()
            running = asyncio.create_task(start(partial(_ask_later, forms)))
            operation = _Operation((params.name, params.arguments), running, forms)
        else:

            async def ask(request: ApprovalRequest) -> Response:
                form = _form(request, context.protocol_version)
                send = context.session.elicit_form
                try:
                    reply = await send(form.message, form.requested_schema, context.request_id)
                except MCPError:
                    raise Unanswered("the client could not show the question") from None
                return _read_answer(reply, form, request)

            return await start(ask)

        if (open_form := await self._next_form(operation)) is None:
            return operation.running.result()
        return mcp_types.InputRequiredResult(
            input_requests={_KEY: mcp_types.ElicitRequest(params=open_form.form)},
            request_state=self._park(operation, open_form),
        )

    async def _next_form(self, operation: _Operation) -> _OpenForm | None:
        """Wait for the next form to show, or return None once the operation has ended.

        Cancelling this stops the operation's cells.
        """
        try:
            while open_form := await unless(operation.running, operation.forms.get()):
                if not open_form.reply.done():
                    return open_form
        except asyncio.CancelledError:
            operation.running.cancel()
            raise
        return None

    def _park(self, operation: _Operation, open_form: _OpenForm) -> str:
        key = secrets.token_urlsafe(24)
        self._parked[key] = operation, open_form
        call_later = asyncio.get_running_loop().call_later
        operation.running.add_done_callback(
            lambda _: call_later(_UNCLAIMED_SECONDS, self._parked.pop, key, None)
        )
        return key

    def _resume(self, params: mcp_types.CallToolRequestParams) -> _Operation:
        key = params.request_state or ""
        if key not in self._parked or self._parked[key][0].call != (params.name, params.arguments):
            raise SessionError(
                "This answer belongs to no waiting cell: it was used already, or came too late. "
                "The cell was not run again."
            )
        operation, open_form = self._parked.pop(key)
        # The answer applies only to the form that was shown, which the cell may have withdrawn.
        if not open_form.reply.done():
            open_form.reply.set_result((params.input_responses or {}).get(_KEY))
        return operation


async def _ask_later(forms: asyncio.Queue[_OpenForm], request: ApprovalRequest) -> Response:
    open_form = _OpenForm(
        _form(request, MODERN_PROTOCOL_VERSIONS[0]), asyncio.get_running_loop().create_future()
    )
    forms.put_nowait(open_form)
    return _read_answer(await open_form.reply, open_form.form, request)


def _can_ask(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def _form(request: ApprovalRequest, version: str) -> mcp_types.ElicitRequestFormParams:
    if request.form is not None:
        return mcp_types.ElicitRequestFormParams(
            message=request.question, requested_schema=request.form.schema
        )
    count = total = len(request.batch)
    remembers = request.remembers
    offers = (f"{_REMEMBERING[answer]}: {covers}" for answer, covers in remembers.items())
    message = "\n".join([request.question, *offers])
    if len(message) > _MAX_MESSAGE_LENGTH:
        # The user must not approve calls that are not shown, so only the first is offered.
        count, remembers = 1, {}
        message = replace(request, batch=[]).question
        if total > 1:
            message += f"\nThis is the first of {total:,} calls, which are too long to show here."
    if len(message) > _MAX_MESSAGE_LENGTH:
        raise Unanswered(f"its arguments take over {_MAX_MESSAGE_LENGTH:,} characters to show")
    titles: dict[Approval, str | bool] = {
        "batch": count > 1 and f"These {count} calls",
        "call": "Only the first call" if total > 1 else "This call",
        "cell": "This tool, for the rest of the cell",
        **{answer: _REMEMBERING[answer] for answer in remembers},
        "no": "No" if total == 1 else not request.stops_on_refusal and "Not the first call",
        "none": total > 1 and f"None of the {total} calls",
    }
    offered = {answer: title for answer, title in titles.items() if title}
    allow: dict[str, Any] = {"type": "string", "title": "Allow"}
    if is_version_at_least(version, _FIRST_WITH_ONE_OF):
        allow["oneOf"] = [{"const": answer, "title": title} for answer, title in offered.items()]
    else:
        allow |= {"enum": list(offered), "enumNames": list(offered.values())}
    schema = {"type": "object", "properties": {"allow": allow}, "required": ["allow"]}
    return mcp_types.ElicitRequestFormParams(message=message, requested_schema=schema)


def _read_answer(
    reply: object, form: mcp_types.ElicitRequestFormParams, request: ApprovalRequest
) -> Response:
    """Turn the client's reply into an answer. A choice that was not offered counts as no."""
    if not isinstance(reply, mcp_types.ElicitResult) or reply.action == "cancel":
        raise Unanswered("nobody answered: the client cancelled the question")
    if reply.action != "accept":
        return "none"
    if request.form is not None:
        return {name: value for name, value in (reply.content or {}).items() if value is not None}
    allow = form.requested_schema["properties"]["allow"]
    offered = allow.get("enum") or [choice["const"] for choice in allow["oneOf"]]
    choice: Approval = next((c for c in offered if c == (reply.content or {}).get("allow")), "no")
    return choice
