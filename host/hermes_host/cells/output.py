"""Collects a cell's text in bounded memory. What does not fit goes to a file, to be fetched."""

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
"""For each of the two streams."""

_SEPARATOR = b"--- stderr ---\n"
_CHUNK_BYTES = 4 * 1024 * 1024
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")
_LONGEST_ESCAPE = 2048


def printable(text: str) -> str:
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
    """One stream: its ends, and a file once there is more than that."""

    def __init__(self, cap: int, redactor: Redactor) -> None:
        super().__init__(cap)
        self.kept = 0
        """How much of the stream's start can be had from `chunks`."""
        self.unread: _Ends = self
        self._file: IO[bytes] | None = None
        self._held = ""
        self.redraws = Redraws()
        # Again here: a secret that a colour code had split is whole once the code is removed.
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
            # Nameless, so that no cell can replace it and no crash can leave it behind.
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
    text: str
    total_bytes: int
    is_cut: bool


class OutputBuffer:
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
        """stdout, then stderr under a separator; over the cap, a head, a marker and a tail.

        `place` says where the whole will be found.
        """
        return self._render(self._stdout, self._stderr, place)

    def take_unread(self, place: str | None) -> Rendered:
        """The same, for what has come since this was last called."""
        self._stdout.release_line()
        self._stderr.release_line()
        unread = self._stdout.unread, self._stderr.unread
        self._stdout.unread, self._stderr.unread = _Ends(self.cap), _Ends(self.cap)
        return self._render(*unread, place)

    def _render(self, out: _Ends, err: _Ends, place: str | None) -> Rendered:
        separator = _separator(out, err)
        total = out.size + len(separator) + err.size
        start = (out.head + separator + err.head)[: self.cap]
        if total <= self.cap and self._fits(text := start.decode()):
            return Rendered(text, total, is_cut=False)

        whole = all(each.kept == each.size for each in (self._stdout, self._stderr))
        where = f"; {'all' if whole else 'the start'} is in {place}" if place else ""
        marker = f"\n... [cut: {total:,} bytes in all{where}] ...\n"
        end = bytes(out.tail + separator + err.tail)
        keep = min(self.cap, total) - len(marker)
        while not self._fits(text := head_and_tail(start, end, keep, marker)) and keep > 0:
            keep = keep * 9 // 10
        return Rendered(text, total, is_cut=True)

    def _fits(self, text: str) -> bool:
        # JSON's escapes count too, or the reply as a whole would not be bounded.
        json_cap = self.cap + max(self.cap // 2 - 500, 2)
        return json_size(text) <= json_cap and text.count("\n") <= self._max_lines

    def chunks(self) -> Iterator[bytes]:
        """The output before any cut."""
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


_LONGEST_HELD = 4096


class Redraws:
    """Keeps of a line that is drawn again and again, as a progress bar is, only its last state."""

    def __init__(self) -> None:
        self.held = ""
        """The unfinished line, which may yet be drawn over."""
        self._is_mid_line = False

    def feed(self, text: str) -> str:
        text = self.held + text
        if "\r" in text:
            lines = text.split("\n")
            if self._is_mid_line and "\r" in lines[0].rstrip("\r"):
                lines.insert(0, "")  # What it would draw over has been passed on.
            text = "\n".join(map(_last_drawn, lines))
        end = text.rfind("\n") + 1
        self.held, self._is_mid_line = text[end:], self._is_mid_line and not end
        return text[:end] + (self.flush() if len(self.held) > _LONGEST_HELD else "")

    def flush(self) -> str:
        line = self.held.removesuffix("\r")
        self.held, self._is_mid_line = self.held[len(line) :], self._is_mid_line or bool(line)
        return line


def _last_drawn(line: str) -> str:
    """A return at its end stays: a line feed or the next drawing may follow."""
    drawn = line.rstrip("\r")
    return drawn.rpartition("\r")[2] + line[len(drawn) : len(drawn) + 1]
