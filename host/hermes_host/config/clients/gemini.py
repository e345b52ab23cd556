"""Gemini CLI, and Qwen Code, which has its format."""

from pathlib import Path
from typing import Any

from hermes_host.config.clients.base import Dialect, Document, RawEntry, has_any, names
from hermes_host.config.fields import truth
from hermes_host.config.keys import lookup, shape

# Its own shell tool, which its users withhold far more often than any server's.
_SHELL = ("run_shell_command", "ShellTool")


def _is_its_file(path: Path) -> bool:
    return bool({".gemini", ".qwen", "gemini.json"} & {path.parent.name, path.name})


def _claims(section: str, data: Any, path: Path | None) -> bool:
    return shape(section) == "mcpservers" and (
        (path is not None and _is_its_file(path))
        or has_any(data, "httpUrl", "includeTools", "excludeTools")
        or truth(lookup(data, "trust")) is not None
    )


def withhold_servers(document: Document, entry: RawEntry) -> None:
    for keys in (("mcp", "allowed"), ("allowMCPServers",)):
        allowed = lookup(document, *keys)
        entry.disabled |= allowed is not None and entry.name not in names(allowed)
    for keys in (("mcp", "excluded"), ("excludeMCPServers",)):
        entry.disabled |= entry.name in names(lookup(document, *keys))


def withhold_tools(document: Document, entry: RawEntry) -> None:
    for keys in (("excludeTools",), ("tools", "exclude")):
        for name in names(lookup(document, *keys)):
            if "__" in name or name.startswith("mcp_"):
                entry.restrict("deny", entry.tools_in(name, "{}__", "mcp_{}_"))
            elif not name.startswith(_SHELL):
                entry.restrict("deny", [name])


def _withhold(document: Document, entry: RawEntry) -> None:
    withhold_servers(document, entry)
    withhold_tools(document, entry)


DIALECT = Dialect(
    "gemini",
    _claims,
    timeout="milliseconds",
    has_bare_variables=True,
    withhold=_withhold,
    is_its_file=_is_its_file,
)
