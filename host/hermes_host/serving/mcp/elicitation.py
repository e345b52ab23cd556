"""Puts approval questions to an MCP client, in either protocol era."""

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
from hermes_host.tools.approvals.requests import Approval, ApprovalRequest, Approver, Unanswered

# How long a parked cell's result waits for a client that has not come back.
_UNCLAIMED_SECONDS = 600.0
_MAX_QUESTION_LENGTH = 100_000
_KEY = "approval"
_FIRST_WITH_ONE_OF = "2025-11-25"

Context = ServerRequestContext[Any, Any]
Start = Callable[[Approver | None], Coroutine[Any, Any, Reply]]


@dataclass(frozen=True)
class _Question:
    form: mcp_types.ElicitRequestFormParams
    reply: asyncio.Future[object]
    """Cancelled if the cell withdraws the question, or the inbox answers it."""


@dataclass(frozen=True)
class _Operation:
    call: object
    """The tool's name and arguments, which a client must send again."""
    running: asyncio.Task[Reply]
    questions: asyncio.Queue[_Question]


class Elicitation:
    """Runs the operations that may have a question to ask.

    The older protocol lets a server ask in the middle of a request. In the newer one it must end
    the request with the question, and the client sends the request again with the answer. There the
    operation is parked in between, under a random key, so that its cells never run twice.
    """

    def __init__(self) -> None:
        self._parked: dict[str, tuple[_Operation, _Question]] = {}

    async def run(
        self, context: Context, params: mcp_types.CallToolRequestParams, start: Start
    ) -> Reply | mcp_types.InputRequiredResult:
        if params.request_state is not None or params.input_responses:
            operation = self._resume(params)
        elif not _can_ask(context):
            return await start(None)
        elif context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            questions: asyncio.Queue[_Question] = asyncio.Queue()
            running = asyncio.create_task(start(partial(_ask_later, questions)))
            operation = _Operation((params.name, params.arguments), running, questions)
        else:

            async def ask(request: ApprovalRequest) -> Approval:
                form = _form(request, context.protocol_version)
                send = context.session.elicit_form
                try:
                    reply = await send(form.message, form.requested_schema, context.request_id)
                except MCPError:
                    raise Unanswered("the client could not show the question") from None
                return _read(reply, form)

            return await start(ask)

        if (question := await self._next_question(operation)) is None:
            return operation.running.result()
        return mcp_types.InputRequiredResult(
            input_requests={_KEY: mcp_types.ElicitRequest(params=question.form)},
            request_state=self._park(operation, question),
        )

    async def _next_question(self, operation: _Operation) -> _Question | None:
        """None once the operation has ended. Cancelling this stops its cells."""
        try:
            while question := await unless(operation.running, operation.questions.get()):
                if not question.reply.done():
                    return question
        except asyncio.CancelledError:
            operation.running.cancel()
            raise
        return None

    def _park(self, operation: _Operation, question: _Question) -> str:
        self._parked[key := secrets.token_urlsafe(24)] = operation, question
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
        operation, question = self._parked.pop(key)
        # Only ever to the question that was shown, which the cell may since have withdrawn.
        if not question.reply.done():
            question.reply.set_result((params.input_responses or {}).get(_KEY))
        return operation


async def _ask_later(questions: asyncio.Queue[_Question], request: ApprovalRequest) -> Approval:
    question = _Question(
        _form(request, MODERN_PROTOCOL_VERSIONS[0]), asyncio.get_running_loop().create_future()
    )
    questions.put_nowait(question)
    return _read(await question.reply, question.form)


def _can_ask(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


def _form(request: ApprovalRequest, version: str) -> mcp_types.ElicitRequestFormParams:
    count, question = len(request.batch), request.question
    if count > 1 and len(question) > _MAX_QUESTION_LENGTH:
        count, question = 1, replace(request, batch=[]).question  # No yes to what is not shown.
    if len(question) > _MAX_QUESTION_LENGTH:
        raise Unanswered(f"its arguments take over {_MAX_QUESTION_LENGTH:,} characters to show")
    titles = {
        "batch": count > 1 and f"These {count} calls",
        "call": "Only the first call" if count > 1 else "This call",
        "cell": "This tool, for the rest of the cell",
        "no": "Not the first call" if count > 1 else "No",
        "none": len(request.batch) > 1 and f"None of the {len(request.batch)} calls",
    }
    offered = {answer: title for answer, title in titles.items() if title}
    allow: dict[str, Any] = {"type": "string", "title": "Allow"}
    if is_version_at_least(version, _FIRST_WITH_ONE_OF):
        allow["oneOf"] = [{"const": answer, "title": title} for answer, title in offered.items()]
    else:
        allow |= {"enum": list(offered), "enumNames": list(offered.values())}
    schema = {"type": "object", "properties": {"allow": allow}, "required": ["allow"]}
    return mcp_types.ElicitRequestFormParams(message=question, requested_schema=schema)


def _read(reply: object, form: mcp_types.ElicitRequestFormParams) -> Approval:
    if not isinstance(reply, mcp_types.ElicitResult) or reply.action == "cancel":
        raise Unanswered("nobody answered: the client cancelled the question")
    if reply.action != "accept":
        return "none"
    allow = form.requested_schema["properties"]["allow"]
    offered = allow.get("enum") or [choice["const"] for choice in allow["oneOf"]]
    choice: Approval = next((c for c in offered if c == (reply.content or {}).get("allow")), "no")
    return choice
