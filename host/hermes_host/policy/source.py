"""Where the config comes from, and what it says at this moment."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from hermes_host.errors import ConfigError
from hermes_host.policy.config import Config
from hermes_host.policy.documents import parse_document
from hermes_host.policy.loading import build_config

ConfigLike = str | os.PathLike[str] | Mapping[str, Any] | Config | None

# Timestamps are coarse: two edits this close together may share one.
_TIMESTAMP_GRAIN_NS = 2_000_000_000


def find_config() -> Path | None:
    """The file to use when none is named. Never one in the working folder: it names commands."""
    if named := os.environ.get("HERMES_KERNEL_CONFIG"):
        return Path(named)
    default = platformdirs.user_config_path("hermes-kernel") / "config.yaml"
    return default if default.exists() else None


class WatchedFile:
    """A file's bytes, and a cheap test of whether they are still its bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: tuple[int, ...] | None = None
        self.content = self._read()

    def changed(self) -> bool:
        if self._stamp is not None and self._stamp == self._current_stamp():
            return False
        return self._read() != self.content

    def _read(self) -> bytes | str:
        """The bytes, or why there are none."""
        stamp = self._current_stamp()
        settled = stamp is not None and time.time_ns() - stamp[0] > _TIMESTAMP_GRAIN_NS
        self._stamp = stamp if settled else None
        try:
            return self.path.read_bytes()
        except OSError as error:
            self._stamp = None
            return error.strerror or str(error)

    def _current_stamp(self) -> tuple[int, ...] | None:
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


class ConfigSource:
    """Gives the config in force. The same `Config` object comes back until something changes."""

    def __init__(self, config: ConfigLike, *, read_only: bool = False) -> None:
        self.path: Path | None = None
        self._read_only = read_only
        self._files: list[WatchedFile] = []
        self._problem: str | None = None
        self._had_content = False
        if isinstance(config, str | os.PathLike):
            self.path = Path(config).expanduser().absolute()
            config = self._load(self.path)
        elif not isinstance(config, Config):
            config = build_config(config or {}, Path.cwd(), "The config")
        self.last_valid = self._with_overrides(config)

    def current(self) -> Config:
        """Raises ConfigError for as long as what is on disk is not valid."""
        if self.path is not None and any(file.changed() for file in self._files):
            self._problem = "The config could not be loaded."
            try:
                self.last_valid, self._problem = self._with_overrides(self._load(self.path)), None
            except ConfigError as error:
                self._problem = str(error)
        if self._problem is not None:
            raise ConfigError(self._problem)
        return self.last_valid

    def _load(self, path: Path) -> Config:
        self._files = [file := WatchedFile(path)]
        if isinstance(file.content, str):
            raise ConfigError(f"The config {path} cannot be read: {file.content}.")
        document = parse_document(file.content, path)
        # An editor that saves in place empties the file first, and defaults may allow more.
        if self._had_content and not document:
            raise ConfigError(f"The config {path} has become empty.")
        self._had_content = bool(document)
        return build_config(document, path.parent, str(path))

    def _with_overrides(self, config: Config) -> Config:
        if not self._read_only:
            return config
        settings = config.code_execution.model_copy(update={"read_only": True})
        return config.model_copy(update={"code_execution": settings})
