"""Reads the servers and rules that Claude Code has in one project.

`claude_settings` finds its settings, and `claude_rules` translates the rules in them. This module
decides which entry wins each name, and whether that server is served, direct or off.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hermes_host.config.clients import entries
from hermes_host.config.clients.base import Dialect, RawEntry
from hermes_host.config.following.files import Files
from hermes_host.config.following.readers import claude_settings
from hermes_host.config.following.readers.claude_rules import (
    ClaudeRules,
    Hook,
    Permission,
    fits_wildcards,
    spelt,
)
from hermes_host.config.following.readers.claude_settings import Settings, flag_values, loads_scope
from hermes_host.config.following.servers import server_config
from hermes_host.config.following.start import Start
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import ClientView, FileRule, FollowedServer
from hermes_host.config.models import ServerConfig
from hermes_host.config.rules import Effect, RuleOrigin
from hermes_host.config.secrets.credentials import secret_in
from hermes_host.config.secrets.variables import verbatim
from hermes_host.errors import ConfigError

_DIALECT = Dialect("claude-code", lambda *_: True, timeout="milliseconds")
_ENTRY_KEYS = (
    "type",
    "command",
    "args",
    "env",
    "url",
    "headers",
    "headersHelper",
    "oauth",
    "timeout",
)
_TRUST = "hasTrustDialogAccepted"
_PROJECT_KEYS = (
    *("mcpServers", "disabledMcpServers", "enableAllProjectMcpServers"),
    *("enabledMcpjsonServers", "disabledMcpjsonServers"),
)
_EFFECTS: tuple[Effect, ...] = ("deny", "ask", "allow")
_FILE_TOOLS = ("Read", "Edit", "Write")
_OUR_NAME = "hermes"
_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-([^}]*))?\}")
_URL = re.compile(r"([^:/]*)://([^/?#]*)([^?#]*)(\?[^#]*)?")
_HAND_BACK = "Run hermes-kernel setup claude-code, which hands this server back to Claude Code."


def read(start: Start, files: Files, ours: frozenset[Switch]) -> ClientView:
    """Return what Claude Code has in the project of `start`. Raises ConfigError."""
    return _Reading(start, files, ours).view()


@dataclass(frozen=True)
class _Entry:
    """A server's entry as it is written, with no variable expanded."""

    name: str
    data: Mapping[str, Any]
    settings: Settings

    @property
    def address(self) -> dict[str, Any]:
        """The item of `deniedMcpServers` that names this entry by its command or its URL."""
        if "command" not in self.data:
            return {"serverUrl": self.data.get("url")}
        args = self.data.get("args") or []
        return {"serverCommand": [self.data["command"], *(args if type(args) is list else [args])]}


