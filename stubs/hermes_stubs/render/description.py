"""The text that tells a model about `execute_code`. The order of tools does not affect it."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from hermes_stubs.names import identifier, prefix
from hermes_stubs.spec import ToolId
from hermes_stubs.text import shorten

MAX_LENGTH = 2400
_MAX_SERVERS_LENGTH = 85
_MAX_STARTING_LENGTH = 400
_MAX_SAVED_LENGTH = 200


@dataclass(frozen=True)
class Limits:
    max_tool_calls: int
    max_mcp_tool_calls: int | None
    timeout: float
    max_output_bytes: int
    read_only: bool
    max_write_calls: int | None = None
    asks_otherwise: bool = False
    keeps_sessions: bool = True


def introduction(servers: Iterable[str], limits: Limits) -> str:
    """A server's `instructions`. A model may see only the first line, and that cut at 250."""
    names = _within(sorted(map(identifier, servers)), _MAX_SERVERS_LENGTH)
    return (
        f"Use execute_code to {f'call the tools of {names.strip()}' if names else 'call tools'} "
        "from Python, and to compute: loop, join and filter over many calls in one step, and read "
        "only the answer.\n"
        f"Its variables persist. A cell may make {_budget(limits)}, and describe(NAME) from "
        f"hermes_tools gives a tool's signature. {_mode(limits)}"
    )


def instructions(limits: Limits) -> str:
    """How to use the tool, without the list of names."""
    kept = ", and a named session is kept across restarts" if limits.keeps_sessions else ""
    return (
        "Run Python in a persistent IPython kernel; top-level await and magics work. Variables and "
        f"imports persist between calls{kept}. Only what you print and the last expression come "
        "back, so loop, join and filter in code.\n"
        "Tools are functions in the module hermes_tools. They take keyword arguments, return "
        "Python values and raise ToolError. TOOL.map([{...}, ...]) makes many calls at once, and "
        "TOOL.aio(...) can be awaited. search_tools(WORDS) finds tools, and describe(NAME) gives "
        "one's signature:\n"
        '`from hermes_tools import describe, search_tools; print(search_tools("list files")); '
        'print(describe("search_tools"))`\n'
        "The module also has read_file, write_file, patch, search_files, terminal, log, emit, "
        "artifact, variables, get_history and list_scripts. Save files under its Path OUT; edit "
        "the project only with write_file or patch.\n"
        f"Each cell gets {_budget(limits)}, {limits.timeout:g} s and {limits.max_output_bytes} "
        f"bytes of output. A timeout keeps variables. {_mode(limits)}"
    )


def tool_description(
    names: Mapping[ToolId, str],
    limits: Limits,
    why_none: str = "",
    starting: Sequence[str] = (),
    saved: str = "",
) -> str:
    """`names` are the callable tools' stub names; `why_none` is said if there are none.

    `starting` are the servers whose tools are not known yet. `saved` comes from `saved_work`.
    """
    text = f"{instructions(limits)}\n{saved}"
    if starting:  # Some clients never read the description again.
        servers = shorten(", ".join(sorted(map(identifier, starting))), _MAX_STARTING_LENGTH)
        text += f"Still starting as this was written: {servers}. search_tools finds their tools.\n"
    if not names:
        why_none = "" if starting else f"No tools can be called now. {why_none}"
        return f"{text}{why_none}".rstrip()[:MAX_LENGTH]
    return text + _listing(names, MAX_LENGTH - len(text) - 1)


def saved_work(scripts: Iterable[str], sessions: Iterable[str]) -> str:
    """Lines that name what earlier conversations saved, or no text if there is nothing."""
    lines = []
    for title, names in (
        ("Saved scripts, to import from hermes_scripts", scripts),
        ("Saved sessions, to resume with `session`", sessions),
    ):
        # A file's name can come from a cloned repository, so it must not form a sentence.
        plain = [name for name in names if re.fullmatch(r"[\w.-]{1,40}", name)]
        if plain:
            lines.append(f"{title}: {_within(plain, _MAX_SAVED_LENGTH)}.\n")
    return "".join(lines)


def _within(names: Iterable[str], room: int) -> str:
    text = ", ".join(names)
    return text if len(text) <= room else text[:room].rpartition(", ")[0] + " and others"


def _budget(limits: Limits) -> str:
    budget = f"{limits.max_tool_calls} tool calls"
    if limits.max_mcp_tool_calls is not None:
        budget += f" ({limits.max_mcp_tool_calls} of them to MCP tools)"
    if limits.max_write_calls is not None:
        budget += f" ({limits.max_write_calls} of them may write)"
    return budget


def _mode(limits: Limits) -> str:
    if limits.read_only:
        return "This host is read-only: every tool that may write is refused."
    if limits.asks_otherwise:
        return "Calls that may write wait for the user's approval; a .map asks once for all."
    return "Only read-only tools can be called, unless the user has granted others."


def _listing(names: Mapping[ToolId, str], room: int) -> str:
    """As many as fit. The servers take turns, so that a large one crowds out no other."""
    if len(whole := "Tools: " + ", ".join(sorted(names.values()))) <= room:
        return whole
    by_server: dict[str, list[str]] = defaultdict(list)
    for tool, name in sorted(names.items()):
        by_server[tool.server].append(name.removeprefix(prefix(tool.server)))
    # A name takes three characters at the least.
    turns = (server for n in range(room) for server, tails in by_server.items() if n < len(tails))
    order = list(islice(turns, min(room // 3, len(names))))

    def naming(count: int) -> str:
        rest = "" if count == len(names) else f" ({len(names)} in all; search_tools finds the rest)"
        lines = [f"Tools by server, each named mcp__SERVER__TOOL{rest}:"]
        for server, shown in (shares := Counter(order[:count])).items():
            tails, title = (
                by_server[server],
                identifier(server) if prefix(server) else "(no prefix)",
            )
            more = f" and {len(tails) - shown} more" if shown < len(tails) else ""
            lines.append(f"{title}: {', '.join(tails[:shown])}{more}")
        unnamed = len(by_server) - len(shares)
        return "\n".join([*lines, *([f"and {unnamed} more servers"] if unnamed else [])])

    if len(order) == len(names) and len(whole := naming(len(order))) <= room:
        return whole
    return naming(bisect(range(1, len(order) + 1), room, key=lambda count: len(naming(count))))
