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
from hermes_host.notebook.sockets import Message
from hermes_host.tools.approvals.requests import ApprovalRequest, Response, Unanswered

HOST_MARK = "┃ "
CELL_MARK = "(from the cell) "

_REMEMBERED_PROMPTS = 100
_TOO_LATE = "hermes-kernel: that answer came too late, and changed nothing. Run the cell again.\n"


@dataclass(frozen=True)
class _OpenPrompt:
    text: str
    password: bool
    answer: asyncio.Future[str | None]
    shown: dict[str, Request] = field(default_factory=dict)
    """The request under which it was shown, by the id of each `input_request` sent for it."""

    def show(self, request: Request) -> None:
        self.shown[request.prompt(self.text, password=self.password)] = request


class Prompts:
    """Shows one prompt at a time, and matches the frontend's answers to it."""

    def __init__(self) -> None:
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

    def on_cell(self, request: Request) -> None:
        """Show the open prompt again if a cell is queued from a page that has not seen it.

        A page that was reloaded has lost the prompt, so its next cell would seem to hang.
        """
        current = self._open
        if current is None or request.is_hidden:
            return
        pages = {each.header.get("session") for each in current.shown.values()}
        if request.header.get("session") not in pages:
            request.write("stderr", "An earlier cell is waiting for an answer.\n")
            if request.content.get("allow_stdin"):
                current.show(request)

    def on_answer(self, address: list[bytes], message: Message) -> None:
        """Take a message from the stdin channel, and give it to the prompt that it answers."""
        current = self._open
        parent = message["parent_header"].get("msg_id")
        if parent is None and current is None and self._withdrawn:
            parent = next(reversed(self._withdrawn))
        if late := self._withdrawn.pop(str(parent), None):
            late.write("stderr", _TOO_LATE)
        if current is None or current.answer.done():
            return
        if all(address != request.address for request in current.shown.values()):
            return
        if str(parent) in current.shown or (parent is None and self._unanswered_for is None):
            current.answer.set_result(str(message["content"].get("value", "")))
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
