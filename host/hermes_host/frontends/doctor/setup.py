"""The sections on the config's files and on the interpreter."""

from contextlib import closing
from importlib.metadata import version

from hermes_host.frontends.doctor.sandbox import site_of
from hermes_host.frontends.doctor.section import Section, Status
from hermes_host.launchers.base import LaunchError
from hermes_host.launchers.venue import open_venue
from hermes_host.policy.source import default_config_path
from hermes_host.processes.reaper import Reaper
from hermes_host.tools.catalog import Catalog
from hermes_host.workspace.folders import RuntimeFolder


async def config(catalog: Catalog) -> Section:
    source = catalog.source
    files = [str(path) for path in source.files if path.is_file()]
    notes = [*source.last_valid.notes, *catalog.inventory().notes]
    lines = [f"Read {file}" for file in files]
    if source.path is None:
        lines = [f"No file, so the defaults apply. Write {default_config_path()}, or use --config."]
    facts = {"path": source.path and str(source.path), "files": files, "notes": notes}
    return Section("config", "warning" if notes else "ok", [*lines, *notes], facts)


async def interpreter(catalog: Catalog) -> Section:
    packages = {name: version(name) for name in ("hermes-kernel", "ipykernel", "mcp")}
    hosts = f"The host has {', '.join(f'{name} {number}' for name, number in packages.items())}"
    if (launcher := catalog.source.last_valid.code_execution.launcher.type) != "local":
        lines = [f"Cells run on the Python that the {launcher} launcher finds.", hosts]
        return Section("interpreter", "ok", lines, {"packages": packages})
    with closing(RuntimeFolder()) as runtime, closing(Reaper()) as reaper:
        try:
            site, _ = site_of(catalog, runtime)
            venue = await open_venue(site, runtime.new_folder("s"), None, reaper)
        except LaunchError as error:
            return Section("interpreter", "error", [str(error), hosts], {"error": str(error)})
    python, origin, number = venue.interpreter.path, venue.interpreter.origin, venue.facts.version
    lines = [f"Cells run on Python {number}, {python} ({origin})", *venue.notes, hosts]
    facts = {"python": str(python), "version": number, "origin": origin, "notes": venue.notes}
    status: Status = "warning" if venue.notes else "ok"
    return Section("interpreter", status, lines, facts | {"packages": packages})
