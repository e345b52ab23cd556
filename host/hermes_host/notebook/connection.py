"""Starts a notebook's kernel and talks to it. All that the kernel sends is untrusted."""

import asyncio
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from hermes_host.cells.context import HostContext
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.errors import HostError
from hermes_host.kernels import messages
from hermes_host.kernels.connection import KernelConnection, KernelError, Receiver
from hermes_host.kernels.outdated import new_sandbox_warning, why_outdated
from hermes_host.kernels.request import KernelRequest, Reply
from hermes_host.kernels.rpc import MAX_OPEN_REQUESTS, RpcServer
from hermes_host.launchers.out_folder import with_workspace_prepared
from hermes_host.notebook.request import Request
from hermes_host.notebook.sockets import Message
from hermes_host.processes.child import describe_exit
from hermes_host.sessions.checkpoint import Checkpoint, name_skipped
from hermes_kernel.channel import wire
from hermes_kernel.errors import BadRequest

# How long a kernel gets to flush the files that cells left open. Jupyter waits 2.5 s in all.
EXIT_SECONDS = 1.5


class NotebookConnection(KernelConnection):
    """A connection to a kernel that also carries a frontend's own Jupyter messages."""

    SETTINGS: ClassVar[dict[str, Any]] = {"app": "hermes_kernel.notebook.app:NotebookApp"}

    def __init__(self, folder: Path, redactor: Redactor) -> None:
        super().__init__(folder, redactor)
        self.subshells: set[str] = set()
        # Output has its own socket, so that it never waits behind slow tools.
        self._frontend_rpc = RpcServer(
            folder / wire.NOTEBOOK_CHANNEL,
            self.rpc.handler,
            redactor,
            redacts_replies=False,  # What a person types for `input()` may well be a secret.
            # If a cell could cancel its `input()`, it could put an approval request in that
            # prompt's place just as the person answers.
            heeds_cancel=False,
        )
        self.rpc_servers.append(self._frontend_rpc)
        self._channels[wire.NOTEBOOK_CHANNEL] = self._frontend_rpc.socket
        self._parts: dict[str, bytearray] = {}

    def forward(self, request: Request, tags: Reply) -> KernelRequest:
        """Send a frontend's request on, under its own id, which widgets rely on."""
        header = dict(request.header)
        # The subshell may have ended with an earlier kernel.
        if request.subshell not in self.subshells:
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
        """Forward a request that runs no cell, and wait for its reply with no time limit.

        Raises KernelError.
        """
        with closing(self.forward(request, {})) as forwarded:
            await forwarded.ends_before()
        if forwarded.reply is None:
            raise KernelError("it has ended.")
        return forwarded.reply

    def cancel_inputs(self, ticket: str) -> None:
        """Cancel each `input()` that still waits under this ticket."""
        self._frontend_rpc.cancel_all(ticket)

    def assemble(self, part: messages.Publish) -> Message | None:
        """Collect one part of a published message, and return the message after its last part.

        Raises BadRequest.
        """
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


class NotebookSupervisor:
    """Keeps a notebook supplied with a kernel, which unlike an agent's is never evicted.

    A kernel that dies is replaced here, not by Jupyter. Jupyter would start a new host, which
    trusts the config afresh, so a cell that can write the config could widen its own access by
    changing it and then exiting.
    """

    def __init__(self, context: HostContext, receiver: Receiver, connection_file: Path) -> None:
        self.kernel: NotebookConnection | None = None
        self.pending_warnings: list[str] = []
        """Warnings for the next cell, which clears them."""
        self._checkpoint: Checkpoint | None = None
        """Holds the variables on their way to a new sandbox."""
        self._context = context
        self._receiver = receiver
        self._connection_file = connection_file
        self._scratch = context.shared.starter.new_scratch()
        self._start_lock = asyncio.Lock()

    @property
    def warnings(self) -> list[str]:
        return self.kernel.confinement.warnings if self.kernel else []

    async def ready_kernel(self, *, for_a_cell: bool = False) -> NotebookConnection:
        """Return a running kernel, and start one if needed. Raises LaunchError.

        With `for_a_cell`, a kernel whose sandbox is outdated is replaced, and its variables are
        moved.
        """
        async with self._start_lock:
            if for_a_cell and self.kernel is not None and self.kernel.is_alive:
                await self._leave_outdated_sandbox(self.kernel)
            old = self.kernel
            if old is not None and not old.is_alive:
                if old.execution_count:
                    how = describe_exit(old.exited.result())
                    self.pending_warnings.append(
                        f"The previous kernel {how}, so earlier variables are gone."
                    )
                self.kernel = None
                await old.stop(0)
            self.kernel = self.kernel or await self._start()
            return self.kernel

    async def close(self) -> None:
        if self.kernel is not None:
            await self.kernel.stop(EXIT_SECONDS)
        if self._checkpoint is not None:
            self._checkpoint.close()

    async def _leave_outdated_sandbox(self, kernel: NotebookConnection) -> None:
        why = await why_outdated(kernel.confinement, self._context.settings())
        if why is None:
            return
        self.pending_warnings.append(new_sandbox_warning(why))
        checkpoint = Checkpoint(self._context, lock=None)
        try:
            await checkpoint.save(kernel, f"when {why}")
            self._checkpoint = checkpoint
        except HostError as error:
            self.pending_warnings.append(
                f"Earlier variables are gone, since they could not be saved: {error}."
            )
        self.kernel = None
        await kernel.stop(EXIT_SECONDS)

    async def _restore_variables(self, kernel: NotebookConnection, checkpoint: Checkpoint) -> None:
        try:
            _, missing = await checkpoint.load(kernel)
            if missing:
                self.pending_warnings.append(
                    f"These variables were not kept: {name_skipped(missing)}."
                )
        except HostError as error:
            self.pending_warnings.append(f"Earlier variables could not be loaded, because {error}.")
        finally:
            checkpoint.close()

    async def _start(self) -> NotebookConnection:
        # The sandbox hides this file, because with its key a cell could send execute requests.
        hidden = ((self._connection_file, "Jupyter's connection file"),)
        context = replace(self._context.launch_context(), hidden=hidden, keeps_packages=True)
        context, warnings = await asyncio.to_thread(with_workspace_prepared, context)
        self.pending_warnings += warnings
        kernel = await self._context.shared.starter.start(
            NotebookConnection, context, self._scratch
        )
        kernel.assign(self._receiver)
        if self._checkpoint is not None:
            checkpoint, self._checkpoint = self._checkpoint, None
            await self._restore_variables(kernel, checkpoint)
        return kernel
