"""Values that an application gives to a session's cells, and takes from them."""

import keyword
from collections.abc import Mapping
from typing import Any

from hermes_host.cells.context import HostContext
from hermes_host.errors import NotFound, SessionError
from hermes_host.kernels import transfer
from hermes_host.sessions.runner import Runner
from hermes_host.sessions.snapshots import explained, kernel_with_variables
from hermes_kernel.codec import variables as codec
from hermes_kernel.codec.errors import UnsupportedValue
from hermes_stubs.names import nearest


def encode_inputs(inputs: Mapping[str, Any] | None, context: HostContext) -> codec.Encoded | None:
    """Raises SessionError."""
    if inputs is None:
        return None
    if not isinstance(inputs, Mapping):
        raise SessionError("inputs must be a dict of values, by the names of their variables.")
    for name in inputs:
        _check_name(name)
    try:
        return codec.encode(inputs, context.settings().max_value_size) if inputs else None
    except UnsupportedValue as error:
        raise SessionError(f"inputs: {error}.") from None


async def get(runner: Runner, name: str) -> Any:
    """In the session's turn."""
    _check_name(name)
    with explained(runner, f"{name!r} was not fetched"):
        kernel = await kernel_with_variables(runner)
        found = await transfer.fetch(kernel, name, runner.context.settings().max_value_size)
    if name not in found:
        close = nearest(name, kernel.namespace.names)[:1]
        advice = "".join(f" Did you mean {each!r}?" for each in close)
        raise NotFound(f"The session has no variable {name!r}.{advice}")
    return found[name]


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise SessionError(f"{name!r} cannot be the name of a variable.")
