"""Turns a parsed document into a `Config`."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from pydantic import ValidationError

from hermes_host.errors import ConfigError
from hermes_host.policy.config import CodeExecution, Config, ServerConfig
from hermes_host.policy.keys import unknown_keys
from hermes_stubs.spec import HOST


def build_config(document: Mapping[str, Any], folder: Path, origin: str) -> Config:
    """`folder` anchors relative paths; `origin` names the config in messages."""
    sections = {key: document.get(key) for key in ("mcp_servers", "code_execution")}
    notes = _check_keys(sections, origin)
    try:
        config = Config.model_validate(sections)
    except ValidationError as error:
        raise ConfigError(f"{origin}: {_explain(error)}") from None

    servers = {}
    for name, server in config.mcp_servers.items():
        if _is_this_program(server):
            notes.append(f"The server {name!r} is hermes-kernel itself, so it is skipped.")
            continue
        if server.trust not in ("full", "untrusted"):
            notes.append(f"mcp_servers.{name}: any trust but 'full' counts as 'untrusted'.")
        update = {"problem": _problem(name, server), "cwd": _anchored(server.cwd, folder)}
        servers[name] = server.model_copy(update=update)

    settings = config.code_execution
    paths = {key: _anchored(getattr(settings, key), folder) for key in ("workspace", "state_dir")}
    return Config(
        mcp_servers=servers, code_execution=settings.model_copy(update=paths), notes=tuple(notes)
    )


def _check_keys(sections: dict[str, Any], origin: str) -> list[str]:
    found = list(unknown_keys(sections["code_execution"], CodeExecution, "code_execution"))
    if isinstance(servers := sections["mcp_servers"], dict):
        for name, server in servers.items():
            found += unknown_keys(server, ServerConfig, f"mcp_servers.{name}")
    if errors := [key.message for key in found if key.is_error]:
        raise ConfigError(f"{origin}: {' '.join(errors)}")
    return [key.message for key in found]


def _explain(error: ValidationError) -> str:
    # Without the values, which may be secrets.
    problems = error.errors(include_input=False)
    return "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in problems[:5])


def _is_this_program(server: ServerConfig) -> bool:
    words = [PurePath(word).name for word in (*(server.command or "").split(), *server.args)]
    ours = re.compile(r"hermes[-_]kernel(\W.*)?|hermes_host")
    return "serve" in words and any(ours.fullmatch(word) for word in words)


def _problem(name: str, server: ServerConfig) -> str | None:
    if name == HOST:
        return f"the name {HOST!r} is kept for functions registered on the host; rename it"
    if bool(server.command) == bool(server.url):
        return "its entry needs either a command or a url"
    return None


def _anchored(path: Path | None, folder: Path) -> Path | None:
    return None if path is None else folder / path.expanduser()
