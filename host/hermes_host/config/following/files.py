"""Gives readers the files of a client, and tells later whether anything they saw has changed.

A reader must look at the disk only through `Files`. Whatever it asks for is watched, also a file
that does not exist, so that an edit or a new file holds for the next call.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hermes_host.config.formats.documents import decode, parse_document
from hermes_host.errors import ConfigError

Document = Mapping[str, Any]


class Files:
    """The files of one reading. Documents are shared between readings, so never change one."""

    def __init__(self) -> None:
        self.secrets: set[str] = set()
        """The credentials that the readers came across."""

    def content(self, path: Path) -> bytes | None:
        """Return a file's bytes, or None if there is no such file. Raises ConfigError."""
        try:
            return path.read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        except OSError as error:
            raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None

    def read(self, path: Path) -> bytes:
        """Return a file's bytes, as `Variables` wants them. Raises OSError if it is missing."""
        content = self.content(path)
        if content is None:
            raise OSError("there is no such file")
        return content

    def text(self, path: Path) -> str:
        """Return a file's text, which is empty if there is no such file. Raises ConfigError."""
        try:
            return decode(self.content(path) or b"")
        except ValueError as error:
            raise ConfigError(f"{path} cannot be parsed: {error}.") from None

    def document(self, path: Path) -> Document:
        """Parse TOML, YAML or JSON with comments. A missing file is empty. Raises ConfigError."""
        return parse_document(self.content(path) or b"", path)

    def exists(self, path: Path) -> bool:
        """Whether there is a file or a folder at the path."""
        return os.path.exists(path)

    def listing(self, folder: Path, pattern: str) -> list[Path]:
        """Return the sorted paths below a folder that match a glob, such as `*.toml`."""
        return sorted(folder.glob(pattern))

    def repository_root(self, folder: Path) -> Path | None:
        """Return the nearest folder, at or above this one, that has a `.git`."""
        return next((f for f in (folder, *folder.parents) if self.exists(f / ".git")), None)

    def main_repository(self, root: Path) -> Path:
        """Return the root of the repository of which `root` is a worktree, or else `root`.

        The repository must name the worktree too. Otherwise any folder could claim its trust.
        """
        link = self.text(root / ".git").strip()
        if not link.startswith("gitdir:"):
            return root
        own = (root / link.removeprefix("gitdir:").strip()).resolve()
        if own.parts[-3:-1] != (".git", "worktrees"):
            return root
        named = (own / self.text(own / "gitdir").strip()).resolve()
        return own.parents[2] if named == root / ".git" else root
