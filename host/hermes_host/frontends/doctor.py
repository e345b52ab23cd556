"""Makes the report of `hermes-kernel doctor`.

Each section of the report comes from one function that takes the catalog. `examine` runs those in
`SECTIONS`, in order.
"""

import asyncio
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from hermes_host.config.models import Config
from hermes_host.config.rules import as_rule, selects
from hermes_host.config.source import ConfigSource, default_config_path
from hermes_host.errors import ConfigError, HostError, LaunchError
from hermes_host.frontends.setup.checkup import check_clients, client_lines
from hermes_host.host import Host
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.configured import ConfiguredLauncher
from hermes_host.launchers.local_launch import prepare_launch
from hermes_host.launchers.sandbox_spec import config_source
from hermes_host.launchers.servers.confined import confine_server
from hermes_host.policy import gate
from hermes_host.policy.fixes import Edit, fixes
from hermes_host.policy.tool_policy import ToolFacts, policy_of
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox import cgroups
from hermes_host.sandbox.probes import HIDE, Probe, ProbeSite, Round
from hermes_host.storage import damage
from hermes_host.storage.folders import RuntimeFolder, choose_workspace
from hermes_host.storage.remembered import list_remembered
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.inventory import Inventory
from hermes_kernel.confine import NICENESS, OOM_SCORE
from hermes_stubs.names import hermes_name
from hermes_stubs.text import aligned, one_line

Status = Literal["ok", "warning", "error"]
Facts = dict[str, Any]

_NAMES_SHOWN = 8
_PROBE_STATUS: dict[str, Status] = {"BROKEN": "error", "not enforced": "warning"}
_WHY = {
    "denied": "code_execution.grants.deny selects them",
    "read_only_host": "the host is read-only, and nobody vouches that they only read",
    "untrusted": "the server is untrusted, so each tool needs a grant",
    "not_read_only": "they are not marked read-only, so they may write",
    "budget": "a budget of calls is 0",
}


@dataclass(frozen=True)
class ReportSection:
    """One part of the doctor's report."""

    name: str
    status: Status
    lines: list[str]
    """The section as text for a person."""
    facts: dict[str, Any]
    """The section as data for `--json`."""


async def config_section(catalog: Catalog) -> ReportSection:
    """Report which config files were read, and their warnings."""
    source = catalog.source
    files = [str(path) for path in source.files if path.is_file()]
    warnings = [*source.last_valid.warnings, *catalog.inventory().warnings]
    warnings += list_remembered(source.last_valid.state_folder)[1]
    lines = [f"Read {file}" for file in files]
    if source.path is None:
        lines = [f"No file, so the defaults apply. Write {default_config_path()}, or use --config."]
    facts = {"path": source.path and str(source.path), "files": files, "notes": warnings}
    return ReportSection("config", "warning" if warnings else "ok", [*lines, *warnings], facts)


async def clients_section(catalog: Catalog) -> ReportSection:
    """Report which servers of each client stay direct, and whether `setup` should run again."""
    source = catalog.source
    followed = source.clients if isinstance(source, ConfigSource) else ()
    rows = check_clients(source.path, followed) if source.path else []
    lines = [line for row in rows for line in client_lines(row)] or ["None has been set up."]
    needs_attention = any(row["run_setup"] or "error" in row for row in rows)
    status: Status = "warning" if needs_attention else "ok"
    return ReportSection("clients", status, lines, {"clients": rows})


async def storage_section(catalog: Catalog) -> ReportSection:
    """Report whether the state folder can be written, and which of its files are damaged."""
    config = catalog.source.last_valid
    folder = config.state_folder

    def look() -> tuple[list[str], list[str]]:
        errors = list(damage.in_the_folder(folder))
        if config.code_execution.history.enabled:
            errors += damage.in_the_history(folder)
        return errors, list(damage.in_other_stores(folder))

    errors, warnings = await asyncio.to_thread(look)
    status: Status = "error" if errors else "warning" if warnings else "ok"
    facts = {"folder": str(folder), "errors": errors, "warnings": warnings}
    return ReportSection("storage", status, [f"State folder: {folder}", *errors, *warnings], facts)


