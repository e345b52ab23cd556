"""Finds the config's files, watches them, and gives the config that is in force.

The files are checked whenever the config is asked for. While they are invalid, `current` raises, so
nothing runs under a config that the user has tried to change.

A file that cells can write is distrusted: an edit to it may narrow access, but never widen it.
`narrowing` explains how.
"""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import platformdirs

from hermes_host.config.following.files import Files, Seen
from hermes_host.config.following.merging import Following, with_followed
from hermes_host.config.following.switches import record_path
from hermes_host.config.following.view import ClientView
from hermes_host.config.loading import ForNotebook, Loader
from hermes_host.config.models import Config
from hermes_host.config.narrowing import narrowed
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.errors import ConfigError

ConfigLike = str | os.PathLike[str] | Mapping[str, Any] | Config | ForNotebook | None
InReach = Callable[[Config, list[Path]], list[Path]]

# Timestamps are coarse, so two edits that are this close together may have the same one.
_TIMESTAMP_GRAIN_NS = 2_000_000_000


class _State(NamedTuple):
    """What one path held at one time."""

    content: bytes | str | None
    """As in `WatchedFile`. None if only a followed client's reader looked at the path."""
    followed: Seen


_Contents = dict[Path, _State]
_MISSING = os.strerror(errno.ENOENT)


def find_config() -> Path | None:
    """Return the file to use when none is named.

    The working folder is never searched, because a config names commands that the host will run.
    """
    if named := os.environ.get("HERMES_KERNEL_CONFIG"):
        return Path(named)
    default = default_config_path()
    return default if default.exists() else None


def default_config_path() -> Path:
    """Return the path in `~/.config`, on macOS too, unless the system's own place has a config."""
    base = os.environ.get("XDG_CONFIG_HOME", "")
    usual = Path(
        base if os.path.isabs(base) else Path.home() / ".config", "hermes-kernel/config.yaml"
    )
    native = platformdirs.user_config_path("hermes-kernel") / "config.yaml"
    return native if native.exists() else usual


class WatchedFile:
    """A file's content, with a cheap test of whether it has changed since it was read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: tuple[int, ...] | None = None
        self.content = self._read()

    def changed(self) -> bool:
        # Most configs have no `.env` beside them, and this finds that out without an exception.
        if self.content == _MISSING and not os.access(self.path, os.F_OK):
            return False
        if self._stamp is not None and self._stamp == self._current_stamp():
            return False
        return self._read() != self.content

    def _read(self) -> bytes | str:
        """Return the file's bytes, or a string that says why it cannot be read."""
        stamp = self._current_stamp()
        settled = stamp is not None and time.time_ns() - stamp[0] > _TIMESTAMP_GRAIN_NS
        self._stamp = stamp if settled else None
        try:
            if stat.S_ISFIFO(os.stat(self.path).st_mode):
                return "it is a pipe, which cannot be read again"
            return self.path.read_bytes()
        except OSError as error:
            self._stamp = None
            return error.strerror or str(error)
        except ValueError:
            return "its path is not valid"

    def _current_stamp(self) -> tuple[int, ...] | None:
        try:
            status = os.stat(self.path)
        except (OSError, ValueError):
            return None
        return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


class ConfigView(Protocol):
    """The host's `ConfigSource`, or a session's view of it."""

    redactor: Redactor
    path: Path | None

    @property
    def files(self) -> list[Path]: ...

    @property
    def watched(self) -> list[Path]: ...

    @property
    def last_valid(self) -> Config: ...

    def current(self) -> Config: ...

    def distrust(self, files: Iterable[Path]) -> None: ...


