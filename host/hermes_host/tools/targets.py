"""The ways in which a cell may name a tool, and what each could mean."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from hermes_stubs.names import NameTable, identifier, may_name_tool_of, prefix
from hermes_stubs.spec import HOST, ToolId


@dataclass(frozen=True)
class Member:
    """A tool that is named as `tools.server.name` or, with `exact`, as `tools.server["name"]`."""

    server: str
    name: str
    exact: bool = False

    def __str__(self) -> str:
        return f"{self.server}/{self.name}"


Target = ToolId | Member | str
"""A cell's name for a tool. A string is a stub name or `server/tool`."""


def servers_named(name: str, servers: Collection[str]) -> list[str]:
    return [server for server in servers if name in (server, identifier(server))]


def possible_servers(target: Target, servers: Collection[str]) -> list[str]:
    """Return the servers that could have the tool, likeliest first. `servers` includes the host."""
    if isinstance(target, ToolId):
        return [target.server] if target.server in servers else []
    if isinstance(target, Member):
        exact = target.exact and target.server in servers
        return [target.server] if exact else servers_named(target.server, servers)
    if "/" in target:
        return [server for server in servers if target.startswith(f"{server}/")]
    if not target.startswith("mcp__"):
        return [HOST]
    found = [server for server in servers if server != HOST and may_name_tool_of(target, server)]
    return sorted(found, key=len, reverse=True)


def possible_tools(target: Target, servers: list[str], table: NameTable) -> list[ToolId]:
    """Return the listed tools that the target could mean. A call needs there to be exactly one."""
    if isinstance(target, ToolId):
        found = [target]
    elif isinstance(target, Member) and target.exact:
        found = [ToolId(server, target.name) for server in servers]
    elif isinstance(target, Member):
        name = target.name
        tails = {name} | {tail for tail in (name[:-1], name[1:]) if identifier(tail) == name}
        names = {prefix(server) + tail for server in servers for tail in tails}
        found = sorted({tool for name in names for tool in table.claimants(name)})
    elif "/" in target:
        found = [ToolId(server, target.removeprefix(f"{server}/")) for server in servers]
    else:
        found = table.claimants(target)
    return [tool for tool in found if tool.server in servers and tool in table.names]


def server_meant(target: Target) -> str:
    """Return the server to name in a message about a target that no configured server has."""
    if not isinstance(target, str):
        return target.server
    return target.split("/")[0] if "/" in target else target.removeprefix("mcp__").split("__")[0]


def target_named(name: str) -> Target:
    """Return the target for a name, which may be spelt as in a cell: `tools.git.git_log`."""
    dotted = re.fullmatch(r"(?:hermes_tools\.)?(?:tools\.)?(\w+)\.(\w+)", name)
    if dotted is None:
        return name
    return dotted[2] if dotted[1] == "hermes_tools" else Member(dotted[1], dotted[2])
