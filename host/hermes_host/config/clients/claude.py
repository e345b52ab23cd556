"""The dialect of Claude Code, and of any client without its own: Cursor, VS Code, Zed and more."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hermes_host.config.clients import gemini
from hermes_host.config.clients.base import Dialect, Document, RawEntry, names
from hermes_host.config.keys import lookup

DIALECT = Dialect("other", lambda *_: True, apply_rules=gemini.apply_tool_rules)


def is_settings(path: Path) -> bool:
    """Whether this is a settings file of Claude Code, whose rules apply to every file's servers."""
    return path.name in ("settings.local.json", "managed-settings.json") or (
        path.name == "settings.json" and path.parent.name.startswith(".claude")
    )


def sections_for(document: Document, workspace: Path) -> Iterator[Document]:
    """Yield the sections of `~/.claude.json` for a workspace, or for its repository's root."""
    projects = document.get("projects")
    if isinstance(projects, Mapping):
        real = workspace.resolve()
        root = next((f for f in (real, *real.parents) if (f / ".git").exists()), real)
        for folder in dict.fromkeys([workspace, real, root]):
            section = projects.get(str(folder))
            if isinstance(section, Mapping):
                yield section


def plugin_root(path: Path) -> Path | None:
    """Return the folder of the Claude Code plugin that the file belongs to, if any."""
    return next((f for f in path.parents[:3] if (f / ".claude-plugin").is_dir()), None)


def apply_rules(document: Document, entry: RawEntry) -> None:
    """Apply Claude Code's lists of servers and its `permissions` to an entry."""
    lists = ("disabledMcpServers", "disabledMcpjsonServers")
    allowed = lookup(document, "allowedMcpServers")
    entry.disabled |= (
        any(entry.name in names(lookup(document, key)) for key in lists)
        or _is_among(lookup(document, "deniedMcpServers"), entry)
        or (allowed is not None and not _is_among(allowed, entry))
    )
    for effect in ("deny", "ask"):
        for rule in names(lookup(document, "permissions", effect)):
            without_plugin = re.sub(
                rf"^mcp__plugin_.+?_(?={re.escape(entry.name)}(__|$))", "mcp__", rule
            )
            for pattern in dict.fromkeys([rule, without_plugin]):
                is_whole_server = pattern.count("__") == 1 or pattern == f"mcp__{entry.name}"
                if is_whole_server and "*" not in pattern:
                    pattern += "__*"
                entry.restrict(effect, entry.tools_in(pattern, "mcp__{}__"))


def command_line(data: Any) -> list[str]:
    parts = (lookup(data, key) or [] for key in ("command", "args"))
    return [str(word) for part in parts for word in (part if isinstance(part, list) else [part])]


def _is_among(listed: Any, entry: RawEntry) -> bool:
    """Whether a list names the server, by its name, its command or its URL."""
    url = lookup(entry.data, "url")
    return any(
        lookup(item, "serverName") == entry.name
        or lookup(item, "serverCommand") == command_line(entry.data)
        or (url is not None and fnmatchcase(str(url), str(lookup(item, "serverUrl"))))
        for item in (listed if isinstance(listed, list) else [])
    )
