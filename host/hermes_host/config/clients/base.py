"""Defines a client's `Dialect` and the `RawEntry` that it works on, with helpers for dialects."""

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
    """The ways in which one client's config differs from ours."""

    name: str
    claims: Callable[[str, Any, Path | None], bool]
    """Whether an entry is in this dialect, given its section's name, its data and its file."""
    timeout: Literal["seconds", "milliseconds", "either"] = "either"
    """The unit of an entry's `timeout`. With `either`, it is guessed from the number."""
    has_bare_variables: bool = False
    """Whether `$NAME` without braces is expanded."""
    translate: Callable[["RawEntry"], dict[Any, Any]] = lambda entry: dict(entry.data)
    """Returns the entry in keys that `connection_keys` and `restrictions` know. Raises Unusable."""
    apply_rules: Callable[[Document, "RawEntry"], None] = lambda _, __: None
    """Adds to an entry the restrictions that a file states outside that entry."""
    is_its_file: Callable[[Path], bool] = lambda _: False
    """Whether a file is the client's own, so that its rules apply to entries in other files too."""


@dataclass
class RawEntry:
    """A server's entry as a file gives it, with the restrictions found elsewhere for it."""

    name: str
    place: str
    """The entry's path of keys in the file, for messages."""
    data: Any
    dialect: Dialect
    disabled: bool = False
    excluded: list[str] = field(default_factory=list)
    """Patterns for the tools that the client refuses."""
    needs_approval: list[str] = field(default_factory=list)
    """Patterns for the tools that the client runs only with a person's approval."""
    with_exceptions: list[tuple[str, str, tuple[str, ...]]] = field(default_factory=list)
    """Each item is `deny` or `ask`, a pattern, and the patterns that a later rule allows."""

    def restrict(self, effect: str, patterns: list[str]) -> None:
        """Add patterns for tools that the client asks about (`ask`) or refuses (`deny`)."""
        (self.needs_approval if effect == "ask" else self.excluded).extend(patterns)

    def tools_in(self, pattern: str, *prefixes: str) -> list[str]:
        """Return globs for the tools of this server that a client's pattern matches.

        Each client puts the server's name before a tool's in its own way. `prefixes` gives those
        ways, with `{}` for the server's name.
        """
        spelt = {self.name, identifier(self.name), self.name.replace(" ", "_").replace(".", "_")}
        starts = sorted({prefix.format(name) for prefix in prefixes for name in spelt})
        return [rest for start in starts for rest in after(start, pattern)]


def after(prefix: str, pattern: str) -> list[str]:
    """Return globs for what may follow `prefix` in a name that `pattern` matches."""
    rests = [
        pattern[cut - 1 :] if pattern[cut - 1] == "*" else pattern[cut:]
        for cut in range(1, len(pattern) + 1)
        if fnmatchcase(prefix, pattern[:cut])
    ]
    return [rest for rest in rests if rest]


def names(value: Any) -> list[str]:
    """Return a value or a list of values as a list of names."""
    items = value if isinstance(value, list) else [value]
    return [str(item).strip() for item in items if isinstance(item, str | int)]


def has_any(data: Any, *keys: str) -> bool:
    """Whether `data` has one of the keys, in any spelling."""
    return isinstance(data, Mapping) and not {*map(shape, data)}.isdisjoint(map(shape, keys))


def renamed(data: Document, keys: Mapping[str, str | None]) -> dict[Any, Any]:
    """Return `data` with its keys renamed. A key whose new name is None is dropped."""
    by_shape = {shape(old): new for old, new in keys.items()}
    pairs = ((by_shape.get(shape(key), key), value) for key, value in data.items())
    return {key: value for key, value in pairs if key is not None}


def is_snake_case(section: str) -> bool:
    """Whether a section is spelt like our `mcp_servers`, and not like `mcpServers`."""
    return shape(section) == "mcpservers" and section.lower() != "mcpservers"
