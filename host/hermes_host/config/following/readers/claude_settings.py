"""Finds everything from which Claude Code takes settings: files, flags, agents and plugins."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from sys import platform
from typing import Any, Literal, TypeVar

from hermes_host.config.following.files import Document, Files
from hermes_host.config.following.start import Start
from hermes_host.errors import ConfigError

T = TypeVar("T")

MANAGED = Path(
    "/Library/Application Support/ClaudeCode" if platform == "darwin" else "/etc/claude-code"
)
COMMAND_LINE = "the command line of Claude Code"

_KINDS: dict[type, str] = {list: "a list", dict: "an object", str: "text"}
_RULE_IN_A_LIST = re.compile(r"[^\s,(]+(?:\([^)]*\))?")


@dataclass(frozen=True)
class Settings:
    """One file of settings, or what a flag, an agent or a plugin gives in the same shape."""

    source: Path | str
    data: Document
    scope: Literal["user", "project", "local", "flag", "managed", "agent", "plugin"]
    base: Path
    """The folder at which a rule's `/x` starts."""
    may_widen: bool = True
    """False if only its restrictions count, as in a project that is not trusted."""

    def get(self, kind: type[T], *keys: str) -> T:
        """Return the value under these keys, or an empty one. Raises ConfigError."""
        outer = self.get(dict, *keys[:-1]) if keys[1:] else self.data
        value = outer.get(keys[-1])
        return kind() if value is None else self._checked(value, kind, ".".join(keys))

    def items(self, kind: type[T], *keys: str) -> list[T]:
        """Return the list under these keys, whose items must be of one kind. Raises ConfigError."""
        place = f"each item of {'.'.join(keys)}"
        return [self._checked(item, kind, place) for item in self.get(list, *keys)]

    def _checked(self, value: Any, kind: type[T], place: str) -> T:
        if not isinstance(value, kind):
            raise ConfigError(f"{self.source}: {place} must be {_KINDS[kind]}.")
        return value


def config_folder(start: Start) -> Path:
    return start.folder / (start.variables.get("CLAUDE_CONFIG_DIR") or start.home / ".claude")


def state_file(start: Start) -> Path:
    """Return the path of `.claude.json`, which holds the user's servers and the projects."""
    is_moved = bool(start.variables.get("CLAUDE_CONFIG_DIR"))
    return (config_folder(start) if is_moved else start.home) / ".claude.json"


def flag_values(command_line: Sequence[str], *names: str) -> list[str]:
    """Return the words that follow each use of a flag, up to the next flag."""
    values, is_inside = [], False
    for word in command_line:
        if word == "--":
            break
        if word.startswith("-"):
            name, equals, value = word.partition("=")
            is_inside = name in names
            values += [value] if is_inside and equals else []
        elif is_inside:
            values.append(word)
    return values


def flag_document(word: str, start: Start, files: Files) -> Settings:
    """Read the value of a flag that takes JSON, or the path of a JSON file. Raises ConfigError."""
    if not word.lstrip().startswith("{"):
        path = start.folder / word
        return Settings(path, files.strict_json(path), "flag", path.parent)
    try:
        return Settings(COMMAND_LINE, json.loads(word), "flag", start.folder)
    except ValueError:
        raise ConfigError(f"A flag on {COMMAND_LINE} holds JSON that is not valid.") from None


def loads_scope(start: Start, scope: str) -> bool:
    """Whether `--setting-sources` lets Claude Code load `user`, `project` or `local` settings."""
    if not any(word.startswith("--setting-sources") for word in start.command_line):
        return True
    return scope in re.findall(
        r"\w+", "".join(flag_values(start.command_line, "--setting-sources")[:1])
    )


