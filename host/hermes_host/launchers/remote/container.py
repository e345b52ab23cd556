"""The route into a new podman or docker container, which is also the kernel's sandbox."""

import asyncio
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.remote import mounts
from hermes_host.launchers.remote.bundle import PYTHON_ARGUMENTS
from hermes_host.launchers.remote.route import (
    DEFAULT_PYTHON,
    OpenStream,
    Program,
    find_program,
    host_environment,
    safe_search_path,
)
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.spec import SandboxSpec

_ALWAYS = (
    *("--rm", "--interactive", "--cap-drop", "ALL", "--security-opt", "no-new-privileges"),
    # Without this, the runtime would write every tool result to its log.
    *("--log-driver", "none"),
    *("--label", "hermes-kernel"),
)
# docker fills each of these that is not given from the user's config, passwords included.
_NO_PROXIES = [
    f"--env={name}="
    for kind in ("http", "https", "ftp", "all", "no")
    for name in (f"{kind}_proxy", f"{kind}_proxy".upper())
]
_SELINUX_SWITCH = Path("/sys/fs/selinux/enforce")
_SELINUX_ADVICE = (
    "SELinux would deny the container its mounts, so it runs with label=disable, and no file is "
    "relabelled. To decide otherwise, put a label option in code_execution.launcher.options."
)
_REMOVE_SECONDS = 30.0


class ContainerRoute:
    """The `Route` that starts one container for each kernel."""

    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper

    async def open(
        self, context: LaunchContext, scratch: Path, stdio: tuple[int, int]
    ) -> OpenStream:
        settings = context.config.code_execution
        launcher = settings.launcher
        runtime = find_program(
            context,
            [launcher.runtime] if launcher.runtime else ["podman", "docker"],
            "Install it, or change code_execution.launcher.runtime.",
        )
        network = settings.sandbox.network is True if launcher.network is None else launcher.network
        layout = await asyncio.to_thread(mounts.lay_out, context, scratch, network=bool(network))
        name = f"hermes-{secrets.token_hex(8)}"
        is_podman = "podman" in os.path.basename(runtime)
        # Cells run as the user, so that the user owns the files that they make in the workspace.
        # podman maps the user to root inside the container.
        user = "0:0" if is_podman else f"{os.getuid()}:{os.getgid()}"
        has_label = any(re.search(r"\blabel[=:](disable|type|level)", o) for o in launcher.options)
        lifts_selinux = not has_label and _selinux_enforces()
        argv = [
            *(runtime, "run", "--name", name, *_ALWAYS, "--user", user),
            # Either runtime would otherwise pass on the user's proxy settings.
            *(["--http-proxy=false"] if is_podman else _NO_PROXIES),
            *(["--security-opt", "label=disable"] if lifts_selinux else []),
            *([] if network is True else ["--network", network or "none"]),
            *layout.arguments,
            *("--workdir", str(mounts.WORKSPACE)),
            *launcher.options,
            *("--entrypoint", launcher.python or DEFAULT_PYTHON, str(launcher.image)),
            *PYTHON_ARGUMENTS,
        ]
        remove = [runtime, "rm", "--force", *(["--time", "0"] if is_podman else []), name]
        env = host_environment() | {"PATH": safe_search_path(context)}
        inside = SandboxSpec(Path(mounts.WORKSPACE), backend="none", memory=settings.sandbox.memory)
        # The mounts do the hiding. The relay needs these settings only so that it loads no hidden
        # file as variables.
        inside = replace(
            inside,
            for_agent=not context.config.is_for_a_person,
            hide=settings.sandbox.hide,
            read_only=settings.read_only,
            env_files=settings.env_files,
            read=settings.sandbox.read,
        )
        overrides = {
            "workspace": str(mounts.WORKSPACE),
            "scratch": str(mounts.SCRATCH),
            "inherit": ["*"],  # The image's own variables.
            "sandbox": replace(inside, dir=context.options.dir).to_json(),
            "inner_mounts": layout.inner_mounts,
        }
        container = _Container(name, argv, remove, env, self._reaper, stdio)
        advice = layout.confinement.advice
        if lifts_selinux:
            advice += (_SELINUX_ADVICE,)
        confinement = replace(layout.confinement, advice=advice)
        return OpenStream(container, f"a container of {launcher.image}", overrides, confinement)

    async def close(self) -> None:
        pass


def _selinux_enforces() -> bool:
    with suppress(OSError):
        return _SELINUX_SWITCH.read_text().strip() == "1"
    return False


class _Container:
    """The `Transport` of one container, which also makes sure that it is removed.

    A container normally ends when its stdin closes. But a cell can suspend the relay, and the
    container is not a child of the host, so it may have to be removed by name.
    """

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        remove: Sequence[str],
        env: Mapping[str, str],
        reaper: Reaper,
        stdio: tuple[int, int],
    ) -> None:
        self._name, self._remove, self._env, self._reaper = name, remove, env, reaper
        reaper.run_last(name, remove, env)
        try:
            self._client = Program(argv, env, Path("/"), reaper, stdio)
        except BaseException:
            reaper.forget(name)
            raise

    async def last_words(self) -> str:
        return await self._client.last_words()

    async def close(self, grace: float) -> None:
        await asyncio.wait([self._client.exited], timeout=grace)
        has_ended = self._client.exited.done() and self._client.exited.result() == 0
        await self._client.close(0)
        if not has_ended:
            with suppress(OSError), open(os.devnull, "r+b") as empty:  # noqa: ASYNC230
                stdio = empty.fileno(), empty.fileno()
                remover = Program(self._remove, self._env, Path("/"), self._reaper, stdio)
                await remover.close(_REMOVE_SECONDS)
        self._reaper.forget(self._name)
