"""Claude Code, and any client with no dialect of its own, such as Cursor, VS Code and Zed."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hermes_host.config.clients import gemini
from hermes_host.config.clients.base import Dialect, Document, RawEntry, names
from hermes_host.config.keys import lookup

DIALECT = Dialect("other", lambda *_: True, withhold=gemini.withhold_tools)


def is_settings(path: Path) -> bool:
    """Its rules hold for servers from any file."""
    return path.name in ("settings.local.json", "managed-settings.json") or (
        path.name == "settings.json" and path.parent.name.startswith(".claude")
    )


def sections_for(document: Document, workspace: Path) -> Iterator[Document]:
    """What `~/.claude.json` has for a folder, which it may file under its repository's root."""
    if isinstance(projects := document.get("projects"), Mapping):
        real = workspace.resolve()
        root = next((f for f in (real, *real.parents) if (f / ".git").exists()), real)
        for folder in dict.fromkeys([workspace, real, root]):
            if isinstance(section := projects.get(str(folder)), Mapping):
                yield section


def plugin_root(path: Path) -> Path | None:
    return next((f for f in path.parents[:3] if (f / ".claude-plugin").is_dir()), None)


def withhold(document: Document, entry: RawEntry) -> None:
    lists = ("disabledMcpServers", "disabledMcpjsonServers")
    allowed = lookup(document, "allowedMcpServers")
    entry.disabled |= (
        any(entry.name in names(lookup(document, key)) for key in lists)
        or _is_among(lookup(document, "deniedMcpServers"), entry)
        or (allowed is not None and not _is_among(allowed, entry))
    )
    for effect in ("deny", "ask"):
        for rule in names(lookup(document, "permissions", effect)):
            unpacked = re.sub(rf"^mcp__plugin_.+?_(?={re.escape(entry.name)}(__|$))", "mcp__", rule)
            for pattern in dict.fromkeys([rule, unpacked]):
                is_whole_server = pattern.count("__") == 1 or pattern == f"mcp__{entry.name}"
                pattern += "__*" * (is_whole_server and "*" not in pattern)
                entry.restrict(effect, entry.tools_in(pattern, "mcp__{}__"))


def command_line(data: Any) -> list[str]:
    parts = (lookup(data, key) or [] for key in ("command", "args"))
    return [str(word) for part in parts for word in (part if isinstance(part, list) else [part])]


def _is_among(listed: Any, entry: RawEntry) -> bool:
    """It names a server in any of three ways."""
    url = lookup(entry.data, "url")
    return any(
        lookup(item, "serverName") == entry.name
        or lookup(item, "serverCommand") == command_line(entry.data)
        or (url is not None and fnmatchcase(str(url), str(lookup(item, "serverUrl"))))
        for item in (listed if isinstance(listed, list) else [])
    )
