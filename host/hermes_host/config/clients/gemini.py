"""The dialect of Gemini CLI and Qwen Code."""

from pathlib import Path
from typing import Any

from hermes_host.config.clients.base import Dialect, Document, RawEntry, has_any, names
from hermes_host.config.fields import truth
from hermes_host.config.keys import lookup, shape

# These name Gemini's own shell tool, which users exclude far more often than a server's tool.
_SHELL = ("run_shell_command", "ShellTool")


def _is_its_file(path: Path) -> bool:
    return bool({".gemini", ".qwen", "gemini.json"} & {path.parent.name, path.name})


def _claims(section: str, data: Any, path: Path | None) -> bool:
    return shape(section) == "mcpservers" and (
        (path is not None and _is_its_file(path))
        or has_any(data, "httpUrl", "includeTools", "excludeTools")
        or truth(lookup(data, "trust")) is not None
    )


def apply_server_rules(document: Document, entry: RawEntry) -> None:
    """Disable the entry if the file's lists of allowed and excluded servers say so."""
    for keys in (("mcp", "allowed"), ("allowMCPServers",)):
        allowed = lookup(document, *keys)
        entry.disabled |= allowed is not None and entry.name not in names(allowed)
    for keys in (("mcp", "excluded"), ("excludeMCPServers",)):
        entry.disabled |= entry.name in names(lookup(document, *keys))


def apply_tool_rules(document: Document, entry: RawEntry) -> None:
    """Exclude the entry's tools that the file's top-level lists exclude."""
    for keys in (("excludeTools",), ("tools", "exclude")):
        for name in names(lookup(document, *keys)):
            if "__" in name or name.startswith("mcp_"):
                entry.restrict("deny", entry.tools_in(name, "{}__", "mcp_{}_"))
            elif not name.startswith(_SHELL):
                entry.restrict("deny", [name])


def _apply_rules(document: Document, entry: RawEntry) -> None:
    apply_server_rules(document, entry)
    apply_tool_rules(document, entry)


DIALECT = Dialect(
    "gemini",
    _claims,
    timeout="milliseconds",
    has_bare_variables=True,
    apply_rules=_apply_rules,
    is_its_file=_is_its_file,
)
