"""The five sockets that a Jupyter frontend connects to."""

import asyncio
import json
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.jsonutil import json_default
from jupyter_client.session import Session as JupyterSession

from hermes_host.errors import HostError
from hermes_host.tasks import Tasks, first_of

Message = dict[str, Any]
Receiver = Callable[[str, list[bytes], Message], None]
"""Takes the channel, the sender's address and the message."""

CHANNELS = ("shell", "control", "stdin", "hb", "iopub")

_LINGER_MILLISECONDS = 500
_RETRY_SECONDS = 0.01
_PROMPT_RETRY_SECONDS = 0.1
# A client may subscribe and never read. After this long it loses output, and the others go on.
_SLOW_SUBSCRIBER_SECONDS = 5.0
# A frontend that started before the host retries each socket on its own timer. If a cell ran before
# iopub was connected, its output and `idle` would be lost. So the shell channel waits for a
# subscriber, for this long at most.
_SUBSCRIBE_SECONDS = 2.0

logger = logging.getLogger(__name__)


class JupyterSockets:
    """Sends and receives signed messages, and queues output while a frontend is behind."""

    def __init__(self, connection: Mapping[str, Any]) -> None:
        """Bind the sockets as the content of a connection file says. Raises HostError."""
        self.on_backlog: Callable[[bool], None] = lambda _: None
        """Called with True when a frontend falls behind, and with False when it has caught up."""
        self._context = zmq.asyncio.Context()
        self._sockets: dict[str, zmq.asyncio.Socket] = {}
        self._tasks = Tasks()
        self._backlog: deque[list[bytes]] = deque()
        self._catching_up: asyncio.Future[None] | None = None
        self._subscribed = asyncio.Event()
        try:
            scheme = connection.get("signature_scheme", "hmac-sha256")
            key = connection["key"].encode()
            self._jupyter = JupyterSession(key=key, signature_scheme=scheme, username="hermes")
            self._jupyter.pack = _pack
            for channel in CHANNELS:
                self._bind(channel, connection)
        except Exception as error:
            self._context.destroy(linger=0)
            raise HostError(f"The connection file cannot be used: {error!r}") from None

    def listen(self, receiver: Receiver) -> None:
        """Start to pass each valid message to `receiver`."""
        readers = [self._read(channel, receiver) for channel in ("shell", "control", "stdin")]
        for work in (*readers, self._echo_heartbeats(), self._welcome_subscribers()):
            self._tasks.start(work)

    def send(
        self,
        channel: str,
        address: Sequence[bytes],
        kind: str,
        content: Message,
        parent: Message,
        metadata: Message | None = None,
        buffers: Sequence[bytes] = (),
    ) -> None:
        """Send a message in answer to the header `parent`."""
        message = self._jupyter.msg(kind, content, parent, metadata=metadata)
        frames = [*self._jupyter.serialize(message, list(address)), *buffers]
        if channel == "iopub":
            self._publish(frames)
        else:
            self._try_to_send(channel, frames)

    def prompt(
        self, address: Sequence[bytes], content: Message, parent: Message, over: asyncio.Future[Any]
    ) -> str:
        """Send an `input_request`, and return its id.

        A frontend connects each socket separately, so its cell may arrive before its stdin does.
        The prompt then waits for that connection, until `over` is done.
        """
        message = self._jupyter.msg("input_request", content, parent)
        frames = self._jupyter.serialize(message, list(address))
        if not self._try_to_send("stdin", frames):
            self._tasks.start(self._retry_prompt(frames, over))
        return str(message["msg_id"])

    async def caught_up(self) -> None:
        """Wait until all queued output has been sent."""
        if self._catching_up is not None:
            await asyncio.wait([self._catching_up])

    async def close(self) -> None:
        await self._tasks.cancel()
        for socket in self._sockets.values():
            socket.close(_LINGER_MILLISECONDS)
        await asyncio.to_thread(self._context.term)

    def _bind(self, channel: str, connection: Mapping[str, Any]) -> None:
        socket = self._context.socket(zmq.XPUB if channel == "iopub" else zmq.ROUTER)
        self._sockets[channel] = socket
        if channel == "iopub":
            socket.set(zmq.XPUB_VERBOSE, 1)  # Each subscriber waits for a welcome of its own.
            socket.set(zmq.XPUB_NODROP, 1)
        else:
            socket.set(zmq.ROUTER_HANDOVER, 1)  # A browser that reconnects keeps its address.
        if channel == "stdin":
            socket.set(zmq.ROUTER_MANDATORY, 1)  # Sending to an unknown address then fails.
        if secret := connection.get("curve_secretkey"):
            socket.set(zmq.CURVE_SECRETKEY, secret.encode())
            socket.set(zmq.CURVE_SERVER, 1)
        transport, place = connection.get("transport", "tcp"), connection["ip"]
        separator = ":" if transport == "tcp" else "-"
        socket.bind(f"{transport}://{place}{separator}{connection[f'{channel}_port']}")

    async def _read(self, channel: str, receiver: Receiver) -> None:
        if channel == "shell":
            with suppress(TimeoutError):
                await asyncio.wait_for(self._subscribed.wait(), _SUBSCRIBE_SECONDS)
        while True:
            frames = await self._sockets[channel].recv_multipart()
            try:
                address, parts = self._jupyter.feed_identities(frames)
                receiver(channel, address, self._jupyter.deserialize(parts))
            except Exception as error:
                logger.warning("A message on %s was ignored (%s).", channel, type(error).__name__)

    async def _echo_heartbeats(self) -> None:
        while True:
            self._try_to_send("hb", await self._sockets["hb"].recv_multipart())

    async def _welcome_subscribers(self) -> None:
        while True:
            event, *_ = await self._sockets["iopub"].recv_multipart()
            if event.startswith(b"\1"):
                topic = event[1:]
                content = {"subscription": topic.decode(errors="replace")}
                self.send("iopub", [topic] if topic else [], "iopub_welcome", content, {})
                self._subscribed.set()

    def _try_to_send(self, channel: str, frames: list[bytes]) -> bool:
        socket = self._sockets[channel]
        return socket.closed or socket.send_multipart(frames, zmq.DONTWAIT).exception() is None  # type: ignore[attr-defined]

    async def _retry_prompt(self, frames: list[bytes], over: asyncio.Future[Any]) -> None:
        while not await first_of(over, timeout=_PROMPT_RETRY_SECONDS):
            if self._try_to_send("stdin", frames):
                return

    def _publish(self, frames: list[bytes]) -> None:
        if self._backlog or not self._try_to_send("iopub", frames):
            self._backlog.append(frames)
            self._catching_up = self._catching_up or self._tasks.start(self._catch_up())

    async def _catch_up(self) -> None:
        self.on_backlog(True)
        loop, socket = asyncio.get_running_loop(), self._sockets["iopub"]
        while self._backlog:
            deadline = loop.time() + _SLOW_SUBSCRIBER_SECONDS
            while not self._try_to_send("iopub", self._backlog[0]):
                socket.set(zmq.XPUB_NODROP, int(loop.time() < deadline))
                await asyncio.sleep(_RETRY_SECONDS)
            socket.set(zmq.XPUB_NODROP, 1)
            self._backlog.popleft()
        self._catching_up = None
        self.on_backlog(False)


def _pack(part: object) -> bytes:
    text = json.dumps(part, default=json_default, ensure_ascii=False)
    return text.encode(errors="replace")  # A lone surrogate must not make the whole message fail.
