"""Counts a cell's tool calls against its budgets."""

import secrets
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from hermes_host.config.models import CodeExecution
from hermes_host.config.rules import Rule


class Cost(NamedTuple):
    """The budgets that one call counts against."""

    is_mcp: bool
    may_write: bool
    caps: frozenset[Rule] = frozenset()
    """The `allow` rules with a `max_calls` that the call fits or may fit."""


@dataclass(eq=False)
class Spending:
    """The calls charged so far: in all, by kind, and by the rule that limits them."""

    calls: int = 0
    mcp_calls: int = 0
    write_calls: int = 0
    by_rule: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False)
class Ticket:
    """A cell's right to call tools, which is live until the cell ends.

    The limits are not stored here, so that an edit to them applies to a running cell.
    """

    token: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    live: bool = True
    used: int = 0
    spending: Spending = field(default_factory=Spending)
    """The calls that count against the budget. The steps of one run share this object."""

    def charge(self, cost: Cost, calls: int = 1) -> None:
        """Count calls against the budgets. A negative number refunds them."""
        self.used += calls
        self.spending.calls += calls
        self.spending.mcp_calls += calls if cost.is_mcp else 0
        self.spending.write_calls += calls if cost.may_write else 0
        for scope in {rule.scope for rule in cost.caps}:
            self.spending.by_rule[scope] += calls

    def remaining(self, settings: CodeExecution, *, mcp: bool, writes: bool = False) -> int:
        return self.tightest_budget(settings, mcp=mcp, writes=writes)[0]

    def tightest_budget(
        self, settings: CodeExecution, *, mcp: bool, writes: bool = False
    ) -> tuple[int, int, str]:
        """Return the calls left, the limit and the config key of the tightest budget."""
        most = settings.max_tool_calls
        budgets = [(most - self.spending.calls, most, "max_tool_calls")]
        if mcp and (limit := settings.max_mcp_tool_calls) is not None:
            budgets.append((limit - self.spending.mcp_calls, limit, "max_mcp_tool_calls"))
        if writes and (limit := settings.max_write_calls) is not None:
            budgets.append((limit - self.spending.write_calls, limit, "max_write_calls"))
        left, limit, key = min(budgets, key=lambda budget: budget[0])
        return max(left, 0), limit, key
