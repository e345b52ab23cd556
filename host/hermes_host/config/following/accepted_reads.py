"""Applies the tools that the user has accepted as read-only in `setup` to the servers they meant.

A name is not enough to know a server by, since another project may give that name to another
program. So each acceptance, which `setup` keeps in the record of switches, also has the file that
defines the server, a digest of how it is reached, and its project if it belongs to one.
"""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from hermes_host.config.following.files import Files
from hermes_host.config.following.view import ClientView, FollowedServer
from hermes_host.errors import ConfigError

KEY = "read_only_tools"


def identity(name: str, server: FollowedServer) -> dict[str, str]:
    """Return the fields by which an acceptance knows its server."""
    address = json.dumps([server.config.command_line, server.config.url])
    digest = hashlib.sha256(address.encode()).hexdigest()[:32]
    return {"server": name, "file": str(server.file), "address": digest}


def acceptance(
    name: str, server: FollowedServer, project: Path | None, tools: list[str]
) -> dict[str, Any]:
    """Return the item to record. `project` is None for a server that every project has."""
    return identity(name, server) | {"project": project and str(project), "tools": tools}


def with_accepted_reads(
    view: ClientView, client: str, folder: Path, record: Path, files: Files
) -> ClientView:
    """Return the view with the accepted tools in each server's config. Raises ConfigError."""
    servers = dict(view.servers)
    try:
        for item in files.document(record).get(KEY, {}).get(client, ()):
            name = item["server"]
            server = servers.get(name)
            is_in_project = folder.is_relative_to(item["project"] or folder)
            if server and is_in_project and identity(name, server).items() <= item.items():
                tools = (*server.config.read_only_tools, *map(str, item["tools"]))
                config = server.config.model_copy(update={KEY: tools})
                servers[name] = replace(server, config=config)
    except (AttributeError, KeyError, TypeError):
        raise ConfigError(f"{record} is damaged under {KEY}. Restore it from a backup.") from None
    return replace(view, servers=servers)
