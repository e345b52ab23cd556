"""Keeps one session supplied with a kernel, and its variables alive from one kernel to the next.

A host runs a limited number of kernels, so each needs a slot. A kernel is evicted when it has been
idle too long, when another session needs its slot, or when its sandbox is out of date. Its
variables are then saved to the checkpoint, from which the session's next kernel loads them.
"""

import asyncio
import shutil
import time
from dataclasses import replace
from pathlib import Path

from hermes_host.cells.context import HostContext
from hermes_host.cells.router import RequestRouter
from hermes_host.config.models import Config
from hermes_host.errors import HostError, LaunchError
from hermes_host.kernels.connection import KernelConnection
from hermes_host.kernels.outdated import new_sandbox_warning, why_outdated
from hermes_host.kernels.slots import Slots
from hermes_host.launchers.base import InstallGate, KernelOptions
from hermes_host.launchers.local_launch import own_tmp, packages_folder_in, pip_layers
from hermes_host.launchers.out_folder import with_workspace_prepared
from hermes_host.processes.child import describe_exit
from hermes_host.sessions.checkpoint import Checkpoint, name_skipped
from hermes_host.storage import kept_files, kept_packages
from hermes_host.storage.folders import remove_folder
from hermes_host.tasks import Tasks, outlasting

# A kernel that is stopped gets this long to flush the files that cells left open.
_EXIT_SECONDS = 2.0
_CHECKPOINT = "after a cell"


