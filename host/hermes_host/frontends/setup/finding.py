"""Finds the servers that a client reaches directly, and the client's rules for their tools."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hermes_host.config.clients import entries
from hermes_host.config.clients.base import RawEntry
from hermes_host.config.clients.claude import command_line
from hermes_host.config.clients.finding import find_entries
from hermes_host.config.fields import truth
from hermes_host.config.keys import Findings, lookup
from hermes_host.config.models import ServerConfig
from hermes_host.errors import ConfigError
from hermes_host.frontends.setup.changes import read_document, value_at
from hermes_host.frontends.setup.clients import ClientApp, Place
from hermes_host.frontends.setup.journal import read_if_there

_PROJECT = re.compile(r"\$\{(workspaceFolder|workspaceRoot|CLAUDE_PROJECT_DIR(:-[^}]*)?)\}")
_RELATIVE_FILE = re.compile(r"\{file:(?![/~])")


@dataclass
class FoundServer:
    """A server that a client reaches directly."""

    name: str
    place: Place
    entry: dict[str, Any]
    """The entry in the client's own format, rewritten to mean the same in another file."""
    denied: list[str] = field(default_factory=list)
    """Patterns of the tools that the client refuses."""
    asked: list[str] = field(default_factory=list)
    """Patterns of the tools for which the client asks for approval."""

    @property
    def command_line(self) -> list[str]:
        return command_line(self.entry)


class ClientFiles:
    """A client's files. All are read at once, so an invalid one stops `setup` before it begins."""

    def __init__(self, client: ClientApp) -> None:
        """Read and parse the files. Raises HostError."""
        self.client = client
        paths = dict.fromkeys([*(place.path for place in client.places), *client.settings])
        self.documents = {path: read_document(read_if_there(path) or b"", path) for path in paths}

    def own_entry(self) -> tuple[str, dict[str, Any]] | None:
        """Return the name and content of the user's entry for hermes-kernel, if there is one."""
        listed = self._listed(self.client.places[0])
        return next(((name, entry) for name, entry in listed if is_ours(entry)), None)

    def names(self) -> set[str]:
        return {name for place in self.client.places for name, _ in self._listed(place)}

    def direct_servers(self) -> Iterator[FoundServer]:
        """Yield the servers that are turned on, other than hermes-kernel itself."""
        # When setup runs in the home folder, a project's file is also the user's file. It is then
        # read once, as the user's.
        for place in {(p.path.resolve(), p.keys): p for p in self.client.places[::-1]}.values():
            for name, entry in self._listed(place):
                is_off = place.has_enabled_key and truth(entry.get("enabled")) is False
                readings = [(self._read(rules, place, name, entry)) for rules in self._rules(place)]
                if not (is_off or is_ours(entry) or any(each.disabled for each in readings)):
                    yield FoundServer(
                        name,
                        place,
                        self._movable(entry, place),
                        sorted({pattern for each in readings for pattern in each.excluded}),
                        sorted({pattern for each in readings for pattern in each.needs_approval}),
                    )

    def _listed(self, place: Place) -> list[tuple[str, dict[str, Any]]]:
        servers = value_at(self.documents[place.path], place.keys) or {}
        if not isinstance(servers, dict):
            raise ConfigError(
                f"{place.path}: {place.keys[-1]} must hold servers under their names."
            )
        address_keys = ("command", "url", "httpUrl", "serverUrl")
        return [(n, e) for n, e in servers.items() if any(lookup(e, key) for key in address_keys)]

    def _rules(self, place: Place) -> Iterator[dict[str, Any]]:
        """Yield each section that may hold rules: a file's top level, or this project's part."""
        is_mcp_json = place.path.name == ".mcp.json"
        sections = [value_at(self.documents[p.path], p.keys[:-1]) for p in self.client.places]
        for rules in (*self.documents.values(), *sections):
            if isinstance(rules, dict):
                yield {
                    k: v for k, v in rules.items() if is_mcp_json or k != "disabledMcpjsonServers"
                }

    def _read(self, rules: dict[str, Any], place: Place, name: str, entry: Any) -> RawEntry:
        """Return an entry as the config's loader would read it under these rules."""
        section = place.keys[-1]
        found = find_entries(rules | {section: {name: entry}}, place.path, Findings())
        raw = next(each for each in found if each.data is entry)
        # A grant cannot have exceptions, so such a rule applies to its whole pattern.
        for effect, pattern, _ in raw.with_exceptions:
            raw.restrict(effect, [pattern])
        # Gemini's file of switches, and a project's file in opencode, turn a server off with an
        # entry that holds nothing else.
        switch = value_at(rules, [section, name]) or rules.get(name.lower())
        raw.disabled |= switch == {"enabled": False}
        return raw

    def _movable(self, entry: dict[str, Any], place: Place) -> dict[str, Any]:
        """Return the entry with its relative paths and its references to the project resolved."""
        project = place.project and str(place.project).replace("${", "$${")

        def rewritten(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: rewritten(inner) for key, inner in value.items()}
            if not isinstance(value, str):
                return list(map(rewritten, value)) if isinstance(value, list) else value
            if not self.client.expands_variables:
                return value.replace("${", "$${")
            value = _RELATIVE_FILE.sub(lambda _: f"{{file:{place.path.parent}/", value)
            return _PROJECT.sub(lambda _: project, value) if project else value

        moved: dict[str, Any] = rewritten(entry)
        if project and "command" in moved:
            moved.setdefault("cwd", project)
        for key in moved.keys() & {"cwd", "envFile"}:
            if not str(moved[key]).startswith(("/", "~", "$", "{")):
                moved[key] = os.path.join(project or "${workspaceFolder}", str(moved[key]))
        return moved


def is_ours(entry: dict[str, Any]) -> bool:
    """Return whether a client's entry runs hermes-kernel."""
    program, *arguments = command_line(entry) or [""]
    return entries.is_this_program(ServerConfig(command=program, args=tuple(arguments)))


def config_named_by(entry: dict[str, Any]) -> Path | None:
    """Return the config that an entry for hermes-kernel names, if it names one."""
    words = [part for word in command_line(entry) for part in re.split(r"(?<=^--config)=", word)]
    named = words[words.index("--config") + 1 :] if "--config" in words else []
    path = named[0] if named else value_at(entry, ["env", "HERMES_KERNEL_CONFIG"])
    return Path(path).expanduser().absolute() if path else None
