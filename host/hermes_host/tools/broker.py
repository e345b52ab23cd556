"""Carries out every tool call: asks the gate, charges the budget, sends and records the call.

Nothing may be awaited between the gate's decision and the moment when the transport has the
request. The config, the listing or the cell could change during such a wait, and the call would
then be sent on an outdated decision. `Broker._admit` therefore does all the waiting (for a listing,
an approval, a turn at the server or the history), and runs the whole gate again after each wait.
"""

import asyncio
import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hermes_host.config.conditions import RealPath
from hermes_host.config.models import ServerConfig
from hermes_host.policy import gate
from hermes_host.policy.budget import Cost, Spending, Ticket
from hermes_host.policy.gate import Decision
from hermes_host.policy.matching import CallArguments
from hermes_host.policy.refusal import Refusal
from hermes_host.tasks import is_large_request, run_cpu_bound
from hermes_host.tools import file_writes
from hermes_host.tools.approvals.cell import Batch, BatchCall, GivenApproval
from hermes_host.tools.approvals.remembering import RememberedAnswers
from hermes_host.tools.approvals.requests import NotApproved
from hermes_host.tools.attempt import Attempt, Caller, FormAsker, SchemaCheck
from hermes_host.tools.catalog import Catalog, Entry
from hermes_host.tools.file_writes import FileChange, InspectWrite, changed_meanwhile
from hermes_host.tools.records import CallRecord, Verdict
from hermes_host.tools.refusals import GateRefusal, RefusedLookup, enforce, error_for
from hermes_host.tools.servers.base import SessionExpired
from hermes_host.tools.servers.listing import NEEDS_PERSON
from hermes_host.tools.servers.rounds import until_complete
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
    """A tool's answer, with the tool that gave it."""

    tool: Tool
    answer: Answer


@dataclass(frozen=True)
class _Admission:
    """A call that the gate has just allowed, and that must be sent without any wait."""

    entry: Entry
    ticket: Ticket
    arguments: dict[str, Any]
    cost: Cost


