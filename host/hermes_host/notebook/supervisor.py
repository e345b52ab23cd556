"""Keeps a notebook supplied with a kernel. Unlike an agent's, it is never evicted."""

import asyncio
from dataclasses import replace
from pathlib import Path

from hermes_host.cells.context import HostContext
from hermes_host.errors import HostError
from hermes_host.kernels.connection import Receiver
from hermes_host.kernels.outdated import new_sandbox_warning, why_outdated
from hermes_host.launchers.out_folder import with_workspace_prepared
from hermes_host.notebook.connection import NotebookConnection
from hermes_host.processes.child import describe_exit
from hermes_host.sessions.checkpoint import Checkpoint, name_skipped

# For a kernel to flush the files that cells left open. Jupyter waits 2.5 s for a shutdown.
EXIT_SECONDS = 1.5


class NotebookSupervisor:
    """A kernel that dies is replaced here, not by Jupyter.

    Jupyter would start a new host, which trusts the config afresh. So a cell that can write the
    config could widen its own access, and then exit.
    """

    def __init__(self, context: HostContext, receiver: Receiver, connection_file: Path) -> None:
        self.kernel: NotebookConnection | None = None
        self.news: list[str] = []
        """Warnings for the next cell, which clears them."""
        self._checkpoint: Checkpoint | None = None
        """Holds the variables on their way to a new sandbox."""
        self._context = context
        self._receiver = receiver
        self._connection_file = connection_file
        self._scratch = context.shared.starter.new_scratch()
        self._turn = asyncio.Lock()

    @property
    def warnings(self) -> list[str]:
        return self.kernel.confinement.warnings if self.kernel else []

    async def ready_kernel(self, *, for_a_cell: bool = False) -> NotebookConnection:
        """Raises LaunchError."""
        async with self._turn:
            if for_a_cell and self.kernel is not None and self.kernel.is_alive:
                await self._leave_outdated_sandbox(self.kernel)
            if (old := self.kernel) is not None and not old.is_alive:
                if old.execution_count:
                    how = describe_exit(old.exited.result())
                    self.news.append(f"The previous kernel {how}, so earlier variables are gone.")
                self.kernel = None
                await old.stop(0)
            self.kernel = self.kernel or await self._start()
            return self.kernel

    async def close(self) -> None:
        if self.kernel is not None:
            await self.kernel.stop(EXIT_SECONDS)
        if self._checkpoint is not None:
            self._checkpoint.close()

    async def _leave_outdated_sandbox(self, kernel: NotebookConnection) -> None:
        why = await why_outdated(kernel.confinement, self._context.settings())
        if why is None:
            return
        self.news.append(new_sandbox_warning(why))
        checkpoint = Checkpoint(self._context, lock=None)
        try:
            await checkpoint.save(kernel, f"when {why}")
            self._checkpoint = checkpoint
        except HostError as error:
            self.news.append(f"Earlier variables are gone, since they could not be saved: {error}.")
        self.kernel = None
        await kernel.stop(EXIT_SECONDS)

    async def _restore_variables(self, kernel: NotebookConnection, checkpoint: Checkpoint) -> None:
        try:
            _, missing = await checkpoint.load(kernel)
            if missing:
                self.news.append(f"These variables were not kept: {name_skipped(missing)}.")
        except HostError as error:
            self.news.append(f"Earlier variables could not be loaded, because {error}.")
        finally:
            checkpoint.close()

    async def _start(self) -> NotebookConnection:
        # With its key, a cell could send execute requests of its own.
        hidden = ((self._connection_file, "Jupyter's connection file"),)
        context = replace(self._context.launch_context(), hidden=hidden, keeps_packages=True)
        context, warnings = await asyncio.to_thread(with_workspace_prepared, context)
        self.news += warnings
        kernel = await self._context.shared.starter.start(
            NotebookConnection, context, self._scratch
        )
        kernel.assign(self._receiver)
        if self._checkpoint is not None:
            checkpoint, self._checkpoint = self._checkpoint, None
            await self._restore_variables(kernel, checkpoint)
        return kernel
