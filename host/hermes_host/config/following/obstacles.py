"""Describes what cannot be followed, such as a hook, and what that means for a server.

A server with an obstacle stays direct. If the obstacle appears after `setup` has switched the
server off, the tools that it concerns are refused until `setup` hands the server back.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hermes_host.config.clients.entries import is_this_program
from hermes_host.config.following.layers import Layer, Shape
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import FollowedServer
from hermes_host.config.models import ServerConfig
from hermes_host.config.rules import ClientRule, RuleOrigin, client_rule

HOOK_GROUPS: Shape = [{"matcher": str}]
"""The shape of one event's hooks, in Codex and in Gemini CLI."""


@dataclass(frozen=True)
class Hook:
    """A hook that a client runs before the tools that match."""

    matcher: str
    origin: RuleOrigin
    matches_whole_names: bool
    """Whether plain names, alone or joined by `|`, must match whole. Others are regexes."""

    @classmethod
    def all_in(cls, layer: Layer, event: str, *, matches_whole_names: bool) -> Iterator["Hook"]:
        for group in layer.get("hooks", event) or []:
            matcher = group.get("matcher", "").strip()
            origin = RuleOrigin(layer.source, f"the {event} hook for {matcher or '*'}")
            yield cls(matcher, origin, matches_whole_names)

    def matches(self, name: str) -> bool:
        if self._is_list_of_names:
            return name in self.matcher.split("|")
        try:
            return re.search(self.matcher, name) is not None
        except re.error:  # This is `*`, or a regex that only the client understands.
            return True

    def may_match_below(self, prefix: str, built_in: Collection[str] = ()) -> bool:
        """Whether the hook may be meant for a tool whose name starts with a server's prefix.

        A matcher that starts like the name of another server's tool, or that is the name of one of
        the client's `built_in` tools, is taken to be meant for that alone.
        """
        if self._is_list_of_names:
            return any(name.startswith(prefix) for name in self.matcher.split("|"))
        group = re.fullmatch(r"(\^?)\((?:\?:)?([^()]*)\)\$?", self.matcher)
        anchor, choices = group.groups() if group else ("", self.matcher)
        for choice in re.sub(r"\([^()]*\)", ".", choices).split("|"):
            # A character before one of these signs may be absent, so it is not part of the start.
            start = re.split(r"[^\w-]|.(?=[*?{])", choice.removeprefix("^"))[0]
            is_anchored = bool(anchor) or choice.startswith(("^", "mcp_"))
            is_for_another = is_anchored and not prefix.startswith(start[: len(prefix)])
            if not is_for_another and choice.strip("^$") not in built_in:
                return True
        return False

    @property
    def _is_list_of_names(self) -> bool:
        return self.matches_whole_names and re.fullmatch(r"[\w|]+", self.matcher) is not None


def refusal(client: str, server: str, obstacle: RuleOrigin) -> ClientRule:
    """Return the rule that refuses a tool because of something that cannot be followed."""
    advice = (
        "hermes-kernel cannot follow that. To hand the server back to the client, the user can run "
        f"`hermes-kernel setup {client} --keep {server}`."
    )
    return client_rule("deny", replace(obstacle, advice=advice))


def followed(
    config: ServerConfig,
    file: Path,
    switch: Switch,
    *,
    is_hidden: bool,
    obstacle: RuleOrigin | None,
) -> FollowedServer:
    """Return a server that the user has not turned off. `is_hidden` says if our switch holds."""
    reason = f"{obstacle} cannot be followed" if obstacle else ""
    if is_hidden:
        return FollowedServer(config, file, "served", reason, switch)
    if obstacle:
        return FollowedServer(config, file, "direct", reason)
    return FollowedServer(config, file, "direct", "setup has not switched it off", switch)


def our_entries(entries: Mapping[str, Any]) -> list[str]:
    """Return the names of the entries that start hermes-kernel itself."""

    def is_ours(entry: Mapping[str, Any]) -> bool:
        parts = (entry.get("command") or [], entry.get("args") or [])
        words = [str(w) for part in parts for w in (part if isinstance(part, list) else [part])]
        return is_this_program(ServerConfig.model_construct(args=tuple(words)))

    return [name for name, entry in entries.items() if is_ours(entry)]
