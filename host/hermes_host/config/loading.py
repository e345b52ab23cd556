"""Turns a config file or a dict into a `Config`.

The loader reads `code_execution` first, because its workspace is a variable that server entries may
use. It then reads the servers of the main file and of each file in `mcp_config`, and combines the
entries that have the same name.

`code_execution.notebook` holds the keys of `code_execution` again. For a notebook's host, they are
laid over the outer ones.
"""

import math
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hermes_host.config.clients import claude, entries, finding
from hermes_host.config.clients.base import RawEntry
from hermes_host.config.clients.dialects import OURS
from hermes_host.config.fields import one_or_many, word
from hermes_host.config.following.readers.table import READERS
from hermes_host.config.formats.documents import parse_document, repeated_keys
from hermes_host.config.keys import Findings, explain, lookup, shape, shown
from hermes_host.config.models import CodeExecution, Config, ServerConfig
from hermes_host.config.secrets.variables import Read, Unusable, Variables
from hermes_host.errors import ConfigError

_HERMES_ONLY_KEYS = ("mode", "kernel_mode")
_NOTEBOOK = "code_execution.notebook"
# The notebook section adds to these lists instead of replacing them. A user who denies one more
# tool in notebooks does not mean to allow those that were denied before.
_ADDING = (("grants", "deny"), ("grants", "ask"), ("sandbox", "hide"))


@dataclass(frozen=True)
class ForNotebook:
    """Wraps a config that is to be read as a notebook's host reads it."""

    config: Path | Mapping[str, Any] | None
    flags: Mapping[str, Any] = field(default_factory=dict)
    """Keys of `code_execution` that the kernelspec sets. They override the file's."""