class ConfigSource:
    """Gives the config in force. It returns the same `Config` object until something changes."""

    def __init__(
        self,
        config: ConfigLike,
        *,
        read_only: bool = False,
        for_a_person: bool = False,
        in_reach: InReach | None = None,
        following: Following | None = None,
    ) -> None:
        """Load the config. Raises ConfigError.

        `in_reach` picks out the files that cells can write, which are then distrusted. Without
        `following`, the config's `follow` has no effect.
        """
        self.redactor = Redactor()
        """It knows the secrets of the host's environment, and of every config so far."""
        self.redactor.learn_variables(os.environ)
        self._in_reach = in_reach
        self._versions: list[_Contents] = [{}]
        """Each valid state that the distrusted files have been in, the oldest first."""
        self.path: Path | None = None
        self._given: Mapping[str, Any] | Config = {}
        self._read_only = read_only
        self._for_a_person = for_a_person
        self._started_in = Path.cwd()
        self._watched: dict[Path, WatchedFile] = {}
        self._had_content: set[Path] = set()
        self._following = following
        self._followed_files = Files()
        self._followed_secret_files: list[Path] = []
        self.clients: Mapping[str, ClientView] = {}
        """What each followed client has in this project, as of the last valid load."""
        self._problem: str | None = None
        self._notebook_flags: Mapping[str, Any] | None = None
        if isinstance(config, ForNotebook):
            self._notebook_flags, config = config.flags, config.config
        if isinstance(config, str | os.PathLike):
            self.path = Path(config).expanduser().absolute()
        elif config is not None:
            self._given = config
        self._as_written = self._load()
        self.last_valid = self._adopt(self._as_written)
        self._distrust_files_in_reach()

    @property
    def files(self) -> list[Path]:
        """Return the paths to hide from cells. Some may not exist.

        They are all that the last load read or tried to read, but of a followed client's files only
        those with secrets. After a load that failed, those of the last valid load are included too.
        """
        return list(dict.fromkeys([*self._watched, *self._followed_secret_files]))

    @property
    def watched(self) -> list[Path]:
        """Return every path at which a change could alter the config."""
        return list(dict.fromkeys([*self._watched, *self._followed_files.paths]))

    def current(self) -> Config:
        """Reload the config if a file has changed. Raises ConfigError while it is invalid."""
        if self._followed_files.changed() or any(map(WatchedFile.changed, self._watched.values())):
            self._problem = "The config could not be loaded."
            try:
                self._reload()
                self._problem = None
            except ConfigError as error:
                self._problem = str(error)
        if self._problem is not None:
            raise ConfigError(self._problem)
        return self.last_valid

    def _reload(self) -> None:
        config = self._load()
        versions = self._versions
        if self.path in versions[0]:
            # The main file is distrusted, so the whole edit can only narrow.
            if config == self._as_written:
                in_force = self.last_valid
            else:
                in_force = narrowed(self.last_valid, self._adopt(config))
        else:
            # Trusted files count as they are now. The config is read once with each state that the
            # distrusted files have been in, and a call must pass all of those readings.
            readings = [self._load(version) for version in versions] if versions[0] else [config]
            if config not in readings:
                versions = [*versions, self._contents(versions[0])]
                readings.append(config)
            in_force = reduce(narrowed, map(self._adopt, readings))
        if in_force != self.last_valid:  # Some clients rewrite their file all the time.
            self.last_valid = in_force
        self._as_written = config
        self._versions = versions
        self._distrust_files_in_reach()

    def distrust(self, files: Iterable[Path]) -> None:
        """Record that cells can write these files, so that an edit to one can only narrow."""
        found = self._contents(files)
        self._versions = [found | version for version in self._versions]

    def _distrust_files_in_reach(self) -> None:
        if self._in_reach is not None:
            self.distrust(self._in_reach(self.last_valid, self.watched))

    def _contents(self, paths: Iterable[Path]) -> _Contents:
        contents = {}
        for path in paths:
            seen = self._followed_files.seen_at(path)
            own = self._watched.get(path) or (None if seen else WatchedFile(path))
            contents[path] = _State(own.content if own else None, seen)
        return contents

    def _load(self, earlier: _Contents | None = None) -> Config:
        """Load the config. The files in `earlier` are read with the content that it gives."""
        config = self._load_our_files(earlier)
        if earlier is not None:
            seen = {path: state.followed for path, state in earlier.items()}
            return self._with_followed(config, self._followed_files.as_before(seen))[0]
        files = self._followed_files = Files(self._followed_files)
        try:
            config, self.clients = self._with_followed(config, files)
        except BaseException:
            files.keep_previous()
            raise
        if self.clients:
            for view in self.clients.values():
                servers = {name: server.config for name, server in view.servers.items()}
                self.redactor.learn_config(config.model_copy(update={"mcp_servers": servers}))
            with_secrets = files.holding_secrets(self.redactor.text)
            self._followed_secret_files = [self._record, *with_secrets]
        return config

    def _with_followed(self, config: Config, files: Files) -> tuple[Config, dict[str, ClientView]]:
        if self._following is None or not config.follow:
            return config, {}
        return with_followed(config, self._following, files, self._record)

    @property
    def _record(self) -> Path:
        """The file in which `setup` records our switches."""
        return record_path(self.path or default_config_path())

    def _load_our_files(self, earlier: _Contents | None) -> Config:
        given = self.path or self._given
        if isinstance(given, Config):
            return given
        watched = {} if earlier is None else self._watched

        def read(path: Path) -> bytes:
            if path not in watched:
                watched[path] = WatchedFile(path)
            state = (earlier or {}).get(path)
            content = (
                state.content if state and state.content is not None else watched[path].content
            )
            if isinstance(content, str):
                raise OSError(content)
            return content

        had_content = self._had_content if earlier is None else set()
        loader = Loader(read, self._started_in, had_content, self._notebook_flags)
        try:
            return loader.load(given)
        except BaseException:
            # A load that stops early must not make a sandbox forget the files that hold secrets.
            watched |= {path: WatchedFile(path) for path in self._watched.keys() - watched.keys()}
            raise
        finally:
            self._watched = watched

    def _adopt(self, config: Config) -> Config:
        """Learn the config's secrets, and apply the options that this source was made with."""
        self.redactor.learn_config(config)
        if self._for_a_person:
            config = config.model_copy(update={"is_for_a_person": True})
        if not self._read_only:
            return config
        settings = config.code_execution.model_copy(update={"read_only": True})
        return config.model_copy(update={"code_execution": settings})
