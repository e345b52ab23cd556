"""The shell of a notebook: stock IPython, with short tool errors and our two magics."""

import linecache
import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import TracebackType
from typing import Any

from ipykernel import zmqshell
from IPython.core import oinspect
from traitlets import Instance, Type

from hermes_kernel import errors, module
from hermes_kernel.channel import tickets
from hermes_kernel.execution import tracebacks
from hermes_kernel.ipython import shell
from hermes_kernel.ipython.transformer import Transformer
from hermes_kernel.stub import Stub

_OUR_FOLDER = os.path.dirname(errors.__file__) + os.sep
_REMEMBERED_CELLS = 1000
_ABOUT_THE_CLASS = ("call_def", "type_name", "string_form", "file", "class_docstring")
_RED, _PLAIN = "\x1b[31m", "\x1b[0m"


class NotebookPublisher(zmqshell.ZMQDisplayPublisher):
    """Publishes a display under the request that the calling thread works for."""

    @property
    def parent_header(self) -> Any:
        assert isinstance(self.shell, ZMQInteractiveShell)
        return self.shell.parent_header.get("header", {})

    @parent_header.setter
    def parent_header(self, _: Any) -> None:
        """Do nothing, because the shell keeps the header."""


class Compiler(shell.Compiler):
    """Remembers under which name each cell's code last ran, which the debugger needs."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[str, tuple[str, int]] = {}
        """The name, and the line of the code that became line 1, since blank ones are dropped."""
        self.on_cell: Callable[[str, str, int], None] | None = None

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        name = super().get_code_name(raw_code, transformed_code, number)
        blank = raw_code[: len(raw_code) - len(raw_code.lstrip())].count("\n")
        self.places[raw_code] = name, blank + 1
        if self.on_cell is not None:
            self.on_cell(raw_code, name, blank + 1)
        return name


class Inspector(oinspect.Inspector):
    def info(self, obj: Any, *arguments: Any, **options: Any) -> Any:
        """Describe an object. For a stub, leave out the facts about the `Stub` class."""
        facts: Any = super().info(obj, *arguments, **options)
        if isinstance(obj, Stub):
            facts.update(dict.fromkeys(_ABOUT_THE_CLASS))
        return facts


class ZMQInteractiveShell(zmqshell.ZMQInteractiveShell):
    """The notebook's shell. Libraries detect a notebook by this class's name, so it must stay."""

    display_pub_class = Type(NotebookPublisher)
    inspector_class = Type(Inspector)
    input_transformer_manager = Instance(Transformer, ())
    compile: Compiler

    def __init__(self, **options: Any) -> None:
        self._requests: dict[str | None, dict[str, Any]] = {}
        super().__init__(**options)
        shell.register_magics(self)
        try:
            for descriptor in os.openpty():
                os.close(descriptor)
        except OSError:  # `!command` needs a terminal, and Landlock allows none.
            vars(self)["system"] = self._system_without_a_terminal

    def remember(self, ticket: str | None) -> None:
        """Make the output of threads that have this ticket appear under the current request."""
        self._requests[ticket] = self.parent_header
        if len(self._requests) > _REMEMBERED_CELLS:
            del self._requests[next(iter(self._requests))]

    @property
    def parent_header(self) -> Any:
        started_by = self._requests.get(tickets.current.get(), self._parent_header_global)
        return self._parent_header.get(started_by)

    @parent_header.setter
    def parent_header(self, request: dict[str, Any]) -> None:
        self._parent_header.set(request)
        self._parent_header_global = request

    @property
    def request_id(self) -> str | None:
        """The id of the request that the caller works for."""
        return self.parent_header.get("header", {}).get("msg_id")  # type: ignore[no-any-return]

    def showtraceback(self, exc_tuple: Any = None, *arguments: Any, **options: Any) -> None:
        error = exc_tuple[1] if exc_tuple else sys.exception()
        if error is not None and (kind := _refusal_kind(error)):
            self._get_exc_info(exc_tuple)  # For `%tb` and `%debug`.
            lines = [f"{_RED}{kind.__name__}{_PLAIN}: {error}", *self._places(error)]
            self._showtraceback(kind, error, lines)
            return
        if isinstance(error, KeyboardInterrupt):
            _cut_at_our_code(error.__traceback__)
        super().showtraceback(exc_tuple, *arguments, **options)

    def _places(self, error: BaseException) -> list[str]:
        """Return the line of a cell that is nearest to the failed call, or an empty list."""
        places = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename.startswith(tracebacks.CELL_PREFIX)
        ]
        return [
            f"  {name.strip('<>')}, line {line}: {linecache.getline(name, line).strip()}"
            for name, line in places[-1:]
        ]

    def _system_without_a_terminal(self, cmd: str) -> None:
        self.user_ns["_exit_code"] = subprocess.call(self.var_expand(cmd, depth=1), shell=True)

    def _tee(self, channel: str) -> AbstractContextManager[None]:  # type: ignore[override]
        """Do nothing. IPython's version keeps a copy of everything ever printed."""
        return nullcontext()


def _refusal_kind(error: BaseException) -> type[BaseException] | None:
    """Return the public class of an error that needs no traceback, or None for any other."""
    if isinstance(error, ImportError) and error.name == module.NAME:
        return ImportError
    is_ours = isinstance(error, errors.ToolError) and type(error).__module__ != "__main__"
    return next(kind for kind in type(error).mro() if kind in errors.PUBLIC) if is_ours else None


def _cut_at_our_code(trace: TracebackType | None) -> None:
    """Remove our own frames from the end of an interrupt's traceback.

    An interrupt is raised in our signal handler, often while a stub waits on its socket.
    """
    cut = None
    while trace is not None and (inner := trace.tb_next) is not None:
        filename = inner.tb_frame.f_code.co_filename
        if filename.startswith(tracebacks.CELL_PREFIX):
            cut = None
        elif filename.startswith(_OUR_FOLDER):
            cut = cut or trace
        trace = inner
    if cut is not None:
        cut.tb_next = None
