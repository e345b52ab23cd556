"""The helper `search_files`, which finds files by name and lines by regular expression."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Literal

from hermes_kernel.errors import InvalidArguments
from hermes_kernel.toolkit.conventions import (
    Answer,
    PathName,
    expand,
    like_a_tool,
    require_at_least,
    require_one_of,
    require_text,
)
from hermes_kernel.toolkit.files import is_binary, numbered_lines


@like_a_tool
def search_files(
    pattern: str,
    target: Literal["content", "files"] = "content",
    path: PathName = ".",
    file_glob: str | None = None,
    limit: int = 50,
    offset: int = 0,
    output_mode: Literal["content", "files_only", "count"] = "content",
    context: int = 0,
    order: Literal["discovery", "modified"] = "discovery",
) -> Answer:
    """Find lines by regular expression, or with target="files" file names by glob.

    Returns {total_count, matches: [{path, line, content}]}; `files` takes the place of `matches`
    for target="files" or output_mode="files_only", and `counts` for output_mode="count".
    Hidden files and folders are skipped, unless `path` names one.
    """
    require_text(pattern=pattern, file_glob="" if file_glob is None else file_glob)
    require_one_of(("content", "files"), target=target)
    require_one_of(("content", "files_only", "count"), output_mode=output_mode)
    require_one_of(("discovery", "modified"), order=order)
    require_at_least(0, limit=limit, offset=offset, context=context)
    root = expand("path", path)
    page = slice(offset, offset + limit)
    os.stat(root)  # A wrong path is an error, not a search that found nothing.
    files = [name for name in _walk(root) if not file_glob or _fits(name, root, file_glob)]
    if target == "files":
        glob = pattern if re.search(r"[*?\[{]", pattern) else f"*{pattern}*"
        named = [name for name in files if _fits(name, root, glob)]
        if order == "modified":
            named.sort(key=os.path.getmtime, reverse=True)
        return {"total_count": len(named), "files": named[page]}
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InvalidArguments(
            f'pattern is not a regular expression ({error}). For a glob, pass target="files".'
        ) from None
    counts, matches = _search(files, expression, range(page.start, page.stop), context)
    if output_mode == "files_only":
        return {"total_count": len(counts), "files": list(counts)[page]}
    if output_mode == "count":
        return {"total_count": counts.total(), "counts": dict(list(counts.items())[page])}
    return {"total_count": counts.total(), "matches": matches}


def _search(
    files: list[str], expression: re.Pattern[str], page: range, context: int
) -> tuple[Counter[str], list[Answer]]:
    """Return the number of matching lines in each file, and the page's lines with their context."""
    counts: Counter[str] = Counter()
    rows: list[Answer] = []
    seen = 0
    for name in files:
        earlier: deque[tuple[int, str]] = deque(maxlen=context + 1)
        show_until = 0
        for number, line in _lines(name):
            earlier.append((number, line))
            if expression.search(line):
                if seen in page:
                    show_until = number + context
                counts[name] += 1
                seen += 1
            if number <= show_until:
                rows += [{"path": name, "line": n, "content": text} for n, text in earlier]
                earlier.clear()
    return counts, rows


def _lines(name: str) -> Iterator[tuple[int, str]]:
    with suppress(OSError), open(name, "rb") as file:
        if not is_binary(file):
            yield from numbered_lines(file)


def _walk(root: str) -> Iterator[str]:
    if os.path.isfile(root):
        yield root
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (os.path.join(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, paths)


def _fits(name: str, root: str, glob: str) -> bool:
    """Whether a file matches a glob.

    A glob with a slash is matched against the path below `root`, and any other against the name.
    """
    if braces := re.search(r"\{([^{}]*,[^{}]*)\}", glob):
        start, end = glob[: braces.start()], glob[braces.end() :]
        return any(_fits(name, root, start + choice + end) for choice in braces[1].split(","))
    if "/" not in glob:
        return fnmatchcase(os.path.basename(name), glob)
    below = os.path.relpath(name, root)
    return fnmatchcase(below, glob) or fnmatchcase(below, glob.replace("**/", ""))
