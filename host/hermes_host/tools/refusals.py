"""Turns the gate's refusals into the exceptions that a cell sees."""

from hermes_host.policy.gate import Refusal
from hermes_kernel.errors import BudgetExceeded, InvalidArguments, ToolDenied, ToolError


def error_for(refusal: Refusal, name: str) -> ToolError:
    if refusal.reason == "invalid_arguments":
        return InvalidArguments(refusal.message, name)
    kind = BudgetExceeded if refusal.reason == "budget" else ToolDenied
    return kind(refusal.message, name, refusal.reason)


def enforce(refusal: Refusal | None, name: str) -> None:
    if refusal is not None:
        raise error_for(refusal, name)
