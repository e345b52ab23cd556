"""Lets a program finish closing, although whoever started it sends SIGKILL soon after SIGTERM.

The program forks at its start. The parent, called the stand-in, takes the signals and forwards them
through a pipe. SIGKILL then ends only the stand-in, and the child has time to finish.
"""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import NoReturn

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def fork_stand_in(seconds: float) -> threading.Event:
    """Fork, and return in the child. The parent forwards signals, and exits as the child does.

    If the parent is killed, so is the child: at once, or after `seconds` if it was closing. It is
    closing once it has been signalled, or has set the returned event. Call this before any thread
    starts.
    """
    read_end, write_end = os.pipe()
    if child := os.fork():
        os.close(read_end)
        _run_stand_in(child, write_end)
    os.close(write_end)
    os.setsid()
    is_closing = threading.Event()
    threading.Thread(
        target=_receive_signals, args=(read_end, is_closing, seconds), daemon=True
    ).start()
    return is_closing


def _run_stand_in(child: int, pipe: int) -> NoReturn:
    def pass_on(number: int, _: object) -> None:
        with suppress(OSError):
            # A real signal could arrive after the child has seen the pipe close, and killed itself.
            os.write(pipe, bytes([number]))

    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler.
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _receive_signals(pipe: int, is_closing: threading.Event, seconds: float) -> None:
    while number := os.read(pipe, 1):
        is_closing.set()
        os.kill(os.getpid(), number[0])
    if is_closing.is_set():
        time.sleep(seconds)
    os.kill(os.getpid(), signal.SIGKILL)
