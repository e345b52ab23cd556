"""Reads the restrictions in a server's entry, in any client's keys.

Restrictions only ever add up. The functions here raise Unusable for a value that they cannot read.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hermes_host.config.clients.base import RawEntry
from hermes_host.config.fields import Texts, truth
from hermes_host.config.keys import Findings, explain, lookup, shape
from hermes_host.config.models import ServerConfig, ServerSandbox, ToolFilter
from hermes_host.config.rules import matches, slowest
from hermes_host.config.secrets.variables import Unusable, Variables

_INCLUDING = ("includeTools", "enabledTools", "allowedTools")
_EXCLUDING = ("excludeTools", "disabledTools", "disallowedTools", "blockedTools")
KEYS = ("disabled", "default_tools_approval_mode", *_INCLUDING, *_EXCLUDING)
"""Other clients' keys for what `enabled`, `trust` and `tools` say."""

_NAMES = TypeAdapter[tuple[str, ...]](Texts)
_FLAG = TypeAdapter(bool)


def is_enabled(data: Mapping[str, Any], entry: RawEntry, variables: Variables) -> bool:
    """Whether neither the entry nor the rest of its file has turned the server off."""

    def flag(key: str, default: bool) -> bool:
        value = variables.expand(data.get(key, default))
        try:
            return _FLAG.validate_python(value.strip() if isinstance(value, str) else value)
        except ValidationError:
            raise Unusable(f"{key} must be true or false") from None

    return not entry.disabled and flag("enabled", True) and not flag("disabled", False)


def with_plain_tools(data: dict[str, Any], entry: RawEntry, found: Findings) -> dict[str, Any]:
    """Return `data` with our keys under `tools` and `sandbox`.

    Codex's settings for single tools are moved to `entry`.
    """
    tools = data.get("tools")
    if isinstance(tools, list | tuple | str) and truth(tools) is None:
        tools = {"include": tools}
    elif isinstance(tools, Mapping):
        single = {
            name: settings
            for name, settings in tools.items()
            if lookup(settings, "approval_mode") or lookup(settings, "enabled") is not None
        }
        for name, settings in single.items():
            if lookup(settings, "enabled") is not None and not truth(lookup(settings, "enabled")):
                entry.excluded.append(str(name))
            elif _always_asks(lookup(settings, "approval_mode")):
                entry.needs_approval.append(str(name))
        tools = {key: value for key, value in tools.items() if key not in single}
    if "sandbox" in data:
        data = data | {
            "sandbox": found.section(data["sandbox"], ServerSandbox, f"{entry.place}.sandbox")
        }
    return {**data, "tools": found.section(tools, ToolFilter, f"{entry.place}.tools")}


def restrictions(
    data: Mapping[str, Any], entry: RawEntry, variables: Variables, found: Findings
) -> dict[str, Any]:
    """Return the entry's `trust` and `tools`, in our terms."""
    try:
        filters = [ToolFilter.model_validate(variables.expand(data["tools"]))]
    except ValidationError as error:
        raise Unusable(explain(error, "tools")) from None
    for key in data.keys() & {*_INCLUDING, *_EXCLUDING}:
        try:
            names = _NAMES.validate_python(variables.expand(data[key]))
        except ValidationError as error:
            raise Unusable(explain(error, key)) from None
        # Gemini lets arguments follow a name.
        names = tuple(name.partition("(")[0] for name in names)
        filters.append(
            ToolFilter(include=names) if key in _INCLUDING else ToolFilter(exclude=names)
        )

    trust = _trust(data, entry, variables, found)
    needs_approval = list(dict.fromkeys(entry.needs_approval))
    asks = f"{entry.place}: its own client asks before it runs"
    if "*" in needs_approval or _always_asks(data.get("default_tools_approval_mode")):
        trust, needs_approval = "untrusted", []
        found.warnings.append(f"{asks} any tool, so here each needs a grant.")
    elif needs_approval:
        found.warnings.append(f"{asks} {', '.join(needs_approval)}, so here that is left out.")
    partly = tuple((pattern, allowed) for _, pattern, allowed in entry.with_exceptions)
    if any(effect == "ask" for effect, *_ in entry.with_exceptions):
        found.warnings.append(f"{asks} some of its tools, so here those are left out.")
    filters.append(ToolFilter(exclude=(*entry.excluded, *needs_approval), exclude_unless=partly))
    return {"trust": trust, "tools": _narrowest(filters)}


def strictest(servers: list[ServerConfig]) -> dict[str, Any]:
    """Return the fields that combine the restrictions of several entries for one server."""
    sandboxes = [server.sandbox for server in servers if server.sandbox]
    return {
        "enabled": all(server.enabled for server in servers),
        "trust": "full" if all(server.trusted for server in servers) else "untrusted",
        **({"sandbox": sandboxes[0]} if sandboxes else {}),
        "tools": _narrowest([server.tools for server in servers]),
        "max_concurrency": min(filter(None, (s.max_concurrency for s in servers)), default=None),
        "rate_limit": slowest(*(server.rate_limit for server in servers)),
    }


def _trust(data: Mapping[str, Any], entry: RawEntry, variables: Variables, found: Findings) -> str:
    given = variables.expand(data.get("trust", "full"))
    if entry.dialect.name == "gemini" and truth(given) is not None:
        if truth(given):
            return "full"
        found.warnings.append(
            f"{entry.place}: trust: false makes Gemini ask before each call. It is read as "
            "'untrusted', so each tool needs a grant."
        )
        return "untrusted"
    word = str(given).strip().lower()
    if word not in ("full", "untrusted"):
        found.warnings.append(f"{entry.place}: any trust but 'full' counts as 'untrusted'.")
    return "full" if word == "full" else "untrusted"


def _always_asks(mode: Any) -> bool:
    """Whether one of Codex's approval modes asks before every call. An unknown mode does."""
    return mode is not None and shape(mode) not in ("auto", "approve", "writes")


def _narrowest(filters: list[ToolFilter]) -> ToolFilter:
    """Return a filter that lets a tool through only if all of the filters do."""
    includes = [each.include for each in filters if each.include is not None]
    common = [p for include in includes for p in include if all(_covers(i, p) for i in includes)]
    return ToolFilter(
        include=tuple(dict.fromkeys(common)) if includes else None,
        exclude=tuple(sorted({pattern for each in filters for pattern in each.exclude})),
        exclude_unless=tuple(dict.fromkeys(r for each in filters for r in each.exclude_unless)),
        resources=all(each.resources for each in filters),
        prompts=all(each.prompts for each in filters),
    )


def _covers(patterns: Iterable[str], pattern: str) -> bool:
    """Whether `patterns` certainly match every name that `pattern` matches."""
    if re.search(r"[*?\[]", pattern):
        return any(other in (pattern, "*") for other in patterns)
    return any(matches(other, pattern) for other in patterns)
