"""Holds the open approval requests of one host. The first answer wins, whoever gives it."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from hermes_host.errors import HostError, NotFound
from hermes_host.tasks import invoke, unless
from hermes_host.tools.approvals.requests import (
    ANSWERS,
    ApprovalRequest,
    Approver,
    NobodyToAsk,
    NotApproved,
    Response,
    Unanswered,
)

STALE = (
    "No approval request with that id is waiting. It was answered or timed out, or its cell "
    "has ended."
)
_OUTCOMES_KEPT = 1000

Outcome = str
"""How a request ended. It is the `Approval` that was given, or one of these:

- `values`: a server's form was filled in. The values are not kept.
- `covered`: a rule came to cover the request, so it needed no answer.
- `timed_out`: nobody answered in time.
- `withdrawn`: its cell ended, or stopped waiting for it.
- `failed`: the person could not be asked.
"""


class Covered:
    """What `ask` returns for a request that `end_as_covered` ended.

    It is no approval. The gate must decide about the calls again.
    """


@dataclass(frozen=True)
class PendingApproval:
    """An approval request that waits for its answer."""

    id: str
    cell_id: str
    request: ApprovalRequest
    is_in_inbox: bool
    expires_at: float
    """A Unix time."""

    def to_dict(self) -> dict[str, Any]:
        form = self.request.form and asdict(self.request.form)
        more = {"form": form, "cell": self.cell_id, "expires_at": self.expires_at}
        return vars(self.request) | more


class PendingApprovals:
    def __init__(self) -> None:
        self._open: dict[str, tuple[PendingApproval, asyncio.Future[object]]] = {}
        self._outcomes: dict[str, Outcome] = {}
        self.on_inbox_request: Callable[[], None] = lambda: None
        """Called whenever a request enters the inbox."""

    def __iter__(self) -> Iterator[PendingApproval]:
        """Iterate over the unanswered requests, the oldest first."""
        return iter([pending for pending, answer in self._open.values() if not answer.done()])

    def inbox(self) -> list[PendingApproval]:
        return [pending for pending in self if pending.is_in_inbox]

    def outcome(self, id: str) -> Outcome | None:
        """Return how a request ended, or None if it waits, is unknown or ended long ago."""
        if id in self._open and self._open[id][1].done() and not self._open[id][1].cancelled():
            pending, answer = self._open[id]
            return _outcome_of(pending.request, answer.result())
        return self._outcomes.get(id)

    async def wait_for_outcome(self, id: str) -> Outcome | None:
        """Wait until a request has ended, and return its `outcome`."""
        if id in self._open:
            await asyncio.wait([self._open[id][1]])
        return self.outcome(id)

    def end_as_covered(self, id: str) -> bool:
        """End a request because a rule now covers it. Return False if it no longer waits."""
        return self.answer(id, Covered())

    def answer(self, id: str, choice: Response | Covered) -> bool:
        """Answer a request. Return False if it is unknown, already answered or withdrawn."""
        if id not in self._open or self._open[id][1].done():
            return False
        self._open[id][1].set_result(choice)
        return True

    def answer_in_inbox(self, id: str, choice: Any) -> None:
        """Answer a request in the inbox.

        Raises NotFound if the request is not there, and HostError for an invalid answer.
        """
        check_answer(choice)
        request = next((each.request for each in self.inbox() if each.id == id), None)
        if request is None:
            raise NotFound(STALE)
        check_answer_fits(request, choice)
        self.answer(id, choice)

    async def ask(
        self,
        cell_id: str,
        request: ApprovalRequest,
        approver: Approver | None,
        *,
        inbox: bool,
        seconds: float,
    ) -> object:
        """Open a request, and return the first answer, from the approver or from anyone else.

        The result is a `Covered` if `end_as_covered` came first. Raises NotApproved and
        TimeoutError.
        """
        request = replace(request, id=secrets.token_hex(12))
        answer: asyncio.Future[object] = asyncio.get_running_loop().create_future()
        pending = PendingApproval(request.id, cell_id, request, inbox, time.time() + seconds)
        self._open[request.id] = pending, answer
        if inbox:
            self.on_inbox_request()
        outcome = "withdrawn"
        try:
            async with asyncio.timeout(seconds):
                try:
                    choice = await unless(answer, _consult(approver, request))
                except Unanswered:
                    if not inbox:
                        raise
                    choice = await answer
            choice = answer.result() if answer.done() else choice
            outcome = _outcome_of(request, choice)
            return choice
        except (TimeoutError, NotApproved) as error:
            outcome = "timed_out" if isinstance(error, TimeoutError) else "failed"
            raise
        finally:
            del self._open[request.id]
            answer.cancel()
            self._outcomes[request.id] = outcome
            if len(self._outcomes) > _OUTCOMES_KEPT:
                del self._outcomes[next(iter(self._outcomes))]


def _outcome_of(request: ApprovalRequest, choice: object) -> Outcome:
    """Name the answer that an approver gave, which may be any object."""
    if isinstance(choice, Covered):
        return "covered"
    if request.form is not None:
        return "values" if isinstance(choice, dict) and not request.form.problem(choice) else "no"
    if not isinstance(choice, str):
        return "call" if choice is True else "no"
    if choice in ("always", "always_any") and choice not in request.remembers:
        return "batch"  # An answer that was not on offer stores no rule.
    return choice if choice in ANSWERS else "no"


def check_answer(choice: Any) -> None:
    if not isinstance(choice, dict) and choice not in ANSWERS:
        raise HostError(f"The answer must be one of {', '.join(ANSWERS)}, or a form's values.")


def check_answer_fits(request: ApprovalRequest, choice: Response) -> None:
    """Raise HostError unless a form gets its values or a no, and any other request a word."""
    if not isinstance(choice, dict):
        if request.form is not None and choice not in ("no", "none"):
            raise HostError(
                "This request is a server's form, which only its values can accept. Fill it in "
                "on the page of `hermes-kernel ui`, or decline it with the answer no."
            )
    elif request.form is None:
        raise HostError(f"This request has no form. Answer with one of {', '.join(ANSWERS)}.")
    elif problem := request.form.problem(choice):
        raise HostError(f"The values do not fit the form: {problem}.")


async def _consult(approver: Approver | None, request: ApprovalRequest) -> object:
    if approver is None:
        raise NobodyToAsk
    try:
        return await invoke(approver, request)
    except NotApproved:
        raise
    except (Exception, SystemExit) as error:
        raise NotApproved(f"asking failed ({type(error).__name__})") from None
