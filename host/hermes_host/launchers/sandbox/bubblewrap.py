"""The bubblewrap backend: new namespaces, in which only the plan's paths exist."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from hermes_host.launchers.sandbox.paths import inside, trace
from hermes_host.launchers.sandbox.plan import Access, Plan

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
_FRESH = {Path("/proc"): "--proc", Path("/dev"): "--dev", Path("/tmp"): "--tmpfs"}
_PROBE_SECONDS = 20


def find_program(writable: Sequence[Path]) -> str | None:
    """Never one that a cell could have put on the PATH."""
    for folder in os.get_exec_path():
        program = shutil.which("bwrap", path=folder or ".")
        if program is not None and not trace(program).crosses(writable):
            return os.path.abspath(program)
    return None


@cache
def problem_with(program: str) -> str | None:
    """Containers and hardened systems often forbid the namespaces that it needs."""
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    command = [program, *_ISOLATION, *mounts, program, "--version"]
    try:
        trial = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS, env={}
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if trial.returncode == 0:
        return None
    return trial.stderr.decode(errors="replace").strip() or f"it exited with {trial.returncode}"


def command(program: str, plan: Plan, *, network: bool) -> list[str]:
    """The words to put before a command."""
    rules = dict.fromkeys(_ancestors_to_pin(plan), Access.WRITE) | plan.rules
    words = [program, *_ISOLATION, *(["--share-net"] if network else [])]
    masks = [] if Path("/") in rules else ["--remount-ro", "/"]
    # In order of depth, so that each mount lies over those of the folders above it.
    for path in sorted(rules.keys() | _FRESH.keys()):
        name = str(path)
        if path in _FRESH and (path not in rules or name == "/proc"):
            words += [_FRESH[path], name]
        elif rules[path] != Access.NONE:
            words += [_bind_option(path, rules[path]), name, name]
        elif path.is_dir():
            words += ["--tmpfs", name]
            masks += ["--remount-ro", name]
        else:
            words += ["--ro-bind", os.devnull, name]  # Unreadable, as devices are off there.
    for link, target in plan.links.items():
        if plan.access(link) == Access.NONE and not inside(link, [Path("/proc"), Path("/dev")]):
            words += ["--symlink", target, str(link)]
    return [*words, *masks, "--"]


def _ancestors_to_pin(plan: Plan) -> Iterator[Path]:
    """A mount point cannot be renamed. Any other folder could be, taking a guarded file with it."""
    for path in plan.guarded:
        yield from (folder for folder in path.parents if plan.access(folder) == Access.WRITE)


def _bind_option(path: Path, access: Access) -> str:
    if access == Access.READ:
        return "--ro-bind"
    return "--dev-bind" if path.is_relative_to("/dev") else "--bind"
