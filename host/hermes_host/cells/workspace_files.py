"""Decides which files `host/write_file` may write at all, and which are protected files."""

import asyncio
import base64
import hashlib
import os
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hermes_host.config.source import default_config_path
from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.sandbox_spec import spec_for
from hermes_host.policy.refusal import Reason, refused
from hermes_host.sandbox import protected, system
from hermes_host.sandbox.hiding import is_env_file
from hermes_host.sandbox.paths import TracedPath, trace
from hermes_host.sandbox.plan import Access, Plan, make_plan
from hermes_host.sandbox.spec import SandboxSpec
from hermes_host.storage.user_files import FileChanged, replace_file, replaceable_content
from hermes_host.tools.file_writes import NAME, FileChange, changed_meanwhile
from hermes_host.tools.refusals import error_for
from hermes_host.tools.tool import Result
from hermes_kernel.errors import ToolError, ToolFailed

_MAX_PATH_LENGTH = 4096
_USE_OUT = "Save the file in hermes_tools.OUT, which cells can write."


class WorkspaceFiles:
    """Inspects calls of `write_file` for the gate, which then decides on the change."""

    def __init__(self, launch_context: Callable[[], LaunchContext]) -> None:
        self._launch_context = launch_context

    async def inspect(self, arguments: dict[str, Any], is_from_a_cell: bool) -> FileChange:
        """Return what this call would change. Raises ToolError if it can never be allowed."""
        try:
            context = self._launch_context()
            return await asyncio.to_thread(_inspect, context, arguments, is_from_a_cell)
        except LaunchError as error:
            raise _refused(f"the sandbox's settings cannot be applied. {error}") from None


def _inspect(context: LaunchContext, arguments: dict[str, Any], is_from_a_cell: bool) -> FileChange:
    after = _content_of(arguments["content"])
    route = trace(_on_the_host(context, arguments["path"], is_from_a_cell))
    real, spec = route.real, spec_for(context)
    workspace = trace(spec.workspace).real
    if workspace not in real.parents:
        raise _refused(
            f"{arguments['path']!r} does not lead to a file in the workspace, and cells cannot "
            f"write there. {_USE_OUT} The user can open a folder with code_execution.sandbox.write."
        )
    plan = make_plan(spec)
    if what := _never_written(real, workspace, spec, plan):
        raise _refused(f"{str(real)!r} is among {what}, which no rule or approval opens.")
    try:
        before = replaceable_content(real)
    except OSError as error:
        raise _failed(real, error) from None
    expected = arguments.get("expected_sha256")
    if expected is not None and (before is None or hashlib.sha256(before).hexdigest() != expected):
        raise changed_meanwhile(real)
    return FileChange(real, before, after, _protected_as(route, workspace, spec, plan), _apply)


async def _apply(change: FileChange) -> Result:
    try:
        made = await asyncio.to_thread(replace_file, change.path, change.before, change.after)
    except FileChanged:
        raise changed_meanwhile(change.path) from None
    except OSError as error:
        raise _failed(change.path, error) from None
    return {"bytes_written": len(change.after), "dirs_created": made}


def _content_of(content: str | dict[str, str]) -> bytes:
    if isinstance(content, str):
        return content.encode()
    try:
        return base64.b64decode(content["base64"], validate=True)
    except ValueError:
        raise _refused("content.base64 is not valid base64.", "invalid_arguments") from None


def _on_the_host(context: LaunchContext, given: str, is_from_a_cell: bool) -> Path:
    """Return the host's path for the given one, which may be a path inside a container."""
    if not given.startswith("/") or "\0" in given or len(given) > _MAX_PATH_LENGTH:
        why = f"path must be absolute, with no NUL and at most {_MAX_PATH_LENGTH} characters."
        raise _refused(why, "invalid_arguments")
    path, launcher = Path("/", given.lstrip("/")), context.config.code_execution.launcher
    if launcher.type not in ("local", "container"):
        raise _refused(
            f"the cell cannot write {given!r}, and the host cannot do it for the cell: with the "
            f"{launcher.type} launcher, the cell's files are on a remote machine. {_USE_OUT}"
        )
    if launcher.type == "local" or not is_from_a_cell:
        return path
    from hermes_host.launchers.remote.mounts import WORKSPACE

    if any(path.is_relative_to(mount.target) for mount in launcher.mounts):
        raise _refused(f"{given!r} is in one of launcher.mounts, and not in the workspace.")
    is_mounted = path.is_relative_to(WORKSPACE)
    return context.workspace / path.relative_to(WORKSPACE) if is_mounted else path


