"""The ipykernel subclass: runs a cell under its ticket and reports how it ended."""

import asyncio
import os
import sys
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ipykernel.ipkernel import IPythonKernel
from traitlets import Type

from hermes_kernel.calling import failures
from hermes_kernel.channel import wire
from hermes_kernel.channel.kept_results import kept
from hermes_kernel.execution import tracebacks
from hermes_kernel.execution.interrupts import Interrupts, interruptible
from hermes_kernel.execution.result_forms import result_forms
from hermes_kernel.ipython import shell
from hermes_kernel.ipython.streams import Streams, are_usable
from hermes_kernel.out_folder import keep_out_of_git
from hermes_kernel.state.checkout import Checkout
from hermes_kernel.state.inspection import (
    EditedModules,
    TempFiles,
    folders,
    inspect_namespace,
    installed_packages,
)

if TYPE_CHECKING:
    from hermes_kernel.codec.exchange import ValueExchange


class HermesKernel(IPythonKernel):
    """What the kernels of agents and notebooks share.

    The host's additions to Jupyter's messages are the fields that start with `hermes_`, and three
    control requests that move files and values.
    """

    implementation = "hermes"
    shell_class = Type(shell.Shell)
    compiler_class = Type(shell.Compiler)  # type: ignore[assignment]
    control_msg_types: ClassVar[list[str]] = [  # type: ignore[misc]
        *IPythonKernel.control_msg_types,
        "read_file_request",
        "write_file_request",
        "value_chunk_request",
    ]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._pid = os.getpid()
        self._interrupts = Interrupts()
        self._interrupts.listen()
        self._streams = Streams(lambda: self._interrupts.running_ticket)
        self._inspection: dict[str, Any] | None = None
        self._first_path = [*sys.path, os.getcwd()]
        self.edited_modules = EditedModules(os.getcwd())
        self.temp_files = TempFiles()
        self._checkout = Checkout(Path.cwd())
        keep_out_of_git()

    async def do_execute(  # type: ignore[override]
        self, *, cell_meta: dict[str, Any] | None = None, **request: Any
    ) -> dict[str, Any]:
        assert isinstance(self.shell, shell.Shell)
        self.shell.failure = self.shell.last_execution_result = self.shell.transformed = None
        self._streams.restore()
        meta = cell_meta or {}
        ticket = meta.get("hermes_ticket")
        task = meta.get("hermes_snapshot")
        self.temp_files.are_saved = task is not None and task["action"] == "save"
        if task:
            return self._do_snapshot(task, ticket) | self._report_state()
        if program := meta.get("hermes_program"):
            self.shell.program, request["code"] = program, tracebacks.DRIVER
        failures.begin(ticket, are_returned=meta.get("hermes_tool_errors") == "return")
        kept.begin(ticket)
        try:
            with self._interrupts.cell(ticket):
                succeeded = (await super().do_execute(**request))["status"] == "ok"
        except (Exception, KeyboardInterrupt, asyncio.CancelledError) as error:
            succeeded, self.shell.failure = False, self.shell.failure or error
        if not are_usable():
            self._streams.restore()
        if os.getpid() != self._pid:
            os._exit(0 if succeeded else 1)  # A forked child has run off the end of the cell.
        edited = self.edited_modules.names(request["code"], has_failed=not succeeded)
        for_hints = {"hermes_edited": edited, "hermes_kept": kept.count}
        return self._reply(self.shell, succeeded) | self._report_state() | for_hints

    def _do_snapshot(self, task: dict[str, Any], ticket: str | None) -> dict[str, Any]:
        """Save or load a snapshot, or set or get variables.

        The ticket serves only as a name to interrupt the task by. It permits no tool call.
        """

        def work() -> dict[str, Any]:
            if task["action"] in ("set", "get"):
                return self._exchange.perform(task, self.shell)
            from hermes_kernel.state import snapshots

            if task["action"] == "load":
                return snapshots.load(self.shell, task["path"])
            return snapshots.save(self.shell, task["path"], task["max_size"], self._first_path)

        try:
            with self._interrupts.cell(ticket):
                return {"status": "ok", **interruptible(work)}
        except (Exception, KeyboardInterrupt) as error:
            why = tracebacks.message_of(error) or type(error).__name__
            return {"status": "error", "ename": "", "evalue": why, "traceback": []}

    def _report_state(self) -> dict[str, Any]:
        """Return the fields of a reply that tell the host of variables, failures and files."""
        keep_out_of_git()
        before, self._inspection = self._inspection, inspect_namespace(self.shell)
        changed = {} if self._inspection == before else {"hermes_inspection": self._inspection}
        return {
            "hermes_failures": list(failures.notes),
            "hermes_temp_files": self.temp_files.new(),
            "hermes_folders": folders(),
            "hermes_left_behind": self._checkout.left_behind(),
            **changed,
        }

    def _reply(self, ipython: shell.Shell, succeeded: bool) -> dict[str, Any]:
        reply = {"execution_count": ipython.execution_count - 1, "user_expressions": {}}
        failure, ipython.failure = ipython.failure, None
        if isinstance(failure, SystemExit):
            succeeded = failure.code in (None, 0)
        if failure is None or (succeeded and isinstance(failure, SystemExit)):
            return {**reply, "status": "ok" if succeeded else "error"}
        code = failure.code if isinstance(failure, SystemExit) else 1
        return {
            **reply,
            "status": "error",
            "ename": type(failure).__name__,
            "evalue": tracebacks.message_of(failure),
            "hermes_packages": installed_packages() if isinstance(failure, NameError) else [],
            "hermes_result_forms": result_forms(failure),
            "traceback": [tracebacks.format_error(failure)],
            "exit_code": code if isinstance(code, int) and 0 < code < 256 else 1,
        }

    def pre_handler_hook(self) -> None:
        """Note where HEAD is before a request. `Interrupts` owns the SIGINT handler."""
        self._checkout.mark()

    def post_handler_hook(self) -> None:
        """`Interrupts` owns the SIGINT handler."""

    def _cancel_on_sigint(self, future: Any) -> AbstractContextManager[None]:  # type: ignore[override]
        return self._interrupts.awaiting(future)

    async def interrupt_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        running = self._interrupts.running_ticket
        self._interrupts.stop(parent["content"].get("hermes_ticket", running))
        self._answer(stream, ident, parent, {"status": "ok"})

    def write_file_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        """Append a chunk to a file. The host shares no disk with us, so it sends files this way."""
        request = parent["content"]
        path = Path(request["path"])
        try:
            for outdated in request["remove"]:
                Path(outdated).unlink(missing_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab" if request["append"] else "wb") as file:
                self.temp_files.ignore(str(path))
                file.write(parent["buffers"][0])
        except OSError as error:
            self._answer(stream, ident, parent, {"status": "error", "evalue": str(error)})
        else:
            self._answer(stream, ident, parent, {"status": "ok"})

    def read_file_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        """Send one chunk of a file, and delete the file once its end has been read."""
        path = Path(parent["content"]["path"])
        try:
            with path.open("rb") as file:
                file.seek(parent["content"]["offset"])
                chunk = file.read(wire.CHUNK_BYTES)
                if not file.read(1):
                    path.unlink()
        except OSError as error:
            self._answer(stream, ident, parent, {"status": "error", "evalue": str(error)})
        else:
            self._answer(stream, ident, parent, {"status": "ok"}, chunk)

    def value_chunk_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        """Receive or send one chunk of an encoded value."""
        try:
            chunks = self._exchange.chunk(parent["content"], parent["buffers"])
        except (OSError, ValueError) as error:
            self._answer(stream, ident, parent, {"status": "error", "evalue": str(error)})
        else:
            self._answer(stream, ident, parent, {"status": "ok"}, *chunks)

    @cached_property
    def _exchange(self) -> "ValueExchange":
        from hermes_kernel.codec.exchange import ValueExchange

        return ValueExchange()

    def _answer(
        self,
        stream: Any,
        ident: Any,
        parent: Any,
        content: dict[str, Any],
        *buffers: Any,
    ) -> None:
        assert self.session is not None
        kind = parent["header"]["msg_type"].replace("_request", "_reply")
        self.session.send(stream, kind, content, parent, ident=ident, buffers=list(buffers))
