"""Helpers that tell a model what it has already: variables, results, cells and scripts."""

import sys
from typing import Any

from hermes_kernel.channel import rpc
from hermes_kernel.channel.kept_results import kept
from hermes_kernel.errors import InvalidArguments
from hermes_kernel.text import clean
from hermes_kernel.values import Media

_SIZED = (str, bytes, bytearray, list, tuple, dict, set, frozenset)
_SHAPED = ("numpy", "pandas", "polars", "pyarrow", "torch")
_MAX_CELLS = 100


def variables() -> list[dict[str, Any]]:
    """List the session's variables with `name`, `type` and `size` (a length, a shape or None)."""
    shell = sys.modules["IPython"].get_ipython()
    return [
        {"name": name, "type": type(value).__name__, "size": _size(value)}
        for name, value in list(shell.user_ns.items())
        if type(name) is str
        and name[:1] != "_"
        and shell.user_ns_hidden.get(name, shell) is not value
        if name != "OUT" and not _is_ours(value)
    ]


def last_results() -> list[dict[str, Any]]:
    """Return the results of the last earlier cell that called tools, even if that cell failed.

    Each has `tool`, `arguments` and `result`, in the order of the calls. Up to 32 MiB are kept.
    """
    return kept.earlier()


def get_history(
    id: str | None = None, text: str | None = None, limit: int = 20
) -> list[dict[str, Any]]:
    """List this session's earlier cells, newest first, or those with `text` in code or label.

    Each has `id`, `started_at`, `status`, `label` and `preview`. With an `id`, that one cell has
    `code`, `output`, `result` and `error`.
    """
    are_texts = all(isinstance(each, str | None) for each in (id, text))
    if not are_texts or type(limit) is not int or not 0 < limit <= _MAX_CELLS:
        usage = f"get_history takes an id or a text as strings, and a limit of 1 to {_MAX_CELLS}."
        raise InvalidArguments(usage, "get_history")
    fields = {"id": id and clean(id), "text": text and clean(text), "limit": limit}
    return list(rpc.host.request("history", **fields))


def list_scripts() -> list[dict[str, Any]]:
    """List the saved scripts, each with `name`, `path` and `summary`.

    Import one with `from hermes_scripts import NAME`. Save one as .hermes/scripts/NAME.py.
    """
    return list(rpc.host.request("scripts"))


def _size(value: Any) -> Any:
    """Return a length or a shape, without calling a `__len__` that might run a query."""
    if base := next((kind for kind in _SIZED if issubclass(type(value), kind)), None):
        return base.__len__(value)
    if str(type(value).__module__).partition(".")[0] in _SHAPED:
        shape = getattr(value, "shape", None)
        return tuple(shape) if isinstance(shape, tuple) else None
    return None


def _is_ours(value: Any) -> bool:
    """Whether a value is a stub, a helper or the like, rather than the user's data."""
    maker = value if type(value) in (type, type(_is_ours)) else type(value)
    is_data = issubclass(type(value), Media | BaseException)
    return str(maker.__module__).startswith("hermes_kernel.") and not is_data
