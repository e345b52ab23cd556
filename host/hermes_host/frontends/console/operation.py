"""Performs one operation for the command line, here or at an endpoint, and prints its outcome."""

import base64
import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from hermes_host.cells.request import Origin
from hermes_host.cells.result import to_json
from hermes_host.errors import HostError
from hermes_host.frontends import cli_common
from hermes_host.frontends.console import rendering
from hermes_host.frontends.console.terminal import Terminal
from hermes_host.frontends.operations.directory import Names
from hermes_host.frontends.operations.handlers import Handlers
from hermes_host.frontends.operations.requester import Json, Requester
from hermes_host.frontends.operations.table import OPERATIONS, Operation
from hermes_host.host import Host
from hermes_host.tools.approvals.requests import Approval, ApprovalRequest, Unanswered
from hermes_stubs.render.typed_module import HEADER

_STUB_FILES = ("hermes_tools.py", "hermes_tools.pyi")
_LISTS = ("tools", "scripts", "sessions", "cells")


class CliOperation:
    """`locally` and `remotely` return the exit status."""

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
            arguments = arguments | {"name": _as_a_shell_means_it(arguments["name"])}
        on_event = None if self._as_json else self._terminal.show
        requester = Requester(Origin("cli"), partial(self._ask, host), on_event, is_user=True)
        reply = await Handlers(host, Names(host, one_cell=True)).perform(name, arguments, requester)
        status = await self._finish(reply.file.read_bytes() if reply.file else reply.data)
        if not self._operation.runs_code:
            cli_common.warn(*host.warnings())
        return status

    async def remotely(self, endpoint: str, config: Path | None) -> int:
        from hermes_host.frontends.http import client

        async def show(event: Json) -> None:
            if not self._as_json:
                await self._terminal.show(event)

        data = await client.perform(endpoint, config, self._operation, dict(self._arguments), show)
        is_new = self._operation.name == "execute_code" and "session" not in self._arguments
        if is_new and isinstance(data, dict) and not self._as_json:  # Nobody saw its handle.
            closing = {"session": data["session"]}
            await client.perform(endpoint, config, OPERATIONS["close_session"], closing, show)
        return await self._finish(data)

    async def _ask(self, host: Host, request: ApprovalRequest) -> Approval:
        try:
            return await self._terminal.ask(request)
        except Unanswered:
            if host.context.settings().approval_inbox:
                where = f"`hermes-kernel approvals` shows it, under the id {request.id}"
                await self._terminal.echo(f"A call waits for approval. {where}.\n", err=True)
            raise

    async def _finish(self, data: Json | bytes) -> int:
        try:
            if isinstance(data, bytes) and self._as_json and self._out is None:
                data = {"size": len(data), "base64": base64.b64encode(data).decode()}
            if isinstance(data, bytes):
                (self._out.write_bytes if self._out else sys.stdout.buffer.write)(data)
                return 0
            if self._out is not None:
                data = {"files": _write_stubs(self._out, data["files"])}
        except OSError as error:
            raise HostError(f"Cannot write to {error.filename}: {error.strerror}.") from None
        if self._operation.runs_code:
            if self._as_json:
                click.echo(to_json(data))
            else:
                await self._terminal.conclude(data)
            if (data["status"], data.get("error_kind")) == ("error", "not_started"):
                return cli_common.BAD_USAGE
            return {"success": 0, "timeout": cli_common.TIMED_OUT}.get(
                data["status"], cli_common.FAILED
            )
        if self._as_json or "notebook" in data:
            click.echo(json.dumps(self._essence(data), indent=2))
        else:
            for line in rendering.lines(self._operation.name, data):
                click.echo(cli_common.printable(line.expandtabs()))
        return 0

    def _essence(self, data: Json) -> Any:
        """MCP needs an object around a list. A shell pipeline does not."""
        inner = next((data[key] for key in ("notebook", *_LISTS) if key in data), data)
        return inner[0] if "id" in self._arguments and isinstance(inner, list) else inner


def _as_a_shell_means_it(script: str) -> str:
    """A path starts at the working folder, which need not be the workspace."""
    is_path = script.endswith((".py", ".ipynb")) or os.sep in script
    return os.path.abspath(script) if is_path and os.path.isfile(script) else script


def _write_stubs(folder: Path, texts: dict[str, str]) -> list[str]:
    files = {folder / name: texts[name] for name in _STUB_FILES}
    for path in files:
        is_ours = path.is_file() and path.read_bytes().startswith(HEADER.rstrip().encode())
        if path.is_symlink() or (path.exists() and not is_ours):
            raise HostError(f"{path} was not written by this command. Move it, or change --out.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return list(map(str, files))
