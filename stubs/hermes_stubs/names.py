"""Python names for tools. A name that two tools could claim belongs to neither."""

import difflib
import hashlib
import json
import keyword
import re
from collections import defaultdict
from collections.abc import Iterable

from hermes_stubs.spec import HOST, ToolId

_HERMES_MAX_LENGTH = 64
_HERMES_KEPT_LENGTH = 55


def sanitise(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def identifier(text: str) -> str:
    """A name that may follow a dot or be a keyword argument: `from_`, `X_Version`, `_2fa`."""
    name = sanitise(text)
    if not name or name[0].isdigit():
        return f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name


def prefix(server: str) -> str:
    return "" if server == HOST else f"mcp__{sanitise(server)}__"


def bare_name(tool: ToolId) -> str:
    """A tool's stub name, unless it collides."""
    return prefix(tool.server) + sanitise(tool.tool)


def hermes_name(name: str) -> str:
    """The spelling that Hermes Agent gives a stub name, which differs for long ones."""
    if len(name) <= _HERMES_MAX_LENGTH:
        return name
    return f"{name[:_HERMES_KEPT_LENGTH]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def may_name_tool_of(name: str, server: str) -> bool:
    return name.startswith(prefix(server)[:_HERMES_KEPT_LENGTH])


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """Up to three known names that `name` may have been meant as, the best first."""
    by_tail: dict[str, list[str]] = defaultdict(list)
    for candidate in sorted(known):
        by_tail[_tail(candidate)].append(candidate)
    # Compared without the server's prefix, which would make any two names look alike.
    wanted = _tail(name[:200])
    if wanted in by_tail:
        return by_tail[wanted][:3]
    tails = difflib.get_close_matches(wanted, by_tail, n=3, cutoff=0.6)
    return [candidate for tail in tails for candidate in by_tail[tail]][:3]


def _tail(name: str) -> str:
    return re.sub(r"^mcp__.+?__|^.*/", "", name).lower()


class NameTable:
    """The stub names of a set of tools.

    `unlisted` are servers whose tools are not known. A name that one of those could claim too is
    treated as a collision.
    """

    def __init__(self, tools: Iterable[ToolId], unlisted: Iterable[str] = ()) -> None:
        self._claims: dict[str, list[ToolId]] = defaultdict(list)
        self._doubtful = tuple(prefix(server) for server in unlisted)
        spellings = {tool: _spellings(tool) for tool in sorted(tools)}
        for tool, names in spellings.items():
            for name in {*names, hermes_name(names[0])}:
                self._claims[name].append(tool)
        self.names = {tool: self._choose(names) for tool, names in spellings.items()}

    def _choose(self, spellings: tuple[str, ...]) -> str:
        if spellings[0].startswith(self._doubtful):
            spellings = spellings[1:]
        return next((name for name in spellings if len(self._claims[name]) == 1), spellings[-1])

    def claimants(self, name: str) -> list[ToolId]:
        """The tools that `name` could mean. Only a name with one claimant may be used."""
        return self._claims.get(name, [])

    def attribute(self, tool: ToolId) -> str:
        """The last part of `tools.server.attribute`."""
        return identifier(self.names[tool].removeprefix(prefix(tool.server)))


def _spellings(tool: ToolId) -> tuple[str, ...]:
    """A tool's names, in order of preference. They depend on nothing but its identity."""
    bare = bare_name(tool)
    if tool.server == HOST:
        return (bare,)
    digest = hashlib.sha256(json.dumps(tool).encode()).hexdigest()
    return bare, f"{bare}_{digest[:8]}", f"{bare}_{digest}"


class Namer:
    """Hands out names, none of them twice."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = defaultdict(lambda: 1)

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}{self._counts[wanted]}"
        self._taken.add(name)
        return name
