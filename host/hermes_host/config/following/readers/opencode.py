"""Reads the servers and rules of opencode.

opencode records no trust: it starts the servers of any project, and obeys that project's rules. The
same holds here. Its files are merged by key, and of its rules the last one that matches wins.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hermes_host.config.clients import opencode as dialect
from hermes_host.config.clients.base import RawEntry, after
from hermes_host.config.following.files import Document, Files
from hermes_host.config.following.layers import (
    Layer,
    Layers,
    front_matter,
    option_values,
    with_texts_replaced,
)
from hermes_host.config.following.obstacles import followed, our_entries, refusal
from hermes_host.config.following.path_patterns import wildcard_globs, with_home
from hermes_host.config.following.servers import server_config
from hermes_host.config.following.start import Start
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import ClientView, FileRule, FollowedServer
from hermes_host.config.formats.documents import parse_document
from hermes_host.config.rules import ClientRule, Effect, RuleOrigin, client_rule
from hermes_host.config.secrets.variables import Variables, verbatim

SYSTEM_FOLDERS = (Path("/etc/opencode"), Path("/Library/Application Support/opencode"))

_FILE_NAMES = ("opencode.json", "opencode.jsonc")
_CONNECTION_KEYS = ("command", "cwd", "environment", "url", "headers", "oauth")
_RESOURCE_TOOLS = ("list_resources", "read_resource")
_REFERENCE = re.compile(r"\{(env|file):([^}]+)\}")
# A plugin may guard tools if it names one of these hooks, or if it loads code that we do not read.
_MAY_GUARD = re.compile(
    r"""tool\.execute|permission\.ask|\b(from|import|require)[\s(]*["'`](?!@opencode-ai/|node:)"""
)
_ACTION = {"allow", "ask", "deny"}
_RULES = {"permission": (_ACTION, {"*": (_ACTION, {"*": _ACTION})}), "tools": {"*": bool}}
_ENTRY = {"enabled": bool, "disabled": bool, "command": [str], "environment": {"*": str}}
_SHAPE = {
    **_RULES,
    "mcp": {"*": _ENTRY},
    "agent": {"*": _RULES},
    "mode": {"*": _RULES},
    "default_agent": str,
    "plugin": [(str, list)],
}


@dataclass(frozen=True)
class _Permission:
    """One rule. `name` is a pattern for tools, and `target` one for what they act on."""

    name: str
    target: str
    effect: Effect
    origin: RuleOrigin

    def holds_for(self, name: str, target: str = "*") -> bool:
        """Whether the rule matches. For an MCP tool, opencode takes `*` as the target."""
        return _matches(self.name, name) and _matches(self.target, target)

    def may_hold_below(self, prefix: str) -> bool:
        """Whether the rule is about some tool whose name starts with a server's prefix."""
        return _matches(self.target, "*") and bool(after(prefix, self.name.replace("[", "[[]")))


Permissions = tuple[_Permission, ...]


@dataclass(frozen=True)
class _Rules:
    general: Permissions
    of_agents: tuple[Permissions, ...]
    """The rules of each agent that can call us. A call does not say which agent made it."""
    plugin: RuleOrigin | None

    def select(self, server: str, tool: str) -> Iterator[ClientRule]:
        name = _spelt(f"{server}_{tool}")
        if rule := _last(self.general, name):
            yield client_rule(rule.effect, rule.origin)
        for own in self.of_agents:
            rule = _last(own, name)
            if rule and rule.effect == "deny":
                yield refusal("opencode", server, rule.origin)
            elif rule and rule.effect == "ask":
                yield client_rule("ask", rule.origin)
        if tool in _RESOURCE_TOOLS:  # opencode reads resources under its permission `read`.
            for own in (self.general, *self.of_agents):
                for each in _restrictions(own, "read"):
                    if after(f"mcp:{server}:", each.target) and each.target.startswith("mcp"):
                        yield client_rule(each.effect, each.origin)
                rule = _last(own, "read", f"mcp:{server}:*")
                if rule and rule.effect != "allow":
                    yield client_rule(rule.effect, rule.origin)
        if self.plugin:
            yield refusal("opencode", server, self.plugin)


def read(start: Start, files: Files, ours: frozenset[Switch]) -> ClientView:
    """Return what opencode has in this project. Raises ConfigError."""
    reading = _Reading(start, files)
    entries = reading.layers.table("mcp")
    # An entry that has only `enabled` stands for a server of another project.
    names = [name for name, entry in entries.items() if entry.keys() & {"command", "url"}]
    unreadable, edit_rules = reading.file_rules()
    return ClientView(
        servers={n: reading.server(n, ours) for n in names if n not in reading.our_names},
        rules=_Rules(reading.general, tuple(reading.callers.values()), reading.plugin),
        unreadable=unreadable,
        edit_rules=edit_rules,
        warnings=tuple(dict.fromkeys(reading.warnings)),
    )


class _Reading:
    """The files of opencode that apply in one folder."""

    def __init__(self, start: Start, files: Files) -> None:
        self._start, self._files = start, files
        self.warnings: list[str] = []
        self._root = files.repository_root(start.folder) or Path(start.folder.anchor)
        config_home = start.variables.get("XDG_CONFIG_HOME") or start.home / ".config"
        self._user_folder = Path(config_home, "opencode")
        self._folders = self._config_folders()
        self._nested: set[tuple[Path | str, str]] = set()
        """Each file and server whose entry stands under `mcp.servers`."""
        self.layers = Layers(list(self._layers()))
        self.our_names = our_entries(self.layers.table("mcp"))
        self.general = _permissions(self.layers)
        self._agents = {
            name: _permissions(self.layers, "agent", name)
            for name, agent in self.layers.table("agent").items()
            if agent.get("disable") is not True
        }
        self.callers = {name: own for name, own in self._agents.items() if self._can_call_us(own)}
        self.plugin = next(self._guarding_plugins(), None)

    def server(self, name: str, ours: frozenset[Switch]) -> FollowedServer:
        keys, entry = ("mcp", name, "enabled"), self.layers.table("mcp", name)
        user_file = self._user_file_for(name)
        defining = "command" if "command" in entry else "url"
        file = self.layers.file("mcp", name, defining, otherwise=user_file)
        data = {key: entry[key] for key in _CONNECTION_KEYS if key in entry}
        if not isinstance(entry.get("timeout", {}), Mapping):  # opencode ignores a table here.
            data["timeout"] = entry["timeout"]
        raw = RawEntry(name, f"mcp.{name}", verbatim(data), dialect.DIALECT)
        start = self._start
        config = server_config(
            raw, start, self._files, base_env=start.variables, roots=(start.folder,)
        )
        switch = self.layers.hiding_switch(keys, ours)
        if entry.get("enabled") is False and (switch is None or entry.get("disabled")):
            reason = f"it is turned off in {self.layers.source(*keys)}"
            return FollowedServer(config, file, "off", reason)
        if switch is None and (why := self._why_no_switch(name, user_file)):
            return FollowedServer(config, file, "direct", why)
        obstacle = self.plugin or next(self._rules_for_one_agent(name), None)
        return followed(
            config,
            file,
            switch or Switch(user_file, keys, False),
            is_hidden=switch is not None,
            obstacle=obstacle,
        )

    def file_rules(self) -> tuple[tuple[str, ...], tuple[FileRule, ...]]:
        """Return the globs that cells may not read, and the rules for editing."""
        flags = option_values(self._start.command_line, "--agent")
        current = [self.layers.get("default_agent") or "build", *flags][-1]
        built_in = _Permission("edit", "*", "deny", RuleOrigin("opencode", "the plan agent"))
        first = (built_in,) if current == "plan" else ()
        main = (*first, *self.general, *self._agents.get(current, ()))
        unreadable: list[str] = []
        edits = list(self._globs(main, "edit"))
        # A cell cannot be asked about a read, so `ask` hides a file too.
        for own in (main, *self.callers.values()):
            unreadable += [rule.glob for rule in self._globs(own, "read")]
        # Only the user can tell whether the call came from an agent that may not edit.
        for own in self.callers.values():
            edits += [replace(rule, effect="ask") for rule in self._globs(own, "edit")]
        if self.plugin:
            edits.append(FileRule("ask", "/**", self.plugin))
        return tuple(dict.fromkeys(unreadable)), tuple(dict.fromkeys(edits))

    def _globs(self, permissions: Permissions, name: str) -> Iterator[FileRule]:
        for rule in _restrictions(permissions, name):
            if rule.target.startswith("mcp:"):
                continue
            later = permissions[permissions.index(rule) :]
            if any(_matches(each.name, name) and each.effect == "allow" for each in later):
                self.warnings.append(
                    f"{rule.origin} holds for cells with no exception, although a later rule "
                    "allows some files."
                )
            target = with_home(rule.target, self._start)
            for glob in wildcard_globs(target, self._root, self._start.folder):
                yield FileRule(rule.effect, glob, rule.origin)

    def _project_folders(self) -> list[Path]:
        """Return the folders from the start up to the repository's root, or to the very top."""
        if self._start.variables.get("OPENCODE_DISABLE_PROJECT_CONFIG") in ("1", "true"):
            return []
        above = [self._start.folder, *self._start.folder.parents]
        return above[: above.index(self._root) + 1]

    def _config_folders(self) -> list[Path]:
        """Return the folders that may hold agents and plugins. Of these, the outer ones win."""
        folders = [folder / ".opencode" for folder in (*self._project_folders(), self._start.home)]
        named = self._start.variables.get("OPENCODE_CONFIG_DIR")
        folders += [self._start.folder / named] if named else []
        return list(dict.fromkeys([self._user_folder, *folders]))

    def _layers(self) -> Iterator[Layer]:
        variables = self._start.variables
        paths = [self._user_folder / name for name in ("config.json", *_FILE_NAMES)]
        if variables.get("OPENCODE_CONFIG"):
            paths.append(self._start.folder / variables["OPENCODE_CONFIG"])
        paths += [f / name for f in reversed(self._project_folders()) for name in _FILE_NAMES]
        yield from map(self._file, paths)
        for folder in self._folders:
            if folder != self._user_folder:
                yield from (self._file(folder / name) for name in _FILE_NAMES)
            yield from self._agent_files(folder)
        yield self._normalised(self._variable("OPENCODE_CONFIG_CONTENT"), self._start.folder)
        yield from (self._file(folder / name) for folder in SYSTEM_FOLDERS for name in _FILE_NAMES)
        given = self._variable("OPENCODE_PERMISSION")
        yield replace(given, data={"permission": given.data}).checked(_SHAPE)

    def _file(self, path: Path) -> Layer:
        return self._normalised(Layer.read(path, self._files, {"mcp": dict}), path.parent)

    def _variable(self, name: str) -> Layer:
        text = self._start.variables.get(name, "")
        return Layer(name, parse_document(text.encode(), Path(f"{name}.json")), text)

    def _agent_files(self, folder: Path) -> Iterator[Layer]:
        for kind in ("agent", "agents", "mode", "modes"):
            for path in self._files.listing(folder / kind, "**/*.md"):
                agent = front_matter(path, self._files, {**_RULES, "name": str, "disable": bool})
                name = agent.get("name") or path.relative_to(folder / kind).with_suffix("")
                yield replace(agent, data={"agent": {str(name): _with_tables(agent.data)}})

    def _normalised(self, layer: Layer, folder: Path) -> Layer:
        """Return a layer with its references filled in, and one spelling for each thing."""
        if "permissions" in layer.data:
            layer.refuse(["permissions"], "is not known to this opencode. Write permission")
        data = dict(layer.data)
        for key in data.keys() & {"mcp", "permission"}:
            data[key] = self._expanded(layer, key, folder)
        entries = dict(data.get("mcp", {}))
        if _is_section(entries.get("timeout")):
            del entries["timeout"]
        nested = entries.pop("servers") if _is_section(entries.get("servers")) else {}
        self._nested |= {(layer.source, name) for name in nested}
        data["mcp"] = {**nested, **entries}
        replace(layer, data=data).checked(_SHAPE)
        for name, entry in data["mcp"].items():
            if name in nested or entry.keys() & {"disabled", "codemode"}:
                data["mcp"][name] = {"enabled": not entry.get("disabled"), **entry}
        agents = {**data.get("agent", {}), **data.get("mode", {})}
        data["agent"] = {name: _with_tables(agent) for name, agent in agents.items()}
        return replace(layer, data=_with_tables(data))

    def _expanded(self, layer: Layer, key: str, folder: Path) -> Any:
        start, files = self._start, self._files
        variables = Variables(files.read, files.secrets, start.variables, folder, start.folder)

        def fill(found: re.Match[str]) -> str:
            kind, name = found.groups()
            if kind == "env":
                variables.record_secrets({name: start.variables.get(name, "")})
                return start.variables.get(name, "")
            path = folder / with_home(name, start)
            if files.content(path) is None:
                layer.refuse([key], f"names the file {path}, which does not exist")
            variables.record_secret(files.text(path).strip())
            return files.text(path).strip()

        return with_texts_replaced(layer.data[key], _REFERENCE, fill)

    def _user_file_for(self, name: str) -> Path:
        """Return the user's file in which a switch for this server belongs."""
        own = [
            (layer.source, layer)
            for layer in self.layers.all
            if isinstance(layer.source, Path)
            and layer.source.parent in (self._user_folder, self._start.home / ".opencode")
        ]
        with_entry = [path for path, layer in own if layer.get("mcp", name)]
        in_use = [path for path, layer in own if layer.text and path.parent == self._user_folder]
        return (with_entry or in_use or [self._user_folder / "opencode.json"])[-1]

    def _why_no_switch(self, name: str, user_file: Path) -> str | None:
        if (user_file, name) in self._nested:
            return f"it stands under mcp.servers in {user_file}, where a switch would replace it"
        if source := self.layers.overriding(user_file, ("mcp", name, "enabled")):
            return f"{source} enables it, which wins over the user's file"
        for own in self.our_names:
            source = self.layers.overriding(self._user_file_for(own), ("mcp", own, "enabled"))
            if source and not self.layers.get("mcp", own, "enabled"):
                return f"{source} turns hermes-kernel off"
        # setup can allow our tool only in the user's file, whose keys come first.
        denial = next(self._denials_of_us(self.general), None)
        if denial and Path(denial.origin.file).parent != self._user_folder:
            return f"{denial.origin} would hide hermes-kernel"
        return None

    def _denials_of_us(self, permissions: Permissions) -> Iterator[_Permission]:
        for name in self.our_names or ["hermes"]:
            rule = _last(permissions, _spelt(f"{name}_execute_code"))
            if rule and rule.effect == "deny":
                yield rule

    def _can_call_us(self, own: Permissions) -> bool:
        return len(list(self._denials_of_us(own))) < max(len(self.our_names), 1)

    def _rules_for_one_agent(self, server: str) -> Iterator[RuleOrigin]:
        """Yield the agents' rules that give an agent more or less of a server than others have."""
        prefix = _spelt(f"{server}_")
        is_limited = any(r.effect != "allow" and r.may_hold_below(prefix) for r in self.general)
        for name, own in self._agents.items():
            for rule in own:
                if name in self.callers:
                    differs = is_limited or rule.effect != "allow"
                else:
                    differs = rule.effect != "deny"
                if differs and rule.may_hold_below(prefix):
                    yield rule.origin

    def _guarding_plugins(self) -> Iterator[RuleOrigin]:
        """Yield the plugins that may stop a tool. A package is not read, so any may."""
        local = [
            path
            for folder in self._folders
            for kind in ("plugin", "plugins")
            for path in self._files.listing(folder / kind, "*.[jt]s")
        ]
        yield from (
            RuleOrigin(p, "the plugin") for p in local if _MAY_GUARD.search(self._files.text(p))
        )
        for layer in self.layers.all:
            if layer.get("plugin"):
                yield RuleOrigin(layer.source, "a package under plugin")


def _is_section(value: Any) -> bool:
    """Whether a value under `mcp` groups other things, and is no server with that name."""
    is_table = isinstance(value, Mapping)
    return is_table and all(isinstance(value.get(key, {}), Mapping) for key in ("type", "enabled"))


def _with_tables(settings: Document) -> dict[str, Any]:
    """Return settings in which a `permission` of one word has become a table."""
    permission = settings.get("permission", {})
    return {
        **settings,
        "permission": {"*": permission} if isinstance(permission, str) else permission,
    }


def _permissions(layers: Layers, *place: str) -> Permissions:
    """Return the rules in opencode's order. `permission` is laid over the older `tools`."""

    def origin(*keys: str, value: str) -> RuleOrigin:
        return RuleOrigin(layers.source(*place, *keys), f"{'.'.join([*place, *keys])}: {value}")

    rules: dict[str, list[_Permission]] = {}
    for key, is_on in layers.table(*place, "tools").items():
        name = "edit" if key in ("write", "patch") else key
        said = origin("tools", key, value=str(is_on).lower())
        rules[name] = [_Permission(name, "*", "allow" if is_on else "deny", said)]
    for name, value in layers.table(*place, "permission").items():
        if isinstance(value, Mapping):
            rules[name] = [
                _Permission(name, target, effect, origin("permission", name, target, value=effect))
                for target, effect in value.items()
            ]
        else:
            rules[name] = [_Permission(name, "*", value, origin("permission", name, value=value))]
    return tuple(rule for each in rules.values() for rule in each)


def _last(rules: Sequence[_Permission], name: str, target: str = "*") -> _Permission | None:
    return next((rule for rule in reversed(rules) if rule.holds_for(name, target)), None)


def _restrictions(rules: Permissions, name: str) -> Iterator[_Permission]:
    """Yield the deny and ask rules for `read` or `edit` that no later rule replaces in full."""
    own = [rule for rule in rules if _matches(rule.name, name)]
    for number, rule in enumerate(own):
        later = [each for each in own[number + 1 :] if "?" not in each.target]
        if rule.effect != "allow" and _last(later, name, rule.target) is None:
            yield rule


def _matches(pattern: str, text: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]"))


def _spelt(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
