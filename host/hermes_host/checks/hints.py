"""Advice on common failures. `RULES` is tried in order, and the first to give advice wins.

Whatever a hint puts between backticks is code that runs on a fresh kernel.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from hermes_kernel.helpers import HELPERS
from hermes_kernel.module import FIXED
from hermes_stubs.spec import ToolId


@dataclass(frozen=True)
class Failure:
    error: str
    """As in `NameError: name 'x' is not defined`."""
    tools: Mapping[ToolId, str]
    """The stub names of those that can be called."""
    lost_names: Collection[str] = ()
    """Those that ended with an earlier kernel."""
    packages: Collection[str] = ()
    """The popular ones that the kernel has."""


Advice = str | Callable[[re.Match[str], Failure], str | None]

# Not the whole standard library: `code`, `token` and `queue` are more often variables.
_MODULES = (
    "ast asyncio base64 collections csv datetime difflib functools glob hashlib hermes_tools io "
    "itertools json logging math os pathlib random re shlex shutil sqlite3 statistics string "
    "subprocess sys tempfile textwrap threading time traceback typing uuid"
)
_MEMBERS = {
    "collections": "Counter OrderedDict defaultdict deque namedtuple",
    "concurrent.futures": "ThreadPoolExecutor as_completed",
    "dataclasses": "dataclass",
    "datetime": "timedelta timezone",
    "decimal": "Decimal",
    "functools": "partial reduce",
    "pathlib": "Path",
    "pprint": "pprint",
    "typing": "Any Literal Optional TypedDict",
    "hermes_tools": " ".join([*FIXED, *HELPERS]),
}
_IMPORTS = {name: f"import {name}" for name in _MODULES.split()} | {
    name: f"from {module} import {name}"
    for module, names in _MEMBERS.items()
    for name in names.split()
}
_ALIASES = {"np": "numpy", "pd": "pandas", "plt": "matplotlib.pyplot"}


def _import_line(name: str, failure: Failure) -> str | None:
    if name in failure.tools.values():
        return f"from hermes_tools import {name}"
    if name in _IMPORTS:
        return _IMPORTS[name]
    if name in _ALIASES and _ALIASES[name].partition(".")[0] in failure.packages:
        return f"import {_ALIASES[name]} as {name}"
    stubs = [stub for tool, stub in failure.tools.items() if tool.tool == name]
    return f"from hermes_tools import {stubs[0]} as {name}" if len(stubs) == 1 else None


def _lost_name(match: re.Match[str], failure: Failure) -> str | None:
    if (name := match["name"]) not in failure.lost_names:
        return None
    line = _import_line(name, failure)
    cure = f"Import it again: `{line}`" if line else "Run the code that defined it again."
    return f"{name} was lost when the kernel was reset. {cure}"


def _forgotten_import(match: re.Match[str], failure: Failure) -> str | None:
    line = _import_line(match["name"], failure)
    return line and f"Import it first: `{line}`"


def _tool_as_module(match: re.Match[str], failure: Failure) -> str | None:
    line = _import_line(match["name"], failure) or ""
    return f"It is not a module. Use `{line}`" if line.startswith("from hermes_tools") else None


def _missing_package(match: re.Match[str], _: Failure) -> str:
    return (
        f"{match['name']} is not installed for the kernel's Python. Use the standard library, or "
        "install its package with %pip install, if code_execution.dependencies.allow lets you. "
        "The user can also install it for the interpreter that this prints: "
        "`import sys; print(sys.executable)`"
    )


_UNDEFINED = r"""(NameError: name|Name) ['"](?P<name>\w+)['"] is not defined"""
_NO_MODULE = r"ModuleNotFoundError: No module named '(?P<name>\w+)'"

RULES: tuple[tuple[str, Advice], ...] = (
    (_UNDEFINED, _lost_name),
    (_UNDEFINED, _forgotten_import),
    (_NO_MODULE, _tool_as_module),
    (_NO_MODULE, _missing_package),
    (
        r"TypeError: string indices must be integers"
        r"|AttributeError: 'str' object has no attribute '(get|items|keys|values)'",
        "The value is a string, not a dict: print it. A reply is parsed only if all of it is "
        "JSON, and a loop over a dict gives its keys. To parse JSON text: "
        "`import json; json.loads('{\"a\": 1}')`",
    ),
    (
        r"StdinNotImplementedError|EOFError: EOF when reading a line",
        "Nobody can answer a prompt in a cell. Put the value in the code, or ask the user first.",
    ),
)


def hint_for(failure: Failure) -> str | None:
    for pattern, advice in RULES:
        if (match := re.match(pattern, failure.error)) and (
            hint := advice if isinstance(advice, str) else advice(match, failure)
        ):
            return hint
    return None
