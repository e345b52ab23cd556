"""Questions to the person: a cell's `input()`, and the host's approvals.

They share Jupyter's stdin channel, which only the host holds. One is open at a time, and an answer
goes to the question that it was typed for or nowhere.
"""

import asyncio
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

from hermes_host.notebook.request import Request
from hermes_host.notebook.sockets import Message
from hermes_host.tools.approvals.requests import Approval, ApprovalRequest, Unanswered

HOST_MARK = "┃ "
CELL_MARK = "(from the cell) "

_REMEMBERED_PROMPTS = 100
_TOO_LATE = "hermes-kernel: that answer came too late, and changed nothing. Run the cell again.\n"


@dataclass(frozen=True)
class _Question:
    text: str
    password: bool
    answer: asyncio.Future[str | None]
    shown: dict[str, Request] = field(default_factory=dict)
    """By the id of each prompt for it."""

    def show(self, request: Request) -> None:
        self.shown[request.prompt(self.text, password=self.password)] = request


class Prompts:
    def __init__(self) -> None:
        self.on_approving: Callable[[bool], None] = lambda _: None
        """Hears True before an approval is asked, and False afterwards."""
        self._turn = asyncio.Lock()
        self._open: _Question | None = None
        self._unanswered_for: Request | None = None
        """Its last question was withdrawn, but may still be on the screen."""
        self._withdrawn: dict[str, Request] = {}
        """The host's own prompts, by id."""

    async def input(self, request: Request, prompt: str, *, password: bool) -> str | None:
        """None if nobody can answer."""
        if not request.content.get("allow_stdin"):
            return None
        async with self._turn:
            return await self._ask(request, as_the_cells(prompt), password)

    async def approve(self, request: Request, call: ApprovalRequest) -> Approval:
        if not request.content.get("allow_stdin"):
            raise Unanswered("this frontend cannot ask questions")
        lines = f"{call.question}\nhermes-kernel: allow? {call.choices}".split("\n")
        async with self._turn:
            self.on_approving(True)
            try:
                answer = await self._ask(request, "\n".join(HOST_MARK + line for line in lines))
            finally:
                self.on_approving(False)
        return call.read(answer)

    def on_cell(self, request: Request) -> None:
        """A page that was loaded again has lost the question, and its next cell would hang."""
        if (question := self._open) is None or request.is_hidden:
            return
        pages = {each.header.get("session") for each in question.shown.values()}
        if request.header.get("session") not in pages:
            request.write("stderr", "An earlier cell is waiting for an answer.\n")
            if request.content.get("allow_stdin"):
                question.show(request)

    def on_answer(self, address: list[bytes], message: Message) -> None:
        question, parent = self._open, message["parent_header"].get("msg_id")
        if parent is None and question is None and self._withdrawn:
            parent = next(reversed(self._withdrawn))
        if late := self._withdrawn.pop(str(parent), None):
            late.write("stderr", _TOO_LATE)
        if question is None or question.answer.done():
            return
        if all(address != request.address for request in question.shown.values()):
            return
        if str(parent) in question.shown or (parent is None and self._unanswered_for is None):
            question.answer.set_result(str(message["content"].get("value", "")))
        elif parent is None:
            # Terminals do not say which question they answer. This may be for the withdrawn one.
            question.answer.set_result(None)

    async def _ask(self, request: Request, prompt: str, password: bool = False) -> str:
        if self._unanswered_for is not request:
            self._unanswered_for = None
        answer = None
        try:
            while answer is None:
                waiting = asyncio.get_running_loop().create_future()
                self._open = _Question(prompt, password, waiting)
                self._open.show(request)
                answer = await waiting
                self._unanswered_for = None
            return str(answer)
        except asyncio.CancelledError:
            self._unanswered_for = request
            raise
        finally:
            if self._open is not None and prompt.startswith(HOST_MARK):
                self._withdrawn = dict([*self._withdrawn.items()][-_REMEMBERED_PROMPTS:])
                self._withdrawn |= self._open.shown if answer is None else {}
            self._open = None


def as_the_cells(prompt: str) -> str:
    """A line of plain words stays as it is. Any other prompt could pass for the host's."""
    if (
        all(map(_is_plain, prompt))
        and "hermes" not in unicodedata.normalize("NFKC", prompt).casefold()
    ):
        return prompt
    shown = "".join(
        c if (c.isprintable() or c == "\n") and c != HOST_MARK[0] else ascii(c)[1:-1]
        for c in prompt
    )
    return "\n".join(CELL_MARK + line for line in shown.split("\n"))


def _is_plain(character: str) -> bool:
    """It is printable, and draws no bar."""
    words = {*unicodedata.name(character, "").split()}
    is_bar = not character.isascii() and words & {"BOX", "BLOCK", "VERTICAL", "BAR", "DIVIDES"}
    return not is_bar and (character.isprintable() or unicodedata.category(character) == "Zs")
