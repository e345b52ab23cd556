"""Turns the config into a `SandboxSpec`, since the sandbox package does not read the config."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jupyter_core.paths import jupyter_runtime_dir

from hermes_host.config.following.merging import Following
from hermes_host.config.following.start import Start
from hermes_host.config.known_servers import is_git_server
from hermes_host.config.models import Config, ServerConfig
from hermes_host.config.source import ConfigLike, ConfigSource
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.git_repositories import note_folders_of_cells
from hermes_host.launchers.server_files import project_of, python_module, server_files
from hermes_host.sandbox.backends.selection import config_in_reach
from hermes_host.sandbox.paths import trace
from hermes_host.sandbox.spec import Network, SandboxSpec
from hermes_host.sandbox.workspace import usual_out
from hermes_host.storage.folders import is_temporary, users_workspace

_NETWORKS: dict[object, Network] = {True: Network.OPEN, False: Network.OFF}


def opened_by(config: Config, workspace: Path) -> SandboxSpec:
    """Return a spec with only what the config opens and hides.

    It does not protect the host's files, so use `spec_for` to start a process.
    """
    settings, sandbox = config.code_execution, config.code_execution.sandbox
    is_writable = (
        config.is_for_a_person or settings.workspace is not None or is_temporary(workspace)
    )
    return SandboxSpec(
        workspace,
        read=sandbox.read,
        write=sandbox.write,
        read_only=settings.read_only,
        network=_NETWORKS.get(sandbox.network, Network.LISTED),
        memory=sandbox.memory,
        backend=sandbox.backend,
        workspace_is_writable=is_writable and not settings.read_only,
        out=out_in_the_state_folder(config, workspace)
        if settings.read_only
        else usual_out(workspace),
        hide=sandbox.hide,
        env_files=settings.env_files,
        for_agent=not config.is_for_a_person,
        for_identity=config.identity is not None,
    )


def out_in_the_state_folder(config: Config, workspace: Path) -> Path:
    """Return the real path of `hermes_tools.OUT` for a workspace that the host cannot write."""
    name = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]
    return trace(config.own_folder / "out" / name).real


def ever_writable(context: LaunchContext) -> list[Path]:
    """Return the folders in which a cell may have left files."""
    return opened_by(context.config, context.workspace).ever_writable()


def spec_for(context: LaunchContext) -> SandboxSpec:
    """Return the cells' full spec, which also protects the host's files. This reads the disk."""
    config, here = context.config, context.started_in
    spec, servers = opened_by(config, context.workspace), config.mcp_servers
    runs = dict.fromkeys(path for server in servers.values() for path in server_files(server, here))
    for server in servers.values():
        if is_git_server(server.command_line):
            note_folders_of_cells(server, spec, server.cwd or here)
    lines = [" ".join(server.args) for server in servers.values()]
    return replace(
        spec,
        dir=context.options.dir,
        out=context.out or spec.out,
        config_files=tuple(context.config_files),
        hidden=(
            (config.state_folder, "the state folder"),
            (Path(jupyter_runtime_dir()), "Jupyter's runtime folder"),
            (context.runtime_base, "other sessions' files"),
            *context.hidden,
        ),
        protected=tuple((path, "files that a server runs") for path in runs),
        imported_from=tuple(_imported_from(servers, here)),
        has_secret_arguments=context.redactor.value(lines) != lines,
    )


def _imported_from(servers: Mapping[str, ServerConfig], here: Path) -> Iterator[tuple[Path, str]]:
    """Yield the folders in which a server, with more rights than a cell, would run a new file."""
    for name, server in servers.items():
        if server.enabled and python_module(server) and server.effective_sandbox is None:
            yield server.cwd or here, f"the server {name!r} imports (put -P before its -m)"
        project = project_of(server, here) if server.enabled else None
        if project and (server.effective_sandbox is None or is_git_server(server.command_line)):
            yield project, f"the server {name!r} runs (install it outside that folder)"


def config_source(
    config: ConfigLike,
    *,
    read_only: bool = False,
    for_a_person: bool = False,
    client: str | None = None,
    client_command_line: Sequence[str] = (),
) -> ConfigSource:
    """Return a config source that distrusts edits to files that cells can write.

    The keywords are those of `Host`. Raises ConfigError.
    """
    following = Following(Start.here(tuple(client_command_line)), client)
    started_in = Path.cwd()

    def in_reach(config: Config, files: list[Path]) -> list[Path]:
        # A temporary workspace holds no config, but `sandbox.write` may still reach one.
        workspace = users_workspace(config.code_execution, started_in) or Path(os.devnull)
        spec = replace(opened_by(config, workspace), config_files=tuple(files))
        return config_in_reach(spec)

    return ConfigSource(
        config,
        read_only=read_only,
        for_a_person=for_a_person,
        in_reach=in_reach,
        following=following,
    )
