"""Starts the servers under the planned config to learn what cells could call, and calls no tool."""

import re
from collections.abc import Collection, Mapping
from contextlib import closing

from hermes_host.config.models import Config
from hermes_host.config.source import ConfigSource
from hermes_host.launchers.servers.confined import confine_server
from hermes_host.policy.tool_policy import policy_of
from hermes_host.policy.urls import declares_a_url
from hermes_host.processes.reaper import Reaper
from hermes_host.storage.listings import ListingFiles
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.inventory import Inventory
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


Listing = Mapping[str, Tool]


async def probe_servers(
    config: Config, names: Collection[str], *, is_for_real: bool
) -> dict[str, Listing | str]:
    """Return each named server's tools, or why it failed. If `is_for_real`, store the listings."""
    with closing(Reaper()) as reaper:
        catalog = Catalog(ConfigSource(config), reaper, confine_server, ListingFiles())
        try:
            catalog.config()
            if is_for_real:  # The agent's first turn then has the tools' names.
                catalog.use_stored_listings()
            servers = [server for name, server in catalog.servers.items() if name in names]
            await catalog.refresh(servers)
            unknown: dict[str, Listing | str] = dict.fromkeys(names, "our config turns it off")
            return unknown | {each.name: each.failure or each.tools or {} for each in servers}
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


def likely_reads(config: Config, server: str, listing: Listing) -> dict[str, str]:
    """Return the tools that seem only to read but lack a hint, each with its summary."""
    inventory = Inventory(config, {server: listing})
    found = {}
    for id, tool in inventory.tools.items():
        policy = policy_of(config, inventory.facts(id))
        can_be_vouched_for = inventory.statuses[id].reason in (None, "untrusted", "not_read_only")
        is_undecided = policy.ungranted and not policy.ask and not tool.is_ours
        if can_be_vouched_for and is_undecided and is_likely_read(tool):
            found[id.tool] = summary(tool.spec.description)
    return found


def count_tools(config: Config, server: str, listing: Listing) -> dict[str, int]:
    """Count a server's tools by what the gate does with a call, under words for the user."""
    inventory = Inventory(config, {server: listing})
    counts = dict.fromkeys(
        ["allowed unasked", "judged by their arguments", "asked about", "refused"], 0
    )
    for id, tool in inventory.tools.items():
        status, policy = inventory.statuses[id], policy_of(config, inventory.facts(id))
        is_allowed = not policy.ungranted or any(not rule.when for rule in policy.allow)
        takes_urls = policy.checks_urls and declares_a_url(tool.spec.input_schema)
        if tool.is_ours:
            continue
        if not status.callable:
            counts["refused"] += 1
        elif status.needs_approval:
            counts["asked about"] += 1
        elif policy.ask or policy.deny or takes_urls or not is_allowed:
            counts["judged by their arguments"] += 1
        else:
            counts["allowed unasked"] += 1
    return counts
