"""The dialect of goose, whose servers are the extensions that have a command or an address."""

import re
from collections.abc import Mapping
from typing import Any

from hermes_host.config.clients.base import Dialect, Document, RawEntry, names, renamed
from hermes_host.config.keys import lookup, shape
from hermes_host.config.secrets.variables import verbatim

_KEYS = {"cmd": "command", "uri": "url", "envs": None, "env_keys": None, "available_tools": None}
_KEYS |= dict.fromkeys(["bundled", "display_name"])


def is_server(data: Any) -> bool:
    return bool(lookup(data, "cmd") or lookup(data, "uri"))


def _translate(entry: RawEntry) -> dict[Any, Any]:
    data = renamed(entry.data, _KEYS)
    envs = lookup(entry.data, "envs")
    own = envs if isinstance(envs, Mapping) else {}
    if "command" in data:
        # goose keeps these values in the system's keyring. Here they are read as variables, so that
        # an error names any that is not set.
        passed = {name: f"${{{name}}}" for name in names(lookup(entry.data, "env_keys"))}
        data = {**verbatim(data), "env": passed | verbatim(own)}
    elif isinstance(headers := lookup(data, "headers"), Mapping):
        data["headers"] = {name: _filled(str(text), own) for name, text in headers.items()}
    if available := lookup(entry.data, "available_tools"):  # An empty list means all.
        data["includeTools"] = available
    return data


def _filled(text: str, values: Document) -> str:
    return re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda m: str(values.get(m[1] or m[2], m[0])), text)


def _apply_rules(document: Document, entry: RawEntry) -> None:
    if shape(lookup(document, "GOOSE_MODE")) in ("approve", "chat"):
        entry.restrict("ask", ["*"])
    for effect, key in (("deny", "never_allow"), ("ask", "ask_before")):
        for name in names(lookup(document, "user", key)):
            entry.restrict(effect, entry.tools_in(name, "{}__"))


DIALECT = Dialect(
    "goose",
    lambda section, *_: shape(section) == "extensions",
    timeout="seconds",
    has_bare_variables=True,
    translate=_translate,
    apply_rules=_apply_rules,
    is_its_file=lambda path: path.name == "permission.yaml",
)
