"""Stands between a notebook's frontend and its sandboxed kernel.

Only listed kinds of message pass in each direction. The kernel is not trusted, so the host itself
sends the busy and idle status and every prompt, and redacts all output.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

from hermes_host.cells.cell import Cell
from hermes_host.cells.context import HostContext
from hermes_host.cells.events import Display
from hermes_host.cells.outcome import items_of
from hermes_host.cells.request import Owner
from hermes_host.cells.router import RequestRouter
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.errors import HostError
from hermes_host.kernels import messages
from hermes_host.launchers.base import StreamName
from hermes_host.notebook.cells import NotebookCells
from hermes_host.notebook.connection import NotebookConnection, NotebookSupervisor
from hermes_host.notebook.events import for_a_person
from hermes_host.notebook.request import Request
from hermes_host.notebook.responder import Responder, empty_reply, kernel_info
from hermes_host.notebook.sockets import JupyterSockets, Message
from hermes_kernel import errors
from hermes_kernel.errors import BadRequest, ToolError, ToolFailed

_TO_THE_KERNEL = {
    f"{kind}_request"
    for kind in (
        *("complete", "inspect", "is_complete", "history", "comm_info", "usage", "debug"),
        *("create_subshell", "delete_subshell", "list_subshell"),
    )
}
# A kernel may not send `status`, by which frontends tell that a cell is over, or `input_request`.
_TO_THE_FRONTEND = {
    *("execute_input", "execute_result", "display_data", "update_display_data", "clear_output"),
    *("error", "comm_open", "comm_msg", "comm_close"),
}
# VS Code acts on other messages of a debugger by starting programs, outside the sandbox.
_DEBUG_EVENTS = ("initialized", "stopped", "continued", "thread", "breakpoint", "terminated")
_MAX_WIDGETS = 10_000
_TOOL_ERROR_NAMES = [kind.__name__ for kind in errors.PUBLIC]
_REMEMBERED_REQUESTS = 1000


@dataclass(frozen=True)
class _Parts:
    """The objects that exist only once the host has started."""

    router: RequestRouter
    supervisor: NotebookSupervisor
    cells: NotebookCells


class NotebookProxy(Responder):
    """The `Responder` of a notebook with its own kernel, and the `Receiver` for that kernel."""

    def __init__(
        self,
        sockets: JupyterSockets,
        connection_file: Path,
        start_host: Callable[[], Awaitable[HostContext]],
        spec_name: str | None = None,
    ) -> None:
        """Begin to answer the frontend. The host starts at the first request that needs it.

        `start_host` is tried at each request until it works, so that a cell can show what is wrong.
        `spec_name` is the kernelspec's name, if that is not the usual one.
        """
        super().__init__(sockets, Redactor())
        self._connection_file = connection_file
        self._start_host = start_host
        self._starting = asyncio.Lock()
        self._parts: _Parts | None = None
        self._requests: dict[str, Request] = {}
        """Recent requests by id. Output may still come for one that has ended, as from a thread."""
        self._foreground: Request | None = None
        """The cell that gets what is written to the kernel's descriptors."""
        self._widgets = WidgetOwners()
        self._spec_name = spec_name
        self._pause_reasons: set[str] = set()
        sockets.on_backlog = lambda behind: self._set_paused("backlog", behind)
        # Output is paused during an approval request, because it could clear or cover the prompt.
        self._prompts.on_approving = lambda asking: self._set_paused("approval", asking)

    def interrupt(self) -> None:
        super().interrupt()
        if self._parts is not None:
            self._parts.cells.interrupt()

    async def close(self) -> None:
        await super().close()
        if self._parts is not None:
            self._parts.cells.end_callbacks()
            await self._parts.supervisor.close()

    def on_redacted(self, request: messages.Request) -> None:
        assert self._parts is not None
        self._parts.router.on_redacted(request)

    def context_of(self, ticket: str | None) -> None:
        return None

    async def handle(self, request: messages.Request) -> Any:
        """Serve a request of the kernel.

        Output and `input()` go to the frontend, and everything else to the router.
        """
        assert self._parts is not None
        match request, self._parts.supervisor.kernel:
            case messages.Write(), kernel:
                if kernel is not None:
                    kernel.drain_output()
                self.on_output(
                    request.stream, request.data.decode(errors="replace"), request.request
                )
            case messages.Publish(), NotebookConnection() as kernel:
                if (message := kernel.assemble(request)) is not None:
                    kernel.drain_output()
                    self._publish(message)
            case messages.Input(), NotebookConnection() as kernel:
                kernel.drain_output()
                return await self._input(request)
            case _:
                return await self._route(self._parts.router, request)
        return None

    async def _route(self, router: RequestRouter, request: messages.Request) -> Any:
        """Pass a request to the router, and reword the host's own messages for a person."""
        try:
            return await router.handle(request)
        except ToolError as error:
            # Any other ToolFailed holds a server's own words, which stay as they are.
            if not isinstance(error, ToolFailed) or error.tool == "%pip":
                error.args = (for_a_person(str(error)), *error.args[1:])
            raise

    def on_output(self, stream: StreamName, text: str, request_id: str | None = None) -> None:
        if request := self._requests.get(request_id or "", self._foreground):
            request.write(stream, text)
            if cell := self._cell_of(request):
                cell.write(stream, text)

    def _publish(self, message: Message) -> None:
        """Pass on a message that the kernel published, if it is of an allowed kind."""
        match message:
            case {"content": dict(content), "metadata": dict(metadata), "parent_header": dict()}:
                kind, request_id = message["msg_type"], str(message["parent_header"].get("msg_id"))
            case _:
                raise BadRequest("That is not a Jupyter message.")
        if kind == "stream":
            name: StreamName = "stderr" if content.get("name") == "stderr" else "stdout"
            self.on_output(name, str(content.get("text", "")), request_id)
            return
        request = self._requests.get(request_id, self._foreground)
        if kind == "debug_event" and request:
            if content.get("type") == "event" and content.get("event") in _DEBUG_EVENTS:
                request.publish(kind, content)
        elif kind in _TO_THE_FRONTEND and request:
            request.publish(kind, content, metadata, list(map(bytes, message["buffers"])))
            self._widgets.observe(request, kind, content)
            data = content.get("data") if kind in ("execute_result", "display_data") else None
            if isinstance(data, dict) and (cell := self._cell_of(request)):
                cell.show(Display(data, kind == "execute_result"), is_shown_already=True)

    async def _input(self, asked: messages.Input) -> str | None:
        """Ask for a line of input. Without an answer return None, which the cell sees as EOF."""
        request = self._requests.get(asked.request or "")
        if request and self._is_running(request):
            with suppress(asyncio.CancelledError):
                return await self._prompts.input(request, asked.prompt, password=asked.password)
        return None

    def _cell_of(self, request: Request) -> Cell | None:
        return self._parts.cells.running.get(request) if self._parts else None

    async def _execute(self, request: Request) -> Message:
        try:
            # A subshell's cell runs beside the main shell's, which must keep its kernel.
            parts, kernel = await self._ready(for_a_cell=request.subshell is None)
        except HostError as error:
            return request.fail("KernelNotStarted", f"{error}\nFix that, and run the cell again.")
        self._remember(request)
        if request.subshell not in kernel.subshells:
            kernel.drain_output()
            self._foreground = request
        return await parts.cells.run(kernel, request, self._queues[request.subshell].forwarded.set)

    async def _answer_query(self, request: Request) -> Message:
        is_info = request.kind == "kernel_info_request"
        if not is_info and request.kind not in _TO_THE_KERNEL:
            return empty_reply(request)
        try:
            _, kernel = await self._ready()
            if is_info:
                banner = f"{kernel.info.get('banner')}%tools lists the tools.\n"
                ours = kernel_info(banner)
                names = ("protocol_version", "implementation", "implementation_version", "banner")
                info = {**ours, **kernel.info, **{name: ours[name] for name in names}}
                features = [*items_of(info, "supported_features"), "debugger"]
                return {**info, "supported_features": features}
            reply = await kernel.relay(request)
        except HostError as error:
            return kernel_info(str(error)) if is_info else empty_reply(request)
        if request.kind == "debug_request":
            return {**reply, "type": "response"}
        if request.kind == "create_subshell_request":
            kernel.subshells.add(str(reply.get("subshell_id")))
        elif request.kind == "delete_subshell_request":
            kernel.subshells.discard(str(request.content.get("subshell_id")))
        return reply

    async def _handle_comm(self, request: Request) -> None:
        try:
            parts, kernel = await self._ready()
        except HostError:
            return
        self._remember(request)
        await parts.cells.run_callback(kernel, request)

    async def _ready(self, *, for_a_cell: bool = False) -> tuple[_Parts, NotebookConnection]:
        """Start the host and the kernel if they are not running. Raises HostError."""
        async with self._starting:
            if self._parts is None:
                context = await self._start_host()
                self._batcher.redactor = context.redactor
                router = RequestRouter(context, Owner())
                router.tables.reword = for_a_person
                supervisor = NotebookSupervisor(context, self, self._connection_file)
                cells = NotebookCells(router, supervisor, self._prompts, self._spec_name)
                self._parts = _Parts(router, supervisor, cells)
        return self._parts, await self._parts.supervisor.ready_kernel(for_a_cell=for_a_cell)

    def _is_running(self, request: Request) -> bool:
        return any(queue.waiting[0] is request for queue in self._queues.values())

    def _remember(self, request: Request) -> None:
        self._requests[request.id] = request
        if len(self._requests) > _REMEMBERED_REQUESTS:
            # A slider sends hundreds of messages, which must not push the cells out.
            comms = (old for old in self._requests.values() if old.kind != "execute_request")
            oldest = next(comms, request)
            del self._requests[next(iter(self._requests)) if oldest is request else oldest.id]

    def _set_paused(self, reason: str, is_paused: bool) -> None:
        """Add or remove a reason to pause the kernel's output, which flows while there is none."""
        if is_paused:
            self._pause_reasons.add(reason)
        else:
            self._pause_reasons.discard(reason)
        kernel = self._parts.supervisor.kernel if self._parts else None
        if kernel and kernel.is_alive:
            if self._pause_reasons:
                kernel.drain_output()
                kernel.pause()
            else:
                kernel.resume()


