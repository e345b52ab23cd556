"""The reasons for which the gate refuses a call, and the refusal that it returns."""

from dataclasses import dataclass
from typing import Literal

Reason = Literal[
    "cell_ended",
    "config_invalid",
    "unknown_tool",
    "not_exposed",
    "denied",
    "task_required",
    "read_only_host",
    "untrusted",
    "not_read_only",
    "invalid_arguments",
    "arguments_not_allowed",
    "new_host",
    "budget",
    "not_approved",
]


@dataclass(frozen=True)
class Refusal:
    reason: Reason
    message: str
    why: str
    """The message without its opening "Call to ... blocked:", for use where no call was made."""
    rule: str | None = None
    """The rule that caused the refusal, in words."""

    def adding(self, more: str) -> "Refusal":
        """Return a copy with `more` at the end of its message."""
        # A rule at the end of the message must be easy to copy, so `more` starts a new line.
        if more and self.why.endswith("}"):
            more = f"\n{more.lstrip()}"
        return Refusal(self.reason, self.message + more, self.why + more, self.rule)


def refused(reason: Reason, name: str, why: str, rule: str | None = None) -> Refusal:
    return Refusal(reason, f"Call to {name!r} blocked: {why}", why, rule)
