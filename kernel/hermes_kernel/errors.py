"""What a tool call can raise. The host raises these too, and the RPC carries them across."""

from typing import Any


class ToolError(Exception):
    """A tool call did not give a result.

    `tool` is the tool's name. After a failed `.map`, `results` holds what finished, by position,
    with `None` for the rest, and `finished` lists the positions that hold a result.
    """

    def __init__(self, message: str, tool: str = "") -> None:
        super().__init__(message)
        self.tool = tool
        self.results: list[Any] = []
        self.finished: list[int] = []


class ToolFailed(ToolError):
    """The tool ran and reported an error."""


class ToolUnavailable(ToolError):
    """The server is down or gave no answer. `may_have_run` says whether the call was sent."""

    def __init__(self, message: str, tool: str = "", may_have_run: bool = False) -> None:
        super().__init__(message, tool)
        self.may_have_run = may_have_run


class InvalidArguments(ToolError):
    """The arguments cannot be sent, or do not fit the tool's schema. Nothing was sent."""


class ToolDenied(ToolError):
    """The host's gate refused the call; `reason` names the check. Nothing was sent."""

    def __init__(self, message: str, tool: str = "", reason: str = "") -> None:
        super().__init__(message, tool)
        self.reason = reason


class BudgetExceeded(ToolDenied):
    """The cell has spent its calls. The next cell gets a new budget."""

    def __init__(self, message: str, tool: str = "", reason: str = "budget") -> None:
        super().__init__(message, tool, reason)


class BadRequest(ToolError):
    """The host could not read an RPC message."""


PUBLIC = (ToolError, ToolFailed, ToolUnavailable, InvalidArguments, ToolDenied, BudgetExceeded)
_BY_NAME: dict[str, type[ToolError]] = {kind.__name__: kind for kind in (*PUBLIC, BadRequest)}
_FIELDS = ("tool", "reason", "may_have_run")


def to_wire(error: ToolError) -> dict[str, Any]:
    """Encode an error for a reply, as the nearest class that both ends know."""
    fields = {name: getattr(error, name) for name in _FIELDS if hasattr(error, name)}
    kind = next(kind for kind in type(error).mro() if kind in _BY_NAME.values())
    return {"kind": kind.__name__, "message": str(error), **fields}


def from_wire(fields: dict[str, Any]) -> ToolError:
    details = {name: fields[name] for name in _FIELDS if name in fields}
    return _BY_NAME[fields["kind"]](fields["message"], **details)
