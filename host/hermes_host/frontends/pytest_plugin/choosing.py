"""Chooses which arguments of a call must equal the recorded ones.

An argument is named by a dotted path or a glob. The items of a list have the list's own path.
"""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from hermes_host.config.rules import selects
from hermes_host.errors import ConfigError
from hermes_stubs.names import bare_name
from hermes_stubs.spec import ToolId


class ArgumentChoice:
    """The marker's `ignore_arguments` and `match_arguments`."""

    def __init__(self, ignored: Any, matched: Any) -> None:
        """Take each option as a list of names, or as such lists by tool. Raises ConfigError."""
        self._ignored = _by_tool(ignored, "ignore_arguments")
        self._matched = _by_tool(matched, "match_arguments")

    def of(self, tool: ToolId, arguments: dict[str, Any]) -> Any:
        """Return the arguments that are compared with a recording."""
        ignored = _lists_for(tool, self._ignored)
        matched = _lists_for(tool, self._matched)
        if matched:
            arguments = _only(arguments, [name for names in matched for name in names], "")
        return _without(arguments, [name for names in ignored for name in names], "")


def _lists_for(tool: ToolId, by_selector: dict[str, list[str]]) -> list[list[str]]:
    name = bare_name(tool)
    return [names for selector, names in by_selector.items() if selects([selector], tool, name)]


def _by_tool(given: Any, key: str) -> dict[str, list[str]]:
    found = {}
    for tool, names in (given if isinstance(given, Mapping) else {"*": given}).items():
        names = [names] if isinstance(names, str) else names
        if isinstance(names, list | tuple) and all(
            isinstance(each, str) for each in (tool, *names)
        ):
            found[tool] = list(names)
        elif given is not None:
            raise ConfigError(
                f"{key}= takes a list of argument names, or such lists by server/tool."
            )
    return found


def _is_named(path: str, names: list[str]) -> bool:
    return any(path == name or fnmatchcase(path, name) for name in names)


def _without(value: Any, names: list[str], prefix: str) -> Any:
    """Return the value without the named arguments. `prefix` is the path that leads to it."""
    if isinstance(value, list):
        return [_without(item, names, prefix) for item in value]
    if not isinstance(value, dict):
        return value
    kept = (key for key in value if not _is_named(prefix + key, names))
    return {key: _without(value[key], names, f"{prefix}{key}.") for key in kept}


def _only(value: Any, names: list[str], prefix: str) -> Any:
    """Return the value with only the named arguments. `prefix` is the path that leads to it."""
    if isinstance(value, list):
        return [_only(item, names, prefix) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        path = prefix + key
        if _is_named(path, names):
            kept[key] = item
        elif any(name.startswith(f"{path}.") for name in names):
            kept[key] = _only(item, names, f"{path}.")
    return kept