class Broker:
    """The only way from a cell to a tool."""

    def __init__(
        self,
        catalog: Catalog,
        real_path: RealPath,
        inspect_write: InspectWrite,
        remembered: RememberedAnswers,
    ) -> None:
        self._remembered = remembered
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
        started = time.monotonic()
        attempt = Attempt(caller, target, arguments, record, place)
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
        self,
        caller: Caller | None,
        target: Target,
        calls: int,
        record: CallRecord,
        can_announce: bool = True,
    ) -> bool:
        """Raise unless the tool is callable and the budget covers this many calls.

        Nothing is charged. Return whether the cell must `announce` the calls before it makes them.
        A batch that can be announced may pass `max_write_calls`, if a person is to be asked.
        """
        try:
            entry, caller = await self._locate(caller, target, record)
            config, facts, ticket = entry.config, entry.facts, caller.ticket
            self._enforce(gate.check_tool(config, facts), record)
            check = gate.check_batch if can_announce else gate.check_budget
            self._enforce(check(config, facts, ticket, calls), record)
        except ToolError as error:
            self._record_error(record, error)
            raise
        is_past = gate.check_budget(config, facts, ticket, calls) is not None
        return is_past or entry.tool.needs_person or gate.judges_batches(config, facts)

    def record_refusal(self, refusal: RefusedLookup) -> CallRecord:
        """Return the record for a tool that was refused when a cell looked up its stub."""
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
        """Remember the calls of a `.map`, so that one approval request can show them all.

        Return the number of the batch.
        """
        try:
            entry, caller = await self._locate(caller, target, record)
            config, facts, ticket = entry.config, entry.facts, caller.ticket
            self._enforce(gate.check_batch(config, facts, ticket, len(given)), record)
            is_past = gate.check_budget(config, facts, ticket, len(given)) is not None
            calls = [entry.tool.rules.with_original_names(arguments) for arguments in given]
            costs = (self._decide(entry, ticket, each, may_remember=False).cost for each in calls)
            self._enforce(gate.check_caps(entry.facts, ticket, filter(None, costs)), record)
        except ToolError as error:
            self._record_error(record, error)
            raise
        return caller.approvals.announce(Batch(facts.id, dict(enumerate(calls)), stops, is_past))

    async def why(self, target: Target, given: Any) -> Verdict:
        """Return what the gate would do with a call, without sending it or asking anyone.

        If `given` is None, the schema is not checked, so no argument is required.
        """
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
        detail = "a rule covers it." if rule else "it is marked read-only, and the mark is trusted."
        return Verdict("allow", None, rule, detail, rules)

    async def _call(self, attempt: Attempt) -> Delivery:
        """Admit and send the call. If the server's session has expired, do both once more."""
        record = attempt.record
        for _ in range(2):
            admission = await self._admit(attempt)
            # Nothing may be awaited from the gate's decision until the transport has the request.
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

    async def _admit(self, attempt: Attempt) -> _Admission:
        """Return once the gate allows the call and nothing is left to wait for.

        The whole gate runs again after each wait, such as for an approval, a turn or the history.
        """
        record, is_recorded = attempt.record, False
        while True:
            # An approval counts only with a listing that was requested after it was given.
            since = attempt.approval.given_at if attempt.approval else -math.inf
            entry, caller = await self._locate(attempt.caller, attempt.target, record, since)
            attempt.target, ticket = entry.facts.id, caller.ticket
            arguments = entry.tool.rules.with_original_names(attempt.given)
            # An approval request shows one diff, so each write of a file is a batch of its own.
            if attempt.place is not None and not entry.tool.writes_files:
                attempt.item = caller.approvals.claim(attempt.place, entry.facts.id, arguments)
                attempt.place = None
            if attempt.checked is None or attempt.checked.tool is not entry.tool:
                if is_large_request.get():
                    attempt.checked = await run_cpu_bound(
                        SchemaCheck.with_urls, entry.tool, arguments
                    )
                    continue
                attempt.checked = SchemaCheck.of(entry.tool, arguments)
            if not _needs_inspection(entry) or attempt.checked.problem:
                attempt.change = attempt.inspected_under = None
            elif attempt.change is None or attempt.inspected_under is not entry.config:
                await self._inspect(attempt, arguments)
                attempt.inspected_under = entry.config
                continue
            else:
                arguments = _with_real_path(arguments, attempt.change)
            decision = self._decide(
                entry,
                ticket,
                arguments,
                attempt.approval,
                attempt.checked,
                attempt.change,
                # A call that the person has refused stays refused, whatever is remembered later.
                may_remember=not (attempt.item and attempt.item.is_refused),
                is_past_budget=bool(attempt.item and attempt.item.batch.is_past_write_budget),
            )
            record.remembered = decision.remembered.id if decision.remembered else None
            record.rule = decision.rule and self._redact(decision.rule)
            if decision.refusal and decision.refusal.reason == "not_approved":
                attempt.give_back_turn()
                asked_at = time.monotonic()
                try:
                    await self._seek_approval(attempt, caller, entry, arguments, decision)
                finally:
                    record.waited_seconds += time.monotonic() - asked_at
                attempt.inspected_under = None
                continue
            enforce(decision.refusal, record.name)
            assert decision.cost is not None
            record.may_write = decision.cost.may_write
            record.approval = attempt.approval.scope if attempt.approval else None
            if attempt.turn is None and self._limits(entry.facts.id.server, ticket):
                server = entry.facts.id.server
                throttle = self._catalog.throttle(server)
                await throttle.take(
                    partial(self._limits_now, server, ticket), entry.config.identity
                )
                attempt.turn = throttle
            elif decision.cost.may_write and not is_recorded:
                await caller.before_writing(record, arguments)
                is_recorded = True
            else:
                return _Admission(entry, ticket, arguments, decision.cost)

    async def _inspect(self, attempt: Attempt, arguments: dict[str, Any]) -> None:
        """Work out the file's change. An approval holds only for the change that was shown."""
        change = await self._inspect_write(arguments, True)
        if attempt.change is not None and change != attempt.change:
            if attempt.approval is not None:
                raise changed_meanwhile(attempt.change.path)
            attempt.item = None
        attempt.change = change

    async def _seek_approval(
        self, attempt: Attempt, caller: Caller, entry: Entry, arguments: Any, decision: Decision
    ) -> None:
        """Look for an approval, or wait for one request to end. Raises if the call is refused.

        The request may be about another call of the batch, so this call may still have no answer.
        """

        def needs_approval(arguments: dict[str, Any]) -> Decision | None:
            is_past = bool(attempt.item and attempt.item.batch.is_past_write_budget)
            found = self._decide(
                entry, caller.ticket, arguments, change=attempt.change, is_past_budget=is_past
            )
            return found if found.asks_because else None

        name, approvals = entry.facts.name, caller.approvals
        attempt.item = attempt.item or BatchCall(
            Batch(entry.facts.id, {0: arguments}, change=attempt.change), 0
        )
        try:
            if attempt.approval is not None:
                raise NotApproved("the tool has changed since it was approved")
            if (approval := approvals.approval_for(entry, attempt.item)) is None:
                await approvals.ask(entry, attempt.item, needs_approval)
                approval = approvals.approval_for(entry, attempt.item)
            attempt.approval = approval
        except NotApproved as why:
            refusal = gate.not_approved(name, str(decision.asks_because), str(why))
            raise error_for(gate.check_ticket(caller.ticket, name) or refusal, name) from None

    def _limits(self, name: str, ticket: Ticket) -> ServerConfig | None:
        """Return the server's config if it limits calls.

        A cell that has ended has no need to wait.
        """
        entry = self._catalog.source.last_valid.mcp_servers.get(name) if ticket.live else None
        return entry if entry and (entry.max_concurrency or entry.rate_limit) else None

    def _limits_now(self, name: str, ticket: Ticket) -> ServerConfig | None:
        """Return the same as `_limits`, after reading any edit to the config."""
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
        approval: GivenApproval | None = None,
        checked: SchemaCheck | None = None,
        change: FileChange | None = None,
        *,
        has_schema: bool = True,
        may_remember: bool = True,
        is_past_budget: bool = False,
    ) -> Decision:
        tool, name = entry.tool, entry.facts.name

        def problem_with(arguments: Any) -> str | None:
            problem = checked.problem if checked else has_schema and tool.rules.problem(arguments)
            return f"{problem}.\nSignature: {signature(tool.spec, name)}" if problem else None

        urls = checked.urls if checked else None
        call = CallArguments(
            arguments, tool.spec.input_schema, self._real_path, urls, tool.has_url_formats
        )
        approved = approval is not None and approval.covers(entry)
        # Only the answer `batch` lifts the budget. After any other, the call meets it as usual.
        is_past_budget = (
            is_past_budget
            and (approval is None or approval.scope == "batch")
            and gate.may_lift_write_budget(entry.config, entry.facts)
        )
        return gate.decide(
            entry.config,
            entry.facts,
            ticket,
            call,
            problem_with,
            approved=approved,
            protected_as=change.protected_as if change else None,
            remembered=(lambda: self._remembered.covering(entry, arguments))
            if may_remember
            else None,
            past_write_budget=is_past_budget,
            needs_person=f"_meta: {NEEDS_PERSON}" if tool.needs_person else None,
        )

    def _sender(self, admission: _Admission, attempt: Attempt) -> Send:
        """Return the function that sends the call's requests.

        A call with pages or rounds takes several requests. Each after the first waits for the
        server's rate limit and passes the gate again.
        """
        if (change := attempt.change) is not None:
            return lambda _method, _params: change.apply(change)
        first, name = admission.entry, admission.entry.facts.name
        assert attempt.caller is not None
        asker = FormAsker(attempt.caller, first, admission.arguments, attempt.record)
        has_begun = False

        async def send(method: str, params: dict[str, Any]) -> Result:
            nonlocal has_begun
            is_first, has_begun = not has_begun, True
            try:
                entry = first if is_first else await self._admit_again(admission, attempt)
                assert entry.server is not None
                return await entry.server.request(method, params, name, asker)
            except ToolError as error:
                if is_first:
                    raise
                raise _as_unfinished(error, name) from None

        roots = first.server.config.roots if first.server else ()
        return partial(until_complete, send, name, asker, roots)

    async def _admit_again(self, admission: _Admission, attempt: Attempt) -> Entry:
        """Return once a further request of a call may be sent, and count it for the rate limit."""
        facts, ticket = admission.entry.facts, admission.ticket
        throttle = self._catalog.throttle(facts.id.server)
        while True:
            entry = await self._catalog.locate(facts.id)
            # The call has been charged already, so it is judged with an unspent budget.
            unpaid = replace(ticket, spending=Spending())
            decision = self._decide(entry, unpaid, admission.arguments, attempt.approval)
            enforce(decision.refusal, facts.name)
            limits = self._limits(facts.id.server, ticket)
            if limits is None or throttle.try_another_request(limits):
                return entry
            await throttle.wait_for_rate(partial(self._limits_now, facts.id.server, ticket))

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
        # The text is redacted before it is cut, since half a secret would not be recognised.
        text = clip(
            self._redact(_error_text(result)), _MAX_ERROR_BYTES, "; .raw() returns it whole"
        )
        # Escape characters are spelt out, because a traceback would pass them on to a terminal.
        return ToolFailed(f"{name} failed: {text.replace(_ESCAPE, ascii(_ESCAPE)[1:-1])}", name)


def _as_unfinished(error: ToolError, name: str) -> ToolError:
    """Return the error for a call whose later request has failed with `error`.

    A refusal or an unreachable server means that this request was not sent. The server has had an
    earlier one, though, so the cell must not be told that nothing happened.
    """
    why = str(error).replace(" did not run", " was stopped", 1)
    if isinstance(error, ToolFailed):
        return ToolFailed(why, name)
    if isinstance(error, ToolUnavailable) and error.may_have_run:
        return error
    if isinstance(error, GateRefusal):
        why = f"Its next request was blocked: {error.why}"
    message = f"The call to {name!r} was sent and may have run, but was not finished. {why}"
    return ToolUnavailable(message, name, may_have_run=True)


def _needs_inspection(entry: Entry) -> bool:
    """Return whether the call would write a file, so that the gate needs to know which file.

    The file is inspected even if no rule covers the tool, so that the refusal does not suggest a
    rule that would not help.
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
