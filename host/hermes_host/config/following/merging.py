"""Adds the servers and rules of the followed clients to our own config."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape, has_magic
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from hermes_host.config.clients import entries
from hermes_host.config.conditions import RealPath
from hermes_host.config.following.accepted_reads import with_accepted_reads
from hermes_host.config.following.files import Files
from hermes_host.config.following.readers.table import READERS, read_client
from hermes_host.config.following.start import Start
from hermes_host.config.following.switches import read_record
from hermes_host.config.following.view import ClientView, FollowedServer
from hermes_host.config.models import Config, ServerConfig
from hermes_host.config.rules import ServerRules, client_rule
from hermes_host.errors import ConfigError


@dataclass(frozen=True)
class Following:
    """Where a host was started, and for which client. With no client, it follows them all."""

    start: Start
    client: str | None = None

    def __post_init__(self) -> None:
        if self.client is not None and self.client not in READERS:
            raise ConfigError(f"client must be one of {', '.join(READERS)}.")


def with_followed(
    config: Config, following: Following, files: Files, record: Path
) -> tuple[Config, dict[str, ClientView]]:
    """Return the config with its followed clients added, and their views. Raises ConfigError."""
    ours = read_record(record, files)
    views = {
        client: read_client(client, following.start, files, ours.get(client, frozenset()))
        for client in config.follow
        if following.client in (None, client)
    }
    views = {
        client: with_accepted_reads(view, client, following.start.folder, record, files)
        for client, view in views.items()
    }
    warnings = [warning for view in views.values() for warning in view.warnings]
    if not views:
        warnings.append(
            f"The config does not follow {following.client}. "
            f"To follow it, run hermes-kernel setup {following.client}."
        )
    settings = config.code_execution
    unreadable = _hidden(views, settings.workspace or following.start.folder)
    hide = tuple(dict.fromkeys((*settings.sandbox.hide, *unreadable)))
    sandbox = settings.sandbox.model_copy(update={"hide": hide})
    edit_rules = tuple(
        client_rule(rule.effect, rule.origin, (("path", _InFiles(rule.glob)),))
        for view in views.values()
        for rule in view.edit_rules
    )
    servers, not_served = _servers(config.mcp_servers, views)
    secrets = sorted({*config.secrets, *files.secrets}, key=lambda secret: (-len(secret), secret))
    changes = {
        "mcp_servers": servers,
        "not_served": not_served,
        "code_execution": settings.model_copy(update={"sandbox": sandbox}),
        "edit_rules": edit_rules,
        "warnings": (*config.warnings, *warnings),
        "secrets": tuple(secrets),
    }
    return config.model_copy(update=changes), views


def _hidden(views: Mapping[str, ClientView], workspace: Path) -> Iterator[str]:
    """Yield the entries of `sandbox.hide` for the clients' rules against reading files.

    A sandbox always shows its workspace, so a rule that covers that folder hides what is in it.
    """
    real = os.path.realpath(workspace)
    for glob in (glob for view in views.values() for glob in view.unreadable):
        yield glob
        if _InFiles(glob).fits(real, PurePath):
            yield f"{escape(real)}/*"


def _servers(
    own: Mapping[str, ServerConfig], views: Mapping[str, ClientView]
) -> tuple[dict[str, ServerConfig], dict[str, str]]:
    """Return the servers to run, and for each of the clients' other servers why it is left out."""
    servers, not_served = {}, {}
    for name in dict.fromkeys([*own, *(name for view in views.values() for name in view.servers)]):
        found = {client: v.servers[name] for client, v in views.items() if name in v.servers}
        served = [each for each in found.values() if each.state == "served"]
        entry = own.get(name)
        if served:
            server = _served(name, entry, served)
        elif entry is not None and not _only_amends(name, entry):
            server = entry
        else:
            if found:
                not_served[name] = " ".join(_why_not(name, *each) for each in found.items())
            continue
        rules = (ServerRules(views[c].rules, each.state == "served") for c, each in found.items())
        servers[name] = server.model_copy(update={"client_rules": tuple(rules)})
    return servers, not_served


def _only_amends(name: str, entry: ServerConfig) -> bool:
    """Whether an entry of ours is sound, but leaves it to a client to say how to connect."""
    has_no_other_problem = entry.problem == entries.combine(name, [ServerConfig()]).problem
    return has_no_other_problem and not entries.connects(entry)


def _served(name: str, own: ServerConfig | None, served: list[FollowedServer]) -> ServerConfig:
    """Combine the clients' entries for one name with ours. The restrictions of all apply."""
    given = [each.config for each in served]
    places = [str(each.file) for each in served]
    meanings = list(given)
    if own is not None and _only_amends(name, own):
        amendment = {key: getattr(own, key) for key in own.model_fields_set - {"problem"}}
        given.insert(0, ServerConfig().model_copy(update=amendment))
    elif own is not None:
        given.append(own)
        meanings.append(own)
        places.append("the config of hermes-kernel")
    server = entries.combine(name, given)
    changes: dict[str, Any] = {"taken_from": tuple(dict.fromkeys(each.file for each in served))}
    accepted = [tool for each in served for tool in each.config.read_only_tools]
    changes["read_only_tools"] = (*(own.read_only_tools if own else ()), *accepted)
    if any(_meaning(other) != _meaning(meanings[0]) for other in meanings):
        cure = "rename one" + (", or pick one client with --client" if served[1:] else "")
        changes["problem"] = f"its name means different servers in {' and '.join(places)}; {cure}"
    return server.model_copy(update=changes)


def _meaning(server: ServerConfig) -> tuple[object, ...]:
    """Return what decides which server an entry reaches."""
    folder = server.command and os.path.realpath(server.cwd or ".")
    return server.command_line, server.env, folder, server.url, server.headers


def _why_not(name: str, client: str, server: FollowedServer) -> str:
    state = "offers it directly" if server.state == "direct" else "does not run it"
    reason = f": {server.reason.removesuffix('.')}" if server.reason else ""
    return f"The server {name!r} of {server.file} is not served, and {client} {state}{reason}."


@dataclass(frozen=True)
class _InFiles:
    """The test that a real path, or a folder above it, matches an absolute glob."""

    glob: str
    wants = "a plain absolute path"

    def fits(self, value: Any, real_path: RealPath) -> bool | None:
        if type(value) is not str:
            return None
        parts = PurePath(self.glob).parts
        plain = tuple(takewhile(lambda part: not has_magic(part), parts))
        start = Path(*plain).resolve().parts
        names = [name.casefold() for name in PurePath(value).parts]
        reached = {0}  # The possible numbers of names that the glob has matched so far.
        for part in map(str.casefold, (*start, *parts[len(plain) :])):
            if part == "**":
                reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
            else:
                fitting = (
                    n for n, name in enumerate(names) if name == part or fnmatchcase(name, part)
                )
                reached = {n + 1 for n in fitting if n in reached}
        return bool(reached)

    @property
    def words(self) -> str:
        return f"among {self.glob}"
