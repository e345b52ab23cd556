"""The kernel's side of the Jupyter protocol: queues, busy and idle, aborts and interrupts."""

import asyncio
import logging
import platform
import traceback
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from importlib.metadata import version

from hermes_host.config.secrets.redaction import Redactor
from hermes_host.notebook.prompts import Prompts
from hermes_host.notebook.request import OutputBatcher, Request
from hermes_host.notebook.sockets import JupyterSockets, Message
from hermes_host.tasks import Tasks

_COMMS = ("comm_open", "comm_msg", "comm_close")
# Run All sends its cells one by one. Those still on their way when one fails must be stopped too.
_ABORT_DELAY_SECONDS = 0.05

logger = logging.getLogger(__name__)


@dataclass
class ShellQueue:
    """The requests of the main shell or of one subshell, which are served in order."""

    waiting: deque[Request] = field(default_factory=deque)
    """The first of these is the one being served."""
    aborted: set[Request] = field(default_factory=set)
    forwarded: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once a request has reached the kernel or all are over. Comm messages wait for this."""


class Responder(ABC):
    """Answers a frontend as a kernel would. A subclass says how each request is served."""

    def __init__(self, sockets: JupyterSockets, redactor: Redactor) -> None:
        self.finished = asyncio.Event()
        """Set when a frontend asks for a shutdown."""
        self._batcher = OutputBatcher(sockets, redactor)
        self._prompts = Prompts(self._queued_requests)
        self._queues: dict[str | None, ShellQueue] = {}
        self._tasks = Tasks()
        sockets.listen(self._receive)

    @abstractmethod
    async def _execute(self, request: Request) -> Message:
        """Run a cell, and return the reply's content. It must heed `request.interrupted`."""

    @abstractmethod
    async def _answer_query(self, request: Request) -> Message:
        """Answer any other request that has a reply."""

    @abstractmethod
    async def _handle_comm(self, request: Request) -> None:
        """Take a comm message, such as a widget's. It has no reply."""

    def interrupt(self) -> None:
        """Interrupt the request that each shell is serving."""
        for queue in self._queues.values():
            if queue.waiting:
                queue.waiting[0].interrupted.set()

    async def close(self) -> None:
        self.finished.set()
        await self._tasks.cancel()
        self._batcher.flush()
        await self._batcher.sockets.close()

    def _receive(self, channel: str, address: list[bytes], message: Message) -> None:
        request = Request(self._batcher, channel, address, message)
        if channel == "stdin":
            self._prompts.on_answer(request, message["parent_header"].get("msg_id"))
        elif request.kind in ("interrupt_request", "shutdown_request"):
            self._interrupt_or_shut_down(request)
        elif request.kind in _COMMS:
            self._tasks.start(self._pass_comm(request, self._queues.get(request.subshell)))
        elif channel == "control" and request.kind != "execute_request":
            self._tasks.start(self._answer(request))
        elif queue := self._queues.get(request.subshell):
            queue.waiting.append(request)
            self._prompts.on_queued(request)
        else:
            queue = self._queues[request.subshell] = ShellQueue(deque([request]))
            self._tasks.start(self._serve(request.subshell, queue))

    def _queued_requests(self) -> list[Request]:
        """Return the requests that wait behind one that is being served."""
        return [request for queue in self._queues.values() for request in [*queue.waiting][1:]]

    def _interrupt_or_shut_down(self, request: Request) -> None:
        request.begin()
        if request.kind == "interrupt_request":
            self.interrupt()
            request.reply({"status": "ok"})
        else:
            request.reply({"status": "ok", "restart": bool(request.content.get("restart"))})
            self.finished.set()
        request.status("idle")

    async def _serve(self, subshell: str | None, queue: ShellQueue) -> None:
        while queue.waiting:
            queue.forwarded.clear()
            await self._answer(queue.waiting[0], queue)
            queue.aborted.discard(queue.waiting.popleft())
        queue.forwarded.set()
        del self._queues[subshell]

    async def _answer(self, request: Request, queue: ShellQueue | None = None) -> None:
        request.begin()
        try:
            if request.kind == "execute_request" and queue is not None:
                content = await self._execute_or_abort(request, queue)
            else:
                content = await self._answer_query(request)
        except Exception as error:
            self._log_failure(request)
            content = request.fail("HostError", f"The host failed ({type(error).__name__}).")
        request.reply(content)
        request.status("idle")

    async def _execute_or_abort(self, request: Request, queue: ShellQueue) -> Message:
        if request in queue.aborted:
            return {"status": "aborted"}
        self._prompts.on_cell(request)
        if isinstance(request.content.get("code"), str):
            content = await self._execute(request)
        else:
            content = request.fail("HostError", "An execute request's code must be a string.")
        stops = request.content.get("stop_on_error", True) and not request.is_silent
        if content.get("status") == "error" and stops:
            await asyncio.sleep(_ABORT_DELAY_SECONDS)
            queue.aborted.update(queue.waiting)
        return {"execution_count": 0, "user_expressions": {}, "payload": [], **content}

    async def _pass_comm(self, request: Request, queue: ShellQueue | None) -> None:
        # A comm message skips the queue, because the running cell may be waiting for it.
        if queue is not None:
            await queue.forwarded.wait()
        request.begin()
        try:
            await self._handle_comm(request)
        except Exception:
            self._log_failure(request)
        request.status("idle")
        if main := self._queues.get(None):  # Frontends show the last status that they heard.
            main.waiting[0].status("busy")

    def _log_failure(self, request: Request) -> None:
        trace = self._batcher.redactor.text(traceback.format_exc())
        logger.error("The host failed to serve a %s:\n%s", request.kind, trace)


def kernel_info(banner: str, python: str | None = None) -> Message:
    """Build the content of a `kernel_info_reply`."""
    return {
        "status": "ok",
        "protocol_version": "5.4",
        "implementation": "hermes",
        "implementation_version": version("hermes-kernel"),
        "language_info": {
            "name": "python",
            "version": python or platform.python_version(),
            "mimetype": "text/x-python",
            "codemirror_mode": {"name": "ipython", "version": 3},
            "pygments_lexer": "ipython3",
            "nbconvert_exporter": "python",
            "file_extension": ".py",
        },
        "banner": banner,
        "help_links": [],
        "supported_features": [],
    }


def empty_reply(request: Request) -> Message:
    """Build the content of a reply for when there is no kernel to ask."""
    cursor = request.content.get("cursor_pos", 0)
    replies: dict[str, Message] = {
        "complete_request": {
            "matches": [],
            "cursor_start": cursor,
            "cursor_end": cursor,
            "metadata": {},
        },
        "inspect_request": {"found": False, "data": {}, "metadata": {}},
        "is_complete_request": {"status": "unknown"},
        "history_request": {"history": []},
        "comm_info_request": {"comms": {}},
    }
    unknown = f"{request.kind} is not available here."
    refusal = {"status": "error", "ename": "HostError", "evalue": unknown, "traceback": []}
    return {"status": "ok", **replies.get(request.kind, refusal)}