async def interpreter_section(catalog: Catalog) -> ReportSection:
    """Report which Python runs the cells, and the versions of the host's packages."""
    packages = {name: version(name) for name in ("hermes-kernel", "ipykernel", "mcp")}
    host_line = f"The host has {', '.join(f'{name} {number}' for name, number in packages.items())}"
    launcher = catalog.source.last_valid.code_execution.launcher.type
    if launcher != "local":
        lines = [f"Cells run on the Python that the {launcher} launcher finds.", host_line]
        return ReportSection("interpreter", "ok", lines, {"packages": packages})
    with closing(RuntimeFolder()) as runtime, closing(Reaper()) as reaper:
        try:
            context, _ = launch_context_of(catalog, runtime)
            launch = await prepare_launch(context, runtime.new_folder("s"), None, reaper)
        except LaunchError as error:
            return ReportSection(
                "interpreter", "error", [str(error), host_line], {"error": str(error)}
            )
    python = launch.interpreter.path
    origin = launch.interpreter.origin
    number = launch.facts.version
    lines = [f"Cells run on Python {number}, {python} ({origin})", *launch.warnings, host_line]
    facts = {"python": str(python), "version": number, "origin": origin, "notes": launch.warnings}
    status: Status = "warning" if launch.warnings else "ok"
    return ReportSection("interpreter", status, lines, facts | {"packages": packages})


async def search_section(catalog: Catalog) -> ReportSection:
    """Report how tools are searched.

    This fetches the model and computes the vectors, so that a later host finds them ready.
    """
    model = catalog.source.last_valid.code_execution.search.model
    if model is None:
        return ReportSection("search", "ok", ["Tools are searched by words."], {"model": None})
    inventory = catalog.inventory()
    await catalog.ranker.ready(inventory)
    problem = catalog.ranker.problem(inventory)
    line = problem or f"{len(inventory.tools)} tools are searched by words and by {model}."
    facts = {"model": model, "problem": problem}
    return ReportSection("search", "warning" if problem else "ok", [line], facts)


async def servers_section(catalog: Catalog) -> ReportSection:
    """Report which tools of each server can be called, and how to allow the others."""
    rows = [_server_facts(catalog, name) for name in catalog.source.last_valid.mcp_servers]
    status: Status = "ok" if any(row["callable"] for row in rows) else "warning"
    if any(row["state"] == "unavailable" for row in rows):
        status = "error"
    lines = [line for row in rows for line in _server_lines(_with_plain_names(row))]
    lines = lines or ["None is configured. Run hermes-kernel setup, or add mcp_servers."]
    return ReportSection("servers", status, lines, {"servers": rows})


async def broad_grants_section(catalog: Catalog) -> ReportSection:
    """Report each grant that allows tools that may write without naming them exactly."""
    inventory = catalog.inventory()
    rows = []
    unasked = [
        tool for tool, s in inventory.statuses.items() if s.callable and not s.needs_approval
    ]
    callable_tools = map(inventory.facts, unasked)
    writing = [tool for tool in callable_tools if not gate.is_vouched(inventory.config, tool)]
    for selector in (as_rule(e).tool for e in inventory.config.code_execution.grants.allow):
        reached = [tool for tool in writing if selects([selector], tool.id, tool.name)]
        if any(selector not in (str(t.id), t.name, hermes_name(t.name)) for t in reached):
            rows.append({"selector": selector, "tools": sorted(str(tool.id) for tool in reached)})
    lines = [
        f"{row['selector']!r} allows these, which may write, and any that are added later: "
        + ", ".join(map(one_line, row["tools"]))
        for row in rows
    ]
    lines = lines or ["No broad grant reaches a tool that may write."]
    return ReportSection("grants", "warning" if rows else "ok", lines, {"broad": rows})


def _server_facts(catalog: Catalog, name: str) -> Facts:
    """Describe one server, with its refused tools grouped by the reason for the refusal."""
    config = catalog.source.last_valid
    server = catalog.servers.get(name)
    row: Facts = {"name": name, "state": "ready", "tools": 0, "callable": 0, "withheld": []}
    if server is None:
        edit = Edit(("mcp_servers", name, "enabled"), True)
        return row | {"state": "disabled", "fixes": [_fix(catalog, edit)]}
    if server.failure:
        return row | {"state": "unavailable", "error": f"{server.failure}."}

    inventory = catalog.inventory()
    if server not in catalog.exposed_servers():
        inventory = Inventory(config, {name: server.tools})
    groups: dict[tuple[str, str], list[ToolFacts]] = defaultdict(list)
    # The functions for its resources and prompts are ours, not the server's.
    own = [tool.spec.id for tool in (server.tools or {}).values() if not tool.is_ours]
    for tool in sorted(own):
        status = inventory.statuses[tool]
        if status.reason:
            facts = inventory.facts(tool)
            groups[status.reason, _explain_refusal(config, status.reason, facts)].append(facts)
    row["needs_approval"] = sorted(t.tool for t in own if inventory.statuses[t].needs_approval)
    row["tools"] = len(own)
    row["callable"] = row["tools"] - sum(map(len, groups.values()))
    for (reason, why), tools in groups.items():
        edits = fixes(config, reason, tools)
        after = config
        for edit in edits:
            after = edit.applied_to(after)
        statuses = Inventory(after, {name: server.tools}).statuses
        row["withheld"].append(
            {
                "reason": reason,
                "why": why,
                "tools": sorted(tool.id.tool for tool in tools),
                "fixes": [_fix(catalog, edit) for edit in edits],
                "callable_after": sum(statuses[tool.id].callable for tool in tools),
            }
        )
    return row


