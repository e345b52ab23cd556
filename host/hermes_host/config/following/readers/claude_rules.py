"""Translates Claude Code's permission rules and the matchers of its hooks."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hermes_host.config.conditions import RealPath
from hermes_host.config.rules import ClientRule, Effect, RuleOrigin, client_rule

_RULE = re.compile(r"([^(]*)\((.*)\)", re.DOTALL)
_PLAIN_MATCHER = re.compile(r"[\w|, -]+", re.ASCII)


def spelt(name: str) -> str:
    """Return the name of a server or a tool as Claude Code spells it in rules."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


@dataclass(frozen=True)
class Permission:
    """One rule, such as `mcp__db__get(table:users)` or `Read(.env)`."""

    effect: Effect
    tool: str
    detail: str
    """What stands in the parentheses. Empty if the rule covers every use of the tool."""
    origin: RuleOrigin

    @classmethod
    def parse(cls, effect: Effect, text: str, origin: RuleOrigin) -> "Permission":
        found = _RULE.fullmatch(text.strip())
        tool, detail = found.groups() if found else (text.strip(), "")
        return cls(effect, tool.strip(), "" if detail == "*" else detail, origin)

    def selects(self, server: str, tool: str) -> bool:
        whole = f"mcp__{spelt(server)}"
        if self.effect == "allow" and (
            self.detail or not f"{self.tool}__".startswith(f"{whole}__")
        ):
            return False
        return self.tool == whole or fits_wildcards(self.tool, f"{whole}__{spelt(tool)}")

    def as_rule(self) -> ClientRule:
        name, colon, value = self.detail.partition(":")
        when = ((name.strip(), _AsText(value.strip())),) if colon else ()
        return client_rule(self.effect, self.origin, when)

    def file_glob(self, start: Path, home: Path, base: Path) -> str:
        """Return the absolute glob of a rule for files. `/x` starts at `base`."""
        pattern = self.detail.strip()
        if not pattern:
            return "/**" if self.tool != "Read" else f"{glob.escape(str(start))}/*"
        folders = {"//": Path("/"), "~/": home, "/": base}
        prefix = next(filter(pattern.startswith, folders), "./")
        folder, pattern = folders.get(prefix, start), pattern.removeprefix(prefix)
        # As in a .gitignore, a lone name matches at any depth.
        if prefix not in folders and "/" not in pattern.removesuffix("/**").rstrip("/"):
            pattern = f"**/{pattern}"
        if folder == start and not pattern.strip("*/"):
            pattern = "*"  # The folder itself must stay, since cells run in it.
        pattern = re.sub(r"\\(.)", lambda found: glob.escape(found[1]), pattern)
        return str(Path(glob.escape(str(folder)), pattern))


@dataclass(frozen=True)
class Hook:
    """The matcher of a hook that runs before a tool call, and that we do not run."""

    matcher: str
    origin: RuleOrigin

    def selects(self, server: str, tool: str) -> bool:
        name = f"mcp__{spelt(server)}__{spelt(tool)}"
        if _PLAIN_MATCHER.fullmatch(self.matcher):
            return name in re.split(r"[|, ]", self.matcher)
        try:
            return re.search(self.matcher, name) is not None
        except re.error:  # It is `*`, or a pattern that only JavaScript can read.
            return True

    def may_select_from(self, server: str) -> bool:
        """Whether it could match a tool of this server, judged without the server's listing."""
        prefix = f"mcp__{spelt(server)}__"
        if _PLAIN_MATCHER.fullmatch(self.matcher):
            return any(name.startswith(prefix) for name in re.split(r"[|, ]", self.matcher))
        for choice in self.matcher.split("|"):
            start = re.split(r".[?*{]|[^\w-]", choice.lstrip("^("))[0]
            if start.startswith("mcp__"):
                if start.startswith(prefix) or prefix.startswith(start):
                    return True
            elif not start[:1].isupper():  # Claude Code's own tools start with a capital.
                return True
        return False


@dataclass(frozen=True)
class ClaudeRules:
    """The rules of all of Claude Code's settings, which it joins."""

    permissions: tuple[Permission, ...]
    hooks: tuple[Hook, ...]

    def select(self, server: str, tool: str) -> Iterator[ClientRule]:
        yield from (rule.as_rule() for rule in self.permissions if rule.selects(server, tool))
        yield from (client_rule("deny", h.origin) for h in self.hooks if h.selects(server, tool))


def fits_wildcards(pattern: str, text: str) -> bool:
    """Whether the text matches a pattern in which only `*` is special."""
    return fnmatchcase(text, "*".join(map(glob.escape, pattern.split("*"))))


@dataclass(frozen=True)
class _AsText:
    """The test of `(name:value)`, which compares a number or a boolean by its text too."""

    pattern: str
    wants = "text, a number, or true or false"

    def fits(self, value: Any, real_path: RealPath) -> bool | None:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, str | int | float):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            return fits_wildcards(self.pattern, text.strip())
        return None if isinstance(value, dict) else False

    @property
    def words(self) -> str:
        return f"like {self.pattern!r}"
