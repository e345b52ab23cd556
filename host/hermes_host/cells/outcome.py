"""Works out how a cell ended, from its kernel's reply or from the lack of one."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from hermes_host.cells.output import strip_ansi
from hermes_host.cells.request import CellRequest
from hermes_host.cells.result import MAX_TOOL_ERRORS, ErrorKind, Status
from hermes_host.checks.hints import Hint
from hermes_host.kernels.request import Reply
from hermes_host.processes.child import describe_exit
from hermes_kernel.text import clean

Stop = Literal["timeout", "interrupted"]

_MAX_FIELD_CHARACTERS = 2000
_KEPT = Hint("stopped", "Variables are kept. Go on in a new cell, with less work in each.", "")
_NOT_RUN = Hint("not_run", "None of the cell's code has run.", for_notebook="")
_GONE = (
    "Its variables are gone.",
    "The next cell gets a new kernel: run imports and definitions again.",
)
_SAVED = (
    "What this cell did to variables is undone.",
    "The next cell gets a new kernel, with the variables as they were before this one.",
)


@dataclass(frozen=True)
class CellOutcome:
    """How a cell ended. `cells.lifecycle` combines this with its output to make the result."""

    status: Status
    exit_code: int
    error: str | None = None
    error_kind: ErrorKind | None = None
    hint: Hint | None = None
    exception: tuple[str, str] | None = None
    """The type and the message of the exception that ended the cell."""
    packages: tuple[str, ...] = ()
    """After a NameError, the popular packages that the kernel has."""
    kernel_errors: tuple[dict[str, str], ...] = ()
    reply: Reply | None = None
    """The kernel's reply, or None if no code was sent or the kernel ended before it replied."""


def not_started(why: str, status: Status = "error") -> CellOutcome:
    """Return the outcome of a cell whose code was never sent to a kernel."""
    return CellOutcome(status, -1, why.strip(), "not_started", _NOT_RUN)


STOPPED_EARLY = not_started("The cell was stopped before it began.", "interrupted")


def outcome_of(
    request: CellRequest,
    reply: Reply | None,
    stop: Stop | None,
    timeout: float,
    *,
    exit_status: int | None,
    is_saved: bool,
) -> CellOutcome:
    """Return the outcome of a cell whose code was sent.

    `stop` is why the host stopped the cell, if it did. `is_saved` says whether a checkpoint of the
    variables exists.
    """
    fate, advice = _SAVED if is_saved else _GONE
    lost = Hint("kernel_died", advice)
    kind: ErrorKind | None = "timeout" if stop == "timeout" else None
    what = f"The cell timed out after {timeout:g} s" if kind else "The cell was interrupted"
    if reply is None:
        if stop is None:
            assert exit_status is not None
            why = f"The kernel {describe_exit(exit_status)}. {fate}"
            return CellOutcome("error", -1, why, "kernel_died", lost)
        why = f"{what} and would not stop, so its kernel was killed. {fate}"
        hint = lost if request.has_next_cell else None
        return CellOutcome(stop, -1, why, kind or "kernel_died", hint)
    # When interrupts do not kill, the code may catch one and go on. The cell then counts as
    # interrupted only if KeyboardInterrupt ended it.
    if stop is None and not request.interrupt_kills and reply.get("ename") == "KeyboardInterrupt":
        stop = "interrupted"
    if stop is None:
        outcome = _finished(reply)
    else:
        why = f"{what}.\n{_traceback(reply)}".strip()
        outcome = CellOutcome(stop, -1, why, kind, _KEPT if request.has_next_cell else None)
    return replace(outcome, kernel_errors=_failures(reply), reply=reply)


def items_of(reply: Reply, key: str) -> list[Any]:
    """Return the list under `key`. A cell can forge its reply, so anything else counts as empty."""
    items = reply.get(key)
    return items if isinstance(items, list) else []


def _finished(reply: Reply) -> CellOutcome:
    if reply.get("status") == "ok":
        return CellOutcome("success", 0)
    code = reply.get("exit_code")
    return CellOutcome(
        "error",
        code if type(code) is int and 0 < code < 256 else 1,
        _traceback(reply) or "The cell failed.",
        "exception",
        exception=(_field(reply, "ename"), _field(reply, "evalue")) if "ename" in reply else None,
        packages=tuple(map(str, items_of(reply, "hermes_packages"))),
    )


def _failures(reply: Reply) -> tuple[dict[str, str], ...]:
    return tuple(
        {key: _field(failure, key) for key in ("tool", "reason", "error")}
        for failure in items_of(reply, "hermes_failures")[:MAX_TOOL_ERRORS]
        if isinstance(failure, dict)
    )


def _field(fields: Reply, key: str) -> str:
    return clean(str(fields.get(key))[:_MAX_FIELD_CHARACTERS])


def _traceback(reply: Reply) -> str:
    return strip_ansi(clean("\n".join(map(str, items_of(reply, "traceback")))))
