"""`host/install`: the tool for installing packages that `dependencies.allow` does not cover.

The host calls it for a cell's `%pip install` and for a script's PEP 723 header. Like
`host/write_file`, it is in no listing and has no stub. `launchers/packages` does the installing.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from hermes_host.tools.targets import Member, Target
from hermes_host.tools.tool import Answer, Send, Tool
from hermes_kernel.errors import ToolFailed
from hermes_stubs.spec import HOST, ToolId, ToolSpec

NAME = "install"
ID = ToolId(HOST, NAME)

_SCHEMA = {
    "type": "object",
    "properties": {
        "packages": {
            "type": "array",
            "items": {"type": "string"},
            "minItems": 1,
            "description": "The packages' names, in lower case and with hyphens.",
        },
    },
    "required": ["packages"],
    "additionalProperties": False,
}
_DESCRIPTION = "Install packages, and those that they depend on, from the user's package index."

installation: ContextVar[Callable[[], Awaitable[None]] | None] = ContextVar(NAME, default=None)
"""Installs the packages of the call that is being made. The host sets it around that call."""


def is_named_by(target: Target) -> bool:
    if isinstance(target, Member):
        return (target.server, target.name) == ID
    return target in (ID, str(ID))


async def _run(_tool: Tool, _arguments: dict[str, Any], _send: Send) -> Answer:
    if (install := installation.get()) is None:
        raise ToolFailed(f"A cell cannot call {ID} itself. Use `%pip install NAME`.", NAME)
    await install()
    return Answer({"content": []})


def _by_name(arguments: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"package": name} for name in arguments.get("packages", ())]


_SPEC = ToolSpec(ID, _DESCRIPTION, _SCHEMA)
INSTALL = Tool(_SPEC, False, _run, installs_packages=True, remembered_as=_by_name)
