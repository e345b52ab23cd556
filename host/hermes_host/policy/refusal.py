"""Why the gate keeps a call back."""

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
    """The message without its opening, for where no call was made."""
    rule: str | None = None
    """The rule behind it, in words."""

    def adding(self, more: str) -> "Refusal":
        if more and self.why.endswith("}"):  # It ends with a rule, which must be easy to copy.
            more = f"\n{more.lstrip()}"
        return Refusal(self.reason, self.message + more, self.why + more, self.rule)


def refused(reason: Reason, name: str, why: str, rule: str | None = None) -> Refusal:
    return Refusal(reason, f"Call to {name!r} blocked: {why}", why, rule)
