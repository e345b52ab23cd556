"""What a kernel reports about its variables.

The report is used only to diagnose that kernel's own cells, so a cell gains nothing by falsifying
it.
"""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self, cast

from hermes_stubs.check.scope import Meaning, ToolRef

_MAX_NAMES = 20_000
_MAX_NAME_LENGTH = 200
_KINDS = ("module", "tools", "call", "plain", "other", "own")


@dataclass(frozen=True)
class Namespace:
    """The names that are defined in a kernel, and the kind of value that each has."""

    names: Mapping[str, Meaning] = field(default_factory=dict)
    altered: bool = False
    """Whether a cell has changed the syntax, or patched `hermes_tools`."""
    python: str = sys.version
    """The kernel's version, such as `3.11.7`."""

    @property
    def has_our_syntax(self) -> bool:
        return self.python.split(".")[:2] == sys.version.split(".")[:2]

    def emptied(self) -> Self:
        return type(self)(python=self.python)

    def with_names(self, names: Iterable[str]) -> Self:
        return replace(self, names={**self.names, **dict.fromkeys(names, "other")})

    def updated(self, inspection: object) -> Self:
        """Apply a kernel's report. A kernel sends none when nothing has changed."""
        if not isinstance(inspection, dict):
            return self
        names = inspection.get("names")
        if not isinstance(names, dict):
            return self
        meanings = {
            name: _meaning(kind)
            for name, kind in islice(names.items(), _MAX_NAMES)
            if name.isidentifier() and len(name) <= _MAX_NAME_LENGTH
        }
        return type(self)(meanings, bool(inspection.get("altered")), self.python)


def _meaning(kind: object) -> Meaning:
    match kind:
        case [str(server), str(tool)]:
            return ToolRef(tool, server, exact=True)
    return cast(Meaning, kind) if kind in _KINDS else "own"
