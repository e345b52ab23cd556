"""A frontend's request, and the means to answer it. Everything sent back is redacted here."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from hermes_host.cells.output import strip_ansi
from hermes_host.config.secrets.redaction import RedactedStream, Redactor
from hermes_host.launchers.base import StreamName
from hermes_host.notebook.sockets import JupyterSockets, Message

# Prints are gathered into few messages, or Jupyter's limit on their rate would cut them off.
_GATHER_SECONDS = 0.05
_GATHER_CHARACTERS = 64 * 1024
# Once this many pieces are waiting, text joins any earlier piece of the same request and stream,
# because the rate of messages then matters more than their order.
_GATHER_PIECES = 32


class OutputBatcher:
    """Gathers the printed output of all requests, in order, and sends it in few messages."""

    def __init__(self, sockets: JupyterSockets, redactor: Redactor) -> None:
        self.sockets = sockets
        self.redactor = redactor
        self._gathered: list[tuple[tuple[Request, StreamName], str]] = []
        self._timer: asyncio.TimerHandle | None = None

    def gather(self, request: "Request", stream: StreamName, text: str) -> None:
        if not text:
            return
        key = (request, stream)
        pieces = self._gathered
        joinable = pieces[-1:] if len(pieces) < _GATHER_PIECES else pieces
        at = next((-n for n, (k, _) in enumerate(reversed(joinable), 1) if k == key), None)
        if at is None:
            pieces.append((key, text))
        else:
            text = pieces[at][1] + text
            pieces[at] = key, text
        if len(text) >= _GATHER_CHARACTERS:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        gathered, self._gathered = self._gathered, []
        for (request, stream), text in gathered:
            content = {"name": stream, "text": self.redact(text)}
            self.sockets.send("iopub", [b"stream"], "stream", content, request.header)

    def redact(self, value: Any) -> Any:
        """Return a copy of a part of a message, with its secrets redacted."""
        if isinstance(value, str):
            text = self.redactor.text(value)
            # Colour codes, as in a traceback, may stand in the middle of a secret.
            plain = strip_ansi(text)
            if plain is text:
                return text
            redacted = self.redactor.text(plain)
            return text if redacted == plain else redacted
        if isinstance(value, bytes):
            if not self.redactor.finds_any(value):
                return value
            text = self.redactor.text(value.decode(errors="surrogateescape"))
            return text.encode(errors="surrogateescape")
        if isinstance(value, list | tuple):
            return [self.redact(item) for item in value]
        if isinstance(value, dict):
            return {self.redact(key): self.redact(item) for key, item in value.items()}
        return value


class Request:
    """One message from a frontend. Its methods send messages that have it as their parent."""

    def __init__(
        self, batcher: OutputBatcher, channel: str, address: list[bytes], message: Message
    ) -> None:
        self.header: Message = message["header"]
        self.id = str(self.header["msg_id"])
        self.kind = str(self.header["msg_type"])
        self.subshell: str | None = self.header.get("subshell_id")
        self.content: Message = {**message["content"]}
        self.metadata: Message = {**message["metadata"]}
        self.buffers = [bytes(buffer) for buffer in message["buffers"]]
        self.channel = channel
        self.address = address
        self.interrupted = asyncio.Event()
        self._batcher = batcher
        self._streams: dict[StreamName, RedactedStream] = {}
        self._started = datetime.now(UTC)

    @property
    def is_silent(self) -> bool:
        return bool(self.content.get("silent"))

    @property
    def is_hidden(self) -> bool:
        """Whether the frontend sent it by itself, as VS Code does with its start-up cells."""
        return self.is_silent or self.content.get("store_history") is False

    def begin(self) -> None:
        self._started = datetime.now(UTC)
        self.status("busy")

    def status(self, state: str) -> None:
        self.publish("status", {"execution_state": state})

    def write(self, stream: StreamName, text: str) -> None:
        redacted = self._streams.setdefault(stream, RedactedStream(self._batcher.redactor))
        self._batcher.gather(self, stream, redacted.feed(text))

    def flush(self) -> None:
        for stream, redacted in self._streams.items():
            self._batcher.gather(self, stream, redacted.flush())
        self._batcher.flush()

    def publish(
        self,
        kind: str,
        content: Message,
        metadata: Message | None = None,
        buffers: Sequence[bytes] = (),
    ) -> None:
        self.flush()
        content, metadata, buffers = self._batcher.redact([content, metadata, buffers])
        topic = [kind.encode()]
        self._batcher.sockets.send("iopub", topic, kind, content, self.header, metadata, buffers)

    def display(self, bundle: Message) -> None:
        self.publish("display_data", {"data": bundle, "metadata": {}, "transient": {}})

    def fail(self, name: str, message: str, traceback: str | None = None) -> Message:
        """Show an error, and return the content of the reply that goes with it."""
        error = {"ename": name, "evalue": message, "traceback": [traceback or f"{name}: {message}"]}
        self.publish("error", error)
        return {"status": "error", **error}

    def reply(self, content: Message) -> None:
        self.flush()
        kind = self.kind.removesuffix("_request") + "_reply"
        metadata = {"started": self._started, "status": content.get("status")}
        content = self._batcher.redact(content)
        self._batcher.sockets.send(self.channel, self.address, kind, content, self.header, metadata)

    def notify(self, text: str) -> None:
        """Tell the frontend that sent this something that belongs under none of its cells.

        The protocol has no message for that. But JupyterLab shows output that is addressed to it
        and answers none of its requests in its log, and flags that in its status bar. Other
        frontends skip a message that answers none of their requests.
        """
        content = {"name": "stderr", "text": text}
        parent = {**self.header, "msg_id": f"{self.id}-notice"}
        self._batcher.sockets.send("shell", self.address, "stream", content, parent)

    def prompt(self, text: str, over: asyncio.Future[Any], *, password: bool) -> str:
        """Ask for a line of input unless `over` is done first. Return the `input_request`'s id."""
        self.flush()
        content = {"prompt": self._batcher.redact(text), "password": password}
        return self._batcher.sockets.prompt(self.address, content, self.header, over)
