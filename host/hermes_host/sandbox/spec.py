"""What a sandbox is asked to allow and to protect, and what it enforces of that."""

import json
import os
from collections.abc import Awaitable, Callable, Collection
from dataclasses import asdict, dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from hermes_host.errors import LaunchError
from hermes_host.sandbox.hiding import Hiding, Pattern
from hermes_host.sandbox.paths import inside, trace

Labelled = tuple[tuple[Path, str], ...]
"""Paths, each with the words that a warning uses for it."""


class Network(StrEnum):
    OFF = "off"
    OPEN = "open"
    LISTED = "listed"
    """Through the host's proxy, where a backend can leave no other way."""


@dataclass(frozen=True)
class SandboxSpec:
    # What the user has opened. A relative path starts at the workspace.
    workspace: Path
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    read_only: bool = False
    network: Network = Network.OFF
    memory: int | None = None
    backend: str = "auto"
    dir: str | None = None
    """The working folder."""
    workspace_is_writable: bool = True
    """`read_only` overrides this."""
    out: Path | None = None
    """The real path of `hermes_tools.OUT`, which cells can write once it exists."""
    hide: tuple[str, ...] = ()
    """The paths and globs of `sandbox.hide`."""
    env_files: tuple[Path, ...] = ()
    """The files whose variables cells get. They can be read, but not changed."""
    for_agent: bool = False
    """An agent's cells see no `.env`, and are refused if no backend works."""

    # What of the host's lies there, and must be kept from a cell.
    config_files: tuple[Path, ...] = ()
    hidden: Labelled = ()
    """One that is missing is made, as a folder, or it would appear later."""
    protected: Labelled = ()
    """These may be read, but not changed."""
    imported_from: Labelled = ()
    """Folders in which a new file would be run outside the sandbox, each with by whom."""
    has_secret_arguments: bool = False
    """Whether a server's command line holds a secret."""

    # What one process needs besides.
    private: tuple[Path, ...] = ()
    """The session's own folders."""
    sockets: Path | None = None
    """Holds the host's sockets for it."""
    shown: tuple[Path, ...] = ()
    """To read. The host's own files stay hidden inside these."""
    not_shown: tuple[Path, ...] = ()
    """Inside those, and hidden unless something else shows them."""
    lent: tuple[Path, ...] = ()
    """To read, among the host's own files."""
    tmp: Path | None = None
    """The folder to show as /tmp, where a backend can."""

    def to_json(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(asdict(self), default=os.fspath)))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        readers: dict[str, Any] = {"workspace": Path, "network": Network, "hide": tuple}
        readers["sockets"] = readers["tmp"] = readers["out"] = lambda path: path and Path(path)
        opened = ("read", "write", "env_files", "private", "shown", "lent")
        for name in (*opened, "config_files", "not_shown"):
            readers[name] = lambda paths: tuple(map(Path, paths))
        for name in ("hidden", "protected", "imported_from"):
            readers[name] = lambda pairs: tuple((Path(path), what) for path, what in pairs)
        return cls(**fields | {name: read(fields[name]) for name, read in readers.items()})

    def anchored(self, paths: tuple[Path, ...]) -> list[Path]:
        return [self.workspace / path.expanduser() for path in paths]

    def writable(self) -> list[Path]:
        """The real paths of the user's folders that cells may write in."""
        chosen = [self.workspace] if self.workspace_is_writable and not self.read_only else []
        folders = [trace(path).real for path in (*chosen, *self.anchored(self.write))]
        return folders if self.out is None or inside(self.out, folders) else [*folders, self.out]

    def ever_writable(self) -> list[Path]:
        """Where a cell may have left something, under this host or one with other settings."""
        return [trace(self.workspace).real, *self.writable()]

    def users_folders(self) -> list[Path]:
        """The real paths of the workspace, and of what `read` and `write` name."""
        named = (self.workspace, *self.anchored((*self.read, *self.write)))
        return [trace(path).real for path in named]

    def hiding(self) -> Hiding:
        workspace = trace(self.workspace).real
        named = self.anchored((*self.read, *self.write, *self.env_files))
        return Hiding(
            tuple(Pattern.parse(text, workspace) for text in self.hide),
            workspace if self.for_agent else None,
            frozenset(trace(path.parent).real / path.name for path in named),
            self.out,
        )

    def hides(self, real_path: Path) -> bool:
        """Whether it is a `.env` or fits `sandbox.hide`, even if there is no such file yet."""
        return self.hiding().hides(real_path)

    def allowed_folder(self, name: str, key: str) -> Path:
        """The real path of a folder to work in. Raises LaunchError, which names `key`."""
        real = trace(self.workspace / os.path.expanduser(name.replace("\0", "?"))).real
        # The same answer whether or not it exists: that is not for a cell's author to learn.
        if not inside(real, self.users_folders()):
            raise LaunchError(
                f"{key} must lie inside the workspace ({self.workspace}), or in a folder that "
                f"code_execution.sandbox.read or sandbox.write names. {name!r} does not."
            )
        if "\0" in name or not os.path.isdir(real):
            raise LaunchError(f"{key}: {name!r} is not a folder. Create it, or name another.")
        return real


APPROVER_VARIABLE = "HERMES_KERNEL_APPROVER_TOKEN"
"""No pattern passes it on, since a cell that had it could approve its own calls."""


def passed_on(patterns: Collection[str]) -> dict[str, str]:
    """Which of the host's variables a cell gets."""
    return {
        name: value
        for name, value in os.environ.items()
        if name != APPROVER_VARIABLE and any(fnmatchcase(name, pattern) for pattern in patterns)
    }


def _anywhere(_: Path) -> bool:
    return True


async def _nothing_has_changed() -> None:
    return None


@dataclass(frozen=True)
class Confinement:
    """What a sandbox enforces, and what it does not."""

    backend: str
    """What confines a kernel, or `none`."""
    gaps: tuple[str, ...] = ()
    """What a cell can do although it should not, each as the end of "A cell can ..."."""
    advice: tuple[str, ...] = ()
    network: bool = True
    memory: int | None = None
    can_read: Callable[[Path], bool] = _anywhere
    """Judged by the path's spelling, with no look at the disk. It may start at the workspace."""
    can_write: Callable[[Path], bool] = _anywhere
    unix_sockets: bool = True
    """Whether a cell can connect to Unix sockets outside its session."""
    kept_as: Callable[[Path], str | None] = lambda _: None
    """What a path is that is kept from cells although they may write around it."""
    has_proxy: bool = False
    """Whether it reaches the hosts that sandbox.network lists. `network` is then false."""
    has_own_tmp: bool = False
    fixed_folders: tuple[Path, ...] = ()
    """The folders that Landlock opens entry by entry, so that a cell cannot use a new one."""
    is_in_a_fixed_folder: Callable[[Path], bool] = lambda _: False
    hide: tuple[str, ...] = ()
    """The entries of `sandbox.hide` that it was made with."""
    changed_path: Callable[[], Awaitable[Path | None]] = _nothing_has_changed
    """A file that has changed so that a new sandbox is needed, if any."""

    @property
    def warnings(self) -> list[str]:
        opening = f"Under {self.backend}, a cell can still"
        opening = "There is no sandbox, so a cell can" if self.backend == "none" else opening
        gaps = f"{opening} {'; '.join(self.gaps)}."
        return [*([gaps] if self.gaps else []), *self.advice]