class Loader:
    """Reads the config once. Make a new instance for each load."""

    def __init__(
        self,
        read: Read,
        started_in: Path,
        had_content: set[Path],
        notebook_flags: Mapping[str, Any] | None = None,
    ) -> None:
        """`had_content` holds the files that were once not empty, and is shared between loads.

        If `notebook_flags` is given, even as an empty dict, the settings are those for a notebook.
        """
        self._notebook_flags = notebook_flags
        self._read = read
        self._had_content = had_content
        self._variables = Variables(read, set(), dict(os.environ), started_in, started_in)
        self._servers: dict[str, list[ServerConfig]] = defaultdict(list)
        self._warnings: list[str] = []
        self._documents: dict[Path, Mapping[str, Any]] = {}
        """The content of every file that holds servers or rules for them."""
        self._workspace = started_in

    def load(self, config: Path | Mapping[str, Any]) -> Config:
        """Return the config that a file or a dict describes. Raises ConfigError."""
        path = config if isinstance(config, Path) else None
        origin = str(path or "The config")
        try:
            return self._load(self._document(config) if isinstance(config, Path) else config, path)
        except Unusable as error:
            raise ConfigError(f"{origin}: {error}.") from None
        except RecursionError:
            raise ConfigError(f"{origin} is nested too deeply, or holds itself.") from None

    def _load(self, document: Mapping[str, Any], path: Path | None) -> Config:
        found = Findings()
        found.top_level(document, CodeExecution)
        ours = ("code_execution", "mcp_config", "follow")
        own = {key: value for key, value in document.items() if shape(key) in map(shape, ours)}
        own = found.known(own, {key: key for key in ours}, "The top level")
        data = found.section(
            own.get("code_execution"),
            CodeExecution,
            "code_execution",
            also=_HERMES_ONLY_KEYS,
        )
        section = found.section(lookup(data, "notebook"), CodeExecution, _NOTEBOOK)
        self._raise_or_warn(found, path)
        variables = self._variables_for_file(path, self._variables)
        settings = self._settings_in_force(data, section, variables)
        variables = replace(variables, workspace=settings.workspace or variables.workspace)

        others = _files(own.get("mcp_config"), variables)
        self._workspace = variables.workspace
        self._documents = {other: self._document(other) for other in others}
        self._documents |= {path: document} if path else {}
        self._add_servers(document, path, variables, is_main=True)
        for other in others:
            self._import_file(other, variables)
        servers = self._combined_servers()
        return Config(
            mcp_servers=servers,
            code_execution=settings,
            follow=_followed(own.get("follow")),
            warnings=tuple(self._warnings),
            secrets=tuple(sorted(variables.secrets, key=lambda secret: (-len(secret), secret))),
        )

    def _document(self, path: Path) -> dict[str, Any]:
        try:
            document = parse_document(self._read(path), path)
        except OSError as error:
            raise ConfigError(f"The config {path} cannot be read: {error}.") from None
        # An editor that saves in place empties the file first. The defaults must not apply in that
        # moment, because they may allow more.
        if document:
            self._had_content.add(path)
        elif path in self._had_content:
            raise ConfigError(f"The config {path} has become empty.")
        for keys in repeated_keys(document):
            if shape(keys[0]) in {*finding.SECTIONS, "codeexecution", "mcpconfig", "follow"}:
                place = ".".join(map(shown, keys))
                raise ConfigError(f"{path}: {place} is given twice. Merge the two into one.")
        return document

    def _variables_for_file(self, path: Path | None, variables: Variables) -> Variables:
        """Return the variables for a file. Those in the `.env` beside it take priority."""
        if path is None:
            return variables
        variables = replace(variables, folder=path.parent)
        env_file = path.parent / ".env"
        try:
            return variables.with_env_file(env_file)
        except (OSError, ValueError) as error:
            if os.path.isfile(env_file):  # A folder of that name may be a virtual environment.
                self._warnings.append(f"{env_file} is ignored, since it cannot be read: {error}.")
            return variables

    def _settings_in_force(self, data: Any, section: Any, variables: Variables) -> CodeExecution:
        """Return the settings for this kind of host.

        Every host checks the notebook section, so that a mistake in it shows at the next load.
        """
        if shape(lookup(data, "mode")) == "strict":
            self._warnings.append("code_execution.mode has no effect. Set workspace instead.")
        settings = self._settings(data, variables, "code_execution")
        flags = self._notebook_flags
        if section is not None and not isinstance(section, Mapping):
            raise Unusable(f"{_NOTEBOOK} must be keys with values")
        if lookup(section, "notebook") is not None:
            raise Unusable(f"{_NOTEBOOK} cannot hold another notebook section")
        given = overlaid(section or {}, flags or {})
        merged = overlaid(data or {}, given)
        if flags is not None:
            return with_notebook_defaults(self._settings(merged, variables, _NOTEBOOK), given)
        if given and _can_expand(given, variables):
            self._settings(merged, variables, _NOTEBOOK)
        return settings.model_copy(update={"notebook": {key: merged[key] for key in given}})

    def _settings(self, data: Any, variables: Variables, place: str) -> CodeExecution:
        """Expand the variables in the settings, validate them, and make their paths absolute."""
        if isinstance(data, dict):
            own = CodeExecution.model_fields.keys() - {"notebook"}
            data = {key: value for key, value in data.items() if key in own}
        # Phases are not expanded. They are Python source, in which `${` and `~` mean other things.
        verbatim = {"phases": data.pop("phases", None)} if isinstance(data, dict) else {}
        try:
            workspace = variables.expand(lookup(data, "workspace"))
            if isinstance(workspace, str | Path):
                inner = replace(variables, workspace=variables.path(workspace))
                data = {**inner.expand(data), "workspace": workspace}
            else:
                data = variables.expand(data)
            settings = CodeExecution.model_validate(data | verbatim if verbatim else data)
        except Unusable as error:
            raise Unusable(f"{place}: {error}") from None
        except ValidationError as error:
            raise Unusable(explain(error, place)) from None
        if settings.search.is_a_folder:
            folder = {"model": str(variables.path(str(settings.search.model)))}
            settings = settings.model_copy(
                update={"search": settings.search.model_copy(update=folder)}
            )
        paths = {key: getattr(settings, key) for key in ("workspace", "state_dir")}
        return settings.model_copy(update={k: variables.path(p) for k, p in paths.items() if p})

    def _import_file(self, path: Path, variables: Variables) -> None:
        """Add the servers of a file that `mcp_config` names."""
        document = self._documents[path]
        count = self._add_servers(
            document, path, self._variables_for_file(path, variables), is_main=False
        )
        if not (count or finding.is_for_rules(path)):
            self._warnings.append(f"mcp_config: {path} names no servers.")
        policy = [lookup(document, "code_execution", key) for key in ("grants", "read_only")]
        if any(policy) or lookup(document, "mcp_config"):
            self._warnings.append(
                f"mcp_config: only the servers of {path} are taken over. "
                "Its own code_execution and mcp_config have no effect."
            )

    def _add_servers(
        self, document: Mapping[str, Any], path: Path | None, variables: Variables, *, is_main: bool
    ) -> int:
        """Read the server entries of one file, and return how many it has."""
        project = finding.project_of(path) if path else None
        if project:
            variables = replace(variables, folder=project, workspace=project)
        plugin = claude.plugin_root(path) if path else None
        if plugin:
            values = {**variables.values, "CLAUDE_PLUGIN_ROOT": str(plugin)}
            variables = replace(variables, values=values)
        found = Findings()
        raw_entries = self._entries(document, path, found)
        for raw, folder in sorted(raw_entries, key=lambda each: each[0].dialect is not OURS):
            own = Findings()
            folder = folder or project
            entry_variables = replace(variables, folder=folder) if folder else variables
            server = entries.read_entry(raw, entry_variables, own)
            if folder and server.command and not server.cwd and raw.dialect is not OURS:
                server = server.model_copy(update={"cwd": folder})
            if is_main:
                found.errors += own.errors
            # Another client may have gained a new key. Only this server fails because of it.
            elif own.errors:
                problem = " ".join(own.errors).removesuffix(".")
                server = ServerConfig(enabled=server.enabled, problem=problem)
            if not is_main and server.read_only_tools:
                own.warnings.append(f"{raw.place}: read_only_tools counts only in the main config.")
                server = server.model_copy(update={"read_only_tools": ()})
            if not is_main and server.problem:
                server = server.model_copy(update={"problem": f"{server.problem} (in {path})"})
            if path and not (is_main and raw.dialect is OURS):
                server = server.model_copy(update={"taken_from": (path,)})
            if server.enabled:
                found.warnings += (
                    own.warnings if is_main else [f"{path}: {warning}" for warning in own.warnings]
                )
            self._servers[raw.name].append(server)
        self._raise_or_warn(found, path)
        return len(raw_entries)

    def _entries(
        self, document: Mapping[str, Any], path: Path | None, found: Findings
    ) -> list[tuple[RawEntry, Path | None]]:
        """Return a file's entries, with the rules of every file applied.

        An entry that is only for this workspace is paired with the workspace's path.
        """
        listed: list[tuple[RawEntry, Path | None]] = [
            (raw, self._workspace)
            for section in claude.sections_for(document, self._workspace)
            for raw in finding.find_entries(section, path, found)
        ]
        listed += [(raw, None) for raw in finding.find_entries(document, path, found)]
        for other, rules in self._documents.items():
            sections = list(claude.sections_for(rules, self._workspace))
            for raw, _ in listed:
                if other != path:
                    finding.apply_rules_of(rules, other, raw)
                for section in sections:
                    claude.apply_rules(section, raw)
        return listed

    def _combined_servers(self) -> dict[str, ServerConfig]:
        servers = {}
        for name, given in self._servers.items():
            server = entries.combine(name, given)
            if entries.is_this_program(server):
                self._warnings.append(
                    f"The server {name!r} is hermes-kernel itself, so it is skipped."
                )
                continue
            whole = [entry for entry in given if entries.connects(entry)]
            if any(not entry.connects_like(whole[0]) for entry in whole):
                self._warnings.append(
                    f"The server {name!r} has several entries. The first says how to connect, "
                    "and the restrictions of all apply."
                )
            servers[name] = server
        return servers

    def _raise_or_warn(self, found: Findings, path: Path | None) -> None:
        if found.errors:
            raise ConfigError(f"{path or 'The config'}: {' '.join(found.errors)}")
        self._warnings += found.warnings


