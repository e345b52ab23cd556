"""A child process with pipes, in a process group of its own.

This is written by hand because asyncio's subprocesses report an exit only once every grandchild has
closed the pipes, and their output cannot be drained on demand.
"""

import asyncio
import fcntl
import os
import signal
import struct
import subprocess
import termios
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from hermes_host.processes import family
from hermes_host.processes.reaper import Reaper

Receiver = Callable[[bytes], None]

_READ_BYTES, _WIDE_BYTES = 64 * 1024, 1024 * 1024
_TERMINATE_SECONDS = 1.0
# Only a process that is stuck in the operating system outlasts SIGKILL by this much.
_KILL_SECONDS = 5.0


class Child:
    """A running process whose output goes to callbacks. What it starts is killed when it ends."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path | None,
        reaper: Reaper,
        on_stdout: Receiver,
        on_stderr: Receiver,
        pass_fds: Sequence[int] = (),
        stdio: tuple[int, int] | None = None,
    ) -> None:
        """Start the process. Raises OSError or ValueError if it cannot be started.

        With `stdio`, those two descriptors are its stdin and stdout, and only stderr is read here.
        """
        self._loop = asyncio.get_running_loop()
        self._reaper = reaper
        reaper.prepare()
        pipe = subprocess.PIPE
        stdin, stdout = stdio or (pipe, pipe)
        self._process = process = subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=stdout,
            stderr=pipe,
            env=env,
            cwd=cwd,
            start_new_session=True,
            pass_fds=pass_fds,
        )
        reaper.watch(process.pid)

        self.pid = process.pid
        self.exited: asyncio.Future[int] = self._loop.create_future()
        """The exit status. Set after the last output has been delivered. Never cancel it."""
        self._stdin = process.stdin
        self._unsent = bytearray()
        self._read_bytes = _READ_BYTES
        self._groups = {process.pid}
        outputs = ((process.stdout, on_stdout), (process.stderr, on_stderr))
        self._outputs = [output for output, _ in outputs if output]
        self._receivers = {output.fileno(): receiver for output, receiver in outputs if output}
        for end in filter(None, (self._stdin, *self._outputs)):
            os.set_blocking(end.fileno(), False)
        self.resume_output()
        threading.Thread(target=self._wait, name=f"hermes-wait-{self.pid}", daemon=True).start()

    def widen_stdout(self) -> None:
        """Enlarge the stdout pipe, so that large messages take fewer reads and writes."""
        with suppress(OSError, AttributeError):  # Only Linux can do this, within a quota.
            fcntl.fcntl(self._outputs[0], fcntl.F_SETPIPE_SZ, _WIDE_BYTES)

    def write(self, data: bytes) -> None:
        """Send to stdin: at once if the pipe has room, and otherwise as it frees up."""
        if self._stdin is not None:
            was_idle = not self._unsent
            self._unsent += data
            stdin = self._stdin.fileno()
            if was_idle and not self._send(stdin):
                self._loop.add_writer(stdin, self._send_rest, stdin)

    def _send(self, stdin: int) -> bool:
        """Write as much as the pipe takes, and return whether everything has been sent."""
        try:
            del self._unsent[: os.write(stdin, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # The child has closed its stdin, so it is of no more use.
            self._unsent.clear()
            self._loop.call_later(_TERMINATE_SECONDS, self.kill)
        return not self._unsent

    def _send_rest(self, stdin: int) -> None:
        if self._send(stdin):
            self._loop.remove_writer(stdin)

    def drain_output(self) -> None:
        """Deliver all that has been written so far, and no more."""
        for descriptor in list(self._receivers):
            (waiting,) = struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
            if waiting:
                self._read(descriptor, waiting)

    def pause_output(self) -> None:
        for descriptor in self._receivers:
            self._loop.remove_reader(descriptor)

    def resume_output(self) -> None:
        for descriptor in self._receivers:
            self._loop.add_reader(descriptor, self._read, descriptor)

    def _read(self, descriptor: int, size: int | None = None) -> None:
        try:
            data = os.read(descriptor, size or self._read_bytes)
        except BlockingIOError:
            return
        # A wide read costs an allocation, so it is used only while a large message is arriving.
        self._read_bytes = _WIDE_BYTES if len(data) >= _READ_BYTES else _READ_BYTES
        if data:
            self._receivers[descriptor](data)
        else:
            self._loop.remove_reader(descriptor)
            del self._receivers[descriptor]

    async def stop(self, grace: float) -> None:
        """Close stdin, and wait `grace` seconds for the process to exit.

        Then send SIGTERM to it and its descendants, and finally SIGKILL.
        """
        if self.exited.done():
            return
        self._groups |= family.descendants_groups(self.pid)
        self._close_stdin()
        try:
            if not await self._exits_within(grace):
                family.signal_groups(self._groups, signal.SIGTERM)
                await self._exits_within(_TERMINATE_SECONDS)
        finally:
            self.kill()
        await self._exits_within(_KILL_SECONDS)

    def kill(self) -> None:
        if not self.exited.done():
            self._groups |= family.descendants_groups(self.pid)
            family.signal_groups(self._groups, signal.SIGKILL)

    async def _exits_within(self, seconds: float) -> bool:
        done, _ = await asyncio.wait([self.exited], timeout=seconds)
        return bool(done)

    def _wait(self) -> None:
        status = self._process.wait()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._on_exit, status)

    def _on_exit(self, status: int) -> None:
        family.signal_groups(self._groups, signal.SIGKILL)
        self._reaper.forget(self.pid)
        self.drain_output()
        self.pause_output()
        self._receivers.clear()
        self._close_stdin()
        for output in self._outputs:
            output.close()
        self.exited.set_result(status)

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin.fileno())
            self._stdin.close()
            self._stdin = None


class Lost(int):
    """Stands for the exit status of a process that can no longer be reached."""

    why: str

    def __new__(cls, why: str) -> Self:
        lost = super().__new__(cls, -signal.SIGHUP)
        lost.why = why
        return lost


def describe_exit(status: int) -> str:
    """Say how a process ended, in words that follow its name, as in "exited with status 1"."""
    if isinstance(status, Lost):
        return f"was lost: {status.why}"
    names = {number.value: number.name for number in signal.Signals}
    if status < 0:
        return f"was ended by {names.get(-status, f'signal {-status}')}"
    # A wrapper, such as a sandbox or a shell, reports a signal as 128 plus its number.
    cause = f" ({names[status - 128]})" if status - 128 in names else ""
    return f"exited with status {status}{cause}"
