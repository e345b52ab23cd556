"""A server's process that runs in a sandbox, with what the host must check before each call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hermes_host.processes.child import Child


@dataclass(frozen=True)
class ConfinedProcess:
    """A sandboxed server's process, with two checks that each take a call's arguments."""

    child: Child
    is_outdated: Callable[[Mapping[str, Any]], bool]
    """Whether files have changed, so that a call with these arguments needs a new sandbox."""
    problem_with: Callable[[Mapping[str, Any]], str | None]
    """Why a call with these arguments must not be sent to it, or None."""
