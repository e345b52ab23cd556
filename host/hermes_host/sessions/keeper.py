"""Keeps one session supplied with a kernel, and remembers when its variables were lost."""

import asyncio
import time
from pathlib import Path

from hermes_host.launchers.base import LaunchError, Setup
from hermes_host.processes.child import describe_exit
from hermes_host.sessions.desk import Desk
from hermes_host.sessions.kernel import Kernel
from hermes_host.sessions.services import Services
from hermes_host.sessions.slots import Slots
from hermes_host.workspace.folders import remove_folder

# For a kernel to flush the files that cells left open.
_EXIT_SECONDS = 2.0


class Keeper:
    def __init__(self, services: Services, slots: Slots, desk: Desk, setup: Setup) -> None:
        self.kernel: Kernel | None = None
        self.idle_since: float | None = None
        self.loss: str | None = None
        """Why variables were lost, or "" if that is evident. To be cleared once it is told."""
        self._services = services
        self._slots = slots
        self._desk = desk
        self._setup = setup
        self._scratch: Path | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._stopping: set[asyncio.Task[None]] = set()

    async def ready_kernel(self, patience: float) -> Kernel:
        """The running kernel or a new one, waiting this long for a slot. Raises LaunchError."""
        self.notice_death()
        if self.kernel is not None:
            return self.kernel
        try:
            async with asyncio.timeout(patience):
                await self._slots.acquire(self)
        except TimeoutError:
            raise LaunchError(
                f"All kernels were busy for {patience:g} s. Try again, or raise "
                "code_execution.max_session_kernels."
            ) from None
        try:
            self.kernel = await self._start()
        except OSError as error:
            raise LaunchError(f"The kernel could not be started: {error}") from None
        finally:
            if self.kernel is None:
                self._slots.release(self)
        return self.kernel

    def notice_death(self) -> None:
        if self.kernel is not None and not self.kernel.is_alive:
            how = describe_exit(self.kernel.exited.result())
            self.discard(f"The previous kernel {how}, so earlier variables are gone.")

    def discard(self, loss: str) -> None:
        if (kernel := self.kernel) is not None:
            self.kernel = None
            if kernel.execution_count:
                self.loss = loss
            self._stop(kernel, _EXIT_SECONDS)
        self._slots.release(self)

    def evict(self, why: str) -> None:
        self.notice_death()
        self.discard(f"The previous kernel was stopped {why}, so earlier variables are gone.")

    def mark_busy(self) -> None:
        self.idle_since = None
        if self._idle_timer is not None:
            self._idle_timer.cancel()

    def mark_idle(self) -> None:
        self.idle_since = time.monotonic()
        seconds = self._services.settings().kernel_idle_timeout
        why = f"after {seconds:g} s without a cell (kernel_idle_timeout)"
        self._idle_timer = asyncio.get_running_loop().call_later(seconds, self.evict, why)
        self._slots.notify()

    async def stopped(self) -> None:
        """Wait until the discarded kernels are gone."""
        if self._stopping:
            await asyncio.wait(self._stopping)

    async def close(self) -> None:
        self.mark_busy()
        self.discard("")
        await self.stopped()
        if self._scratch is not None:
            await asyncio.to_thread(remove_folder, self._scratch)

    async def _start(self) -> Kernel:
        services = self._services
        await self.stopped()  # It may still be flushing a file that the next cell reads.
        self._scratch = self._scratch or services.runtime.new_folder("s")
        kernel = Kernel(
            services.runtime.new_folder("k"),
            self._desk.handle,
            self._desk.on_output,
            services.redactor,
        )
        try:
            await kernel.start(services.launcher, services.site(self._setup), self._scratch)
        except BaseException:
            self._stop(kernel, 0)
            raise
        return kernel

    def _stop(self, kernel: Kernel, grace: float) -> None:
        stopping = asyncio.create_task(kernel.stop(grace))
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)
