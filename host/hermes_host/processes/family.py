"""Signals a child together with all that it started.

Run as a script, this file is the process that `Reaper` starts. It also runs on remote machines, so
it needs only the standard library.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

_PARENT_CHECK_SECONDS = 1.0
_TERMINATE_SECONDS = 1.0
_COMMAND_SECONDS = 30.0


def descendants_groups(leader: int) -> set[int]:
    """Return the leader's process group, and any others that its descendants have made."""
    groups = {leader}
    for pid in _descendants(leader):
        with suppress(OSError):
            groups.add(os.getpgid(pid))
    return groups


def _descendants(leader: int) -> list[int]:
    try:
        import psutil  # It is imported late, so that an idle reaper stays small.
    except ImportError:  # A remote machine may not have psutil.
        return descendants_in_proc(leader)
    with suppress(psutil.Error):
        return [process.pid for process in psutil.Process(leader).children(recursive=True)]
    return []


def descendants_in_proc(leader: int) -> list[int]:
    """Find the leader's descendants by reading /proc, for where psutil is missing."""
    children: dict[int, list[int]] = {}
    with suppress(OSError):
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(pid))
    found = children.pop(leader, [])
    for descendant in found:
        found += children.pop(descendant, [])
    return found


def signal_groups(groups: set[int], number: int) -> None:
    for group in groups:
        with suppress(OSError):
            os.killpg(group, number)


def reap_after(host: int) -> None:
    """Read lines from stdin until the host is gone, and then end the children that are left.

    `+PID` adds a child and `-PID` removes it. `+KEY JSON` adds a command to run after the children
    have been ended, and `-KEY` removes it.
    """
    watched: dict[bytes, bytes] = {}
    unread = b""
    while True:
        # A fork of the host may keep the pipe open, so the parent's id is checked as well.
        if select.select([0], [], [], _PARENT_CHECK_SECONDS)[0]:
            if not (data := os.read(0, 65536)):
                break
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                key, _, command = line[1:].partition(b" ")
                if line.startswith(b"+"):
                    watched[key] = command
                else:
                    watched.pop(key, None)
        elif os.getppid() != host:
            break
    if leaders := [int(key) for key, command in watched.items() if not command]:
        groups = set().union(*map(descendants_groups, leaders))
        signal_groups(groups, signal.SIGTERM)
        time.sleep(_TERMINATE_SECONDS)
        signal_groups(groups, signal.SIGKILL)
    for command in filter(None, watched.values()):
        _run_last(command)


def _run_last(command: bytes) -> None:
    import json
    import subprocess

    argv, environment = json.loads(command)
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, timeout=_COMMAND_SECONDS)


if __name__ == "__main__":
    reap_after(int(sys.argv[1]))
