"""The sections on the config's files and on the interpreter."""

import platform
import sys
from importlib.metadata import version

from hermes_host.frontends.doctor.section import Section
from hermes_host.policy.source import default_config_path
from hermes_host.tools.catalog import Catalog


async def config(catalog: Catalog) -> Section:
    source = catalog.source
    files = [str(path) for path in source.files if path.is_file()]
    notes = [*source.last_valid.notes, *catalog.inventory().notes]
    lines = [f"Read {file}" for file in files]
    if source.path is None:
        lines = [f"No file, so the defaults apply. Write {default_config_path()}, or use --config."]
    facts = {"path": source.path and str(source.path), "files": files, "notes": notes}
    return Section("config", "warning" if notes else "ok", [*lines, *notes], facts)


async def interpreter(_: Catalog) -> Section:
    packages = {name: version(name) for name in ("hermes-kernel", "ipykernel", "mcp")}
    lines = [
        f"Cells run on Python {platform.python_version()}, {sys.executable}",
        ", ".join(f"{name} {number}" for name, number in packages.items()),
    ]
    facts = {"python": sys.executable, "version": platform.python_version(), "packages": packages}
    return Section("interpreter", "ok", lines, facts)
