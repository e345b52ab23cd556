"""The host: owns the config, the servers and the sessions."""

from __future__ import annotations

import asyncio
import copy
import os
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from hermes_host.cells.result import CellResult
from hermes_host.config.scope import new_scope
from hermes_host.config.source import ConfigLike, find_config
from hermes_host.errors import HostError
from hermes_host.launchers.base import KernelOptions
from hermes_host.launchers.sandbox_spec import config_source
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.confinement import Confinement
from hermes_host.storage.artifacts import Artifact, ArtifactStore, find_anyones
from hermes_host.storage.folders import RuntimeFolder
from hermes_host.storage.history.reading import NOBODY, Filter, find
from hermes_host.storage.names import NameIsClosing
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.discovery import Discovery
from hermes_host.tools.methods import ToolMethods
from hermes_host.tools.questions import Approval, ApprovalRequest, Approver, checked_approver
from hermes_host.tools.records import ToolStatus, Verdict
from hermes_host.tools.targets import target_named
from hermes_kernel import arguments as encoding

if TYPE_CHECKING:  # These are imported later, while the first kernel starts.
    from starlette.types import ASGIApp

    from hermes_host.cells.host_context import HostContext
    from hermes_host.frontends.http.users import Authenticate
    from hermes_host.launchers.configured import ConfiguredLauncher
    from hermes_host.processes.child import Child
    from hermes_host.running import Running
    from hermes_host.services import Service
    from hermes_host.sessions.pool import Pool
    from hermes_host.sessions.runs import RunOptions, Runs
    from hermes_host.sessions.session import Session
    from hermes_host.storage.scripts import ScriptInfo

# For another host to finish saving a session.
_NAME_SECONDS = 35

ANYONE: Any = object()
Steps = Sequence[Mapping[str, Any]]


