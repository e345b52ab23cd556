"""Plans the changes that add hermes-kernel to a client as a server."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hermes_host.config.models import Config
from hermes_host.errors import LaunchError
from hermes_host.frontends.setup.changes import Action, Change, value_at
from hermes_host.frontends.setup.clients import SESSION_VARIABLES, Registration
from hermes_host.frontends.setup.finding import ClientFiles, config_named_by
from hermes_host.sandbox.backends.selection import prepare
from hermes_host.sandbox.spec import SandboxSpec

_REFERENCE = re.compile(r"(?<!\$)(?:\$\{(?:env:)?|\{env:|\$)([A-Z_][A-Z0-9_]*)\b")
_NAMING_KEYS = ("env_vars", "env_http_headers", "bearer_token_env_var")


def register(
    files: ClientFiles, config: Path, variables: list[str], loaded: Config
) -> Iterator[tuple[Path, Change]]:
    """Yield each change, with its file, that adds our entry or completes an existing one."""
    client = files.client
    place, documents = client.places[0], files.documents
    free = (name for name in ("hermes", "hermes-kernel", "hermes-2") if name not in files.names())
    name, entry = files.own_entry() or (next(free), {})
    command = [*_this_program(), "serve", "--config", str(config)]
    ours = Registration(
        name, command, list(dict.fromkeys([*SESSION_VARIABLES, *variables])), _is_sandboxed(loaded)
    )
    keys = (*place.keys, name)
    if not entry:
        yield place.path, Change("set", keys, client.entry(ours))
    else:  # The entry exists, so we add what it lacks and keep the user's settings.
        if config_named_by(entry) is None:
            words = "command" if isinstance(entry["command"], list) else "args"
            yield place.path, Change("add", (*keys, words), command[-2:])
        for key, value in client.entry(ours).items():
            if key == "env":
                for variable, text in value.items():
                    yield place.path, Change("set_if_absent", (*keys, key, variable), text)
            else:
                action: Action = "add" if key == "env_vars" else "set_if_absent"
                yield place.path, Change(action, (*keys, key), value)
        if place.has_enabled_key:
            yield place.path, Change("set_if_there", (*keys, "enabled"), True)
    if value_at(documents[place.path], ["mcp", "allowed"]) and client.name == "gemini":
        yield place.path, Change("add", ("mcp", "allowed"), [name])
    if client.name == "claude-code":
        settings = client.settings[0]
        if ours.runs_unasked:
            yield settings, Change("add", ("permissions", "allow"), [f"mcp__{name}"])
        if "allowedMcpServers" in documents[settings]:
            yield settings, Change("add", ("allowedMcpServers",), [{"serverName": name}])


def variables_named_in(value: Any, key: str = "") -> Iterator[str]:
    """Yield the environment variables that a config or a server's entry refers to."""
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from variables_named_in(inner, key if key in _NAMING_KEYS else inner_key)
    elif isinstance(value, list):
        for inner in value:
            yield from variables_named_in(inner, key)
    else:
        yield from [str(value)] if key in _NAMING_KEYS else _REFERENCE.findall(str(value))


def sandbox_problem(config: Config) -> str | None:
    """Return why this machine would refuse an agent's cells and how to fix that, or None."""
    backend = config.code_execution.sandbox.backend
    with TemporaryDirectory() as empty:
        try:
            prepare(SandboxSpec(Path(empty), backend=backend, for_agent=True))
        except LaunchError as error:
            return str(error)
    return None


def _is_sandboxed(config: Config) -> bool:
    return config.code_execution.sandbox.backend != "none" and sandbox_problem(config) is None


def _this_program() -> list[str]:
    """Return our command with its full path, since a client's PATH may differ from this shell's."""
    script = Path(sys.executable).with_name("hermes-kernel")
    return [str(script)] if script.exists() else [sys.executable, "-P", "-m", "hermes_host"]
