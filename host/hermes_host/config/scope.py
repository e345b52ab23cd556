"""What an application says of one session: whose it is, where it works, and what it may do."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hermes_host.config.clients import entries, finding
from hermes_host.config.keys import Findings, explain
from hermes_host.config.models import CodeExecution, ServerConfig
from hermes_host.config.secrets.variables import Variables, verbatim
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
    if problems := [*found.errors, *(note.replace(" is ignored", "") for note in found.notes)]:
        raise ConfigError(" ".join(problems))
