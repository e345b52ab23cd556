"""The Seatbelt backend, for macOS.

It has never been run on a Mac in development, so `backend: auto` uses it only after the probes of
`sandbox/probes.py` have shown that it works on this machine.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.sandbox.plan import Access, Plan, make_plan
from hermes_host.sandbox.probes import HIDE, Probe, ProbeSite, Round
from hermes_host.sandbox.process import Sandbox
from hermes_host.sandbox.spec import Confinement, Network, SandboxSpec

PLATFORM = "darwin"

PROGRAM = "/usr/bin/sandbox-exec"
_TRIAL_SECONDS = 60
_SYSCTLS = (
    *("kern.argmax", "kern.hostname", "kern.maxfilesperproc", "kern.maxproc", "kern.ngroups"),
    *("kern.osproductversion", "kern.osrelease", "kern.ostype", "kern.osvariant_status"),
    *("kern.osversion", "kern.secure_kernel", "kern.usrstack64", "kern.version", "vm.loadavg"),
    *("kern.sysv.semmni", "kern.sysv.semmns", "sysctl.proc_cputype"),
)
_SYSTEM = (
    *("/System", "/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Fonts"),
    *("/Applications/Xcode.app", "/private/var/db/dyld", "/private/var/db/timezone"),
    "/private/var/select",
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/dtracehelper")
_BASE = (
    "(version 1)",
    "(deny default)",
    "(allow process-exec process-fork)",
    "(allow signal process-info* (target same-sandbox))",
    # kern.proc* is left out, since it reveals other processes' environments.
    '(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") '
    + " ".join(f'(sysctl-name "{name}")' for name in _SYSCTLS)
    + ")",
    '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
    "(allow ipc-posix-sem ipc-posix-shm)",
    # realpath needs this for each folder above a path.
    "(allow file-read-metadata)",
    '(allow file-read* (literal "/") ' + " ".join(f'(subpath "{p}")' for p in _SYSTEM) + ")",
    '(allow file-read* file-write-data file-ioctl (subpath "/dev/fd") '
    + " ".join(f'(literal "{path}")' for path in _DEVICES)
    + ")",
    "(allow system-socket (socket-domain AF_UNIX))",
    # These two fcntl commands change a file through a descriptor that was opened for reading.
    "(deny system-fcntl (fcntl-command 80 110))",
)
_NETWORK = (
    "(allow system-socket)",
    '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))',
    '(allow network-bind network-inbound (local ip "*:*"))',
    # trustd verifies certificates. com.apple.SecurityServer is closed, as it serves the keychain.
    '(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd") '
    '(global-name "com.apple.SystemConfiguration.DNSConfiguration") '
    '(global-name "com.apple.trustd.agent") (global-name "com.apple.networkd"))',
)
_RULES = {
    Access.NONE: ("(deny file-read* file-write* {0})", "(allow file-read-metadata {0})"),
    Access.READ: ("(allow file-read* {0})", "(deny file-write* {0})"),
    Access.WRITE: ("(allow file-read* file-write* {0})",),
}


def problem(spec: SandboxSpec) -> str | None:
    """Return why Seatbelt cannot be used here, or None if it can."""
    if sys.platform != PLATFORM or not os.path.exists(PROGRAM):
        return "this system has no Seatbelt"
    return _trial() if spec.backend == "auto" else None


def confine(spec: SandboxSpec, plan: Plan) -> Sandbox:
    """Return a sandbox that enforces the plan with `sandbox-exec`."""
    gaps = []
    if spec.memory:
        gaps.append("use more memory than sandbox.memory, which macOS does not enforce")
    confinement = Confinement("seatbelt", tuple(gaps), unix_sockets=False)
    return Sandbox(confinement, {"memory": spec.memory}, _command(spec, plan))


def profile(spec: SandboxSpec, plan: Plan) -> tuple[str, dict[str, str]]:
    """Return the text of the Seatbelt profile and its parameters, without reading the disk.

    The user's paths appear only in the parameters, so they need no quoting.
    """
    numbers: dict[Path, int] = {}

    def at(kind: str, path: Path) -> str:
        return f'({kind} (param "P{numbers.setdefault(path, len(numbers))}"))'

    def rules() -> Iterator[str]:
        for path in sorted(plan.rules):  # The last rule that fits wins, so the deepest come last.
            yield from (rule.format(at("subpath", path)) for rule in _RULES[plan.rules[path]])
        yield from (f"(deny file-write* {at('subpath', path)})" for path in plan.reserved)
        # A rename would carry a protected file out from under its rule.
        pinned = {*plan.folders_to_pin(), *plan.paths(Access.WRITE), *plan.protected_links}
        yield from (f"(deny file-write-unlink {at('literal', path)})" for path in sorted(pinned))
        for path in (*plan.paths(Access.WRITE), *plan.sockets):
            yield f"(allow network-bind network-inbound network-outbound {at('subpath', path)})"
        yield from _NETWORK if spec.network == Network.OPEN else ()

    text = "\n".join([*_BASE, *rules()])
    return text, {f"P{number}": str(path) for path, number in numbers.items()}


def _command(spec: SandboxSpec, plan: Plan) -> list[str]:
    text, parameters = profile(spec, plan)
    return [PROGRAM, "-p", text, *(f"-D{name}={path}" for name, path in parameters.items()), "--"]


@cache
def _trial() -> str | None:
    """Run the probes under Seatbelt. Return why it cannot be relied on, as a clause, or None."""
    outcomes: dict[Probe, bool] = {}
    try:
        with ProbeSite() as site:
            for turn in Round:
                done = _run_round(site, turn)
                if done.returncode:
                    return f"Seatbelt does not work here ({done.stderr.strip()[-300:]})"
                outcomes |= site.outcomes(turn, done.stdout)
    except (OSError, ValueError, LaunchError, subprocess.SubprocessError) as error:
        return f"Seatbelt could not be tried ({type(error).__name__})"
    for probe, has_worked in outcomes.items():
        if has_worked != (probe.admitted_by is None):
            return f"under Seatbelt a cell {'could' if has_worked else 'could not'} {probe.what}"
    return None


def _run_round(site: ProbeSite, turn: Round) -> subprocess.CompletedProcess[str]:
    site.prepare(turn)
    (temp := site.folder / "tmp").mkdir(exist_ok=True)
    spec = SandboxSpec(
        site.workspace,
        workspace_is_writable=turn is Round.IN_A_NAMED_WORKSPACE,
        out=site.out,
        hide=HIDE,
        for_agent=True,
        config_files=(site.config,),
        hidden=((site.state, "the state folder"),),
        protected=((site.server, "files that a server runs"),),
        private=(temp,),
    )
    return subprocess.run(
        [*_command(spec, make_plan(spec)), sys.executable, "-I", "-c", site.program(turn)],
        cwd=site.workspace,
        env={"TMPDIR": str(temp), "HOME": str(temp)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_TRIAL_SECONDS,
    )
