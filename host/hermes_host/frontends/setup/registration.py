"""Plans the changes that add hermes-kernel to a client as a server."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hermes_host.config.clients.claude import command_line
from hermes_host.config.clients.entries import is_this_program
from hermes_host.config.models import Config, ServerConfig
from hermes_host.errors import ConfigError, HostError, LaunchError
from hermes_host.frontends.setup.changes import Change, value_at
from hermes_host.frontends.setup.clients import ClientApp, Registration
from hermes_host.frontends.setup.plan import Plan
from hermes_host.sandbox.backends.selection import prepare
from hermes_host.sandbox.spec import SandboxSpec

# The path is absolute and Python is isolated, so that neither a project's PATH and PYTHONPATH nor a
# folder named hermes_host in it can put other code in our place.
PROGRAM = (sys.executable, "-I", "-m", "hermes_host")

_NAMES = ("hermes", "hermes-kernel", "hermes-2")
_REFERENCE = re.compile(r"(?<!\$)(?:\$\{(?:env:)?|\{env:|\$)([A-Z_][A-Z0-9_]*)\b")
_NAMING_KEYS = ("env_vars", "env_http_headers", "bearer_token_env_var")


def own_entry(client: ClientApp, plan: Plan) -> tuple[str, dict[str, Any]]:
    """Return the name and the data of our entry. Without one, return a free name and no data."""
    servers = plan.document(client.user_file).get(client.section) or {}
    if not isinstance(servers, dict):
        raise ConfigError(f"{client.user_file}: {client.section} must hold servers by name.")
    for name, entry in servers.items():
        program, *arguments = command_line(entry) or [""]
        if is_this_program(ServerConfig(command=program, args=tuple(arguments))):
            return name, entry
    return next(name for name in _NAMES if name not in servers), {}


def config_named_by(entry: dict[str, Any]) -> Path | None:
    """Return the config that an entry for hermes-kernel names, if it names one."""
    words = _serve_arguments(entry)
    named = words[words.index("--config") + 1 :] if "--config" in words else []
    path = named[0] if named else value_at(entry, ["env", "HERMES_KERNEL_CONFIG"])
    return Path(path).expanduser().absolute() if path else None


def command_for(client: ClientApp, config: Path, entry: dict[str, Any]) -> list[str]:
    """Return the command to register. It keeps the options that the user gave an existing entry."""
    words = _serve_arguments(entry)
    for option in ("--config", "--client"):
        if option in words:
            del words[words.index(option) : words.index(option) + 2]
    return [*PROGRAM, "serve", *words, "--config", str(config), "--client", client.name]


def _serve_arguments(entry: dict[str, Any]) -> list[str]:
    split = (re.split(r"(?:(?<=^--config)|(?<=^--client))=", word) for word in command_line(entry))
    words = [word for parts in split for word in parts]
    return words[words.index("serve") + 1 :] if "serve" in words else []


def register(client: ClientApp, plan: Plan, ours: Registration) -> Plan:
    """Add our entry, or mend its command and add what it lacks. The user's settings in it stay."""
    keys = client.section, ours.name
    wanted = client.entry(ours)
    changes = [Change("set_if_absent", keys, wanted)]
    for key, value in wanted.items():
        if key == "env":
            changes += [Change("set_if_absent", (*keys, key, n), v) for n, v in value.items()]
        elif key == "env_vars":
            changes.append(Change("add", (*keys, key), value))
        elif key in ("command", "args"):
            changes.append(Change("set", (*keys, key), value))
        else:
            changes.append(Change("set_if_absent", (*keys, key), value))
    changes.append(Change("set_if_there", (*keys, "enabled"), True))
    plan = plan.with_edits((client.user_file, change) for change in changes)
    return client.forbid_answering(client.admit(plan, ours), ours)


def check_program() -> None:
    """Raise HostError unless the command that we register can find this package."""
    code = "import importlib.util as u, sys; sys.exit(not u.find_spec('hermes_host'))"
    if subprocess.run([sys.executable, "-I", "-c", code], check=False).returncode:
        raise HostError(
            f"{sys.executable} finds hermes-kernel only through PYTHONPATH or the user's own "
            "packages, which a project could redirect. Install it in a virtual environment, as "
            "pipx and `uv tool install` do, and run setup from there."
        )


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


def is_sandboxed(config: Config) -> bool:
    return config.code_execution.sandbox.backend != "none" and sandbox_problem(config) is None
