"""One cell's questions, which are put one at a time, and the answers that it has had."""

import asyncio
import copy
import itertools
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from hermes_host.config.models import ServerConfig
from hermes_host.policy.gate import Decision
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.approvals.diffs import diff_of
from hermes_host.tools.approvals.pending import PendingApprovals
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
from hermes_host.tools.tool import Tool
from hermes_stubs.spec import ToolId

# The cell's clock stands still while it asks, so without this a cell could ask for ever.
MAX_REFUSALS_IN_A_ROW = 10
MAX_OPEN_BATCHES = 16

_INBOX_IS_OFF = "with code_execution.approval_inbox, the question would wait for the user"

RuleThatAsks = Callable[[dict[str, Any]], Decision | None]
"""For a call's arguments: the gate's decision, if an approval is all that the call lacks."""


@dataclass(frozen=True)
class Consent:
    """A yes. It holds for one definition of a tool, on one server."""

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
    """The arguments of those that have not ended, by position."""
    stops_at_a_no: bool = True
    answers: dict[int, Consent | str] = field(default_factory=dict)
    """A text says why not."""
    claimed: set[int] = field(default_factory=set)
    change: FileChange | None = None
    """What its one call would do, if that is a write of a file."""
    _judged_for: Entry | None = None
    _asked_about: dict[int, tuple[Any, Decision]] = field(default_factory=dict)

    def unanswered(
        self, entry: Entry, rule_that_asks: RuleThatAsks
    ) -> dict[int, tuple[Any, Decision]]:
        """Those that need a yes, each as a copy with the gate's decision.

        They are judged again only after a change, or a yes to each in turn would take n² steps.
        """
        before = self._judged_for
        if before is None or before.config is not entry.config or before.tool is not entry.tool:
            rules = {n: rule_that_asks(call) for n, call in self.calls.items()}
            self._asked_about = {
                n: (copy.deepcopy(self.calls[n]), r) for n, r in rules.items() if r
            }
            self._judged_for = entry
        found = self._asked_about.items()
        return {n: each for n, each in found if n in self.calls and n not in self.answers}

    def forget_judgement(self) -> None:
        self._judged_for = None


@dataclass(frozen=True)
class Item:
    batch: Batch
    position: int

    def end(self) -> None:
        self.batch.calls.pop(self.position, None)


