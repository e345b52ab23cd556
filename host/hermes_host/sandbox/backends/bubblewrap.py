"""The bubblewrap backend: new namespaces, in which only the plan's paths exist."""

import os
import shutil
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from hermes_host.sandbox.backends import landlock
from hermes_host.sandbox.paths import inside, trace
from hermes_host.sandbox.plan import Access, Plan
from hermes_host.sandbox.process import Sandbox
from hermes_host.sandbox.spec import Confinement, Network, SandboxSpec
from hermes_kernel.confine import SCOPE_ABI, UNIX_SOCKET_ABI

PLATFORM = "linux"

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
_TMP, _SHARED = Path("/tmp"), Path("/dev/shm")
_FRESH = {Path("/proc"): "--proc", Path("/dev"): "--dev", _SHARED: "--tmpfs", _TMP: "--tmpfs"}
_NAMES_OF_SOCKETS = ("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR")
_PROBE_SECONDS = 20
_SIGNS_OF_APPARMOR = ("setting up uid map: Permission denied", "Failed RTM_NEWADDR")


def problem(spec: SandboxSpec) -> str | None:
    """Return why bubblewrap cannot be used here, or None if it can."""
    if (program := find_program(spec.ever_writable())) is None:
        return "bwrap is not installed"
    found = problem_with(program)
    if found and any(sign in found for sign in _SIGNS_OF_APPARMOR):
        found += (
            f"; if AppArmor is the cause, as on Ubuntu 24.04, put `abi <abi/4.0>, profile bwrap "
            f"{program} flags=(unconfined) {{ userns, }}` in /etc/apparmor.d/bwrap and run `sudo "
            "systemctl reload apparmor`; or, for all programs, run `sudo sysctl "
            "kernel.apparmor_restrict_unprivileged_userns=0`"
        )
    return found and f"bwrap does not work here ({found})"


def confine(spec: SandboxSpec, plan: Plan) -> Sandbox:
    """Return a sandbox that enforces the plan with mounts."""
    program, network = str(find_program(spec.ever_writable())), spec.network == Network.OPEN
    socket_gaps = tuple(_socket_gaps(plan, landlock.abi_version(), network=network))
    has_proxy = spec.network == Network.LISTED
    tmp = spec.tmp if plan.access(_TMP) == Access.NONE else None
    return Sandbox(
        Confinement(
            "bubblewrap",
            (*plan.gaps_of_mounts(), *socket_gaps),
            unix_sockets=bool(socket_gaps),
            has_proxy=has_proxy,
            has_own_tmp=bool(tmp),
        ),
        # With a proxy, a cell may open sockets, since they reach only the sandbox's own loopback.
        landlock.limits(spec, plan) | {"network": network or has_proxy},
        _command(program, plan, spec, tmp),
    )


def find_program(writable: Sequence[Path]) -> str | None:
    """Find `bwrap` on the PATH, skipping any that a cell could have put there."""
    for folder in os.get_exec_path():
        program = shutil.which("bwrap", path=folder or ".")
        if program is not None and not trace(program).crosses(writable):
            return os.path.abspath(program)
    return None


@cache
def problem_with(program: str) -> str | None:
    """Try `bwrap` once, and return its error if it fails.

    Containers and hardened systems often forbid the namespaces that it needs.
    """
    root = os.open("/", os.O_RDONLY)
    mounts = ["--ro-bind-fd", str(root), "/", "--proc", "/proc", "--dev", "/dev"]
    try:
        trial = subprocess.run(
            [program, *_ISOLATION, *mounts, program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            env={},
            pass_fds=[root],
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    finally:
        os.close(root)
    if trial.returncode == 0:
        return None
    return trial.stderr.decode(errors="replace").strip() or f"it exited with {trial.returncode}"


def _command(program: str, plan: Plan, spec: SandboxSpec, tmp: Path | None) -> list[str | Path]:
    """Return the arguments to put before a command, in the form of `Sandbox.prefix`."""
    rules, is_open = plan.folders_to_pin() | plan.rules, spec.network == Network.OPEN
    words: list[str | Path] = [program, *_ISOLATION, *(["--share-net"] if is_open else [])]
    masks = [] if Path("/") in rules else ["--remount-ro", "/"]
    links = {
        link: target
        for link, target in plan.links.items()
        if plan.access(link) == Access.NONE and not inside(link, [Path("/proc"), Path("/dev")])
    }
    covered = _clear_mount_points(tmp, rules, links) if tmp else set()
    # Sorting puts a folder before its contents, so each mount lies over those above it.
    for path in sorted(rules.keys() | _FRESH.keys() | covered):
        name = str(path)
        if path == _TMP and tmp:
            words += ["--bind-fd", tmp, name]
        elif path in _FRESH and (path not in rules or name == "/proc"):
            can_size = _FRESH[path] == "--tmpfs" and spec.memory and _can_size(program)
            words += [*(["--size", str(spec.memory)] if can_size else []), _FRESH[path], name]
            masks += ["--remount-ro", name] if name == "/dev" else []
        elif rules.get(path, Access.NONE) != Access.NONE:
            words += _bind(path, rules[path])
        elif path in covered or path.is_dir():
            words += ["--tmpfs", name]
            masks += ["--remount-ro", name]
        else:
            # This is unreadable, since the mount allows no devices.
            words += ["--ro-bind", os.devnull, name]
    for link, target in links.items():
        words += ["--symlink", target, str(link)]
    return [*words, *masks, "--"]


def _clear_mount_points(tmp: Path, rules: Collection[Path], links: Collection[Path]) -> set[Path]:
    """Remove what blocks a mount in the session's /tmp, and return the folders there to cover.

    Covering them ensures that no mount is made inside something that an earlier cell has left.
    """
    tops = {Path(*path.parts[:3]) for path in (*rules, *links) if _TMP in path.parents}
    for top in tops:
        with suppress(OSError):
            left = tmp / top.name
            if left.is_symlink() or (top.is_dir() and not left.is_dir()):
                left.unlink()
    return tops - {*rules, *links}


@cache
def _can_size(program: str) -> bool:
    return b"--size" in subprocess.run([program, "--help"], capture_output=True, env={}).stdout


def _bind(path: Path, access: Access) -> list[str | Path]:
    """Return the arguments that mount a path.

    It is passed as a descriptor, since a running cell could turn the path into a link before it is
    mounted.
    """
    if access == Access.WRITE and path.is_relative_to("/dev") and not inside(path, [_SHARED]):
        return ["--dev-bind", str(path), str(path)]
    return ["--ro-bind-fd" if access == Access.READ else "--bind-fd", path, str(path)]


def _socket_gaps(plan: Plan, abi: int, *, network: bool) -> Iterator[str]:
    """Yield the gaps for Unix sockets.

    Namespaces hide a socket only by hiding its folder or, for an abstract socket, the network.
    """
    if network and abi < SCOPE_ABI:
        yield "connect to abstract Unix sockets outside its session"
    if abi < UNIX_SOCKET_ABI:
        usual = ["/run", "/tmp", *filter(None, map(os.environ.get, _NAMES_OF_SOCKETS))]
        if seen := [path for path in usual if plan.access(trace(path).real) > Access.NONE]:
            yield f"connect to Unix sockets outside its session, since it can see {seen[0]}"
