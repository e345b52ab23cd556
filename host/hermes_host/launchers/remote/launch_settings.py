"""The settings that the host sends to a remote machine, and the report that comes back."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from hermes_host.config.secrets.variables import parse_env_file
from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext, LaunchRequest
from hermes_host.launchers.environment import configured_variables
from hermes_host.launchers.remote.route import INTERPRETER_VARIABLES
from hermes_host.launchers.sandbox_spec import spec_for
from hermes_host.sandbox import system
from hermes_host.sandbox.backends.selection import BACKENDS
from hermes_host.sandbox.plan import Access, Plan
from hermes_host.sandbox.spec import Confinement, Network, passed_on
from hermes_kernel.relay.frames import BEATS

_NAMES_OF_HOST_PATHS = ("PATH", "HOME", "TMPDIR", "PWD", "LD_LIBRARY_PATH", "LD_PRELOAD")

_Sentence = Annotated[str, Field(max_length=4096)]
_Sentences = Annotated[tuple[_Sentence, ...], Field(max_length=64)]


class Report(BaseModel):
    """The relay's description of its sandbox. It is checked, since the relay is not trusted."""

    backend: Annotated[str, Field(pattern=f"^({'|'.join(BACKENDS)}|none)$")]
    gaps: _Sentences
    advice: _Sentences
    network: bool
    unix_sockets: bool
    workspace: _Sentence
    is_temporary: bool
    scratch: _Sentence
    env_files: list[str]
    rules: dict[Path, Access] = {}
    links: dict[Path, _Sentence] = {}
    kept: dict[Path, _Sentence] = {}
    """The description of each protected path, as in `Plan.protected`."""


def session_name(scratch: Path) -> str:
    """Return a name that all kernels of a session share, and no other session of any host has."""
    return hashlib.sha256(os.fsencode(f"{os.uname().nodename}:{scratch}")).hexdigest()[:16]


def for_the_relay(
    context: LaunchContext, scratch: Path, closed_sessions: list[str]
) -> dict[str, Any]:
    """Return the settings that start the relay.

    They hold paths, but no secret. This reads the disk. Raises LaunchError.
    """
    if context.options.metadata is not None:
        raise LaunchError(
            "The script names dependencies (PEP 723), which only the local launcher installs. "
            "Install them in the remote interpreter, and remove the script's header."
        )
    settings, spec = context.config.code_execution, spec_for(context)
    # The remote machine may be this one, or share a disk with it, so the host's installed code is
    # protected there too.
    installed = ((path, system.INSTALLED_CODE) for path in system.installation())
    spec = replace(spec, protected=(*spec.protected, *installed), imported_from=())
    if spec.network == Network.LISTED:  # The proxy runs only on the host.
        spec = replace(spec, network=Network.OFF)
    return {
        "session": session_name(scratch),
        "closed_sessions": closed_sessions,
        "scratch": None,
        "inner_mounts": [],
        "beat_seconds": settings.launcher.heartbeat_timeout / BEATS,
        "workspace": settings.launcher.workspace,
        "starts_in_workspace": True,
        "python": context.options.python,
        "workspace_env": context.options.workspace_env,
        "sandbox": spec.to_json(),
        "inherit": settings.env_passthrough,
    }


def for_the_kernel(request: LaunchRequest, report: Report) -> dict[str, Any]:
    """Return the settings that start the kernel, including its key and its variables.

    This reads the disk. Raises LaunchError.
    """
    context = request.context
    environment: dict[str, str] = {}
    settings = context.config.code_execution
    try:
        for content in report.env_files:
            environment |= parse_env_file(content.encode("latin-1"))
    except ValueError as error:
        raise LaunchError(f"A .env in {report.workspace} cannot be read: {error}") from None
    environment |= {
        name: value
        for name, value in passed_on(settings.env_passthrough).items()
        if not (name in _NAMES_OF_HOST_PATHS or INTERPRETER_VARIABLES.fullmatch(name))
    }
    return {
        "channels": list(request.endpoints),
        "environment": environment | configured_variables(context, lambda _: False),
        "settings": {**request.options, "key": request.key},
    }


def confinement_of(report: Report, context: LaunchContext, name: str) -> Confinement:
    """Turn a relay's report into a `Confinement`. `name` is what warnings call the machine."""
    advice = report.advice
    if report.is_temporary and context.config.identity is not None:
        advice += (f"Cells run in a temporary folder on {name}, which ends with the session.",)
    elif report.is_temporary:
        advice += (
            f"Cells run in a temporary folder on {name}. "
            "Set code_execution.launcher.workspace to keep their files.",
        )
    settings, gaps = context.config.code_execution, report.gaps
    memory = settings.sandbox.memory
    if isinstance(settings.sandbox.network, tuple) and settings.sandbox.network:
        advice += ("A list in sandbox.network needs the local launcher, so no host is opened.",)
    if report.backend == "none":
        gaps = (f"do whatever its user can on {name}, even to files shared with the host",)
    if settings.launcher.type == "ray" and (report.network or report.unix_sockets):
        gaps += ("run code through Ray on every node, the host's machine included",)
    if report.backend == "none":
        return Confinement("none", gaps, advice, memory=memory)
    plan, cwd = Plan(report.rules, report.links, protected=report.kept), Path(report.workspace)
    can_read, can_write = plan.allows(Access.READ, cwd), plan.allows(Access.WRITE, cwd)
    return Confinement(
        report.backend,
        gaps,
        advice,
        report.network,
        memory,
        can_read,
        can_write,
        report.unix_sockets,
        plan.kept_as(cwd),
        hide=settings.sandbox.hide,
    )
