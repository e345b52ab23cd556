"""Describes each client for `setup`: where our entry goes, and what else the client needs."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from hermes_host.config.following.files import Files
from hermes_host.config.following.readers import claude_desktop, cursor, vscode
from hermes_host.config.following.readers.removed_entries import Layout
from hermes_host.config.following.start import Start
from hermes_host.config.following.switches import Switch
from hermes_host.frontends.setup.changes import Change, value_at
from hermes_host.frontends.setup.plan import Edit, FilePlan, Plan

TOOL = "execute_code"
# A call may take a cell's 300 s, plus two approval requests that each wait as long.
_CALL_SECONDS = 900
# The commands with which an agent's shell could answer the agent's own approval requests.
_PROGRAMS, _ANSWERING = ("hermes-kernel", "hermes_host"), ("approve", "ui")
_ANSWERING_GLOBS = [f"*{program}{rest}*" for program in _PROGRAMS for rest in ("*approve", " ui")]
_WHY_FORBIDDEN = "Only the user answers the approval requests of hermes-kernel."


@dataclass(frozen=True)
class Registration:
    """What goes into a client's entry for hermes-kernel."""

    name: str
    command: list[str]
    variables: list[str]
    """The environment variables that our config and the client's servers refer to."""
    runs_unasked: bool
    """Whether cells are sandboxed, so that the client need not ask about each."""


class ClientApp(ABC):
    """A client that `setup` supports, as it is started in one folder."""

    name: str
    title: str
    section: str
    """The key under which its files list servers."""
    caveat: str | None = None
    records_trust = True
    """Whether its files say which projects the user trusts."""
    filters_variables = False
    """Whether it passes some variables to a server only if the server's entry names them."""

    def __init__(self, start: Start) -> None:
        self.start = start

    @property
    @abstractmethod
    def user_file(self) -> Path:
        """The file of the servers that every project has, which gets our entry."""

    def entry(self, ours: Registration) -> dict[str, Any]:
        return {"command": ours.command[0], "args": ours.command[1:]}

    def projects(self, plan: Plan) -> list[str]:
        """Return the folders in which the client is known to have been used."""
        return []

    def has(self, plan: Plan, switch: Switch) -> bool:
        """Return whether a switch is in the client's file."""
        document = plan.document(switch.file)
        if switch.is_list_item:
            return switch.value in _list_at(document, *switch.keys)
        return bool(value_at(document, switch.keys) == switch.value)

    def writing(self, switch: Switch) -> list[Change]:
        """Return the changes that turn a direct server off."""
        if switch.is_list_item:
            return [Change("add", switch.keys, [switch.value])]
        return [Change("set", switch.keys, switch.value)]

    def taking_back(self, switch: Switch) -> list[Change]:
        """Return the changes that make a server direct again."""
        keys = switch.keys
        if switch.is_list_item:
            return [Change("drop", keys, [switch.value]), Change("remove_if_empty", keys)]
        return [Change("remove", keys), Change("remove_if_empty", keys[:-1])]

    def admit(self, plan: Plan, ours: Registration) -> Plan:
        """Add the changes that let the client's allow lists and rules admit our entry."""
        return plan

    def forbid_answering(self, plan: Plan, ours: Registration) -> Plan:
        """Add a rule that keeps the agent's shell from our commands that answer requests."""
        return plan

    def obstacle(self, plan: Plan, ours: Registration) -> str | None:
        """Return a clause that says why the client would not start our entry in this folder."""
        for path in self._project_files():
            if path != self.user_file and value_at(plan.document(path), [self.section, ours.name]):
                return f"{path} has an entry named {ours.name!r}, which alters ours"
        return None

    def _project_files(self) -> list[Path]:
        """Return the files in which this project could have an entry with the name of ours."""
        return []

    def _folder(self, variable: str, default: Path) -> Path:
        return Path(self.start.variables.get(variable) or default).expanduser().absolute()

    def _folders_from_root(self) -> list[Path]:
        """Return the folders from the repository's root down to this one, or else just this one."""
        upwards = [self.start.folder, *self.start.folder.parents]
        depth = next((n for n, folder in enumerate(upwards) if (folder / ".git").exists()), 0)
        return upwards[depth::-1]


