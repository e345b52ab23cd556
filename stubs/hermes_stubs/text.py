"""Makes text from a server safe to show, and shortens it."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape control characters and lone surrogates, but keep line breaks."""
    lines = text.replace("\r\n", "\n").expandtabs(4).split("\n")
    return "\n".join(line if line.isprintable() else _escape(line) for line in lines)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3].rstrip() + "..."


def docstring(text: str, indent: str = "") -> str:
    """Return `text` as an indented docstring. Nothing in the text can end the literal early."""
    escaped = printable(text).replace("\\", "\\\\").replace('"', '\\"')
    lines = f'"""{escaped}"""'.split("\n")
    return "\n".join(f"{indent}{line}".rstrip() for line in lines)


def _escape(line: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table. Line breaks in its text are escaped, so none can fake a row."""
    rows = [[text if text.isprintable() else _escape(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
