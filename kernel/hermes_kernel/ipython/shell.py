"""IPython's shell for a caller who reads plain text, with its displays and our two magics.

Displays take the RPC channel rather than IOPub because a reply comes back. That keeps a display
in order with the prints around it, and nothing is dropped at a high-water mark.
"""

import base64
import os
import subprocess
import sys
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ipykernel.zmqshell import ZMQDisplayPublisher, ZMQInteractiveShell
from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError
from traitlets import Instance, Type

from hermes_kernel import errors, text
from hermes_kernel.arguments import encode_arguments
from hermes_kernel.channel import rpc
from hermes_kernel.execution import tracebacks
from hermes_kernel.ipython.transformer import Transformer

MAX_TEXT_BYTES = 4 * 1024 * 1024


def send_display(bundle: dict[str, Any], *, is_result: bool) -> None:
    """Send rich output to the host. If that fails, say so on stderr."""
    data = encode_arguments({kind: _portable(value) for kind, value in bundle.items()})
    try:
        rpc.host.request("display", data=data, is_result=is_result)
    except errors.ToolError as error:
        print(f"[not displayed: {error}]", file=sys.stderr)


def _portable(value: Any) -> Any:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


class Publisher(ZMQDisplayPublisher):
    """Sends what a cell passes to `display` to the host."""

    def publish(self, data: Any, *_: Any, **__: Any) -> None:
        self._validate_data(data)
        send_display(data, is_result=False)


class ResultHook(DisplayHook):
    """Reports a cell's last expression."""

    # ipykernel sets these three on whatever hook it is given.
    session: Any = None
    pub_socket: Any = None
    topic: Any = None

    def set_parent(self, parent: object) -> None:
        pass

    def write_output_prompt(self) -> None:
        pass

    def finish_displayhook(self) -> None:
        """End the display without flushing `sys.stdout`, which the cell may have closed."""
        self._is_active = False

    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        plain = text.clip(format_dict.get("text/plain", ""), MAX_TEXT_BYTES)
        send_display({**format_dict, "text/plain": plain}, is_result=True)


class Compiler(CachingCompiler):
    """Names each cell's code `<cell N>`, for tracebacks."""

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        name = f"{tracebacks.CELL_PREFIX}{number}"
        # A magic compiles code of its own, which must not replace a cell's lines in tracebacks.
        taken = vars(self).setdefault("_taken", {})
        taken[name] = count = taken.get(name, 0) + 1
        return f"{name}>" if count == 1 else f"{name}.{count}>"


class Shell(ZMQInteractiveShell):
    """IPython's shell, set up for a caller who reads plain text and cannot answer a prompt."""

    displayhook_class = Type(ResultHook)  # type: ignore[assignment]
    display_pub_class = Type(Publisher)
    input_transformer_manager = Instance(Transformer, ())

    failure: BaseException | None = None
    """The last exception that IPython was asked to show."""

    program: dict[str, Any] | None = None
    """The script or command that the running cell stands for."""

    transformed: tuple[str, str] | None = None
    """The last cell and its Python source, cached because ipykernel and IPython both ask."""

    async def run_program(self) -> Any:
        from hermes_kernel.execution import programs

        assert self.program is not None
        return await programs.run(self.program, self.user_ns)

    def transform_cell(self, raw_cell: str) -> str:
        """Turn a cell into Python, keeping leading blank lines so that line numbers stay right."""
        if self.transformed is not None and self.transformed[0] is raw_cell:
            source, self.transformed = self.transformed[1], None
            return source
        blank = raw_cell[: len(raw_cell) - len(raw_cell.lstrip())].count("\n")
        self.transformed = raw_cell, "\n" * blank + str(super().transform_cell(raw_cell))
        return self.transformed[1]

    def init_environment(self) -> None:
        os.environ.update(PAGER="cat", GIT_PAGER="cat")
        warnings.filterwarnings("ignore", message="To exit: use 'exit'")

    def init_magics(self) -> None:
        super().init_magics()
        register_magics(self)  # For notebooks that are run as scripts or tests.

    def init_user_ns(self) -> None:
        super().init_user_ns()
        # IPython's `exit` and `quit` would end the kernel, and lose the session's variables.
        for namespace in (self.user_ns, self.user_ns_hidden):
            namespace.update(exit=sys.exit, quit=sys.exit)

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        self.failure = exc_tuple[1] if exc_tuple else sys.exception()
        if self.failure is not None and not isinstance(self.failure, UsageError):
            self._get_exc_info(exc_tuple)  # Sets `sys.last_value`, for a look in the next cell.

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.showtraceback()

    def _format_exception_for_storage(self, exception: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return {"ename": type(exception).__name__, "evalue": "", "traceback": []}

    def _tee(self, channel: str) -> AbstractContextManager[None]:  # type: ignore[override]
        """Do nothing. IPython's version keeps a copy of everything ever printed."""
        return nullcontext()

    def payloadpage_page(self, strg: Any, *_: Any, **__: Any) -> None:
        print(strg.get("text/plain", "") if isinstance(strg, dict) else strg)

    def system(self, cmd: str) -> None:
        """`!command`, without the terminal that would merge its streams and swallow interrupts."""
        command = self.var_expand(cmd, depth=1)
        self.user_ns["_exit_code"] = subprocess.call(command, shell=True)


def register_magics(shell: Any) -> None:
    """Add the magics `%tools` and `%calls`. The host makes both tables."""

    def tools(line: str) -> None:
        """List the tools, and why each refused one is refused. `%tools WORDS` searches."""
        shell.display_pub.publish(rpc.host.request("table", kind="tools", query=line))

    def calls(line: str) -> None:
        """List the last cell's tool calls, with their timings and what was left of the budget."""
        shell.display_pub.publish(rpc.host.request("table", kind="calls", query=""))

    for magic in (tools, calls):
        shell.register_magic_function(magic)
