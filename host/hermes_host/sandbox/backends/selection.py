"""Chooses a backend for a spec, and collects warnings about what it will not enforce."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from hermes_host.errors import LaunchError
from hermes_host.sandbox.backends import bubblewrap, landlock, seatbelt
from hermes_host.sandbox.expiry import Expiry
from hermes_host.sandbox.paths import trace
from hermes_host.sandbox.plan import Access, Plan, make_plan
from hermes_host.sandbox.process import Sandbox
from hermes_host.sandbox.spec import Confinement, Network, SandboxSpec
from hermes_kernel.confine import SYSTEM_CALLS, UNIX_SOCKET_ABI


class Backend(Protocol):
    """What a backend's module defines. To add a backend, list its module in `BACKENDS`."""

    PLATFORM: str
    """The system that the backend is for, as `sys.platform` names it."""

    def problem(self, spec: SandboxSpec) -> str | None:
        """Return why the backend cannot be used here, as a clause, or None if it can."""

    def confine(self, spec: SandboxSpec, plan: Plan) -> Sandbox:
        """Return a sandbox that enforces the plan.

        Its confinement needs only what is particular to the backend, such as its name and its gaps.
        `prepare` fills in the rest.
        """


BACKENDS: dict[str, Backend] = {
    "bubblewrap": bubblewrap,
    "landlock": landlock,
    "seatbelt": seatbelt,
}
"""The backends, with the best first. `SandboxConfig.backend` lists these names too."""

_NO_LIST = "Only bubblewrap can enforce a list in sandbox.network, so cells have no network."
_WITHOUT_A_SANDBOX = (
    "read the home folder, the config, secrets, hidden files, the host's and servers' environment "
    "and other sessions' files",
    "change the config, the host's installed code, git's config and hooks, and files that a server "
    "runs",
    "change the workspace, git's repositories, and files that clients, editors and shells obey",
    "signal the host",
    "connect to Unix sockets outside its session",
    "open network connections",
)


def prepare(spec: SandboxSpec) -> Sandbox:
    """Return a sandbox for a spec, using the best backend that works here.

    This reads the disk. Raises LaunchError.
    """
    if not spec.workspace.is_dir():
        raise LaunchError(
            f"The workspace {spec.workspace} is not a folder. "
            "Create it, or change code_execution.workspace."
        )
    backend, problems = _first_usable(spec)
    if spec.for_identity and spec.backend == "auto" and not _keeps_sessions_apart(backend):
        raise LaunchError(_not_apart(problems, "landlock" if backend else "none"))
    passed_over = [f"A better sandbox was not used: {', and '.join(problems)}."] if problems else []
    if backend is None:
        if spec.for_agent and spec.backend != "none":
            raise LaunchError(_no_backend(problems))
        gaps = (*_WITHOUT_A_SANDBOX, *(["write files despite read_only"] if spec.read_only else []))
        if spec.memory is not None and sys.platform == "darwin":
            gaps += ("use more memory than sandbox.memory, which macOS does not enforce",)
        limits: dict[str, Any] = {"memory": spec.memory}
        is_cut_off = spec.network == Network.LISTED and _can_filter_sockets()
        if is_cut_off:
            gaps = tuple(gap for gap in gaps if "network" not in gap)
            limits |= {"network": False, "abi": 0, "sockets": []}
        advice = (*passed_over, *([_NO_LIST] if is_cut_off else []))
        return Sandbox(Confinement("none", gaps, advice, not is_cut_off, spec.memory), limits)

    plan = make_plan(spec)
    sandbox = backend.confine(spec, plan)
    cwd = spec.allowed_folder(spec.dir or ".", "dir")
    own = sandbox.confinement
    gaps = tuple(dict.fromkeys([*plan.gaps, *own.gaps]))
    confinement = replace(
        own,
        gaps=gaps,
        advice=(*own.advice, *(passed_over if gaps or own.advice else []), *_advice(spec, own)),
        network=spec.network == Network.OPEN,
        memory=spec.memory,
        can_read=plan.allows(Access.READ, cwd),
        can_write=plan.allows(Access.WRITE, cwd),
        kept_as=plan.kept_as(cwd),
        is_in_a_fixed_folder=lambda path: (cwd / path).parent in own.fixed_folders,
        hide=spec.hide,
        changed_path=Expiry(spec, plan, own.fixed_folders).changed_path,
    )
    return replace(sandbox, confinement=confinement, plan=plan)


