"""Reads the servers and rules of Codex.

Codex merges its files by key, so one server's entry may come from several. It expands no variables,
and its rules name a tool exactly as the server does.
"""

import glob
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hermes_host.config.clients import codex as dialect
from hermes_host.config.clients.base import RawEntry
from hermes_host.config.following.files import Document, Files
from hermes_host.config.following.layers import Layer, Layers, merged, option_values, value_at
from hermes_host.config.following.obstacles import (
    HOOK_GROUPS,
    Hook,
    followed,
    our_entries,
    refusal,
)
from hermes_host.config.following.path_patterns import with_home
from hermes_host.config.following.servers import server_config
from hermes_host.config.following.start import Start
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import ClientView, FileRule, FollowedServer
from hermes_host.config.models import ServerConfig
from hermes_host.config.rules import ClientRule, Effect, RuleOrigin, client_rule

SYSTEM_FOLDER = Path("/etc/codex")

_COMMAND_LINE = "the command line of Codex"
_PASSED_VARIABLES = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "USER", "LANG", "LC_ALL", "TERM", "TMPDIR", "TZ"),
    "__CF_USER_TEXT_ENCODING",
)
_CONNECTION_KEYS = (
    *("command", "args", "env", "env_vars", "cwd", "url", "http_headers", "env_http_headers"),
    *("bearer_token_env_var", "scopes", "oauth", "startup_timeout_sec", "startup_timeout_ms"),
    "tool_timeout_sec",
)
_UNSUPPORTED_KEYS = ("http_headers_helper", "environment_id", "ema_auth", "omit_tools_from")
_HOOK_EVENTS = ("PreToolUse", "PermissionRequest")
_EDITING_TOOLS = ("apply_patch", "Edit", "Write")
# `auto` and `writes` ask unless the tool only reads, and so does our gate with no rule.
_EFFECTS: dict[str, Effect] = {"prompt": "ask", "approve": "allow"}
_MODE = {"auto", "writes", *_EFFECTS}
_ACCESS = {"read", "write", "deny", "none"}
_SHAPE = {
    "mcp_servers": {
        "*": {
            "enabled": bool,
            "enabled_tools": [str],
            "disabled_tools": [str],
            "default_tools_approval_mode": _MODE,
            "tools": {"*": {"approval_mode": _MODE}},
            "env": {},
            "env_vars": [(str, {"name": str})],
            "env_http_headers": {"*": str},
            "bearer_token_env_var": str,
            "identity": {},
        }
    },
    "projects": {"*": {"trust_level": {"trusted", "untrusted"}}},
    "project_root_markers": [str],
    "sandbox_mode": {"read-only", "workspace-write", "danger-full-access"},
    "default_permissions": str,
    "permissions": {
        "filesystem": {"deny_read": [str]},
        "*": {"extends": str, "filesystem": {"*": (_ACCESS, {"*": _ACCESS}, int)}},
    },
    "hooks": dict.fromkeys(_HOOK_EVENTS, HOOK_GROUPS),
    "plugins": {"*": {"enabled": bool}},
    "agents": dict,
}


@dataclass(frozen=True)
class _ServerRules:
    """The rules of one merged entry."""

    enabled_tools: tuple[tuple[str, ...], RuleOrigin] | None
    by_tool: Mapping[str, ClientRule | None]
    """None stands for a tool whose own mode needs no rule, and sets the default aside."""
    default: ClientRule | None
    obstacle: RuleOrigin | None
    """What keeps all of the server's tools from being followed."""


@dataclass(frozen=True)
class _Rules:
    servers: Mapping[str, _ServerRules]
    hooks: tuple[Hook, ...]

    def select(self, server: str, tool: str) -> Iterator[ClientRule]:
        rules = self.servers.get(server)
        if rules is None:
            return
        if rules.enabled_tools and tool not in rules.enabled_tools[0]:
            yield client_rule("deny", rules.enabled_tools[1])
        if rule := rules.by_tool.get(tool, rules.default):
            yield rule
        if rules.obstacle:
            yield refusal("codex", server, rules.obstacle)
        for hook in self.hooks:
            if any(map(hook.matches, _spellings(f"mcp__{server}__{tool}"))):
                yield refusal("codex", server, hook.origin)


def read(start: Start, files: Files, ours: frozenset[Switch]) -> ClientView:
    """Return what Codex has in this project. Raises ConfigError."""
    reading = _Reading(start, files)
    names = [name for name in reading.layers.table("mcp_servers") if name not in reading.our_names]
    rules = {name: reading.rules_of(name) for name in names}
    unreadable, edit_rules = _file_rules(reading)
    return ClientView(
        servers={name: reading.server(name, rules[name].obstacle, ours) for name in names},
        rules=_Rules(rules, reading.hooks),
        unreadable=unreadable,
        edit_rules=edit_rules,
        warnings=tuple(reading.warnings),
    )


