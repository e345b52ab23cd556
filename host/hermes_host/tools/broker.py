"""The one road to a tool: gate, charge, send, record."""

import asyncio
import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from hermes_host.config.conditions import RealPath
from hermes_host.config.models import Config, ServerConfig
from hermes_host.policy import gate
from hermes_host.policy.budget import Cost, Spending, Ticket
from hermes_host.policy.gate import Decision
from hermes_host.policy.matching import CallArguments
from hermes_host.policy.refusal import Refusal
from hermes_host.policy.urls import Url, find_urls
from hermes_host.tasks import is_large_request, run_cpu_bound
from hermes_host.tools import file_writes
from hermes_host.tools.approvals.cell import Approvals, Batch, Consent, Item
from hermes_host.tools.approvals.requests import NotApproved
from hermes_host.tools.catalog import Catalog, Entry
from hermes_host.tools.file_writes import FileChange, InspectWrite, changed_meanwhile
from hermes_host.tools.records import CallRecord, Verdict
from hermes_host.tools.refusals import GateRefusal, WithheldTool, enforce, error_for
from hermes_host.tools.servers.base import SessionExpired
from hermes_host.tools.servers.rounds import until_complete
from hermes_host.tools.servers.throttle import Throttle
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
from hermes_stubs.render.signatures import signature

_MAX_RECORDED_ERROR_BYTES = 2000
_MAX_ERROR_BYTES = 100_000
_ESCAPE = "\x1b"


@dataclass(frozen=True)
class Delivery:
    tool: Tool
    answer: Answer


class Caller(Protocol):
    """A cell, as the broker sees it."""

    ticket: Ticket
    approvals: Approvals

    def warn_of_call(self, warning: str) -> None: ...

    async def before_writing(self, record: CallRecord, arguments: dict[str, Any]) -> None:
        """Record a call that may write. Raises the ToolError that keeps it from being sent."""


@dataclass
class _Attempt:
    """One call on its way."""

    caller: Caller | None
    target: Target
    given: Any
    record: CallRecord
    place: list[int] | None = None
    """Its batch's number and its position there, as the cell claims them."""
    item: Item | None = None
    consent: Consent | None = None
    turn: Throttle | None = None
    """Set while it holds one of its server's turns."""
    checked: "_Checked | None" = None
    change: FileChange | None = None
    """For `host/write_file`: what it would do to the disk."""
    inspected_under: Config | None = None
    """The config with which `change` was worked out. None if that must be done again."""

    def give_back_turn(self, *, was_used: bool = False) -> None:
        if self.turn is not None:
            self.turn.give_back(was_used=was_used)
        self.turn = None


@dataclass(frozen=True)
class _Checked:
    """What a tool's schema says of the arguments, which holds for as long as the tool does."""

    tool: Tool
    problem: str | None
    undeclared: str
    urls: list[Url] | None = None
    """Found beforehand only in large arguments, which would hold up the event loop."""

    @classmethod
    def of(cls, tool: Tool, arguments: Any) -> "_Checked":
        problem = tool.rules.problem(arguments)
        return cls(tool, problem, "" if problem else tool.rules.undeclared(arguments))

    @classmethod
    def with_urls(cls, tool: Tool, arguments: Any) -> "_Checked":
        checked = cls.of(tool, arguments)
        if checked.problem:
            return checked
        schema = tool.spec.input_schema if tool.has_url_formats else {}
        return replace(checked, urls=find_urls(arguments, schema))


@dataclass(frozen=True)
class _Admission:
    entry: Entry
    ticket: Ticket
    arguments: dict[str, Any]
    cost: Cost


