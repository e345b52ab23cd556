"""Reads the host's answer to a call."""

from typing import Any

from hermes_kernel.errors import ToolFailed
from hermes_kernel.values import value_of


def value_in(answer: dict[str, Any]) -> Any:
    """Return the value that a stub returns. Raises ToolFailed."""
    if "encoded" not in answer:
        return value_of(answer["result"], wrapped=answer["wrapped"])
    from hermes_kernel.codec.errors import UnsupportedValue
    from hermes_kernel.codec.variables import decode_result

    try:
        return decode_result(answer["encoded"])
    except UnsupportedValue as error:
        name = answer["tool"]
        raise ToolFailed(f"{name} ran, but its value cannot be read: {error}.", name) from None


def result_in(answer: dict[str, Any]) -> dict[str, Any]:
    """Return the result that `.raw` returns. Raises ToolFailed."""
    if "encoded" not in answer:
        return dict(answer["result"])
    return {"content": [], "structuredContent": {"result": value_in(answer)}, "isError": False}
