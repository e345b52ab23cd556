# The names that `hermes_tools` has whatever the tools are, as a type checker sees them.
# The docstrings are what `describe` shows to a model, so keep them short. Some of the imports
# are for the declarations of the tools, which `module_interface` adds.

import pathlib as _pathlib
import typing as _typing
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any, Literal, NotRequired, TypedDict, overload

_T = _typing.TypeVar("_T")
_Path: _typing.TypeAlias = str | PathLike[str]

OUT: _pathlib.Path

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

# HELPERS: each has the docstring of the kernel's function, which the host must not import.

def artifact(
    name: _Path, data: bytes | str | Media | None = None, mime_type: str | None = None
) -> dict[str, Any]:
    """Store `data`, or else the file `name`. The caller gets a reference, and so do you."""

def budget() -> dict[str, int]:
    """Return the counts of this cell's calls: `limit`, `used`, `remaining` and `mcp_remaining`."""

def connect(
    endpoint: str | None = None,
    token: str | None = None,
    *,
    label: str | None = None,
    timeout: float | None = None,
) -> _typing.ContextManager[Any]:
    """Do nothing, since a cell already has a host. It lets a program run unchanged as a cell."""

def describe(name: str | _Tool) -> str:
    """Return a tool's signature, description, what it has returned, and any reason for refusal."""

def emit(value: Any) -> None:
    """Send a JSON value to the caller at once. It is in the result's `emits` too."""

def get_history(
    id: str | None = None, text: str | None = None, limit: int = 20
) -> list[dict[str, Any]]:
    """List this session's earlier cells, newest first, or those with `text` in code or label.

    Each has `id`, `started_at`, `status`, `label` and `preview`. With an `id`, that one cell has
    `code`, `output`, `result` and `error`.
    """

def json_parse(text: str) -> Any:
    """Parse JSON, allowing a byte-order mark, and raw tabs and newlines inside strings."""

def last_results() -> list[dict[str, Any]]:
    """Return the results of the last earlier cell that called tools, even if that cell failed.

    Each has `tool`, `arguments` and `result`, in the order of the calls. Up to 32 MiB are kept.
    """

def list_scripts() -> list[dict[str, Any]]:
    """List the saved scripts, each with `name`, `path` and `summary`.

    Import one with `from hermes_scripts import NAME`. Save one as .hermes/scripts/NAME.py.
    """

def log(message: str, /, level: str = "info", **fields: Any) -> None:
    """Record a message, as in log("read {rows} rows", rows=3). The fields are kept as data."""

def patch(
    path: _Path = "",
    old_string: str = "",
    new_string: str | None = None,
    replace_all: bool = False,
    mode: Literal["replace", "patch"] = "replace",
    patch: str | None = None,
    cross_profile: bool = False,
) -> dict[str, Any]:
    """Replace `old_string`, which must occur exactly once unless `replace_all` is set.

    Returns {success, diff, files_modified}.
    """

def read_file(path: _Path, offset: int = 1, limit: int = 2000) -> dict[str, Any]:
    """Read `limit` lines from line `offset`. Each line of `content` starts with `NUMBER|`.

    Returns {content, total_lines, file_size, truncated, is_binary}.
    """

def retry(fn: Callable[[], _T], max_attempts: int = 3, delay: float = 2) -> _T:
    """Call `fn()` until it does not raise. The wait starts at `delay` seconds and doubles."""

def search_files(
    pattern: str,
    target: Literal["content", "files"] = "content",
    path: _Path = ".",
    file_glob: str | None = None,
    limit: int = 50,
    offset: int = 0,
    output_mode: Literal["content", "files_only", "count"] = "content",
    context: int = 0,
    order: Literal["discovery", "modified"] = "discovery",
) -> dict[str, Any]:
    """Find lines by regular expression, or with target="files" file names by glob.

    Returns {total_count, matches: [{path, line, content}]}; `files` takes the place of `matches`
    for target="files" or output_mode="files_only", and `counts` for output_mode="count".
    Hidden files and folders are skipped, unless `path` names one.
    """

def search_tools(query: str, limit: int = 8) -> list[dict[str, Any]]:
    """Find the tools that best match some words, each with `name`, `summary` and `callable`.

    A refused tool also has `reason` and `detail`. A name that ends in `*` stands for a whole server
    whose tools cannot be seen. The first entry has `unmatched_words` if some word of the query
    matches no tool.
    """

def shell_quote(s: str) -> str:
    """Quote text so that a shell reads it as one word."""

def terminal(
    command: str, timeout: float | None = None, workdir: _Path | None = None
) -> dict[str, Any]:
    """Run a command in a new shell. Returns {output, exit_code, error}, whatever its status.

    `output` is stdout and stderr together. After `timeout` seconds the command is killed,
    `exit_code` is 124 and `error` says so; otherwise `error` is None.
    """

def variables() -> list[dict[str, Any]]:
    """List the session's variables with `name`, `type` and `size` (a length, a shape or None)."""

def write_file(path: _Path, content: str | bytes, cross_profile: bool = False) -> dict[str, Any]:
    """Write text as UTF-8, or bytes, making its folders. Returns {bytes_written, dirs_created}.

    A file of the workspace that the cell cannot write goes through the host, which may ask first.
    """
