"""Stops a cell, whatever it is doing, without harming the kernel around it.

Stock ipykernel raises KeyboardInterrupt anywhere, its own plumbing included, and in a cell with
top-level `await` only schedules a cancellation, which busy code never reaches.
"""

import _thread
import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from IPython.core.events import EventManager
from IPython.core.interactiveshell import InteractiveShell

from hermes_kernel.channel import tickets
from hermes_kernel.execution.tracebacks import CELL_PREFIX


def interruptible(work: Callable[[], Any]) -> Any:
    """Call `work` so that an interrupt can stop it. The caller must catch KeyboardInterrupt."""
    return work()


# KeyboardInterrupt is caught around these, and the kernel goes on.
_CATCHERS = (
    InteractiveShell.run_ast_nodes.__code__,
    EventManager.trigger.__code__,
    interruptible.__code__,
)
_SIGNAL_SECONDS = 0.2


class Interrupts:
    """Owns the SIGINT handler, which raises KeyboardInterrupt only in the user's code."""

    def __init__(self) -> None:
        self.running_ticket: str | None = None
        self._stopped_ticket: str | None = None
        self._dispatcher: asyncio.Task[Any] | None = None
        self._awaited: asyncio.Future[Any] | None = None
        self._delivered = threading.Event()
        self._kernel_pid = os.getpid()

    def listen(self) -> None:
        signal.signal(signal.SIGINT, self._on_signal)

    @contextmanager
    def cell(self, ticket: str | None) -> Iterator[None]:
        """Run the body as the cell that has this ticket, so that `stop` can interrupt it."""
        self.listen()  # An earlier cell may have put in a handler of its own.
        self.running_ticket, self._dispatcher = ticket, asyncio.current_task()
        token = tickets.current.set(ticket)
        try:
            if ticket is not None and ticket == self._stopped_ticket:
                raise KeyboardInterrupt  # The interrupt arrived before its cell did.
            yield
        finally:
            tickets.current.reset(token)
            self.running_ticket = self._dispatcher = None

    @contextmanager
    def awaiting(self, cell: asyncio.Future[Any]) -> Iterator[None]:
        """Mark the future of a cell with top-level `await`, so that an interrupt cancels it."""
        self._awaited = cell
        try:
            yield
        finally:
            self._awaited = None

    def stop(self, ticket: str | None) -> None:
        """Interrupt the cell with this ticket, and its children. The control thread calls this."""
        self._stopped_ticket = ticket
        if ticket != self.running_ticket:
            return
        self._delivered.clear()
        if os.getpgrp() == self._kernel_pid:
            # 0 means our own group. Its number may be 1, which would mean every process.
            os.killpg(0, signal.SIGINT)
        else:
            os.kill(self._kernel_pid, signal.SIGINT)
        # `os.system` ignores SIGINT in the caller while its command runs.
        if not self._delivered.wait(_SIGNAL_SECONDS) and ticket == self.running_ticket:
            _thread.interrupt_main()

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        if os.getpid() != self._kernel_pid:
            raise KeyboardInterrupt
        self._delivered.set()
        if self._dispatcher is None:
            return
        task = asyncio.current_task(self._dispatcher.get_loop())
        if self._awaited is not None and task is not self._awaited:
            self._awaited.get_loop().call_soon_threadsafe(self._awaited.cancel)
        if _in_user_code(frame) or self._is_users_task(task):
            raise KeyboardInterrupt

    def _is_users_task(self, task: asyncio.Task[Any] | None) -> bool:
        """Whether a cell started this task. Such a task has a ticket, wherever its code is from."""
        is_ours = task in (None, self._dispatcher, self._awaited)
        return not is_ours and tickets.current.get() is not None


def _in_user_code(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code in _CATCHERS or frame.f_code.co_filename.startswith(CELL_PREFIX):
            return True
        frame = frame.f_back
    return False
