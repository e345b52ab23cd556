"""Which of a call's arguments must equal the recorded ones."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from hermes_host.config.rules import selects
from hermes_host.errors import ConfigError
from hermes_stubs.names import bare_name
from hermes_stubs.spec import ToolId


class ArgumentChoice:
    def __init__(self, ignored: Any, matched: Any) -> None:
        """Each is a list of names for all tools, or a dict of such lists. Raises ConfigError."""
        self._ignored = _by_tool(ignored, "ignore_arguments")
        self._matched = _by_tool(matched, "match_arguments")

    def of(self, tool: ToolId, arguments: dict[str, Any]) -> Any:
        """Those that count."""
        ignored, matched = (
            [
                names
                for selector, names in given.items()
                if selects([selector], tool, bare_name(tool))
            ]
            for given in (self._ignored, self._matched)
        )
        if matched:
            arguments = _only(arguments, [name for names in matched for name in names], "")
        return _without(arguments, [name for names in ignored for name in names], "")


def _by_tool(given: Any, key: str) -> dict[str, list[str]]:
    found = {}
    for tool, names in (given if isinstance(given, Mapping) else {"*": given}).items():
        names = [names] if isinstance(names, str) else names
        if isinstance(names, list | tuple) and all(
            isinstance(each, str) for each in (tool, *names)
        ):
            found[tool] = list(names)
        elif given is not None:
            raise ConfigError(f"{key}= takes arguments' names, or a dict of them by server/tool.")
    return found


def _is_named(path: str, names: list[str]) -> bool:
    return any(path == name or fnmatchcase(path, name) for name in names)


def _without(value: Any, names: list[str], above: str) -> Any:
    """A list's items go by the list's own name."""
    if isinstance(value, list):
        return [_without(item, names, above) for item in value]
    if not isinstance(value, dict):
        return value
    kept = (key for key in value if not _is_named(above + key, names))
    return {key: _without(value[key], names, f"{above}{key}.") for key in kept}


def _only(value: Any, names: list[str], above: str) -> Any:
    if isinstance(value, list):
        return [_only(item, names, above) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item if is_whole else _only(item, names, f"{above}{key}.")
        for key, item in value.items()
        if (is_whole := _is_named(above + key, names))
        or any(name.startswith(f"{above}{key}.") for name in names)
    }