class WidgetOwners:
    """Remembers which cell made each widget, to show its callbacks' tool errors there.

    Jupyter itself would only log them.
    """

    def __init__(self) -> None:
        self._cells: dict[str, Request] = {}
        """The cell that made each widget, by the widget's id."""
        self._captured: WeakSet[Request] = WeakSet()
        self._last: tuple[Request, str] | None = None

    def observe(self, request: Request, kind: str, content: Message) -> None:
        """Take note of one message that the kernel has published under `request`."""
        cell = request if request.kind == "execute_request" else self._cell_of(request.content)
        match kind, content:
            case "comm_open", {"comm_id": str(id)} if cell is not None:
                self._cells[id[:100]] = cell
                if len(self._cells) > _MAX_WIDGETS:
                    del self._cells[next(iter(self._cells))]
            case "comm_msg", {"data": {"state": {"msg_id": request.id}}}:
                # An Output widget has captured this request, and shows the error itself.
                self._captured.add(request)
            case "error", {"ename": name, "evalue": why} if name in _TOOL_ERROR_NAMES:
                is_unseen = cell is not request and request not in self._captured
                text = f"A widget's callback failed. {name}: {why}\n"
                if cell is not None and is_unseen and self._last != (cell, text):
                    self._last = cell, text
                    cell.write("stderr", text)

    def _cell_of(self, content: Message) -> Request | None:
        return self._cells.get(str(content.get("comm_id")))
