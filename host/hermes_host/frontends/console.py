"""Performs one operation for the command line, and shows its output and approval requests."""

import asyncio
import base64
import json
import os
import sys
import termios
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from hermes_host.cells.output import printable
from hermes_host.cells.request import Origin
from hermes_host.cells.result import to_json, writes_in_words
from hermes_host.errors import HostError
from hermes_host.frontends import cli_common
from hermes_host.host import Host
from hermes_host.serving.operations.directory import Names
from hermes_host.serving.operations.handlers import Handlers
from hermes_host.serving.operations.requester import Json, Requester
from hermes_host.serving.operations.table import OPERATIONS, Operation
from hermes_host.tools.approvals.plain_text import folded
from hermes_host.tools.approvals.requests import ApprovalRequest, Response, Unanswered
from hermes_kernel.text import clean
from hermes_stubs.render.typed_module import HEADER
from hermes_stubs.search import summary
from hermes_stubs.text import aligned, one_line

_STUB_FILES = ("hermes_tools.py", "hermes_tools.pyi")
_LISTS = ("tools", "scripts", "sessions", "cells")

_BADGE = " hermes-kernel "


class CliOperation:
    """Performs one operation, on a local host or at an endpoint, and prints its outcome.

    `locally` and `remotely` return the exit status.
    """

    def __init__(
        self, operation: Operation, arguments: Json, *, as_json: bool, out: Path | None
    ) -> None:
        self._operation = operation
        self._arguments = arguments
        self._as_json = as_json
        self._out = out
        self._terminal = Terminal()

    async def locally(self, host: Host) -> int:
        name, arguments = self._operation.name, self._arguments
        if name == "run_script":
            arguments = arguments | {"name": _resolve_script_path(arguments["name"])}
        on_event = None if self._as_json else self._terminal.show
        requester = Requester(Origin("cli"), partial(self._ask, host), on_event, is_user=True)
        reply = await Handlers(host, Names(host, one_cell=True)).perform(name, arguments, requester)
        status = await self._finish(reply.file.read_bytes() if reply.file else reply.data)
        if not self._operation.runs_code:
            cli_common.warn(*host.warnings())
        return status

    async def remotely(self, endpoint: str, config: Path | None) -> int:
        from hermes_host.serving.http import client

        async def show(event: Json) -> None:
            if not self._as_json:
                await self._terminal.show(event)

        data = await client.perform(endpoint, config, self._operation, dict(self._arguments), show)
        is_new = self._operation.name == "execute_code" and "session" not in self._arguments
        # Only `--json` shows the new session's handle, so without it nobody could use the session
        # again.
        if is_new and isinstance(data, dict) and not self._as_json:
            closing = {"session": data["session"]}
            await client.perform(endpoint, config, OPERATIONS["close_session"], closing, show)
        return await self._finish(data)

    async def _ask(self, host: Host, request: ApprovalRequest) -> Response:
        try:
            return await self._terminal.ask(request)
        except Unanswered:
            if host.context.settings().approval_inbox:
                where = f"`hermes-kernel approvals` shows it, under the id {request.id}"
                await self._terminal.echo(f"A call waits for approval. {where}.\n", err=True)
            raise

    async def _finish(self, data: Json | bytes) -> int:
        """Print or save the operation's reply, and return the exit status."""
        try:
            if isinstance(data, bytes) and self._as_json and self._out is None:
                data = {"size": len(data), "base64": base64.b64encode(data).decode()}
            if isinstance(data, bytes):
                if self._out is None:
                    sys.stdout.buffer.write(data)
                else:
                    self._out.write_bytes(data)
                return 0
            if self._out is not None:
                data = {"files": _write_stubs(self._out, data["files"])}
        except OSError as error:
            place = self._out or "the standard output"
            raise HostError(f"Cannot write to {place}: {error.strerror}.") from None
        if self._operation.runs_code:
            if self._as_json:
                click.echo(to_json(data))
            else:
                await self._terminal.conclude(data)
            if (data["status"], data.get("error_kind")) == ("error", "not_started"):
                return cli_common.BAD_USAGE
            exit_statuses = {"success": 0, "timeout": cli_common.TIMED_OUT}
            return exit_statuses.get(data["status"], cli_common.FAILED)
        if self._as_json or "notebook" in data:
            click.echo(json.dumps(self._unwrapped(data), indent=2))
        else:
            for line in reply_lines(self._operation.name, data):
                click.echo(cli_common.printable(line.expandtabs()))
        return 0

    def _unwrapped(self, data: Json) -> Any:
        """Remove the object that MCP needs around a list, which is in a shell pipeline's way."""
        inner = next((data[key] for key in ("notebook", *_LISTS) if key in data), data)
        return inner[0] if "id" in self._arguments and isinstance(inner, list) else inner


