"""Collects a cell's output in bounded memory.

The start and the end of each stream stay in memory, since a reply shows no more than those. The
rest spills to a temporary file, from which the whole output can be fetched. Terminal escape codes
are removed, and secrets are redacted.
"""

import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from hermes_host.cells.result import json_size
from hermes_host.config.secrets.redaction import RedactedStream, Redactor
from hermes_host.launchers.base import StreamName
from hermes_kernel.text import encode, head_and_tail

MAX_SPILL_BYTES = 100 * 1024 * 1024
"""The most that is kept of each of stdout and stderr."""

_SEPARATOR = b"--- stderr ---\n"
_CHUNK_BYTES = 4 * 1024 * 1024
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")
_LONGEST_ESCAPE = 2048
_LONGEST_HELD = 4096


def printable(text: str) -> str:
    """Remove escape codes and control characters, apart from tabs and line endings."""
    return _CONTROLS.sub("", strip_ansi(text))


def strip_ansi(text: str) -> str:
    return _ESCAPE.sub("", text) if "\x1b" in text else text


class _Ends:
    """The first and the last `cap` bytes of a stream."""

    def __init__(self, cap: int) -> None:
        self.head = b""
        self.tail = bytearray()
        self.size = 0
        self._cap = cap

    def add(self, data: bytes) -> None:
        self.head += data[: self._cap - len(self.head)]
        self.size += len(data)
        self.tail += data
        del self.tail[: -self._cap]


class _Capture(_Ends):
    """Captures one stream: its two ends in memory, and in a file what follows the first end."""

    def __init__(self, cap: int, redactor: Redactor) -> None:
        super().__init__(cap)
        self.kept = 0
        """How many bytes from the start of the stream `chunks` can return."""
        self.unread: _Ends = self
        self._file: IO[bytes] | None = None
        self._held = ""
        self.redraws = Redraws()
        # The text is redacted a second time here, because a secret that a colour code had split is
        # whole once that code is removed.
        self._redacted = RedactedStream(redactor)

    def write(self, text: str) -> None:
        text, self._held = self._held + text, ""
        if unfinished := _UNFINISHED_ESCAPE.search(text, max(len(text) - _LONGEST_ESCAPE, 0)):
            text, self._held = text[: unfinished.start()], unfinished[0]
        self._keep(encode(self._redacted.feed(self.redraws.feed(strip_ansi(text)))))

    def release_line(self) -> None:
        self._keep(encode(self._redacted.feed(self.redraws.flush())))

    def finish(self) -> None:
        self.release_line()
        self._keep(encode(self._redacted.flush()))

    def _keep(self, data: bytes) -> None:
        room = self._cap - len(self.head)
        self.kept += min(room, len(data))
        if len(data) > room and self.kept == self.size + room:
            self._spill(data[room:][: max(MAX_SPILL_BYTES - self.kept, 0)])
        self.add(data)
        if self.unread is not self:
            self.unread.add(data)

    def _spill(self, data: bytes) -> None:
        with suppress(OSError):  # On a full disk `kept` falls behind, which ends the spilling.
            # The file has no name, so that no cell can replace it and no crash leaves it behind.
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.kept += self._file.write(data)

    def chunks(self) -> Iterator[bytes]:
        yield self.head
        if self._file is not None:
            self._file.seek(0)
            while chunk := self._file.read(_CHUNK_BYTES):
                yield chunk
        if self.kept < self.size:
            yield f"\n... [{self.size - self.kept:,} more bytes were not kept] ...\n".encode()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


@dataclass(frozen=True)
class Rendered:
    """Output as a reply shows it, with the size that it had before any cut."""

    text: str
    total_bytes: int
    is_cut: bool


