"""Reads the rules of Gemini CLI, which it ranks by priority, from its settings and policy files."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hermes_host.config.following.files import Files
from hermes_host.config.following.layers import Layer
from hermes_host.config.rules import Effect, RuleOrigin

# A rule's rank is its tier plus its priority, which is from 0 to 999.
EXTENSION_TIER, USER_TIER, ADMIN_TIER = 2000, 4000, 5000

_EFFECTS: dict[str, Effect] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
_WORKING_MODES = {"default", "autoEdit", "yolo"}
_TESTS = ("argsPattern", "commandPrefix", "commandRegex", "toolAnnotations", "subagent")
_RULE = {
    "toolName": (str, [str]),
    "mcpName": str,
    "decision": set(_EFFECTS),
    "priority": int,
    "modes": [{*_WORKING_MODES, "plan"}],
    "argsPattern": str,
}
_MAX_NAME_LENGTH = 63


@dataclass(frozen=True)
class Policy:
    """One of Gemini's rules, for one name or wildcard."""

    effect: Effect
    rank: int
    origin: RuleOrigin
    tool_name: str
    server: str | None = None
    is_certain: bool = True
    """False if the rule holds only in some modes or for some calls, which we cannot tell apart."""
    tests_calls: bool = False
    """Whether it depends on a call's arguments, on the tool's hints or on the agent."""
    args_pattern: str = ""

    def selects(self, server: str, tool: str) -> bool:
        if self.server not in (None, "*", server):
            return False
        name = full_name(server, tool)
        own = [name, f"mcp_{server}_{tool}", f"mcp_{server}_*", "mcp_*", "*"]
        if self.effect != "allow":  # Gemini has ignored this form, but its meaning is plain.
            own.append(f"mcp_*_{tool}")
        return self.tool_name in own

    def may_select_from(self, server: str) -> bool:
        starts = (full_name(server, ""), f"mcp_{server}_", "mcp_*", "*")
        return self.server in (None, "*", server) and self.tool_name.startswith(starts)


def full_name(server: str, tool: str) -> str:
    """Return the name by which Gemini knows a server's tool."""
    name = "mcp_" + f"{server}_{tool}".removeprefix("mcp_")
    name = re.sub(r"[^\w.:-]", "_", name, flags=re.ASCII)
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:30]}...{name[-30:]}"


def in_force(ranked: Iterable[Policy]) -> Iterator[Policy]:
    """Given the matching rules from the highest rank down, yield those that may decide a call.

    An uncertain rule that restricts is taken to hold, and one that allows is taken not to.
    """
    for policy in ranked:
        if policy.is_certain or policy.effect != "allow":
            yield policy
        if policy.is_certain:
            return


def ranked(policies: Iterable[Policy]) -> tuple[Policy, ...]:
    """Sort rules from the highest rank down. Of two with one rank, the stricter comes first."""
    return tuple(
        sorted(policies, key=lambda p: (-p.rank, ("deny", "ask", "allow").index(p.effect)))
    )


def read_policies(path: Path, tier: int, files: Files, *, is_planning: bool) -> Iterator[Policy]:
    """Yield the rules of a policy file, or of those in a folder. Raises ConfigError."""
    for file in [path] if path.suffix == ".toml" else files.listing(path, "*.toml"):
        layer = Layer.read(file, files, {"rule": [_RULE]})
        for number, rule in enumerate(layer.get("rule") or []):
            for key in ("toolName", "decision", "priority"):
                if key not in rule:
                    layer.refuse(["rule", number], f"needs a {key}")
            if not 0 <= rule["priority"] <= 999:
                layer.refuse(["rule", number, "priority"], "must be from 0 to 999")
            modes = set(rule.get("modes") or [*_WORKING_MODES, "plan"])
            # The user can change between the working modes at any time, and we are not told.
            possible = _WORKING_MODES | ({"plan"} if is_planning else set())
            if modes & possible:
                yield from _policies(rule, number, file, tier, holds_always=modes >= possible)


def _policies(
    rule: dict[str, Any], number: int, file: Path, tier: int, *, holds_always: bool
) -> Iterator[Policy]:
    server, names = rule.get("mcpName"), rule["toolName"]
    tests = [key for key in _TESTS if key in rule]
    for name in names if isinstance(names, list) else [names]:
        if server:
            name = "mcp_*" if (server, name) == ("*", "*") else f"mcp_{server}_{name}"
        text = f"rule {number + 1} ({rule['decision']} {name}{f' by {tests[0]}' if tests else ''})"
        yield Policy(
            _EFFECTS[rule["decision"]],
            tier + rule["priority"],
            RuleOrigin(file, text),
            name,
            server,
            is_certain=holds_always and not tests and "interactive" not in rule,
            tests_calls=bool(tests),
            args_pattern=rule.get("argsPattern", ""),
        )
