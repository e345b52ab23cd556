"""The section of `--verify-sandbox`: each promise, tried in a real kernel."""

import asyncio
import json
import subprocess
import sys
from typing import Any

from hermes_host.errors import HostError
from hermes_host.frontends.doctor.section import ReportSection, Status
from hermes_host.host import Host
from hermes_host.sandbox.probes import HIDE, Probe, ProbeSite, Round
from hermes_host.tools.catalog import Catalog
from hermes_stubs.text import aligned

_STATUS: dict[str, Status] = {"BROKEN": "error", "not enforced": "warning"}


async def promises(catalog: Catalog) -> ReportSection:
    """With the config's backend, and nothing that the config opens."""
    settings = catalog.source.last_valid.code_execution
    if settings.launcher.type != "local":
        why = "Only the local launcher's sandbox can be verified. Run this on the far side."
        return ReportSection("promises", "warning", [why], {"error": why})
    try:
        with ProbeSite() as site:
            possible = await asyncio.to_thread(site.unconfined)
            backend, warning, found = await _in_a_kernel(site, settings.sandbox.backend)
    except (HostError, OSError, ValueError, subprocess.SubprocessError) as error:
        why = f"The probes could not be run: {error}"
        return ReportSection("promises", "error", [why], {"error": why})
    rows: list[dict[str, Any]] = [
        {"promise": _promise(probe), "result": _result(probe, works, possible[probe], warning)}
        for probe, works in found.items()
    ]
    seen = {_STATUS.get(row["result"]) for row in rows}
    status: Status = "error" if "error" in seen else "warning" if "warning" in seen else "ok"
    lines = [f"Under {backend}:", *aligned([(row["result"], row["promise"]) for row in rows])]
    return ReportSection("promises", status, lines, {"backend": backend, "probes": rows})


async def _in_a_kernel(site: ProbeSite, backend: str) -> tuple[str, str, dict[Probe, bool]]:
    """The backend, the gaps that its warning admits, and whether each statement succeeded."""
    settings = {"state_dir": str(site.state), "timeout": 60, "spare_kernel": False}
    config = {
        "mcp_servers": {"never": {"command": sys.executable, "args": [str(site.server)]}},
        "code_execution": settings | {"sandbox": {"backend": backend, "hide": HIDE}},
    }
    site.config.write_text(json.dumps(config))
    host = Host(site.config, lazy=True)
    host.started_in = site.workspace
    outcomes: dict[Probe, bool] = {}
    async with host:
        by_default, named = await host.session(), await host.session(workspace=site.workspace)
        for turn in Round:
            site.prepare(turn)
            session = named if turn is Round.IN_A_NAMED_WORKSPACE else by_default
            result = await session.execute(site.program(turn))
            if result.status != "success":
                raise HostError(str(result.error))
            outcomes |= site.outcomes(turn, result.output)
        confinement = await host.sandbox()
    return confinement.backend, confinement.warnings[0] if confinement.gaps else "", outcomes


def _promise(probe: Probe) -> str:
    return f"A cell {'can' if probe.admitted_by is None else 'cannot'} {probe.what}."


def _result(probe: Probe, works: bool, is_possible: bool, warning: str) -> str:
    if works == (probe.admitted_by is None):
        return "holds" if is_possible else "holds anyway"
    if probe.admitted_by is None:
        return "BROKEN" if is_possible else "not possible here"
    return "not enforced" if any(words in warning for words in probe.admitted_by) else "BROKEN"
