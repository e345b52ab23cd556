"""Routes all that a kernel sends to the cell that it belongs to, and answers its requests.

A request names its cell by a ticket, which counts only between `admit` and `dismiss`. Output that
arrives while no cell is admitted is called late, and becomes a warning in the next result.
"""

import asyncio
import os
from contextvars import Context
from functools import partial
from typing import Any

from hermes_host.cells.cell import Cell
from hermes_host.cells.context import HostContext
from hermes_host.cells.deliverables import Delivery, deliver
from hermes_host.cells.events import Display
from hermes_host.cells.installs import install_for_an_import, install_through_the_gate
from hermes_host.cells.output import strip_ansi
from hermes_host.cells.request import Owner
from hermes_host.cells.tables import Tables
from hermes_host.config.secrets.redaction import RedactedStream, redacted_result
from hermes_host.errors import HostError, InstallsAreOff, LaunchError
from hermes_host.kernels import messages
from hermes_host.kernels.connection import KernelConnection
from hermes_host.launchers.base import KernelOptions, StreamName
from hermes_host.policy import gate
from hermes_host.storage.history.reading import NOBODY, Filter, find
from hermes_host.tasks import is_large_request
from hermes_host.tools import file_writes
from hermes_host.tools.records import CallRecord, caller
from hermes_host.tools.refusals import RefusedLookup, enforce
from hermes_host.tools.returned_values import Recipient, recipient
from hermes_host.tools.targets import Member
from hermes_kernel.errors import BadRequest, ToolError, ToolFailed
from hermes_stubs.spec import HOST

_LATE_CHARACTERS = 1000
# The fields of a history entry that a cell may read.
_CELL_KEYS = ("id", "started_at", "status", "label", "preview", "code", "output", "result", "error")


