"""An approval request: what it holds, how it is shown, and what a typed answer means."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

from hermes_host.errors import HostError
from hermes_host.tools.approvals.forms import Form
from hermes_host.tools.approvals.layout import Layout, lay_out
from hermes_host.tools.approvals.plain_text import lines_of, reminder_of
from hermes_host.tools.approvals.text import as_text
from hermes_stubs.spec import HOST

Approval = Literal["call", "batch", "cell", "always", "always_any", "no", "none"]
"""An answer. `call` approves this call, `batch` each call of its batch, and `cell` this tool for
the rest of the cell. `no` refuses this call, and `none` its whole batch. `always` and
`always_any` approve the whole batch and store a rule, for like calls or for all calls."""
ANSWERS: tuple[Approval, ...] = get_args(Approval)
Response = Approval | dict[str, Any]
"""An answer to any request. Only a dict of its values accepts a server's form."""

_LINES_IN_VIEW = 20
_MAX_LABEL_LENGTH = 200
_TYPED: dict[str, Approval] = {"y": "call", "yes": "call", "b": "batch", "a": "cell", "x": "none"}
_TYPED_TO_REMEMBER: dict[Approval, str] = {"always": "r", "always_any": "any"}


@dataclass(frozen=True)
class ApprovalRequest:
    """A request that a person approve a tool call, or the calls of one `.map`.

    If it has a `form`, the call has been sent already, and its server asks the person something.
    """

    name: str
    server: str
    tool: str
    arguments: dict[str, Any]
    """Exactly what would be sent if the call is approved."""
    description: str
    """The server's own words, which may mislead."""
    session: str | None
    id: str = field(default="", repr=False, compare=False)
    """A random id that is good for one answer. It never reaches the kernel."""
    batch: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """The arguments of each call of this `.map` that still needs approval, this one first."""
    rule: str | None = None
    """The rule that requires the approval, in words."""
    identity: str | None = None
    """The session's identity."""
    new_hosts: list[list[str]] = field(default_factory=list, repr=False)
    """For each call of `batch`, the hosts of its URLs that nothing has allowed yet."""
    diff: str | None = field(default=None, repr=False)
    """For `host/write_file`: how the file would change. Any cut in it is marked."""
    protected_as: str | None = None
    """If that file is a protected file: what kind of file it is."""
    form: Form | None = None
    """What the server asks, in its own words, which may mislead."""
    remembers: dict[Approval, str] = field(default_factory=dict, repr=False)
    """For `always` and `always_any`, if on offer: a sentence on what the stored rule would cover.

    A value from the cell appears in it only as `as_text` gives it.
    """
    client: str | None = None
    """The name that the cell's client gives itself, or else how the cell arrived, such as `cli`."""
    project: str | None = None
    """The path of the cell's workspace."""
    label: str | None = None
    """The cell's label. Whoever wrote the cell chose it, so it may mislead."""
    stops_on_refusal: bool = True
    """Whether `no` ends the whole batch, as `none` does."""

    def __post_init__(self) -> None:
        if not self.batch:
            object.__setattr__(self, "batch", [self.arguments])

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "ApprovalRequest":
        known = {each.name: row[each.name] for each in fields(cls) if each.name in row}
        if known.get("form"):
            known["form"] = Form(**known["form"])
        return cls(**known)

    def layout(self) -> Layout:
        """Lay out all that would be sent, for a place that draws the request itself."""
        return lay_out(self.batch, self.diff)

    @property
    def question(self) -> str:
        """The text to show a person, in which no text of a cell or a server starts a line."""
        if self.form is not None:
            opening = f"The server {as_text(self.server)} asks you this, in its own words:"
            labels = (f"Field: {self.form.label(name)}" for name in self.form.fields)
            lines = [opening, as_text(self.form.message), *labels]
        else:
            lines = self._calls_in_words()
        return "\n".join(filter(None, [*lines, self.origin, *self.cautions]))

    @property
    def origin(self) -> str:
        """A sentence on which client, project and cell the request comes from, if that is known."""
        known = {
            "client": _shortened(self.client),
            "project": self.project,
            "user": self.identity,
            "cell": _shortened(self.label),
        }
        parts = [f"{what} {as_text(name)}" for what, name in known.items() if name]
        return f"From {', '.join(parts)}." if parts else ""

    @property
    def cautions(self) -> list[str]:
        """Sentences on what approving would do, where the arguments do not make that plain."""
        if self.form is not None:
            return ["Your answer goes to that server, which may show it to the cell."]
        if self.protected_as:
            path = as_text(self.arguments["path"])
            return [f"{path} is among {self.protected_as}. It can act outside the sandbox."]
        if (self.server, self.tool) == (HOST, "install") and "packages" in self.arguments:
            return ["The cell chooses the versions. What these depend on is installed too."]
        shown = self.new_hosts[: len(self.batch)]
        hosts = list(dict.fromkeys(host for each in shown for host in each))
        cautions = []
        if self.rule and self.rule.startswith("max_write_calls:"):
            cautions.append(f"These calls would pass the cell's budget for writes ({self.rule}).")
        if hosts:
            what = "a new host" if len(hosts) == 1 else f"{len(hosts)} new hosts"
            cautions.append(f"This may send data to {what}: {', '.join(map(as_text, hosts))}.")
        return cautions

    def _calls_in_words(self) -> list[str]:
        layout, tool = self.layout(), as_text(f"{self.server}/{self.tool}")
        if self.diff is not None:
            # The path comes again at the end, since a long diff scrolls the start out of sight.
            path = as_text(self.arguments["path"])
            others = [each for each in layout.shared if each.name != "path"]
            return [
                f"A cell asks to write the file {path} ({self.server}/{self.tool}):",
                *lines_of(replace(layout, shared=others)),
                self.diff,
                f"End of the change to {path}.",
            ]
        if layout.count > 1:
            how, what = f"{layout.count:,} times.", f"{layout.count:,} calls"
        else:
            how, what = "with these arguments:" if layout.shared else "with no arguments.", "call"
        lines = [f"A cell asks to call the tool {tool} {how}", *lines_of(layout)]
        if len(lines) > _LINES_IN_VIEW:
            lines += [f"End of the {what} to {tool}.", *reminder_of(layout)]
        return lines

    @property
    def choices(self) -> str:
        """The prompt that lists the possible answers. Pass what the person types to `read`."""
        if self.form is not None:
            return "The values as a JSON object, or {} if there are no fields. [N] decline: "
        rest = "[a] this tool for the rest of the cell"
        if (count := len(self.batch)) == 1:
            first, last = f"[y] this call  {rest}", "[N] no: "
        else:
            first = f"[b] these {count} calls  [x] none of them  {rest}"
            ending = " (a no also refuses the rest)" if self.stops_on_refusal else ""
            last = f"Or only the first call{ending}: [y] yes  [N] no: "
        offers = [
            f"[{_TYPED_TO_REMEMBER[answer]}] yes, and remember: {covers}"
            for answer, covers in self.remembers.items()
        ]
        return ("\n" if offers or count > 1 else "  ").join([first, *offers, last])

    def read(self, typed: str) -> Response:
        """Return the answer that a person typed. Anything that is not recognised means `no`."""
        if self.form is not None:
            with suppress(ValueError):
                if isinstance(values := json.loads(typed), dict):
                    return values
            return "no"
        word = typed.strip().lower()
        for answer, key in _TYPED_TO_REMEMBER.items():
            if answer in self.remembers and word in (answer, key):
                return answer
            if word == answer:
                return "call"
        if word == "all":
            return "cell" if len(self.batch) == 1 else "batch"
        return next((answer for answer in ANSWERS if answer == word), _TYPED.get(word, "no"))

    async def ask_by_lines(self, ask: Callable[[str], Awaitable[str]], allow: str) -> Response:
        """Ask through `ask`, which shows a prompt and returns the line that the person types.

        `allow` is the question that comes before the choices.
        """
        if self.form is None:
            return self.read(await ask(f"{self.question}\n{allow} {self.choices}"))
        values = await self.form.ask_by_lines(self.question, ask)
        return "no" if values is None else values


def _shortened(label: str | None) -> str | None:
    is_long = label is not None and len(label) > _MAX_LABEL_LENGTH
    return f"{str(label)[:_MAX_LABEL_LENGTH]}..." if is_long else label


Approver = Callable[[ApprovalRequest], Response | bool | Awaitable[Response | bool]]
"""Answers a request. True means `call`. An exception or any unknown answer means `no`.

A server's form is accepted only by a dict of its values, and never by True."""


def checked_approver(approve: Approver | None) -> Approver | None:
    if approve is not None and not callable(approve):
        raise HostError("approve must be a function that takes an ApprovalRequest.")
    return approve


class NotApproved(Exception):
    """The call was not approved. The message is a clause that says why."""


class Unanswered(NotApproved):
    """The approver gave no answer, so the request may still wait in the inbox."""


class NobodyToAsk(Unanswered):
    def __init__(self) -> None:
        super().__init__("there is nobody to ask")
