"""Signals a child together with all that it started. Also the reaper's program."""

import os
import select
import signal
import sys
import time
from contextlib import suppress

_PARENT_CHECK_SECONDS = 1.0
_TERMINATE_SECONDS = 1.0


def descendants_groups(leader: int) -> set[int]:
    """The leader's process group, and any others that its descendants have made."""
    import psutil  # Late: an idle reaper stays small.

    groups = {leader}
    with suppress(psutil.Error):
        for process in psutil.Process(leader).children(recursive=True):
            with suppress(OSError):
                groups.add(os.getpgid(process.pid))
    return groups


def signal_groups(groups: set[int], number: int) -> None:
    for group in groups:
        with suppress(OSError):
            os.killpg(group, number)


def reap_after(host: int) -> None:
    """Read `+PID` and `-PID` lines until the host is gone, then end the children that are left."""
    leaders: set[int] = set()
    unread = b""
    while True:
        # A fork of the host holds the pipe open too, so its end is not the only sign.
        if select.select([0], [], [], _PARENT_CHECK_SECONDS)[0]:
            if not (data := os.read(0, 65536)):
                break
            *lines, unread = (unread + data).split(b"\n")
            for number in map(int, lines):
                leaders = leaders | {number} if number > 0 else leaders - {-number}
        elif os.getppid() != host:
            break
    if leaders:
        groups = set().union(*map(descendants_groups, leaders))
        signal_groups(groups, signal.SIGTERM)
        time.sleep(_TERMINATE_SECONDS)
        signal_groups(groups, signal.SIGKILL)


if __name__ == "__main__":
    reap_after(int(sys.argv[1]))
