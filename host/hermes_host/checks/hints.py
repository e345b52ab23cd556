"""Hints about common failures. `RULES` is tried in order, and the first to give a hint wins.

Whatever a hint puts between backticks is code that runs on a fresh kernel.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hermes_stubs.render import fixed
from hermes_stubs.spec import ToolId

Reader = Literal["agent", "person", "attached", "notebook"]
"""Who reads a hint. `attached` is a person who has attached a notebook to an agent's session."""

_NEW_KERNEL: dict[Reader, str] = {
    "agent": "That needs a new kernel: send reset=true.",
    "person": "That holds from the next kernel that starts.",
    "attached": "Then run %restart here, which starts a new kernel with the session's variables.",
    "notebook": "Then restart the kernel.",
}


@dataclass(frozen=True)
class Hint:
    """Advice on a failure, worded for each of its readers.

    An agent has to ask its user to change a setting, whereas a person is that user, and a notebook
    has settings of its own. A wording of None is the same as the one before it, and an empty one
    means that this reader gets no hint.
    """

    kind: str
    for_agent: str
    for_person: str | None = None
    for_notebook: str | None = None
    needs_new_kernel: bool = False
    """Whether the cure holds only in a new kernel, which each reader gets in another way."""

    def text(self, reader: Reader) -> str | None:
        text = self.for_agent
        if reader != "agent" and self.for_person is not None:
            text = self.for_person
        if reader == "notebook" and self.for_notebook is not None:
            text = self.for_notebook
        return f"{text} {_NEW_KERNEL[reader]}" if text and self.needs_new_kernel else text or None


@dataclass(frozen=True)
class Failure:
    """What the rules know about a cell that failed."""

    error: str
    """The exception's type and message, as in `NameError: name 'x' is not defined`."""
    tools: Mapping[ToolId, str]
    """The stub name of each tool that can be called."""
    lost_names: Collection[str] = ()
    """The names that were lost with an earlier kernel."""
    packages: Collection[str] = ()
    """The popular packages that the kernel has."""
    budget_key: str | None = None
    """The config key that set the cell's tightest budget."""
    installs_are_off: bool = False
    """Whether the cell asked for packages although the config allows none."""
    can_install: bool = False
    can_ask_to_install: bool = False
    """Whether a package that the config does not list goes to the gate, which may ask the user."""
    folders: tuple[Path, Path] | None = None
    """The workspace, and the folder where the host started, which for a notebook is its own."""
    result_forms: Sequence[object] = ()
    """What `hermes_kernel.execution.result_forms` says of the latest tool results."""


Advice = Hint | Callable[[re.Match[str], Failure], Hint | None]

# These are only some standard modules, since names like `code` and `queue` are usually variables.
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
    "hermes_tools": " ".join([*fixed.NAMES, *fixed.HELPERS]),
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


def _lost_name(match: re.Match[str], failure: Failure) -> Hint | None:
    if (name := match["name"]) not in failure.lost_names:
        return None
    line = _import_line(name, failure)
    fix = f"Import it again: `{line}`" if line else "Run the code that defined it again."
    return Hint("lost_name", f"{name} was lost when the kernel was reset. {fix}")


def _forgotten_import(match: re.Match[str], failure: Failure) -> Hint | None:
    line = _import_line(match["name"], failure)
    return Hint("import", f"Import it first: `{line}`") if line else None


def _tool_as_module(match: re.Match[str], failure: Failure) -> Hint | None:
    line = _import_line(match["name"], failure) or ""
    is_ours = line.startswith("from hermes_tools")
    return Hint("import", f"It is not a module. Use `{line}`") if is_ours else None


def _missing_package(match: re.Match[str], failure: Failure) -> Hint:
    opening = f"{match['name']} is not installed for the kernel's Python."
    if failure.can_ask_to_install:
        return Hint(
            "package",
            f"{opening} Install its package with `%pip install NAME`, in the cell that imports it. "
            "The user is asked if it needs approval.",
            f"{opening} Install its package with %pip install.",
        )
    if failure.can_install:
        return Hint("package", f"{opening} Install its package with %pip install.")
    return Hint(
        "package",
        f"{opening} Use the standard library, or install its package with %pip install, if "
        "code_execution.dependencies.allow lets you. The user can also install it for the "
        "interpreter that this prints: `import sys; print(sys.executable)`",
        f"{opening} To install its package with %pip, set code_execution.dependencies.allow to "
        "true.",
        f"{opening} To install its package with %pip, set "
        "code_execution.notebook.dependencies.allow to true, or run `hermes-kernel install --pip` "
        "and restart the kernel.",
    )


def _file_beside_the_notebook(_: re.Match[str], failure: Failure) -> Hint | None:
    if failure.folders is None:
        return None
    workspace, started_in = failure.folders
    if workspace == started_in:
        return None
    return Hint(
        "workspace",
        "",
        for_notebook=f"Cells run in the workspace, {workspace}, and not beside the notebook. To "
        f"change that, set code_execution.notebook.workspace to {started_in} and restart the "
        "kernel.",
    )


def _mistaken_result(form: str, advice: str) -> Advice:
    """Return a rule that applies if a recent result had this form. `advice` may name its place."""

    def rule(_: re.Match[str], failure: Failure) -> Hint | None:
        for described in failure.result_forms:
            match described:
                case [kind, str(tool), str() | int() | None as place] if kind == form:
                    return Hint("result", f"{tool[:200]} {advice.format(repr(place)[:200])}")
        return None

    return rule


