"""Whether the running cell's failed calls raise or return, and which failures it has had."""

from typing import Any

from hermes_kernel import errors, text
from hermes_kernel.channel import tickets

_MAX_NOTES = 5
_MAX_NOTE_BYTES = 2000


class Failures:
    def __init__(self) -> None:
        self.begin(None, are_returned=False)

    def begin(self, ticket: str | None, *, are_returned: bool) -> None:
        self.are_returned = are_returned
        self.notes: list[dict[str, str]] = []
        """For the result's `tool_errors`: the host does not see what fails in the kernel."""
        self._ticket = ticket

    def note(self, error: errors.ToolError) -> None:
        if len(self.notes) < _MAX_NOTES and tickets.current.get() == self._ticket:
            invalid = isinstance(error, errors.InvalidArguments)
            self.notes.append(
                {
                    "tool": text.clip(error.tool, _MAX_NOTE_BYTES),
                    "reason": "invalid" if invalid else "failed",
                    "error": text.clip(str(error), _MAX_NOTE_BYTES),
                }
            )

    def deliver(self, error: errors.ToolError) -> dict[str, Any]:
        """Raise the error, or under `tool_errors: return` give the value that stands for it."""
        if not self.are_returned:
            raise error
        self.note(error)
        return {"error": str(error)}


failures = Failures()