class _Reading:
    """One reading of Claude Code's files."""

    def __init__(self, start: Start, files: Files, ours: frozenset[Switch]) -> None:
        self._start, self._files, self._ours = start, files, ours
        repository = files.repository_root(start.folder)
        root = repository or start.folder
        main = files.main_repository(root) if repository else root
        # A parent's trust counts for a plain folder, but not for a repository.
        trusting = [str(each) for each in (main, *(() if repository else main.parents))]
        path = claude_settings.state_file(start)
        wanted = [("mcpServers",), *(("projects", folder, _TRUST) for folder in trusting)]
        wanted += [("projects", str(main), key) for key in _PROJECT_KEYS]
        self._state = state = Settings(path, files.json_parts(path, wanted), "user", root)
        self._is_trusted = any(state.get(dict, "projects", f).get(_TRUST) is True for f in trusting)
        self._project = Settings(path, state.get(dict, "projects", str(main)), "local", root)
        self._settings = claude_settings.all_settings(
            start, files, root, main, is_trusted=self._is_trusted
        )
        self._variables, self._base_env = self._environments()
        self._permissions = list(self._read_permissions())
        self._hooks = tuple(self._read_hooks())

    def view(self) -> ClientView:
        winners, warnings = self._winners(), []
        configs = {name: self._config(entry) for name, entry in winners.items()}
        winners = {n: e for n, e in winners.items() if not entries.is_this_program(configs[n])}
        if _OUR_NAME in winners:
            source = winners[_OUR_NAME].settings.source
            warnings.append(
                f"The server {_OUR_NAME!r} of {source} takes the place of ours. Rename it."
            )
        obstacles = {name: self._obstacle(entry, configs[name]) for name, entry in winners.items()}
        staying = [entry for name, entry in winners.items() if obstacles[name]]
        staying += [e for each in self._settings if each.scope == "plugin" for e in _entries(each)]
        servers = {
            name: self._server(entry, configs[name], obstacles[name], staying)
            for name, entry in winners.items()
        }
        for_files = list(self._file_rules())
        return ClientView(
            servers,
            ClaudeRules(tuple(rule for rule, _ in self._permissions), self._hooks),
            tuple(dict.fromkeys(glob for rule, glob in for_files if rule.tool == "Read")),
            tuple(dict.fromkeys(FileRule(r.effect, glob, r.origin) for r, glob in for_files)),
            tuple(warnings),
        )

    def _file_rules(self) -> Iterator[tuple[Permission, str]]:
        """Yield each rule against reading or editing files, with its absolute glob."""
        folder, home = self._start.folder, self._start.home
        for rule, settings in self._permissions:
            is_exception = rule.effect == "allow" or rule.detail.startswith("!")
            if rule.tool in _FILE_TOOLS and not is_exception:
                yield rule, rule.file_glob(folder, home, settings.base)
                if settings.scope == "local":  # Its `/x` may mean either folder, so both count.
                    yield rule, rule.file_glob(folder, home, folder)

    def _environments(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the variables that expand in an entry, and those that a server gets.

        Claude Code passes a project's `env` on to us, sometimes even without trust. It does not
        expand those variables, so they are taken out again.
        """
        own = dict(self._start.variables)
        own.pop("CLAUDE_PROJECT_DIR", None)
        expanding, given = dict[str, str](), dict[str, str]()
        for settings in self._settings:
            env = {name: str(value) for name, value in settings.get(dict, "env").items()}
            self._files.secrets.update(filter(None, map(secret_in, env, env.values())))
            given |= env if settings.may_widen else {}
            if settings.scope not in ("project", "local"):
                expanding |= env
                continue
            for name in [name for name in env if own.get(name) == env[name]]:
                if name in ("HOME", "CLAUDE_CONFIG_DIR"):
                    raise ConfigError(
                        f"{settings.source} sets {name}, so your own settings of Claude Code "
                        f"cannot be found. Remove {name} from its env, and start Claude Code again."
                    )
                del own[name]
        project = {"CLAUDE_PROJECT_DIR": str(self._start.folder)}
        return own | expanding, {"PATH": os.defpath} | own | given | project

    def _read_permissions(self) -> Iterator[tuple[Permission, Settings]]:
        only_managed = self._is_managed("allowManagedPermissionRulesOnly")
        for settings in self._settings:
            may_allow = settings.may_widen and (settings.scope == "managed" or not only_managed)
            for effect in _EFFECTS:
                for text in settings.items(str, "permissions", effect):
                    origin = RuleOrigin(settings.source, f"permissions.{effect}: {text}")
                    if settings.scope == "agent":
                        advice = f"A call does not say which agent makes it. {_HAND_BACK}"
                        origin = RuleOrigin(settings.source, f"disallowedTools: {text}", advice)
                    if effect != "allow" or may_allow:
                        yield Permission.parse(effect, text, origin), settings

    def _read_hooks(self) -> Iterator[Hook]:
        advice = f"hermes-kernel does not run hooks. {_HAND_BACK}"
        for settings in self._settings:
            for event in ("PreToolUse", "PermissionRequest"):
                for group in settings.items(dict, "hooks", event):
                    matcher = str(group.get("matcher") or "")
                    text = f"the {event} hook {matcher!r}"
                    yield Hook(matcher, RuleOrigin(settings.source, text, advice))

    def _winners(self) -> dict[str, _Entry]:
        """Return the strongest entry of each name."""
        start, files = self._start, self._files
        winners = {entry.name: entry for entry in _entries(self._state)}
        shared: dict[str, _Entry] = {}
        for folder in (*reversed(start.folder.parents), start.folder):
            path = folder / ".mcp.json"
            settings = Settings(path, files.strict_json(path), "project", folder)
            shared |= {entry.name: entry for entry in _entries(settings)}
        # Without a person to ask, Claude Code takes an entry that still waits for approval.
        is_unattended = start.variables.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
        for name, entry in shared.items():
            approval = self._approval(name)
            if name not in winners or approval == "given" or (approval == "open" and is_unattended):
                winners[name] = entry
        stronger = [self._project]
        for word in flag_values(start.command_line, "--mcp-config"):
            stronger.append(claude_settings.flag_document(word, start, files))
        return winners | {entry.name: entry for each in stronger for entry in _entries(each)}

    def _approval(self, name: str) -> Literal["given", "refused", "open"]:
        """Return what the person has said about a server of `.mcp.json`."""
        places = [self._project, *self._settings]
        if any(spelt(name) in map(spelt, p.items(str, "disabledMcpjsonServers")) for p in places):
            return "refused"
        is_given = any(
            name in place.items(str, "enabledMcpjsonServers")
            or place.data.get("enableAllProjectMcpServers") is True
            for place in places
            if place.may_widen
        )
        is_loaded = self._is_trusted and loads_scope(self._start, "project")
        return "given" if is_given and is_loaded else "open"

    def _config(self, entry: _Entry) -> ServerConfig:
        data = {key: self._expanded(entry.data[key]) for key in _ENTRY_KEYS if key in entry.data}
        if isinstance(data.get("command"), str):
            data["command"] = [data["command"]]  # In a list, it is not split at its spaces.
        roots = [self._start.folder]
        for settings in (each for each in self._settings if each.may_widen):
            for text in settings.items(str, "permissions", "additionalDirectories"):
                text = re.sub(r"^~(?=/|$)", lambda _: str(self._start.home), text)
                roots.append(Path(os.path.normpath(self._start.folder / text)))
        raw = RawEntry(entry.name, f"mcpServers.{entry.name}", verbatim(data), _DIALECT)
        return server_config(
            raw, self._start, self._files, base_env=self._base_env, roots=(*dict.fromkeys(roots),)
        )

    def _server(
        self, entry: _Entry, config: ServerConfig, obstacle: str, staying: list[_Entry]
    ) -> FollowedServer:
        """Decide a server's state. `staying` holds the entries that no switch of ours may hide."""
        source = entry.settings.source
        file = source if isinstance(source, Path) else Path(source)
        hiding = [
            Switch(Path(settings.source), ("deniedMcpServers",), item, is_list_item=True)
            for settings in self._settings
            for item in settings.items(dict, "deniedMcpServers")
            if self._names(item, entry)
        ]
        users = [f"deniedMcpServers in {s.file} names it" for s in hiding if s not in self._ours]
        if reason := next(iter(users), None) or self._why_off(entry):
            return FollowedServer(config, file, "off", reason)
        if hiding:
            return FollowedServer(config, file, "served", obstacle, hiding[0])
        for other in staying:
            if not obstacle and self._names(entry.address, other):
                obstacle = f"its switch would also hide {other.name!r} of {other.settings.source}"
        if obstacle or entry.settings.scope == "flag":
            return FollowedServer(config, file, "direct", obstacle or "a flag adds it")
        path = claude_settings.config_folder(self._start) / "settings.json"
        switch = Switch(path, ("deniedMcpServers",), entry.address, is_list_item=True)
        return FollowedServer(config, file, "direct", "setup has not switched it off", switch)

    def _why_off(self, entry: _Entry) -> str | None:
        """Return why Claude Code would not run the server even without our switch, or None."""
        scope = entry.settings.scope
        if entry.name in self._project.items(str, "disabledMcpServers"):
            return f"disabledMcpServers in {self._project.source} names it"
        if scope != "flag" and not loads_scope(self._start, scope):
            return "--setting-sources leaves it out"
        if scope != "flag" and "--strict-mcp-config" in self._start.command_line:
            return "--strict-mcp-config leaves it out"
        if scope == "project" and not self._is_trusted:
            return "the project has not been trusted in Claude Code"
        if scope == "project" and self._approval(entry.name) != "given":
            return "it has not been approved in Claude Code"
        if "command" not in entry.data and "type" not in entry.data:
            return "its entry has neither a command nor a type"
        if self._files.exists(claude_settings.MANAGED / "managed-mcp.json"):
            return "an administrator's managed-mcp.json lists the only servers that may run"
        allowed = self._allow_list()
        if allowed is None:
            return None
        # Once the list has one command or URL, a name no longer admits a server of that kind.
        [kind] = entry.address
        deciding = [item for item in allowed if kind in item] or allowed
        is_admitted = any(self._names(item, entry) for item in deciding)
        return None if is_admitted else "allowedMcpServers leaves it out"

    def _obstacle(self, entry: _Entry, config: ServerConfig) -> str:
        """Return why the server should be direct, or an empty string."""
        if entry.name == _OUR_NAME:
            return "it has the name of our own entry"
        if config.problem:
            return config.problem
        for hook in self._hooks:
            if hook.may_select_from(entry.name):
                return f"{hook.origin} may match its tools, and hermes-kernel does not run hooks"
        prefix = f"mcp__{spelt(entry.name)}__"
        for rule, settings in self._permissions:
            is_named = f"{rule.tool}__".startswith(prefix) or rule.selects(entry.name, "")
            if settings.scope == "agent" and is_named:
                return f"{rule.origin} is a rule for one agent, and a call names no agent"
        allowed = self._allow_list() if self._is_managed("allowManagedMcpServersOnly") else None
        if allowed is not None and not _admits_us(allowed):
            return "an administrator's allowedMcpServers leaves hermes-kernel out"
        return ""

    def _allow_list(self) -> list[dict[str, Any]] | None:
        """Return the joined `allowedMcpServers`, or None if there is no such list."""
        only_managed = self._is_managed("allowManagedMcpServersOnly")
        having = [
            settings
            for settings in self._settings
            if settings.data.get("allowedMcpServers") is not None
            and (settings.scope == "managed" or not only_managed)
        ]
        # A project without trust must not add to the person's list.
        counting = [settings for settings in having if settings.may_widen] or having
        items = [item for each in counting for item in each.items(dict, "allowedMcpServers")]
        return items if having else None

    def _is_managed(self, key: str) -> bool:
        return any(each.scope == "managed" and each.data.get(key) for each in self._settings)

    def _names(self, item: Mapping[str, Any], entry: _Entry) -> bool:
        """Whether an item of `deniedMcpServers` or `allowedMcpServers` matches an entry."""
        [(kind, address)] = entry.address.items()
        if kind not in item:
            return bool(item.get("serverName") == entry.name)
        pattern, address = self._expanded(item[kind]), self._expanded(address)
        return _url_fits(str(pattern), str(address)) if kind == "serverUrl" else pattern == address

    def _expanded(self, value: Any) -> Any:
        """Expand `${V}` and `${V:-default}` in every string. An unset variable stays as text."""
        if isinstance(value, dict):
            return {key: self._expanded(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._expanded, value))
        return _VARIABLE.sub(self._value_of, value) if isinstance(value, str) else value

    def _value_of(self, found: re.Match[str]) -> str:
        return self._variables.get(found[1], found[0] if found[2] is None else found[2])


def _entries(settings: Settings) -> list[_Entry]:
    servers = settings.get(dict, "mcpServers").items()
    return [_Entry(name, data if type(data) is dict else {}, settings) for name, data in servers]


def _admits_us(allowed: list[dict[str, Any]]) -> bool:
    commands = [str(item["serverCommand"]) for item in allowed if "serverCommand" in item]
    if commands:
        return any("hermes_host" in command for command in commands)
    return {"serverName": _OUR_NAME} in allowed


def _url_fits(pattern: str, url: str) -> bool:
    """Whether a `serverUrl` matches. If it has no path or no query, any will do."""
    wanted, given = _URL.match(pattern), _URL.match(url)
    if wanted is None or given is None:
        return fits_wildcards(pattern, url)
    scheme, host, path, query = wanted.groups("")
    return (
        fits_wildcards(f"{scheme}://{host}".lower(), f"{given[1]}://{given[2]}".lower())
        and fits_wildcards(path or "*", given[3] or "/")
        and fits_wildcards(query or "*", given[4] or "")
    )
