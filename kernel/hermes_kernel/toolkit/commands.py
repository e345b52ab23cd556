"""The helper `terminal`, which runs a shell command.

Each command has a process group of its own, so that a timeout ends all that it started. The group
would then outlive the kernel, so it holds a guard: a shell that kills it when the kernel is gone.
"""

import math
import os
import selectors
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from hermes_kernel import text
from hermes_kernel.errors import InvalidArguments
from hermes_kernel.toolkit.conventions import Answer, PathName, expand, like_a_tool, require_text

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
_TIMED_OUT = 124
_READ_BYTES = 1024 * 1024  # The most that a pipe holds, so one read empties it.
_POLL_SECONDS = 0.05
_background_guards: list[subprocess.Popen[bytes]] = []


@like_a_tool
def terminal(command: str, timeout: float | None = None, workdir: PathName | None = None) -> Answer:
    """Run a command in a new shell. Returns {output, exit_code, error}, whatever its status.

    `output` is stdout and stderr together. After `timeout` seconds the command is killed,
    `exit_code` is 124 and `error` says so; otherwise `error` is None.
    """
    require_text(command=command)
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise InvalidArguments(f"timeout must be a number of seconds above 0, not {timeout!r:.60}.")
    with _process_group() as leader:
        process = subprocess.Popen(
            [shutil.which("bash") or "/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=None if workdir is None else expand("workdir", workdir),
            process_group=leader.pid,
        )
        try:
            output = _collect(process, time.monotonic() + (timeout or math.inf))
        finally:
            if (status := process.poll()) is None:
                os.killpg(leader.pid, signal.SIGKILL)
                leader.wait()
                process.kill()
                process.wait()
            # A job left in the background would die of a closed pipe, or stall on a full one.
            threading.Thread(target=_discard, args=(process.stdout,), daemon=True).start()
    if status is None:
        error = f"The command timed out after {timeout:g} s and was killed."
        return {"output": output, "exit_code": _TIMED_OUT, "error": error}
    return {"output": output, "exit_code": status if status >= 0 else 128 - status, "error": None}


def _collect(process: subprocess.Popen[bytes], deadline: float) -> str:
    """Read output until the shell exits or the deadline passes. Background jobs are not awaited."""
    assert process.stdout is not None
    head, tail, total = bytearray(), bytearray(), 0
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        is_last = False
        while not is_last:
            is_last = process.poll() is not None or time.monotonic() >= deadline
            if not selector.select(0 if is_last else _POLL_SECONDS):
                continue
            if chunk := os.read(process.stdout.fileno(), _READ_BYTES):
                total += len(chunk)
                head += chunk[: MAX_OUTPUT_BYTES - len(head)]
                tail += chunk
                del tail[:-MAX_OUTPUT_BYTES]
            else:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
    if total > MAX_OUTPUT_BYTES:
        marker = f"\n...[{total - MAX_OUTPUT_BYTES:,} bytes cut; redirect them to a file]...\n"
        return text.head_and_tail(bytes(head), bytes(tail), MAX_OUTPUT_BYTES, marker).rstrip("\n")
    return head.decode(errors="replace").rstrip("\n")


def _discard(pipe: IO[bytes]) -> None:
    with pipe:
        while os.read(pipe.fileno(), _READ_BYTES):
            pass


@contextmanager
def _process_group() -> Iterator[subprocess.Popen[bytes]]:
    """Yield the guard that leads a new group. If jobs are left in it afterwards, guard them too.

    A caller that kills the group waits for the leader, which shows that no job is left to guard.
    """
    leader = _guard(0)
    try:
        yield leader
    finally:
        was_killed = leader.returncode is not None
        with leader:
            leader.kill()
        if not was_killed:
            with suppress(PermissionError):  # The group is empty, as it usually is.
                _background_guards.append(_guard(leader.pid))


def _guard(group: int) -> subprocess.Popen[bytes]:
    """Start a shell that kills `group` when our end of its stdin closes. 0 makes a new group."""
    script = "read line; kill -s KILL 0"
    return subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, process_group=group)