class Broker:
    def __init__(self, catalog: Catalog, real_path: RealPath, inspect_write: InspectWrite) -> None:
        self._inspect_write = inspect_write
        self._catalog = catalog
        self._real_path = real_path
        self._redact = catalog.source.redactor.text

    async def call(
        self,
        caller: Caller | None,
        target: Target,
        arguments: Any,
        record: CallRecord,
        *,
        raw: bool = False,
        place: list[int] | None = None,
    ) -> Delivery:
        """Run one call, filling in `record`. With `raw`, a tool's own error is not raised."""
        started, attempt = time.monotonic(), _Attempt(caller, target, arguments, record, place)
        try:
            delivery = await self._call(attempt)
            if delivery.answer.result.get("isError"):
                if not raw:
                    raise self._failure(record.name, delivery.answer.result)
                self._record_error(record, self._failure(record.name, delivery.answer.result))
            else:
                record.outcome = "ok"
            return delivery
        except ToolError as error:
            self._record_error(record, error)
            raise
        except asyncio.CancelledError:
            fate = "may have run" if record.sent else "did not run"
            record.outcome, record.error = "cancelled", f"The call was cancelled, and {fate}."
            raise
        finally:
            attempt.give_back_turn()
            if attempt.item is not None:
                attempt.item.end()
            record.duration_seconds = time.monotonic() - started

    async def afford(
        self, caller: Caller | None, target: Target, calls: int, record: CallRecord
    ) -> bool:
        """Raise unless the tool is callable and the budget covers this many calls. Charges none.

        True if the calls are to be announced.
        """
        try:
            entry, caller = await self._locate(caller, target, record)
            config, facts, ticket = entry.config, entry.facts, caller.ticket
            refusal = gate.check_tool(config, facts)
            self._enforce(refusal or gate.check_budget(config, facts, ticket, calls), record)
        except ToolError as error:
            self._record_error(record, error)
            raise
        return gate.judges_batches(config, facts)

    def note_refusal(self, refusal: WithheldTool) -> CallRecord:
        record = CallRecord(refusal.tool, *refusal.id)
        record.rule = refusal.rule and self._redact(refusal.rule)
        self._record_error(record, refusal)
        return record

    async def announce(
        self,
        caller: Caller | None,
        target: Target,
        given: list[Any],
        stops: bool,
        record: CallRecord,
    ) -> int:
        """Note the calls of a `.map`, so that one question can show them. Returns their number."""
        try:
            entry, caller = await self._locate(caller, target, record)
            ticket = caller.ticket
            self._enforce(gate.check_budget(entry.config, entry.facts, ticket, len(given)), record)
            calls = [entry.tool.rules.with_original_names(arguments) for arguments in given]
            costs = (self._decide(entry, ticket, arguments).cost for arguments in calls)
            self._enforce(gate.check_caps(entry.facts, ticket, filter(None, costs)), record)
        except ToolError as error:
            self._record_error(record, error)
            raise
        return caller.approvals.announce(Batch(entry.facts.id, dict(enumerate(calls)), stops))

    async def why(self, target: Target, given: Any) -> Verdict:
        """Sends nothing and asks nobody. With None for `given`, no argument is required."""
        change = None
        try:
            entry = await self._catalog.locate(
                file_writes.ID if target == file_writes.NAME else target
            )
            arguments = entry.tool.rules.with_original_names({} if given is None else given)
            if _needs_inspection(entry) and not entry.tool.rules.problem(arguments):
                change = await self._inspect_write(arguments, False)
                arguments = _with_real_path(arguments, change)
        except ToolError as error:
            why = error.why if isinstance(error, GateRefusal) else str(error)
            other = "invalid_arguments" if isinstance(error, InvalidArguments) else "unavailable"
            return Verdict("deny", getattr(error, "reason", other), None, self._redact(why))
        decision = self._decide(
            entry, Ticket(), arguments, change=change, has_schema=given is not None
        )
        in_words = gate.rules_in_words(entry.config, entry.facts, entry.tool.spec.input_schema)
        rules = tuple(map(self._redact, in_words))
        rule = decision.rule and self._redact(decision.rule)
        if decision.asks_because:
            return Verdict("ask", None, rule, self._redact(f"{decision.asks_because}."), rules)
        if refusal := decision.refusal:
            return Verdict("deny", refusal.reason, rule, self._redact(refusal.why), rules)
        detail = "a rule covers it." if rule else "it is marked read-only, and that is believed."
        return Verdict("allow", None, rule, detail, rules)

    async def _call(self, attempt: _Attempt) -> Delivery:
        record = attempt.record
        for _ in range(2):
            admission = await self._admit(attempt)
            # Nothing yields from the gate's decision until the request is with the transport.
            tool, record.arguments = admission.entry.tool, admission.arguments
            admission.ticket.charge(admission.cost)
            if attempt.caller and attempt.checked and (names := attempt.checked.undeclared):
                attempt.caller.warn_of_call(
                    f"{record.name} does not declare {names}. It was sent, but may be ignored."
                )
            if attempt.turn is not None:
                attempt.turn.use()
            try:
                send = self._sender(admission, attempt)
                return Delivery(tool, await tool.run(tool, admission.arguments, send))
            except (SessionExpired, InvalidArguments) as error:  # The tool has not seen the call.
                admission.ticket.charge(admission.cost, -1)
                record.arguments = None
                if isinstance(error, InvalidArguments):
                    raise
            finally:
                attempt.give_back_turn(was_used=True)
        message = f"The call to {record.name!r} did not run: the server keeps ending our session."
        raise ToolUnavailable(message, record.name)

    async def _admit(self, attempt: _Attempt) -> _Admission:
        """Run the gate, and all of it again after each wait: for a yes, a turn or the history."""
        record, is_recorded = attempt.record, False
        while True:
            # A yes counts only on a listing that is newer than it.
            since = attempt.consent.given_at if attempt.consent else -math.inf
            entry, caller = await self._locate(attempt.caller, attempt.target, record, since)
            attempt.target, ticket = entry.facts.id, caller.ticket
            arguments = entry.tool.rules.with_original_names(attempt.given)
            # A question shows one diff, so each write of a file is a batch of its own.
            if attempt.place is not None and not entry.tool.writes_files:
                attempt.item = caller.approvals.claim(attempt.place, entry.facts.id, arguments)
                attempt.place = None
            if attempt.checked is None or attempt.checked.tool is not entry.tool:
                if is_large_request.get():
                    attempt.checked = await run_cpu_bound(_Checked.with_urls, entry.tool, arguments)
                    continue
                attempt.checked = _Checked.of(entry.tool, arguments)
            if not _needs_inspection(entry) or attempt.checked.problem:
                attempt.change = attempt.inspected_under = None
            elif attempt.change is None or attempt.inspected_under is not entry.config:
                await self._inspect(attempt, arguments)
                attempt.inspected_under = entry.config
                continue
            else:
                arguments = _with_real_path(arguments, attempt.change)
            decision = self._decide(
                entry, ticket, arguments, attempt.consent, attempt.checked, attempt.change
            )
            record.rule = decision.rule and self._redact(decision.rule)
            if decision.refusal and decision.refusal.reason == "not_approved":
                attempt.give_back_turn()
                asked_at = time.monotonic()
                try:
                    await self._seek_consent(attempt, caller, entry, arguments, decision)
                finally:
                    record.waited_seconds += time.monotonic() - asked_at
                attempt.inspected_under = None
                continue
            enforce(decision.refusal, record.name)
            assert decision.cost is not None
            record.may_write = decision.cost.may_write
            record.approval = attempt.consent.scope if attempt.consent else None
            if attempt.turn is None and self._limits(entry.facts.id.server, ticket):
                throttle = self._catalog.throttle(server := entry.facts.id.server)
                await throttle.take(partial(self._limits_now, server, ticket))
                attempt.turn = throttle
            elif decision.cost.may_write and not is_recorded:
                await caller.before_writing(record, arguments)
                is_recorded = True
            else:
                return _Admission(entry, ticket, arguments, decision.cost)

    async def _inspect(self, attempt: _Attempt, arguments: dict[str, Any]) -> None:
        """Look at the file. An approval holds only for the change that the person was shown."""
        change = await self._inspect_write(arguments, True)
        if attempt.change is not None and change != attempt.change:
            if attempt.consent is not None:
                raise changed_meanwhile(attempt.change.path)
            attempt.item = None
        attempt.change = change

    async def _seek_consent(
        self, attempt: _Attempt, caller: Caller, entry: Entry, arguments: Any, decision: Decision
    ) -> None:
        """Take one step towards an answer. Raises the refusal, if that is the answer."""

        def rule_that_asks(arguments: dict[str, Any]) -> Decision | None:
            found = self._decide(entry, caller.ticket, arguments, change=attempt.change)
            return found if found.asks_because else None

        name, approvals = entry.facts.name, caller.approvals
        attempt.item = attempt.item or Item(
            Batch(entry.facts.id, {0: arguments}, change=attempt.change), 0
        )
        try:
            if attempt.consent is not None:
                raise NotApproved("the tool has changed since it was approved")
            if (consent := approvals.consent_for(entry, attempt.item)) is None:
                await approvals.ask(entry, attempt.item, rule_that_asks)
                consent = approvals.consent_for(entry, attempt.item)
            attempt.consent = consent
        except NotApproved as why:
            refusal = gate.not_approved(name, str(decision.asks_because), str(why))
            raise error_for(gate.check_ticket(caller.ticket, name) or refusal, name) from None

    def _limits(self, name: str, ticket: Ticket) -> ServerConfig | None:
        """The server's entry, if it holds calls back. Nothing does for a cell that has ended."""
        entry = self._catalog.source.last_valid.mcp_servers.get(name) if ticket.live else None
        return entry if entry and (entry.max_concurrency or entry.rate_limit) else None

    def _limits_now(self, name: str, ticket: Ticket) -> ServerConfig | None:
        self._catalog.usable_config()
        return self._limits(name, ticket)

    async def _locate(
        self, caller: Caller | None, target: Target, record: CallRecord, since: float = -math.inf
    ) -> tuple[Entry, Caller]:
        ticket = caller.ticket if caller else None
        enforce(gate.check_ticket(ticket, record.name), record.name)
        assert caller is not None
        try:
            entry = await self._catalog.locate(target, listed_after=since)
        except ToolError:
            enforce(gate.check_ticket(ticket, record.name), record.name)
            raise
        record.name, (record.server, record.tool) = entry.facts.name, entry.facts.id
        return entry, caller

    def _decide(
        self,
        entry: Entry,
        ticket: Ticket,
        arguments: Any,
        consent: Consent | None = None,
        checked: _Checked | None = None,
        change: FileChange | None = None,
        *,
        has_schema: bool = True,
    ) -> Decision:
        tool, name = entry.tool, entry.facts.name

        def problem_with(arguments: Any) -> str | None:
            problem = checked.problem if checked else has_schema and tool.rules.problem(arguments)
            return f"{problem}.\nSignature: {signature(tool.spec, name)}" if problem else None

        urls = checked.urls if checked else None
        call = CallArguments(
            arguments, tool.spec.input_schema, self._real_path, urls, tool.has_url_formats
        )
        approved = consent is not None and consent.covers(entry)
        return gate.decide(
            entry.config,
            entry.facts,
            ticket,
            call,
            problem_with,
            approved=approved,
            protected_as=change.protected_as if change else None,
        )

    def _sender(self, admission: _Admission, attempt: _Attempt) -> Send:
        """Pages and rounds take several requests. Each after the first faces the gate again."""
        change, consent = attempt.change, attempt.consent
        if change is not None:
            return lambda _method, _params: change.apply(change)
        unused = [admission.entry]
        name = admission.entry.facts.name

        async def send(method: str, params: dict[str, Any]) -> Result:
            if unused:
                entry = unused.pop()
            else:
                entry = await self._catalog.locate(admission.entry.facts.id)
                # As if it had not been charged: it has paid already.
                unpaid = replace(admission.ticket, spending=Spending())
                enforce(self._decide(entry, unpaid, admission.arguments, consent).refusal, name)
            assert entry.server is not None
            return await entry.server.request(method, params, name)

        return partial(until_complete, send, name)

    def _enforce(self, refusal: Refusal | None, record: CallRecord) -> None:
        record.rule = self._redact(refusal.rule) if refusal and refusal.rule else None
        enforce(refusal, record.name)

    def _record_error(self, record: CallRecord, error: ToolError) -> None:
        record.error = clip(self._redact(str(error)), _MAX_RECORDED_ERROR_BYTES)
        if isinstance(error, ToolDenied):
            record.outcome, record.reason = "denied", error.reason
        elif isinstance(error, InvalidArguments):
            record.outcome = "invalid"
        else:
            record.outcome = "unavailable" if isinstance(error, ToolUnavailable) else "failed"

    def _failure(self, name: str, result: Result) -> ToolFailed:
        # Redacted before it is cut, since half a secret would not be recognised.
        text = clip(
            self._redact(_error_text(result)), _MAX_ERROR_BYTES, "; .raw() returns it whole"
        )
        # A traceback would pass a server's escapes on to a terminal.
        return ToolFailed(f"{name} failed: {text.replace(_ESCAPE, ascii(_ESCAPE)[1:-1])}", name)


def _needs_inspection(entry: Entry) -> bool:
    """Whether the call would write a file, so that the gate needs to know which.

    With no rule for the tool, the file is still looked at, so as not to advise a rule in vain.
    """
    if not entry.tool.writes_files:
        return False
    refusal = gate.check_tool(entry.config, entry.facts)
    return refusal is None or refusal.reason == "not_read_only"


def _with_real_path(arguments: dict[str, Any], change: FileChange) -> dict[str, Any]:
    return arguments | {"path": str(change.path)}


def _error_text(result: Result) -> str:
    content = result.get("content")
    blocks = content if isinstance(content, list) else []
    texts = [str(block["text"]) for block in blocks if isinstance(block, dict) and "text" in block]
    return "\n".join(texts) or str(result.get("structuredContent") or "it gave no reason")