def variables_named_by(entry: Document) -> list[str]:
    """Return the variables that an entry takes from Codex, which our own entry must list too."""
    listed = [value_at(item, "name") or item for item in entry.get("env_vars", [])]
    headers = entry.get("env_http_headers", {}).values()
    names = [*listed, *headers, entry.get("bearer_token_env_var")]
    return [name for name in names if isinstance(name, str)]


class _Reading:
    """The files of Codex that apply in one folder."""

    def __init__(self, start: Start, files: Files) -> None:
        self.start, self._files = start, files
        self.warnings: list[str] = []
        self._home = start.folder / (start.variables.get("CODEX_HOME") or start.home / ".codex")
        self._user_file = self._home / "config.toml"
        self.requirements = self._layer(SYSTEM_FOLDER / "requirements.toml")

        profiles = list(option_values(start.command_line, "-p", "--profile"))[-1:]
        paths = [SYSTEM_FOLDER / "config.toml", self._user_file]
        paths += [self._home / f"{name}.config.toml" for name in profiles]
        weaker = list(map(self._layer, paths))
        if "--ignore-user-config" in start.command_line:
            weaker[1] = Layer(self._user_file, {})
        stronger = [_flags(start.command_line), self._layer(SYSTEM_FOLDER / "managed_config.toml")]
        projects = list(self._trusted_folders(Layers([*weaker, *stronger])))
        in_projects = [self._layer(folder / "config.toml") for folder in projects]
        self.layers = Layers([*weaker, *in_projects, *stronger])

        folders = [SYSTEM_FOLDER, self._home, *projects]
        self.our_names = our_entries(self.layers.table("mcp_servers"))
        self.hooks = tuple(self._hooks(folders))
        self.agents = list(map(self._layer, self._agent_files(folders)))

    def server(
        self, name: str, obstacle: RuleOrigin | None, ours: frozenset[Switch]
    ) -> FollowedServer:
        keys = ("mcp_servers", name, "enabled")
        entry = self.layers.table("mcp_servers", name)
        file = self.layers.file("mcp_servers", name, otherwise=self._user_file)
        is_hidden = self.layers.hiding_switch(keys, ours) is not None
        config = self._config(name, entry, is_hidden)
        if entry.get("enabled") is False and not is_hidden:
            reason = f"it has enabled = false in {self.layers.source(*keys)}"
            return FollowedServer(config, file, "off", reason)
        if not self._is_admitted(name):
            reason = f"{self.requirements.source} does not list it"
            return FollowedServer(config, file, "off", reason)
        if not is_hidden and (why := self._why_no_switch(name)):
            return FollowedServer(config, file, "direct", why)
        prefixes = _spellings(f"mcp__{name}__")
        hooks = (h.origin for h in self.hooks if any(map(h.may_match_below, prefixes)))
        switch = Switch(self._user_file, keys, False)
        obstacle = obstacle or next(hooks, None)
        return followed(config, file, switch, is_hidden=is_hidden, obstacle=obstacle)

    def rules_of(self, name: str) -> _ServerRules:
        entry = self.layers.table("mcp_servers", name)

        def origin(*keys: str, value: str = "") -> RuleOrigin:
            text = ".".join(["mcp_servers", name, *keys]) + (f' = "{value}"' if value else "")
            return RuleOrigin(self.layers.source("mcp_servers", name, *keys), text)

        def by_mode(*keys: str) -> ClientRule | None:
            mode = value_at(entry, *keys)
            is_rule = mode in _EFFECTS
            return client_rule(_EFFECTS[mode], origin(*keys, value=mode)) if is_rule else None

        by_tool: dict[str, ClientRule | None] = {
            tool: by_mode("tools", tool, "approval_mode")
            for tool, settings in entry.get("tools", {}).items()
            if "approval_mode" in settings
        }
        for tool in entry.get("disabled_tools", []):
            by_tool[tool] = client_rule("deny", origin("disabled_tools"))
        listed = entry.get("enabled_tools")
        obstacles = [origin(key) for key in _UNSUPPORTED_KEYS if entry.get(key)]
        if entry.get("auth", "oauth") != "oauth":
            obstacles.append(origin("auth"))
        obstacles += [
            RuleOrigin(agent.source, f"an agent's own mcp_servers.{name}")
            for agent in self.agents
            if agent.get("mcp_servers", name)
        ]
        identity = self.requirements.get("mcp_servers", name, "identity") or {}
        if not all(isinstance(value, str) for value in identity.values()):
            obstacles.append(RuleOrigin(self.requirements.source, f"the pattern for {name}"))
        return _ServerRules(
            enabled_tools=None if listed is None else (tuple(listed), origin("enabled_tools")),
            by_tool=by_tool,
            default=by_mode("default_tools_approval_mode"),
            obstacle=next(iter(obstacles), None),
        )

    def _layer(self, path: Path) -> Layer:
        return Layer.read(path, self._files, _SHAPE)

    def _trusted_folders(self, own: Layers) -> Iterator[Path]:
        """Yield each `.codex` folder from the project's root down, if the user trusts it."""
        markers = own.get("project_root_markers")
        above = [self.start.folder, *self.start.folder.parents]
        root = self._marked(above, [".git"] if markers is None else markers) or above[0]
        repository = self._marked(above, [".git"])
        deciding = [root, *([self._files.main_repository(repository)] if repository else [])]
        for folder in reversed(above[: above.index(root) + 1]):
            if folder / ".codex" == self._home:
                continue
            levels = (own.get("projects", str(f), "trust_level") for f in (folder, *deciding))
            if next(filter(None, levels), None) == "trusted":
                yield folder / ".codex"
            elif self._files.exists(folder / ".codex/config.toml"):
                self.warnings.append(
                    f"{folder / '.codex/config.toml'} is ignored, as Codex does not trust {folder}."
                )

    def _marked(self, folders: list[Path], markers: list[str]) -> Path | None:
        """Return the first folder that has a marker. An empty `.git` folder is none for Codex."""

        def has(folder: Path, marker: str) -> bool:
            if marker != ".git":
                return self._files.exists(folder / marker)
            is_worktree = self._files.content(folder / marker) is not None
            return is_worktree or self._files.exists(folder / ".git/HEAD")

        return next((f for f in folders if any(has(f, marker) for marker in markers)), None)

    def _hooks(self, folders: list[Path]) -> Iterator[Hook]:
        """Yield the hooks, also those that Codex does not run until the user has trusted them."""
        paths = [folder / "hooks.json" for folder in folders]
        for plugin, settings in self.layers.table("plugins").items():
            name, _, market = plugin.partition("@")
            if settings.get("enabled", True):
                versions = self._home / "plugins/cache" / market / name
                paths += self._files.listing(versions, "*/hooks/hooks.json")
        for layer in (*self.layers.all, self.requirements, *map(self._layer, paths)):
            for event in _HOOK_EVENTS:
                yield from Hook.all_in(layer, event, matches_whole_names=True)

    def _agent_files(self, folders: list[Path]) -> Iterator[Path]:
        for folder in folders:
            yield from self._files.listing(folder / "agents", "**/*.toml")
        for role, settings in self.layers.table("agents").items():
            if isinstance(named := value_at(settings, "config_file"), str):
                file = self.layers.file("agents", role, "config_file", otherwise=self._user_file)
                yield file.parent / with_home(named, self.start)

    def _config(self, name: str, entry: Document, is_hidden: bool) -> ServerConfig:
        variables = self.start.variables
        data = {key: entry[key] for key in _CONNECTION_KEYS if key in entry}
        config = server_config(
            RawEntry(name, f"mcp_servers.{name}", data, dialect.DIALECT),
            self.start,
            self._files,
            base_env={key: variables[key] for key in _PASSED_VARIABLES if key in variables},
            roots=(),
        )
        # If our entry lists a variable that we lack, Codex lacks it too.
        own = (self.layers.table("mcp_servers", each) for each in self.our_names)
        known = {*variables, *(key for each in own for key in variables_named_by(each))}
        missing = [key for key in variables_named_by(entry) if key not in known]
        if not (is_hidden and missing):
            return config
        problem = (
            f"it needs the variable {missing[0]}, which Codex does not pass to hermes-kernel; "
            "run `hermes-kernel setup codex` again"
        )
        return config.model_copy(update={"problem": problem})

    def _is_admitted(self, name: str) -> bool:
        """Whether the administrator's list, if there is one, has the server."""
        listed = self.requirements.get("mcp_servers")
        if listed is None:
            return True
        identity = value_at(listed, name, "identity") or {}
        return bool(identity) and all(
            not isinstance(value, str) or value == self.layers.get("mcp_servers", name, key)
            for key, value in identity.items()
        )

    def _why_no_switch(self, name: str) -> str | None:
        """Return why a switch in the user's file would not work for this server, or None."""
        user = Layers([layer for layer in self.layers.all if layer.source == self._user_file])
        if not (user.get("mcp_servers", name, "command") or user.get("mcp_servers", name, "url")):
            # Codex would fail to load its config wherever the entry has nothing but the switch.
            return f"it is defined in {self.layers.source('mcp_servers', name)}, not by the user"
        if source := self.layers.overriding(self._user_file, ("mcp_servers", name, "enabled")):
            return f"{source} sets enabled = true, which wins over the user's file"
        is_limited = self.requirements.get("mcp_servers") is not None
        if is_limited and not any(map(self._is_admitted, self.our_names)):
            return f"{self.requirements.source} does not list hermes-kernel"
        for own in self.our_names:
            source = self.layers.overriding(self._user_file, ("mcp_servers", own, "enabled"))
            if source and not self.layers.get("mcp_servers", own, "enabled"):
                return f"{source} turns hermes-kernel off"
        return None