class Approvals:
    def __init__(
        self,
        pending: PendingApprovals,
        approver: Approver | None,
        cell_id: str,
        session: str | None,
        identity: str | None,
        on_wait: Callable[[bool], None],
    ) -> None:
        """`on_wait` hears True when a question is put, and False when it is over."""
        self._pending = pending
        self._approver = approver
        self._cell_id = cell_id
        self._session, self._identity = session, identity
        self._on_wait = on_wait
        self._for_the_cell: dict[ToolId, Consent] = {}
        self._batches: dict[int, Batch] = {}
        self._numbers = itertools.count()
        self._asking: asyncio.Task[None] | None = None
        self._refusals = 0
        self._closed: str | None = None

    def announce(self, batch: Batch) -> int:
        """The number by which its calls name it. This grants nothing."""
        still_open = [(number, each) for number, each in self._batches.items() if each.calls]
        self._batches = dict(still_open[1 - MAX_OPEN_BATCHES :])
        self._batches[number := next(self._numbers)] = batch
        return number

    def claim(self, place: list[int], tool: ToolId, arguments: Any) -> Item | None:
        """The announced call at a batch's number and a position: once, and only if it is this."""
        batch, position = self._batches.get(place[0]), place[1]
        if batch is None or position not in batch.calls or position in batch.claimed:
            return None
        batch.claimed.add(position)
        item = Item(batch, position)
        if batch.tool == tool and _are_same(batch.calls[position], arguments):
            return item
        item.end()
        return None

    def consent_for(self, entry: Entry, item: Item | None) -> Consent | None:
        """Raises NotApproved if this very call has been refused."""
        answer = item.batch.answers.get(item.position) if item else None
        if isinstance(answer, str):
            raise NotApproved(answer)
        if item and item.batch.change and item.batch.change.protected_as:
            return answer  # An approval for the rest of the cell does not cover a protected file.
        standing = self._for_the_cell.get(entry.facts.id)
        return answer or (standing if standing and standing.covers(entry) else None)

    async def ask(self, entry: Entry, item: Item, rule_that_asks: RuleThatAsks) -> None:
        """Put the batch's next question, or wait for the one that is open. Raises NotApproved.

        It need not be about `item`, and time has passed, so the gate must decide again.
        """
        if self._asking is not None:
            await asyncio.wait([self._asking])
            return
        if self._closed is not None:
            raise NotApproved(self._closed)
        batch, spec = item.batch, entry.tool.spec
        if item.position not in (waiting := batch.unanswered(entry, rule_that_asks)):
            batch.forget_judgement()  # A link on the disk has changed since.
            if not (waiting := batch.unanswered(entry, rule_that_asks)):
                return
        positions, calls = list(waiting), [arguments for arguments, _ in waiting.values()]
        request = ApprovalRequest(
            *(entry.facts.name, spec.id.server, spec.id.tool, calls[0], spec.description),
            self._session,
            batch=calls,
            identity=self._identity,
            rule=waiting[positions[0]][1].rule,
            new_hosts=[list(decision.new_hosts) for _, decision in waiting.values()],
        )
        self._on_wait(True)
        self._asking = asking = asyncio.create_task(self._settle(entry, request, batch, positions))
        asking.add_done_callback(self._on_answered)
        try:
            await asyncio.wait([asking])
        except asyncio.CancelledError:
            # Or the cell could put another question in this one's place, just as a yes is given.
            self._closed = (
                self._closed or "this cell has withdrawn a question, so it may ask no more"
            )
            asking.cancel()
            raise
        if asking.cancelled():
            raise NotApproved("the cell ended before there was an answer")
        asking.result()

    def close(self) -> None:
        self._closed = "the cell has ended"
        self._batches.clear()
        if self._asking is not None:
            self._asking.cancel()

    def _on_answered(self, _: object) -> None:
        self._asking = None
        self._on_wait(False)

    async def _settle(
        self, entry: Entry, request: ApprovalRequest, batch: Batch, positions: list[int]
    ) -> None:
        server = entry.server.config if entry.server else None
        if change := batch.change:
            diff = await run_cpu_bound(diff_of, change.before, change.after)
            request = replace(request, diff=diff, protected_as=change.protected_as)
        answer, why = await self._put(entry, request)
        if answer in ("no", "none"):
            self._refusals += 1
            if self._refusals >= MAX_REFUSALS_IN_A_ROW:
                self._closed = (
                    f"after {self._refusals} refusals in a row, this cell may ask no more"
                )
            if answer == "none" or batch.stops_at_a_no:
                rest = why if answer == "none" else f"{why} to an earlier call of this .map"
                batch.answers |= dict.fromkeys(positions, rest)
            batch.answers[positions[0]] = why
            return
        self._refusals, consent = 0, Consent(answer, entry.tool, server)
        batch.answers |= dict.fromkeys(positions if answer == "batch" else positions[:1], consent)
        if answer == "cell":
            self._for_the_cell[entry.facts.id] = consent

    async def _put(self, entry: Entry, request: ApprovalRequest) -> tuple[Approval, str]:
        """The answer, and a clause for a refusal."""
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
                self._refusals = 0  # Nobody was troubled, and the reason should stay the true one.
            return "none", f"{why} ({_INBOX_IS_OFF})"
        except NotApproved as why:
            return "no", str(why)
        said = "call" if answer is True else answer if isinstance(answer, str) else "no"
        return (ANSWERS[ANSWERS.index(said)] if said in ANSWERS else "no"), "the user said no"


def _are_same(announced: Any, given: Any) -> bool:
    """As JSON, since to Python 1, 1.0 and True are equal."""
    if json_problem(announced) or json_problem(given):
        return False
    return json.dumps(announced) == json.dumps(given)
