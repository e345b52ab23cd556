"""Turns a cell into a module for a type checker, declaring the variables that already exist."""

import ast
import re
from collections.abc import Mapping

from hermes_stubs.check.cell_source import Source
from hermes_stubs.check.scope import MODULE, Meaning, ToolRef, names_bound_by
from hermes_stubs.names import identifier, may_name_tool_of

PRELUDE_LINES = 1
_IPYTHON_NAMES = re.compile(r"get_ipython|display|In|Out|_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code")


def as_module(source: Source, earlier: Mapping[str, Meaning], stubs: Mapping[ToolRef, str]) -> str:
    """Return the cell, after one line that declares the earlier variables that it uses.

    `stubs` gives the name in `hermes_tools` of each tool that a variable in `earlier` holds.
    """
    nodes = [node for node in ast.walk(source.tree) if isinstance(node, ast.Name)]
    assigned = {node.id for node in nodes if not isinstance(node.ctx, ast.Load)}
    # A checker keeps the first of two definitions, so do not declare what the cell defines itself.
    defined = {name for statement in source.tree.body for name in _declared_by(statement)}
    prelude = ["import typing as _hermes_typing"]
    for name in sorted({node.id for node in nodes} - defined):
        meaning = earlier.get(name)
        if meaning is None and not _IPYTHON_NAMES.fullmatch(name):
            continue
        export = stubs.get(meaning) if isinstance(meaning, ToolRef) else None
        export = str(meaning) if meaning in ("tools", "call") else export
        if name in assigned or not (export or meaning == "module"):
            prelude.append(f"{name}: _hermes_typing.Any")
        elif export:
            prelude.append(f"from {MODULE} import {export} as {name}")
        else:
            prelude.append(f"import {MODULE} as {name}")
    return f"{'; '.join(prelude)}\n{_without_async_blocks(source)}"


def may_name(text: str, server: str, earlier: Mapping[str, Meaning]) -> bool:
    """Return whether a cell seems to use a server's tools, even in code that may not run."""
    if any(may_name_tool_of(stub, server) for stub in re.findall(r"\bmcp__\w+", text)):
        return True
    owners = {"tools", *(name for name, meaning in earlier.items() if meaning == "tools")}
    owners.update(re.findall(r"\btools\s+as\s+(\w+)", text))
    owners.update(re.findall(r"\b(\w+)\s*=\s*(?:\w+\.)?tools\b", text))
    attribute = rf"\b({'|'.join(owners)})\s*\.\s*{identifier(server)}\b"
    return re.search(rf"""{attribute}|['"]{re.escape(server)}/""", text) is not None


def _without_async_blocks(source: Source) -> str:
    """Remove `async` from `async with` and `async for`, since mypy stops at a top-level one."""
    outside = [node for node in source.tree.body if not isinstance(node, ast.AsyncFunctionDef)]
    blocks = [
        node
        for statement in outside
        for node in ast.walk(statement)
        if isinstance(node, ast.AsyncWith | ast.AsyncFor) or getattr(node, "is_async", False)
    ]
    if not blocks:
        return source.text
    return re.sub(r"\basync[ \t]+(?=(with|for)\b)", "", source.text)


def is_due_to_async(message: str, source: Source) -> bool:
    """Return whether a checker's error may have been caused by the removal of `async`."""
    is_about_protocol = re.search(r'"__(enter|exit|iter|next)__"', message) is not None
    return is_about_protocol and _without_async_blocks(source) != source.text


def _declared_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            return [name for alias in aliases for name in names_bound_by(alias)]
        case ast.AnnAssign(target):
            return names_bound_by(target)
    return names_bound_by(statement)
