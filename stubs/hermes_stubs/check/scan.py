"""Finds the uses of tools that a cell is certain to reach, and whose failure would end it.

The scan follows the cell's statements in the order in which they run. It reports no use in code
that may not run, or whose exceptions may be caught. Such code only reduces what the `Scope` knows
about the cell's names.
"""

import ast
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from hermes_stubs.check.scope import (
    MODULE,
    Meaning,
    Scope,
    ServerRef,
    ToolRef,
    Unpredictable,
    imported,
    is_harmless_magic,
    names_bound_by,
)


@dataclass(frozen=True)
class Arguments:
    """The names of the arguments in a call, as far as the source shows them."""

    names: tuple[str, ...] = ()
    complete: bool = True
    """Whether these are all the names. With `**`, there may be more."""
    positional: bool = False


@dataclass(frozen=True)
class Use:
    """One place where a cell imports, looks up or calls a tool."""

    line: int
    tool: ToolRef
    how: Literal["import", "look-up", "call"]
    after_call: bool
    """Whether another tool may have run first."""
    arguments: Arguments | None = None


def certain_uses(
    tree: ast.Module, earlier: Mapping[str, Meaning], helpers: Collection[str]
) -> list[Use]:
    """Return the uses of tools that the cell is certain to reach.

    `earlier` describes the variables that the kernel already has. `helpers` are the names in
    `hermes_tools` that are not tools.
    """
    scan = _Scan(Scope(earlier), helpers)
    with suppress(Unpredictable, RecursionError):
        scan.run(tree.body)
    return scan.uses


