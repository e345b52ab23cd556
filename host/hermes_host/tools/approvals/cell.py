"""Makes one cell's approval requests, one at a time, and remembers the answers.

A `.map` announces its calls as a batch, so that one request can show them all. Each call then
claims its position in the batch, and gets that position's answer only if its arguments are the
announced ones. An approval covers one call, its batch, or the tool for the rest of the cell.
The answers `always` and `always_any` cover the batch, and also store a rule for later cells.
"""

import asyncio
import copy
import itertools
import json
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from hermes_host.config.models import ServerConfig
from hermes_host.config.remembered import LastingAnswer, RememberedRule
from hermes_host.errors import HostError
from hermes_host.policy.gate import Decision, not_approved
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.approvals.diffs import diff_of
from hermes_host.tools.approvals.forms import Form
from hermes_host.tools.approvals.pending import Covered, PendingApprovals
from hermes_host.tools.approvals.remembering import RememberedAnswers, ShownCall
from hermes_host.tools.approvals.requests import (
    ANSWERS,
    Approval,
    ApprovalRequest,
    Approver,
    NobodyToAsk,
    NotApproved,
    Unanswered,
)
from hermes_host.tools.arguments import json_problem
from hermes_host.tools.catalog import Entry
from hermes_host.tools.file_writes import FileChange
from hermes_host.tools.records import CallRecord
from hermes_host.tools.tool import Tool
from hermes_stubs.spec import ToolId

# The cell's clock stops during an approval request, so without a limit it could ask for ever.
MAX_REFUSALS_IN_A_ROW = 10
MAX_OPEN_BATCHES = 16

# How often an open request looks whether any host has stored a rule that covers it.
_WATCH_SECONDS = 0.2
_INBOX_IS_OFF = "with code_execution.approval_inbox, the request would wait for the user"

T = TypeVar("T")
ApprovalCheck = Callable[[dict[str, Any]], Decision | None]
"""Takes a call's arguments, and returns the gate's decision if the call lacks only approval."""
_Waiting = dict[int, tuple[Any, Decision]]
"""The calls of a batch that need approval, by position, each with the gate's decision."""


@dataclass(frozen=True)
class Source:
    """Where a cell's requests come from. These are fields of `ApprovalRequest`."""

    session: str | None
    identity: str | None
    client: str | None
    project: str | None
    label: str | None


@dataclass(frozen=True)
class GivenApproval:
    """An approval that a person gave. It holds for one definition of a tool, on one server."""

    scope: Approval
    tool: Tool
    server: ServerConfig | None
    given_at: float = field(default_factory=time.monotonic)

    def covers(self, entry: Entry) -> bool:
        same_server = entry.server is None or (
            self.server is not None and self.server.connects_like(entry.server.config)
        )
        return same_server and self.tool == entry.tool and self.tool.run is entry.tool.run


@dataclass(eq=False)
class Batch:
    """The calls of one `.map`, as it announced them. A lone call is a batch of one."""

    tool: ToolId
    calls: dict[int, Any]
    """The arguments of the calls that have not ended, by position."""
    stops_on_refusal: bool = True
    is_past_write_budget: bool = False
    """Whether its calls would pass `max_write_calls`, so that all of them need approval."""
    answers: dict[int, GivenApproval | str] = field(default_factory=dict)
    """The answers so far, by position. A string is the reason for a refusal."""
    claimed: set[int] = field(default_factory=set)
    change: FileChange | None = None
    """The change to the file, if the batch is a single call that writes one."""
    refusals: dict[int, tuple[CallRecord, Any]] = field(default_factory=dict)
    """The record and the arguments of each refused call that the cell had not yet made."""
    shown: dict[int, ShownCall] = field(default_factory=dict)
    """What `always` would remember of each call, kept for as long as the gate's decisions."""
    _judged_for: Entry | None = None
    _judged_with: object = None
    _asked_about: _Waiting = field(default_factory=dict)

    def unanswered(self, entry: Entry, stored: object, needs_approval: ApprovalCheck) -> _Waiting:
        """Return the calls that still need approval, each as a copy with the gate's decision.

        The calls are judged again only when the config, the tool or the `stored` answers have
        changed. Otherwise approving n calls one by one would take n² steps.
        """
        before = self._judged_for if stored is self._judged_with else None
        if before is None or before.config is not entry.config or before.tool is not entry.tool:
            rules = {n: needs_approval(call) for n, call in self.calls.items()}
            self._asked_about = {
                n: (copy.deepcopy(self.calls[n]), r) for n, r in rules.items() if r
            }
            self._judged_for, self._judged_with, self.shown = entry, stored, {}
        found = self._asked_about.items()
        return {n: each for n, each in found if n in self.calls and n not in self.answers}

    def forget_judgement(self) -> None:
        self._judged_for = None

    def unmade_refusals(self) -> Iterator[tuple[CallRecord, Any]]:
        return (each for position, each in self.refusals.items() if position not in self.claimed)


