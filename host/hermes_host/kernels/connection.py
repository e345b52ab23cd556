"""One running kernel, as the host sees it.

The host binds three sockets and launches a process that connects to them. On Jupyter's shell
channel the host sends code. On the control channel, which the kernel answers even while it runs
code, the host sends interrupts and moves files and values. On the RPC channel the kernel sends its
own requests, such as tool calls. Printed output comes through the process's stdout and stderr.

jupyter_client's `Session` builds, signs and checks the Jupyter messages. A cell can read the key,
so a valid signature does not make a reply trustworthy.
"""

import asyncio
import codecs
import logging
import secrets
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import zmq

from hermes_host.config.secrets.redaction import Redactor
from hermes_host.errors import HostError, LaunchError
from hermes_host.kernels import descriptors, messages
from hermes_host.kernels.namespace import Namespace
from hermes_host.kernels.request import KernelRequest, Reply
from hermes_host.kernels.rpc import Handler, RpcServer
from hermes_host.kernels.sockets import Chunk, LoopSocket
from hermes_host.launchers.base import (
    InstallGate,
    LaunchContext,
    Launched,
    Launcher,
    LaunchRequest,
    StreamName,
)
from hermes_host.launchers.git_user import git_user_config
from hermes_host.network.proxy import NetworkProxy
from hermes_host.processes.child import describe_exit
from hermes_host.sandbox.spec import Confinement
from hermes_host.storage.folders import remove_folder
from hermes_host.tasks import first_of
from hermes_kernel.channel.wire import CHUNK_BYTES
from hermes_kernel.errors import BadRequest

if TYPE_CHECKING:
    from jupyter_client.session import Session as JupyterSession

_MAX_HEADER_BYTES = 16 * 1024
_START_SECONDS = 60.0
_CONTROL_SECONDS = 10.0
_CONSULT_SECONDS = 30.0
_LIFE_SECONDS = 5.0
_INTERRUPT_SECONDS = 0.5
_START_LOG_CHARACTERS = 2000

logger = logging.getLogger("hermes_host.kernels")


class KernelError(HostError):
    """The kernel died, or did not do as it was asked."""


class Receiver(Handler, Protocol):
    """Takes what a kernel sends on its own initiative: its requests and its output."""

    def on_output(self, stream: StreamName, text: str) -> None: ...


class _Nobody:
    """The receiver of a kernel that has not been given to a session yet."""

    async def handle(self, request: messages.Request) -> Any:
        raise BadRequest("This kernel has no session yet.")

    def on_redacted(self, request: messages.Request) -> None:
        pass

    def context_of(self, ticket: str | None) -> None:
        return None

    def on_output(self, stream: StreamName, text: str) -> None:
        pass


