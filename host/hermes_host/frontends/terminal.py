"""The terminal that a cell's output and the host's questions share."""

import asyncio
import os
import re
import sys
import termios
from collections.abc import AsyncIterator
from contextlib import suppress

import click

from hermes_host.sessions.events import Display, End, Event, Output
from hermes_host.sessions.output import strip_ansi
from hermes_host.sessions.result import CellResult
from hermes_host.tools.approvals import Approval, ApprovalRequest, NotApproved
from hermes_kernel.text import clean

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_ANSWERS: dict[str, Approval] = {"y": "call", "yes": "call", "a": "cell", "all": "cell"}
_CHOICES = "Allow? [y] this call  [a] this tool for the rest of the cell  [N] no: "


class Terminal:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def show(self, events: AsyncIterator[Event]) -> CellResult:
        """Print a cell's output as it comes, and then its error and hint."""
        async for event in events:
            if isinstance(event, Output):
                await self.echo(event.text, err=event.stream == "stderr")
            elif isinstance(event, Display):
                await self.echo(f"{clean(event.text)}\n")
            elif isinstance(event, End):
                result = event.result
        for text in filter(None, [result.error, result.hint and f"hint: {result.hint}"]):
            await self.echo(f"{text}\n", err=True)
        return result

    async def echo(self, text: str, *, err: bool = False) -> None:
        """Show a cell's text: never during a question, and with no codes that could hide one."""
        async with self._turn:
            if (sys.stderr if err else sys.stdout).isatty():
                text = _CONTROLS.sub("", strip_ansi(text))
            click.echo(text, nl=False, err=err)

    async def ask(self, request: ApprovalRequest) -> Approval:
        try:
            terminal = os.open("/dev/tty", os.O_RDWR)  # stdin may be carrying the code.
        except OSError:
            raise NotApproved("there is no terminal to ask on") from None
        try:
            async with self._turn:
                # Whatever was typed before now answered something else, perhaps an imitation.
                termios.tcflush(terminal, termios.TCIFLUSH)
                _write(
                    terminal, f"\n\x1b[0;7m hermes-kernel \x1b[0m {request.question}\n{_CHOICES}"
                )
                return _ANSWERS.get((await _read_line(terminal)).strip().lower(), "no")
        finally:
            os.close(terminal)


def _write(terminal: int, text: str) -> None:
    with open(terminal, "w", encoding="utf-8", closefd=False) as stream:
        stream.write(text)


async def _read_line(terminal: int) -> str:
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(terminal, typed.set)
    try:
        await typed.wait()
    except asyncio.CancelledError:
        with suppress(OSError):
            _write(terminal, "\nThe question was withdrawn.\n")
        raise
    finally:
        loop.remove_reader(terminal)
    return os.read(terminal, 1024).decode(errors="replace")