class OutputBuffer:
    """Holds a cell's stdout and stderr, and renders them within `cap` bytes and `max_lines`."""

    def __init__(self, cap: int, redactor: Redactor, max_lines: float = math.inf) -> None:
        self.cap = cap
        self._max_lines = max_lines
        self._stdout, self._stderr = _Capture(cap, redactor), _Capture(cap, redactor)

    def write(self, stream: StreamName, text: str) -> None:
        (self._stdout if stream == "stdout" else self._stderr).write(text)

    def finish(self) -> None:
        self._stdout.finish()
        self._stderr.finish()

    def tail(self, stream: StreamName) -> str:
        capture = self._stdout if stream == "stdout" else self._stderr
        return capture.tail.decode(errors="ignore") + capture.redraws.held

    def render(self, place: str | None) -> Rendered:
        """Return stdout, followed by stderr under a separator.

        Output that is over the limit loses its middle to a marker, which names `place` as where the
        whole can be found.
        """
        return self._render(self._stdout, self._stderr, place)

    def take_unread(self, place: str | None) -> Rendered:
        """Like `render`, but return only the output since the previous call of this method."""
        self._stdout.release_line()
        self._stderr.release_line()
        unread = self._stdout.unread, self._stderr.unread
        self._stdout.unread, self._stderr.unread = _Ends(self.cap), _Ends(self.cap)
        return self._render(*unread, place)

    def _render(self, out: _Ends, err: _Ends, place: str | None) -> Rendered:
        separator = _separator(out, err)
        total = out.size + len(separator) + err.size
        start = (out.head + separator + err.head)[: self.cap]
        if total <= self.cap:
            text = start.decode()
            if self._fits(text):
                return Rendered(text, total, is_cut=False)

        whole = all(each.kept == each.size for each in (self._stdout, self._stderr))
        where = f"; {'all' if whole else 'the start'} is in {place}" if place else ""
        marker = f"\n... [cut: {total:,} bytes in all{where}] ...\n"
        end = bytes(out.tail + separator + err.tail)
        keep = min(self.cap, total) - len(marker)
        text = head_and_tail(start, end, keep, marker)
        while not self._fits(text) and keep > 0:
            keep = keep * 9 // 10
            text = head_and_tail(start, end, keep, marker)
        return Rendered(text, total, is_cut=True)

    def _fits(self, text: str) -> bool:
        # The size as JSON is limited too, because escapes could make the reply far larger.
        json_cap = self.cap + max(self.cap // 2 - 500, 2)
        return json_size(text) <= json_cap and text.count("\n") <= self._max_lines

    def chunks(self) -> Iterator[bytes]:
        """Yield all the output that was kept, without the cut that `render` makes."""
        yield from self._stdout.chunks()
        yield _separator(self._stdout, self._stderr)
        yield from self._stderr.chunks()

    def close(self) -> None:
        self._stdout.close()
        self._stderr.close()


def _separator(out: _Ends, err: _Ends) -> bytes:
    if not err.size:
        return b""
    return _SEPARATOR if not out.size or out.tail.endswith(b"\n") else b"\n" + _SEPARATOR


class Redraws:
    """Keeps only the last state of a line that is redrawn, as a progress bar is."""

    def __init__(self) -> None:
        self.held = ""
        """The unfinished line, which may yet be drawn over."""
        self._is_mid_line = False

    def feed(self, text: str) -> str:
        text = self.held + text
        if "\r" in text:
            lines = text.split("\n")
            if self._is_mid_line and "\r" in lines[0].rstrip("\r"):
                # The text to be drawn over was already passed on, so start a new line.
                lines.insert(0, "")
            text = "\n".join(map(_last_drawn, lines))
        end = text.rfind("\n") + 1
        self.held = text[end:]
        self._is_mid_line = self._is_mid_line and not end
        return text[:end] + (self.flush() if len(self.held) > _LONGEST_HELD else "")

    def flush(self) -> str:
        line = self.held.removesuffix("\r")
        self.held = self.held[len(line) :]
        self._is_mid_line = self._is_mid_line or bool(line)
        return line


def _last_drawn(line: str) -> str:
    """Return the last text that was drawn on a line.

    A carriage return at the end stays, because a line feed or another drawing may follow it.
    """
    drawn = line.rstrip("\r")
    return drawn.rpartition("\r")[2] + line[len(drawn) : len(drawn) + 1]
