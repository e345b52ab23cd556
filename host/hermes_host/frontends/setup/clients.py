"""Describes each client: where it lists servers, how it turns one off, and what our entry needs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from hermes_host.frontends.setup.changes import Change

# A call may take a cell's 300 s, plus two approval requests that each wait as long.
_CALL_SECONDS = 900
# Codex passes a server only the variables that its entry names, and the host needs these.
SESSION_VARIABLES = (
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"),
    *("SSH_AUTH_SOCK", "VIRTUAL_ENV"),
)
_GUI_TOGGLES = "Tools that you switched off in its own interface are not found. Deny them here."


@dataclass(frozen=True)
class Place:
    """One list of servers in a client's files."""

    path: Path
    keys: tuple[str, ...]
    project: Path | None = None
    """The project that the list belongs to, or None if it applies to all of the user's projects."""
    off_list: tuple[Path, tuple[str, ...]] | None = None
    """The file and the keys of the list that turns a server off."""
    off_item: Callable[[str], Any] = str
    has_enabled_key: bool = False

    def turn_off(self, name: str) -> tuple[Path, Change]:
        """Return the change that turns a server off, or removes it if the client has no switch."""
        if self.off_list is not None:
            return self.off_list[0], Change("add", self.off_list[1], [self.off_item(name)])
        if self.has_enabled_key:
            return self.path, Change("set", (*self.keys, name, "enabled"), False)
        return self.path, Change("remove", (*self.keys, name))


@dataclass(frozen=True)
class Registration:
    """What goes into a client's entry for hermes-kernel."""

    name: str
    command: list[str]
    variables: list[str]
    """The environment variables that the config and its servers need."""
    runs_unasked: bool
    """Whether cells are sandboxed, so that the client need not ask about each."""

    @property
    def entry(self) -> dict[str, Any]:
        return {"command": self.command[0], "args": self.command[1:]}


@dataclass(frozen=True)
class ClientApp:
    """A client that `setup` supports."""

    name: str
    title: str
    places: list[Place]
    """The client's lists of servers. The first is the user's own, which gets our entry."""
    entry: Callable[[Registration], dict[str, Any]]
    settings: tuple[Path, ...] = ()
    """More files whose rules apply to the servers."""
    expands_variables: bool = True
    caveat: str | None = None


def all_clients(project: Path) -> dict[str, ClientApp]:
    """Return the supported clients by name, with the files that they use in this project."""
    makers = (_claude_code, _codex, _gemini, _opencode, _cursor, _vscode, _claude_desktop)
    return {(client := make(project)).name: client for make in makers}


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def _claude_code(project: Path) -> ClientApp:
    main = _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"
    settings = _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
    shared, local = (project / ".claude" / f"settings{kind}.json" for kind in ("", ".local"))
    # Claude Code keeps a project's own servers under the path of its repository's root.
    root = next((f for f in (project, *project.parents) if (f / ".git").exists()), project)
    denied = settings, ("deniedMcpServers",)
    places = [
        Place(main, ("mcpServers",), None, denied, lambda name: {"serverName": name}),
        Place(
            project / ".mcp.json", ("mcpServers",), project, (local, ("disabledMcpjsonServers",))
        ),
    ]
    for folder in dict.fromkeys([root, project]):
        keys = "projects", str(folder)
        off = main, (*keys, "disabledMcpServers")
        places.append(Place(main, (*keys, "mcpServers"), project, off))
    return ClientApp(
        "claude-code",
        "Claude Code",
        places,
        lambda ours: {"type": "stdio", **ours.entry, "alwaysLoad": True},
        (settings, shared, local, Path("/etc/claude-code/managed-settings.json")),
        caveat="Servers of other projects, of plugins and of claude.ai stay direct.",
    )


def _codex(project: Path) -> ClientApp:
    def entry(ours: Registration) -> dict[str, Any]:
        return ours.entry | {
            # Without this, Codex would start its first turn before the server is ready.
            "required": True,
            "env_vars": ours.variables,
            "startup_timeout_sec": 30,
            "tool_timeout_sec": _CALL_SECONDS,
            **({"default_tools_approval_mode": "approve"} if ours.runs_unasked else {}),
        }

    files = {None: _folder("CODEX_HOME", Path.home() / ".codex"), project: project / ".codex"}
    places = [
        Place(folder / "config.toml", ("mcp_servers",), scope, has_enabled_key=True)
        for scope, folder in files.items()
    ]
    return ClientApp("codex", "Codex", places, entry, expands_variables=False)


def _gemini(project: Path) -> ClientApp:
    def entry(ours: Registration) -> dict[str, Any]:
        # Gemini hides variables that look secret from a server, unless the entry names them.
        env = {name: f"${{{name}:-}}" for name in ours.variables if name not in SESSION_VARIABLES}
        trust = {"trust": True} if ours.runs_unasked else {}
        return (
            ours.entry | ({"env": env} if env else {}) | {"timeout": _CALL_SECONDS * 1000} | trust
        )

    places = []
    for scope, folder in ((None, _folder("GEMINI_CLI_HOME", Path.home())), (project, project)):
        path = folder / ".gemini/settings.json"
        places.append(Place(path, ("mcpServers",), scope, (path, ("mcp", "excluded"))))
    caveat = "Servers of extensions stay direct, and rules in .gemini/policies are not read."
    switches = places[0].path.with_name("mcp-server-enablement.json")
    return ClientApp("gemini", "Gemini CLI", places, entry, (switches,), caveat=caveat)


def _opencode(project: Path) -> ClientApp:
    own = _folder("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode"
    names = ("opencode.json", "opencode.jsonc", "config.json")
    paths = sorted((own / name for name in names), key=lambda path: not path.exists())
    files = [(path, None) for path in paths] + [(project / name, project) for name in names[:2]]
    return ClientApp(
        "opencode",
        "opencode",
        [Place(path, ("mcp",), scope, has_enabled_key=True) for path, scope in files],
        lambda ours: {"type": "local", "command": ours.command, "timeout": _CALL_SECONDS * 1000},
    )


def _cursor(project: Path) -> ClientApp:
    folders = {None: Path.home(), project: project}
    places = [Place(f / ".cursor/mcp.json", ("mcpServers",), scope) for scope, f in folders.items()]
    return ClientApp("cursor", "Cursor", places, lambda ours: ours.entry, caveat=_GUI_TOGGLES)


def _vscode(project: Path) -> ClientApp:
    places = [
        Place(platformdirs.user_config_path("Code") / "User/mcp.json", ("servers",)),
        Place(project / ".vscode/mcp.json", ("servers",), project),
    ]
    return ClientApp(
        "vscode",
        "VS Code",
        places,
        lambda ours: {"type": "stdio", **ours.entry},
        caveat=_GUI_TOGGLES,
    )


def _claude_desktop(_: Path) -> ClientApp:
    path = platformdirs.user_config_path("Claude") / "claude_desktop_config.json"
    # Claude Desktop does not inherit a shell's variables, so the entry must set this one.
    state = os.environ.get("XDG_STATE_HOME")
    return ClientApp(
        "claude-desktop",
        "Claude Desktop",
        [Place(path, ("mcpServers",))],
        lambda ours: ours.entry | ({"env": {"XDG_STATE_HOME": state}} if state else {}),
        expands_variables=False,
        caveat=_GUI_TOGGLES,
    )
