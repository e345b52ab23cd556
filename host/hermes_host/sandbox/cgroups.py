"""Limits on all of a kernel's processes together, where the host has been given a cgroup (v2)."""

import os
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

MAX_PROCESSES = 8192
"""The most processes and threads that one kernel may have."""
SHARE_OF_MEMORY = 0.9
"""The share of the available memory that all kernels together may use."""
HOW_TO_GET_ONE = "start the host under `systemd-run --user --scope -p Delegate=yes`"

_ROOT, _OWN = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_HOST, _KERNELS = "hermes-host", "hermes-kernels"
_CONTROLLERS = "+memory +pids"
_UNUSED_SECONDS = 60
# The shell joins the cgroup before the command can fork. If that fails, the command still runs.
_JOIN = 'echo $$ 2>/dev/null >"$0"; exec "$@"'


def delegated() -> Path | None:
    """Return the cgroup that systemd has delegated to us, if it can limit memory and processes."""
    with suppress(OSError, IndexError, AttributeError):
        own = _ROOT / _OWN.read_text().split("0::/")[1].strip()
        own = own.parent if own.name == _HOST else own
        is_marked = {"user.delegate", "trusted.delegate"} & {*os.listxattr(own)}
        has_both = {"memory", "pids"} <= {*(own / "cgroup.controllers").read_text().split()}
        if is_marked and has_both and os.access(own, os.W_OK):
            return own
    return None


def entry(memory: int | None) -> list[str]:
    """Return the arguments that start a command in a new cgroup, or [] if that is impossible."""
    if (kernels := _arranged()) is not None:
        with suppress(OSError):
            _remove_unused(kernels)
            group = Path(tempfile.mkdtemp(prefix="k-", dir=kernels))
            (group / "pids.max").write_text(str(MAX_PROCESSES))
            (group / "memory.max").write_text(str(memory or "max"))
            # `memory.max` alone would send the excess to swap. Linux has this file only if it
            # keeps account of swap.
            with suppress(OSError):
                (group / "memory.swap.max").write_text("0" if memory else "max")
            return ["/bin/sh", "-c", _JOIN, str(group / "cgroup.procs")]
    return []


@cache
def _arranged() -> Path | None:
    """Set up the delegated cgroup, and return its child that holds the kernels.

    A cgroup whose children have limits may hold no process itself, so the host's processes first
    move into a child of their own.
    """
    if (own := delegated()) is not None:
        with suppress(OSError, ValueError):
            for name in (_HOST, _KERNELS):
                (own / name).mkdir(exist_ok=True)
            for pid in (own / "cgroup.procs").read_text().split():
                with suppress(ProcessLookupError):
                    (own / _HOST / "cgroup.procs").write_text(pid)
            for group in (own, own / _KERNELS):
                (group / "cgroup.subtree_control").write_text(_CONTROLLERS)
            total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            total = min(total, int((own / "memory.max").read_text().replace("max", str(total))))
            (own / _KERNELS / "memory.max").write_text(str(int(total * SHARE_OF_MEMORY)))
            return own / _KERNELS
    return None


def _remove_unused(kernels: Path) -> None:
    for group in kernels.glob("k-*"):
        with suppress(OSError):  # A cgroup that still has processes cannot be removed.
            if time.time() - group.stat().st_ctime > _UNUSED_SECONDS:
                group.rmdir()