def _resolve_script_path(script: str) -> str:
    """Resolve a script's path from the working folder, which need not be the workspace."""
    is_path = script.endswith((".py", ".ipynb")) or os.sep in script
    return os.path.abspath(script) if is_path and os.path.isfile(script) else script


def _write_stubs(folder: Path, texts: dict[str, str]) -> list[str]:
    from hermes_host.storage.user_files import write_whole

    files = {folder / name: texts[name] for name in _STUB_FILES}
    for path in files:
        is_ours = path.is_file() and path.read_bytes().startswith(HEADER.rstrip().encode())
        if path.is_symlink() or (path.exists() and not is_ours):
            raise HostError(f"{path} was not written by this command. Move it, or change --out.")
    for path, text in files.items():
        write_whole(path, text.encode())
    return list(map(str, files))


def reply_lines(operation: str, data: Json) -> Iterable[str]:
    """Return an operation's reply as lines for a person to read."""
    match operation, data:
        case _, {"text": text} | {"signature": text}:
            return [text]
        case "list_tools" | "search_tools", _:
            return _tool_lines(data)
        case "get_stubs", _:
            return list(data["files"])
        case "list_scripts", _:
            return _script_lines(data["scripts"])
        case "get_history", {"cells": [{"calls": _} as cell]}:
            return _cell_lines(cell)
        case "get_history", _:
            rows = [_cell_row(cell) for cell in data["cells"]]
            return aligned(rows) or ["No recorded cell matches."]
        case "list_sessions", _:
            states = [(each["session"], each["state"]) for each in data["sessions"]]
            return aligned(states) or ["No sessions."]
        case _, {"session": handle}:
            return [handle]
        case _, {"skipped": skipped}:
            warnings = [one_line(f"Left out: {name} ({why})") for name, why in skipped.items()]
            return [data.get("id", "Restored."), *warnings]
    return [f"{key}: {value}" for key, value in data.items()]


def _tool_lines(data: Json) -> list[str]:
    def status_text(row: Json) -> str:
        if row.get("reason") == "instructions":
            return f"the server's instructions say: {row['summary']}"
        if not row["callable"]:
            return f"{row['reason']}: {row['detail']}"
        how = "asks first" if row.get("needs_approval") else "callable"
        return f"{how}  {row.get('summary') or summary(row.get('description', ''))}"

    rows = data["tools"]
    among = f" among {data['total']} tools" if "total" in data else ""
    table = aligned([(row["name"], status_text(row)) for row in rows])
    tools = [row for row in rows if row.get("reason") != "instructions"]
    count = f"{sum(row['callable'] for row in tools)} of {len(tools)} tools can be called."
    unmatched = rows[0].get("unmatched_words") if rows else None
    if unmatched:
        count += f" No tool has the words: {', '.join(unmatched)}."
    return [*table, count] if rows else [f"Nothing matches{among}."]


def _script_lines(scripts: list[Json]) -> list[str]:
    def where(script: Json) -> str:
        return str(script["path"]) + "".join(f" (shadows {path})" for path in script["shadows"])

    rows = [(script["name"], script["summary"], where(script)) for script in scripts]
    return aligned(rows) or ["No scripts. Save one as .hermes/scripts/NAME.py."]