def _explain_refusal(config: Config, reason: str, tool: ToolFacts) -> str:
    if reason == "denied" and not fixes(config, reason, [tool]):
        rule = next((rule for rule in policy_of(config, tool).deny if not rule.when), None)
        if rule and rule.origin:
            return f"{rule.origin} refuses them. {rule.origin.advice}".rstrip(". ")
    if reason != "not_exposed":
        return _WHY.get(reason, reason)
    keys = fixes(config, reason, [tool])[0].keys
    if keys[0] == "mcp_servers":
        return f"{'.'.join(keys)} leaves them out"
    state = "does not select them" if config.code_execution.expose_mcp_tools else "is off or empty"
    return f"code_execution.expose_mcp_tools {state}"


def _fix(catalog: Catalog, edit: Edit) -> Facts:
    source = catalog.source
    fix = {"keys": edit.keys, "value": edit.value, "line": edit.line(source.path)}
    if edit.rules:
        fix["keeps_rules"] = True
    if edit.keys[0] == "mcp_servers":
        # Restrictions add up, so a line in our config cannot lift one from a client's file.
        fix["also_in"] = list(map(str, source.last_valid.mcp_servers[edit.keys[1]].taken_from))
    return fix


def _with_plain_names(row: Facts) -> Facts:
    """Put each tool's name on one line, so that a server cannot add lines to the report."""
    groups = [group | {"tools": list(map(one_line, group["tools"]))} for group in row["withheld"]]
    asking = list(map(one_line, row.get("needs_approval", ())))
    return row | {"withheld": groups, "needs_approval": asking}


def _server_lines(row: Facts) -> Iterator[str]:
    if row["state"] == "unavailable":
        yield f"{row['name']}: unavailable: {row['error']}"
    elif row["state"] == "disabled":
        yield f"{row['name']}: disabled"
        yield from _fix_lines(row["fixes"], "  ")
    else:
        yield f"{row['name']}: {row['callable']} of {row['tools']} tools can be called"
    if asking := row.get("needs_approval"):
        yield f"  {len(asking)} of them only with an approval: {', '.join(asking[:_NAMES_SHOWN])}"
    for group in row["withheld"]:
        names, after = group["tools"], group["callable_after"]
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        yield f"  {len(names)} withheld: {', '.join(names[:_NAMES_SHOWN])}{more}"
        yield f"    Why ({group['reason']}): {group['why']}."
        yield from _fix_lines(group["fixes"], "    ")
        if group["reason"] in ("untrusted", "not_read_only"):
            yield "    Each call then needs your approval. To skip that, list the tools that only"
            key = f"mcp_servers.{row['name']}.read_only_tools"
            yield f"    read in {key}, or give one a rule in grants.allow."
        if group["fixes"] and after < len(names):
            yield f"    That makes {after} of them callable. Run doctor again for the rest."


def _fix_lines(fixes: list[Facts], indent: str) -> Iterator[str]:
    for fix in fixes:
        if files := fix.get("also_in"):
            yield f"{indent}To change that, lift the restriction in {', '.join(files)}."
        else:
            yield f"{indent}To change that, under {'.'.join(fix['keys'][:-1])} write:"
            yield f"{indent}  {fix['line']}"
            if fix.get("keeps_rules"):
                yield f"{indent}Keep the rules that are in that list now."


def launch_context_of(catalog: Catalog, runtime: RuntimeFolder) -> tuple[LaunchContext, str | None]:
    """Return the context that a kernel would start in, and any warning about its workspace."""
    source, here = catalog.source, Path.cwd()
    config = source.last_valid
    workspace, warning = choose_workspace(config.code_execution, here, runtime)
    context = LaunchContext(config, source.files, workspace, here, runtime.base, source.redactor)
    return context, warning