def working_folder(spec: SandboxSpec, confinement: Confinement) -> Path:
    """Return the folder in which cells start. Raises LaunchError if they may not read it."""
    if spec.dir is None:
        return spec.workspace
    folder = spec.allowed_folder(spec.dir, "dir")
    if not confinement.can_read(folder):
        raise LaunchError(f"dir: the sandbox hides {spec.dir!r}. Name another folder.")
    return folder


def config_in_reach(spec: SandboxSpec) -> list[Path]:
    """Return the config's files that lie in a folder that sandboxed cells can write."""
    writable = spec.writable()
    found = [path for path in spec.config_files if trace(path).crosses(writable)]
    if not found or spec.backend == "none":
        return []  # With no sandbox every file is in reach, and the user is told so.
    if sys.platform == "linux" or spec.backend != "auto" or _first_usable(spec)[0] is not None:
        return found
    return []


def _first_usable(spec: SandboxSpec) -> tuple[Backend | None, list[str]]:
    """Return the best backend that works, and why each better one does not.

    Raises LaunchError if the spec names a backend that does not work.
    """
    problems: list[str] = []
    for name, backend in BACKENDS.items():
        if spec.backend != name and (spec.backend != "auto" or sys.platform != backend.PLATFORM):
            continue
        if (problem := backend.problem(spec)) is None:
            return backend, problems
        if spec.backend == name:
            raise LaunchError(
                f"code_execution.sandbox.backend is {name}, but {problem}. "
                "Mend that, or choose another backend."
            )
        problems.append(problem)
    return None, problems


def _keeps_sessions_apart(backend: Backend | None) -> bool:
    # An older Landlock lets a cell connect to other sessions' sockets, and signal their kernels.
    is_old_landlock = backend is landlock and landlock.abi_version() < UNIX_SOCKET_ABI
    return backend is not None and not is_old_landlock


def _not_apart(problems: list[str], best: str) -> str:
    cure = "Install bubblewrap (apt install bubblewrap). " if sys.platform == "linux" else ""
    return (
        "A session with an identity is refused, because no sandbox here keeps users apart: "
        f"{', and '.join(problems) or 'this system has none'}. {cure}"
        f"If the users may reach each other, set code_execution.sandbox.backend: {best}."
    )


def _no_backend(problems: list[str]) -> str:
    cure = (
        "Install bubblewrap (apt install bubblewrap), or set" if sys.platform == "linux" else "Set"
    )
    return (
        f"An agent's cells are refused, because no sandbox works here: "
        f"{', and '.join(problems) or 'this system has none'}. "
        f"{cure} code_execution.sandbox.backend: none to run them with all your rights."
    )


def _can_filter_sockets() -> bool:
    return sys.platform == "linux" and os.uname().machine in SYSTEM_CALLS


def _advice(spec: SandboxSpec, confinement: Confinement) -> list[str]:
    advice = [
        f"{path} lies in a folder that cells can write, where no sandbox fully protects "
        "it. Until the host restarts, edits to it can only narrow access. Move it out."
        for path in config_in_reach(spec)[:1]
    ]
    if spec.network == Network.OPEN:
        advice.append(
            "sandbox.network is on, so a cell can reach local HTTP servers around the gate."
        )
    if spec.network == Network.LISTED and not confinement.has_proxy:
        advice.append(_NO_LIST)
    return advice
