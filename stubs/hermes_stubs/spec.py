"""What a tool's listing says about how to call it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

HOST = "host"
"""The server name of functions that are registered on the host."""


class ToolId(NamedTuple):
    """A tool's identity: the names as the config and the server spell them."""

    server: str
    tool: str

    def __str__(self) -> str:
        return f"{self.server}/{self.tool}"


@dataclass(frozen=True)
class ToolSpec:
    """Every field but `id.server` is a server's own text: it may be malformed, or hostile."""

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
        # The official SDK's wrapper is bare, where a model of the user's own has a title. Earlier
        # releases named it after the tool's function, and FastMCP marks its own.
        if schema.keys() - {"$defs"} == {"type", "properties", "required"}:
            return bool(schema["required"] == ["result"])
        function = str(self.input_schema.get("title")).removesuffix("Arguments")
        titles = (f"{function}Output", f"{self.id.tool}Output")
        return schema.get("x-fastmcp-wrap-result") is True or schema.get("title") in titles