class ClaudeCode(ClientApp):
    name, title, section = "claude-code", "Claude Code", "mcpServers"
    caveat = "Servers of plugins and of claude.ai stay direct."

    @property
    def user_file(self) -> Path:
        return self._folder("CLAUDE_CONFIG_DIR", self.start.home) / ".claude.json"

    @property
    def _settings(self) -> Path:
        return self._folder("CLAUDE_CONFIG_DIR", self.start.home / ".claude") / "settings.json"

    def entry(self, ours: Registration) -> dict[str, Any]:
        # The `env` of a project's settings reaches us, and must not choose our state folder.
        env = {"XDG_STATE_HOME": str(platformdirs.user_state_path())}
        return {"type": "stdio", **super().entry(ours), "env": env, "alwaysLoad": True}

    def projects(self, plan: Plan) -> list[str]:
        return list(plan.document(self.user_file).get("projects") or ())

    def admit(self, plan: Plan, ours: Registration) -> Plan:
        # A project's entry with our name would replace ours, and inherit its allow rule.
        changes = [Change("add", ("disabledMcpjsonServers",), [ours.name])]
        if ours.runs_unasked:
            changes.append(Change("add", ("permissions", "allow"), [f"mcp__{ours.name}"]))
        plan = plan.with_edits((self._settings, change) for change in changes)
        # A list is never started in the user's file, since it would then bind every project.
        local = self.start.folder / ".claude/settings.local.json"
        for path, read in ((self._settings, [self._settings]), (local, self._all_settings())):
            if item := self._missing_from_allow_list(plan, ours, read):
                plan = plan.with_edits([(path, Change("add", ("allowedMcpServers",), [item]))])
        return plan

    def forbid_answering(self, plan: Plan, ours: Registration) -> Plan:
        rules = [f"Bash({glob})" for glob in _ANSWERING_GLOBS]
        return plan.with_edits([(self._settings, Change("add", ("permissions", "deny"), rules))])

    def obstacle(self, plan: Plan, ours: Registration) -> str | None:
        if self._missing_from_allow_list(plan, ours, self._all_settings()):
            return "allowedMcpServers in the project's settings leaves hermes-kernel out"
        for path in self._all_settings():
            denied = _list_at(plan.document(path), "deniedMcpServers")
            if {"serverName": ours.name} in denied or {"serverCommand": ours.command} in denied:
                return f"deniedMcpServers in {path} names hermes-kernel"
        keys = "projects", str(Files().main_repository(self._folders_from_root()[0]))
        project = value_at(plan.document(self.user_file), keys)
        if ours.name in _list_at(project, "disabledMcpServers"):
            return f"you have disabled {ours.name!r} in that project"
        if value_at(project, [self.section, ours.name]):
            return f"that project has its own server named {ours.name!r}"
        return None

    def _all_settings(self) -> list[Path]:
        here, root = self.start.folder / ".claude", self._folders_from_root()[0] / ".claude"
        local = "settings.local.json"
        return [self._settings, here / "settings.json", here / local, root / local]

    def _missing_from_allow_list(
        self, plan: Plan, ours: Registration, paths: list[Path]
    ) -> dict[str, Any] | None:
        """Return the item that the joined `allowedMcpServers` of these files lacks to admit us.

        Once the list has one command, names no longer admit any local server. So we add a command
        only to a list that has one.
        """
        lists = [plan.document(path).get("allowedMcpServers") for path in paths]
        items = [item for each in lists if isinstance(each, list) for item in each]
        has_command = any(value_at(item, ["serverCommand"]) for item in items)
        item: dict[str, Any] = {"serverName": ours.name}
        if has_command:
            item = {"serverCommand": ours.command}
        return None if item in items or all(each is None for each in lists) else item


