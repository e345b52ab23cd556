"""The section on what confines a cell, and what does not."""

from contextlib import closing
from pathlib import Path

from hermes_host.frontends.doctor.section import Section
from hermes_host.launchers.base import LaunchError, Site
from hermes_host.launchers.configured import ConfiguredLauncher
from hermes_host.processes.reaper import Reaper
from hermes_host.tools.catalog import Catalog
from hermes_host.workspace.folders import RuntimeFolder, choose_workspace


async def sandbox(catalog: Catalog) -> Section:
    source, here = catalog.source, Path.cwd()
    config = source.last_valid
    with closing(RuntimeFolder()) as runtime, closing(Reaper()) as reaper:
        launcher = ConfiguredLauncher(reaper)
        workspace, note = choose_workspace(config.code_execution, here, runtime)
        site = Site(config, source.files, workspace, here, runtime.base, source.redactor)
        try:
            found = await launcher.survey(site)
        except LaunchError as error:
            return Section("sandbox", "error", [str(error)], {"error": str(error)})
        finally:
            await launcher.close()
    network = "on" if found.network else "off"
    warnings = [*found.warnings, *filter(None, [note])]
    lines = [f"Backend: {found.backend}. Network: {network}. Workspace: {workspace}", *warnings]
    facts = {"backend": found.backend, "network": found.network, "warnings": warnings}
    return Section("sandbox", "warning" if warnings else "ok", lines, facts)
