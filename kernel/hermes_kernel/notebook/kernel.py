"""Runs cells and widgets' callbacks under the tickets that the host sends with them."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ipykernel import debugger as stock_debugger
from ipykernel.ipkernel import IPythonKernel
from traitlets import Type

from hermes_kernel import calling
from hermes_kernel.calling import failures
from hermes_kernel.channel import tickets
from hermes_kernel.execution import tracebacks
from hermes_kernel.ipython.kernel import HermesKernel
from hermes_kernel.ipython.streams import are_usable
from hermes_kernel.notebook import channel, streams
from hermes_kernel.notebook.progress import Progress
from hermes_kernel.notebook.shell import Compiler, ZMQInteractiveShell
from hermes_kernel.state.inspection import installed_packages
from hermes_kernel.text import clean

if TYPE_CHECKING:
    from hermes_kernel.notebook.debugger import Debugger

_END_OF_INPUT = "\x04"
_NOT_STARTED: Any = SimpleNamespace(is_started=False, breakpoint_list={}, stopped_threads=())


class NotebookKernel(HermesKernel):
    """The kernel of a notebook, which supports widgets, subshells, `input` and a debugger."""

    shell_class = Type(ZMQInteractiveShell)  # type: ignore[assignment]
    compiler_class = Type(Compiler)
    shell: ZMQInteractiveShell

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._running_cell: str | None = None
        """The id of the main shell's execute request."""
        self._debugger: Debugger | None = None
        self._debug_requests: set[asyncio.Task[None]] = set()
        streams.install(self._owner)
        calling.watch_batch = Progress().watch
        for kind in ("comm_open", "comm_msg", "comm_close"):
            self.shell_handlers[kind] = partial(self._on_comm, self.shell_handlers[kind])

    async def do_execute(  # type: ignore[override]
        self, *, cell_meta: dict[str, Any] | None = None, **request: Any
    ) -> dict[str, Any]:
        meta = dict(cell_meta or {})
        if "hermes_snapshot" in meta:
            return (
                self._do_snapshot(meta["hermes_snapshot"], meta["hermes_ticket"])
                | self._report_state()
            )
        ticket = meta.pop("hermes_ticket", None)
        failures.begin(ticket, are_returned=meta.pop("hermes_tool_errors", None) == "return")
        is_main = threading.current_thread() is threading.main_thread()
        if is_main:
            self._running_cell = self.shell.request_id
        if self._debugger is not None:
            self._debugger.before_cell()
        try:
            with self._working(ticket):
                reply = await IPythonKernel.do_execute(self, cell_meta=meta, **request)
        except (Exception, KeyboardInterrupt, asyncio.CancelledError) as error:
            reply = self._failed_outside_the_cell(error)
        finally:
            if is_main:
                self._running_cell = None
            if not are_usable():
                self._streams.restore()
                streams.install(self._owner)
        if os.getpid() != self._pid:  # A forked child has run off the end of the cell.
            os._exit(0 if reply["status"] == "ok" else 1)
        if self._debugger is not None and reply.get("ename") == "KeyboardInterrupt":
            self._debugger.after_interrupt()
        packages = installed_packages() if reply.get("ename") == "NameError" else []
        return {**reply, **self._report_state(), "hermes_packages": packages}

    async def debug_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        """Answer in the background, so that an interrupt need not wait for an evaluation."""
        task = asyncio.create_task(super().debug_request(stream, ident, parent))
        self._debug_requests.add(task)
        task.add_done_callback(self._debug_requests.discard)

    async def do_debug_request(self, msg: dict[str, Any]) -> dict[str, Any]:
        try:
            if self._debugger is None:
                # JupyterLab asks this of every kernel, and most are never debugged.
                if msg["command"] == "debugInfo":
                    return dict(await stock_debugger.Debugger.debugInfo(_NOT_STARTED, msg))
                from hermes_kernel.notebook.debugger import Debugger

                self._debugger = Debugger(self.log, self.shell.compile, self._publish_debug_event)
            return await self._debugger.process_request(msg)
        except ModuleNotFoundError:
            why = "The debugger needs debugpy. Run %pip install debugpy, and try again."
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
        answered = {"command": msg.get("command"), "request_seq": msg.get("seq")}
        return {**answered, "success": False, "message": why}

    def _failed_outside_the_cell(self, error: BaseException) -> dict[str, Any]:
        lines = [tracebacks.format_error(error)]
        message = tracebacks.message_of(error)
        self.shell._showtraceback(type(error), message, lines)
        return {
            "status": "error",
            "ename": type(error).__name__,
            "evalue": message,
            "traceback": lines,
            "execution_count": self.shell.execution_count - 1,
            "user_expressions": {},
            "payload": [],
        }

    def _on_comm(
        self, handle: Callable[..., None], stream: Any, ident: Any, request: dict[str, Any]
    ) -> None:
        """Handle a widget's message under its ticket."""
        try:
            with suppress(KeyboardInterrupt), self._working(request["metadata"]["hermes_ticket"]):
                handle(stream, ident, request)
        finally:
            if not are_usable():
                streams.install(self._owner)
            # The protocol has no such reply, but the host must know when the callback is over.
            assert self.session is not None
            self.session.send(stream, "comm_reply", {"status": "ok"}, request, ident=ident)

    @contextmanager
    def _working(self, ticket: str | None) -> Iterator[None]:
        """Run the body under a ticket, and let an interrupt stop it.

        Callbacks share a ticket, so an interrupt names the request instead.
        """
        self.shell.remember(ticket)
        with ExitStack() as stack:
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and self._interrupts.running_ticket is None:
                stack.enter_context(self._interrupts.cell(self.shell.request_id))
            stack.callback(tickets.current.reset, tickets.current.set(ticket))
            yield

    def _owner(self) -> str | None:
        """Return the id of the request that the caller works for, or None for the running cell."""
        request = self.shell.request_id
        return None if request == self._running_cell or os.getpid() != self._pid else request

    def _publish_status(self, *_: Any, **__: Any) -> None:
        """Do nothing, because the host says when a request begins and ends."""

    def _input_request(self, prompt: str, ident: Any, parent: Any, password: bool = False) -> str:
        fields = {"request": self.shell.request_id, "prompt": clean(str(prompt))}
        answer = channel.host.request("input", password=bool(password), **fields)
        if answer in (None, _END_OF_INPUT):
            raise EOFError
        return str(answer)
