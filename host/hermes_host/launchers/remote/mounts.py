"""Turns the plan of a local sandbox into the mounts of a container."""

import csv
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from hermes_host.config.launcher_config import Mount
from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.sandbox_spec import spec_for
from hermes_host.sandbox.expiry import Expiry
from hermes_host.sandbox.paths import trace
from hermes_host.sandbox.plan import Access, Plan, make_plan
from hermes_host.sandbox.spec import Confinement, SandboxSpec
from hermes_host.sandbox.workspace import usual_out

WORKSPACE = PurePosixPath("/workspace")
SCRATCH = PurePosixPath("/hermes-session")


@dataclass(frozen=True)
class Layout:
    """A container's mounts, as arguments for its runtime, and what they enforce."""

    arguments: list[str]
    confinement: Confinement
    inner_mounts: list[tuple[str, str, str]]
    """The mounts whose source lies inside another mount's source, for the relay to check.

    Each is (its target, the other's target, the relative path between the two sources).
    """


def lay_out(context: LaunchContext, scratch: Path, *, network: bool) -> Layout:
    """Work out a container's mounts. This reads the disk. Raises LaunchError."""
    spec = spec_for(context)
    wanted = _wanted(context, spec)
    read = (*spec.read, *(mount.source for mount in wanted[1:] if not mount.writable))
    write = (*spec.write, *(mount.source for mount in wanted[1:] if mount.writable))
    spec = replace(spec, read=read, write=write)
    plan = make_plan(spec)
    expiry = Expiry(spec, plan)
    own, empty = scratch / "container", scratch / "empty"
    for folder in (own, empty):
        folder.mkdir(exist_ok=True)

    mounts = {SCRATCH: Mount(own, SCRATCH, True)}
    access: dict[Path, Access] = {Path("/"): Access.WRITE}
    for mount in sorted(wanted, key=lambda mount: mount.target):
        source = trace(mount.source).real
        for path, rule in _rules_within(plan, source).items():
            target = mount.target / path.relative_to(source)
            is_writable = rule == Access.WRITE and mount.writable
            is_writable |= rule == plan.rules.get(path) == Access.WRITE and path != source
            if rule == Access.NONE:
                path = empty if path.is_dir() else Path(os.devnull)
            mounts[target] = Mount(path, target, is_writable)
            access[Path(target)] = Access.WRITE if is_writable else min(rule, Access.READ)

    labels = plan.read_only_workspace | plan.protected
    workspace = trace(context.workspace).real
    inside = Plan(rules=access)
    inside.protected = {
        Path(WORKSPACE / path.relative_to(workspace)): what
        for path, what in labels.items()
        if path.is_relative_to(workspace)
    }

    confinement = Confinement(
        "container",
        (*plan.gaps, *plan.gaps_of_mounts()),
        advice=tuple(_advice(context, plan, network=network)),
        network=network,
        memory=context.config.code_execution.sandbox.memory,
        can_read=inside.allows(Access.READ, Path(WORKSPACE)),
        can_write=inside.allows(Access.WRITE, Path(WORKSPACE)),
        kept_as=inside.kept_as(Path(WORKSPACE)),
        hide=spec.hide,
        changed_path=expiry.changed_path,
    )
    arguments = [word for _, mount in sorted(mounts.items()) for word in _arguments(mount)]
    return Layout(arguments, confinement, list(_inner_mounts(sorted(mounts.values()))))


def _inner_mounts(mounts: list[Mount]) -> Iterator[tuple[str, str, str]]:
    """Yield `Layout.inner_mounts`.

    A running cell could swap the source of such a mount for a link before the runtime has mounted
    it.
    """
    for mount in mounts:
        outer = next((other for other in mounts if other.source in mount.source.parents), None)
        if outer and outer.source.stat().st_dev == mount.source.lstat().st_dev:
            yield str(mount.target), str(outer.target), str(mount.source.relative_to(outer.source))


def _wanted(context: LaunchContext, spec: SandboxSpec) -> list[Mount]:
    """Return the mounts that the config asks for, with the workspace first."""
    settings = context.config.code_execution
    is_writable = trace(context.workspace).crosses(spec.writable())
    mounts = [Mount(context.workspace, WORKSPACE, is_writable)]
    mounts += [m._replace(source=context.workspace / m.source) for m in settings.launcher.mounts]
    for mount in mounts:
        if not mount.source.exists():
            key = "workspace" if mount is mounts[0] else "launcher.mounts"
            raise LaunchError(
                f"{mount.source} does not exist. Create it, or change code_execution.{key}."
            )
    for paths, writable in ((settings.sandbox.read, False), (settings.sandbox.write, True)):
        for path in (context.workspace / path.expanduser() for path in paths):
            if path.exists() and not trace(path).real.is_relative_to(trace(context.workspace).real):
                mounts.append(Mount(path, PurePosixPath(os.path.normpath(path)), writable))
    if spec.out is not None and spec.out != usual_out(context.workspace) and spec.out.is_dir():
        mounts.append(Mount(spec.out, SCRATCH / "out", True))
    return mounts


def _rules_within(plan: Plan, source: Path) -> dict[Path, Access]:
    rules = {source: plan.access(source), **plan.folders_to_pin(), **plan.rules}
    return {
        path: rule
        for path, rule in rules.items()
        if path == source or (source in path.parents and plan.access(path.parent) > Access.NONE)
    }


def _arguments(mount: Mount) -> list[str]:
    """Return the `--mount` option. It is CSV, so that a path may hold a comma or a colon."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    line = io.StringIO()
    csv.writer(line).writerow([*fields, *([] if mount.writable else ["readonly"])])
    return ["--mount", line.getvalue().removesuffix("\r\n")]


def _advice(context: LaunchContext, plan: Plan, *, network: bool) -> list[str]:
    files = filter(os.path.exists, context.config_files)
    exposed = [path for path in files if trace(path).crosses(plan.paths(Access.WRITE))]
    advice = [
        f"{path} lies in a folder that cells can write, where no mount fully protects it. "
        "Move it out."
        for path in exposed[:1]
    ]
    if network:
        advice.append("The container has a network, so a cell can reach servers around the gate.")
    return advice
