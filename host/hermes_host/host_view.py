"""The operations of a host, as its owner or one of an application's users sees them."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from hermes_host.cells.result import CellResult
from hermes_host.config.remembered import RememberedRule
from hermes_host.config.scope import new_scope
from hermes_host.errors import HostError
from hermes_host.launchers.base import KernelOptions
from hermes_host.sandbox.spec import Confinement
from hermes_host.storage import remembered
from hermes_host.storage.artifacts import Artifact, ArtifactStore, find_anyones
from hermes_host.storage.history.reading import NOBODY, Filter, find
from hermes_host.storage.names import NameIsClosing
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.approvals.requests import ApprovalRequest, Approver, Response
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.discovery import Discovery
from hermes_host.tools.methods import ToolMethods
from hermes_host.tools.records import ToolStatus, Verdict
from hermes_host.tools.targets import target_named
from hermes_kernel import arguments as encoding

if TYPE_CHECKING:  # These are imported later, while the first kernel starts.
    from hermes_host.cells.context import HostContext
    from hermes_host.running import Running
    from hermes_host.services import Service
    from hermes_host.sessions.pool import Pool
    from hermes_host.sessions.runs import RunOptions, Runs
    from hermes_host.sessions.session import Session
    from hermes_host.storage.scripts import ScriptInfo

# How long to wait for another host to finish saving a session of the same name.
_NAME_SECONDS = 35

ANYONE: Any = object()
"""The default for `identity` where None already means the user who has no identity."""
Steps = Sequence[Mapping[str, Any]]


class HostView(ToolMethods):
    """Opens sessions, runs code and reads what is stored, all within one context.

    `Host` extends this with the means to start and to close. The servers for MCP and HTTP take a
    view, so that they work alike for a whole host and for one user of it.
    """

    def __init__(
        self, catalog: Catalog, running: Running | None = None, context: HostContext | None = None
    ) -> None:
        """A host has neither `running` nor `context` until it has started."""
        self._catalog = catalog
        self._discovery = Discovery(catalog) if context is None else context.discovery
        self._running = running
        self._context = context
        self.started_in = Path.cwd() if context is None else context.shared.started_in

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
        """Open a session, or return the session that `identity` already has under this name.

        A named session resumes with its saved variables, even if an earlier host saved them.
        `workspace` is the folder that its cells run in. Registered functions receive `context` as
        `ToolContext.value`. `policy` holds keys of `code_execution`, and can only narrow what the
        config allows. `mcp_servers` adds servers for this session alone, and `approve` answers its
        approval requests.

        If the session is already open, each of `context`, `policy`, `mcp_servers` and `approve`
        that is given replaces the earlier value.
        """
        scope = new_scope(identity, workspace)
        deadline = time.monotonic() + _NAME_SECONDS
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
        """Run code in a fresh kernel, which is stopped afterwards.

        Give either `code` or `steps`. Each step is a dict with `code` or `command`, and gets its
        own kernel. The steps share one budget of tool calls. They run in order until one fails, or
        all at once with `parallel`.
        """
        return await self.runs.run("code", code, steps, parallel, **options)

    async def run_command(
        self,
        command: str | None = None,
        *,
        steps: Steps | None = None,
        parallel: bool = False,
        **options: Unpack[RunOptions],
    ) -> CellResult:
        """Run a shell command in a fresh sandbox. The other arguments are as for `run_python`."""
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
        """List the saved scripts, which `run_script` can run by name."""
        return await asyncio.to_thread((await self.context.scripts()).listing)

    async def history(
        self, /, id: str | None = None, *, limit: int = 20, whole: bool = False, **filters: Any
    ) -> list[dict[str, Any]]:
        """Return up to `limit` recorded cells, the newest first.

        With an `id` or with `whole`, each entry includes its code, output and calls. The filters
        are session, source, folder, status, text, since and until (Unix times), before (a cell's
        id), tool, calls (`refused` or `written`), arguments and identity. Without the identity
        filter, everyone's cells are returned.
        """
        if "identity" in filters:
            filters["identity"] = filters["identity"] or NOBODY
        await self.context.shared.history.flush()
        folder, wanted = self.catalog.usable_config().state_folder, Filter(id, **filters)
        return await asyncio.to_thread(find, folder, wanted, limit, whole=whole or id is not None)

    async def artifact(self, id: str, *, identity: str | None = ANYONE) -> tuple[Artifact, Path]:
        """Look up an artifact by its id or URI, and return it with the path of its file.

        Without `identity`, everyone's artifacts are searched. Raises NotFound.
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
        """Stop the app in the folder `path`, and return whether there was one to stop."""
        return await self.running.apps.stop(path)

    async def service_logs(self, path: str | Path) -> str:
        """Return the end of the output of the latest app in `path`, even if it has ended."""
        return self.running.apps.logs(path)

    async def tools(self) -> list[ToolStatus]:
        """List every tool, callable or not. This also starts the servers that are not exposed."""
        self._check_open()
        return await self._discovery.statuses()

    async def why(self, tool: str, arguments: Mapping[str, Any] | None = None) -> Verdict:
        """Return what the gate would decide about this call in a new cell.

        The call is not sent, and no approval is requested. If `arguments` is left out, the tool's
        required arguments are not reported as missing.
        """
        given = None if arguments is None else encoding.encode_arguments(arguments)
        return await self.context.broker.why(target_named(tool), given)

    async def approvals(self) -> list[ApprovalRequest]:
        """List the approval requests in the inbox, oldest first. Needs `approval_inbox: true`."""
        return [pending.request for pending in self.context.shared.approvals.inbox()]

    async def answer(self, id: str, choice: Response = "call") -> None:
        """Answer a request from `approvals()`. Raises NotFound if it is no longer waiting."""
        self.context.shared.approvals.answer_in_inbox(id, choice)

    async def remembered(self) -> list[RememberedRule]:
        """List the rules that `always` and `always_any` stored, for every project and identity."""
        folder = self.catalog.usable_config().state_folder
        return (await asyncio.to_thread(remembered.list_remembered, folder))[0]

    async def forget(self, id: str) -> None:
        """Take back a rule from `remembered()`, in every live host. Raises NotFound."""
        await asyncio.to_thread(remembered.forget, self.catalog.usable_config().state_folder, id)

    async def stubs(self) -> dict[str, str]:
        """Return the text of `hermes_tools.py` and `hermes_tools.pyi`, by file name."""
        from hermes_host.tools import templates
        from hermes_stubs.render.standalone import standalone_module
        from hermes_stubs.render.typed_module import module_interface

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
        """Describe the sandbox that the next kernel would get.

        The result names its `backend`, and has `warnings` about what that does not enforce. Raises
        HostError if no kernel could be started.
        """
        context = self.context
        return await context.shared.launcher.confinement(context.launch_context())

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The event loop that the host runs on. Its methods must be called on that loop."""
        return self.running.loop

    # The rest is for the frontends.

    @property
    def catalog(self) -> Catalog:
        return self._catalog

    @property
    def is_running(self) -> bool:
        return self._running is not None and not self._running.is_closing

    @property
    def running(self) -> Running:
        """The parts that exist only while the host runs.

        This property and those below raise HostError unless the host is running.
        """
        self._check_open()
        assert self._running is not None
        return self._running

    @property
    def context(self) -> HostContext:
        self._check_open()
        assert self._context is not None
        return self._context

    @property
    def pool(self) -> Pool:
        return self.running.pool

    @property
    def runs(self) -> Runs:
        return self.running.runs(self.context)

    def view_for(self, context: HostContext) -> HostView:
        """Return a view of this host that is limited to a context from `context.for_session`."""
        return HostView(context.catalog, self.running, context)

    def _check_open(self) -> None:
        if not self.is_running:
            raise HostError("The host is not running. Use it inside `async with Host(...)`.")