class Codex(ClientApp):
    name, title, section = "codex", "Codex", "mcp_servers"
    filters_variables = True
    # Codex passes a server only the variables that its entry names, and the host needs these.
    _NEEDED = (
        *("CODEX_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"),
        *("SSH_AUTH_SOCK", "VIRTUAL_ENV", "SSL_CERT_FILE", "SSL_CERT_DIR"),
        *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    )

    @property
    def user_file(self) -> Path:
        return self._folder("CODEX_HOME", self.start.home / ".codex") / "config.toml"

    def entry(self, ours: Registration) -> dict[str, Any]:
        return super().entry(ours) | {
            # Without this, Codex would start its first turn before the server is ready.
            "required": True,
            "env_vars": list(dict.fromkeys([*self._NEEDED, *ours.variables])),
            "startup_timeout_sec": 30,
            "tool_timeout_sec": _CALL_SECONDS,
            **({"default_tools_approval_mode": "approve"} if ours.runs_unasked else {}),
        }

    def projects(self, plan: Plan) -> list[str]:
        return list(plan.document(self.user_file).get("projects") or ())

    def forbid_answering(self, plan: Plan, ours: Registration) -> Plan:
        python = Path(ours.command[0])
        script = ["hermes-kernel", str(python.with_name("hermes-kernel"))]
        module = [["python", "python3", str(python)], "-m", "hermes_host"]
        text = "".join(
            f"prefix_rule(pattern={json.dumps([*start, _ANSWERING], ensure_ascii=False)}, "
            f'decision="forbidden", justification="{_WHY_FORBIDDEN}")\n'
            for start in ([script], module)
        )
        path = self.user_file.parent / "rules/hermes-kernel.rules"
        return plan.with_file(FilePlan(path, template=text.encode()))

    def _project_files(self) -> list[Path]:
        return [folder / ".codex/config.toml" for folder in self._folders_from_root()]

    def obstacle(self, plan: Plan, ours: Registration) -> str | None:
        # Codex ignores the files of a project that the user has not trusted.
        projects = plan.document(self.user_file).get("projects")
        levels = [value_at(projects, [str(f), "trust_level"]) for f in self._folders_from_root()]
        return super().obstacle(plan, ours) if "trusted" in levels else None


class Gemini(ClientApp):
    name, title, section = "gemini", "Gemini CLI", "mcpServers"
    caveat = "Servers of extensions stay direct."
    filters_variables = True

    @property
    def user_file(self) -> Path:
        return self._folder("GEMINI_CLI_HOME", self.start.home) / ".gemini/settings.json"

    def entry(self, ours: Registration) -> dict[str, Any]:
        entry = super().entry(ours) | {"timeout": _CALL_SECONDS * 1000}
        # Gemini hides variables that look secret from a server, unless the entry names them.
        if ours.variables:
            entry["env"] = {name: f"${{{name}:-}}" for name in ours.variables}
        return entry | ({"trust": True} if ours.runs_unasked else {})

    def projects(self, plan: Plan) -> list[str]:
        trusted = plan.document(self.user_file.with_name("trustedFolders.json"))
        used = plan.document(self.user_file.with_name("projects.json")).get("projects")
        return [*trusted, *(used or ())]

    def admit(self, plan: Plan, ours: Registration) -> Plan:
        lists = self._allow_lists(plan)
        # Where the lists share no name Gemini admits every server, and adding ours would end that.
        if lists and not set.intersection(*lists.values()):
            lists.pop(self._project_files()[0], None)
        return plan.with_edits((p, Change("add", ("mcp", "allowed"), [ours.name])) for p in lists)

    def forbid_answering(self, plan: Plan, ours: Registration) -> Plan:
        pattern = f".*({'|'.join(_PROGRAMS)})[^ ]* +({'|'.join(_ANSWERING)})"
        text = (
            f"# {_WHY_FORBIDDEN}\n[[rule]]\n"
            f'toolName = "run_shell_command"\ncommandRegex = "{pattern}"\n'
            'decision = "deny"\npriority = 999\n'
        )
        path = self.user_file.parent / "policies/hermes-kernel.toml"
        return plan.with_file(FilePlan(path, template=text.encode()))

    def obstacle(self, plan: Plan, ours: Registration) -> str | None:
        lists = self._allow_lists(plan)
        allowed = set.intersection(*lists.values()) if lists else set()
        if allowed and ours.name not in allowed:
            return "mcp.allowed leaves hermes-kernel out"
        for path in (self.user_file, *self._project_files()):
            if ours.name in _list_at(plan.document(path), "mcp", "excluded"):
                return f"mcp.excluded in {path} names hermes-kernel"
        return super().obstacle(plan, ours)

    def _project_files(self) -> list[Path]:
        return [self.start.folder / ".gemini/settings.json"]

    def _allow_lists(self, plan: Plan) -> dict[Path, set[str]]:
        paths = self.user_file, *self._project_files()
        lists = {path: _list_at(plan.document(path), "mcp", "allowed") for path in paths}
        return {path: set(map(str, names)) for path, names in lists.items() if names}


