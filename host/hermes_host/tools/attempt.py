"""The state that the broker keeps for one call, and what it needs of the calling cell."""

import time
from dataclasses import dataclass, replace
from typing import Any, Protocol

from hermes_host.config.models import Config
from hermes_host.policy.budget import Ticket
from hermes_host.policy.urls import Url, find_urls
from hermes_host.tools.approvals.cell import Approvals, BatchCall, GivenApproval
from hermes_host.tools.approvals.forms import Form
from hermes_host.tools.approvals.requests import NotApproved
from hermes_host.tools.catalog import Entry
from hermes_host.tools.file_writes import FileChange
from hermes_host.tools.records import CallRecord
from hermes_host.tools.servers.calls import CANCELLED
from hermes_host.tools.servers.throttle import Throttle
from hermes_host.tools.targets import Target
from hermes_host.tools.tool import Result, Tool


class Caller(Protocol):
    """A cell, as the broker sees it."""

    ticket: Ticket
    approvals: Approvals

    def warn_of_call(self, warning: str) -> None: ...

    async def before_writing(self, record: CallRecord, arguments: dict[str, Any]) -> None:
        """Record a call that may write. Raises the ToolError that keeps it from being sent."""


@dataclass
class Attempt:
    """The state of one call while the broker handles it."""

    caller: Caller | None
    target: Target
    given: Any
    record: CallRecord
    place: list[int] | None = None
    """The number of the call's batch and its position there, as the cell claims them."""
    item: BatchCall | None = None
    approval: GivenApproval | None = None
    turn: Throttle | None = None
    """The server's throttle, while the call holds one of its turns."""
    checked: "SchemaCheck | None" = None
    change: FileChange | None = None
    """For `host/write_file`: the change that the call would make on the disk."""
    inspected_under: Config | None = None
    """The config with which `change` was worked out. None if that must be done again."""

    def give_back_turn(self, *, was_used: bool = False) -> None:
        if self.turn is not None:
            self.turn.give_back(was_used=was_used)
        self.turn = None


@dataclass
class FormAsker:
    """The `Asker` of one call. It turns a server's form into a request of the calling cell."""

    cell: Caller
    entry: Entry
    arguments: dict[str, Any]
    record: CallRecord

    async def ask(self, params: Any) -> Result:
        try:
            form = Form.from_request(params)
        except ValueError as why:
            self.warn(str(why))
            return CANCELLED
        asked_at = time.monotonic()
        try:
            values = await self.cell.approvals.fill_in(self.entry, self.arguments, form)
        except NotApproved as why:
            self.warn(str(why))
            return CANCELLED
        finally:
            self.record.waited_seconds += time.monotonic() - asked_at
        if values is None:
            self.warn("the user declined it")
            return {"action": "decline"}
        return {"action": "accept", "content": values}

    def warn(self, why: str) -> None:
        self.cell.warn_of_call(
            f"During {self.record.name}, the server {self.entry.facts.id.server!r} sent a form "
            f"for the user. It was not filled in: {why}."
        )


@dataclass(frozen=True)
class SchemaCheck:
    """The result of checking arguments against a schema. It holds until the tool changes."""

    tool: Tool
    problem: str | None
    undeclared: str
    urls: list[Url] | None = None
    """The URLs in large arguments, which are found on a thread so as not to delay the event loop.
    """

    @classmethod
    def of(cls, tool: Tool, arguments: Any) -> "SchemaCheck":
        problem = tool.rules.problem(arguments)
        return cls(tool, problem, "" if problem else tool.rules.undeclared(arguments))

    @classmethod
    def with_urls(cls, tool: Tool, arguments: Any) -> "SchemaCheck":
        checked = cls.of(tool, arguments)
        if checked.problem:
            return checked
        schema = tool.spec.input_schema if tool.has_url_formats else {}
        return replace(checked, urls=find_urls(arguments, schema))
