"""The terminal that a cell's output and the host's questions share."""

import asyncio
import json
import os
import sys
import termios
from contextlib import suppress
from typing import Any

import click

from hermes_host.cells.output import printable
from hermes_host.cells.result import writes_in_words
from hermes_host.tools.approvals.requests import Approval, ApprovalRequest, Unanswered
from hermes_kernel.text import clean


class Terminal:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def show(self, event: dict[str, Any]) -> None:
        """Print an event, given as JSON. What a program would read goes to stdout."""
        match event:
            case {"type": "output", "stream": stream, "text": text}:
                await self.echo(text, err=stream == "stderr")
            case {"type": "display", "data": {"text/plain": str(text)}}:
                await self.echo(f"{clean(text)}\n")
            case {"type": "emit", "value": value}:
                await self.echo(f"{json.dumps(value, ensure_ascii=False)}\n")
            case {"type": "log", "level": level, "message": message}:
                await self.echo(f"{level}: {message}\n", err=True)
            case {"type": "artifact"}:
                await self.echo(
                    "artifact: {name}, {size:,} bytes, {id}\n".format_map(event), err=True
                )

    async def conclude(self, result: dict[str, Any]) -> None:
        """Print what a result has to say beyond its events."""
        for part in (*result.get("steps", ()), result):
            for key, opening in (("error", ""), ("hint", "hint: "), ("warning", "warning: ")):
                if key in part:
                    await self.echo(f"{opening}{part[key]}\n", err=True)
        if "writes_sent" in result:
            await self.echo(f"{writes_in_words(result['writes_sent'])}\n", err=True)

    async def echo(self, text: str, *, err: bool = False) -> None:
        """Show a cell's text: never during a question, and with no codes that could hide one."""
        async with self._turn:
            if (sys.stderr if err else sys.stdout).isatty():
                text = printable(text)
            click.echo(text, nl=False, err=err)

    async def ask(self, request: ApprovalRequest) -> Approval:
        try:
            terminal = os.open("/dev/tty", os.O_RDWR)  # stdin may be carrying the code.
        except OSError:
            raise Unanswered("there is no terminal to ask on") from None
        try:
            async with self._turn:
                # Whatever was typed before now answered something else, perhaps an imitation.
                termios.tcflush(terminal, termios.TCIFLUSH)
                mark = "\x1b[0;7m hermes-kernel \x1b[0m"
                _write(terminal, f"\n{mark} {request.question}\nAllow? {request.choices}")
                return request.read(await _read_line(terminal))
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
            _write(terminal, "\nThe question was withdrawn, or answered elsewhere.\n")
        raise
    finally:
        loop.remove_reader(terminal)
    return os.read(terminal, 1024).decode(errors="replace")
