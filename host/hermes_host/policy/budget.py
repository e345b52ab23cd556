"""A cell's authority: its ticket, and the calls charged to it."""

import secrets
from dataclasses import dataclass, field

from hermes_host.policy.config import CodeExecution


@dataclass(eq=False)
class Ticket:
    """The limits are not stored here, so that an edit to them holds for a running cell."""

    token: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    live: bool = True
    used: int = 0
    mcp_used: int = 0

    def charge(self, *, mcp: bool, calls: int = 1) -> None:
        self.used += calls
        self.mcp_used += calls if mcp else 0

    def remaining(self, settings: CodeExecution, *, mcp: bool) -> int:
        return self.tightest_budget(settings, mcp=mcp)[0]

    def tightest_budget(self, settings: CodeExecution, *, mcp: bool) -> tuple[int, int, str]:
        """The calls left, the limit, and the key that sets it."""
        budgets = [(settings.max_tool_calls - self.used, settings.max_tool_calls, "max_tool_calls")]
        if mcp and (limit := settings.max_mcp_tool_calls) is not None:
            budgets.append((limit - self.mcp_used, limit, "max_mcp_tool_calls"))
        left, limit, key = min(budgets, key=lambda budget: budget[0])
        return max(left, 0), limit, key
