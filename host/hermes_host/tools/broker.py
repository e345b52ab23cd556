"""The one road to a tool: gate, charge, send, record."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from hermes_host.policy import gate
from hermes_host.policy.budget import Ticket
from hermes_host.tools.catalog import Catalog, Entry
from hermes_host.tools.records import CallRecord
from hermes_host.tools.refusals import enforce
from hermes_host.tools.server import SessionExpired
from hermes_host.tools.targets import Target
from hermes_host.tools.tool import Answer, Result, Send, Tool
from hermes_kernel.errors import (
    InvalidArguments,
    ToolDenied,
    ToolError,
    ToolFailed,
    ToolUnavailable,
)
from hermes_kernel.text import clip
from hermes_stubs.signatures import signature

_MAX_RECORDED_ERROR_BYTES = 2000
_MAX_ERROR_BYTES = 100_000


@dataclass(frozen=True)
class Delivery:
    tool: Tool
    answer: Answer


class Broker:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def call(
        self,
        ticket: Ticket | None,
        target: Target,
        arguments: Any,
        record: CallRecord,
        *,
        raw: bool = False,
    ) -> Delivery:
        """Run one call, filling in `record`. With `raw`, a tool's own error is not raised."""
        started = time.monotonic()
        try:
            delivery = await self._call(ticket, target, arguments, record)
            if delivery.answer.result.get("isError"):
                failure = ToolFailed(_error_text(record.name, delivery.answer.result), record.name)
                if not raw:
                    raise failure
                _record_error(record, failure)
            else:
                record.outcome = "ok"
            return delivery
        except ToolError as error:
            _record_error(record, error)
            raise
        except asyncio.CancelledError:
            fate = "may have run" if record.sent else "did not run"
            record.outcome, record.error = "cancelled", f"The call was cancelled, and {fate}."
            raise
        finally:
            record.duration_seconds = time.monotonic() - started

    async def afford(
        self, ticket: Ticket | None, target: Target, calls: int, record: CallRecord
    ) -> None:
        """Raise unless the tool is callable and the budget covers this many calls. Charges none."""
        try:
            entry, ticket = await self._locate(ticket, target, record)
            config, subject = entry.config, entry.subject
            refusal = gate.check_tool(config, subject)
            enforce(refusal or gate.check_budget(config, subject, ticket, calls), subject.name)
        except ToolError as error:
            _record_error(record, error)
            raise

    async def _call(
        self, ticket: Ticket | None, target: Target, arguments: Any, record: CallRecord
    ) -> Delivery:
        for _ in range(2):
            entry, ticket = await self._locate(ticket, target, record)
            # Nothing yields from here until the request is with the transport.
            tool, subject = entry.tool, entry.subject
            record.arguments = _admit(entry, ticket, arguments)
            ticket.charge(mcp=subject.is_mcp)
            try:
                send = self._sender(entry, ticket)
                return Delivery(tool, await tool.run(tool, record.arguments, send))
            except (SessionExpired, InvalidArguments) as error:  # The tool has not seen the call.
                ticket.charge(mcp=subject.is_mcp, calls=-1)
                record.arguments, target = None, subject.id
                if isinstance(error, InvalidArguments):
                    raise
        message = f"The call to {record.name!r} did not run: the server keeps ending our session."
        raise ToolUnavailable(message, record.name)

    async def _locate(
        self, ticket: Ticket | None, target: Target, record: CallRecord
    ) -> tuple[Entry, Ticket]:
        enforce(gate.check_ticket(ticket, record.name), record.name)
        assert ticket is not None
        try:
            entry = await self._catalog.locate(target)
        except ToolError:
            enforce(gate.check_ticket(ticket, record.name), record.name)
            raise
        record.name, (record.server, record.tool) = entry.subject.name, entry.subject.id
        return entry, ticket

    def _sender(self, admitted: Entry, ticket: Ticket) -> Send:
        """A call that pages sends several requests. Each after the first faces the gate again."""
        unused = [admitted]
        name = admitted.subject.name

        async def send(method: str, params: dict[str, Any]) -> Result:
            if unused:
                entry = unused.pop()
            else:
                entry = await self._catalog.locate(admitted.subject.id)
                refusal = gate.check_ticket(ticket, name)
                enforce(refusal or gate.check_tool(entry.config, entry.subject), name)
                enforce(gate.check_approval(entry.config, entry.subject), name)
            assert entry.server is not None
            return await entry.server.request(method, params, name)

        return send


def _admit(entry: Entry, ticket: Ticket, arguments: Any) -> dict[str, Any]:
    """The arguments to send, if the gate allows the call."""
    tool, name = entry.tool, entry.subject.name
    arguments = tool.rules.with_original_names(arguments)

    def argument_problem() -> str | None:
        if (problem := tool.rules.problem(arguments)) is None:
            return None
        return f"Call to {name!r} blocked: {problem}.\nSignature: {signature(tool.spec, name)}"

    enforce(gate.decide(entry.config, entry.subject, ticket, argument_problem), name)
    return dict(arguments)


def _error_text(name: str, result: Result) -> str:
    content = result.get("content")
    blocks = content if isinstance(content, list) else []
    texts = [str(block["text"]) for block in blocks if isinstance(block, dict) and "text" in block]
    text = "\n".join(texts) or str(result.get("structuredContent") or "it gave no reason")
    return f"{name} failed: {clip(text, _MAX_ERROR_BYTES, '; .raw() returns it whole')}"


def _record_error(record: CallRecord, error: ToolError) -> None:
    record.error = clip(str(error), _MAX_RECORDED_ERROR_BYTES)
    if isinstance(error, ToolDenied):
        record.outcome, record.reason = "denied", error.reason
    elif isinstance(error, InvalidArguments):
        record.outcome = "invalid"
    else:
        record.outcome = "unavailable" if isinstance(error, ToolUnavailable) else "failed"
