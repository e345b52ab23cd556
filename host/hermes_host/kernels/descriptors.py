"""Keeps some file descriptors free, by refusing to start a kernel that would use them up.

libzmq aborts the whole process if it has no descriptor for a connection that it accepts on a Unix
socket. Sessions are what takes most of a host's descriptors, so they are refused before that.
"""

import os
import resource
from weakref import WeakSet

from hermes_host.errors import LaunchError

_FOR_CALLS = 160
"""A cell's concurrent calls may open 128 connections, and the host opens files meanwhile."""
_FOR_A_START = 8
"""A kernel takes this many more after its sockets are bound, for its pipes and connections."""

_starting: WeakSet[object] = WeakSet()


def reserve(kernel: object) -> None:
    """Count this kernel's descriptors as taken until `release`. Raises LaunchError."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return
    try:
        free = limit - len(os.listdir("/dev/fd"))
    except FileNotFoundError:  # /proc is not mounted, so they cannot be counted.
        return
    except OSError:
        free = 0
    if free < min(_FOR_CALLS, limit // 4) + _FOR_A_START * (len(_starting) + 1):
        raise LaunchError(
            f"The kernel could not be started, because the host is near its limit of {limit:,} "
            "open files. Close some sessions, or raise the limit with `ulimit -n`."
        )
    _starting.add(kernel)


def release(kernel: object) -> None:
    """Call this once the kernel has opened its descriptors, or never will."""
    _starting.discard(kernel)
