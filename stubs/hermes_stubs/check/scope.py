"""Tracks what each name in a cell refers to, as far as that is known without running it."""

import ast
import builtins
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

MODULE = "hermes_tools"


@dataclass(frozen=True)
class ToolRef:
    """A tool as code refers to it, either by `name` alone or as a member of `server`."""

    name: str
    server: str | None = None
    exact: bool = False
    """Whether `name` is the original one, as in `tools.git["git_log"]`."""
    form: str = ""
    """The method that follows the tool: `aio`, `raw`, `map`, or empty if there is none."""


@dataclass(frozen=True)
class ServerRef:
    """A server as code refers to it, as in `tools.git`."""

    name: str


Meaning = ToolRef | ServerRef | Literal["module", "tools", "call", "plain", "other", "own"]
"""What a name refers to.

- `module`, `tools` and `call` are `hermes_tools` and its members of those names.
- `plain` is a value that cannot call a tool.
- `other` is a value that may call a tool.
- `own` is code from an earlier cell, which may also rebind variables or end the cell.
"""

# With these, a cell can end early without an error, or change what its names mean.
_UNPREDICTABLE_NAMES = frozenset(
    {"exit", "quit", "SystemExit", "exec", "eval", "globals", "locals", "vars", "setattr"}
    | {"delattr", "get_ipython", "__import__", "__builtins__"}
)
_UNPREDICTABLE_ATTRIBUTES = frozenset(
    {"exit", "_exit", "__dict__", "__globals__", "f_globals", "modules"}
)
_UNPREDICTABLE_IMPORTS = frozenset(
    {"*", "mock", "MonkeyPatch", "__main__", "builtins", "IPython", "hermes_kernel"}
    | _UNPREDICTABLE_NAMES
    | _UNPREDICTABLE_ATTRIBUTES
)
_BUILTINS = frozenset({*vars(builtins), "display"})
_HARMLESS_MAGICS = frozenset(
    {"cat", "cd", "config", "env", "ls", "matplotlib", "mkdir", "pinfo", "pinfo2", "pip", "pwd"}
    | {"set_env", "uv", "who", "whos"}
)


class Unpredictable(Exception):
    """The cell does something after which nothing is certain, so the scan must stop."""


class Scope:
    """The meanings of a cell's names at the point that the scan has reached."""

    def __init__(self, earlier: Mapping[str, Meaning]) -> None:
        self.may_have_called = False
        """Whether a tool may have run by now. If so, its server may have added other tools."""
        self._earlier = earlier
        self._bound: dict[str, Meaning] = {}
        self._declared_global: set[str] = set()

    def known(self, name: str) -> Meaning | None:
        """Return the meaning of a variable, or None if no cell has set it."""
        return self._bound.get(name) or self._earlier.get(name)

    def read(self, name: str) -> Meaning:
        """Return the meaning of a name that the cell reads. Raises Unpredictable."""
        meaning = self.known(name)
        if meaning == "own" or (meaning is None and name in _UNPREDICTABLE_NAMES):
            raise Unpredictable
        return meaning or ("plain" if name in _BUILTINS else "other")

    def use(self, meaning: Meaning) -> None:
        """Record that a value is called or passed on, after which a tool may have run."""
        self.may_have_called |= meaning != "plain"

    def bind(self, name: str, meaning: Meaning) -> None:
        if self.known(name) == "plain":
            # An earlier function that uses this name was judged harmless, but may now call a tool.
            self.use(meaning)
        self._bound[name] = "other" if name in self._declared_global else meaning

    def forget_tools(self) -> None:
        """Forget which variables hold tools, since `import *` may have replaced them."""
        for name in {*self._earlier, *self._bound}:
            if isinstance(self.known(name), ToolRef | ServerRef) and not name.startswith("mcp__"):
                self._bound[name] = "other"

    def account_for_uncertain(self, *code: ast.AST) -> None:
        """Account for code that may run at any later time, or never. Raises Unpredictable."""
        nodes = [node for part in code for node in _walk(part)]
        bound = {name for node in nodes for name in names_bound_by(node)}
        for node in nodes:
            match node:
                case ast.Name(name, ast.Load()) if name not in bound or self.known(name):
                    self.use(self.read(name))
                case ast.Attribute():
                    self.check_attribute(node)
                case ast.Import() | ast.ImportFrom():
                    self.use(imported(node))
                case ast.Global(names):
                    self._declared_global.update(names)
        for name in bound:
            before = self.known(name) or "plain"
            self._bound[name] = before if before in ("plain", "own") else "other"

    def check_attribute(self, node: ast.Attribute) -> None:
        """Raise Unpredictable if this use of an attribute could patch code or end the cell."""
        root = node.value
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        is_patch = not isinstance(node.ctx, ast.Load) and not (
            isinstance(root, ast.Name) and self.known(root.id) in (None, "plain")
        )
        if is_patch or node.attr in _UNPREDICTABLE_ATTRIBUTES:
            raise Unpredictable


def imported(node: ast.Import | ast.ImportFrom) -> Meaning:
    """Return the meaning of an import that the scan does not follow. Raises Unpredictable."""
    names = [alias.name for alias in node.names]
    modules = names if isinstance(node, ast.Import) else [node.module or ""]
    if any(
        part in _UNPREDICTABLE_IMPORTS for name in (*modules, *names) for part in name.split(".")
    ):
        raise Unpredictable
    is_standard = all(name.partition(".")[0] in sys.stdlib_module_names for name in modules)
    return "plain" if is_standard else "other"


def names_bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
            return [name]
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.alias(name, alias):
            return [alias or name.partition(".")[0]]
        case ast.ExceptHandler(name=str(name)) | ast.MatchMapping(rest=str(name)):
            return [name]
        case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            return [name]
    return []


def is_harmless_magic(node: ast.AST) -> bool:
    """Return whether this is `!command`, or a magic that runs none of the user's Python."""
    match node:
        case ast.Call(
            ast.Attribute(ast.Call(ast.Name("get_ipython")), method), [ast.Constant(first), *_]
        ):
            is_harmless = method == "run_line_magic" and first in _HARMLESS_MAGICS
            return is_harmless or method in ("system", "getoutput")
    return False


def may_bind_unseen_names(tree: ast.AST) -> bool:
    """Return whether code could define names that its source does not show, as `exec` can."""
    makers = ("exec", "globals", "locals", "vars", "get_ipython")
    return any(
        (isinstance(node, ast.Name) and node.id in makers)
        or (isinstance(node, ast.ImportFrom) and node.names[0].name == "*")
        for node in _walk(tree)
    )


def _walk(root: ast.AST) -> Iterator[ast.AST]:
    remaining = [root]
    while remaining:
        node = remaining.pop()
        if not is_harmless_magic(node):
            yield node
            remaining += ast.iter_child_nodes(node)
