"""A test's config: a file or a dict, with the changes of markers and of the test laid over it."""

import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hermes_host.config.loading import Loader
from hermes_host.config.models import CodeExecution, Config
from hermes_host.config.source import ConfigSource
from hermes_host.errors import ConfigError
from hermes_host.frontends.pytest_plugin.project import Project
from hermes_stubs.names import nearest

_CANNOT_CONNECT = re.compile(r"needs either a command or a url|the variable \S+ is not set")


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply changes to a dict. Dicts are merged, None removes a key, and other values replace."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            old = result.get(key)
            result[key] = merged(old if isinstance(old, Mapping) else {}, value)
        else:
            result[key] = value
    return result


def as_document(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords of the marker or of `configure` in the shape of a config file."""
    top = ("mcp_servers", "mcp_config")
    known = [*top, *CodeExecution.model_fields]
    for key in options:
        if key not in known:
            close = nearest(key, known)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise ConfigError(f"{key!r} is neither mcp_servers nor a key of code_execution.{hint}")
    document = {key: value for key, value in options.items() if key in top}
    return document | {"code_execution": {k: v for k, v in options.items() if k not in top}}


class _Loader(Loader):
    changes: tuple[Mapping[str, Any], ...] = ()

    def _load(self, document: Mapping[str, Any], path: Path | None) -> Config:
        for change in self.changes:
            document = merged(document, change)
        return super()._load(document, path)


class Settings(ConfigSource):
    """A test's config, which any thread may change. A change applies from the next call."""

    def __init__(
        self,
        base: Path | Mapping[str, Any],
        changes: list[Mapping[str, Any]],
        root: Path,
        is_simulated: Callable[[str], bool],
        project: Project,
    ) -> None:
        self._base = base
        self._changes = tuple(changes)
        self._root = root
        self._project = project
        self._is_simulated = is_simulated
        self._lock = threading.Lock()
        self._flags: dict[str, Any] | None = None
        self._paths: set[Path] = set()
        self.latest = self._build(self._changes)
        self._adopted = self.latest
        super().__init__(self.latest, for_a_person=True)

    @property
    def files(self) -> list[Path]:
        return sorted(self._paths)

    def change(self, document: Mapping[str, Any]) -> None:
        """Apply a change. Raises ConfigError if the result is invalid, and then changes nothing."""
        with self._lock:
            changes = (*self._changes, document)
            self.latest = self._build(changes)
            self._changes = changes

    def read_as_for_a_notebook(self) -> None:
        """Use a notebook's defaults from now on, except for the state folder and the timeout.

        The timeout stays because nobody is there to interrupt a cell.
        """
        outer = self.latest.code_execution
        timeout = None if outer.notebook.get("timeout") else outer.timeout
        self._flags = {"state_dir": outer.state_dir, "timeout": timeout}
        self.change({})

    def current(self) -> Config:
        latest = self.latest
        if latest is not self._adopted:
            self.last_valid = self._adopt(latest)
            self._adopted = latest
        return self.last_valid

    def _build(self, changes: tuple[Mapping[str, Any], ...]) -> Config:
        def read(path: Path) -> bytes:
            self._paths = self._paths | {path}
            return path.read_bytes()

        loader = _Loader(read, self._root, set(), self._flags)
        loader.changes = changes
        config = self._project.added_to(loader.load(self._base))
        # Fakes and recordings need neither a command nor the credentials that it is given.
        servers = {
            name: entry.model_copy(update={"problem": None, "command": None, "url": None})
            for name, entry in config.mcp_servers.items()
            if self._is_simulated(name) and _CANNOT_CONNECT.search(entry.problem or "")
        }
        return config.model_copy(update={"mcp_servers": config.mcp_servers | servers})
