"""Turns the gate's refusals into the exceptions that a cell sees."""

from hermes_host.policy.refusal import Refusal
from hermes_host.policy.tool_policy import ToolFacts
from hermes_kernel.errors import BudgetExceeded, InvalidArguments, ToolDenied, ToolError


class GateRefusal(ToolDenied):
    """A refusal that keeps its `why` for the host. A cell gets it as a plain `ToolDenied`."""

    def __init__(self, refusal: Refusal, name: str) -> None:
        super().__init__(refusal.message, name, refusal.reason)
        self.why = refusal.why


class RefusedLookup(GateRefusal):
    """Raised when a cell looks up, by its stub name, a tool that the gate refuses."""

    def __init__(self, refusal: Refusal, facts: ToolFacts) -> None:
        super().__init__(refusal, facts.name)
        self.id, self.rule = facts.id, refusal.rule


def error_for(refusal: Refusal, name: str) -> ToolError:
    if refusal.reason == "invalid_arguments":
        return InvalidArguments(refusal.message, name)
    if refusal.reason == "budget":
        return BudgetExceeded(refusal.message, name)
    return GateRefusal(refusal, name)


def enforce(refusal: Refusal | None, name: str) -> None:
    """Raise the error for the refusal, if there is one."""
    if refusal is not None:
        raise error_for(refusal, name)
