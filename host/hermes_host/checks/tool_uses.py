"""Compares the tools that a cell is certain to use with the servers' listings."""

import asyncio
import math
import time
from collections.abc import Sequence

from hermes_host.errors import ConfigError
from hermes_host.policy import gate
from hermes_host.tools import targets
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.servers.server import Server
from hermes_host.tools.tool import Tool
from hermes_stubs.check import findings
from hermes_stubs.check.findings import Finding
from hermes_stubs.check.scan import Use
from hermes_stubs.check.scope import ToolRef
from hermes_stubs.render import fixed
from hermes_stubs.schema.interface import parameters
from hermes_stubs.spec import HOST, ToolId


def helper_names(catalog: Catalog) -> set[str]:
    """The names in `hermes_tools` that are not tools. A registered function replaces a helper."""
    tools = catalog.inventory().tools
    return {name for name in (*fixed.NAMES, *fixed.HELPERS) if ToolId(HOST, name) not in tools}


async def judge(catalog: Catalog, uses: Sequence[Use], timeout: float) -> list[Finding]:
    """Return the faults in these uses of tools.

    An old listing is enough to pass a cell. Before a fault is reported, the listing is refreshed,
    since the server's tools may have changed.
    """
    began = time.monotonic()
    named = {name for tool in {use.tool for use in uses} for name in _servers_of(catalog, tool)}
    servers = [server for server in catalog.exposed_servers() if server.name in named]
    await list_within([server for server in servers if server.is_unlisted], began, timeout)
    if not (found := _findings(catalog, uses, doubtful=set())):
        return []
    if any(finding.kind == "unknown_tool" for finding in found):
        for server in catalog.exposed_servers():
            # A server that has only just started may have the name to suggest, so wait for it.
            if server.is_unlisted:
                await list_within([server], min(server.started_at or began, began), timeout)
    late = await list_within([s for s in servers if not s.is_current(began)], began, timeout)
    return _findings(catalog, uses, doubtful=late)


async def list_within(servers: Sequence[Server], began: float, timeout: float) -> set[str]:
    """Refresh these servers' listings, and return the names of those that failed or were late.

    This stops waiting before a listing times out, so that the cell's own call can join the same
    attempt.
    """
    listings = {server: server.refresh() for server in servers if not server.failure}
    for server, listing in listings.items():
        deadline = began + min(timeout, server.config.connect_timeout / 2)
        await asyncio.wait([listing], timeout=max(deadline - time.monotonic(), 0))
    return {
        server.name
        for server in servers
        if not (server in listings and listings[server].done() and server.is_current(-math.inf))
    }


def _findings(catalog: Catalog, uses: Sequence[Use], doubtful: set[str]) -> list[Finding]:
    """Judge the uses in order, up to the first whose outcome cannot be known.

    `doubtful` names the servers whose listings may be out of date.
    """
    try:
        config = catalog.config()
    except ConfigError:
        return []
    inventory = catalog.inventory()
    listed = {HOST, *(s.name for s in catalog.exposed_servers() if not s.is_unlisted)} - doubtful
    calls_raise = config.code_execution.tool_errors == "raise"
    found: list[Finding] = []
    reported: set[tuple[str | None, str]] = set()
    for use in uses:
        servers = _servers_of(catalog, use.tool)
        tools = targets.possible_tools(_target(use.tool), servers, inventory.table)
        facts = inventory.facts(tools[0]) if len(tools) == 1 else None
        is_positional = use.arguments is not None and use.arguments.positional
        if use.how == "call" and not (calls_raise or is_positional):
            continue
        if not listed.issuperset(servers) or (tools and not facts):
            break
        if facts is None:
            spelling = use.tool.server, use.tool.name
            if not use.after_call and spelling not in reported:
                reported.add(spelling)
                helpers = [*fixed.NAMES, *fixed.HELPERS] if use.tool.server is None else []
                known = [*inventory.callable_names.values(), *helpers]
                found.append(findings.unknown_tool(use, known))
        elif gate.check_tool(config, facts):
            if calls_raise:
                break  # The cell ends here, with a refusal that the gate must give and record.
        elif use.arguments is not None:
            tool = inventory.tools[facts.id]
            unknown = _forbidden(tool, findings.unknown_arguments(use.arguments, tool.spec))
            found += filter(None, [findings.wrong_arguments(use, tool.spec, facts.name, unknown)])
    return list(dict.fromkeys(found))


def _forbidden(tool: Tool, unknown: list[str]) -> list[str]:
    """Return the unknown arguments if the gate would refuse them, and otherwise none.

    The gate has to be asked, because it checks only the required names if a schema is broken.
    """
    if not unknown:
        return []
    required = [p.name for p in parameters(tool.spec.input_schema) if p.required]
    return unknown if tool.rules.problem(dict.fromkeys([*required, *unknown])) else []


def _servers_of(catalog: Catalog, tool: ToolRef) -> list[str]:
    configured = {*catalog.source.last_valid.mcp_servers, HOST}
    return targets.possible_servers(_target(tool), configured)


def _target(tool: ToolRef) -> targets.Target:
    return tool.name if tool.server is None else targets.Member(tool.server, tool.name, tool.exact)