def all_settings(
    start: Start, files: Files, root: Path, main: Path, *, is_trusted: bool
) -> list[Settings]:
    """Return the settings, the weakest first. `main` differs from `root` in a worktree."""
    folder, own = start.folder, config_folder(start)

    def read(path: Path, scope: Any, base: Path, may_widen: bool = True) -> Settings:
        may_widen = may_widen and (scope == "managed" or loads_scope(start, scope))
        return Settings(path, files.strict_json(path), scope, base, may_widen)

    found = [read(own / "settings.json", "user", own)]
    if folder / ".claude" != own:
        found.append(read(folder / ".claude/settings.json", "project", folder, is_trusted))
    for each in dict.fromkeys([main, root, folder]):
        counts_in_full = is_trusted and each in (root, folder)
        found.append(read(each / ".claude/settings.local.json", "local", each, counts_in_full))
    found += _flags(start, files)
    managed = [
        MANAGED / "managed-settings.json",
        *files.listing(MANAGED / "managed-settings.d", "*.json"),
    ]
    found += [read(path, "managed", MANAGED) for path in managed]
    inside = [each for each in (folder, *folder.parents) if each.is_relative_to(root)]
    for each in dict.fromkeys([own, *(each / ".claude" for each in inside)]):
        found += [_agent(path, files) for path in files.listing(each / "agents", "**/*.md")]
    return [*found, *_plugins(found, own, files)]


def _flags(start: Start, files: Files) -> Iterator[Settings]:
    words = start.command_line
    for index, word in enumerate(words):
        if word.partition("=")[0] == "--settings":
            for value in flag_values(words[index : index + 2], "--settings")[:1]:
                yield flag_document(value, start, files)

    def rules(*names: str) -> list[str]:
        return _RULE_IN_A_LIST.findall(" ".join(flag_values(words, *names)))

    permissions = {
        "deny": rules("--disallowedTools", "--disallowed-tools"),
        "allow": rules("--allowedTools", "--allowed-tools"),
        "additionalDirectories": flag_values(words, "--add-dir"),
    }
    yield Settings(COMMAND_LINE, {"permissions": permissions}, "flag", start.folder)


def _agent(path: Path, files: Files) -> Settings:
    """Read an agent's denied MCP tools and its hooks.

    Claude Code accepts front matter that is not valid YAML, so only these two keys are picked out.
    """
    front = re.match(r"\s*---.*?\n(.*?)^---", files.text(path), re.DOTALL | re.MULTILINE)

    def block(key: str) -> str:
        found = re.search(rf"^{key} *:(.*(?:\n(?:[ \t-].*)?$)*)", front[1] if front else "", re.M)
        return found[1] if found else ""

    denied = re.findall(r"mcp__[\w*-]*", block("disallowedTools"))
    hooks = block("hooks")
    matchers = [each.strip(" \"'") for each in re.findall(r"matcher *:(.*)", hooks)] or [""]
    groups = [{"matcher": each} for each in matchers] if "PreToolUse" in hooks else []
    data = {"permissions": {"deny": denied}, "hooks": {"PreToolUse": groups}}
    return Settings(path, data, "agent", path.parent, may_widen=False)


def _plugins(settings: list[Settings], own: Path, files: Files) -> Iterator[Settings]:
    """Yield the hooks and the servers of each enabled plugin."""
    enabled: dict[str, Any] = {}
    for each in settings:
        given = each.get(dict, "enabledPlugins")
        enabled |= {name: is_on for name, is_on in given.items() if is_on or each.may_widen}
    if not any(enabled.values()):
        return
    path = own / "plugins/installed_plugins.json"
    installed = Settings(path, files.strict_json(path), "plugin", own).get(dict, "plugins")
    for name, copies in installed.items():
        for copy in _listed(copies) if enabled.get(name) else ():
            if isinstance(copy, Mapping) and copy.get("installPath"):
                yield from _plugin(own / str(copy["installPath"]), files)


def _plugin(folder: Path, files: Files) -> Iterator[Settings]:
    manifest = folder / ".claude-plugin/plugin.json"
    for key, usual in (("hooks", "hooks/hooks.json"), ("mcpServers", ".mcp.json")):
        for part in [usual, *_listed(files.strict_json(manifest).get(key))]:
            is_json_file = isinstance(part, str) and part.endswith(".json")
            source = folder / part if is_json_file else manifest
            data = files.strict_json(source) if is_json_file else part
            if isinstance(data, Mapping):
                yield Settings(source, {key: data.get(key, data)}, "plugin", folder, False)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
