"""The settings that an application gives one session, and the config that results from them."""

import glob
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hermes_host.config.clients import entries, finding
from hermes_host.config.keys import Findings, explain
from hermes_host.config.models import CodeExecution, Config, ServerConfig
from hermes_host.config.narrowing import narrowed_settings
from hermes_host.config.secrets.variables import Variables, verbatim
from hermes_host.config.source import ConfigView
from hermes_host.errors import ConfigError, SessionError

MAX_IDENTITY_LENGTH = 256
POLICY_KEYS = (
    *("expose_mcp_tools", "grants", "read_only", "max_tool_calls", "max_mcp_tool_calls"),
    *("max_write_calls", "timeout", "max_output_bytes", "max_value_size", "approval_timeout"),
    *("approval_inbox", "kernel_idle_timeout", "tool_errors", "check", "check_on_error"),
    *("sandbox.network", "sandbox.read", "sandbox.write", "sandbox.hide", "sandbox.memory"),
    "dependencies.allow",
)


@dataclass(frozen=True)
class SessionScope:
    """The default adds nothing to the host's config."""

    identity: str | None = None
    workspace: Path | None = None
    policies: tuple[dict[str, Any], ...] = ()
    """Each holds the values of the `POLICY_KEYS` that it names. All of them apply."""
    servers: Mapping[str, ServerConfig] = field(default_factory=dict)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def having(self, policy: Any = None, mcp_servers: Any = None) -> "SessionScope":
        """With each that is given in place of its own. Raises ConfigError."""
        scope = self if policy is None else replace(self, policies=(_read_policy(policy),))
        return scope if mcp_servers is None else _with_servers(scope, mcp_servers)


def new_scope(identity: Any, workspace: Any) -> SessionScope:
    """Raises SessionError."""
    if workspace is not None:
        if not isinstance(workspace, str | os.PathLike) or not os.fspath(workspace):
            raise SessionError("workspace must be the path of a folder.")
        workspace = Path(workspace).expanduser().absolute()
    return SessionScope(None if identity is None else checked_identity(identity), workspace)


def checked_identity(given: Any) -> str:
    if not (isinstance(given, str) and 0 < len(given) <= MAX_IDENTITY_LENGTH):
        raise SessionError(f"An identity is a string of 1 to {MAX_IDENTITY_LENGTH} characters.")
    if not given.isprintable():
        raise SessionError("An identity has only printable characters.")
    return given


def _read_policy(given: Any) -> dict[str, Any]:
    """Unlike a file, which other programs share, a policy has no key that may be passed over."""
    if not isinstance(given, Mapping):
        raise ConfigError("policy must be a dict with keys of code_execution.")
    found = Findings()
    data = found.section(given, CodeExecution, "policy")
    _accept(found)
    try:
        settings = CodeExecution.model_validate(data)
    except ValidationError as error:
        raise ConfigError(f"{explain(error, 'policy')}.") from None
    values = {key: getattr(settings, key) for key in settings.model_fields_set}
    for key in values.keys() & {"sandbox", "dependencies", "grants"}:
        section = values.pop(key)
        values |= {f"{key}.{name}": getattr(section, name) for name in section.model_fields_set}
    if others := [k for k in values if k not in POLICY_KEYS and not k.startswith("grants.")]:
        raise ConfigError(
            f"policy: {min(others)} is the host's to set. A policy has {', '.join(POLICY_KEYS)}."
        )
    return values


def _with_servers(scope: SessionScope, given: Any) -> SessionScope:
    if not isinstance(given, Mapping):
        raise ConfigError("mcp_servers must be a dict of entries, by name.")
    found, here, servers = Findings(), Path.cwd(), {}
    # A user may have typed these values, so `${NAME}` must not read the host's variables.
    variables = Variables(_read_nothing, set(), {}, here, here)
    for raw in finding.find_entries({"mcp_servers": verbatim(given)}, None, found):
        servers[raw.name] = server = entries.read_entry(raw, variables, found)
        if server.problem:
            found.errors.append(f"{raw.place}: {server.problem}.")
    _accept(found)
    return replace(scope, servers=servers, secrets=tuple(sorted(variables.secrets)))


def _read_nothing(_: Path) -> bytes:
    raise OSError("a session's own server reads no file")


def _accept(found: Findings) -> None:
    if problems := [*found.errors, *(note.replace(" is ignored", "") for note in found.warnings)]:
        raise ConfigError(" ".join(problems))


# The host's config as one session has it.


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
    return _with_own_servers(config, scope.servers) if scope.servers else config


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
    session_policies = (*config.session_policies, layer) if selects else config.session_policies
    return config.model_copy(
        update={"code_execution": settings, "session_policies": session_policies}
    )


def _with_own_servers(config: Config, own: Mapping[str, ServerConfig]) -> Config:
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
            "earlier_configs": tuple(
                _with_own_servers(each, own) for each in config.earlier_configs
            ),
            "session_policies": tuple(
                _with_own_servers(each, own) for each in config.session_policies
            ),
        }
    )


def _with_settings(config: Config, **values: Any) -> Config:
    settings = config.code_execution.model_copy(update=values)
    return config.model_copy(update={"code_execution": settings})


def _set(settings: CodeExecution, key: str, value: Any) -> CodeExecution:
    name, _, inner = key.partition(".")
    value = getattr(settings, name).model_copy(update={inner: value}) if inner else value
    return settings.model_copy(update={name: value})