def _flags(command_line: tuple[str, ...]) -> Layer:
    """Return the settings of the command line. Codex splits the key of `-c` at every dot."""
    data: dict[str, Any] = {}
    for setting in option_values(command_line, "-c", "--config"):
        key, _, text = setting.partition("=")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            value = text.strip().strip("\"'")
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        data = merged(data, value)
    for mode in option_values(command_line, "-s", "--sandbox"):
        data["sandbox_mode"] = mode
    for policy in option_values(command_line, "-a", "--ask-for-approval"):
        data["approval_policy"] = policy
    return Layer(_COMMAND_LINE, data).checked(_SHAPE)


def _spellings(name: str) -> list[str]:
    """Return the names under which a hook may see a tool."""
    return [name, re.sub(r"\W", "_", name, flags=re.ASCII)]


def _file_rules(reading: _Reading) -> tuple[tuple[str, ...], tuple[FileRule, ...]]:
    """Return the globs that cells may not read, and the rules for editing."""
    layers, start = reading.layers, reading.start
    # Where its sandbox may not write, Codex asks, unless it has been told never to ask.
    effect: Effect = "deny" if layers.get("approval_policy") == "never" else "ask"
    limits = [hook.origin for hook in reading.hooks if any(map(hook.matches, _EDITING_TOOLS))]
    rules = [FileRule("ask", "/**", origin) for origin in limits]
    for settings in (layers, *(Layers([agent]) for agent in reading.agents)):
        if settings.get("sandbox_mode") == "read-only":
            origin = RuleOrigin(settings.source("sandbox_mode"), 'sandbox_mode = "read-only"')
            rules.append(FileRule(effect if settings is layers else "ask", "/**", origin))

    here = Path(glob.escape(str(start.folder)))
    entries = dict(_profile_entries(layers, start, here))
    # The most specific entry wins, so those above the project count only through the nearest.
    above = [entries.pop(folder) for folder in (here, *here.parents) if folder in entries]
    if above:
        entries[here / "*"] = above[0]
    required = reading.requirements
    for path in required.get("permissions", "filesystem", "deny_read") or []:
        origin = RuleOrigin(required.source, f"permissions.filesystem.deny_read: {path}")
        entries[SYSTEM_FOLDER / with_home(path, start)] = ("deny", origin)
    hidden = {str(p): origin for p, (access, origin) in entries.items() if access == "deny"}
    rules += [FileRule("deny", path, origin) for path, origin in hidden.items()]
    rules += [FileRule(effect, str(p), o) for p, (access, o) in entries.items() if access == "read"]
    return tuple(hidden), tuple(rules)


