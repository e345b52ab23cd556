"""Applies an edit that a cell could have made to the config, but only where it takes access away.

Two lists of globs cannot be compared to see which allows less. The earlier configs are therefore
kept in `Config.earlier_configs`, and the gate lets a call pass only if each of them would too.
"""

from typing import TypeVar

from hermes_host.config.hosts import narrower
from hermes_host.config.models import CodeExecution, Config, SandboxConfig, ServerConfig
from hermes_host.config.rules import slowest
from hermes_host.errors import ConfigError

MAX_EDITS = 100
EXPLANATION = (
    "A file of the config lies in a folder that cells can write, so an edit to it counts only "
    "where it narrows access. Restart the host to apply the rest, or move the file."
)

_SMALLER_WINS = (
    *("max_tool_calls", "max_mcp_tool_calls", "catalog_max_age", "timeout", "max_output_bytes"),
    *("approval_timeout", "kernel_idle_timeout", "max_session_kernels", "max_write_calls"),
    "max_value_size",
)
# The edited values of these keys are safe to use. `earlier_configs` limits the first two, and the
# others grant nothing.
_EDIT_WINS = ("expose_mcp_tools", "grants", "tool_errors", "check", "check_on_error")

Number = TypeVar("Number", int, float)


def narrowed(before: Config, edited: Config) -> Config:
    """Return `before` without whatever `edited` takes away. Raises ConfigError.

    A key that this module does not name keeps the value that it had before.
    """
    latest = before.model_copy(update={"earlier_configs": (), "warnings": (), "secrets": ()})
    earlier_configs = before.earlier_configs
    if latest not in earlier_configs:
        earlier_configs = (*earlier_configs, latest)
    if len(earlier_configs) > MAX_EDITS:
        raise ConfigError(f"The config was edited over {MAX_EDITS} times. {EXPLANATION}")
    servers = {
        name: _narrowed_server(server, edited.mcp_servers[name])
        for name, server in before.mcp_servers.items()
        if name in edited.mcp_servers
    }
    return before.model_copy(
        update={
            "mcp_servers": servers,
            "code_execution": narrowed_settings(before.code_execution, edited.code_execution),
            "warnings": (*edited.warnings, EXPLANATION),
            "earlier_configs": earlier_configs,
            "edit_rules": edited.edit_rules,
            "not_served": edited.not_served,
        }
    )


def _narrowed_server(before: ServerConfig, edited: ServerConfig) -> ServerConfig:
    sandbox = before.sandbox if before.effective_sandbox else edited.sandbox or before.sandbox
    # An entry that has become unreadable may have been meant to restrict.
    problem = before.problem or (edited.problem and "its entry was edited, and is broken")
    if not problem and before.client_rules and not before.connects_like(edited):
        # The person now means another server by this name, so calls must not reach the old one.
        problem = "its entry was edited in a file that cells can write; restart the host"
    return before.model_copy(
        update={
            "enabled": before.enabled and edited.enabled,
            "trust": edited.trust,
            "sandbox": sandbox,
            "tools": edited.tools,
            "read_only_tools": edited.read_only_tools,
            "max_concurrency": _smaller(before.max_concurrency, edited.max_concurrency),
            "rate_limit": slowest(before.rate_limit, edited.rate_limit),
            "timeout": min(before.timeout, edited.timeout),
            "client_rules": edited.client_rules,
            "problem": problem,
        }
    )


def narrowed_settings(before: CodeExecution, edited: CodeExecution) -> CodeExecution:
    """Return the stricter of the two values for each key, except for those in `_EDIT_WINS`."""
    allowed, still_allowed = before.dependencies.allow, edited.dependencies.allow
    packages = still_allowed if "*" in allowed else tuple(p for p in allowed if p in still_allowed)
    return before.model_copy(
        update={
            **{key: _smaller(getattr(before, key), getattr(edited, key)) for key in _SMALLER_WINS},
            **{key: getattr(edited, key) for key in _EDIT_WINS},
            "read_only": before.read_only or edited.read_only,
            "approval_inbox": before.approval_inbox and edited.approval_inbox,
            "trace_arguments": before.trace_arguments and edited.trace_arguments,
            "services": before.services and edited.services,
            "dependencies": before.dependencies.model_copy(update={"allow": packages}),
            "env_passthrough": tuple(set(before.env_passthrough) & set(edited.env_passthrough)),
            "env_files": tuple(path for path in before.env_files if path in edited.env_files),
            "env": {name: value for name, value in before.env.items() if name in edited.env},
            "sandbox": _narrowed_sandbox(before.sandbox, edited.sandbox),
        }
    )


def _narrowed_sandbox(before: SandboxConfig, edited: SandboxConfig) -> SandboxConfig:
    return before.model_copy(
        update={
            "network": narrower(before.network, edited.network),
            "read": tuple(path for path in before.read if path in edited.read),
            "write": tuple(path for path in before.write if path in edited.write),
            "hide": tuple(dict.fromkeys((*before.hide, *edited.hide))),
            "memory": _smaller(before.memory, edited.memory),
        }
    )


def _smaller(first: Number | None, second: Number | None) -> Number | None:
    """Return the smaller limit, where None means that there is no limit."""
    return min((limit for limit in (first, second) if limit is not None), default=None)
