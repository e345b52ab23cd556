"""The host, which owns the config, the servers and the sessions, from its start to its close."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from hermes_host.config.scope import checked_identity
from hermes_host.config.source import ConfigLike, find_config
from hermes_host.errors import HostError
from hermes_host.host_view import HostView
from hermes_host.launchers.sandbox_spec import config_source
from hermes_host.processes.reaper import Reaper
from hermes_host.storage.folders import RuntimeFolder
from hermes_host.storage.listings import ListingFiles
from hermes_host.tools.approvals.requests import Approver, checked_approver
from hermes_host.tools.catalog import Catalog

if TYPE_CHECKING:  # These are imported later, while the first kernel starts.
    from starlette.types import ASGIApp

    from hermes_host.launchers.configured import ConfiguredLauncher
    from hermes_host.processes.confined import ConfinedProcess
    from hermes_host.serving.http.embedded import Authenticate


class Host(HostView):
    """Runs cells in sandboxed kernels, and decides each of their tool calls.

    Use it as `async with Host(config) as host`, and open a session with `await host.session()`.

    `config` is a path, a dict, a `Config`, or None for the defaults. A file is read again whenever
    it changes. `read_only=True` makes the host read-only, whatever the config says.

    `approve` is the function that answers approval requests. Without it, a call that needs approval
    is refused, or waits in the inbox if `approval_inbox` is on.

    With `lazy`, no server or kernel starts until it is needed. `for_a_person` gives cells the
    defaults of a notebook instead of an agent's: they can write the workspace and read its `.env`
    files.

    `client` picks one of the clients that the config follows, and by default all are followed.
    `client_command_line` is the command that started that client, whose flags then count too.

    Raises ConfigError if the config cannot be read or is not valid.
    """

    def __init__(
        self,
        config: ConfigLike = None,
        *,
        read_only: bool = False,
        approve: Approver | None = None,
        lazy: bool = False,
        for_a_person: bool = False,
        client: str | None = None,
        client_command_line: Sequence[str] = (),
    ) -> None:
        self._approve = checked_approver(approve)
        self._lazy = lazy
        self._reaper = Reaper()
        source = config_source(
            config,
            read_only=read_only,
            for_a_person=for_a_person,
            client=client,
            client_command_line=client_command_line,
        )
        super().__init__(Catalog(source, self._reaper, _confine_server, ListingFiles()))
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """Make a host with the config that the environment points to.

        That is the file named in HERMES_KERNEL_CONFIG, or else the user's `config.yaml`, or else
        the defaults. `options` are the keywords of `Host`.
        """
        return cls(find_config(), **options)

    async def start(self) -> None:
        """Start the host, and begin connecting to the exposed servers without waiting for them.

        `async with` calls this for you. Raises HostError if the host was started or closed before.
        """
        if self.has_started or self._closing is not None:
            raise HostError("A host can be started only once.")
        from hermes_host.cells.context import HostContext, SharedResources
        from hermes_host.kernels.start import Spare

        shared = SharedResources(self._launcher, RuntimeFolder(), self.started_in)
        self._context = context = HostContext(shared, self.catalog, self._approve)
        starts_late = self.catalog.starts_late
        context.spare = Spare(shared.starter, context.launch_context, expects_one=starts_late)
        try:
            if not (self._lazy or starts_late):
                await context.spare.head_start()
            from hermes_host.running import Running

            if self._closing is None:
                self._running = Running(context, self._reaper)
                await self._running.open(follow=not self._lazy)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """Close every session, and stop every kernel and server. A second call does no harm."""
        if self._running is not None:
            self._running.is_closing = True
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def erase(self, identity: str) -> None:
        """End an identity's sessions, and delete all that is stored for it.

        That is its history, snapshots, artifacts, remembered answers, kept files and packages, and
        the workspace that the host made for it. A folder that was given as `workspace=` stays.
        A session that is opened meanwhile waits, and starts with nothing.

        Raises HostError if anything is left, as when another host has a session of the identity.
        """
        await self.running.erase(checked_identity(identity))

    async def serve_stdio(
        self,
        *,
        tools: Collection[str] = ("execute_code",),
        client: str | None = None,
        yield_after: float | None = None,
    ) -> None:
        """Serve MCP on stdin and stdout until the client disconnects.

        From then on, what the program prints goes to stderr. A host that has not been started is
        started, and closed at the end. The keywords are as for `hermes-kernel serve`.
        """
        from hermes_host.serving.mcp.description import ServerDescription
        from hermes_host.serving.mcp.stdio import serve_stdio

        description = ServerDescription(self, tools, client=client, yield_after=yield_after)
        starts = not self.has_started
        try:
            await serve_stdio(self, description, self.start if starts else None)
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
        """Return an ASGI app that serves MCP at /mcp and the HTTP API at /v1.

        `authenticate` receives a Starlette `Request` and says who the user is. It returns an
        identity, `(identity, policy)`, a dict of the keywords of `session`, or None to refuse the
        request. `tools` names the tools that are offered over MCP. `origins` lists the other sites
        whose pages may call the app.
        """
        from hermes_host.serving.http.embedded import EmbeddedApp

        return EmbeddedApp(self, self._started_if_need_be, authenticate, tools, origins)

    @property
    def has_started(self) -> bool:
        return self._context is not None

    @asynccontextmanager
    async def _started_if_need_be(self) -> AsyncIterator[None]:
        """Start the host and close it afterwards, unless the application has started it."""
        if self.has_started:
            yield
        else:
            async with self:
                yield

    async def _close(self) -> None:
        context = self._context
        if context is None:
            return
        assert context.spare is not None
        try:
            if self._running is not None:
                await self._running.close()
            await asyncio.gather(context.spare.close(), context.shared.close())
            await self._launcher.close()
        finally:
            self._reaper.close()
            context.shared.runtime.close()

    @cached_property
    def _launcher(self) -> ConfiguredLauncher:
        from hermes_host.launchers.configured import ConfiguredLauncher

        return ConfiguredLauncher(self._reaper)


async def _confine_server(*arguments: Any) -> ConfinedProcess:
    """Call `confine_server`, which is imported only once a server needs a sandbox."""
    from hermes_host.launchers.servers.confined import confine_server

    return await confine_server(*arguments)
