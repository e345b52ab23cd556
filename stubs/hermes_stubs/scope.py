"""What each name in a cell stands for, as far as that can be known without running it."""

import ast
import builtins
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

MODULE = "hermes_tools"


@dataclass(frozen=True)
class ToolRef:
    """A tool as code spells it: by `name` alone, or as a member of `server`."""

    name: str
    server: str | None = None
    exact: bool = False
    """Whether `name` is the original one, as in `tools.git["git_log"]`."""
    form: str = ""
    """`aio`, `raw` or `map`."""


@dataclass(frozen=True)
class ServerRef:
    name: str


Meaning = ToolRef | ServerRef | Literal["module", "tools", "call", "plain", "other", "own"]
"""Beside the parts of `hermes_tools`: `plain` cannot call a tool; `other` may; and `own` is code
from an earlier cell, which may also rebind variables or end the cell."""

# With these a cell can end early and well, or change what its names mean.
_WILD_NAMES = frozenset(
    {"exit", "quit", "SystemExit", "exec", "eval", "globals", "locals", "vars", "setattr"}
    | {"delattr", "get_ipython", "__import__", "__builtins__"}
)
_WILD_ATTRIBUTES = frozenset({"exit", "_exit", "__dict__", "__globals__", "f_globals", "modules"})
_WILD_IMPORTS = frozenset(
    {"*", "mock", "MonkeyPatch", "__main__", "builtins", "IPython", "hermes_kernel"}
    | _WILD_NAMES
    | _WILD_ATTRIBUTES
)
_BUILTINS = frozenset({*vars(builtins), "display"})
_TAME_MAGICS = frozenset(
    {"cat", "cd", "config", "env", "ls", "matplotlib", "mkdir", "pinfo", "pinfo2", "pip", "pwd"}
    | {"set_env", "uv", "who", "whos"}
)


class Unknowable(Exception):
    """Nothing is certain from here on."""


class Scope:
    def __init__(self, earlier: Mapping[str, Meaning]) -> None:
        self.may_have_called = False
        """Whether a tool may have run by now, and so have added others."""
        self._earlier = earlier
        self._bound: dict[str, Meaning] = {}
        self._volatile: set[str] = set()

    def known(self, name: str) -> Meaning | None:
        return self._bound.get(name) or self._earlier.get(name)

    def read(self, name: str) -> Meaning:
        meaning = self.known(name)
        if meaning == "own" or (meaning is None and name in _WILD_NAMES):
            raise Unknowable
        return meaning or ("plain" if name in _BUILTINS else "other")

    def use(self, meaning: Meaning) -> None:
        """The value goes where we do not follow it."""
        self.may_have_called |= meaning != "plain"

    def bind(self, name: str, meaning: Meaning) -> None:
        if self.known(name) == "plain":
            self.use(meaning)  # A function defined above may call it, and was taken as harmless.
        self._bound[name] = "other" if name in self._volatile else meaning

    def forget_tools(self) -> None:
        for name in {*self._earlier, *self._bound}:
            if isinstance(self.known(name), ToolRef | ServerRef) and not name.startswith("mcp__"):
                self._bound[name] = "other"

    def allow_for(self, *code: ast.AST) -> None:
        """Take in code that may run at any time from now, or never."""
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
                    self._volatile.update(names)
        for name in bound:
            before = self.known(name) or "plain"
            self._bound[name] = before if before in ("plain", "own") else "other"

    def check_attribute(self, node: ast.Attribute) -> None:
        root = node.value
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        is_patch = not isinstance(node.ctx, ast.Load) and not (
            isinstance(root, ast.Name) and self.known(root.id) in (None, "plain")
        )
        if is_patch or node.attr in _WILD_ATTRIBUTES:
            raise Unknowable


def imported(node: ast.Import | ast.ImportFrom) -> Meaning:
    """What an import brings, if it is not followed into `hermes_tools`."""
    names = [alias.name for alias in node.names]
    modules = names if isinstance(node, ast.Import) else [node.module or ""]
    if any(part in _WILD_IMPORTS for name in (*modules, *names) for part in name.split(".")):
        raise Unknowable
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


def is_tame_magic(node: ast.AST) -> bool:
    """Whether this is `!command`, or a magic that runs none of the user's Python."""
    match node:
        case ast.Call(
            ast.Attribute(ast.Call(ast.Name("get_ipython")), method), [ast.Constant(first), *_]
        ):
            is_tame = method == "run_line_magic" and first in _TAME_MAGICS
            return is_tame or method in ("system", "getoutput")
    return False


def may_bind_unseen_names(tree: ast.AST) -> bool:
    makers = ("exec", "globals", "locals", "vars", "get_ipython")
    return any(
        (isinstance(node, ast.Name) and node.id in makers)
        or (isinstance(node, ast.ImportFrom) and node.names[0].name == "*")
        for node in _walk(tree)
    )


def _walk(root: ast.AST) -> Iterator[ast.AST]:
    remaining = [root]
    while remaining:
        if not is_tame_magic(node := remaining.pop()):
            yield node
            remaining += ast.iter_child_nodes(node)
