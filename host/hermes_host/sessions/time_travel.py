"""Snapshots on request. Each of these runs in its session's turn, and raises SessionError."""

import asyncio
from collections.abc import Iterator
from contextlib import closing, contextmanager

from hermes_host.errors import HostError, NotFound, SessionError
from hermes_host.sessions import transfer
from hermes_host.sessions.kernel import Kernel
from hermes_host.sessions.runner import Runner
from hermes_host.workspace.snapshots import Saved, Snapshot


async def snapshot(runner: Runner) -> Snapshot:
    with _explained(runner, "No snapshot was saved"):
        path = runner.services.snapshots().new_path(runner.keeper.vault.key)
        header = await runner.keeper.vault.save_to(path, await _kernel(runner), "on request")
    return Snapshot(path.name, header.size, runner.services.redactor.value(header.skipped))


async def restore(runner: Runner, snapshot_id: str | None) -> dict[str, str]:
    keeper, store = runner.keeper, runner.services.snapshots()
    if (snapshot_id := snapshot_id or store.latest(keeper.vault.key)) is None:
        raise SessionError("This session has no snapshot. Make one first, or give one's id.")
    with _explained(runner, "The snapshot was not restored, and the variables are as they were"):
        path = store.of_id(snapshot_id)
        with closing(await asyncio.to_thread(Saved, path)) as saved:
            await keeper.hold_slot(runner.services.settings().timeout)
            kernel = await keeper.new_kernel()
            try:
                missing = await transfer.load(kernel, saved)
            except BaseException:
                keeper.dismiss(kernel)
                raise
    keeper.adopt(kernel)
    await keeper.checkpoint()
    return dict(runner.services.redactor.value(missing))


async def copy(source: Runner, target: Runner) -> None:
    with _explained(source, "The session was not forked"):
        await target.keeper.vault.fill(await _kernel(source), "when the session was forked")
        await target.keeper.take_packages_of(source.keeper)


async def _kernel(runner: Runner) -> Kernel:
    keeper = runner.keeper
    kernel = await keeper.ready_kernel(runner.services.settings().timeout)
    if keeper.lost:  # The caller takes this kernel's empty namespace for its variables.
        why = " ".join(keeper.news) or "earlier variables are gone."
        raise HostError(f"{why} Run a cell first")
    return kernel


@contextmanager
def _explained(runner: Runner, outcome: str) -> Iterator[None]:
    try:
        yield
    except NotFound:
        raise
    except HostError as error:
        why = runner.services.redactor.text(str(error)).removesuffix(".")
        raise SessionError(f"{outcome}: {why}.") from None
