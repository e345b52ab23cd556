"""What a dialect may say, and what several of them share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from hermes_host.config.keys import shape
from hermes_stubs.names import identifier

Document = Mapping[Any, Any]


@dataclass(frozen=True)
class Dialect:
    name: str
    claims: Callable[[str, Any, Path | None], bool]
    """Whether an entry is its own, by the section, the entry and the file."""
    timeout: Literal["seconds", "milliseconds", "either"] = "either"
    has_bare_variables: bool = False
    """Whether `$NAME` counts."""
    translate: Callable[["RawEntry"], dict[Any, Any]] = lambda entry: dict(entry.data)
    """The entry with keys that `connection_keys` and `restrictions` know. Raises Unusable."""
    withhold: Callable[[Document, "RawEntry"], None] = lambda _, __: None
    """Adds to an entry what a file withholds outside it."""
    is_its_file: Callable[[Path], bool] = lambda _: False
    """Whether that file's rules also hold for the client's servers in other files."""


@dataclass
class RawEntry:
    name: str
    place: str
    """Its keys in the file, for messages."""
    data: Any
    dialect: Dialect
    disabled: bool = False
    excluded: list[str] = field(default_factory=list)
    """Patterns for the tools that the file withholds outside the entry."""
    confirmed: list[str] = field(default_factory=list)
    """The same, for the tools that the client runs only once a person has agreed."""
    with_exceptions: list[tuple[str, str, tuple[str, ...]]] = field(default_factory=list)
    """`deny` or `ask`, a pattern, and the patterns that a later rule allows."""

    def restrict(self, effect: str, patterns: list[str]) -> None:
        (self.confirmed if effect == "ask" else self.excluded).extend(patterns)

    def tools_in(self, pattern: str, *prefixes: str) -> list[str]:
        """Globs for its tools. Each client puts a server's name before a tool's in its own way."""
        spelt = {self.name, identifier(self.name), self.name.replace(" ", "_").replace(".", "_")}
        starts = sorted({prefix.format(name) for prefix in prefixes for name in spelt})
        return [rest for start in starts for rest in after(start, pattern)]


def after(prefix: str, pattern: str) -> list[str]:
    """Globs for what may follow `prefix` in a name that `pattern` matches."""
    rests = [
        pattern[cut - 1 :] if pattern[cut - 1] == "*" else pattern[cut:]
        for cut in range(1, len(pattern) + 1)
        if fnmatchcase(prefix, pattern[:cut])
    ]
    return [rest for rest in rests if rest]


def names(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [str(item).strip() for item in items if isinstance(item, str | int)]


def has_any(data: Any, *keys: str) -> bool:
    return isinstance(data, Mapping) and not {*map(shape, data)}.isdisjoint(map(shape, keys))


def renamed(data: Document, keys: Mapping[str, str | None]) -> dict[Any, Any]:
    """A key that becomes None is dropped."""
    by_shape = {shape(old): new for old, new in keys.items()}
    pairs = ((by_shape.get(shape(key), key), value) for key, value in data.items())
    return {key: value for key, value in pairs if key is not None}


def is_snake_case(section: str) -> bool:
    return shape(section) == "mcpservers" and section.lower() != "mcpservers"
