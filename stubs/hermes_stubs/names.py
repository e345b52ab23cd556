"""Chooses the Python name of each tool's stub, such as `mcp__git__git_log`.

If two tools would get the same name, neither gets it, and each has a hash added to its name.
"""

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
    """Replace each character that a Python name cannot have with an underscore."""
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def identifier(text: str) -> str:
    """Return a valid name for an attribute or argument, such as `from_`, `X_Version` or `_2fa`."""
    name = sanitise(text)
    if not name or name[0].isdigit():
        return f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name


def prefix(server: str) -> str:
    """Return the text that the stub names of a server's tools start with."""
    return "" if server == HOST else f"mcp__{sanitise(server)}__"


def bare_name(tool: ToolId) -> str:
    """Return the stub name that a tool has unless it collides with another."""
    return prefix(tool.server) + sanitise(tool.tool)


def hermes_name(name: str) -> str:
    """Return Hermes Agent's spelling of a stub name, which differs only for long names."""
    if len(name) <= _HERMES_MAX_LENGTH:
        return name
    return f"{name[:_HERMES_KEPT_LENGTH]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def may_name_tool_of(name: str, server: str) -> bool:
    """Return whether a stub name, in either spelling, could belong to a tool of this server."""
    return name.startswith(prefix(server)[:_HERMES_KEPT_LENGTH])


def may_call(code: str, server: str) -> bool:
    """Return whether code names a tool of this server, other than to ask about it."""
    code = re.sub(r"\b(describe|search_tools)\([^()]*", "", code)
    if any(may_name_tool_of(stub, server) for stub in re.findall(r"\bmcp__\w+", code)):
        return True
    attribute, quoted = rf"\.\s*{identifier(server)}\b", rf"""\s*['"]{re.escape(server)}"""
    spellings = rf"""\btools\s*({attribute}|\[{quoted}['"])|\bcall\({quoted}/"""
    return re.search(spellings, code) is not None


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """Return up to three known names that are similar to `name`, with the best first."""
    by_tool_name: dict[str, list[str]] = defaultdict(list)
    for candidate in sorted(known):
        by_tool_name[_without_server(candidate)].append(candidate)
    # Compare without the server's prefix, which would make any two names look alike.
    wanted = _without_server(name[:200])
    if wanted in by_tool_name:
        return by_tool_name[wanted][:3]
    similar = difflib.get_close_matches(wanted, by_tool_name, n=3, cutoff=0.6)
    return [candidate for each in similar for candidate in by_tool_name[each]][:3]


def _without_server(name: str) -> str:
    return re.sub(r"^mcp__.+?__|^.*/", "", name).lower()


class NameTable:
    """The stub names of a set of tools.

    `unlisted` are servers whose tools are not known. If one of their tools could have the same name
    as a known tool, that counts as a collision too.
    """

    def __init__(self, tools: Iterable[ToolId], unlisted: Iterable[str] = ()) -> None:
        self._claims: dict[str, list[ToolId]] = defaultdict(list)
        self._unlisted_prefixes = tuple(prefix(server) for server in unlisted)
        spellings = {tool: _spellings(tool) for tool in sorted(tools)}
        for tool, names in spellings.items():
            for name in {*names, hermes_name(names[0])}:
                self._claims[name].append(tool)
        self.names = {tool: self._choose(names) for tool, names in spellings.items()}

    def _choose(self, spellings: tuple[str, ...]) -> str:
        if spellings[0].startswith(self._unlisted_prefixes):
            spellings = spellings[1:]
        return next((name for name in spellings if len(self._claims[name]) == 1), spellings[-1])

    def claimants(self, name: str) -> list[ToolId]:
        """Return the tools that `name` could mean. It may be used only if there is exactly one."""
        return self._claims.get(name, [])

    def attribute(self, tool: ToolId) -> str:
        """Return the tool's name as the last part of `tools.server.attribute`."""
        return identifier(self.names[tool].removeprefix(prefix(tool.server)))


def _spellings(tool: ToolId) -> tuple[str, ...]:
    """Return a tool's possible names in order of preference. They depend only on its identity."""
    bare = bare_name(tool)
    if tool.server == HOST:
        return (bare,)
    digest = hashlib.sha256(json.dumps(tool).encode()).hexdigest()
    return bare, f"{bare}_{digest[:8]}", f"{bare}_{digest}"


class Namer:
    """Hands out unique names, adding a number to a name that is already taken."""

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
