"""The host's config as one session has it."""

import glob
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from hermes_host.config.clients import entries
from hermes_host.config.models import CodeExecution, Config, ServerConfig
from hermes_host.config.narrowing import narrowed_settings
from hermes_host.config.scope import SessionScope
from hermes_host.config.source import ConfigView
from hermes_host.errors import ConfigError


class ScopedSource:
    """As with its parent, the same `Config` object comes back until something changes."""

    def __init__(self, parent: ConfigView, scope: SessionScope) -> None:
        """Raises ConfigError."""
        self.path = parent.path
        self.redactor = parent.redactor
        if scope.identity or scope.workspace or scope.servers:
            self.redactor = parent.redactor.branch()
        self._parent = parent
        self.change(scope)

    def change(self, scope: SessionScope) -> None:
        """Raises ConfigError, and then nothing has changed."""
        config = scoped(base := self._parent.last_valid, scope)
        for name in scope.servers:
            if problem := config.mcp_servers[name].problem:
                raise ConfigError(f"mcp_servers.{name}: {problem}.")
        self.redactor.learn_config(Config(mcp_servers=dict(scope.servers), secrets=scope.secrets))
        self.scope, self._known = scope, (base, config)

    @property
    def files(self) -> list[Path]:
        return self._parent.files

    @property
    def last_valid(self) -> Config:
        return self.view_of(self._parent.last_valid)

    def current(self) -> Config:
        return self.view_of(self._parent.current())

    def distrust(self, files: Iterable[Path]) -> None:
        self._parent.distrust(files)

    def view_of(self, base: Config) -> Config:
        if self._known[0] is not base:
            self._known = base, scoped(base, self.scope)
        return self._known[1]


def scoped(config: Config, scope: SessionScope) -> Config:
    if scope.identity is not None:
        config = config.model_copy(update={"identity": scope.identity})
    if scope.identity is not None or scope.workspace is not None:
        # Users who shared the host's workspace would read each other's files.
        config = _with_settings(config, workspace=scope.workspace or own_workspace(config))
    config = reduce(_under_policy, scope.policies, config)
    return _with_servers(config, scope.servers) if scope.servers else config


def own_workspace(config: Config) -> Path:
    return config.own_folder / "workspace"


def _under_policy(config: Config, policy: Mapping[str, Any]) -> Config:
    """Limits take the smaller value. Selectors cannot be compared, so they make another layer."""
    before = config.code_execution
    wanted = reduce(lambda settings, item: _set(settings, *item), policy.items(), before)
    grants = wanted.grants.model_copy(
        update={
            "ask": (*before.grants.ask, *policy.get("grants.ask", ())),
            "deny": policy.get("grants.deny", ()),
        }
    )
    layer = Config(mcp_servers=config.mcp_servers)
    layer = _with_settings(layer, expose_mcp_tools=wanted.expose_mcp_tools, grants=grants)
    kept = {"expose_mcp_tools": before.expose_mcp_tools, "grants": before.grants}
    if grants.otherwise == "deny":
        kept["grants"] = before.grants.model_copy(update={"otherwise": "deny"})
    settings = narrowed_settings(before, wanted).model_copy(update=kept)
    selects = any(key.startswith(("grants.", "expose")) for key in policy)
    layers = (*config.layers, layer) if selects else config.layers
    return config.model_copy(update={"code_execution": settings, "layers": layers})


def _with_servers(config: Config, own: Mapping[str, ServerConfig]) -> Config:
    """One of a new name is exposed. One of a name that the host has keeps its restrictions."""
    servers = config.mcp_servers | {
        name: entries.combine(name, [entry, *filter(None, [config.mcp_servers.get(name)])])
        for name, entry in own.items()
    }
    new = (f"{glob.escape(name)}/*" for name in own if name not in config.mcp_servers)
    exposed = (*config.code_execution.expose_mcp_tools, *new)
    return _with_settings(config, expose_mcp_tools=exposed).model_copy(
        update={
            "mcp_servers": servers,
            "ceilings": tuple(_with_servers(each, own) for each in config.ceilings),
            "layers": tuple(_with_servers(each, own) for each in config.layers),
        }
    )


def _with_settings(config: Config, **values: Any) -> Config:
    settings = config.code_execution.model_copy(update=values)
    return config.model_copy(update={"code_execution": settings})


def _set(settings: CodeExecution, key: str, value: Any) -> CodeExecution:
    name, _, inner = key.partition(".")
    value = getattr(settings, name).model_copy(update={inner: value}) if inner else value
    return settings.model_copy(update={name: value})