class Host(ToolMethods):
    """Runs cells in kernels, and decides each of their tool calls.

    `config` is a path, a dict, a `Config`, or None for the defaults. A file is read again whenever
    it changes. `read_only=True` holds whatever the config says. `approve` is asked about the calls
    that need a yes; without it they are refused, or wait in the inbox if that is on. With `lazy`,
    no server or kernel is started until it is needed. `for_a_person` gives cells the defaults of a
    notebook in place of an agent's: they can write the workspace and read its `.env` files.
    Raises ConfigError.
    """

    def __init__(
        self,
        config: ConfigLike = None,
        *,
        read_only: bool = False,
        approve: Approver | None = None,
        lazy: bool = False,
        for_a_person: bool = False,
    ) -> None:
        self._approve = checked_approver(approve)
        self._lazy = lazy
        self._reaper = Reaper()
        source = config_source(config, read_only=read_only, for_a_person=for_a_person)
        self._catalog = Catalog(source, self._reaper, _confine_server)
        self._discovery = Discovery(self.catalog)
        self.started_in = Path.cwd()
        self._started: HostContext | None = None
        self._view: HostContext | None = None
        self._running: Running | None = None
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """With the file in HERMES_KERNEL_CONFIG, else the user's `config.yaml`, else defaults."""
        return cls(find_config(), **options)

    async def start(self) -> None:
        """Begin connecting to the exposed servers, without waiting for them."""
        if self._started is not None or self._closing is not None:
            raise HostError("A host can be started only once.")
        from hermes_host.cells.host_context import HostContext

        self._started = context = HostContext(
            self.catalog, self._launcher, RuntimeFolder(), self.started_in, self._approve
        )
        try:
            if not self._lazy:
                await context.spare.head_start()
            from hermes_host.running import Running

            if self._closing is None:
                self._running = Running(context, self._reaper)
                await self._running.open(follow=not self._lazy)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """End every kernel and server."""
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def session(
        self,
        name: str | None = None,
        *,
        identity: str | None = None,
        context: object = None,
        workspace: str | os.PathLike[str] | None = None,
        policy: Mapping[str, Any] | None = None,
        mcp_servers: Mapping[str, Any] | None = None,
        approve: Approver | None = None,
    ) -> Session:
        """A new session, or `identity`'s of this name, which an earlier host may have saved.

        `context` is for registered functions; `policy` holds keys of `code_execution`, and can only
        narrow. Of a session that is open, each that is given replaces what it had.
        """
        scope, deadline = new_scope(identity, workspace), time.monotonic() + _NAME_SECONDS
        while True:
            try:
                if (found := await self.pool.find(name, scope)) is not None:
                    found.context.change(policy, mcp_servers, context, approve)
                    return found
                own = self.context.for_session(scope.having(policy, mcp_servers), context, approve)
                return self.pool.open(name, KernelOptions(), own)
            except NameIsClosing:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.05)

    async def run_python(
        self,
        code: str | None = None,
        *,
        steps: Steps | None = None,
        parallel: bool = False,
        **options: Unpack[RunOptions],
    ) -> CellResult:
        """Run code in a fresh kernel, or several steps, each in its own, on one budget."""
        return await self.runs.run("code", code, steps, parallel, **options)

    async def run_command(
        self,
        command: str | None = None,
        *,
        steps: Steps | None = None,
        parallel: bool = False,
        **options: Unpack[RunOptions],
    ) -> CellResult:
        """Like `run_python`, for the shell."""
        return await self.runs.run("command", command, steps, parallel, **options)

    async def run_script(
        self,
        name: str | os.PathLike[str],
        args: Sequence[str | os.PathLike[str]] = (),
        *,
        export: str | None = None,
        **options: Unpack[RunOptions],
    ) -> CellResult:
        """Run a saved script, or the script or notebook at a path, in a fresh kernel."""
        return await self.runs.run_script(name, args, export, by_user=True, **options)

    async def scripts(self) -> list[ScriptInfo]:
        return await asyncio.to_thread((await self.context.scripts()).listing)

    async def history(
        self, /, id: str | None = None, *, limit: int = 20, whole: bool = False, **filters: Any
    ) -> list[dict[str, Any]]:
        """Recorded cells, the newest first. With an `id` or `whole`, with code, output and calls.

        The filters are session, source, folder, status, text, tool, since (a Unix time), calls
        (`refused` or `written`) and identity. With no identity, it shows everyone's.
        """
        if "identity" in filters:
            filters["identity"] = filters["identity"] or NOBODY
        await self.context.history.flush()
        folder, wanted = self.catalog.usable_config().state_folder, Filter(id, **filters)
        return await asyncio.to_thread(find, folder, wanted, limit, whole=whole or id is not None)

    async def artifact(self, id: str, *, identity: str | None = ANYONE) -> tuple[Artifact, Path]:
        """An artifact's reference and its file, by id or by URI. Raises NotFound.

        With no `identity`, it may be anyone's.
        """
        self._check_open()
        config = self.catalog.usable_config()
        if identity is ANYONE:
            return await asyncio.to_thread(find_anyones, config, id)
        store = ArtifactStore(config.model_copy(update={"identity": identity}))
        return await asyncio.to_thread(store.find, id)

    async def start_service(
        self, path: str | Path, command: str, port: int | None = None
    ) -> Service:
        """Start an app in the folder `path`, and wait until it is ready."""
        return await self.running.apps.start(path, command, port)

    async def stop_service(self, path: str | Path) -> bool:
        """Whether there was one to stop."""
        return await self.running.apps.stop(path)

    async def service_logs(self, path: str | Path) -> str:
        return self.running.apps.logs(path)

    async def tools(self) -> list[ToolStatus]:
        """Every tool, callable or not. This starts the servers that are not exposed, too."""
        self._check_open()
        return await self._discovery.statuses()

    async def why(self, tool: str, arguments: Mapping[str, Any] | None = None) -> Verdict:
        """What the gate would do with this call in a new cell. Nothing is sent, and nobody asked.

        With no `arguments` at all, the schema's required ones are not missed.
        """
        given = None if arguments is None else encoding.encode_arguments(arguments)
        return await self.context.broker.why(target_named(tool), given)

    async def approvals(self) -> list[ApprovalRequest]:
        """The questions in the inbox, the oldest first. It needs `approval_inbox: true`."""
        return [pending.request for pending in self.context.approvals.inbox()]

    async def answer(self, id: str, choice: Approval = "call") -> None:
        """Answer one of `approvals()`. Raises NotFound if it no longer waits."""
        self.context.approvals.answer_in_inbox(id, choice)

    async def stubs(self) -> dict[str, str]:
        """The text of `hermes_tools.py` and `hermes_tools.pyi`, by file name."""
        from hermes_host.tools import templates
        from hermes_stubs.standalone import standalone_module
        from hermes_stubs.typed_module import module_interface

        self._check_open()
        specs = await self._discovery.specs()
        redact = self.catalog.source.redactor.text

        def write() -> dict[str, str]:
            return {
                "hermes_tools.py": redact(
                    standalone_module(specs, templates.client(), templates.argument_encoder())
                ),
                "hermes_tools.pyi": redact(module_interface(specs, templates.fixed_interface())),
            }

        return await run_cpu_bound(write)

    async def sandbox(self) -> Confinement:
        """The `backend` that the next kernel gets, with `warnings` on what it does not enforce.

        Raises HostError if no kernel could be started.
        """
        context = self.context
        return await context.launcher.survey(context.launch_context())

    async def serve_stdio(
        self,
        *,
        tools: Collection[str] = ("execute_code",),
        client: str | None = None,
        yield_after: float | None = None,
    ) -> None:
        """Be an MCP server on stdin and stdout, until the client leaves.

        From then on, what the program prints goes to stderr. A host that has not been started is
        started, and closed at the end. The keywords are as for `hermes-kernel serve`.
        """
        from hermes_host.frontends.mcp.offer import ClientOffer
        from hermes_host.frontends.mcp.stdio import serve_stdio

        offer = ClientOffer(self, tools, client=client, yield_after=yield_after)
        starts = not self.has_started
        try:
            await serve_stdio(self, offer, self.start if starts else None)
        finally:
            if starts:
                await self.close()

    def asgi_app(
        self,
        *,
        authenticate: Authenticate,
        tools: Collection[str] = ("execute_code",),
        origins: Collection[str] = (),
    ) -> ASGIApp:
        """MCP at /mcp and the API at /v1, for the users of an application.

        `authenticate` maps a Starlette `Request` to an identity, to `(identity, policy)`, to a dict
        of `session`'s keywords, or to None. `tools` are those offered over MCP. `origins` are
        those of other sites whose pages may call it.
        """
        from hermes_host.frontends.http.embedded import EmbeddedApp

        return EmbeddedApp(self, authenticate, tools, origins)

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The one that it runs on, and that its methods must be called on."""
        return self.running.loop

    # The rest is for the frontends.

    @property
    def catalog(self) -> Catalog:
        return self._catalog

    @property
    def has_started(self) -> bool:
        return self._started is not None

    @property
    def is_running(self) -> bool:
        return self._running is not None and self._closing is None

    def seen_through(self, context: HostContext) -> Self:
        """This host, with all that it runs and shows limited to one of `context.for_session`."""
        view = copy.copy(self)
        view._view, view._catalog, view._discovery = context, context.catalog, context.discovery
        return view

    @property
    def context(self) -> HostContext:
        """This and the next three raise HostError unless the host is running."""
        return self._view or self.running.context

    @property
    def pool(self) -> Pool:
        return self.running.pool

    @property
    def runs(self) -> Runs:
        return self.running.runs(self.context)

    @property
    def running(self) -> Running:
        self._check_open()
        assert self._running is not None
        return self._running

    def _check_open(self) -> None:
        if not self.is_running:
            raise HostError("The host is not running. Use it inside `async with Host(...)`.")

    async def _close(self) -> None:
        if (context := self._started) is not None:
            try:
                if self._running is not None:
                    await self._running.close()
                await context.close()
                await self._launcher.close()
            finally:
                self._reaper.close()
                context.runtime.close()

    @cached_property
    def _launcher(self) -> ConfiguredLauncher:
        from hermes_host.launchers.configured import ConfiguredLauncher

        return ConfiguredLauncher(self._reaper)


async def _confine_server(*arguments: Any) -> Child:
    from hermes_host.launchers.confined_server import confine_server

    return await confine_server(*arguments)