def _can_expand(section: Mapping[str, Any], variables: Variables) -> bool:
    """Whether all variables are set. An agent's host may lack some that a notebook's host has."""
    try:
        variables.expand({key: value for key, value in section.items() if key != "phases"})
    except Unusable:
        return False
    return True


def _files(value: Any, variables: Variables) -> list[Path]:
    """Return the paths that `mcp_config` names."""
    if not value:
        return []
    names = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(name, str | os.PathLike) and "\0" not in str(name) for name in names):
        raise Unusable("mcp_config must be a list of paths")
    try:
        paths = [variables.path(variables.expand(os.fspath(name).strip())) for name in names]
    except Unusable as error:
        raise Unusable(f"mcp_config: {error}") from None
    return list(dict.fromkeys(paths))


def _followed(value: Any) -> tuple[str, ...]:
    """Return the clients that `follow` names."""
    names = one_or_many(value or [])
    if isinstance(names, list | tuple) and all(str(word(name)) in READERS for name in names):
        return tuple(dict.fromkeys(map(word, names)))
    raise Unusable(f"follow must be a list of some of these clients: {', '.join(READERS)}")


def overlaid(
    outer: Mapping[str, Any], inner: Mapping[str, Any], path: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Lay `inner` over `outer`.

    Sections are merged key by key, except for a launcher of another type. Any other value replaces
    the outer one, unless it is null or is one of the lists in `_ADDING`.
    """
    merged = dict(outer)
    for key, value in inner.items():
        before = outer.get(key)
        place = (*path, key)
        if place in _ADDING and value and before:
            merged[key] = [*_items(before), *_items(value)]
        elif isinstance(value, Mapping) and isinstance(before, Mapping) and path != ("grants",):
            is_other_kind = place == ("launcher",) and _launcher_type(
                value, before
            ) != _launcher_type(before, {})
            merged[key] = value if is_other_kind else overlaid(before, value, place)
        elif value is not None:
            merged[key] = value
    return merged


def with_notebook_defaults(settings: CodeExecution, given: Mapping[str, Any]) -> CodeExecution:
    """Turn off the timeout, the checks and the spare kernel, unless `given` sets them.

    The outer values are meant for agents. A person can interrupt a cell, and reads its traceback.
    """
    defaults = {"timeout": math.inf, "check": "off", "spare_kernel": False}
    return settings.model_copy(update={k: v for k, v in defaults.items() if given.get(k) is None})


def _launcher_type(launcher: Mapping[str, Any], otherwise: Mapping[str, Any]) -> str:
    return str(launcher.get("type") or otherwise.get("type") or "local").strip().lower()


def _items(selectors: Any) -> list[Any]:
    if isinstance(selectors, str):
        return [part for part in selectors.split(",") if part.strip()]
    return list(selectors) if isinstance(selectors, list | tuple) else [selectors]