class KernelConnection:
    """A kernel's process and sockets. Only `kernels.start` makes and starts one."""

    SETTINGS: ClassVar[dict[str, Any]] = {}
    """Extra settings that the kernel's process reads when it starts."""

    def __init__(self, folder: Path, redactor: Redactor) -> None:
        """`folder` is for the sockets, and is removed by `stop`. Raises LaunchError."""
        descriptors.reserve(self)
        self.execution_count = 0
        """The number of the last cell, counting those of kernels that this one was restored from.
        """
        self.cells_run = 0
        self.namespace = Namespace()
        self.info: Reply = {}
        """The kernel's answer to `kernel_info_request`."""
        self._receiver: Receiver = _Nobody()
        self.rpc = RpcServer(folder / "rpc", self._receiver, redactor)
        self.rpc_servers = [self.rpc]
        self._folder = folder
        self._channels = {"rpc": self.rpc.socket}
        self._shell = self._open_channel("shell")
        self._control = self._open_channel("control")
        self._key = secrets.token_hex(16)
        self._replies: dict[str, asyncio.Future[Reply]] = {}
        self._has_warned = False
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders: dict[StreamName, codecs.IncrementalDecoder] = {
            "stdout": decoder("replace"),
            "stderr": decoder("replace"),
        }
        self._start_log: str | None = ""
        self._launched: Launched
        self.proxy: NetworkProxy | None = None

    async def spawn(self, launcher: Launcher, context: LaunchContext, scratch: Path) -> None:
        """Launch the kernel's process, without waiting for it to answer."""
        endpoints = {channel: socket.endpoint for channel, socket in self._channels.items()}
        settings = self.SETTINGS | {"gitconfig": await asyncio.to_thread(git_user_config, context)}
        request = LaunchRequest(
            context, self._folder, scratch, endpoints, self._key, self._on_bytes, settings
        )
        self._launched = await launcher.launch(request)
        if self._launched.proxy is not None:
            self.proxy = NetworkProxy(self._launched.proxy)

    async def wait_until_started(self) -> None:
        """Wait for the kernel's first answer. Raises LaunchError with the end of its output."""
        messages.prepare()
        try:
            self.info = await self._ask(self._shell, "kernel_info_request", {}, _START_SECONDS)
        except KernelError as error:
            raise LaunchError(f"The kernel did not start: {error}\n{self._start_log}") from None
        descriptors.release(self)
        self._start_log = None
        match self.info:
            case {"language_info": {"version": str(version)}}:
                self.namespace = Namespace(python=version)

    @cached_property
    def _jupyter(self) -> "JupyterSession":
        # This import is slow, so it is done here, while the kernel starts.
        from jupyter_client.session import Session

        # A history of signatures would take megabytes for each kernel. It guards against replays,
        # and a reply that comes twice finds no request waiting for it anyway.
        return Session(
            key=self._key.encode(),
            username="hermes",
            packer="json",
            unpacker="json",
            digest_history_size=0,
        )

    async def is_as_if_new(self, launch_context: LaunchContext) -> bool:
        """Whether the kernel is alive and set up as one launched now in this context would be."""
        check = self._launched.is_current
        return (
            check is not None and await asyncio.to_thread(check, launch_context) and self.is_alive
        )

    def assign(self, receiver: Receiver) -> None:
        """Send the kernel's requests and output to `receiver` from now on."""
        self._receiver = receiver
        for server in self.rpc_servers:
            server.handler = receiver

    @property
    def exited(self) -> asyncio.Future[int]:
        return self._launched.process.exited

    @property
    def is_alive(self) -> bool:
        return not self.exited.done()

    @property
    def confinement(self) -> Confinement:
        return self._launched.confinement

    @property
    def scratch(self) -> str:
        return self._launched.scratch

    def execute(
        self, code: str, tags: Reply, program: Mapping[str, Any] | None = None
    ) -> KernelRequest:
        """Send a cell to the kernel.

        `tags` hold the cell's ticket. A `program`, which is a script or a command, runs in place of
        the code.
        """
        self.execution_count += 1
        self.cells_run += 1
        content = {"code": "" if program else code, "allow_stdin": False, "stop_on_error": False}
        metadata = {**tags, "hermes_program": program}
        reply = self._send(self._shell, "execute_request", content, metadata)
        return KernelRequest(self, reply, tags["hermes_ticket"])

    def send_task(self, task: Reply) -> KernelRequest:
        """Have variables saved or loaded. This takes a cell's place in the kernel's queue."""
        # No router admits this ticket, so whatever runs under it can call nothing.
        ticket = secrets.token_hex(16)
        metadata = {"hermes_ticket": ticket, "hermes_snapshot": task}
        content = {"code": "", "silent": True, "stop_on_error": False}
        reply = self._send(self._shell, "execute_request", content, metadata)
        return KernelRequest(self, reply, ticket)

    async def interrupt(self, name: str) -> None:
        """Interrupt the named request.

        This returns once the signal is on its way, or the kernel seems too stuck to send it.
        """
        with suppress(KernelError):
            content = {"hermes_ticket": name}
            await self._ask(self._control, "interrupt_request", content, _INTERRUPT_SECONDS)

    async def consult(self, kind: str, content: Reply) -> Reply:
        """Send a shell request that is not a cell, and so has no ticket. Raises KernelError."""
        return await self._ask(self._shell, kind, content, _CONSULT_SECONDS)

    async def answers(self) -> bool:
        """Whether the kernel answers on its control channel, as it should even during a cell."""
        with suppress(KernelError):
            return bool(await self._ask(self._control, "kernel_info_request", {}, _LIFE_SECONDS))
        return False

    async def install(self, arguments: Sequence[str], gate: InstallGate) -> str:
        """Install packages for this kernel, and return the report. Raises LaunchError."""
        if self._launched.install is None:
            raise LaunchError("This launcher cannot install packages. Add them to its interpreter.")
        return await self._launched.install(arguments, gate)

    async def write_file(self, path: str, chunks: Iterable[Chunk], remove: list[str]) -> None:
        """Write a file on the kernel's disk, after deleting those in `remove`.

        Raises KernelError.
        """
        for number, chunk in enumerate(chunks):
            content = {"path": path, "append": number > 0, "remove": [] if number else remove}
            reply = await self._ask(
                self._control, "write_file_request", content, _CONTROL_SECONDS, chunk
            )
            if reply.get("status") != "ok":
                raise KernelError(str(reply.get("evalue"))[:200])

    async def read_file(self, path: str, size: int) -> AsyncIterator[bytes]:
        """Take a file of this size from the kernel. Raises KernelError."""
        offset = 0
        while offset < size:
            content = {"path": path, "offset": offset}
            match await self._ask(self._control, "read_file_request", content, _CONTROL_SECONDS):
                case {"buffers": [bytes(chunk)]} if len(chunk) == min(CHUNK_BYTES, size - offset):
                    offset += len(chunk)
                    yield chunk
                case reply:
                    raise KernelError(str(reply.get("evalue", "the file has changed"))[:200])

    async def exchange_chunk(self, content: Reply, *chunk: Chunk) -> bytes:
        """Send a chunk of a value, or fetch one if none is given. Raises KernelError."""
        kind = "value_chunk_request"
        match await self._ask(self._control, kind, content, _CONTROL_SECONDS, *chunk):
            case {"status": "ok", "buffers": [bytes(taken)]}:
                return taken
            case {"status": "ok"}:
                return b""
            case reply:
                raise KernelError(str(reply.get("evalue"))[:200])

    def drain_output(self, *, final: bool = False) -> None:
        """Deliver the output that is waiting. `final` also flushes an incomplete character."""
        self._launched.process.drain_output()
        if final:
            for stream in self._decoders:
                self._on_bytes(stream, b"", final=True)

    def pause(self) -> None:
        """Take nothing more from the kernel for now, which soon makes it wait."""
        self._launched.process.pause_output()
        for server in self.rpc_servers:
            server.socket.pause()

    def resume(self) -> None:
        self._launched.process.resume_output()
        for server in self.rpc_servers:
            server.socket.resume()

    async def stop(self, grace: float) -> None:
        """End the process, by force after `grace` seconds, and free the sockets and folder."""
        try:
            if hasattr(self, "_launched"):
                await self._launched.process.stop(grace)
        finally:
            descriptors.release(self)
            for socket in self._channels.values():
                socket.close()
            remove_folder(self._folder)
            for server in self.rpc_servers:
                await server.close()
            if self.proxy is not None:
                await self.proxy.close()

    def _open_channel(self, name: str) -> LoopSocket:
        socket = LoopSocket(zmq.DEALER, self._folder / name, self._on_reply)
        self._channels[name] = socket
        return socket

    async def _ask(
        self, socket: LoopSocket, kind: str, content: Reply, seconds: float, *buffers: Chunk
    ) -> Reply:
        reply = self._send(socket, kind, content, {}, *buffers)
        try:
            await first_of(reply, self.exited, timeout=seconds)
            if reply.done():
                return reply.result()
        finally:
            reply.cancel()
        if self.is_alive:
            raise KernelError(f"it gave no answer in {seconds:g} s.")
        raise KernelError(f"it {describe_exit(self.exited.result())}.")

    def _send(
        self, socket: LoopSocket, kind: str, content: Reply, metadata: Reply, *buffers: Chunk
    ) -> asyncio.Future[Reply]:
        return self._post(socket, self._jupyter.msg(kind, content, metadata=metadata), buffers)

    def _post(
        self, socket: LoopSocket, message: Reply, buffers: Sequence[Chunk]
    ) -> asyncio.Future[Reply]:
        """Send a message, and return a future for its reply.

        The reply never comes if the kernel dies, so wait for `exited` too.
        """
        message_id = message["header"]["msg_id"]
        socket.send([*self._jupyter.serialize(message), *buffers])
        reply = self._replies[message_id] = asyncio.get_running_loop().create_future()
        reply.add_done_callback(lambda _: self._replies.pop(message_id, None))
        return reply

    def _on_reply(self, frames: list[bytes]) -> None:
        # A cell can send anything on these sockets, so any error may be raised here.
        reply = None
        try:
            message = self._deserialize(frames, content=False)
            reply = self._replies.get(message["parent_header"]["msg_id"])
            content = {**self._jupyter.unpack(message["content"])}
            if message["buffers"]:
                content["buffers"] = [view.obj for view in message["buffers"]]  # The bytes.
            if reply is not None and not reply.done():
                self.namespace = self.namespace.updated(content.get("hermes_inspection"))
        except Exception as error:
            # The error's text may quote a secret, and a cell could fill the log with warnings.
            why = f"A message from a kernel could not be read ({type(error).__name__})."
            logger.log(logging.DEBUG if self._has_warned else logging.WARNING, why)
            self._has_warned = True
            content = {"status": "error", "ename": "HostError", "evalue": why, "traceback": [why]}
        if reply is not None and not reply.done():
            reply.set_result(content)

    def _deserialize(self, frames: list[bytes], *, content: bool = True) -> Reply:
        """Check and decode a Jupyter message from the kernel. Raises if it is malformed."""
        _, parts = self._jupyter.feed_identities(frames)
        # jupyter_client parses every date in the two headers, which could take it minutes.
        if len(parts[1]) + len(parts[2]) > _MAX_HEADER_BYTES:
            raise ValueError("The message's headers are too large.")
        return self._jupyter.deserialize(parts, content=content)

    def _on_bytes(self, stream: StreamName, data: bytes, final: bool = False) -> None:
        text = self._decoders[stream].decode(data, final)
        if self._start_log is not None:
            self._start_log = (self._start_log + text)[-_START_LOG_CHARACTERS:]
        elif text:
            self._receiver.on_output(stream, text)
