"""Moves variables into and out of a session on request, as snapshots or as single values.

A function that takes a `Runner` must be called from the session's queue, so that no cell runs at
the same time.
"""

import asyncio
import keyword
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from hermes_host.cells.context import HostContext
from hermes_host.errors import HostError, NotFound, SessionError
from hermes_host.kernels import transfer
from hermes_host.kernels.connection import KernelConnection
from hermes_host.sessions.runner import Runner
from hermes_host.storage.snapshots import Saved, Snapshot
from hermes_kernel.codec import variables as codec
from hermes_kernel.codec.errors import UnsupportedValue
from hermes_stubs.names import nearest


async def snapshot(runner: Runner) -> Snapshot:
    with _as_session_error(runner, "No snapshot was saved"):
        path = runner.context.snapshots().new_path(runner.supervisor.checkpoint.key)
        header = await runner.supervisor.checkpoint.save_to(
            path, await kernel_with_variables(runner), "on request"
        )
    return Snapshot(path.name, header.size, runner.context.redactor.value(header.skipped))


async def restore(runner: Runner, snapshot_id: str | None) -> dict[str, str]:
    """Load a snapshot into a new kernel, which replaces the running one only if that succeeds.

    Returns the variables that could not be restored, each with the reason.
    """
    supervisor, store = runner.supervisor, runner.context.snapshots()
    snapshot_id = snapshot_id or store.latest(supervisor.checkpoint.key)
    if snapshot_id is None:
        raise SessionError("This session has no snapshot. Make one first, or give one's id.")
    with _as_session_error(
        runner, "The snapshot was not restored, and the variables are as they were"
    ):
        path = store.of_id(snapshot_id)
        with closing(await asyncio.to_thread(Saved, path)) as saved:
            await supervisor.hold_slot(runner.context.settings().timeout)
            kernel = await supervisor.new_kernel()
            try:
                missing = await transfer.load(kernel, saved)
            except BaseException:
                supervisor.dismiss(kernel)
                raise
    supervisor.adopt(kernel)
    await supervisor.save_checkpoint()
    return dict(runner.context.redactor.value(missing))


async def copy(source: Runner, target: Runner) -> None:
    """Give a new session the variables and the installed packages of another."""
    with _as_session_error(source, "The session was not forked"):
        await target.supervisor.checkpoint.save(
            await kernel_with_variables(source), "when the session was forked"
        )
        await target.supervisor.take_packages_of(source.supervisor)


async def kernel_with_variables(runner: Runner) -> KernelConnection:
    """Return the session's kernel, started if need be. Raises HostError if variables were lost."""
    supervisor = runner.supervisor
    kernel = await supervisor.ready_kernel(runner.context.settings().timeout)
    # The caller has not yet been warned of the loss, and would mistake this kernel's empty
    # namespace for the session's variables.
    if supervisor.lost:
        why = " ".join(supervisor.pending_warnings) or "earlier variables are gone."
        raise HostError(f"{why} Run a cell first")
    return kernel


@contextmanager
def _as_session_error(runner: Runner, outcome: str) -> Iterator[None]:
    """Turn any HostError except NotFound into a SessionError that begins with `outcome`."""
    try:
        yield
    except NotFound:
        raise
    except HostError as error:
        why = runner.context.redactor.text(str(error)).removesuffix(".")
        raise SessionError(f"{outcome}: {why}.") from None


def encode_inputs(inputs: Mapping[str, Any] | None, context: HostContext) -> codec.Encoded | None:
    """Encode the values that an application passes to a cell. Raises SessionError."""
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


async def get_variable(runner: Runner, name: str) -> Any:
    """Return a copy of one variable. Raises NotFound or SessionError."""
    _check_name(name)
    with _as_session_error(runner, f"{name!r} was not fetched"):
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
