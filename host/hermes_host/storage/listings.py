"""Stores what each server listed last time, so that it need not start to be described.

The gate never reads these files.

A listing is stored under two names. One is for the server's whole entry, with the folder that it
runs in, and only that listing lets the server wait. The other ignores the folder, so that a model
has the tools' names in a new project while the server is still starting.
"""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermes_host.config.models import Config
from hermes_host.errors import HostError
from hermes_host.storage.quota import QuotaFolder

FORMAT = 2
"""Format 1 has only the tools' names and hints, and was stored only under the second name."""

_QUOTA = 64 * 1024 * 1024
_MAX_AGE = 90 * 86400


class ListingFiles:
    """Reads and writes the listings in a config's state folder."""

    def read(self, config: Config, server: str) -> tuple[dict[str, Any], float | None] | None:
        """Return the stored listing and its Unix time, or None if there is no usable one.

        The time is None if the listing was made for another folder, or lacks the schemas.
        """
        exact, similar = _paths(config, server)
        for path in (exact, similar):
            with suppress(OSError, ValueError, RecursionError):
                match json.loads(path.read_bytes()):
                    case {"format": 1, "tools": list(tools)}:
                        return {"tools": tools}, None
                    case {
                        "format": 2,
                        "listed_at": float(listed_at),
                        "listing": {"tools": list(), "instructions": str()} as listing,
                    }:
                        return listing, listed_at if path == exact else None
        return None

    def write(self, config: Config, server: str, listing: dict[str, Any]) -> None:
        """Store a listing. A failure is ignored, since the next host then lists the server."""
        data = json.dumps({"format": FORMAT, "listed_at": time.time(), "listing": listing}).encode()
        for path in _paths(config, server):
            folder = QuotaFolder(path.parent, _QUOTA, _MAX_AGE, "listings")
            with suppress(HostError), folder.draft(len(data), replacing=path.name) as draft:
                draft.write(data)
                draft.commit(path.name)


def _paths(config: Config, server: str) -> tuple[Path, Path]:
    """Return the listing's two files. Both depend on the command, the address and the account."""
    entry = config.mcp_servers[server]
    similar = [server, entry.command, entry.args, entry.url, entry.env, entry.headers]
    # A client's own variables are left out, because some of them differ at each of its starts.
    exact = [*similar, entry.model_dump(mode="json", exclude={*entry.POLICY_KEYS, "base_env"})]
    if entry.command is not None:
        exact.append(os.fspath(entry.cwd or Path.cwd()))
    first, second = (
        hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32] for key in (exact, similar)
    )
    return config.state_folder / "listings" / first, config.state_folder / "listings" / second
