"""Runs a background service's command, and lasts as long as any of its processes.

Run as `python -I -S supervise.py COMMAND`, as the leader of a process group. When stdin closes, the
group gets SIGTERM. The host cannot send that signal itself: it would reach the sandbox, and when
the sandbox ends, everything inside is killed at once.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress

_SET_CHILD_SUBREAPER = 36
_SECONDS_AFTER_A_CRASH = 2

_is_stopping = threading.Event()


def main(command: str) -> int:
    """Run the command, wait for all of its processes, and return the shell's exit status."""
    if sys.platform == "linux":  # As a subreaper, we adopt any process that detaches itself.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signal.signal(signal.SIGTERM, lambda *_: _terminate())
    shell = os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", command],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )
    threading.Thread(target=_await_the_end_of_stdin, daemon=True).start()
    code = 0
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid != shell:
                continue
            code = os.waitstatus_to_exitcode(status)
            if code:
                code = code if code > 0 else 128 - code
                _end_after_a_crash(code)
    return code


def _await_the_end_of_stdin() -> None:
    os.read(0, 1)
    _terminate()


def _terminate() -> None:
    if not _is_stopping.is_set():
        _is_stopping.set()
        os.killpg(0, signal.SIGTERM)


def _end_after_a_crash(code: int) -> None:
    """Exit soon, so that leftover workers do not make the service look alive.

    The host kills those that ignore SIGTERM.
    """
    if not _is_stopping.is_set():
        _terminate()
        signal.signal(signal.SIGALRM, lambda *_: os._exit(code))
        signal.alarm(_SECONDS_AFTER_A_CRASH)


if __name__ == "__main__":
    os._exit(main(sys.argv[1]))
