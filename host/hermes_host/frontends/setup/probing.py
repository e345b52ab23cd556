"""Starts the servers under the planned config to learn what cells could call, and calls no tool."""

import re
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field

from hermes_host.config.models import Config
from hermes_host.config.source import ConfigSource
from hermes_host.launchers.servers.confined import confine_server
from hermes_host.policy.tool_policy import policy_of
from hermes_host.processes.reaper import Reaper
from hermes_host.storage.listings import write_listing
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.inventory import Inventory
from hermes_host.tools.servers.listing import names_and_hints
from hermes_host.tools.tool import Tool
from hermes_stubs.search import summary

_READING = {
    *("get", "list", "search", "read", "find", "retrieve", "describe", "show", "view", "lookup"),
    *("status", "diff", "count", "inspect", "tree", "info", "history", "stats"),
}
# One of these words in a name outweighs any reading word, as in get_or_create and mark_as_read.
_WRITING = {
    *("create", "update", "delete", "write", "set", "add", "remove", "edit", "move", "rename"),
    *("run", "exec", "execute", "eval", "evaluate", "query", "sql", "send", "post", "put", "patch"),
    *("push", "merge", "mark", "clear", "reset", "drop", "insert", "upsert", "append", "replace"),
    *("save", "upload", "download", "start", "stop", "kill", "cancel", "close", "apply", "change"),
    *("modify", "sync", "install", "deploy", "publish", "approve", "archive", "restore", "refresh"),
    *("toggle", "enable", "disable", "register", "submit", "generate", "pop", "manage"),
    *("and", "or"),
}


@dataclass
class ServerProbe:
    """One server's tools, grouped by what the gate would do, or why the server did not start."""

    failure: str | None = None
    unasked: list[str] = field(default_factory=list)
    asking: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    likely_reads: dict[str, str] = field(default_factory=dict)
    """The tools that seem only to read, each with the start of its description."""


async def probe_servers(
    config: Config, names: Collection[str], *, is_for_real: bool
) -> dict[str, ServerProbe]:
    """Start and list the named servers. If `is_for_real`, also store their listings."""
    with closing(Reaper()) as reaper:
        catalog = Catalog(ConfigSource(config), reaper, confine_server)
        try:
            catalog.config()
            servers = [server for name, server in catalog.servers.items() if name in names]
            await catalog.refresh(servers)
            # The listings are stored so that the agent's first turn has the tools' names.
            for server in servers:
                if server.tools is not None and is_for_real:
                    write_listing(config, server.name, names_and_hints(server.tools.values()))
            inventory = Inventory(config, {server.name: server.tools for server in servers})
            return {name: ServerProbe() for name in names} | {
                server.name: ServerProbe(server.failure)
                if server.failure
                else _group_tools(server.name, inventory)
                for server in servers
            }
        finally:
            await catalog.close()


def is_likely_read(tool: Tool) -> bool:
    """Guess from a tool's name whether it only reads. A person must confirm the guess."""
    name = tool.spec.id.tool
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    # A name with glob characters or a comma could select other tools too.
    is_plain = re.fullmatch(r"[\w.:/-]+", name, re.ASCII) is not None
    reads = tool.read_only or bool(words & _READING and not words & _WRITING)
    return is_plain and reads and not tool.is_marked_writing


def _group_tools(server: str, inventory: Inventory) -> ServerProbe:
    found = ServerProbe()
    for id, tool in inventory.tools.items():
        if id.server != server or tool.is_ours:
            continue
        status, facts = inventory.statuses[id], inventory.facts(id)
        kind = found.asking if status.needs_approval else found.unasked
        (kind if status.callable else found.refused).append(id.tool)
        can_be_vouched_for = status.reason in (None, "untrusted", "not_read_only")
        policy = policy_of(inventory.config, facts)
        if can_be_vouched_for and policy.ungranted and not policy.ask and is_likely_read(tool):
            found.likely_reads[id.tool] = summary(tool.spec.description)
    return found
