"""The part of `hermes_tools` that is the same whatever the tools are, as a checker sees it."""

IMPORTS = """\
import typing as _typing
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any, Literal, NotRequired, TypedDict, overload
"""

CLASSES = '''\
_T = _typing.TypeVar("_T")
_Path: _typing.TypeAlias = str | PathLike[str]

class ToolError(Exception):
    """A tool call did not give a result."""
    tool: str
    results: list[Any]
    finished: list[int]
    def __init__(self, message: str, tool: str = ...) -> None: ...

class ToolFailed(ToolError):
    """The tool ran and reported an error."""

class ToolUnavailable(ToolError):
    """The server is down or gave no answer."""
    may_have_run: bool
    def __init__(self, message: str, tool: str = ..., may_have_run: bool = ...) -> None: ...

class InvalidArguments(ToolError):
    """The arguments cannot be sent, or do not fit the tool's schema."""

class ToolDenied(ToolError):
    """The host's gate refused the call."""
    reason: str
    def __init__(self, message: str, tool: str = ..., reason: str = ...) -> None: ...

class BudgetExceeded(ToolDenied):
    """The cell has spent its calls."""

class Media:
    """An image, a sound or another binary block."""
    data: bytes
    mime_type: str
    uri: str | None
    def __init__(self, data: bytes, mime_type: str, uri: str | None = ...) -> None: ...
    def __bytes__(self) -> bytes: ...

class _Tool:
    __name__: str

class _Namespace:
    def __getitem__(self, original_name: str, /) -> Any: ...
    def __iter__(self) -> _typing.Iterator[str]: ...

def call(name: str, arguments: Mapping[str, Any] | None = ..., /, **more: Any) -> Any:
    """Call a tool by `server/tool` or by its stub name."""
'''

HELPERS = {
    "artifact": (
        "(name: _Path, data: bytes | str | Media | None = ..., mime_type: str | None = ...)"
        " -> dict[str, Any]"
    ),
    "budget": "() -> dict[str, int]",
    "connect": (
        "(endpoint: str | None = ..., token: str | None = ..., *, label: str | None = ..., "
        "timeout: float | None = ...) -> _typing.ContextManager[Any]"
    ),
    "describe": "(name: str | _Tool) -> str",
    "emit": "(value: Any) -> None",
    "json_parse": "(text: str) -> Any",
    "log": "(message: str, /, level: str = ..., **fields: Any) -> None",
    "patch": (
        "(path: _Path, old_string: str, new_string: str, replace_all: bool = ...) -> dict[str, Any]"
    ),
    "read_file": "(path: _Path, offset: int = ..., limit: int = ...) -> dict[str, Any]",
    "retry": "(fn: Callable[[], _T], max_attempts: int = ..., delay: float = ...) -> _T",
    "search_files": (
        "(pattern: str, target: Literal['content', 'files'] = ..., path: _Path = ..., "
        "file_glob: str | None = ..., limit: int = ..., offset: int = ..., "
        "output_mode: Literal['content', 'files_only', 'count'] = ..., context: int = ...)"
        " -> dict[str, Any]"
    ),
    "search_tools": "(query: str, limit: int = ...) -> list[dict[str, Any]]",
    "shell_quote": "(s: str) -> str",
    "terminal": (
        "(command: str, timeout: float | None = ..., workdir: _Path | None = ...) -> dict[str, Any]"
    ),
    "write_file": "(path: _Path, content: str) -> dict[str, Any]",
}
"""The signatures of the functions that a tool registered on the host may replace."""
