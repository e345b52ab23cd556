"""Describes how a client was started, which decides the files that it reads."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Start:
    """The folder, the variables and the command line with which a client was started."""

    folder: Path
    """An absolute path with its links resolved."""
    variables: Mapping[str, str] = field(repr=False)
    """The host's own variables. A client may have added some, or passed on only a few."""
    command_line: tuple[str, ...] = field(default=(), repr=False)
    """Empty if no client started the host, or if the system does not show it."""

    @classmethod
    def here(cls, command_line: tuple[str, ...] = ()) -> "Start":
        """Return the start of this process."""
        return cls(Path.cwd().resolve(), dict(os.environ), command_line)

    @property
    def home(self) -> Path:
        return Path(self.variables.get("HOME") or Path.home())
