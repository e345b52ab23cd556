"""Turns one entry of a followed client into a `ServerConfig`."""

from collections.abc import Mapping
from pathlib import Path

from hermes_host.config.clients import entries
from hermes_host.config.clients.base import RawEntry
from hermes_host.config.following.files import Files
from hermes_host.config.following.start import Start
from hermes_host.config.keys import Findings
from hermes_host.config.models import ServerConfig
from hermes_host.config.secrets.variables import Variables


def server_config(
    entry: RawEntry,
    start: Start,
    files: Files,
    *,
    base_env: Mapping[str, str],
    roots: tuple[Path, ...],
) -> ServerConfig:
    """Read an entry. One that cannot work gets a `problem`.

    Leave the client's rules and switches out of the entry's data. Its variables are expanded as in
    our own config, so a reader that expands them as its client does must pass `verbatim` data.
    """
    found = Findings()
    variables = Variables(files.read, files.secrets, start.variables, start.folder, start.folder)
    server = entries.combine(entry.name, [entries.read_entry(entry, variables, found)])
    if found.errors:
        return ServerConfig(problem=" ".join(found.errors).removesuffix("."))
    # Only our own config can vouch for a tool.
    given: dict[str, object] = {"roots": roots, "read_only_tools": ()}
    if server.command:
        given |= {"cwd": server.cwd or start.folder, "base_env": dict(base_env)}
    return server.model_copy(update=given)
