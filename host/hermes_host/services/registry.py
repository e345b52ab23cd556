"""A host's background services: one for each folder."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hermes_host.config.models import Config
from hermes_host.errors import LaunchError
from hermes_host.launchers.base import KernelOptions, LaunchContext
from hermes_host.launchers.sandbox_spec import opened_by
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.paths import trace
from hermes_host.services.service import Service, ServiceError, ServiceProcess, free_port
from hermes_host.storage.folders import RuntimeFolder

MAX_SERVICES = 16
_MAX_ENDED = 32

PathLike = str | os.PathLike[str]


class BackgroundServices:
    """Starts and stops services, each of which is known by its folder.

    A relative `path` starts at the workspace. All errors are HostErrors.
    """

    def __init__(
        self, context: Callable[[], LaunchContext], runtime: RuntimeFolder, reaper: Reaper
    ) -> None:
        self._context = context
        self._runtime = runtime
        self._reaper = reaper
        self._processes: dict[Path, ServiceProcess] = {}
        """The services by real path, the latest last. Ended ones are kept for their logs."""
        self._is_closed = False

    async def start(self, path: PathLike, command: str, port: int | None = None) -> Service:
        """Run a shell command, and wait until it is ready. Cancelling this stops it.

        The command finds `port`, or else a free one, in $PORT.
        """
        # Nothing is awaited until the path is taken, so of two callers only one gets it.
        context = self._context()
        config = _service_config(context.config_now())
        _check_command_and_port(command, port)
        try:
            folder = opened_by(config, context.workspace).allowed_folder(
                _checked_path(path), "path"
            )
        except LaunchError as error:
            raise ServiceError(str(error)) from None
        self._make_room(folder, port)
        context = replace(
            context, config=config, options=KernelOptions(dir=str(folder), workspace_env=True)
        )
        process = ServiceProcess(
            context, folder, command, port or self._free_port(), self._runtime, self._reaper
        )
        self._processes[folder] = process
        try:
            return await process.ready()
        except asyncio.CancelledError:
            process.stop()
            raise

    async def stop(self, path: PathLike) -> bool:
        """Stop the service, even if it is still starting, and wait until it has gone.

        Return whether there was one.
        """
        if (process := self._alive().get(self._key(path))) is None:
            return False
        process.stop()
        await asyncio.wait([process.ended])
        return True

    def logs(self, path: PathLike) -> str:
        """Return the end of the output of the folder's latest service, even if that has ended."""
        key = self._key(path)
        process = self._processes.get(key)
        if process is None:
            raise ServiceError(f"No service has run in {key} lately. Check path.")
        return process.log.text()

    def running(self) -> list[Service]:
        """Return the services that are ready and have not ended."""
        return [
            process.service for process in self._alive().values() if process.service is not None
        ]

    async def close(self) -> None:
        self._is_closed = True
        if processes := self._alive().values():
            for process in processes:
                process.stop()
            await asyncio.wait([process.ended for process in processes])

    def _alive(self) -> dict[Path, ServiceProcess]:
        return {
            path: process for path, process in self._processes.items() if not process.ended.done()
        }

    def _key(self, path: PathLike) -> Path:
        given = self._context().workspace / os.path.expanduser(_checked_path(path))
        # The path as given is tried first, since the folder may have become a link by now.
        return given if given in self._processes else trace(given).real

    def _make_room(self, folder: Path, port: int | None) -> None:
        """Raise ServiceError if the service cannot start, and otherwise drop the oldest logs."""
        alive = self._alive()
        if self._is_closed:
            raise ServiceError("The host is closing, so no service can start.")
        if folder in alive:
            service = alive[folder].service
            state = f"running, at {service.url}" if service else "starting"
            raise ServiceError(f"A service in {folder} is already {state}. Stop it first.")
        if len(alive) >= MAX_SERVICES:
            raise ServiceError(f"{MAX_SERVICES} services are running. Stop one first.")
        for other, process in alive.items():
            if process.port == port:
                raise ServiceError(f"port {port} is in use by the service in {other}.")
        self._processes.pop(folder, None)
        for ended in [path for path in self._processes if path not in alive][:-_MAX_ENDED]:
            del self._processes[ended]

    def _free_port(self) -> int:
        taken = {process.port for process in self._alive().values()}
        return next(port for port in iter(free_port, None) if port not in taken)


def _service_config(config: Config) -> Config:
    """Return the config with the network on. Raises ServiceError if it allows no services."""
    settings = config.code_execution
    if settings.read_only:
        raise ServiceError("A read_only host starts no services.")
    if not settings.services:
        raise ServiceError(
            "Background services are off, since they use the network. "
            "Ask the user to set code_execution.services to true."
        )
    if settings.launcher.type != "local":
        raise ServiceError("Background services need code_execution.launcher.type to be local.")
    sandbox = settings.sandbox.model_copy(update={"network": True})
    settings = settings.model_copy(update={"sandbox": sandbox})
    return config.model_copy(update={"code_execution": settings})


def _check_command_and_port(command: object, port: object) -> None:
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise ServiceError(
            "command must be a shell command, such as 'python -m http.server $PORT'."
        )
    if port is not None and not (type(port) is int and 0 < port < 65536):
        raise ServiceError("port must be a whole number from 1 to 65535, or be left out.")


def _checked_path(path: object) -> str:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if not text or "\0" in text:
        raise ServiceError("path must be the path of the service's folder.")
    return str(text)