def _never_written(real: Path, workspace: Path, spec: SandboxSpec, plan: Plan) -> str | None:
    """If this file may never be written, return its kind in the plural. It need not exist yet."""
    folders = (folder for folder in real.parents if folder.is_relative_to(workspace))
    if ".git" in _names(real.relative_to(workspace)) or any(map(protected.is_repository, folders)):
        return "the files of a git repository"
    hosts = [*spec.config_files, default_config_path().parent, *(path for path, _ in spec.hidden)]
    if _is_among(real, hosts, workspace):
        return "the host's config and state"
    if _is_among(real, [*system.installation(), *system.editable_packages()], workspace):
        return "the host's installed code"
    is_hidden = plan.access(real) == Access.NONE or (spec.hides(real) and os.path.lexists(real))
    if is_hidden or _is_among(real, plan.paths(Access.NONE), workspace):
        return "the files that are hidden from cells"
    return None


def _protected_as(route: TracedPath, workspace: Path, spec: SandboxSpec, plan: Plan) -> str | None:
    """If this is a protected file, return its kind in the plural.

    The symbolic links on the way count too, since a program that opens one of them gets this file.
    """
    real = route.real
    for path in (real, *route.links):
        names = _names(path.relative_to(workspace)) if workspace in path.parents else []
        if protected.PROTECTED_NAMES.intersection(names):
            return protected.PROTECTED_FILES
        if ".hermes" in names and not (spec.out and path.is_relative_to(spec.out)):
            return "saved scripts and the host's other files"
    if is_env_file(real.name) or spec.hides(real):
        return "files that hold settings or secrets"
    if real.name == "HEAD":
        return "files that make git take a folder for a repository"
    # The plan lists only files that exist, but a server or git would also use a file that is made
    # later. So the paths that they would read are added.
    named = [*plan.protected.items(), *plan.protected_links.items(), *spec.protected]
    named += [(path, "the cells' env files") for path in spec.anchored(spec.env_files)]
    for folder in (each for each in real.parents if each.is_relative_to(workspace)):
        for checkout, git in protected.repositories(folder, {".git"}):
            files = protected.git_files(checkout, git)
            named += [(path, protected.GITS_CONFIG_AND_HOOKS) for path in files]
    named = [(path, what) for path, what in named if trace(path).real != workspace]
    return next((what for path, what in named if _is_among(real, [path], workspace)), None)


def _is_among(real: Path, paths: Iterable[Path], workspace: Path) -> bool:
    """Return whether `real` is or lies in one of the paths, ignoring the workspace's parents."""
    names = _names(real)
    reals = (trace(path).real for path in paths)
    others = (_names(each) for each in reals if each not in workspace.parents)
    return any(names[: len(other)] == other for other in others)


def _names(path: Path) -> list[str]:
    return [_folded(name) for name in path.parts]


def _folded(name: str) -> str:
    """Normalise a name, as some file systems ignore case, Unicode form and invisible characters."""
    visible = "".join(c for c in name if unicodedata.category(c) != "Cf")
    return unicodedata.normalize("NFC", visible).casefold()


def _refused(why: str, reason: Reason = "denied") -> ToolError:
    return error_for(refused(reason, NAME, why), NAME)


def _failed(real: Path, error: OSError) -> ToolFailed:
    return ToolFailed(f"{NAME} failed, and changed nothing. {error.strerror}: {str(real)!r}", NAME)
