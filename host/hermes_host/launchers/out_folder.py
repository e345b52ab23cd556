"""Makes `hermes_tools.OUT`, the folder in which every cell can save its results."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.sandbox_spec import opened_by, out_in_the_state_folder
from hermes_host.sandbox.workspace import make_out, remove_placeholders
from hermes_host.storage.folders import make_private


def with_workspace_prepared(context: LaunchContext) -> tuple[LaunchContext, list[str]]:
    """Prepare the workspace, and return the context with its OUT folder, and any warnings.

    Call this before a kernel starts for a cell. It writes to the disk.
    """
    if not context.config.code_execution.launcher.uses_the_hosts_workspace:
        return context, []  # A remote machine prepares its own workspace.
    warnings = remove_placeholders(opened_by(context.config, context.workspace))
    return replace(context, out=_make_out_folder(context)), warnings


def must_make_out_first(context: LaunchContext) -> bool:
    """Whether a kernel that starts before the first cell would be unable to write in OUT."""
    spec = opened_by(context.config, context.workspace)
    return not (spec.workspace_is_writable or (spec.out and spec.out.is_dir()))


def _make_out_folder(context: LaunchContext) -> Path | None:
    """Create the OUT folder and return it, or None if none was made.

    With None, the kernel creates the folder when a cell asks for it, or uses $TMPDIR.
    """
    config = context.config
    if not config.code_execution.read_only:
        if config.is_for_a_person:  # Few of a person's notebooks and tests ever use it.
            return None
        with suppress(OSError):
            return make_out(context.workspace)
    folder = out_in_the_state_folder(config, context.workspace)
    with suppress(OSError):
        make_private(folder)
        return folder
    return None