class RequestRouter:
    """Serves the requests and the output of one session, notebook or guest program."""

    def __init__(
        self, context: HostContext, owner: Owner, options: KernelOptions | None = None
    ) -> None:
        self.context = context
        self.owner = owner
        self.tables = Tables(context)
        self._stored = StoredForCells(context, options)
        self._admitted: dict[str, tuple[Cell, KernelConnection | None]] = {}
        self._late = RedactedStream(context.redactor)
        self._late_text = ""
        self._late_length = 0

    def admit(self, cell: Cell, kernel: KernelConnection | None) -> None:
        """Begin to accept a cell's ticket. With subshells or widgets, several are live at once."""
        self._drain(kernel)
        self._admitted[cell.ticket.token] = cell, kernel
        if kernel is not None and kernel.proxy is not None:
            kernel.proxy.admit(cell)

    def dismiss(self, cell: Cell) -> None:
        """Collect the cell's remaining output, and stop accepting its ticket."""
        if cell.ticket.token in self._admitted:
            _, kernel = self._admitted[cell.ticket.token]
            self._drain(kernel, but=cell)
            if kernel is not None and kernel.proxy is not None:
                kernel.proxy.dismiss(cell)
            del self._admitted[cell.ticket.token]

    def context_of(self, ticket: str | None) -> Context | None:
        """Return the context variables in which to serve a request with this ticket."""
        cell = self._cell(ticket)
        return cell.context_variables.copy() if cell else None

    def on_redacted(self, request: messages.Request) -> None:
        """Warn the cell that a secret was redacted from the result of its call."""
        if isinstance(request, messages.CallTool) and (cell := self._cell(request.ticket)):
            cell.warn_of_call(redacted_result(str(request.tool)))

    def on_output(self, stream: StreamName, text: str) -> None:
        """Give output to the admitted cell. This is for a kernel that runs one cell at a time."""
        if self._admitted:
            next(iter(self._admitted.values()))[0].write(stream, text)
        else:
            self._add_late(text)

    def take_late_output(self) -> str | None:
        """Return a warning with what earlier cells' threads, tasks and processes have printed."""
        text, length = (self._late_text + self._late.flush()).strip(), self._late_length
        self._late_text, self._late_length = "", 0
        if not text:
            return None
        part = f" (the end of {length:,} characters)" if length > _LATE_CHARACTERS else ""
        return f"Work left by an earlier cell printed{part}: {text}"

    async def handle(self, request: messages.Request) -> Any:
        """Answer one request from the kernel. Raises ToolError."""
        discovery = self.context.discovery
        match request:
            case messages.CallTool():
                return await self._call(request)
            case messages.WriteFile():
                return await self._write_file(request)
            case messages.Afford() | messages.Announce():
                return await self._afford(request)
            case messages.GetBudget():
                return self._budget(request)
            case messages.GetStub(server=None):
                return await self._stub(request)
            case messages.GetStub(server=str(server)):
                return await discovery.stub(Member(server, request.name, request.exact))
            case messages.ListNames():
                return await discovery.names(request.server)
            case messages.ListServers():
                return await discovery.servers()
            case messages.Describe():
                return await discovery.describe(request.name)
            case messages.Search():
                return await discovery.search(request.query, request.limit)
            case messages.Show():
                return self._show(request)
            case messages.Install():
                return await self._install(request)
            case messages.GetTable():
                cell = self._cell(request.ticket)
                return await self.tables.make(request.kind, request.query, cell)
            case messages.GetScript():
                return await self._script(request)
            case messages.ListScripts():
                return await self._stored.scripts()
            case messages.GetHistory():
                cell, _ = self._live(request.ticket, "get_history")
                return await self._stored.history(request, cell)
            case (
                messages.WriteLog()
                | messages.EmitValue()
                | messages.BeginUpload()
                | messages.AddChunk()
            ):
                return await self._deliver(request)
            case messages.LateOutput():
                return self._add_late(request.data.decode(errors="replace"))
        raise BadRequest(f"A {request.op!r} request has no place on this socket.")

    def _drain(self, kernel: KernelConnection | None, but: Cell | None = None) -> None:
        """Read the kernel's pending output.

        An incomplete character is held back only if another cell remains that could complete it.
        """
        if kernel is not None:
            others = (cell for cell, _ in self._admitted.values() if cell is not but)
            kernel.drain_output(final=not any(cell.request.ends_with_reply for cell in others))

    def _cell(self, ticket: str | None) -> Cell | None:
        return self._admitted[ticket][0] if ticket in self._admitted else None

    def _live(self, ticket: str | None, name: str) -> tuple[Cell, KernelConnection | None]:
        """Return a ticket's cell and kernel, or refuse the request `name` unless it is live."""
        cell = self._cell(ticket)
        enforce(gate.check_ticket(cell.ticket if cell else None, name), name)
        return self._admitted[str(ticket)]

    async def _deliver(self, request: Delivery) -> Any:
        name = request.op if request.op in ("log", "emit") else "artifact"
        cell, kernel = self._live(request.ticket, name)
        if kernel is not None:
            kernel.drain_output()  # This keeps the events in the order in which they were made.
        return await deliver(cell.deliverables, request, self.context)

    async def _install(self, request: messages.Install) -> str:
        cell, kernel = self._live(request.ticket, "%pip")
        try:
            if kernel is None:
                raise LaunchError("This cell has no kernel to install packages for.")
            install_gate = partial(install_through_the_gate, self.context, cell)
            return await kernel.install(request.arguments, install_gate)
        except LaunchError as error:
            cell.was_refused_an_install = isinstance(error, InstallsAreOff)
            raise ToolFailed(str(error), "%pip") from None

    async def _script(self, request: messages.GetScript) -> dict[str, str | None]:
        script, report = await self._stored.script(request.name), None
        cell, kernel = self._admitted.get(request.ticket or "", (None, None))
        if cell and kernel and cell.ticket.live:
            name, source = request.name, script["source"]
            report = await install_for_an_import(self.context, cell, kernel, name, source)
        return {**script, "installed": report}

    async def _stub(self, request: messages.GetStub) -> dict[str, str]:
        try:
            return await self.context.discovery.stub(request.name)
        except RefusedLookup as refusal:
            # A function is called by its bare name, so a cell meets its refusal here.
            cell = self._cell(request.ticket) if refusal.id.server == HOST else None
            # An import asks for the stub twice, but only one refusal is recorded.
            if cell and refusal.tool not in cell.refused_functions:
                cell.refused_functions.add(refusal.tool)
                record = self.context.broker.record_refusal(refusal)
                cell.begin_call(record)
                cell.end_call(record)
            raise

    async def _call(self, request: messages.CallTool) -> dict[str, Any]:
        cell, record = self._cell(request.ticket), CallRecord(str(request.tool))
        if cell:
            cell.begin_call(record)
            caller.set(cell.for_functions)
            if self._admitted[str(request.ticket)][1] is not None:
                # A dropped timer keeps this context for a while, so it must not hold the arguments.
                warn = partial(cell.warn_of_call, redacted_result(record.name))
                recipient.set(Recipient(self.context.redactor, self.context.settings, warn))
        try:
            if is_large_request.get() and cell and cell.record and cell.ticket.live:
                await cell.record.prepare(record, request.arguments)
            delivery = await self.context.broker.call(
                cell, request.tool, request.arguments, record, raw=request.raw, place=request.place
            )
        finally:
            if cell:
                cell.end_call(record, request.arguments)
        if delivery.answer.encoded is not None:
            return {"encoded": delivery.answer.encoded, "tool": record.name}
        spec = delivery.tool.spec
        self.context.catalog.observations.add(spec, record.arguments or {}, delivery.answer)
        result = delivery.answer.result if request.raw else delivery.answer.for_value()
        return {"result": result, "wrapped": delivery.answer.is_wrapped(spec)}

    async def _write_file(self, request: messages.WriteFile) -> dict[str, Any]:
        if file_writes.NAME in self.context.catalog.functions:
            raise ToolFailed(
                "The cell cannot write this file, and the host does not write it either, since a "
                "registered function has taken the name write_file. Call that function instead.",
                file_writes.NAME,
            )
        target, ticket = list(file_writes.ID), request.ticket
        call = messages.CallTool(
            op="call", ticket=ticket, target=target, arguments=request.arguments
        )
        return await self._call(call)

    async def _afford(self, request: messages.Afford | messages.Announce) -> int:
        cell, record = self._cell(request.ticket), CallRecord(str(request.tool))
        broker = self.context.broker
        try:
            if isinstance(request, messages.Afford):
                return await broker.afford(
                    cell, request.tool, request.count, record, request.can_announce
                )
            return await broker.announce(cell, request.tool, request.calls, request.stops, record)
        except ToolError:
            if cell:
                cell.begin_call(record)
                cell.end_call(record)
            raise

    def _budget(self, request: messages.GetBudget) -> dict[str, int]:
        cell, _ = self._live(request.ticket, "budget")
        settings = self.context.catalog.usable_config().code_execution
        budget = {
            "limit": settings.max_tool_calls,
            "used": cell.ticket.used,
            "remaining": cell.ticket.remaining(settings, mcp=False),
            "mcp_remaining": cell.ticket.remaining(settings, mcp=True),
        }
        if settings.max_write_calls is not None:
            budget["write_remaining"] = cell.ticket.remaining(settings, mcp=True, writes=True)
        return budget

    def _show(self, request: messages.Show) -> None:
        display = Display(request.data, request.is_result)
        if request.ticket in self._admitted:
            cell, kernel = self._admitted[request.ticket]
            if kernel is not None:
                kernel.drain_output()
            cell.show(display)
        else:
            self._add_late(f"{display.text}\n")

    def _add_late(self, text: str) -> None:
        # The text is redacted before it is cut, since half a secret would not be recognised.
        safe = self._late.feed(strip_ansi(text))
        self._late_text = (self._late_text + safe)[-_LATE_CHARACTERS:]
        self._late_length += len(text)


