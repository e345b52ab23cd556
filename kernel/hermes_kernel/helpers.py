"""The functions of `hermes_tools` that cost no budget."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

from hermes_kernel.channel import rpc
from hermes_kernel.channel.wire import MAX_QUERY_LENGTH, SEARCH_LIMIT, check_search
from hermes_kernel.errors import InvalidArguments
from hermes_kernel.recall import get_history, last_results, list_scripts, variables
from hermes_kernel.reporting import artifact, emit, log
from hermes_kernel.text import clean
from hermes_kernel.toolkit import TOOLKIT


def search_tools(query: str, limit: int = SEARCH_LIMIT) -> list[dict[str, Any]]:
    """Find the tools that best match some words, each with `name`, `summary` and `callable`.

    A refused tool also has `reason` and `detail`. A name that ends in `*` stands for a whole server
    whose tools cannot be seen. The first entry has `unmatched_words` if some word of the query
    matches no tool.
    """
    check_search(query, limit)
    return list(rpc.host.request("search", query=clean(query), limit=min(limit, 2**31)))


def describe(name: str) -> str:
    """Return a tool's signature, description, what it has returned, and any reason for refusal."""
    name = getattr(name, "__name__", name)
    if not isinstance(name, str) or len(name) > MAX_QUERY_LENGTH:
        message = 'describe takes a tool or its name, as in describe("server/tool").'
        raise InvalidArguments(message, "describe")
    return str(rpc.host.request("describe", name=clean(name)))


def budget() -> dict[str, int]:
    """Return the counts of this cell's calls: `limit`, `used`, `remaining` and `mcp_remaining`."""
    return dict(rpc.host.request("budget"))


def connect(
    endpoint: str | None = None,
    token: str | None = None,
    *,
    label: str | None = None,
    timeout: float | None = None,
) -> AbstractContextManager[Any]:
    """Do nothing, since a cell already has a host. It lets a program run unchanged as a cell."""
    return nullcontext(SimpleNamespace(result=None))


HELPERS: dict[str, Callable[..., Any]] = {
    helper.__name__: helper
    for helper in (
        *(search_tools, describe, budget, connect, log, emit, artifact),
        *(variables, last_results, get_history, list_scripts),
    )
} | TOOLKIT
