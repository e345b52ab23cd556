"""Renders a change to a file as the diff that a person sees before approving it."""

import difflib
import io
from collections.abc import Iterator
from itertools import takewhile

from hermes_host.tools.approvals.text import as_line

MAX_DIFF_LENGTH = 50_000
"""In characters.

A diff of this length fits in an MCP client's form with the rest of the request.
"""

_CONTEXT_LINES = 3
_MAX_LINE_LENGTH = 5000
# difflib takes more than linear time, so a longer stretch is shown as removed and added whole.
_MAX_COMPARED_PAIRS = 2000 * 2000


def diff_of(before: bytes | None, after: bytes) -> str:
    """Return a unified diff in which each of the file's lines has a mark and hides no character."""
    if before == after:
        return "The content stays the same."
    old, new = _lines(before or b""), _lines(after)
    if new is None:
        was = "a new file" if before is None else f"in place of {len(before):,} bytes"
        return f"{len(after):,} bytes that are not text, and so are not shown ({was})."
    shown = ["A new file."] if before is None else []
    if old is None:
        shown = [f"This replaces {len(before or b''):,} bytes that are not text."]
    lines, length = _unified(old or [], new), 0
    for line in lines:
        shown.append(_visible(line))
        length += len(shown[-1]) + 1
        if length > MAX_DIFF_LENGTH:
            left = 1 + sum(1 for _ in lines)
            shown[-1] = f"[The diff is cut here: {left:,} more lines are NOT shown.]"
            break
    return "\n".join(shown)


def _lines(data: bytes) -> list[str] | None:
    try:
        return io.StringIO(data.decode(), newline="\n").readlines()
    except UnicodeDecodeError:
        return None


def _unified(old: list[str], new: list[str]) -> Iterator[str]:
    """Yield a diff's lines. The file's lines keep their endings, and headings end in a newline."""
    same_start = _count_equal(old, new)
    same_end = _count_equal(old[same_start:][::-1], new[same_start:][::-1])
    start, end = (max(count - _CONTEXT_LINES, 0) for count in (same_start, same_end))
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(old) * len(new) <= _MAX_COMPARED_PAIRS:
        hunks = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES))
    else:
        hunks = [[("replace", 0, len(old), 0, len(new))]]
    for hunk in hunks:
        removed = _range(start + hunk[0][1], start + hunk[-1][2])
        yield f"@@ -{removed} +{_range(start + hunk[0][3], start + hunk[-1][4])} @@\n"
        for kind, old_from, old_to, new_from, new_to in hunk:
            mark = " " if kind == "equal" else "-"
            yield from (mark + line for line in old[old_from:old_to])
            if kind != "equal":
                yield from ("+" + line for line in new[new_from:new_to])


def _count_equal(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _visible(line: str) -> str:
    whole = line.removesuffix("\n")
    text = as_line(whole[:_MAX_LINE_LENGTH])
    if (left := len(whole) - _MAX_LINE_LENGTH) > 0:
        text += f"\n[That line is cut: {left:,} more characters are NOT shown.]"
    return text if line.endswith("\n") else f"{text}\n\\ No newline at end of file"
