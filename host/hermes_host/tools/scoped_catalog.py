"""The tools as one session has them: the host's, and its own functions and servers."""

from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hermes_host.config.models import Config, ServerConfig
from hermes_host.config.scope import SessionScope
from hermes_host.config.scoped_source import ScopedSource
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.inventory import Inventory
from hermes_host.tools.observations import Observations
from hermes_host.tools.servers.throttle import Throttle
from hermes_host.tools.tool import Tool


class ScopedCatalog(Catalog):
    """It uses its parent's connections. Nothing of its own reaches the parent."""

    source: ScopedSource

    def __init__(self, parent: Catalog, scope: SessionScope) -> None:
        """Raises ConfigError."""
        super().__init__(ScopedSource(parent.source, scope), parent.reaper, parent.confine)
        inherited: Any = parent.servers
        self.servers = ChainMap(self._own_servers, inherited)
        self.connect, self.wrap_function = parent.connect, parent.wrap_function
        self.likeness = parent.likeness
        self.has_private_results = False
        """Set if its calls may give what no other session's would, whatever its scope."""
        self._parent = parent
        self._parents_inventory: Inventory | None = None

    @property
    def own_functions(self) -> Mapping[str, Tool]:
        return self._functions

    @property
    def functions(self) -> Mapping[str, Tool]:
        return {**self._parent.functions, **self._functions}

    @property
    def observations(self) -> Observations:
        is_shared = self._adds_nothing() and not self.has_private_results
        return self._parent.observations if is_shared else self._observations

    def throttle(self, server: str) -> Throttle:
        is_hosts = server in self._parent.source.last_valid.mcp_servers
        return self._parent.throttle(server) if is_hosts else super().throttle(server)

    def inventory(self) -> Inventory:
        parents = self._parent.inventory()
        if self._adds_nothing():
            return parents
        if parents is not self._parents_inventory:
            self._parents_inventory = parents
            self._changed()
        return super().inventory()

    def _adds_nothing(self) -> bool:
        return not self._functions and self.source.last_valid is self._parent.source.last_valid

    def _current(self) -> Config:
        return self.source.view_of(self._parent.config())

    def _to_run(self, config: Config) -> tuple[Mapping[str, ServerConfig], Path]:
        own = {name: config.mcp_servers[name] for name in self.source.scope.servers}
        return own, config.own_folder
