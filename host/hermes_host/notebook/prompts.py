"""Prompts the person for a cell's `input()` and for the host's approval requests.

Both share Jupyter's stdin channel, which only the host holds. One prompt is open at a time, and an
answer goes to the prompt that it was typed for or nowhere. The host's prompts begin with
`HOST_MARK`, and a cell's prompt that could be mistaken for one is marked as the cell's.
"""

import asyncio
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

from hermes_host.notebook.request import Request
from hermes_host.tools.approvals.requests import ApprovalRequest, Response, Unanswered

HOST_MARK = "┃ "
CELL_MARK = "(from the cell) "

_REMEMBERED_PROMPTS = 100
_TOO_LATE = "hermes-kernel: that answer came too late, and changed nothing. Run the cell again.\n"
_NO_SUCH_PROMPT = (
    "hermes-kernel: you answered a question that had ended, as one does when the kernel restarts. "
    "That answer came too late, and changed nothing.\n"
)
_WAITING = "hermes-kernel: a cell is waiting for your answer. Run any cell to see the question.\n"


@dataclass(frozen=True)
class _OpenPrompt:
    text: str
    password: bool
    answer: asyncio.Future[str | None]
    shown: dict[str, Request] = field(default_factory=dict)
    """The request under which it was shown, by the id of each `input_request` sent for it."""
    notified: set[str | None] = field(default_factory=set)
    """The pages that were told that it waits, but had no cell to show it under."""

    def show(self, request: Request) -> None:
        self.shown[request.prompt(self.text, self.answer, password=self.password)] = request


class Prompts:
    """Shows one prompt at a time, and matches the frontend's answers to it."""

    def __init__(self, queued: Callable[[], list[Request]]) -> None:
        """`queued` gives the requests that wait behind a running cell."""
        self._queued = queued
        self._has_stray_answer = False
        self.on_approving: Callable[[bool], None] = lambda _: None
        """Called with True before an approval request is shown, and with False afterwards."""
        self._one_at_a_time = asyncio.Lock()
        self._open: _OpenPrompt | None = None
        self._unanswered_for: Request | None = None
        """The request whose last prompt was withdrawn, but may still be on the screen."""
        self._withdrawn: dict[str, Request] = {}
        """Approval requests that were withdrawn unanswered, by the id of their `input_request`."""

    async def input(self, request: Request, prompt: str, *, password: bool) -> str | None:
        """Ask for a line for the cell's `input()`. Return None if the frontend cannot ask."""
        if not request.content.get("allow_stdin"):
            return None
        async with self._one_at_a_time:
            return await self._ask(request, mark_cell_prompt(prompt), password)

    async def approve(self, request: Request, call: ApprovalRequest) -> Response:
        """Ask the person to approve a call. Raises Unanswered if the frontend cannot ask."""
        if not request.content.get("allow_stdin"):
            raise Unanswered("this frontend cannot ask questions")

        async def ask(prompt: str) -> str:
            lines = prompt.split("\n")
            return await self._ask(request, "\n".join(HOST_MARK + line for line in lines))

        async with self._one_at_a_time:
            self.on_approving(True)
            try:
                return await call.ask_by_lines(ask, "hermes-kernel: allow?")
            finally:
                self.on_approving(False)

    def on_queued(self, request: Request) -> None:
        """Bring the open prompt to the notice of a page that has not seen it, as after a reload.

        A prompt can be shown only under a cell that the page has sent. Until it sends one, the page
        gets a notice in return for the `kernel_info_request` with which it connects.
        """
        current, page = self._open, request.header.get("session")
        if current is None or any(r.header.get("session") == page for r in current.shown.values()):
            return
        if request.kind == "execute_request" and not request.is_hidden:
            request.write("stderr", "An earlier cell is waiting for an answer.\n")
            if request.content.get("allow_stdin"):
                current.show(request)
        elif request.kind == "kernel_info_request" and page not in current.notified:
            current.notified.add(page)
            request.notify(_WAITING)

    def on_cell(self, request: Request) -> None:
        """As a cell begins, report an answer that no cell was left to report."""
        if self._has_stray_answer and not request.is_hidden:
            self._has_stray_answer = False
            request.write("stderr", _NO_SUCH_PROMPT)

    def on_answer(self, reply: Request, parent: str | None) -> None:
        """Take a message from the stdin channel. `parent` is the id of the prompt that it names."""
        current = self._open
        if parent is None and current is None and self._withdrawn:
            parent = next(reversed(self._withdrawn))
        if late := self._withdrawn.pop(str(parent), None):
            late.write("stderr", _TOO_LATE)
        elif parent is not None and not (current and str(parent) in current.shown):
            # After a restart JupyterLab leaves the box open, but takes no more output for its cell.
            self._has_stray_answer = True
            reply.notify(_NO_SUCH_PROMPT)
        if current is None or current.answer.done():
            return
        if all(reply.address != request.address for request in current.shown.values()):
            return
        if str(parent) in current.shown or (parent is None and self._unanswered_for is None):
            current.answer.set_result(str(reply.content.get("value", "")))
        elif parent is None:
            # A terminal does not say which prompt it answers. This answer may be for the withdrawn
            # one, so the open one is asked again.
            current.answer.set_result(None)

    async def _ask(self, request: Request, prompt: str, password: bool = False) -> str:
        if self._unanswered_for is not request:
            self._unanswered_for = None
        answer = None
        try:
            while answer is None:
                waiting = asyncio.get_running_loop().create_future()
                self._open = _OpenPrompt(prompt, password, waiting)
                self._open.show(request)
                for queued in self._queued():
                    self.on_queued(queued)
                answer = await waiting
                self._unanswered_for = None
            return str(answer)
        except asyncio.CancelledError:
            self._unanswered_for = request
            raise
        finally:
            if self._open is not None and prompt.startswith(HOST_MARK):
                self._withdrawn = dict([*self._withdrawn.items()][-_REMEMBERED_PROMPTS:])
                if answer is None:
                    self._withdrawn |= self._open.shown
            self._open = None


def mark_cell_prompt(prompt: str) -> str:
    """Escape and mark a cell's prompt, so that it cannot pass for the host's.

    A single line of plain words is returned as it is.
    """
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
    """Whether the character is printable and does not look like the bar in `HOST_MARK`."""
    words = {*unicodedata.name(character, "").split()}
    is_bar = not character.isascii() and words & {"BOX", "BLOCK", "VERTICAL", "BAR", "DIVIDES"}
    return not is_bar and (character.isprintable() or unicodedata.category(character) == "Zs")
