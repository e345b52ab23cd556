"""Reads a client whose files cannot turn a server off: Cursor, VS Code and Claude Desktop.

For these, `setup` removes the entry from the client's file. The switch that it records has that
entry as its value and names the file, so a project's entry is served only in that project.

None of these clients has been run with hermes-kernel. What is here comes from their documentation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hermes_host.config.clients.entries import is_this_program
from hermes_host.config.clients.finding import find_entries
from hermes_host.config.following.files import Files
from hermes_host.config.following.servers import server_config
from hermes_host.config.following.start import Start
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import ClientView, FollowedServer
from hermes_host.config.keys import Findings
from hermes_host.errors import ConfigError


@dataclass(frozen=True)
class Layout:
    """Where one such client lists its servers."""

    section: str
    user_file: Callable[[Start], Path]
    project_file: str | None = None
    """The path of a project's file, from the project's folder."""
    expands_variables: bool = True

    def read(self, start: Start, files: Files, ours: frozenset[Switch]) -> ClientView:
        """Return the user's servers and those of the nearest project, whose entries win."""
        paths = [self.user_file(start)]
        for folder in (start.folder, *start.folder.parents) if self.project_file else ():
            path = folder / str(self.project_file)
            if path != paths[0] and files.exists(path):
                paths.append(path)
                start = replace(start, folder=folder)
                break
        servers: dict[str, FollowedServer] = {}
        for path in paths:
            listed = files.document(path).get(self.section) or {}
            if not isinstance(listed, dict):
                raise ConfigError(f"{path}: {self.section} must hold servers by name.")
            removed = {each.keys[-1]: each.value for each in ours if each.file == path}
            for name, entry in sorted((removed | listed).items()):
                switch = Switch(path, (self.section, name), entry)
                server = self._server(switch, start, files, is_listed=name in listed)
                weaker = servers.get(name)
                if server and server.state == "served" and weaker and weaker.state == "direct":
                    reason = f"the client would use the entry of that name in {weaker.file}"
                    server = replace(server, reason=reason)
                if server:
                    servers[name] = server
        return ClientView(servers)

    def _server(
        self, switch: Switch, start: Start, files: Files, *, is_listed: bool
    ) -> FollowedServer | None:
        """Read one entry. Return None if it is our own, or is not a server."""
        data = switch.value if self.expands_variables else _escaped(switch.value)
        found = find_entries({self.section: {switch.keys[-1]: data}}, switch.file, Findings())
        if not found:
            return None
        roots = (start.folder,) if self.project_file else ()
        config = server_config(found[0], start, files, base_env=start.variables, roots=roots)
        if is_this_program(config):
            return None
        if not config.enabled:
            return FollowedServer(config, switch.file, "off", "its entry is disabled")
        if is_listed:
            return FollowedServer(config, switch.file, "direct", "the client lists it", switch)
        return FollowedServer(config, switch.file, "served", switch=switch)


def _escaped(value: Any) -> Any:
    """Return an entry in which nothing is read as a reference to a variable."""
    if isinstance(value, dict):
        return {key: _escaped(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return value.replace("${", "$${") if isinstance(value, str) else value
