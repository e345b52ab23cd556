"""Rewrites a cell as plain Python, and as a module for a type checker."""

import ast
import keyword
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from hermes_stubs.check.scope import MODULE, Meaning, ToolRef, names_bound_by
from hermes_stubs.names import identifier, may_name_tool_of

MAX_CHARACTERS = 200_000
_FILE_NAME = "<hermes cell>"
# IPython reads the whole cell again for each magic, so this limits the total that it reads.
_MAX_CHARACTERS_REREAD = 1_000_000
_AUTOMAGIC = re.compile(r"\s*([\w.]+)[ \t]+[^=\s].*\s*")
# Lines such as `ls -la`, `cd /tmp` and `pwd` are valid Python, but are far more likely magics.
_LIKE_A_COMMAND = re.compile(r"\s*((cat|cd|ls|mkdir|pip|uv) +[-/].*|cd|env|ls|pwd|whos?)\s*")
_OTHER_LINE_BREAKS = re.compile("[\v\f\x1c-\x1e\x85\u2028\u2029]")
_TIMED = re.compile(r"(\s*)get_ipython\(\)\.run_line_magic\('time', (.*)\)\s*")


@dataclass(frozen=True)
class Source:
    """A cell as plain Python, and its syntax tree."""

    text: str
    tree: ast.Module


def read_cell(code: str, *, automagic: bool = True) -> Source | None:
    """Parse a cell, or return None if only a kernel can tell what it means. Raises SyntaxError.

    With `automagic`, a cell of one line may be a magic that lacks its percent sign.
    """
    if len(code) > MAX_CHARACTERS or (automagic and _LIKE_A_COMMAND.fullmatch(code)):
        return None
    with _cell_warnings_ignored():
        try:
            return _read(code, automagic)
        # Python 3.11 raises SystemError if two threads parse at the same time.
        except (RecursionError, MemoryError, SystemError, ValueError):
            return None


@contextmanager
def _cell_warnings_ignored() -> Iterator[None]:
    """Ignore the compiler's warnings about the cell, which the kernel will give when it runs it.

    `warnings.catch_warnings` would replace the filters of all threads of an application that
    embeds the host. This adds one filter, which matches only the cell, and then removes it.
    """
    filters: Any = warnings.filters
    only_the_cell = ("ignore", None, Warning, re.compile(_FILE_NAME), 0)
    filters.insert(0, only_the_cell)
    try:
        yield
    finally:
        with suppress(ValueError):  # The application has reset its filters in the meantime.
            filters.remove(only_the_cell)


def _read(code: str, automagic: bool) -> Source | None:
    try:
        source = Source(code, ast.parse(code, _FILE_NAME))
    except SyntaxError:
        # A cell of one line may leave out the percent sign, as in `pip list`.
        bare = _AUTOMAGIC.fullmatch(code) if automagic else None
        if bare and not keyword.iskeyword(bare[1]):
            return None
        text = _without_magics(code)
        if text is None:
            return None
        source = Source(text, ast.parse(text, _FILE_NAME))
    # Some errors, such as a stray `return`, show only on compiling. IPython compiles each statement
    # just before it runs, so a cell that exits early might never reach one.
    if not re.search(r"exit|quit|Exit", code):
        for statement in source.tree.body:
            unit = ast.Module([statement], [])
            compile(unit, _FILE_NAME, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return source


def _without_magics(code: str) -> str | None:
    """Return the cell with its magics as Python, or None if that cannot be done exactly."""
    # This import takes a fifth of a second, and most hosts never see a magic.
    from IPython.core.inputtransformer2 import TransformerManager

    manager: Any = TransformerManager()  # type: ignore[no-untyped-call]
    written = lines = (code if code.endswith("\n") else f"{code}\n").splitlines(keepends=True)
    for clean_up in manager.cleanup_transforms:
        lines = clean_up(lines)
    # Unlike IPython, our kernel does not clean up inside string literals, and breaks lines only
    # where Python does. Give up wherever the two could differ.
    is_changed = lines != written[len(written) - len(lines) :]
    if _OTHER_LINE_BREAKS.search(code) or (is_changed and re.search(r"'''|\"\"\"|\\\n", code)):
        return None
    if lines and lines[0].rstrip() == "%%time":
        body = _without_magics("".join(lines[1:]))
        return body and "\n" * (len(written) - len(lines) + 1) + body
    if lines and lines[0].startswith("%%"):
        return None
    lines = ["\n"] * (len(written) - len(lines)) + lines
    for _ in range(_MAX_CHARACTERS_REREAD // (len(code) + 1000)):
        try:
            changed, after = manager.do_one_token_transform(lines)
        except Exception:
            return None
        if not changed:
            return "".join(map(_without_timing, lines))
        # A magic that spanned several lines is now one line, so add blank lines in their place.
        end = 1 + next((n for n, line in enumerate(after) if line != lines[n]), len(after))
        lines = after[:end] + ["\n"] * (len(lines) - len(after)) + after[end:]
    return None


def _without_timing(line: str) -> str:
    """Replace `%time statement` with the statement, which runs once in the cell's own scope."""
    timed = _TIMED.fullmatch(line)
    if timed:
        try:
            statement = ast.literal_eval(timed[2])
            # A dash starts an option, and IPython fills in what has braces or a dollar sign.
            if not re.search(r"^-|[{$]", statement) and ast.parse(statement, _FILE_NAME).body:
                return f"{timed[1]}{statement}\n"
        except SyntaxError:
            pass
    return line


# Turns a cell into a module for a type checker, declaring the variables that already exist.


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