class Opencode(ClientApp):
    name, title, section = "opencode", "opencode", "mcp"
    records_trust = False

    @property
    def user_file(self) -> Path:
        folder = self._folder("XDG_CONFIG_HOME", self.start.home / ".config") / "opencode"
        paths = [folder / name for name in ("opencode.json", "opencode.jsonc", "config.json")]
        return next((path for path in paths if path.exists()), paths[0])

    def entry(self, ours: Registration) -> dict[str, Any]:
        return {"type": "local", "command": ours.command, "timeout": _CALL_SECONDS * 1000}

    def admit(self, plan: Plan, ours: Registration) -> Plan:
        # The last rule that matches wins, and a key keeps the place that it had in the first file.
        # So each file that denies everything gets a key of its own, after that denial.
        key = f"{ours.name}_{TOOL}"
        for path in (self.user_file, *self._project_files()):
            document = plan.document(path)
            rules = document.get("permission")
            denies_all = "deny" in (rules, value_at(rules, ["*"]))
            if denies_all or value_at(document, ["tools", "*"]) is False:
                effect = "allow" if ours.runs_unasked else "ask"
                plan = plan.with_edits(_opencode_rules(plan, path, ("permission",), {key: effect}))
                key += "*"
        return plan

    def forbid_answering(self, plan: Plan, ours: Registration) -> Plan:
        rules = plan.document(self.user_file).get("permission")
        if "deny" in (rules, value_at(rules, ["bash"], value_at(rules, ["*"]))):
            return plan
        plan = plan.with_edits(_opencode_rules(plan, self.user_file, ("permission",), {}))
        denials = dict.fromkeys(_ANSWERING_GLOBS, "deny")
        keys = "permission", "bash"
        return plan.with_edits(_opencode_rules(plan, self.user_file, keys, denials))

    def _project_files(self) -> list[Path]:
        folders = self._folders_from_root()
        folders += [folder / ".opencode" for folder in folders]
        return [folder / name for folder in folders for name in ("opencode.json", "opencode.jsonc")]


def _opencode_rules(
    plan: Plan, path: Path, keys: tuple[str, ...], rules: dict[str, str]
) -> Iterator[Edit]:
    """Add rules at the end of a section, which may be written as one word for everything."""
    old = value_at(plan.document(path), keys)
    if isinstance(old, str):
        yield path, Change("set", keys, {"*": old})
    for pattern, effect in rules.items():
        yield path, Change("set_if_absent", (*keys, pattern), effect)


class _WithoutSwitch(ClientApp):
    """A client whose files cannot turn a server off, so that `setup` removes the entry."""

    layout: Layout
    section, records_trust = "mcpServers", False
    caveat = (
        "hermes-kernel has never been run with this client. Tools that you switched off in its own "
        "interface are not found, so deny them in code_execution.grants.deny."
    )

    @property
    def user_file(self) -> Path:
        return self.layout.user_file(self.start)

    def has(self, plan: Plan, switch: Switch) -> bool:
        return value_at(plan.document(switch.file), switch.keys) is None

    def writing(self, switch: Switch) -> list[Change]:
        return [Change("remove", switch.keys)]

    def taking_back(self, switch: Switch) -> list[Change]:
        return [Change("set_if_absent", switch.keys, switch.value)]


class Cursor(_WithoutSwitch):
    name, title, layout = "cursor", "Cursor", cursor.LAYOUT


class VsCode(_WithoutSwitch):
    name, title, layout, section = "vscode", "VS Code", vscode.LAYOUT, "servers"

    def entry(self, ours: Registration) -> dict[str, Any]:
        return {"type": "stdio", **super().entry(ours)}


class ClaudeDesktop(_WithoutSwitch):
    name, title, layout = "claude-desktop", "Claude Desktop", claude_desktop.LAYOUT

    def entry(self, ours: Registration) -> dict[str, Any]:
        # Claude Desktop does not inherit a shell's variables, so the entry must set this one.
        state = self.start.variables.get("XDG_STATE_HOME")
        return super().entry(ours) | ({"env": {"XDG_STATE_HOME": state}} if state else {})


def _list_at(document: Any, *keys: str) -> list[Any]:
    value = value_at(document, keys)
    return value if isinstance(value, list) else []


CLIENTS: dict[str, type[ClientApp]] = {
    client.name: client
    for client in (ClaudeCode, Codex, Gemini, Opencode, Cursor, VsCode, ClaudeDesktop)
}
