"""A notebook's kernel, as the host sees it. All that it sends is untrusted."""

from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar

from hermes_host.config.secrets.redaction import Redactor
from hermes_host.kernels import messages
from hermes_host.kernels.connection import KernelConnection, KernelError
from hermes_host.kernels.request import KernelRequest, Reply
from hermes_host.kernels.rpc import MAX_OPEN_REQUESTS, RpcServer
from hermes_host.notebook.request import Request
from hermes_host.notebook.sockets import Message
from hermes_kernel.channel import wire
from hermes_kernel.errors import BadRequest


class NotebookConnection(KernelConnection):
    SETTINGS: ClassVar[dict[str, Any]] = {"app": "hermes_kernel.notebook.app:NotebookApp"}

    def __init__(self, folder: Path, redactor: Redactor) -> None:
        super().__init__(folder, redactor)
        self.subshells: set[str] = set()
        # A socket of its own, so that output never waits behind slow tools.
        self._frontend_rpc = RpcServer(
            folder / wire.NOTEBOOK_CHANNEL,
            self.rpc.handler,
            redactor,
            redacts_replies=False,  # What a person types for `input()` may well be a secret.
            heeds_cancel=False,  # Or a cell could put an approval in its own question's place.
        )
        self.rpc_servers.append(self._frontend_rpc)
        self._channels[wire.NOTEBOOK_CHANNEL] = self._frontend_rpc.socket
        self._parts: dict[str, bytearray] = {}

    def forward(self, request: Request, tags: Reply) -> KernelRequest:
        """Send a frontend's request on, under its own id, which widgets rely on."""
        header = dict(request.header)
        if request.subshell not in self.subshells:  # It may have ended with an earlier kernel.
            header.pop("subshell_id", None)
        metadata = {k: v for k, v in request.metadata.items() if not k.startswith("hermes_")}
        is_cell = request.kind == "execute_request"
        # The host does the aborting, since it holds the queue.
        content = {**request.content, "stop_on_error": False} if is_cell else request.content
        message = self._jupyter.msg(request.kind, content, None, header, metadata | tags)
        socket = self._control if request.channel == "control" and not tags else self._shell
        self.execution_count += is_cell
        reply = self._post(socket, message, request.buffers)
        return KernelRequest(self, reply, tags.get("hermes_ticket", ""), request.id)

    async def relay(self, request: Request) -> Reply:
        """Forward one that runs no cell, and wait as long as it takes. Raises KernelError."""
        with closing(self.forward(request, {})) as forwarded:
            await forwarded.ends_before()
        if forwarded.reply is None:
            raise KernelError("it has ended.")
        return forwarded.reply

    def end_questions(self, ticket: str) -> None:
        """Each `input()` that still waits under this ticket gets no answer."""
        self._frontend_rpc.cancel_all(ticket)

    def assemble(self, part: messages.Publish) -> Message | None:
        """The message, once this is its last part. Raises BadRequest."""
        whole = self._parts.pop(part.sender, bytearray())[: part.start] + part.data
        if not part.last:
            size = len(whole) + sum(map(len, self._parts.values()))
            if size <= wire.MAX_PUBLISHED_BYTES and len(self._parts) < MAX_OPEN_REQUESTS:
                self._parts[part.sender] = whole
            return None
        try:
            return self._deserialize(messages.unpack(memoryview(whole)))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise BadRequest("That is not a Jupyter message.") from None
