"""Recognises keys however they are spelt, and decides what to do about unknown ones.

An unknown key is usually ignored with a warning, since the file may be shared with other programs.
It is an error if it looks like a restriction, because ignoring it would allow more than was meant.
"""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import AliasChoices, ValidationError

from hermes_host.config.fields import Section


def shape(key: object) -> str:
    """Return a form of the key that is the same for `read_only`, `readOnly` and `Read-Only`."""
    return re.sub(r"[\s_-]", "", str(key)).lower()


# Ignoring a misspelling of one of these would allow more than the user meant.
_RESTRICTING = {
    shape(key)
    for key in (
        *("trust", "enabled", "disabled", "tools", "include", "exclude", "resources", "prompts"),
        *("includeTools", "excludeTools", "enabledTools", "disabledTools", "allowedTools"),
        *("grants", "deny", "ask", "read_only", "max_tool_calls", "max_mcp_tool_calls"),
        *("catalog_max_age", "sandbox", "backend", "memory", "launcher", "code_execution"),
        *("notebook", "max_write_calls", "max_concurrency", "rate_limit", "hide"),
    )
}
_SOUNDS_RESTRICTING = re.compile(
    r"deny|denied|block|forbid|disallow|exclude|disable|readonly|trust|(allow|white|black)list"
)
# Other programs have their own `tools`, `sandbox` and the like at the top of a file, but not these.
_NEVER_AT_THE_TOP = {
    shape(key)
    for key in (
        *("read_only", "grants", "deny", "ask", "trust", "include_tools", "disabled_tools"),
        *("max_tool_calls", "max_mcp_tool_calls", "max_write_calls", "catalog_max_age"),
    )
}
_EXPOSING = {"exposemcptools", "sandboxmcptools"}
_SET_BY_THE_LOADER = {
    "problem",
    "taken_from",
    "exclude_unless",
    "base_env",
    "roots",
    "client_rules",
}


@dataclass
class Findings:
    """Checks keys, and collects the errors and warnings about them as sentences."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def known(self, data: Mapping[Any, Any], names: Mapping[str, str], path: str) -> dict[str, Any]:
        """Return the known keys of `data` under their proper names, and report the others.

        `names` gives the proper name for each spelling. `path` is the place, for messages.
        """
        by_shape = {shape(spelling): name for spelling, name in names.items()}
        found: dict[str, Any] = {}
        for key, value in data.items():
            name = by_shape.get(shape(key))
            if name is None:
                self._report_unknown(str(key), names, path)
            elif name in found and found[name] != value:
                self.errors.append(f"{path}: {name!r} is given twice, in two spellings. Keep one.")
            else:
                found[name] = value
        return found

    def section(
        self, data: Any, section: type[Section], path: str, also: Iterable[str] = ()
    ) -> Any:
        """Apply `known` to a section and to those inside it. The keys in `also` are kept too."""
        if not isinstance(data, Mapping):
            return data
        found = self.known(data, {**{key: key for key in also}, **spellings(section)}, path)
        for name in found.keys() & section.model_fields.keys():
            inner = section.model_fields[name].annotation
            if isinstance(inner, type) and issubclass(inner, Section):
                found[name] = self.section(found[name], inner, f"{path}.{name}")
        return found

    def top_level(self, document: Mapping[Any, Any], settings: type[Section]) -> None:
        """Report our keys that are misspelt or misplaced. Most others are another program's.

        `settings` is the section `code_execution`.
        """
        # A key of one word, such as `timeout`, may well be another program's.
        ours = {shape(name) for name in settings.model_fields if "_" in name}
        for key, value in document.items():
            form = shape(key)
            if form in ("codeexecution", "mcpservers", "mcpconfig", "follow"):
                continue
            inside = {shape(k) for k in value} if isinstance(value, Mapping) else set()
            misplaced = f"{shown(key)!r} has no effect at the top level. Move it into its section."
            if form in _NEVER_AT_THE_TOP or (form == "sandbox" and "backend" in inside):
                self.errors.append(misplaced)
            elif form in _EXPOSING | ours:
                self.warnings.append(misplaced.replace("its section", "code_execution"))
            elif (
                _nearest(key, ["code_execution"], 0.75)
                or form.startswith("codeexecution")
                or inside & _EXPOSING
            ):
                self.errors.append(
                    f"unknown key {shown(key)!r}. Write 'code_execution', with its keys inside it."
                )
            elif meant := _nearest(key, ["mcp_servers", "mcp_config", "follow"], 0.85):
                self.warnings.append(
                    f"unknown key {shown(key)!r} is ignored. Did you mean {meant!r}?"
                )

    def _report_unknown(self, key: str, names: Mapping[str, str], path: str) -> None:
        if key.startswith(("//", "$", "_comment", "x-")):  # JSON files use such keys as comments.
            return
        meant = _nearest(key, names, 0.66)
        name = shown(key)
        if restricts(key) or (path.endswith(".grants") and shape(key) in ("when", "maxcalls")):
            self.errors.append(f"{path}: {name!r} has no effect here. Move it, or remove it.")
        elif meant and restricts(meant):
            self.errors.append(f"{path}: unknown key {name!r}. Write {meant!r}, or remove it.")
        elif _SOUNDS_RESTRICTING.search(shape(name)):
            self.errors.append(
                f"{path}: unknown key {name!r} looks like a restriction, which would not be "
                "applied. Write it with known keys, or remove it."
            )
        else:
            advice = f" Did you mean {meant!r}?" if meant else ""
            self.warnings.append(f"{path}: unknown key {name!r} is ignored.{advice}")


def restricts(key: object) -> bool:
    """Whether a key is one of those that take access away."""
    return shape(key) in _RESTRICTING


def lookup(data: Any, *path: str) -> Any:
    """Return the value under these nested keys, in any spelling, or None."""
    for name in path:
        items = data.items() if isinstance(data, Mapping) else ()
        data = next((value for key, value in items if shape(key) == shape(name)), None)
    return data


def spellings(section: type[Section]) -> dict[str, str]:
    """Map each key that a user may write in the section to the name of its field."""
    names = {}
    for name, info in section.model_fields.items():
        alias = info.validation_alias
        for spelling in alias.choices if isinstance(alias, AliasChoices) else [name]:
            names[str(spelling)] = name
    return {key: name for key, name in names.items() if key not in _SET_BY_THE_LOADER}


def shown(key: object) -> str:
    """Return a key for use in a message, without a value that may be stuck to it.

    If no space follows the colon, YAML reads the value, which may be a secret, as part of the key.
    """
    return re.sub(r"(?s)([:=]| (?=\S{12})).+", r"\1...", str(key))[:60]


def explain(error: ValidationError, path: str = "") -> str:
    """Describe pydantic's errors without the values, which may be secrets."""
    sentences = []
    for problem in error.errors(include_input=False)[:5]:
        place = ".".join(filter(None, [path, *map(shown, problem["loc"])]))
        message = problem["msg"].removeprefix("Value error, ")
        message = re.sub(r"a valid dictionary.*", "keys with values", message)
        sentences.append(f"{place}: {message.replace('valid tuple', 'list')}")
    return "; ".join(sentences)


def _nearest(key: object, spellings: Iterable[str], cutoff: float) -> str | None:
    by_shape = {shape(spelling): spelling for spelling in spellings}
    close = difflib.get_close_matches(shape(shown(key)), by_shape, n=1, cutoff=cutoff)
    return by_shape[close[0]] if close else None
