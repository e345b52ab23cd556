"""What the parsers of the config's formats have in common."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Repeated:
    """Stands for the value of a key that is given twice, where a parser would keep the last."""


class Unquoted(str):
    """Text that had no quotes, and that the format would have read as a number or a boolean."""


def line_and_column(before: str) -> str:
    """Describe the place in a file that comes right after the text `before`."""
    lines = before.split("\n")
    return f"(line {len(lines)}, column {len(lines[-1]) + 1})"


def exact(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap `convert` so that it returns `Unquoted` text whenever converting would lose something.

    `1.10`, `007` and `no` may be meant as text. Where a number or a boolean is wanted, the
    config's models make one from the text.
    """

    def read(text: str) -> Any:
        try:
            value = convert(text)
        except ValueError:
            return Unquoted(text)
        return value if json.dumps(value) == text else Unquoted(text)

    return read


def keyed(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Make a dict in which a key that is given two different values has the value `Repeated`."""
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        mapping[key] = Repeated() if key in mapping and mapping[key] != value else value
    return mapping