def _used_as_text(kind: str) -> str:
    """Return the pattern of the errors that come of treating a value of this type as a string."""
    methods = "|".join(name for name in dir(str) if not name.startswith("_"))
    return (
        rf"AttributeError: '{kind}' object has no attribute '({methods})'"
        rf"""|TypeError: (?!the JSON).*\b(str|string)\b.*\b(not|got) ['"]?{kind}\b"""
    )


# These two hints are only for a notebook. The errors themselves tell other readers what they need.
_LARGER_BUDGET = Hint(
    "budget",
    "",
    for_notebook="For a larger budget, run `hermes-kernel install --max-tool-calls N` and restart "
    "the kernel. Where that option has never been given, code_execution.notebook.max_tool_calls "
    "does it too.",
)
_SWITCH_PIP_ON = Hint(
    "package",
    "",
    for_notebook="To switch %pip on for notebooks alone, set "
    "code_execution.notebook.dependencies.allow to true, or run `hermes-kernel install --pip` and "
    "restart the kernel.",
)
_UNDEFINED = r"""(NameError: name|Name) ['"](?P<name>\w+)['"] is not defined"""
_NO_MODULE = r"ModuleNotFoundError: No module named '(?P<name>\w+)'"
_TEXT_AS_DATA = (
    r"TypeError: string indices must be integers"
    r"|AttributeError: 'str' object has no attribute '(get|items|keys|values)'"
)
_SLICED_DICT = r"KeyError: slice\(|TypeError: unhashable type: 'slice'"

RULES: tuple[tuple[str, Advice], ...] = (
    ("BudgetExceeded", lambda _, f: _LARGER_BUDGET if f.budget_key == "max_tool_calls" else None),
    ("UsageError", lambda _, failure: _SWITCH_PIP_ON if failure.installs_are_off else None),
    (_UNDEFINED, _lost_name),
    (_UNDEFINED, _forgotten_import),
    (_NO_MODULE, _tool_as_module),
    (_NO_MODULE, _missing_package),
    (r"FileNotFoundError: .*directory: '(?![/~]|\.\./)", _file_beside_the_notebook),
    (
        r"RuntimeError: .*(loop is already running|another loop is running|running asyncio)",
        Hint("loop", "A cell runs inside an event loop. Use await, at its top level too."),
    ),
    (
        rf"{_TEXT_AS_DATA}|JSONDecodeError",
        _mistaken_result(
            "literal",
            "returned text that is a Python literal, and not JSON. Parse it as in "
            "`import ast; ast.literal_eval('[(1, None)]')`",
        ),
    ),
    (
        rf"KeyError: -?\d+$|{_SLICED_DICT}",
        _mistaken_result("list_in_dict", "returned a dict. Its longest list is result[{}]."),
    ),
    (
        rf"{_used_as_text('dict')}|{_SLICED_DICT}",
        _mistaken_result("text_in_dict", "returned a dict. Its longest text is result[{}]."),
    ),
    (
        _used_as_text("list"),
        _mistaken_result("blocks", "returned a list of text and Media. The text is result[{}]."),
    ),
    (
        r"TypeError: the JSON object must be .* not (dict|list)",
        Hint("parsed", "The value is parsed already, as replies in JSON are. Use it as it is."),
    ),
    (
        _TEXT_AS_DATA,
        Hint(
            "text",
            "The value is a string, not a dict: print it. A reply is parsed only if all of it is "
            "JSON, and a loop over a dict gives its keys. To parse JSON text: "
            "`import json; json.loads('{\"a\": 1}')`. Text in single quotes, as Python prints "
            "it, needs ast.literal_eval instead.",
        ),
    ),
    (
        r"StdinNotImplementedError|EOFError: EOF when reading a line",
        Hint(
            "prompt",
            "Nobody can answer a prompt in a cell. Put the value in the code, or ask the user "
            "first.",
            "A cell cannot ask for input here. Put the value in the code.",
            "This frontend cannot ask. Put the value in the code.",
        ),
    ),
)


def hint_for(failure: Failure) -> Hint | None:
    """Return the hint of the first rule that has one for this failure."""
    for pattern, advice in RULES:
        match = re.match(pattern, failure.error)
        if match is None:
            continue
        hint = advice if isinstance(advice, Hint) else advice(match, failure)
        if hint is not None:
            return hint
    return None


def with_edit(kind: str, opening: str, edit: str) -> Hint:
    """Return a hint that ends with a step outside the sandbox, which an agent must ask for."""
    for_agent = f"{opening} ask the user to {edit}"
    return Hint(kind, for_agent, f"{opening} {edit}", needs_new_kernel=True)


def kept_results_hint(count: int) -> Hint:
    text = (
        f"The {count} results that this cell had fetched are kept, each with its tool and "
        "arguments, so fetch only the rest: "
        "`from hermes_tools import last_results; done = last_results()`"
    )
    return Hint("kept", text)


def edited_modules_hint(names: Sequence[str]) -> Hint:
    reloads = "; ".join(f"importlib.reload(importlib.import_module({name!r}))" for name in names)
    return Hint(
        "edited",
        f"{', '.join(names)} changed on disk since the import, and the kernel has the old code. "
        f"Run `import importlib; {reloads}`, and repeat each from-import of it.",
    )


def combined(hints: Sequence[Hint], reader: Reader) -> Hint:
    """Join what several hints tell a reader into one hint, which has the kind of the first."""
    return Hint(hints[0].kind, "\n".join(filter(None, (hint.text(reader) for hint in hints))))