class StoredForCells:
    """What a cell may read of the host's files: saved scripts, and its own session's history.

    Each method raises ToolFailed.
    """

    def __init__(self, context: HostContext, options: KernelOptions | None) -> None:
        self._context = context
        self._options = options
        # Requests take turns, so that one cell cannot occupy all of the host's threads.
        self._turn = asyncio.Lock()

    async def script(self, name: str) -> dict[str, str]:
        try:
            if os.sep in name or "." in name:
                raise HostError("A saved script is imported by its bare name.")
            async with self._turn:
                finder = await self._context.scripts(self._options)
                path, source = await asyncio.to_thread(finder.find, name, any_path=False)
            if path.suffix != ".py":
                raise HostError(f"{path} is a notebook, which can be run but not imported.")
        except HostError as error:
            raise ToolFailed(str(error), name) from None
        return {"path": str(path), "source": source}

    async def scripts(self) -> list[dict[str, str]]:
        try:
            async with self._turn:
                finder = await self._context.scripts(self._options)
                found = await asyncio.to_thread(finder.listing)
        except HostError as error:
            raise ToolFailed(str(error), "list_scripts") from None
        return [{"name": s.name, "path": str(s.path), "summary": s.summary} for s in found]

    async def history(self, request: messages.GetHistory, cell: Cell) -> list[dict[str, Any]]:
        """Return earlier cells of this session.

        Other sessions' cells are never shown, just as their files and variables are not.
        """
        context, config = self._context, self._context.catalog.usable_config()
        here = str(context.workspace()[0])
        whose = config.identity or NOBODY
        wanted = Filter(request.id, cell.owner.id, folder=here, text=request.text, identity=whose)
        try:
            if not config.code_execution.history.enabled:
                raise HostError("No history is kept (code_execution.history.enabled).")
            async with self._turn:
                await context.shared.history.flush()
                found = await asyncio.to_thread(
                    find, config.state_folder, wanted, request.limit + 1, whole=bool(request.id)
                )
        except HostError as error:
            raise ToolFailed(str(error), "get_history") from None
        earlier = [each for each in found if each["id"] != cell.id][: request.limit]
        return [{key: each[key] for key in _CELL_KEYS if key in each} for each in earlier]
