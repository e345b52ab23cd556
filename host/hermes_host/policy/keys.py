"""Finds keys that the config's sections do not know."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import AliasChoices

from hermes_host.policy.config import Section

# Ignoring a misspelling of one of these would allow more than the user meant.
_RESTRICTING = {
    *("trust", "enabled", "tools", "include", "exclude", "resources", "prompts"),
    *("grants", "deny", "ask", "read_only", "max_tool_calls", "max_mcp_tool_calls"),
    *("catalog_max_age", "sandbox", "backend", "launcher"),
}
_SET_BY_THE_LOADER = {"problem", "notes"}


@dataclass(frozen=True)
class UnknownKey:
    message: str
    is_error: bool


def unknown_keys(data: Any, section: type[Section], path: str) -> Iterator[UnknownKey]:
    if not isinstance(data, dict):
        return
    known = _spellings(section)
    for key, value in data.items():
        if key not in known:
            yield _judge(str(key), known, path)
        elif _is_section(inner := section.model_fields[known[key]].annotation):
            yield from unknown_keys(value, inner, f"{path}.{key}")  # type: ignore[arg-type]


def _judge(key: str, known: dict[str, str], path: str) -> UnknownKey:
    by_shape = {_shape(spelling): spelling for spelling in known}
    close = difflib.get_close_matches(_shape(key), by_shape, n=1, cutoff=0.66)
    meant = by_shape[close[0]] if close else None
    if meant in _RESTRICTING:
        return UnknownKey(f"{path}: unknown key {key!r}. Write {meant!r}, or remove it.", True)
    if key in _RESTRICTING:
        return UnknownKey(f"{path}: {key!r} has no effect here. Move it, or remove it.", True)
    advice = f" Did you mean {meant!r}?" if meant else ""
    return UnknownKey(f"{path}: unknown key {key!r} is ignored.{advice}", False)


def _shape(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").strip()


def _spellings(section: type[Section]) -> dict[str, str]:
    spellings = {}
    for name, field in section.model_fields.items():
        alias = field.validation_alias
        for spelling in alias.choices if isinstance(alias, AliasChoices) else [name]:
            spellings[str(spelling)] = name
    return {key: name for key, name in spellings.items() if key not in _SET_BY_THE_LOADER}


def _is_section(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Section)
