"""The functions of `hermes_tools` that cost no budget."""

import inspect
from collections.abc import Callable
from typing import Any

from hermes_kernel import rpc
from hermes_kernel.errors import ToolDenied


def describe(name: str) -> str:
    """A tool's signature and description, and why it is withheld if it is."""
    name = getattr(name, "__name__", name)
    try:
        return str(rpc.host.request("describe", name=name))
    except ToolDenied:
        if name not in HELPERS:
            raise
    return f"{name}{inspect.signature(HELPERS[name])}\n{inspect.getdoc(HELPERS[name])}"


def budget() -> dict[str, int]:
    """This cell's calls: `limit`, `used`, `remaining` and `mcp_remaining`."""
    return dict(rpc.host.request("budget"))


HELPERS: dict[str, Callable[..., Any]] = {helper.__name__: helper for helper in (describe, budget)}
