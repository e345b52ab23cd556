"""What a sandbox is asked for (`SandboxSpec`), and what it really enforces (`Confinement`)."""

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
    """How much of the network a cell may reach."""

    OFF = "off"
    OPEN = "open"
    LISTED = "listed"
    """Only the listed hosts, through the host's proxy. The backend must close every other way."""


@dataclass(frozen=True)
class SandboxSpec:
    """What a sandbox must allow and what it must protect, whichever backend enforces it."""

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
    """Whether cells may write in the workspace. `read_only` overrides this."""
    out: Path | None = None
    """The real path of `hermes_tools.OUT`, which cells can write once it exists."""
    hide: tuple[str, ...] = ()
    """The paths and globs of `sandbox.hide`."""
    env_files: tuple[Path, ...] = ()
    """The files whose variables cells get. They can be read, but not changed."""
    for_agent: bool = False
    """Whether an agent writes the cells. They then see no `.env`, and need a working backend."""
    for_identity: bool = False
    """Whether the cells are those of one user among many, whom the backend must keep apart."""

    # The host's own files, which must be kept from a cell even inside those folders.
    config_files: tuple[Path, ...] = ()
    hidden: Labelled = ()
    """Folders that cells must not read. A missing one is created, so that it can be covered."""
    protected: Labelled = ()
    """Paths that cells may read, but not change."""
    imported_from: Labelled = ()
    """Folders in which a new file would be run outside the sandbox, each with what runs it."""
    has_secret_arguments: bool = False
    """Whether a server's command line holds a secret."""

    # What one particular process needs in addition.
    private: tuple[Path, ...] = ()
    """The session's own folders, which are writable."""
    sockets: Path | None = None
    """The folder of the host's sockets that the process connects to."""
    shown: tuple[Path, ...] = ()
    """More paths to read, such as an interpreter. The host's files stay hidden inside them."""
    not_shown: tuple[Path, ...] = ()
    """Paths inside `shown` that stay hidden, unless another rule makes them readable."""
    lent: tuple[Path, ...] = ()
    """Paths that are readable even though they lie among the host's hidden files."""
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
        """Return the paths with `~` expanded, and relative ones joined to the workspace."""
        return [self.workspace / path.expanduser() for path in paths]

    def writable(self) -> list[Path]:
        """Return the real paths of the user's folders that cells may write in."""
        chosen = [self.workspace] if self.workspace_is_writable and not self.read_only else []
        folders = [trace(path).real for path in (*chosen, *self.anchored(self.write))]
        return folders if self.out is None or inside(self.out, folders) else [*folders, self.out]

    def ever_writable(self) -> list[Path]:
        """Return where a cell may have left files, under this host or one with other settings."""
        return [trace(self.workspace).real, *self.writable()]

    def users_folders(self) -> list[Path]:
        """Return the real paths of the workspace, and of what `read` and `write` name."""
        named = (self.workspace, *self.anchored((*self.read, *self.write)))
        return [trace(path).real for path in named]

    def hiding(self) -> Hiding:
        """Return the rules that hide files from this sandbox."""
        workspace = trace(self.workspace).real
        named = self.anchored((*self.read, *self.write, *self.env_files))
        return Hiding(
            tuple(Pattern.parse(text, workspace) for text in self.hide),
            workspace if self.for_agent else None,
            frozenset(trace(path.parent).real / path.name for path in named),
            self.out,
        )

    def hides(self, real_path: Path) -> bool:
        """Whether a path is a hidden `.env` or matches `sandbox.hide`, even if it is missing."""
        return self.hiding().hides(real_path)

    def allowed_folder(self, name: str, key: str) -> Path:
        """Return the real path of a folder to work in. Raises LaunchError, which names `key`."""
        real = trace(self.workspace / os.path.expanduser(name.replace("\0", "?"))).real
        # This check comes first, so that the error does not reveal whether an outside folder
        # exists.
        if not inside(real, self.users_folders()):
            raise LaunchError(
                f"{key} must lie inside the workspace ({self.workspace}), or in a folder that "
                f"code_execution.sandbox.read or sandbox.write names. {name!r} does not."
            )
        if "\0" in name or not os.path.isdir(real):
            raise LaunchError(f"{key}: {name!r} is not a folder. Create it, or name another.")
        return real


APPROVER_VARIABLE = "HERMES_KERNEL_APPROVER_TOKEN"
"""This variable never reaches a cell, since a cell that had it could approve its own calls."""


def passed_on(patterns: Collection[str]) -> dict[str, str]:
    """Return the host's environment variables whose names match one of these globs."""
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
    """The name of the mechanism that confines the kernel, or `none`."""
    gaps: tuple[str, ...] = ()
    """What a cell can do although it should not. Each entry completes "A cell can ..."."""
    advice: tuple[str, ...] = ()
    """Other warnings about the sandbox, as full sentences."""
    network: bool = True
    memory: int | None = None
    can_read: Callable[[Path], bool] = _anywhere
    """Tests a path without reading the disk. A relative path starts at the working folder."""
    can_write: Callable[[Path], bool] = _anywhere
    unix_sockets: bool = True
    """Whether a cell can connect to Unix sockets outside its session."""
    kept_as: Callable[[Path], str | None] = lambda _: None
    """Describes a path that is protected or hidden, as in "the config". Gives None for others."""
    has_proxy: bool = False
    """Whether cells reach the hosts that sandbox.network lists. `network` is then false."""
    has_own_tmp: bool = False
    fixed_folders: tuple[Path, ...] = ()
    """The folders that Landlock opens entry by entry, so that a cell cannot use a new one."""
    is_in_a_fixed_folder: Callable[[Path], bool] = lambda _: False
    hide: tuple[str, ...] = ()
    """The entries of `sandbox.hide` that the sandbox was made with."""
    changed_path: Callable[[], Awaitable[Path | None]] = _nothing_has_changed
    """Returns a file whose change calls for a new sandbox, or None."""

    @property
    def warnings(self) -> list[str]:
        """The gaps as one sentence, followed by the advice."""
        opening = f"Under {self.backend}, a cell can still"
        opening = "There is no sandbox, so a cell can" if self.backend == "none" else opening
        gaps = f"{opening} {'; '.join(self.gaps)}."
        return [*([gaps] if self.gaps else []), *self.advice]
