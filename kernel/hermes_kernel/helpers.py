"""The functions of `hermes_tools` that cost no budget."""

import inspect
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

from hermes_kernel import rpc
from hermes_kernel.errors import InvalidArguments
from hermes_kernel.reporting import artifact, emit, log
from hermes_kernel.text import clean
from hermes_kernel.toolkit import TOOLKIT

SEARCH_LIMIT = 8
_MAX_QUERY_LENGTH = 600


def search_tools(query: str, limit: int = SEARCH_LIMIT) -> list[dict[str, Any]]:
    """The tools that best match some words, each with `name`, `summary` and `callable`.

    One that is withheld has `reason` and `detail` too. A name that ends in `*` stands for a whole
    server whose tools cannot be seen.
    """
    check_search(query, limit)
    return list(rpc.host.request("search", query=clean(query), limit=min(limit, 2**31)))


def check_search(query: object, limit: object) -> None:
    if not isinstance(query, str) or len(query) > _MAX_QUERY_LENGTH:
        message = 'search_tools takes a few words in one string, as in search_tools("list files").'
        raise InvalidArguments(message, "search_tools")
    if type(limit) is not int or limit < 1:
        raise InvalidArguments("search_tools needs a limit of 1 or more.", "search_tools")


def describe(name: str) -> str:
    """A tool's signature and description, what it has returned, and why it is withheld if it is."""
    name = getattr(name, "__name__", name)
    if not isinstance(name, str) or len(name) > _MAX_QUERY_LENGTH:
        message = 'describe takes a tool or its name, as in describe("server/tool").'
        raise InvalidArguments(message, "describe")
    return str(rpc.host.request("describe", name=clean(name)))


def describe_helper(name: str) -> str:
    signature = re.sub(
        r"\b(typing|collections\.abc|os)\.", "", str(inspect.signature(HELPERS[name]))
    )
    return f"{name}{signature}\n{inspect.getdoc(HELPERS[name])}"


def budget() -> dict[str, int]:
    """This cell's calls: `limit`, `used`, `remaining` and `mcp_remaining`."""
    return dict(rpc.host.request("budget"))


def connect(
    endpoint: str | None = None,
    token: str | None = None,
    *,
    label: str | None = None,
    timeout: float | None = None,
) -> AbstractContextManager[Any]:
    """Does nothing in a cell, which has a host already. So a program can run here too."""
    return nullcontext(SimpleNamespace(result=None))


HELPERS: dict[str, Callable[..., Any]] = {
    helper.__name__: helper
    for helper in (search_tools, describe, budget, connect, log, emit, artifact)
} | TOOLKIT
