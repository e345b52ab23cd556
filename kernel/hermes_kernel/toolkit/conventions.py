"""What the file and command helpers share: they fail as tools do."""

import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec

from hermes_kernel import errors
from hermes_kernel.calling import failures

P = ParamSpec("P")
PathName = str | os.PathLike[str]
Answer = dict[str, Any]


class HostsError(Exception):
    """Carries the error of a call that a helper made, which the host has worded and recorded."""

    def __init__(self, error: errors.ToolError) -> None:
        self.error = error


def like_a_tool(helper: Callable[P, Answer]) -> Callable[P, Answer]:
    """Make a helper fail as a tool does: with a `ToolError`, or with `{"error": ...}`."""
    name = helper.__name__

    @functools.wraps(helper)
    def run(*args: P.args, **kwargs: P.kwargs) -> Answer:
        is_recorded = False
        try:
            return helper(*args, **kwargs)
        except HostsError as carrier:
            failure, is_recorded = carrier.error, True
        except errors.ToolError as error:
            failure = type(error)(f"{name}: {error}", name)
        except OSError as error:
            where = "" if error.filename is None else f": {error.filename}"
            failure = errors.ToolFailed(f"{name}: {error.strerror or error}{where}", name)
        except ValueError as error:  # A NUL in a path or a command, or a lone surrogate.
            failure = errors.InvalidArguments(f"{name}: {error}", name)
        if not failures.are_returned and not is_recorded:
            failures.note(failure)  # The result lists the failure even if the cell catches it.
        return failures.deliver(failure)

    return run


def expand(name: str, path: object) -> str:
    """Check that the argument `name` is a path, and return it with `~` expanded."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise errors.InvalidArguments(f"{name} must be a path, not {path!r:.60}.")
    return os.path.expanduser(os.fsdecode(path))


def require_text(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, str):
            raise errors.InvalidArguments(f"{name} must be a str, not {type(value).__name__}.")


def require_at_least(least: int, **arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, int) or value < least:
            raise errors.InvalidArguments(
                f"{name} must be a whole number, {least} or more, not {value!r:.60}."
            )


def require_one_of(choices: tuple[str, ...], **arguments: object) -> None:
    for name, value in arguments.items():
        if value not in choices:
            raise errors.InvalidArguments(f"{name} must be one of {choices}, not {value!r:.60}.")