async def sandbox_section(catalog: Catalog) -> ReportSection:
    """Report what confines a cell, and where that falls short."""
    with closing(RuntimeFolder()) as runtime, closing(Reaper()) as reaper:
        launcher = ConfiguredLauncher(reaper)
        context, warning = launch_context_of(catalog, runtime)
        try:
            found = await launcher.confinement(context)
        except LaunchError as error:
            return ReportSection("sandbox", "error", [str(error)], {"error": str(error)})
        finally:
            await launcher.close()
    network = "listed hosts" if found.has_proxy else "off"
    if found.network:
        network = "on"
    warnings = [*found.warnings, *filter(None, [warning])]
    kind = context.config.code_execution.launcher.type
    place = (
        f"Workspace: {context.workspace}" if kind in ("local", "container") else f"Launcher: {kind}"
    )
    summary = f"Backend: {found.backend}. Network: {network}. {place}"
    facts = {"backend": found.backend, "network": found.network, "warnings": warnings}
    return ReportSection("sandbox", "warning" if warnings else "ok", [summary, *warnings], facts)


async def limits_section(catalog: Catalog) -> ReportSection:
    """Report the limits on a cell's processor time, memory and processes on this machine."""
    memory = catalog.source.last_valid.code_execution.sandbox.memory
    group = cgroups.delegated()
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


async def promises_section(catalog: Catalog) -> ReportSection:
    """Try each promise of the sandbox in a real kernel, for `--verify-sandbox`.

    The kernel uses the config's backend, but none of the access that the config adds.
    """
    settings = catalog.source.last_valid.code_execution
    if settings.launcher.type != "local":
        why = "Only the local launcher's sandbox can be verified. Run this on the remote machine."
        return ReportSection("promises", "warning", [why], {"error": why})
    try:
        with ProbeSite() as site:
            possible = await asyncio.to_thread(site.unconfined)
            backend, warning, found = await _run_probes(site, settings.sandbox.backend)
    except (HostError, OSError, ValueError, subprocess.SubprocessError) as error:
        why = f"The probes could not be run: {error}"
        return ReportSection("promises", "error", [why], {"error": why})
    rows: list[dict[str, Any]] = [
        {"promise": _promise(probe), "result": _result(probe, works, possible[probe], warning)}
        for probe, works in found.items()
    ]
    seen = {_PROBE_STATUS.get(row["result"]) for row in rows}
    status: Status = "warning" if "warning" in seen else "ok"
    if "error" in seen:
        status = "error"
    lines = [f"Under {backend}:", *aligned([(row["result"], row["promise"]) for row in rows])]
    return ReportSection("promises", status, lines, {"backend": backend, "probes": rows})


async def _run_probes(site: ProbeSite, backend: str) -> tuple[str, str, dict[Probe, bool]]:
    """Return the backend, its warning about gaps, and whether each probe's statement succeeded."""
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
    """Judge one probe.

    `works` says whether it succeeded in the sandbox, and `is_possible` whether it does without one.
    A gap that the backend's `warning` admits does not count as broken.
    """
    if works == (probe.admitted_by is None):
        return "holds" if is_possible else "holds anyway"
    if probe.admitted_by is None:
        return "BROKEN" if is_possible else "not possible here"
    return "not enforced" if any(words in warning for words in probe.admitted_by) else "BROKEN"


SECTIONS: list[Callable[[Catalog], Awaitable[ReportSection]]] = [
    config_section,
    clients_section,
    servers_section,
    broad_grants_section,
    sandbox_section,
    limits_section,
    storage_section,
    interpreter_section,
    search_section,
]


async def examine(
    path: Path | None, *, verifies_sandbox: bool = False, client: str | None = None
) -> list[ReportSection]:
    """Return the report's sections. This starts and lists every enabled server, but calls no tool.

    Raises ConfigError.
    """
    reaper = Reaper()
    catalog = Catalog(config_source(path, client=client), reaper, confine_server)
    try:
        catalog.config()
        await catalog.refresh(list(catalog.servers.values()))
        sections = [*SECTIONS, promises_section] if verifies_sandbox else SECTIONS
        return [await section(catalog) for section in sections]
    finally:
        await catalog.close()
        reaper.close()


def invalid_config(path: Path | None, error: ConfigError) -> ReportSection:
    """Return the report's only section for a config that cannot be loaded."""
    return ReportSection("config", "error", [str(error)], {"path": str(path), "error": str(error)})
