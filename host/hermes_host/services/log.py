"""The end of a service's output, and the address that it announces there."""

import codecs
import ipaddress
import json
from contextlib import suppress

from hermes_host.config.secrets.redaction import RedactedStream, Redactor
from hermes_host.launchers.base import StreamName

MAX_CHARACTERS = 64_000
_TAIL_LINES, _TAIL_CHARACTERS = 200, 8000
_MAX_LINE_BYTES = 4096
_CUT = "[earlier output was dropped]\n"


class ServiceLog:
    def __init__(self, redactor: Redactor) -> None:
        self.announced: str | None = None
        """The URL in the first JSON line with a host and a port."""
        self._text = ""
        self._line = b""
        decoder = codecs.getincrementaldecoder("utf-8")
        self._streams = {
            name: (decoder("replace"), RedactedStream(redactor)) for name in ("stdout", "stderr")
        }

    def write(self, stream: StreamName, data: bytes) -> None:
        decoder, redacted = self._streams[stream]
        self._add(redacted.feed(decoder.decode(data)))
        if stream == "stdout" and self.announced is None:
            *lines, rest = (self._line + data).split(b"\n")
            self._line = rest[:_MAX_LINE_BYTES]
            self.announced = next(filter(None, map(_announced_url, lines)), None)

    def end(self, note: str) -> None:
        for decoder, redacted in self._streams.values():
            self._add(redacted.feed(decoder.decode(b"", True)) + redacted.flush())
        self._add(f"[{note}]\n" if self._text[-1:] in "\n" else f"\n[{note}]\n")

    def text(self) -> str:
        return _CUT + self._text[-MAX_CHARACTERS:] if self._is_cut() else self._text

    def tail(self) -> str:
        return "\n".join(self._text[-_TAIL_CHARACTERS:].splitlines()[-_TAIL_LINES:])

    def _is_cut(self) -> bool:
        return len(self._text) > MAX_CHARACTERS

    def _add(self, text: str) -> None:
        self._text = (self._text + text)[-MAX_CHARACTERS - 1 :]


def url_of(host: str, port: int) -> str:
    """Raises ValueError unless `host` is an IP address or `localhost`."""
    if host != "localhost":
        address = ipaddress.ip_address(host.strip("[]").partition("%")[0] or "0.0.0.0")
        host = str(address)
        if address.is_unspecified:
            host = "127.0.0.1" if address.version == 4 else "::1"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announced_url(line: bytes) -> str | None:
    if len(line) < _MAX_LINE_BYTES and line.lstrip().startswith(b"{"):
        with suppress(ValueError, RecursionError):
            match json.loads(line):
                case {"host": str(host), "port": int() | str() as port}:
                    return url_of(host, int(port)) if 0 < int(str(port)) < 65536 else None
    return None
