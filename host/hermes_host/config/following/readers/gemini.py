"""Reads the servers and rules of Gemini CLI.

Gemini reads a project's settings only in the folder in which it was started, and starts no server
at all in a folder that the user does not trust. Of two entries with one name, one wins whole.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hermes_host.config.clients import gemini as dialect
from hermes_host.config.clients.base import RawEntry
from hermes_host.config.following.files import Document, Files
from hermes_host.config.following.layers import Layer, Layers, front_matter, option_values
from hermes_host.config.following.obstacles import (
    HOOK_GROUPS,
    Hook,
    followed,
    our_entries,
    refusal,
)
from hermes_host.config.following.path_patterns import (
    ignore_file_globs,
    regex_wildcards,
    wildcard_globs,
    with_home,
)
from hermes_host.config.following.readers import gemini_variables
from hermes_host.config.following.readers.gemini_policies import (
    ADMIN_TIER,
    EXTENSION_TIER,
    USER_TIER,
    Policy,
    full_name,
    in_force,
    ranked,
    read_policies,
)
from hermes_host.config.following.servers import server_config
from hermes_host.config.following.start import Start
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import ClientView, FileRule, FollowedServer
from hermes_host.config.models import ServerConfig
from hermes_host.config.rules import ClientRule, Effect, RuleOrigin, client_rule
from hermes_host.config.secrets.variables import verbatim

SYSTEM_FOLDER = Path(
    "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
)

_COMMAND_LINE = "the command line of Gemini CLI"
_TRUST_VARIABLE = "GEMINI_CLI_TRUST_WORKSPACE"
_CONNECTION_KEYS = ("command", "args", "env", "cwd", "url", "httpUrl", "headers", "type", "timeout")
_EDITING_TOOLS = ("write_file", "replace")
# A list of excluded tools may name one of Gemini's own by its class.
_CLASS_NAMES = {"read_file": "ReadFileTool", "write_file": "WriteFileTool", "replace": "EditTool"}
_BUILT_IN_TOOLS = (
    *(*_EDITING_TOOLS, "run_shell_command", "read_file", "read_many_files", "list_directory"),
    *("glob", "grep_search", "web_fetch", "google_web_search", "save_memory", "write_todos"),
)
# Gemini makes a rule of each item in these lists, with this priority in the user's tier.
_LISTS: dict[str, tuple[Effect, int]] = {
    "exclude": ("deny", 400),
    "confirmationRequired": ("ask", 350),
    "allowed": ("allow", 300),
    "core": ("allow", 250),
}
_EXCLUDED_SERVER, _OUTSIDE_CORE, _TRUSTED, _ALLOWED_SERVER = 900, 240, 200, 100
_ENTRY = {"trust": bool, "includeTools": [str], "excludeTools": [str], "env": {}, "headers": {}}
_SHAPE = {
    "mcpServers": {"*": _ENTRY},
    "mcp": {"allowed": [str], "excluded": [str]},
    "tools": {key: [str] for key in _LISTS},
    "excludeTools": [str],
    "hooks": {"BeforeTool": HOOK_GROUPS},
    "policyPaths": [str],
    "adminPolicyPaths": [str],
    "security": {"folderTrust": {"enabled": bool}},
    "advanced": {"excludedEnvVars": [str]},
    "context": {"includeDirectories": [str], "fileFiltering": {"customIgnoreFilePaths": [str]}},
}


@dataclass(frozen=True)
class _Rules:
    policies: tuple[Policy, ...]
    excluded: tuple[tuple[str | None, str, RuleOrigin], ...]
    """Each tool that no policy can bring back, with its server if the rule is in an entry."""
    included: Mapping[str, tuple[tuple[str, ...], RuleOrigin]]
    hooks: tuple[Hook, ...]
    obstacles: Mapping[str, RuleOrigin]
    """For each server, what keeps all of its tools from being followed."""

    def select(self, server: str, tool: str) -> Iterator[ClientRule]:
        name = full_name(server, tool)
        spellings = (name, name.removeprefix(full_name(server, "")))
        for only_in, excluded, origin in self.excluded:
            if (only_in, excluded) == (server, tool) or (not only_in and excluded in spellings):
                yield client_rule("deny", origin)
        if server in self.included and tool not in self.included[server][0]:
            yield client_rule("deny", self.included[server][1])
        for policy in in_force(each for each in self.policies if each.selects(server, tool)):
            if policy.tests_calls and policy.effect == "deny":
                yield refusal("gemini", server, policy.origin)
            else:
                yield client_rule(policy.effect, policy.origin)
        if server in self.obstacles:
            yield refusal("gemini", server, self.obstacles[server])
        yield from (refusal("gemini", server, h.origin) for h in self.hooks if h.matches(name))


def read(start: Start, files: Files, ours: frozenset[Switch]) -> ClientView:
    """Return what Gemini CLI has in this project. Raises ConfigError."""
    reading = _Reading(start, files, ours)
    rules = reading.rules()
    unreadable, edit_rules = reading.file_rules(rules)
    return ClientView(
        servers={name: reading.server(name, rules) for name in reading.names},
        rules=rules,
        unreadable=unreadable,
        edit_rules=edit_rules,
        warnings=tuple(reading.warnings),
    )


class _Reading:
    """The files of Gemini CLI that apply in one folder."""

    def __init__(self, start: Start, files: Files, ours: frozenset[Switch]) -> None:
        self._start, self._files, self._ours = start, files, ours
        self.warnings: list[str] = []
        given = start.variables.get
        self._home = Path(given("GEMINI_CLI_HOME") or start.home, ".gemini")
        self._user_file = self._home / "settings.json"
        system = Path(given("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or SYSTEM_FOLDER / "settings.json")
        defaults = given("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name(
            "system-defaults.json"
        )
        layers = [self._layer(Path(path)) for path in (defaults, self._user_file, system)]
        self._is_trusted = self._trusts(Layers(layers))
        self._folders = [self._home]
        if self._is_trusted and start.folder / ".gemini" != self._home.resolve():
            self._folders.append(start.folder / ".gemini")
            layers.insert(2, self._layer(start.folder / ".gemini/settings.json"))
        self._layers = Layers(layers)
        self._extensions = files.listing(self._home / "extensions", "*/gemini-extension.json")
        self._variables = dict(start.variables)
        if self._is_trusted:
            loaded = gemini_variables.of_env_file(start, self._home, self._layers, files)
            self._variables = loaded | self._variables
        self._entries: dict[str, tuple[Document, Path]] = {
            name: (entry, Path(layer.source))
            for layer in layers
            for name, entry in (layer.get("mcpServers") or {}).items()
        }
        self._our_names = our_entries({name: entry for name, (entry, _) in self._entries.items()})
        self.names = [name for name in self._entries if name not in self._our_names]

    def server(self, name: str, rules: _Rules) -> FollowedServer:
        entry, file = self._entries[name]
        config = self._config(name, entry)
        switch = Switch(self._user_file, ("mcp", "excluded"), name, is_list_item=True)
        excluding = [source for source, each in self._items("mcp", "excluded") if each == name]
        is_hidden = switch in self._ours and self._user_file in excluding
        if is_hidden:
            excluding.remove(self._user_file)
        reason = f"mcp.excluded in {excluding[0]} names it" if excluding else self._why_off(name)
        if reason:
            return FollowedServer(config, file, "off", reason)
        if not is_hidden and (reason := self._why_we_cannot_start(rules)):
            return FollowedServer(config, file, "direct", reason)
        prefix = full_name(name, "")
        obstacles = [rules.obstacles[name]] if name in rules.obstacles else []
        obstacles += [h.origin for h in rules.hooks if h.may_match_below(prefix, _BUILT_IN_TOOLS)]
        # Behind us, a denial would cover more calls than it does in Gemini.
        own = [policy for policy in rules.policies if policy.may_select_from(name)]
        if any(policy.effect == "deny" for policy in own):
            obstacles += [policy.origin for policy in own if policy.tests_calls]
        # Such an agent would lose the server, as it cannot call us.
        obstacles += [
            origin for tools, origin in self._agents() if any(t.startswith(prefix) for t in tools)
        ]
        obstacle = next(iter(obstacles), None)
        return followed(config, file, switch, is_hidden=is_hidden, obstacle=obstacle)

    def rules(self) -> _Rules:
        excluded: list[tuple[str | None, str, RuleOrigin]] = [
            (None, name, RuleOrigin(source, f"tools.exclude: {name}"))
            for source, name in self._items("tools", "exclude")
        ]
        hooked = list(self._layers.all)
        for manifest in self._extensions:
            names = self._layer(manifest).get("excludeTools") or []
            excluded += [
                (None, name, RuleOrigin(manifest, f"excludeTools: {name}")) for name in names
            ]
            hooked.append(self._layer(manifest.parent / "hooks/hooks.json"))
        included, obstacles = {}, {}
        for name in self.names:
            entry, file = self._entries[name]
            origin = RuleOrigin(file, f"mcpServers.{name}.excludeTools")
            excluded += [(name, tool, origin) for tool in entry.get("excludeTools", [])]
            if "includeTools" in entry:
                tools = tuple(tool.partition("(")[0] for tool in entry["includeTools"])
                included[name] = (tools, RuleOrigin(file, f"mcpServers.{name}.includeTools"))
            if obstacle := next(self._obstacles(name), None):
                obstacles[name] = obstacle
        hooks = [
            h for la in hooked for h in Hook.all_in(la, "BeforeTool", matches_whole_names=False)
        ]
        policies = ranked([*self._policy_files(), *self._policies_of_settings()])
        return _Rules(policies, tuple(excluded), included, tuple(hooks), obstacles)

    def file_rules(self, rules: _Rules) -> tuple[tuple[str, ...], tuple[FileRule, ...]]:
        """Return the globs that cells may not read, and the rules for editing."""
        folder = self._start.folder
        names = [
            name for _, name in self._items("context", "fileFiltering", "customIgnoreFilePaths")
        ]
        if self._layers.get("context", "fileFiltering", "respectGeminiIgnore") is not False:
            names.append(".geminiignore")
        unreadable: list[str] = []
        for name in names:
            text = self._files.text(folder / name)
            unreadable += ignore_file_globs(text, folder)
            if re.search(r"^!", text, re.MULTILINE):
                self.warnings.append(f"The exceptions in {folder / name} do not hold for cells.")

        def restricting(tool: str) -> Iterator[Policy]:
            own = (p for p in rules.policies if p.server is None and p.tool_name in (tool, "*"))
            yield from (policy for policy in in_force(own) if policy.effect != "allow")
            for server, name, origin in rules.excluded:
                if server is None and name in (tool, _CLASS_NAMES[tool]):
                    yield Policy("deny", USER_TIER, origin, tool)

        # A cell cannot be asked about a read, so `ask_user` hides a file too.
        unreadable += [g for p in restricting("read_file") for g in self._globs(p, is_edit=False)]
        edits = [
            FileRule(policy.effect, glob, policy.origin)
            for tool in _EDITING_TOOLS
            for policy in restricting(tool)
            for glob in self._globs(policy, is_edit=True)
        ]
        hooks = (hook for hook in rules.hooks if any(map(hook.matches, _EDITING_TOOLS)))
        edits += [FileRule("ask", "/**", hook.origin) for hook in hooks]
        return tuple(dict.fromkeys(unreadable)), tuple(dict.fromkeys(edits))

    def _globs(self, policy: Policy, *, is_edit: bool) -> list[str]:
        """Return globs for the files that a rule on a file tool covers, or else for all files.

        The rule's regex is searched for in the arguments as JSON. Those of an edit hold its content
        too, so there the regex says something about files only if it names `file_path`.
        """
        patterns = regex_wildcards(policy.args_pattern) if policy.args_pattern else ["*"]
        paths = []
        for pattern in patterns or []:
            found = re.fullmatch(r'\*?("?file_path":")?([^"]*)("?)', pattern)
            if found is None or (is_edit and policy.args_pattern and not found[1]):
                break
            paths.append(f"*{found[2]}{'' if found[3] else '*'}")
        if patterns is None or len(paths) < len(patterns):
            self.warnings.append(
                f"{policy.origin} cannot be translated, so it holds for all files."
            )
            paths = ["*"]
        folder = self._start.folder
        return [g for path in paths for g in wildcard_globs(path, Path(folder.anchor), folder)]

    def _layer(self, path: Path) -> Layer:
        return Layer.read(path, self._files, _SHAPE)

    def _items(self, *keys: str) -> list[tuple[Path | str, str]]:
        """Return the items of a list in all the layers, each with its file."""
        return [(each.source, item) for each in self._layers.all for item in each.get(*keys) or []]

    def _flag(self, name: str) -> list[str]:
        """Return the items of an option, which may be repeated or hold commas."""
        values = option_values(self._start.command_line, name, _camel_case(name))
        return [item.strip() for value in values for item in value.split(",") if item.strip()]

    def _setting(self, flag: str, *keys: str) -> list[tuple[Path | str, str]]:
        """Return the items of a list that an option replaces, each with its source."""
        if items := flag and self._flag(flag):
            return [(_COMMAND_LINE, item) for item in items]
        return [(self._layers.source(*keys), item) for item in self._layers.get(*keys) or []]

    def _trusts(self, own: Layers) -> bool:
        given = self._start.variables.get
        if given("GEMINI_RESTRICTED_MODE") == "true" or given(_TRUST_VARIABLE) == "false":
            return False
        if (
            given(_TRUST_VARIABLE) == "true"
            or own.get("security", "folderTrust", "enabled") is False
        ):
            return True
        path = Path(given("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or self._home / "trustedFolders.json")
        shape = {"*": {"TRUST_FOLDER", "TRUST_PARENT", "DO_NOT_TRUST"}}
        levels = Layer.read(path, self._files, shape).data
        for written in sorted(levels, key=len, reverse=True):
            folder = os.path.dirname(written) if levels[written] == "TRUST_PARENT" else written
            if self._start.folder.is_relative_to(os.path.realpath(self._start.folder / folder)):
                return bool(levels[written] != "DO_NOT_TRUST")
        return False

    def _allowed_servers(self) -> list[str]:
        """Return the servers that the allow lists leave. If they leave none, Gemini admits all."""
        lists = [layer.get("mcp", "allowed") for layer in self._layers.having("mcp", "allowed")]
        folded = [{name.strip().lower() for name in each} for each in lists]
        common = [n for n in next(iter(lists), []) if all(n.strip().lower() in f for f in folded)]
        return self._flag("--allowed-mcp-server-names") or common

    def _why_off(self, name: str) -> str | None:
        if not self._is_trusted:
            return f"Gemini CLI does not trust {self._start.folder}"
        allowed = self._allowed_servers()
        if allowed and name not in allowed:
            return "it is not among the servers that mcp.allowed or the command line allows"
        path = self._home / "mcp-server-enablement.json"
        states = Layer.read(path, self._files, {"*": {"enabled": bool}})
        if states.get(name.strip().lower(), "enabled") is False:
            return f"it is turned off in {path}"
        return None

    def _why_we_cannot_start(self, rules: _Rules) -> str | None:
        """Return what would keep us from the model. setup changes only the user's allow list."""
        name = next(iter(self._our_names), "hermes")
        for layer in self._layers.having("mcp", "allowed"):
            omits_us = name not in layer.get("mcp", "allowed") and self._allowed_servers()
            if omits_us and layer.source != self._user_file:
                return f"mcp.allowed in {layer.source} does not list hermes-kernel"
        for source, excluded in self._items("mcp", "excluded"):
            if excluded == name:
                return f"mcp.excluded in {source} turns hermes-kernel off"
        for effect, rule in rules.select(name, "execute_code"):
            if effect == "deny" and rule.origin and not rule.origin.advice:
                return f"{rule.origin} would hide hermes-kernel"
        return None

    def _policy_files(self) -> Iterator[Policy]:
        mode = self._flag("--approval-mode") or [self._layers.get("general", "defaultApprovalMode")]
        own = self._flag("--policy") or [path for _, path in self._items("policyPaths")]
        places = [(path, USER_TIER) for path in own or [str(self._home / "policies")]]
        places += [(str(SYSTEM_FOLDER / "policies"), ADMIN_TIER)]
        if not self._files.listing(SYSTEM_FOLDER / "policies", "*.toml"):
            named = [path for _, path in self._items("adminPolicyPaths")]
            places += [(path, ADMIN_TIER) for path in self._flag("--admin-policy") or named]
        places += [(str(each.parent / "policies"), EXTENSION_TIER) for each in self._extensions]
        for written, tier in places:
            path = self._start.folder / with_home(written, self._start)
            for policy in read_policies(path, tier, self._files, is_planning=mode[-1] == "plan"):
                if tier != EXTENSION_TIER or policy.effect != "allow":
                    yield policy

    def _policies_of_settings(self) -> Iterator[Policy]:
        def policy(effect: Effect, priority: int, source: Any, text: str, name: str) -> Policy:
            return Policy(effect, USER_TIER + priority, RuleOrigin(source, text), name)

        for key, (effect, priority) in _LISTS.items():
            is_joined = key == "exclude"
            flag = "--allowed-tools" if key == "allowed" else ""
            items = self._items("tools", key) if is_joined else self._setting(flag, "tools", key)
            for source, item in items:
                name = item.partition("(")[0] if effect == "allow" else item
                yield policy(effect, priority, source, f"tools.{key}: {item}", name)
        if self._layers.get("tools", "core") is not None:
            source = self._layers.source("tools", "core")
            yield policy("deny", _OUTSIDE_CORE, source, "tools.core", "*")
        for name, (entry, file) in self._entries.items():
            if entry.get("trust"):
                yield policy("allow", _TRUSTED, file, f"mcpServers.{name}.trust", f"mcp_{name}_*")
        for source, name in self._setting("--allowed-mcp-server-names", "mcp", "allowed"):
            yield policy("allow", _ALLOWED_SERVER, source, f"mcp.allowed: {name}", f"mcp_{name}_*")
        for source, name in self._items("mcp", "excluded"):
            if name == "*":
                yield policy("deny", _EXCLUDED_SERVER, source, "mcp.excluded: *", "mcp_*")

    def _agents(self) -> Iterator[tuple[list[str], RuleOrigin]]:
        """Yield the tools of each subagent that has a list of them."""
        for folder in (*self._folders, *(each.parent for each in self._extensions)):
            for path in self._files.listing(folder / "agents", "*.md"):
                tools = front_matter(path, self._files, {"tools": [str]}).get("tools")
                if tools is not None:
                    yield tools, RuleOrigin(path, "the agent's list of tools")

    def _obstacles(self, name: str) -> Iterator[RuleOrigin]:
        entry, file = self._entries[name]
        if entry.get("authProviderType", "dynamic_discovery") != "dynamic_discovery":
            yield RuleOrigin(file, f"mcpServers.{name}.authProviderType")
        our_tools = [full_name(each, "execute_code") for each in self._our_names]
        for tools, origin in self._agents():
            can_call_us = any(fnmatchcase(ours, each) for ours in our_tools for each in tools)
            if can_call_us and not {"*", "mcp_*", f"mcp_{name}_*"}.intersection(tools):
                yield origin

    def _config(self, name: str, entry: Document) -> ServerConfig:
        data = {key: entry[key] for key in (*_CONNECTION_KEYS, "oauth") if key in entry}
        data, unset = gemini_variables.expanded(data, self._variables, self._files)
        start = self._start
        added = [folder for _, folder in self._items("context", "includeDirectories")]
        added += self._flag("--include-directories")
        config = server_config(
            RawEntry(name, f"mcpServers.{name}", verbatim(data), dialect.DIALECT),
            start,
            self._files,
            base_env=gemini_variables.for_servers(self._variables),
            roots=(start.folder, *(start.folder / with_home(each, start) for each in added)),
        )
        # Gemini keeps such a variable from us unless our own entry names it.
        named = {key for own in self._our_names for key in self._entries[own][0].get("env", {})}
        missing = [key for key in unset if key not in named and gemini_variables.is_withheld(key)]
        if not missing or "GEMINI_CLI" not in start.variables:
            return config
        problem = (
            f"it needs the variable {missing[0]}, which Gemini CLI does not pass to hermes-kernel; "
            "run `hermes-kernel setup gemini` again"
        )
        return config.model_copy(update={"problem": problem})


def _camel_case(option: str) -> str:
    """Return the other spelling that Gemini accepts for an option, such as `--allowedTools`."""
    return re.sub(r"(?<=\w)-(\w)", lambda found: found[1].upper(), option)
