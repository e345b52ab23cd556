"""Checks a file without running it.

No cell is waiting, so this takes the time to list the servers and to check types.
"""

import math
from dataclasses import dataclass

from hermes_host.checks import mypy_runner
from hermes_host.checks.checker import Checker, Level
from hermes_host.kernels.namespace import Namespace
from hermes_host.storage.folders import RuntimeFolder
from hermes_host.tools.catalog import Catalog
from hermes_stubs.check.cell_source import MAX_CHARACTERS, may_name, read_cell
from hermes_stubs.check.findings import Finding, syntax_error
from hermes_stubs.check.scope import MODULE


@dataclass(frozen=True)
class CheckReport:
    """The level at which a file was checked, the faults found, and what could not be checked."""

    level: Level
    findings: list[Finding]
    warnings: list[str]


async def check_file(code: str, catalog: Catalog, runtime: RuntimeFolder) -> CheckReport:
    """Check the code of a file. Raises CheckerError if it cannot be checked."""
    try:
        source = read_cell(code, automagic=False)
    except SyntaxError as error:
        return CheckReport("syntax", [syntax_error(error)], [])
    if source is None:
        raise mypy_runner.CheckerError(
            "The file cannot be checked: it starts with a cell magic, is nested too deeply, "
            f"or has more than {MAX_CHARACTERS:,} characters."
        )
    level = catalog.usable_config().code_execution.check
    warnings = []
    if level in ("off", "syntax"):
        level = "types" if mypy_runner.is_installed() else "syntax"
        warnings = [] if level == "types" else [mypy_runner.MISSING]
    findings = await Checker(catalog, runtime).check(code, level, Namespace(), math.inf, whole=True)
    if findings and findings[0].kind == "checker":
        raise mypy_runner.CheckerError(findings[0].message)
    listed = {server.name for server in catalog.exposed_servers() if server.tools is not None}
    warnings += [
        f"The server {server!r} is not exposed or gave no listing, so not all calls were checked."
        for server in catalog.usable_config().mcp_servers
        if server not in listed and MODULE in code and may_name(code, server, {})
    ]
    return CheckReport(level, findings, warnings)
