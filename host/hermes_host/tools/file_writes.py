"""`host/write_file`: the tool by which a cell changes a file that it cannot write itself.

The toolkit's `write_file` and `patch` call it. It is in no listing and has no stub, so a model
knows only those two helpers. What touches the disk is in `cells/workspace_files.py`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hermes_host.tools.targets import Member, Target
from hermes_host.tools.tool import Answer, Result, Send, Tool
from hermes_kernel.errors import ToolFailed
from hermes_stubs.spec import HOST, ToolId, ToolSpec

NAME = "write_file"
ID = ToolId(HOST, NAME)

_BYTES = {
    "type": "object",
    "properties": {"base64": {"type": "string"}},
    "required": ["base64"],
    "additionalProperties": False,
}
_SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": "An absolute path in the workspace."},
        "content": {
            "anyOf": [{"type": "string"}, _BYTES],
            "description": "All of the file: text, or for other bytes an object with base64.",
        },
        "expected_sha256": {
            "type": "string",
            "description": "If given, the write fails unless the file now has this digest.",
        },
    },
    "required": ["path", "content"],
    "additionalProperties": False,
}
_DESCRIPTION = (
    "Create or replace a file in the workspace. Use hermes_tools.write_file and patch, which call "
    "this for a file that the cell cannot write itself."
)


@dataclass(frozen=True)
class FileChange:
    """A write for the gate to judge. Two changes are equal if one approval can cover both."""

    path: Path
    """The path with every link resolved. The gate judges this path, and exactly this is written."""
    before: bytes | None = field(repr=False)
    """None if there is no such file yet."""
    after: bytes = field(repr=False)
    protected_as: str | None
    """If the file is a protected file: what kind of file it is, in the plural."""
    apply: Callable[["FileChange"], Awaitable[Result]] = field(compare=False, repr=False)
    """Writes the file. If it raises ToolFailed, nothing has changed."""


InspectWrite = Callable[[dict[str, Any], bool], Awaitable[FileChange]]
"""Works out a change from arguments that fit the schema, and from whether a cell gave them.
Raises ToolError."""


def is_named_by(target: Target) -> bool:
    """Return whether the target is `host/write_file`. The bare name means the toolkit's helper."""
    if isinstance(target, Member):
        return (target.server, target.name) == ID
    return target in (ID, str(ID))


def changed_meanwhile(path: Path) -> ToolFailed:
    return ToolFailed(
        f"{NAME} failed, and changed nothing: {str(path)!r} has changed since it was read or its "
        "diff was shown. Read it again, and then repeat the edit.",
        NAME,
    )


async def _run(_: Tool, arguments: dict[str, Any], send: Send) -> Answer:
    return Answer({"content": [], "structuredContent": await send(NAME, arguments)})


def _by_folder(arguments: dict[str, Any]) -> list[dict[str, Any]]:
    folder = str(Path(arguments.get("path", "")).parent)
    return [{"folder": folder, "content": arguments.get("content")}]


WRITE_FILE = Tool(
    ToolSpec(ID, _DESCRIPTION, _SCHEMA), False, _run, writes_files=True, remembered_as=_by_folder
)
