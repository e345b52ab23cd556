"""The settings that an application gives one session, and the config that results from them.

A `SessionScope` holds the settings, `scoped` applies them to a config, and a `ScopedSource` does so
again whenever the host's config changes. A policy can only take access away.
"""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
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
    """What one session adds to the host's config. The default instance adds nothing."""

    identity: str | None = None
    workspace: Path | None = None
    policies: tuple[dict[str, Any], ...] = ()
    """Each policy holds values for some of the `POLICY_KEYS`. All of the policies apply."""
    servers: Mapping[str, ServerConfig] = field(default_factory=dict)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def having(self, policy: Any = None, mcp_servers: Any = None) -> "SessionScope":
        """Return a copy with the policy or the servers replaced, if given. Raises ConfigError."""
        scope = self if policy is None else replace(self, policies=(_read_policy(policy),))
        return scope if mcp_servers is None else _with_servers(scope, mcp_servers)


def new_scope(identity: Any, workspace: Any) -> SessionScope:
    """Make a scope from an application's unchecked arguments. Raises SessionError."""
    if workspace is not None:
        if not isinstance(workspace, str | os.PathLike) or not os.fspath(workspace):
            raise SessionError("workspace must be the path of a folder.")
        workspace = Path(workspace).expanduser().absolute()
    return SessionScope(None if identity is None else checked_identity(identity), workspace)


def checked_identity(given: Any) -> str:
    """Return `given` if it is a valid identity. Raises SessionError."""
    if not (isinstance(given, str) and 0 < len(given) <= MAX_IDENTITY_LENGTH):
        raise SessionError(f"An identity is a string of 1 to {MAX_IDENTITY_LENGTH} characters.")
    if not given.isprintable():
        raise SessionError("An identity has only printable characters.")
    return given


def _read_policy(given: Any) -> dict[str, Any]:
    """Check a policy and return its values by dotted key. Raises ConfigError.

    An unknown key is an error here. A file may hold another program's keys, but a policy may not.
    """
    if not isinstance(given, Mapping):
        raise ConfigError("policy must be a dict with keys of code_execution.")
    found = Findings()
    data = found.section(given, CodeExecution, "policy")
    _raise_any_finding(found)
    try:
        settings = CodeExecution.model_validate(data)
    except ValidationError as error:
        raise ConfigError(f"{explain(error, 'policy')}.") from None
    values = {key: getattr(settings, key) for key in settings.model_fields_set}
    for key in values.keys() & {"sandbox", "dependencies", "grants"}:
        section = values.pop(key)
        values |= {f"{key}.{name}": getattr(section, name) for name in section.model_fields_set}
    others = [key for key in values if key not in POLICY_KEYS and not key.startswith("grants.")]
    if others:
        raise ConfigError(
            f"policy: {min(others)} can be set only in the host's config. "
            f"A policy may set {', '.join(POLICY_KEYS)}."
        )
    return values


def _with_servers(scope: SessionScope, given: Any) -> SessionScope:
    if not isinstance(given, Mapping):
        raise ConfigError("mcp_servers must be a dict of entries, by name.")
    found = Findings()
    here = Path.cwd()
    servers = {}
    # A user may have typed these values, so `${NAME}` must not read the host's variables.
    variables = Variables(_read_nothing, set(), {}, here, here)
    for raw in finding.find_entries({"mcp_servers": verbatim(given)}, None, found):
        servers[raw.name] = server = entries.read_entry(raw, variables, found)
        if server.problem:
            found.errors.append(f"{raw.place}: {server.problem}.")
        elif not entries.connects(server) and (empty := next(_keys_of_none(raw.data), None)):
            found.errors.append(
                f"{raw.place}: {empty} is None, so the host's own value would be used in its "
                "place. Give a value, or leave the key out."
            )
    _raise_any_finding(found)
    return replace(scope, servers=servers, secrets=tuple(sorted(variables.secrets)))


def _keys_of_none(data: Mapping[str, Any]) -> Iterator[str]:
    for key, value in data.items():
        if value is None:
            yield key
        elif isinstance(value, Mapping):
            yield from (f"{key}.{inner}" for inner in _keys_of_none(value))


def _read_nothing(_: Path) -> bytes:
    raise OSError("a session's own server reads no file")


def _raise_any_finding(found: Findings) -> None:
    problems = [*found.errors, *(warning.replace(" is ignored", "") for warning in found.warnings)]
    if problems:
        raise ConfigError(" ".join(problems))


