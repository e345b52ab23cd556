"""Draws a layout as lines of plain text, for a terminal, a notebook or an MCP client.

Our own lines start at the margin. A line with a cell's values is indented, and each line of a
longer text also has a bar in front, so that no value can pass for one of our lines.
"""

from collections.abc import Iterator, Sequence

from hermes_host.tools.approvals.layout import Field, Layout, Row

_MAX_COLUMNS = 12
_MAX_PADDED_LENGTH = 60
_MAX_RECALLED_ROWS = 5
_MAX_RECALLED_LENGTH = 160
_CONTINUED = "      \u21b3 "


def lines_of(layout: Layout) -> Iterator[str]:
    """Yield lines that show every value of the layout, apart from its diff."""
    if layout.count > 1 and (layout.shared or not layout.rows):
        yield "Every call has:" if layout.shared else "None of them has any arguments."
    yield from _fields(layout.shared, "  ")
    if unusual := [row for row in layout.rows if row.unusual]:
        yield "These differ from the rest, where marked with !:"
        yield from _blocks(unusual)
    if layout.usual:
        yield "Every call also has these, unless it shows another value above:"
        yield from _fields(layout.usual, "  ")
    if others := [row for row in layout.rows if not row.unusual]:
        yield "The rest:" if unusual else "They differ in these:"
        yield from _table(others) or _blocks(others)


def reminder_of(layout: Layout) -> Iterator[str]:
    """Yield a few lines on the calls that stand out, for the end of a text too long to see."""
    if unusual := [row for row in layout.rows if row.unusual]:
        count = sum(row.count for row in unusual)
        yield f"As shown in full above, {count:,} of them differ{'s' * (count == 1)} from the rest:"
    for row in unusual[:_MAX_RECALLED_ROWS]:
        names = set(row.unusual)
        values = (
            f"{each.name}: {'(text)' if each.kind == 'text' else each.value}"
            for each in row.fields
            if each.name in names
        )
        line = f"  {_calls(row)}: {', '.join(values)}"
        yield line if len(line) <= _MAX_RECALLED_LENGTH else f"{line[:_MAX_RECALLED_LENGTH]}..."
    if len(unusual) > _MAX_RECALLED_ROWS:
        yield f"  and {sum(row.count for row in unusual[_MAX_RECALLED_ROWS:]):,} more"


def folded(text: str, columns: int) -> str:
    """Break the lines that a terminal of this width would wrap, and mark each continuation.

    If the terminal wrapped them, a value of the right length could put its own text at the margin.
    """
    if columns <= 2 * len(_CONTINUED):  # A terminal that does not know its width reports 0.
        return text
    shown, used = [], 0
    for character in text.expandtabs():
        # Taking any character but ASCII to be wide at worst breaks a line early.
        width = 1 if character.isascii() else 2
        if character == "\n":
            used = 0
        elif used + width > columns:
            shown.append(f"\n{_CONTINUED}")
            used = len(_CONTINUED) + 1 + width
        else:
            used += width
        shown.append(character)
    return "".join(shown)


def _fields(fields: Sequence[Field], indent: str, unusual: Sequence[str] = ()) -> Iterator[str]:
    marked = set(unusual)
    for each in fields:
        start = f"{indent[:-2]}! " if each.name in marked else indent
        if each.kind == "text":
            yield f"{start}{each.name}:"
            yield from (f"{indent}  | {line}" for line in each.value.split("\n"))
        else:
            yield f"{start}{each.name}: {each.value}"


def _calls(row: Row) -> str:
    return f"Call {row.calls}" if row.count == 1 else f"{row.count:,} calls ({row.calls})"


def _blocks(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        yield f"  {_calls(row)}:{'' if row.fields else ' nothing else'}"
        yield from _fields(row.fields, "    ", row.unusual)


def _table(rows: Sequence[Row]) -> list[str]:
    """Return the rows as a table, or nothing if their values do not suit one."""
    names = list(dict.fromkeys(each.name for row in rows for each in row.fields))
    has_text = any(each.kind == "text" for row in rows for each in row.fields)
    if has_text or not 0 < len(names) <= _MAX_COLUMNS:
        return []
    table = [["#", *names]]
    for row in rows:
        values = {each.name: each.value for each in row.fields}
        table.append([row.calls, *(values.get(name, "-") for name in names)])
    # The last column is not padded, so it may be of any width.
    widths = [max(map(len, column)) for column in zip(*table, strict=True)][:-1]
    if max(widths) > _MAX_PADDED_LENGTH:
        return []
    return ["  " + "  ".join(map(str.ljust, texts, [*widths, 0])) for texts in table]
