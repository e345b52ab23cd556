"""The Landlock backend: rules that the process puts on itself.

A rule opens a folder with all that is in it, and none can take access away. So a protected file
inside an open folder needs one of two other means:

- Where the system allows user namespaces, the process first covers the file with a mount.
- Elsewhere, the folders above the file are opened entry by entry. These are "fixed folders": a
  cell can add nothing to them, and can read a new entry only in its next sandbox.

When a person writes the cells, a protected file does not make the workspace a fixed folder. The
file stays writable instead, and a warning names that gap.
"""

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hermes_host.sandbox import protected
from hermes_host.sandbox.hiding import HIDDEN_FILES
from hermes_host.sandbox.paths import inside
from hermes_host.sandbox.plan import Access, Plan
from hermes_host.sandbox.process import CONFINE, Sandbox, loader_variables
from hermes_host.sandbox.spec import Confinement, Network, SandboxSpec
from hermes_kernel.confine import (
    SCOPE_ABI,
    SYSTEM_CALLS,
    TRUNCATE_ABI,
    UNIX_SOCKET_ABI,
    encode_settings,
    landlock_abi,
)

PLATFORM = "linux"

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_TRIAL_SECONDS = 20


def abi_version() -> int:
    """Return the version of Landlock, or 0 if this system has none."""
    return landlock_abi()


def problem(spec: SandboxSpec) -> str | None:
    """Return why Landlock cannot be used here, or None if it can."""
    return None if abi_version() else "this system has no Landlock"