class ScopedSource:
    """The host's config as one session sees it.

    Like its parent, it returns the same `Config` object until something changes.
    """

    def __init__(self, parent: ConfigView, scope: SessionScope) -> None:
        """Apply `scope` to the parent's config. Raises ConfigError."""
        self.path = parent.path
        self.redactor = parent.redactor
        if scope.identity or scope.workspace or scope.servers:
            self.redactor = parent.redactor.branch()
        self._parent = parent
        self.change(scope)

    def change(self, scope: SessionScope) -> None:
        """Replace the scope. If this raises ConfigError, the old scope stays in force."""
        base = self._parent.last_valid
        config = scoped(base, scope)
        for name in scope.servers:
            if problem := config.mcp_servers[name].problem:
                raise ConfigError(f"mcp_servers.{name}: {problem}.")
        self.redactor.learn_config(Config(mcp_servers=dict(scope.servers), secrets=scope.secrets))
        self.scope = scope
        self._cached = base, config

    @property
    def files(self) -> list[Path]:
        return self._parent.files

    @property
    def watched(self) -> list[Path]:
        return self._parent.watched

    @property
    def last_valid(self) -> Config:
        return self.view_of(self._parent.last_valid)

    def current(self) -> Config:
        return self.view_of(self._parent.current())

    def distrust(self, files: Iterable[Path]) -> None:
        self._parent.distrust(files)

    def view_of(self, base: Config) -> Config:
        """Return `base` with the scope applied. The latest result is cached."""
        if self._cached[0] is not base:
            self._cached = base, scoped(base, self.scope)
        return self._cached[1]


def scoped(config: Config, scope: SessionScope) -> Config:
    """Return the config with the scope's identity, workspace, policies and servers applied."""
    if scope.identity is not None:
        # A remote machine has only one workspace, so each session gets a temporary folder there.
        launcher = config.code_execution.launcher.model_copy(update={"workspace": None})
        config = _with_settings(config, launcher=launcher)
        config = config.model_copy(update={"identity": scope.identity})
    if scope.identity is not None or scope.workspace is not None:
        # Each identity gets its own workspace, because users who shared the host's would read each
        # other's files.
        config = _with_settings(config, workspace=scope.workspace or own_workspace(config))
    config = reduce(_under_policy, scope.policies, config)
    return _with_own_servers(config, scope.servers) if scope.servers else config


def own_workspace(config: Config) -> Path:
    """Return the default workspace of the config's identity."""
    return config.own_folder / "workspace"


def _under_policy(config: Config, policy: Mapping[str, Any]) -> Config:
    """Return the config as narrowed by one policy.

    A limit takes the smaller of the two values. Two lists of selectors cannot be compared, so the
    policy's go into `session_policies`, and a call must pass both.
    """
    before = config.code_execution
    wanted = reduce(lambda settings, item: _set(settings, *item), policy.items(), before)
    grants = wanted.grants.model_copy(
        update={
            "ask": (*before.grants.ask, *policy.get("grants.ask", ())),
            "deny": policy.get("grants.deny", ()),
        }
    )
    servers = config.mcp_servers
    if "grants.allow" in policy:
        servers = {name: server.without_client_allows() for name, server in servers.items()}
    selectors = Config(mcp_servers=servers, edit_rules=config.edit_rules)
    selectors = _with_settings(selectors, expose_mcp_tools=wanted.expose_mcp_tools, grants=grants)
    kept = {"expose_mcp_tools": before.expose_mcp_tools, "grants": before.grants}
    if grants.otherwise == "deny":
        kept["grants"] = before.grants.model_copy(update={"otherwise": "deny"})
    settings = narrowed_settings(before, wanted).model_copy(update=kept)
    selects = any(key.startswith(("grants.", "expose")) for key in policy)
    session_policies = (*config.session_policies, selectors) if selects else config.session_policies
    return config.model_copy(
        update={"code_execution": settings, "session_policies": session_policies}
    )


def _with_own_servers(config: Config, own: Mapping[str, ServerConfig]) -> Config:
    """Add a session's own servers to the config.

    A server with a new name is exposed. One that has the name of a host's server keeps that
    server's restrictions.
    """
    servers = dict(config.mcp_servers)
    for name, entry in own.items():
        hosts = [servers[name].without_client_allows()] if name in servers else []
        server = entries.combine(name, [entry, *hosts])
        changes = {
            "client_rules": hosts[0].client_rules if hosts else (),
            "problem": server.problem or _unused_credentials(entry, server),
            # Only the operator can log in, and an identity never gets that login.
            "auth": server.auth if config.identity is None else "none",
        }
        servers[name] = server.model_copy(update=changes)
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


def _unused_credentials(entry: ServerConfig, combined: ServerConfig) -> str | None:
    """Return a clause if the host's server would ignore a session's values, and use its own."""
    if not entries.connects(entry):
        if combined.command and (entry.headers or entry.client_cert):
            return "the host runs it as a command, which gets no headers or client_cert; use env"
        if combined.url and (entry.env or entry.args):
            return "the host reaches it by a url, which gets no env or args; use headers"
    return None


def _with_settings(config: Config, **values: Any) -> Config:
    settings = config.code_execution.model_copy(update=values)
    return config.model_copy(update={"code_execution": settings})


def _set(settings: CodeExecution, key: str, value: Any) -> CodeExecution:
    """Return a copy of the settings with one key changed, which may be dotted: `sandbox.read`."""
    name, _, inner = key.partition(".")
    value = getattr(settings, name).model_copy(update={inner: value}) if inner else value
    return settings.model_copy(update={name: value})