def _cell_row(cell: Json) -> tuple[str, ...]:
    when = datetime.fromisoformat(cell["started_at"]).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    about = cell["label"] or cell["preview"].strip().partition("\n")[0]
    about = f"(warning) {about}" if cell.get("warning") else about
    calls = f"calls: {cell['tool_calls_made']}"
    if cell.get("calls_refused"):
        calls += f", refused: {cell['calls_refused']}"
    return cell["id"], when, cell["status"], cell["source"], cell["session"], calls, about[:60]


def _cell_lines(cell: Json) -> Iterator[str]:
    facts = ["id", "started_at", "status", "duration_seconds", "label"]
    facts += ["source", "client", "identity", "session", "folder"]
    yield from (one_line(f"{k}: {cell[k]}") for k in facts if cell.get(k) is not None)
    for key in ("code", "output", "result", "error", "warning"):
        if cell.get(key):
            yield f"--- {key} ---\n{cell[key].rstrip()}"
    if cell["calls"]:
        yield "--- calls ---"
        yield from aligned(list(map(_call_row, cell["calls"])))
    if connections := cell.get("connections"):
        yield "--- connections ---"
        yield from aligned([(c["address"], c["outcome"], c["why"] or "") for c in connections])
    for stored in cell["artifacts"]:
        yield "artifact: {name}, {size:,} bytes, {id}".format_map(stored)


def _call_row(call: Json) -> tuple[str, ...]:
    approval = f"approved for the {call['approval']}" if call["approval"] else ""
    time = f"{call['duration_seconds'] * 1000:.0f} ms"
    return call["name"], call["outcome"], time, call["reason"] or approval, call.get("rule") or ""


class Terminal:
    """The terminal, which a cell's output shares with the host's approval requests."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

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
        """Print the parts of a result that its events did not show."""
        for part in (*result.get("steps", ()), result):
            for key, opening in (("error", ""), ("hint", "hint: "), ("warning", "warning: ")):
                if key in part:
                    await self.echo(f"{opening}{part[key]}\n", err=True)
        if "writes_sent" in result:
            await self.echo(f"{writes_in_words(result['writes_sent'])}\n", err=True)

    async def echo(self, text: str, *, err: bool = False) -> None:
        """Print a cell's text, once no approval request is on the screen.

        On a terminal, control codes are made harmless, since they could hide a request.
        """
        async with self._lock:
            if (sys.stderr if err else sys.stdout).isatty():
                text = printable(text)
            click.echo(text, nl=False, err=err)

    async def ask(self, request: ApprovalRequest) -> Response:
        """Ask the user for approval. Raises Unanswered if there is no terminal."""
        try:
            terminal = os.open("/dev/tty", os.O_RDWR)  # stdin may be carrying the code.
        except OSError:
            raise Unanswered("there is no terminal to ask on") from None

        async def ask(prompt: str) -> str:
            # Earlier input is discarded. It answered something else, perhaps a cell's imitation of
            # this prompt.
            termios.tcflush(terminal, termios.TCIFLUSH)
            text = folded(f"{_BADGE} {prompt}", os.get_terminal_size(terminal).columns)
            _write(terminal, f"\n\x1b[0;7m{_BADGE}\x1b[0m{text.removeprefix(_BADGE)}")
            return await _read_line(terminal)

        try:
            async with self._lock:
                return await request.ask_by_lines(ask, "Allow?")
        finally:
            os.close(terminal)


def _write(terminal: int, text: str) -> None:
    with open(terminal, "w", encoding="utf-8", closefd=False) as stream:
        stream.write(text)


async def _read_line(terminal: int) -> str:
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(terminal, typed.set)
    try:
        await typed.wait()
    except asyncio.CancelledError:
        with suppress(OSError):
            _write(terminal, "\nThe approval request was withdrawn, or answered elsewhere.\n")
        raise
    finally:
        loop.remove_reader(terminal)
    return os.read(terminal, 65536).decode(errors="replace")