class _Scan:
    def __init__(self, scope: Scope, helpers: Collection[str]) -> None:
        self.uses: list[Use] = []
        self._scope = scope
        self._helpers = helpers
        self._has_star = False

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        scope = self._scope
        match node:
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                scope.bind(name, self._meaning(value))
            case ast.Assign(targets, value):
                self._evaluate(value)
                scope.account_for_uncertain(*targets)
            case ast.AugAssign(target, _, value):
                scope.account_for_uncertain(target)
                self._evaluate(value)
            case ast.Expr(value):
                self._evaluate(value)
            case ast.If(
                ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), body
            ) if not scope.known("__name__"):
                self.run(body)
            case ast.If(first) | ast.While(first) | ast.Assert(first) | ast.Match(first):
                self._evaluate(first)
                scope.account_for_uncertain(node)
            case ast.For(target, items, body):
                self._evaluate(items)
                if self._has_items(items):
                    scope.account_for_uncertain(target)
                    self.run(_until_a_jump(body))
                scope.account_for_uncertain(node)
            case ast.With([ast.withitem(ast.Call(ast.Name("open")) as opening, target)], body) if (
                not scope.known("open")
            ):  # Any other context manager may swallow an exception.
                self._evaluate(opening)
                scope.account_for_uncertain(*filter(None, [target]))
                self.run(body)
            case ast.Raise():
                raise Unpredictable
            case _:
                scope.account_for_uncertain(node)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        is_from_ours = isinstance(node, ast.ImportFrom) and (node.module, node.level) == (MODULE, 0)
        for alias in node.names:
            [name] = names_bound_by(alias)
            if is_from_ours and name == "*":
                self._has_star = True
                self._scope.forget_tools()
                self._scope.bind("tools", "tools")
                self._scope.bind("call", "call")
            elif is_from_ours:
                self._scope.bind(name, self._export(alias.name, alias.lineno, "import"))
            elif isinstance(node, ast.Import) and alias.name == MODULE:
                self._scope.bind(name, "module")
            else:
                self._scope.bind(name, imported(node))

    def _export(self, name: str, line: int, how: Literal["import", "look-up"]) -> Meaning:
        """Return the meaning of a name in `hermes_tools`, and record a use if it is a tool."""
        if name in ("tools", "call"):
            return "tools" if name == "tools" else "call"
        if name in self._helpers or name.startswith("_"):
            return "plain"
        return self._record_use(line, ToolRef(name), how)

    def _evaluate(self, *nodes: ast.AST | None) -> None:
        """Scan expressions that are certain to run, and whose values are not tracked further."""
        for node in filter(None, nodes):
            self._scope.use(self._meaning(node))

    def _meaning(self, node: ast.AST) -> Meaning:
        """Scan an expression that is certain to run, and return what its value is."""
        scope = self._scope
        match node:
            case ast.Name(name):
                if self._has_star and name.startswith("mcp__") and not scope.known(name):
                    return self._export(name, node.lineno, "look-up")
                return scope.read(name)
            case ast.Attribute(owner, name):
                scope.check_attribute(node)
                return self._member(self._meaning(owner), name, node.lineno, exact=False)
            case ast.Subscript(owner, ast.Constant(str(name))):
                return self._member(self._meaning(owner), name, node.lineno, exact=True)
            case ast.Await(ast.Call() as call):
                self._call(call, is_awaited=True)
            case ast.Call():
                self._call(node, is_awaited=False)
            case ast.BoolOp(_, [first, *_]) | ast.IfExp(first) | ast.NamedExpr(_, first):
                self._evaluate(first)
                scope.account_for_uncertain(node)
            case ast.Compare(left, _, [right, *rest]):
                self._evaluate(left, right)
                scope.account_for_uncertain(*rest)
            case ast.Dict(keys, values):
                self._evaluate(*(part for pair in zip(keys, values, strict=True) for part in pair))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                self._comprehension(node)
            case ast.Lambda():
                scope.account_for_uncertain(node)
            case _:
                self._evaluate(*ast.iter_child_nodes(node))
        return "plain"

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
    ) -> None:
        loop, *inner = node.generators
        self._evaluate(loop.iter)
        is_lazy = isinstance(node, ast.GeneratorExp)
        if not (is_lazy or inner or loop.ifs) and self._has_items(loop.iter):
            self._scope.account_for_uncertain(loop.target)
            parts = (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,)
            self._evaluate(*parts)
        self._scope.account_for_uncertain(node)

    def _member(self, owner: Meaning, name: str, line: int, *, exact: bool) -> Meaning:
        if exact or not name.startswith("_"):
            match owner:
                case "module" if not exact:
                    return self._export(name, line, "look-up")
                case "tools":
                    return ServerRef(name)
                case ServerRef(server):
                    return self._record_use(line, ToolRef(name, server, exact), "look-up")
                case ToolRef(form="") if not exact and name in ("aio", "raw", "map"):
                    return replace(owner, form=name)
        self._scope.use(owner)
        return "plain"

    def _call(self, node: ast.Call, *, is_awaited: bool) -> None:
        if is_harmless_magic(node):
            return
        function = self._meaning(node.func)
        self._evaluate(*node.args, *node.keywords)
        keywords = tuple(keyword.arg for keyword in node.keywords if keyword.arg)
        given = Arguments(keywords, complete=len(keywords) == len(node.keywords))
        match function, node.args:
            case "call", [ast.Constant(str(name)), *rest] if len(rest) < 2:
                passed = _arguments_in_dict(rest[0]) if rest else Arguments()
                both = Arguments(passed.names + given.names, passed.complete and given.complete)
                self._record_use(node.lineno, ToolRef(name), "call", both)
            case ToolRef(form="map") as tool, [ast.List(items) | ast.Tuple(items)]:
                if given.complete and "return_exceptions" not in keywords:
                    for item in items:
                        if isinstance(item, ast.Dict):
                            self._record_use(item.lineno, tool, "call", _arguments_in_dict(item))
            case ToolRef() as tool, args if tool.form in ("", "raw", "aio" if is_awaited else ""):
                positional = any(not isinstance(arg, ast.Starred) for arg in args)
                self._record_use(node.lineno, tool, "call", replace(given, positional=positional))
        self._scope.use(function)

    def _record_use(
        self,
        line: int,
        tool: ToolRef,
        how: Literal["import", "look-up", "call"],
        arguments: Arguments | None = None,
    ) -> ToolRef:
        self.uses.append(Use(line, tool, how, self._scope.may_have_called, arguments))
        return tool

    def _has_items(self, node: ast.expr) -> bool:
        """Return whether a loop over this expression is certain to run at least once."""
        match node:
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return any(not isinstance(item, ast.Starred) for item in items)
            case ast.Call(ast.Name("range"), [ast.Constant(int(count))]):
                return count > 0 and not self._scope.known("range")
        return False


def _arguments_in_dict(node: ast.expr) -> Arguments:
    if not isinstance(node, ast.Dict):
        return Arguments(complete=False)
    keys = [key.value for key in node.keys if isinstance(key, ast.Constant)]
    names = tuple(key for key in keys if isinstance(key, str))
    return Arguments(names, complete=len(names) == len(node.keys))


def _until_a_jump(body: Sequence[ast.stmt]) -> Sequence[ast.stmt]:
    """Return the statements of a loop that come before any `break` or `continue`."""
    for position, statement in enumerate(body):
        if any(isinstance(node, ast.Break | ast.Continue) for node in ast.walk(statement)):
            return body[:position]
    return body