def _profile_entries(
    layers: Layers, start: Start, here: Path
) -> Iterator[tuple[Path, tuple[str, RuleOrigin]]]:
    """Yield each glob of the chosen permission profile with its access, the inherited first."""
    names: list[str] = []
    name = layers.get("default_permissions")
    while name and name not in names:
        names.insert(0, name)
        name = layers.get("permissions", name, "extends")
    if not names:
        return
    chosen = RuleOrigin(
        layers.source("default_permissions"), f'default_permissions = "{names[-1]}"'
    )
    if names[0] == ":workspace":
        yield here, ("write", chosen)
    else:
        yield Path("/"), ("write" if names[0] == ":danger-full-access" else "read", chosen)
    special = {":root": Path("/"), **dict.fromkeys([":workspace_roots", ":project_roots"], here)}
    for name in names:
        keys = ("permissions", name, "filesystem")
        for key, value in layers.table(*keys).items():
            if isinstance(value, int) or (key.startswith(":") and key not in special):
                continue
            base = special.get(key) or here / with_home(key, start)
            for below, access in (value if isinstance(value, Mapping) else {".": value}).items():
                text = f'{".".join(keys)}: {Path(key, below)} = "{access}"'
                origin = RuleOrigin(layers.source(*keys, key), text)
                yield base / below, ("deny" if access == "none" else access, origin)
