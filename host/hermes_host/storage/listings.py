"""Stores the tool names and hints that each server listed last time.

They are used only to describe the tools before a server has connected. The gate never reads them.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermes_host.config.models import Config
from hermes_host.errors import HostError
from hermes_host.storage.quota import QuotaFolder

FORMAT = 1
_QUOTA = 64 * 1024 * 1024
_MAX_AGE = 90 * 86400


def read_listing(config: Config, server: str) -> list[Any] | None:
    """Return the stored entries, in MCP's form, or None if there is no usable listing."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(_path(config, server).read_bytes())
        return list(stored["tools"]) if stored["format"] == FORMAT else None
    return None


def write_listing(config: Config, server: str, entries: list[Any]) -> None:
    """Store a listing. A failure is ignored, as only the next run's first description suffers."""
    path, data = _path(config, server), json.dumps({"format": FORMAT, "tools": entries}).encode()
    folder = QuotaFolder(path.parent, _QUOTA, _MAX_AGE, "listings")
    with suppress(HostError), folder.draft(len(data), replacing=path.name) as draft:
        draft.write(data)
        draft.commit(path.name)


def _path(config: Config, server: str) -> Path:
    """Return the listing's file. It depends on the command, address and account, as tools do."""
    entry = config.mcp_servers[server]
    key = json.dumps([server, entry.command, entry.args, entry.url, entry.env, entry.headers])
    return config.state_folder / "listings" / hashlib.sha256(key.encode()).hexdigest()[:32]
