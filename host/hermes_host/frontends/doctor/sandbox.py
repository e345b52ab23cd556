"""The section on what confines a cell, and what does not."""

import sys
from contextlib import closing
from pathlib import Path

from hermes_host.errors import LaunchError
from hermes_host.frontends.doctor.section import ReportSection
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.configured import ConfiguredLauncher
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox import cgroups
from hermes_host.storage.folders import RuntimeFolder, choose_workspace
from hermes_host.tools.catalog import Catalog
from hermes_kernel.confine import NICENESS, OOM_SCORE


def launch_context_of(catalog: Catalog, runtime: RuntimeFolder) -> tuple[LaunchContext, str | None]:
    """With a warning about the workspace, if there is one."""
    source, here = catalog.source, Path.cwd()
    config = source.last_valid
    workspace, note = choose_workspace(config.code_execution, here, runtime)
    return LaunchContext(config, source.files, workspace, here, runtime.base, source.redactor), note


async def sandbox(catalog: Catalog) -> ReportSection:
    with closing(RuntimeFolder()) as runtime, closing(Reaper()) as reaper:
        launcher = ConfiguredLauncher(reaper)
        context, note = launch_context_of(catalog, runtime)
        try:
            found = await launcher.survey(context)
        except LaunchError as error:
            return ReportSection("sandbox", "error", [str(error)], {"error": str(error)})
        finally:
            await launcher.close()
    network = "on" if found.network else "listed hosts" if found.has_proxy else "off"
    warnings = [*found.warnings, *filter(None, [note])]
    kind = context.config.code_execution.launcher.type
    place = (
        f"Workspace: {context.workspace}" if kind in ("local", "container") else f"Launcher: {kind}"
    )
    summary = f"Backend: {found.backend}. Network: {network}. {place}"
    facts = {"backend": found.backend, "network": found.network, "warnings": warnings}
    return ReportSection("sandbox", "warning" if warnings else "ok", [summary, *warnings], facts)


async def limits(catalog: Catalog) -> ReportSection:
    """What holds a runaway cell back, on this machine."""
    memory, group = catalog.source.last_valid.code_execution.sandbox.memory, cgroups.delegated()
    lines = [f"Kernels run at niceness {NICENESS}."]
    if sys.platform == "linux":
        lines[0] += f" When memory runs out they are ended first (oom_score_adj {OOM_SCORE})."
    if memory is not None:
        whose = "each kernel, with all its processes" if group else "each process"
        lines.append(f"sandbox.memory gives {memory:,} bytes to {whose}.")
    if group is not None:
        share, most = cgroups.SHARE_OF_MEMORY, cgroups.MAX_PROCESSES
        lines.append(
            f"A cgroup gives all kernels {share:.0%} of the memory, and each {most:,} threads."
        )
    else:
        cure = f" For that, {cgroups.HOW_TO_GET_ONE}." if sys.platform == "linux" else ""
        lines.append(f"No cgroup is delegated, so total memory and processes have no limit.{cure}")
    facts = {"niceness": NICENESS, "memory": memory, "cgroup": group and str(group)}
    return ReportSection("limits", "ok", lines, facts)
