"""A tool's identity, and what its server's listing says about how to call it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

HOST = "host"
"""The server name of functions that are registered on the host."""


class ToolId(NamedTuple):
    """A tool's identity: its server's name in the config, and its own name on that server."""

    server: str
    tool: str

    def __str__(self) -> str:
        return f"{self.server}/{self.tool}"


@dataclass(frozen=True)
class ToolSpec:
    """A tool's description and schemas.

    All but `id.server` comes from the server, and so may be malformed or hostile.
    """

    id: ToolId
    description: str = ""
    input_schema: dict[str, Any] = field(default_factory=dict)
    output_schema: dict[str, Any] | None = None

    @property
    def wraps_result(self) -> bool:
        """Whether the output schema is a framework's `{"result": value}` wrapper."""
        schema = self.output_schema or {}
        properties = schema.get("properties")
        if not isinstance(properties, dict) or properties.keys() != {"result"}:
            return False
        # The official SDK's wrapper has no title, whereas a user's own model has one. Earlier
        # releases of the SDK named it after the tool's function, and FastMCP adds a marker to it.
        if schema.keys() - {"$defs"} == {"type", "properties", "required"}:
            return bool(schema["required"] == ["result"])
        function = str(self.input_schema.get("title")).removesuffix("Arguments")
        titles = (f"{function}Output", f"{self.id.tool}Output")
        return schema.get("x-fastmcp-wrap-result") is True or schema.get("title") in titles