@dataclass(frozen=True)
class BatchCall:
    """One call in a batch."""

    batch: Batch
    position: int

    @property
    def is_refused(self) -> bool:
        return isinstance(self.batch.answers.get(self.position), str)

    def end(self) -> None:
        self.batch.calls.pop(self.position, None)


class Approvals:
    """The batches, the answers and the open approval request of one cell."""

    def __init__(
        self,
        pending: PendingApprovals,
        remembered: RememberedAnswers,
        approver: Approver | None,
        cell_id: str,
        source: Source,
        on_wait: Callable[[bool], None],
        warn: Callable[[str], None],
        record_unmade: Callable[[CallRecord, Any], None],
    ) -> None:
        """`on_wait` is called with True when an approval request opens, and False when it ends.

        `record_unmade` gets each refused call of a batch that the cell never went on to make.
        """
        self._pending = pending
        self._remembered = remembered
        self._approver = approver
        self._cell_id = cell_id
        self._source = source
        self._on_wait, self._warn, self._record_unmade = on_wait, warn, record_unmade
        self._for_the_cell: dict[ToolId, GivenApproval] = {}
        self._batches: dict[int, Batch] = {}
        self._numbers = itertools.count()
        self._asking: asyncio.Task[Any] | None = None
        self._refusals = 0
        self._closed: str | None = None

    def announce(self, batch: Batch) -> int:
        """Remember a batch, and return the number by which its calls name it.

        This grants nothing.
        """
        self._drop_batches(keep=MAX_OPEN_BATCHES - 1)
        number = next(self._numbers)
        self._batches[number] = batch
        return number

    def claim(self, place: list[int], tool: ToolId, arguments: Any) -> BatchCall | None:
        """Return the announced call at `place`, which is a batch's number and a position.

        Return None if that call was claimed before, or was announced with another tool or other
        arguments.
        """
        batch, position = self._batches.get(place[0]), place[1]
        if batch is None or position not in batch.calls or position in batch.claimed:
            return None
        batch.claimed.add(position)
        item = BatchCall(batch, position)
        if batch.tool == tool and _are_same(batch.calls[position], arguments):
            return item
        item.end()
        return None

    def approval_for(self, entry: Entry, item: BatchCall | None) -> GivenApproval | None:
        """Return the approval that covers this call, if any.

        Raises NotApproved if it was refused.
        """
        answer = item.batch.answers.get(item.position) if item else None
        if isinstance(answer, str):
            raise NotApproved(answer)
        is_protected = item and item.batch.change and item.batch.change.protected_as
        if is_protected or entry.tool.needs_person or (item and item.batch.is_past_write_budget):
            return answer  # An approval for the rest of the cell covers none of these.
        for_the_cell = self._for_the_cell.get(entry.facts.id)
        return answer or (for_the_cell if for_the_cell and for_the_cell.covers(entry) else None)

    async def ask(self, entry: Entry, item: BatchCall, needs_approval: ApprovalCheck) -> None:
        """Make the batch's next approval request, or wait for the one that is open.

        The request may be about another call than `item`, and time passes meanwhile, so the gate
        must decide again afterwards. Raises NotApproved.
        """
        if self._asking is not None:
            await asyncio.wait([self._asking])
            return
        if self._closed is not None:
            raise NotApproved(self._closed)
        batch, stored = item.batch, self._remembered.store_for(entry.config).rules()
        waiting = batch.unanswered(entry, stored, needs_approval)
        if item.position not in waiting:
            # A symbolic link on the disk has changed since the calls were judged.
            batch.forget_judgement()
            waiting = batch.unanswered(entry, stored, needs_approval)
            if not waiting:
                return
        await self._as_only_request(self._ask_and_record(entry, batch, waiting, stored))

    async def fill_in(
        self, entry: Entry, arguments: dict[str, Any], form: Form
    ) -> dict[str, Any] | None:
        """Have a person fill in the form that a server sent during a call.

        Return its values, or None if the person declined. Raises NotApproved if there are neither.
        """
        while self._asking is not None:
            await asyncio.wait([self._asking])
        if self._closed is not None:
            raise NotApproved(self._closed)
        request = replace(self._request(entry, [copy.deepcopy(arguments)]), form=form)
        answer, why = await self._as_only_request(self._wait_for_answer(entry, request))
        problem = form.problem(answer) if isinstance(answer, dict) else None
        if isinstance(answer, dict) and problem is None:
            self._refusals = 0
            return answer
        self._count_refusal()
        if why is not None:
            raise NotApproved(why)
        if answer is False or answer in ("no", "none"):
            return None
        # The problem is left out, because it would show the cell what the person typed.
        if problem:
            raise NotApproved("the values that were given do not fit its fields")
        raise NotApproved(
            "`approve` must return a dict of values to accept an ApprovalRequest.form"
        )

    async def _as_only_request(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` as the cell's one open request, with the cell's clock stopped."""
        self._on_wait(True)
        self._asking = asking = asyncio.create_task(work)
        asking.add_done_callback(self._on_answered)
        try:
            await asyncio.wait([asking])
        except asyncio.CancelledError:
            # The cell may ask no more. Otherwise it could swap in another request just as the
            # person approves this one.
            self._closed = (
                self._closed or "this cell has withdrawn an approval request, so it may ask no more"
            )
            asking.cancel()
            raise
        if asking.cancelled():
            raise NotApproved("the cell ended before there was an answer")
        return asking.result()

    def close(self) -> None:
        self._closed = "the cell has ended"
        self._drop_batches(keep=0)
        if self._asking is not None:
            self._asking.cancel()

    def _on_answered(self, _: object) -> None:
        self._asking = None
        self._on_wait(False)

    def _request(self, entry: Entry, calls: list[dict[str, Any]]) -> ApprovalRequest:
        spec = entry.tool.spec
        return ApprovalRequest(
            name=entry.facts.name,
            server=spec.id.server,
            tool=spec.id.tool,
            arguments=calls[0],
            description=spec.description,
            batch=calls,
            **vars(self._source),
        )

    async def _ask_and_record(
        self, entry: Entry, batch: Batch, waiting: _Waiting, stored: object
    ) -> None:
        """`stored` are the remembered answers with which the calls were judged."""
        server = entry.server.config if entry.server else None
        calls, decisions = map(list, zip(*waiting.values(), strict=True))
        offers = await self._offers(entry, batch, waiting)
        request = replace(
            self._request(entry, calls),
            rule=decisions[0].rule,
            new_hosts=[list(decision.new_hosts) for decision in decisions],
            remembers={answer: rule.words for answer, rule in offers.items()},
            stops_on_refusal=batch.stops_on_refusal or batch.is_past_write_budget,
        )
        if change := batch.change:
            diff = await run_cpu_bound(diff_of, change.before, change.after)
            request = replace(request, diff=diff, protected_as=change.protected_as)
        watcher = asyncio.create_task(self._end_once_covered(entry, waiting, stored))
        try:
            said, why = await self._wait_for_answer(entry, request)
        finally:
            watcher.cancel()
        if isinstance(said, Covered):
            return
        said, why = "call" if said is True else said, why or "the user said no"
        answer = ANSWERS[ANSWERS.index(said)] if isinstance(said, str) and said in ANSWERS else "no"
        first, *others = waiting
        if answer in ("no", "none"):
            self._count_refusal()
            self._refuse(entry, batch, waiting, [first], why)
            if answer == "none" or request.stops_on_refusal:
                rest = why if answer == "none" else f"{why} to an earlier call of this .map"
                self._refuse(entry, batch, waiting, others, rest)
            return
        self._refusals = 0
        if answer == "always" or answer == "always_any":
            is_kept = await self._remember(entry, answer, offers.get(answer))
            if not is_kept:
                answer = "batch" if others and not batch.is_past_write_budget else "call"
        approval = GivenApproval(answer, entry.tool, server)
        batch.answers[first] = approval
        if answer == "cell":
            self._for_the_cell[entry.facts.id] = approval
        is_for_one = answer == "call" or (answer == "cell" and entry.tool.needs_person)
        if batch.is_past_write_budget and is_for_one:
            self._refuse(entry, batch, waiting, others, "the user allowed only its first call")
        elif answer not in ("call", "cell") or batch.is_past_write_budget:
            batch.answers |= dict.fromkeys(others, approval)

    async def _offers(
        self, entry: Entry, batch: Batch, waiting: _Waiting
    ) -> dict[LastingAnswer, RememberedRule]:
        """Return the rules that could be stored for these calls, and would then cover them all."""
        if problem := self._remembered.store_for(entry.config).problem:
            self._warn(problem)
            return {}
        if not all(decision.may_be_remembered for _, decision in waiting.values()):
            return {}
        if not waiting.keys() <= batch.shown.keys():
            shown_call = self._remembered.shown_call
            batch.shown = await run_cpu_bound(
                lambda: {n: shown_call(entry, call) for n, (call, _) in waiting.items()}
            )
        return self._remembered.offers(entry, [batch.shown[position] for position in waiting])

    async def _remember(self, entry: Entry, answer: Approval, rule: RememberedRule | None) -> bool:
        """Store the rule of an answer and return True, or else warn that nothing was stored."""
        why = "It was not on offer for this request."
        if rule is not None:
            try:
                await self._remembered.keep(entry, rule)
                return True
            except HostError as error:
                why = str(error)
        self._warn(f"The answer {answer} for {entry.facts.name} was not remembered. {why}")
        return False

    async def _end_once_covered(self, entry: Entry, waiting: _Waiting, stored: object) -> None:
        """End the cell's open request once remembered answers cover all of its calls."""
        store, covering = self._remembered.store_for(entry.config), self._remembered.covering
        while all(decision.may_be_remembered for _, decision in waiting.values()):
            await asyncio.sleep(_WATCH_SECONDS)
            before, stored = stored, store.rules()
            if stored is not before and all(covering(entry, call) for call, _ in waiting.values()):
                for pending in self._pending:
                    if pending.cell_id == self._cell_id:
                        self._pending.end_as_covered(pending.id)

    def _refuse(
        self, entry: Entry, batch: Batch, waiting: _Waiting, positions: list[int], why: str
    ) -> None:
        name, (server, tool) = entry.facts.name, entry.facts.id
        for position in positions:
            batch.answers[position] = why
            if position not in batch.claimed and position in batch.calls:
                decision = waiting[position][1]
                refusal = not_approved(name, str(decision.asks_because), why)
                record = CallRecord(name, server, tool, outcome="denied", reason=refusal.reason)
                record.error, record.rule = refusal.message, decision.rule
                batch.refusals[position] = record, batch.calls[position]

    def _drop_batches(self, keep: int) -> None:
        """Keep only the latest open batches, and record what was refused in the others."""
        still_open = [number for number, batch in self._batches.items() if batch.calls]
        kept = still_open[-keep:] if keep else []
        for number in [number for number in self._batches if number not in kept]:
            for record, arguments in self._batches.pop(number).unmade_refusals():
                self._record_unmade(record, arguments)

    def _count_refusal(self) -> None:
        self._refusals += 1
        if self._refusals >= MAX_REFUSALS_IN_A_ROW:
            self._closed = f"after {self._refusals} refusals in a row, this cell may ask no more"

    async def _wait_for_answer(
        self, entry: Entry, request: ApprovalRequest
    ) -> tuple[object, str | None]:
        """Return the answer as it was given. If none was, return a refusal and the reason."""
        settings = entry.config.code_execution
        inbox, seconds = settings.approval_inbox, settings.approval_timeout
        try:
            answer = await self._pending.ask(
                self._cell_id, request, self._approver, inbox=inbox, seconds=seconds
            )
        except TimeoutError:
            self._closed = f"nobody answered in {seconds:g} s (code_execution.approval_timeout)"
            if inbox:
                self._closed += ". The user answers with `hermes-kernel ui` or `approvals`"
            return "none", self._closed
        except Unanswered as why:
            if isinstance(why, NobodyToAsk):
                # No person was disturbed, and later refusals should still give this reason rather
                # than the limit on refusals.
                self._refusals = 0
            return "none", f"{why} ({_INBOX_IS_OFF})"
        except NotApproved as why:
            return "no", str(why)
        return answer, None


def _are_same(announced: Any, given: Any) -> bool:
    """Compare arguments as JSON, since Python takes 1, 1.0 and True to be equal."""
    if json_problem(announced) or json_problem(given):
        return False
    return json.dumps(announced) == json.dumps(given)
