"""Finds the server entries in any client's file, and the restrictions stated outside them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hermes_host.config.clients import claude, gemini, goose
from hermes_host.config.clients.base import Document, RawEntry
from hermes_host.config.clients.dialects import dialect_of
from hermes_host.config.fields import truth
from hermes_host.config.keys import Findings, lookup, restricts, shape, shown

# The top-level keys that this module reads.
SECTIONS = {
    shape(key)
    for key in (
        *("mcp_servers", "servers", "mcp", "mcp.servers", "context_servers"),
        *("tools", "excludeTools", "permission", "permissions", "allowMCPServers"),
        *("excludeMCPServers", "disabledMcpServers", "disabledMcpjsonServers"),
        *("extensions", "deniedMcpServers", "allowedMcpServers"),
    )
}
_CONNECTING = {"command", "url", "httpurl", "serverurl"}
# A file in one of these, or with one of these names, belongs to the project around it.
_PROJECT_FOLDERS = {".vscode", ".cursor", ".gemini", ".zed", ".codex", ".roo", ".pi"}
_PROJECT_FILES = {".mcp.json", "opencode.json", "opencode.jsonc", "crush.json", ".crush.json"}
# These folders hold the user's own settings or the copies that `setup` made, and are no projects.
_OWN_FOLDERS = ("opencode", "crush", "servers")


def project_of(path: Path) -> Path | None:
    """Return the folder of the project that a client's file belongs to, if any."""
    if path.parent.name in _PROJECT_FOLDERS:
        folder = path.parents[1]
    elif path.name in _PROJECT_FILES and path.parent.name not in _OWN_FOLDERS:
        folder = path.parent
    else:
        return None
    belongs_to_plugin = path.name == ".mcp.json" and claude.plugin_root(path) == folder
    return None if belongs_to_plugin or folder == Path.home() else folder


def find_entries(document: Mapping[Any, Any], path: Path | None, found: Findings) -> list[RawEntry]:
    """Return a file's server entries, with that file's rules applied. Errors go to `found`."""
    entries = []
    for section, servers in _sections(document, path, found):
        for key, data in servers.items():
            name = str(key).strip()
            if restricts(name) and not _connects(data):
                found.errors.append(
                    f"{section}: {name!r} stands among the servers, where it has no effect. "
                    "Check its indentation."
                )
            elif isinstance(data, Mapping) or not name.startswith(("//", "$", "_comment")):
                name = name if isinstance(data, Mapping) else shown(name)
                dialect = dialect_of(section, data, path)
                entries.append(RawEntry(name, f"{section}.{name}", data, dialect))
    for entry in entries:
        claude.apply_rules(document, entry)
        gemini.apply_server_rules(document, entry)
        entry.dialect.apply_rules(document, entry)
    return entries


def apply_rules_of(document: Document, path: Path, entry: RawEntry) -> None:
    """Apply the rules of another file to an entry, if its client would apply them."""
    if claude.is_settings(path):
        claude.apply_rules(document, entry)
    elif entry.dialect.is_its_file(path):
        entry.dialect.apply_rules(document, entry)


def is_for_rules(path: Path) -> bool:
    """Whether a file is useful for its rules even if it names no servers."""
    return claude.is_settings(path) or goose.DIALECT.is_its_file(path)


def _sections(
    document: Document, path: Path | None, found: Findings
) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Yield the name and the entries of each section that holds servers."""
    # A plugin's file may hold its servers at the top level.
    is_bare = path is not None and path.name == ".mcp.json"
    if is_bare and not any(shape(key) in ("mcpservers", "servers") for key in document):
        yield "mcpServers", {key: entry for key, entry in document.items() if _connects(entry)}
        return
    for key, value in document.items():
        name, form = str(key).strip(), shape(key)
        if form in ("mcpservers", "contextservers", "mcp.servers"):
            if isinstance(value, Mapping):
                yield name, value
            elif value:
                found.errors.append(f"{name} must hold each server under its name.")
        elif form == "extensions" and isinstance(value, Mapping):
            yield name, {k: entry for k, entry in value.items() if goose.is_server(entry)}
        elif form in ("servers", "mcp") and isinstance(value, Mapping):
            # Other programs keep unrelated settings under these two.
            yield name, {k: entry for k, entry in value.items() if _is_entry(entry)}
            nested = lookup(value, "servers")
            if form == "mcp" and isinstance(nested, Mapping) and not _is_entry(nested):
                yield f"{name}.servers", nested


def _connects(data: Any) -> bool:
    return isinstance(data, Mapping) and any(shape(key) in _CONNECTING for key in data)


def _is_entry(data: Any) -> bool:
    return _connects(data) or bool(lookup(data, "type")) or truth(lookup(data, "enabled")) is False