class KernelSupervisor:
    """Starts, evicts and replaces the kernel of one session."""

    def __init__(
        self,
        context: HostContext,
        slots: Slots,
        router: RequestRouter,
        options: KernelOptions,
        checkpoint: Checkpoint,
    ) -> None:
        self.kernel: KernelConnection | None = None
        self.checkpoint = checkpoint
        self.identity = context.identity
        self.idle_since: float | None = None
        self.has_been_evicted = False
        self.waited_for_slot = 0.0
        """How many seconds the latest kernel waited for its slot."""
        # The next result reports these three, and then clears them.
        self.lost = False
        self.restored = False
        self.pending_warnings: list[str] = []
        self._context = context
        self._slots = slots
        self._router = router
        self._options = options
        self.scratch: Path | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._leaving = Tasks()
        self._left_out: set[str] = set()
        if checkpoint.was_abandoned:
            self._report_kernel_end("The host that last held this session ended without saving it")
        elif checkpoint.has_expired:
            self._report_kernel_end(
                "This session was last saved longer ago than code_execution.snapshots.max_age"
            )

    async def ready_kernel(
        self, timeout: float, install_gate: InstallGate | None = None
    ) -> KernelConnection:
        """Return the running kernel, or start one with the saved variables. Raises LaunchError.

        `timeout` limits the wait for a slot. `install_gate` decides on a script's dependencies.
        """
        self.notice_death()
        if self.kernel is not None:
            return self.kernel
        try:
            await self.hold_slot(timeout)
            self.kernel = await self._start_with_variables(install_gate)
        finally:
            if self.kernel is None:
                self._slots.release(self)
        return self.kernel

    async def hold_slot(self, timeout: float) -> None:
        """Make sure that the session has a slot. Raises LaunchError if none is free in time."""
        # The previous kernel may still be saving, or flushing a file that the next cell reads.
        await self.stopped()
        if self.kernel is not None:
            return
        try:
            self.waited_for_slot = await self._slots.acquire(self, timeout)
        except TimeoutError:
            raise LaunchError(
                f"All kernels were busy for {timeout:g} s. Try again, or raise "
                "code_execution.max_session_kernels."
            ) from None

    async def new_kernel(self, install_gate: InstallGate | None = None) -> KernelConnection:
        """Start a kernel that is not yet the session's. Pass it to `adopt` or `dismiss`."""
        starter, context = self._context.shared.starter, self._context.launch_context(self._options)
        context, warnings = await asyncio.to_thread(with_workspace_prepared, context)
        self.pending_warnings += warnings
        if self._options.metadata is not None:
            context = replace(context, install_gate=install_gate)
        if self.checkpoint.is_named:
            await self._bring_files_back()
            await self._bring_packages_back()
        # A later kernel needs the session's own folders, which no spare can see.
        spare = None if self.scratch else self._context.spare
        started = await spare.take(context) if spare else None
        if started is not None:
            kernel, self.scratch = started
        else:
            self.scratch = self.scratch or starter.new_scratch()
            kernel = await starter.start(KernelConnection, context, self.scratch)
        kernel.assign(self._router)
        return kernel

    async def take_packages_of(self, other: "KernelSupervisor") -> None:
        """Copy another session's packages before the first kernel starts. Raises HostError."""
        try:
            if other.scratch and (layers := await asyncio.to_thread(pip_layers, other.scratch)):
                self.scratch = self._context.shared.starter.new_scratch()
                for layer in layers:
                    copy = self.scratch / layer.relative_to(other.scratch)
                    await asyncio.to_thread(shutil.copytree, layer, copy, symlinks=True)
        except OSError as error:
            raise HostError(f"its packages could not be copied ({error})") from None

    def adopt(self, kernel: KernelConnection) -> None:
        """Take a restored kernel in place of the running one, in the same slot."""
        if self.kernel is not None:
            self.dismiss(self.kernel, _EXIT_SECONDS)
        self.kernel = kernel
        self.lost, self.restored = False, True
        self.pending_warnings = []
        self.checkpoint.discard()
        self.checkpoint.mark(unsaved=True)

    def dismiss(self, kernel: KernelConnection, grace: float = 0) -> None:
        """Stop a kernel in the background, and give it `grace` seconds to exit."""
        self._leaving.start(kernel.stop(grace))

    def _saves_every_cell(self, may_be_killed: bool) -> bool:
        when = self._context.settings().checkpoint
        return when == "every_cell" or (may_be_killed and when == "on_stop")

    def before_cell(self, may_be_killed: bool) -> None:
        """Record that the variables are about to differ from the saved ones."""
        self.checkpoint.mark(unsaved=True)
        if not self._saves_every_cell(may_be_killed) and self.checkpoint.is_saved:
            self.checkpoint.outdate()

    async def save_checkpoint(self, may_be_killed: bool = False) -> None:
        """Save the variables after a cell, if the settings ask for that. A failure is a warning."""
        await self._keep_packages()
        kernel = self.kernel
        if kernel and kernel.is_alive:
            if not self._saves_every_cell(may_be_killed):
                if self.checkpoint.is_saved:  # The setting changed during the cell.
                    self.checkpoint.outdate()
                return
            try:
                skipped = (await self.checkpoint.save(kernel, _CHECKPOINT)).skipped
            except HostError as error:
                self.pending_warnings.append(
                    f"No checkpoint was saved, so a crash would lose all variables: {error}"
                )
                return
            new = {name: why for name, why in skipped.items() if name not in self._left_out}
            if new:
                self.pending_warnings.append(
                    f"These variables would not survive a crash: {name_skipped(new)}."
                )
            self._left_out = set(skipped)

    def notice_death(self) -> None:
        if self.kernel is not None and not self.kernel.is_alive:
            self.discard(f"The previous kernel {describe_exit(self.kernel.exited.result())}")

    def discard(self, why: str | None) -> None:
        """Stop the kernel without saving its variables.

        `why` begins the warning about it. Pass None if the cell's own result gives the reason.
        """
        if (kernel := self.kernel) is not None:
            self.kernel = None
            if kernel.execution_count:
                self._report_kernel_end(why)
            self.dismiss(kernel, _EXIT_SECONDS)
        self._slots.release(self)

    async def reset(self) -> None:
        """Stop the kernel, and drop the session's variables and its files in /tmp."""
        await self.stopped()
        self.lost |= self.checkpoint.is_saved
        self.restored = False
        self.checkpoint.discard()
        self.discard(None)
        self.checkpoint.mark(unsaved=False)
        await self.stopped()
        await asyncio.to_thread(self._forget_files, self._context.catalog.usable_config())

    def evict(self, why: str) -> None:
        """Save the variables and stop the kernel, which holds no slot from now on."""
        self.notice_death()
        if (kernel := self.kernel) is not None:
            self.kernel, self.has_been_evicted = None, True
            self._leaving.start(self._save_and_stop(kernel, why))
        self._slots.release(self)

    async def replace_outdated_sandbox(self) -> None:
        """Before a cell, evict the kernel if its sandbox no longer covers a file that it should."""
        kernel = self.kernel
        why = await why_outdated(kernel.confinement, self._context.settings()) if kernel else None
        if why is not None and self.kernel is kernel:
            self.evict(f"when {why}")
            self.pending_warnings.append(new_sandbox_warning(why))

    def mark_busy(self) -> None:
        self.idle_since = None
        if self._idle_timer is not None:
            self._idle_timer.cancel()

    def mark_idle(self) -> None:
        self.idle_since = time.monotonic()
        if self.kernel is None:
            self._slots.release(self)
        seconds = self._context.settings().kernel_idle_timeout
        why = f"after {seconds:g} s without a cell (kernel_idle_timeout)"
        self._idle_timer = asyncio.get_running_loop().call_later(seconds, self.evict, why)
        self._slots.notify()

    async def stopped(self) -> None:
        """Wait until the kernels that are being stopped have exited, and files have been moved."""
        await self._leaving.wait()

    async def close(self, *, save: bool) -> None:
        self.mark_busy()
        if save:
            self.evict("when its session was closed")
        else:
            await self.reset()
        await self.stopped()
        if save:
            await self._keep_packages()
            await self._keep_files()
        elif self.checkpoint.is_named:
            config = self._context.catalog.usable_config()
            await asyncio.to_thread(kept_packages.discard, config, self.checkpoint.key)
        self.checkpoint.close()
        if self.scratch is not None:
            await asyncio.to_thread(remove_folder, self.scratch)

    def _forget_files(self, config: Config) -> None:
        if self.checkpoint.is_named:
            kept_files.discard(config, self.checkpoint.key)
        if self.scratch is not None:
            remove_folder(own_tmp(self.scratch))

    async def _start_with_variables(self, install_gate: InstallGate | None) -> KernelConnection:
        kernel = await self.new_kernel(install_gate)
        if not self.checkpoint.is_saved:
            self.checkpoint.discard()  # An earlier save has nothing to do with this kernel.
            return kernel
        try:
            header, missing = await self.checkpoint.load(kernel)
        except BaseException as error:
            self.dismiss(kernel)  # It may hold only some of the variables, or have died.
            if not isinstance(error, HostError):
                raise
            self.lost = True
            self.pending_warnings.append(
                f"The session's saved variables could not be loaded, because {error}. "
                "This kernel starts empty, so run the imports and definitions again."
            )
            return await self.new_kernel(install_gate)
        self.restored = True
        if missing:
            self.pending_warnings.append(
                f"Variables were restored as they were saved {header.reason}, except for: "
                f"{name_skipped(missing)}."
            )
        return kernel

    async def _keep_files(self) -> None:
        """Store a named session's /tmp for the next host."""
        config, key = self._context.catalog.usable_config(), self.checkpoint.key
        if self.scratch and self.checkpoint.is_named and config.code_execution.checkpoint != "off":
            try:
                await asyncio.to_thread(kept_files.keep, config, key, own_tmp(self.scratch))
            except OSError:
                self.checkpoint.mark(unsaved=True)  # This mark needs no free space.

    async def _bring_files_back(self) -> None:
        """Give a named session's first kernel the /tmp that was kept. Raises LaunchError."""
        config, key = self._context.catalog.usable_config(), self.checkpoint.key
        if self.scratch is None and kept_files.has_any(config, key):
            # The move outlasts a cell that is stopped, so that no kernel sees a part of the files.
            await outlasting(self._leaving.start(self._move_files_in(config, key)))

    async def _move_files_in(self, config: Config, key: str) -> None:
        # The files need the session's own scratch folder, so the spare kernel is not used.
        scratch = self._context.shared.starter.new_scratch()
        try:
            is_whole = await asyncio.to_thread(kept_files.bring_back, config, key, own_tmp(scratch))
        except OSError as error:
            await asyncio.to_thread(remove_folder, scratch)
            raise LaunchError(
                f"The session's files in /tmp could not be restored: {error}. They and its "
                "variables are kept. Remove the cause and try again, or reset the session."
            ) from None
        self.scratch = scratch
        if not is_whole:
            self.pending_warnings.append(
                "The session's files in /tmp are gone, so write them again. They were past "
                "snapshots.max_size or max_age, or could not be copied to state_dir, as when its "
                "disk is full."
            )

    async def _keep_packages(self) -> None:
        """Store a named session's packages for the next host. A failure is a warning."""
        if self.scratch is None or not self.checkpoint.is_named:
            return
        config = self._context.catalog.usable_config()
        try:
            if config.code_execution.checkpoint != "off" and (layers := pip_layers(self.scratch)):
                await asyncio.to_thread(kept_packages.keep, config, self.checkpoint.key, layers)
        except OSError as error:
            self.pending_warnings.append(
                f"The session's packages were not saved, so a new host will lack them: {error}"
            )

    async def _bring_packages_back(self) -> None:
        """Give a named session its packages, since its variables may need them in order to load."""
        config = self._context.catalog.usable_config()
        try:
            if layers := kept_packages.layers_of(config, self.checkpoint.key):
                self.scratch = self.scratch or self._context.shared.starter.new_scratch()
                folder = packages_folder_in(self.scratch)
                await asyncio.to_thread(kept_packages.bring_back, layers, folder)
        except OSError as error:
            # Without them some variables would not load, and the next save would lose those.
            raise LaunchError(
                f"The session's packages could not be restored: {error}. Its variables are kept. "
                "Remove the cause and try again, or use another session."
            ) from None

    async def _save_and_stop(self, kernel: KernelConnection, why: str) -> None:
        try:
            if not kernel.execution_count:
                return
            if self._context.settings().checkpoint == "off":
                self.checkpoint.discard()
                # The mark makes sure that whoever resumes the session is warned of the loss.
                self.checkpoint.mark(unsaved=True)
                self._report_kernel_end(f"The previous kernel was stopped {why}")
            elif kernel.namespace.names or kernel.namespace.altered:
                await self.checkpoint.save(kernel, why, again=self.checkpoint.is_saved)
            else:
                self.checkpoint.discard()
                self.checkpoint.mark(unsaved=False)
        except HostError as error:
            self._report_kernel_end(
                f"The previous kernel was stopped {why}, and saving failed ({error})"
            )
        finally:
            await kernel.stop(_EXIT_SECONDS)

    def _report_kernel_end(self, why: str | None) -> None:
        """Note whether variables were lost, and add a warning that begins with `why`, if given."""
        self.lost |= not self.checkpoint.is_saved or self.checkpoint.is_outdated
        if why is not None:
            fate = "earlier variables are gone"
            if self.checkpoint.is_outdated:
                fate = "variables are as they were last saved, without what cells did since"
            elif self.checkpoint.is_saved:
                fate = "variables are as they were after the last cell that finished"
            self.pending_warnings.append(f"{why}, so {fate}.")