@cache
def can_mount() -> bool:
    """Whether a process can make its own mounts.

    Containers and hardened systems often forbid the namespaces that this needs.
    """
    trial = {"memory": None, "mounts": {"/": "read", os.path.dirname(CONFINE[-1]): "read"}}
    try:
        subprocess.run(
            [*CONFINE, sys.executable, "-I", "-S", "-c", ""],
            input=encode_settings(loader_variables(), trial, "/"),
            env=loader_variables(),
            capture_output=True,
            timeout=_TRIAL_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def confine(spec: SandboxSpec, plan: Plan) -> Sandbox:
    """Return a sandbox that enforces the plan with Landlock, and with mounts where possible."""
    abi, exceptions = abi_version(), plan.exceptions()
    # Landlock lets a cell change the mode of any file, and a read-only mount does not.
    protects_modes = (spec.for_agent or spec.read_only) and can_mount()
    is_mounted = protects_modes or (bool(exceptions) and can_mount())
    unprotected = [
        path
        for path in exceptions
        if not (is_mounted or spec.for_agent or plan.protected[path] == HIDDEN_FILES)
        and inside(path, plan.paths(Access.WRITE))
    ]
    left_out = [] if is_mounted else [path for path in exceptions if path not in unprotected]
    above = {folder for path in left_out for folder in path.parents}
    fixed = tuple(sorted(folder for folder in above if plan.access(folder) > Access.NONE))
    confinement = Confinement(
        "landlock",
        (
            *_gaps(spec, plan, unprotected, abi),
            *_gap_of_modes(protects_modes, spec),
            *plan.gaps_of_mounts(),
        ),
        tuple(_advice(plan, fixed)),
        unix_sockets=abi < UNIX_SOCKET_ABI,
        fixed_folders=fixed,
    )
    mounts = _mounts(plan, exceptions, protects_modes=protects_modes) if is_mounted else {}
    rules = {"files": _file_rules(plan, left_out), "mounts": mounts}
    return Sandbox(confinement, limits(spec, plan) | rules)


def limits(spec: SandboxSpec, plan: Plan) -> dict[str, Any]:
    """Return the limits other than on files that `hermes_kernel.confine` enforces.

    The bubblewrap backend uses them too.
    """
    return {
        "memory": spec.memory,
        "network": spec.network == Network.OPEN,
        "abi": abi_version(),
        "sockets": list(map(str, plan.sockets)),
    }


def _mounts(plan: Plan, exceptions: list[Path], *, protects_modes: bool) -> dict[str, str]:
    """Return the access that a mount gives each path, with each folder before its contents."""
    rules = {}
    if protects_modes:
        writable = [*plan.paths(Access.WRITE), *filter(Path.is_dir, [_shared_memory()])]
        rules = {Path("/"): Access.READ} | dict.fromkeys(writable, Access.WRITE)
    rules |= {path: access for path, access in plan.rules.items() if inside(path, exceptions)}
    for folder, access in plan.folders_to_pin().items():
        # A folder can be renamed only if its parent is writable.
        if plan.access(folder.parent) == Access.WRITE:
            rules[folder] = access
    return {str(path): rules[path].name.lower() for path in sorted(rules)}


def _file_rules(plan: Plan, left_out: list[Path]) -> dict[str, Any]:
    """Return lists of paths, keyed by the right that `hermes_kernel.confine` gives below them."""
    hidden = [p for p in plan.paths(Access.NONE) if p not in plan.protected or p in left_out]
    readable, writable = [*plan.paths(Access.READ), Path("/proc")], plan.paths(Access.WRITE)
    return {
        "read": [str(part) for path in readable for part in _around(path, hidden)],
        "list": list(map(str, (*readable, *writable))),
        "write": [str(part) for path in writable for part in _around(path, left_out)],
        "devices": _DEVICES,
        # `multiprocessing` keeps its semaphores here. A cell cannot list the folder, so it cannot
        # find the names of other programs' files.
        "shared_memory": [str(_shared_memory())],
    }


def _shared_memory() -> Path:
    return Path(os.path.realpath("/dev/shm"))


def _around(path: Path, holes: list[Path]) -> Iterator[Path]:
    """Yield the paths that together cover all of `path` except the holes."""
    beneath = [hole for hole in holes if hole.is_relative_to(path)]
    if not beneath:
        yield path
    elif path not in beneath:
        with suppress(OSError):
            for child in path.iterdir():
                if not child.is_symlink():
                    yield from _around(child, beneath)


def _advice(plan: Plan, fixed: tuple[Path, ...]) -> Iterator[str]:
    for folder in [folder for folder in fixed if plan.access(folder) == Access.WRITE][:1]:
        yield (
            f"Without user namespaces, Landlock can guard files in {folder} only by keeping cells "
            "from adding or removing entries there. Save files in OUT or in a subfolder, or use "
            "write_file."
        )


def _gap_of_modes(protects_modes: bool, spec: SandboxSpec) -> list[str]:
    is_worth_saying = spec.for_agent or os.geteuid() == 0
    return (
        ["change the permissions of your files"] if is_worth_saying and not protects_modes else []
    )


def _gaps(spec: SandboxSpec, plan: Plan, unprotected: list[Path], abi: int) -> Iterator[str]:
    """Yield what a cell can do although the plan forbids it."""
    examples = {plan.protected[path]: path for path in reversed(unprotected)}
    if protected.REPOSITORIES in examples:  # Their config and hooks have no rule of their own.
        examples.setdefault(protected.GITS_CONFIG_AND_HOOKS, examples[protected.REPOSITORIES])
    for what, path in sorted(examples.items()):
        verbs = "read and change" if plan.rules[path] == Access.NONE else "change"
        yield f"{verbs} {what} ({path})"
    if abi < TRUNCATE_ABI:
        yield "empty any of your files, the config and the host's installed code included"
    if abi < SCOPE_ABI:
        yield "signal the host"
    if abi < UNIX_SOCKET_ABI:
        yield "connect to Unix sockets outside its session"
    if spec.network != Network.OPEN and platform.machine() not in SYSTEM_CALLS:
        yield "open network connections"
    if spec.has_secret_arguments:
        yield "read the secrets on servers' command lines (pass them in env instead)"
