"""Works out the edits to the config that would lift one of the gate's refusals."""

import glob
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hermes_host.config.models import CodeExecution, Config
from hermes_host.config.rules import Rule, matches, restricts
from hermes_host.policy import gate
from hermes_host.policy.tool_policy import ToolFacts


@dataclass(frozen=True)
class Edit:
    """A new value for one config key. `keys` is the path to that key."""

    keys: tuple[str, ...]
    value: Any
    """The key's whole new value, including the entries that it keeps, except for `rules`."""
    rules: tuple[Rule, ...] = ()
    """The rules in a list of `grants`. They stay in the file as the user wrote them."""

    def line(self, file: Path | None) -> str:
        """Return the line to write in `file`, inside the section that `keys` leads to."""
        key, value = self.keys[-1], json.dumps(self.value, ensure_ascii=False)
        suffix = file.suffix.lower() if file else ""
        if suffix == ".toml":
            return f"{key} = {value}"
        return f'"{key}": {value}' if re.fullmatch(r"\.json.?", suffix) else f"{key}: {value}"

    def applied_to(self, config: Config) -> Config:
        value = [*self.value, *self.rules] if self.rules else self.value
        changed: Config = _with(config, self.keys, value)
        return changed


def fixes(config: Config, reason: str, tools: list[ToolFacts]) -> list[Edit]:
    """Return the narrowest edits that make the tools callable.

    The tools must belong to one server, and the gate must refuse them all for `reason`.
    """
    settings = config.code_execution
    selectors = [glob.escape(str(tool.id)) for tool in tools]

    def setting(key: str, value: Any) -> Edit:
        return Edit(("code_execution", *key.split(".")), value)

    def grant(key: str, entries: list[str | Rule]) -> Edit:
        plain = [entry for entry in entries if isinstance(entry, str)]
        rules = tuple(entry for entry in entries if isinstance(entry, Rule))
        return Edit(("code_execution", "grants", key), plain, rules)

    def selects_these_tools(entry: str | Rule) -> bool:
        return isinstance(entry, str) and any(restricts([entry], t.id, t.name) for t in tools)

    match reason:
        case "not_exposed":
            return _filter_edits(config, tools) or [
                setting(
                    "expose_mcp_tools",
                    [*settings.expose_mcp_tools, *_selectors_to_expose(config, tools)],
                )
            ]
        case "denied":
            kept = [entry for entry in settings.grants.deny if not selects_these_tools(entry)]
            # If no entry of ours denies the tools, a followed client's rule does.
            return [grant("deny", kept)] if len(kept) < len(settings.grants.deny) else []
        case "read_only_host":
            return [setting("read_only", False)]
        case "untrusted" | "not_read_only":
            return [grant("ask", [*settings.grants.ask, *selectors])]
        case "budget":
            keys = ("max_tool_calls", "max_mcp_tool_calls", "max_write_calls")
            default = CodeExecution().max_tool_calls
            return [setting(key, default) for key in keys if getattr(settings, key) == 0]
    return []


def _selectors_to_expose(config: Config, tools: list[ToolFacts]) -> list[str]:
    """Return the selectors to expose: the whole server, unless the user chose among its tools."""
    server = tools[0].id.server
    if gate.check_server(config, server, "") is not None:
        return [glob.escape(server)]
    return [glob.escape(str(tool.id)) for tool in tools]


def _filter_edits(config: Config, tools: list[ToolFacts]) -> list[Edit]:
    """Return the edits that let the tools pass their server's `tools` filters."""
    server, names = tools[0].id.server, [tool.id.tool for tool in tools]
    filters, values = config.mcp_servers[server].tools, dict[str, Any]()
    kept = [p for p in filters.exclude if not any(matches(p, name) for name in names)]
    if len(kept) < len(filters.exclude):
        values["exclude"] = kept
    rules = [r for r in filters.exclude_unless if not any(matches(r[0], name) for name in names)]
    if len(rules) < len(filters.exclude_unless):
        values["exclude_unless"] = rules
    if (include := filters.include) is not None:
        missing = [name for name in names if not any(matches(p, name) for p in include)]
        if missing:
            values["include"] = [*include, *map(glob.escape, missing)]
    if not filters.resources and {"list_resources", "read_resource"} & {*names}:
        values["resources"] = True
    if not filters.prompts and {"list_prompts", "get_prompt"} & {*names}:
        values["prompts"] = True
    return [Edit(("mcp_servers", server, "tools", key), value) for key, value in values.items()]


def _with(old: Any, keys: tuple[str, ...], value: Any) -> Any:
    """Return a copy of a model or dict in which the path `keys` leads to `value`."""
    if not keys:
        return tuple(value) if isinstance(value, list) else value
    key, rest = keys[0], keys[1:]
    if isinstance(old, BaseModel):
        return old.model_copy(update={key: _with(getattr(old, key), rest, value)})
    return {**old, key: _with(old[key], rest, value)}
