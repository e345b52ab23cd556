"""The section on what confines a cell, and what does not."""

from contextlib import closing
from pathlib import Path

from hermes_host.frontends.doctor.section import Section
from hermes_host.launchers.base import LaunchError, Site
from hermes_host.launchers.configured import ConfiguredLauncher
from hermes_host.processes.reaper import Reaper
from hermes_host.tools.catalog import Catalog
from hermes_host.workspace.folders import RuntimeFolder, choose_workspace


def site_of(catalog: Catalog, runtime: RuntimeFolder) -> tuple[Site, str | None]:
    """With a warning about the workspace, if there is one."""
    source, here = catalog.source, Path.cwd()
    config = source.last_valid
    workspace, note = choose_workspace(config.code_execution, here, runtime)
    return Site(config, source.files, workspace, here, runtime.base, source.redactor), note


async def sandbox(catalog: Catalog) -> Section:
    with closing(RuntimeFolder()) as runtime, closing(Reaper()) as reaper:
        launcher = ConfiguredLauncher(reaper)
        site, note = site_of(catalog, runtime)
        try:
            found = await launcher.survey(site)
        except LaunchError as error:
            return Section("sandbox", "error", [str(error)], {"error": str(error)})
        finally:
            await launcher.close()
    network = "on" if found.network else "off"
    warnings = [*found.warnings, *filter(None, [note])]
    kind = site.config.code_execution.launcher.type
    place = (
        f"Workspace: {site.workspace}" if kind in ("local", "container") else f"Launcher: {kind}"
    )
    summary = f"Backend: {found.backend}. Network: {network}. {place}"
    facts = {"backend": found.backend, "network": found.network, "warnings": warnings}
    return Section("sandbox", "warning" if warnings else "ok", [summary, *warnings], facts)
