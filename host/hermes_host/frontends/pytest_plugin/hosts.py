"""The hosts that the fixture `hermes_host` returns, which have methods to fake their tools."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hermes_host.blocking import BlockingHost
from hermes_host.cells.context import HostContext
from hermes_host.cells.result import CellResult
from hermes_host.frontends.pytest_plugin.fakes import UNSET, Fake
from hermes_host.frontends.pytest_plugin.settings import as_document
from hermes_host.frontends.pytest_plugin.state import FixtureState, tool_named
from hermes_host.host import Host
from hermes_host.host_view import HostView
from hermes_host.sessions.session import Session
from hermes_host.tools.functions import check_name
from hermes_host.tools.servers.base import NoAnswer
from hermes_host.tools.servers.listing import read_tools
from hermes_host.tools.tool import Answer, Send, Tool
from hermes_kernel.errors import ToolUnavailable
from hermes_stubs.spec import HOST


class _Controls:
    """The methods that both kinds of fixture add to a host.

    None of them waits and any thread may call them, so a fake can use them while a cell runs.
    """

    _state: FixtureState
    async_host: Host

    @property
    def workspace(self) -> Path:
        """The folder that cells run in."""
        return self._state.workspace

    def configure(self, **options: Any) -> None:
        """Change `mcp_servers`, or keys of `code_execution`. Raises ConfigError."""
        __tracebackhide__ = True
        self._state.settings.change(as_document(options))

    def fake(
        self,
        name: str,
        answer: Any = UNSET,
        *,
        read_only: bool | None = None,
        trust: str | None = None,
        description: str | None = None,
        schema: dict[str, Any] | None = None,
    ) -> None:
        """Fake `server/tool` with a value, a function or an exception, or change its fake."""
        __tracebackhide__ = True
        tool = tool_named(name)
        if tool.server == HOST:
            check_name(tool.tool)
        fake = self._state.fake(
            tool, answer, trust, read_only=read_only, description=description, schema=schema
        )
        if tool.server == HOST:
            self.async_host.catalog.register(_as_function(tool.tool, fake))

    def unfake(self, name: str) -> None:
        """Remove a fake. The server's real tool applies again, if there is one."""
        __tracebackhide__ = True
        tool = tool_named(name)
        self._state.unfake(tool)
        if tool.server == HOST:
            self.async_host.catalog.unregister(tool.tool)


class _ReportingView(HostView):
    """Adds each cell to the report of a failed test."""

    _state: FixtureState

    async def session(self, *args: Any, **options: Any) -> Session:
        session = await super().session(*args, **options)
        self._state.report.watch(session)
        return session

    async def run_python(self, code: str | None = None, **options: Any) -> CellResult:
        run = super().run_python(code, **options)
        return await self._state.report.watch_run(code or options.get("steps"), run)

    async def run_command(self, command: str | None = None, **options: Any) -> CellResult:
        run = super().run_command(command, **options)
        return await self._state.report.watch_run(command or options.get("steps"), run)

    async def run_script(self, name: Any, args: Sequence[Any] = (), **options: Any) -> CellResult:
        run = super().run_script(name, args, **options)
        return await self._state.report.watch_run(f"# The script {name}, with {list(args)}", run)

    def view_for(self, context: HostContext) -> HostView:
        view = _ReportingView(context.catalog, self.running, context)
        view._state = self._state
        return view


class HostFixture(_Controls, Host, _ReportingView):
    """The host of an async test."""

    def __init__(self, state: FixtureState) -> None:
        super().__init__(approve=state.approve)
        self._state = state
        self.async_host = self
        self.catalog.source = state.settings
        self.catalog.connect = state.connect
        self.catalog.wrap_function = state.wrap_function
        self.started_in = state.root
        state.report.warnings = self._catalog_warnings

    def _catalog_warnings(self) -> list[str]:
        """Return the warnings. Unlike `warnings`, this changes nothing and needs no loop."""
        servers = list(self.catalog.servers.values())
        down = [f"The server {s.name!r} is unavailable: {s.failure}." for s in servers if s.failure]
        return [*self._state.settings.latest.warnings, *down]


class BlockingHostFixture(_Controls, BlockingHost):
    """The host of a test that is not async."""

    def __init__(self, state: FixtureState) -> None:
        super().__init__()
        self._state = state
        self.async_host = HostFixture(state)


def _as_function(name: str, fake: Fake) -> Tool:
    """Return a fake as one of the host's own functions, which have no connection."""

    async def run(_: Tool, arguments: dict[str, Any], send: Send) -> Answer:
        try:
            return Answer(await fake.call(arguments, wrapped=False))
        except NoAnswer as error:
            raise ToolUnavailable(f"{name} {error.why}.", name, error.may_have_run) from None

    return replace(read_tools(HOST, [fake.entry(name, None)])[name], run=run)
