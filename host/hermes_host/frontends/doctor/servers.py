"""The sections on what cells can call, why not more, and what a grant lets through."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hermes_host.config.models import Config
from hermes_host.config.rules import as_rule
from hermes_host.config.selectors import selects
from hermes_host.frontends.doctor.section import ReportSection, Status
from hermes_host.policy import gate
from hermes_host.policy.fixes import Edit, fixes
from hermes_host.policy.tool_policy import Subject
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.inventory import Inventory
from hermes_stubs.names import hermes_name
from hermes_stubs.text import one_line

Facts = dict[str, Any]

_NAMES_SHOWN = 8
_WHY = {
    "denied": "code_execution.grants.deny selects them",
    "read_only_host": "the host is read-only, and nobody vouches that they only read",
    "untrusted": "the server is untrusted, so each tool needs a grant",
    "not_read_only": "they are not marked read-only, so they may write",
    "budget": "a budget of calls is 0",
}


async def servers(catalog: Catalog) -> ReportSection:
    rows = [_server(catalog, name) for name in catalog.source.last_valid.mcp_servers]
    status: Status = "ok" if any(row["callable"] for row in rows) else "warning"
    if any(row["state"] == "unavailable" for row in rows):
        status = "error"
    lines = [line for row in rows for line in _server_lines(_with_plain_names(row))]
    lines = lines or ["None is configured. Add mcp_servers, or name a client's file in mcp_config."]
    return ReportSection("servers", status, lines, {"servers": rows})


async def broad_grants(catalog: Catalog) -> ReportSection:
    inventory, rows = catalog.inventory(), []
    unasked = [
        tool for tool, s in inventory.statuses.items() if s.callable and not s.needs_approval
    ]
    callable_tools = map(inventory.subject, unasked)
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


def _server(catalog: Catalog, name: str) -> Facts:
    config, server = catalog.source.last_valid, catalog.servers.get(name)
    row: Facts = {"name": name, "state": "ready", "tools": 0, "callable": 0, "withheld": []}
    if server is None:
        edit = Edit(("mcp_servers", name, "enabled"), True)
        return row | {"state": "disabled", "fixes": [_fix(catalog, edit)]}
    if server.failure:
        return row | {"state": "unavailable", "error": f"{server.failure}."}

    inventory = catalog.inventory()
    if server not in catalog.exposed_servers():
        inventory = Inventory(config, {name: server.tools})
    groups: dict[tuple[str, str], list[Subject]] = defaultdict(list)
    # The functions for its resources and prompts are ours, not the server's.
    own = [tool.spec.id for tool in (server.tools or {}).values() if not tool.is_ours]
    for tool in sorted(own):
        if (status := inventory.statuses[tool]).reason:
            subject = inventory.subject(tool)
            groups[status.reason, _why(config, status.reason, subject)].append(subject)
    row["needs_approval"] = sorted(t.tool for t in own if inventory.statuses[t].needs_approval)
    row["tools"] = len(own)
    row["callable"] = row["tools"] - sum(map(len, groups.values()))
    for (reason, why), tools in groups.items():
        edits, after = fixes(config, reason, tools), config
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


def _why(config: Config, reason: str, tool: Subject) -> str:
    if reason != "not_exposed":
        return _WHY.get(reason, reason)
    if (keys := fixes(config, reason, [tool])[0].keys)[0] == "mcp_servers":
        return f"{'.'.join(keys)} leaves them out"
    state = "does not select them" if config.code_execution.expose_mcp_tools else "is off or empty"
    return f"code_execution.expose_mcp_tools {state}"


def _fix(catalog: Catalog, edit: Edit) -> Facts:
    source = catalog.source
    fix = {"keys": edit.keys, "value": edit.value, "line": edit.line(source.path)}
    if edit.rules:
        fix["keeps_rules"] = True
    if edit.keys[0] == "mcp_servers":
        # Restrictions add up, so no line of ours lifts one that another client's keys set.
        fix["also_in"] = list(map(str, source.last_valid.mcp_servers[edit.keys[1]].taken_from))
    return fix


def _with_plain_names(row: Facts) -> Facts:
    """A server chose them, and a line break in one would start a line of the report."""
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
            yield "    Each call then waits for your yes. To run some unasked, list those that only"
            key = f"mcp_servers.{row['name']}.read_only_tools"
            yield f"    read in {key}, or give one a rule in grants.allow."
        if after < len(names):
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
