"""`execute_code` as a tool definition, in the forms that model APIs take."""

import copy
from typing import Any, Literal

from hermes_host.errors import HostError

NAME = "execute_code"
Form = Literal["anthropic", "openai", "mcp"]

INPUT_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "description": "Python to run as one cell."},
        "reset": {"type": "boolean", "description": "Drop all variables first."},
        "timeout": {
            "type": "number",
            "exclusiveMinimum": 0,
            "description": "Seconds, if the cell should get less than the limit.",
        },
        "session": {
            "type": "string",
            "description": "Starts or resumes a separate kernel of this name.",
        },
        "label": {"type": "string", "description": "A few words on what the cell is for."},
    },
    "required": ["code"],
    "additionalProperties": False,
}


def tool_definition(description: str, form: Form) -> dict[str, Any]:
    tool = {"name": NAME, "description": description}
    schema = copy.deepcopy(INPUT_SCHEMA)
    if form == "anthropic":
        return {**tool, "input_schema": schema}
    if form == "openai":
        return {"type": "function", "function": {**tool, "parameters": schema}}
    if form == "mcp":
        # Even on a read-only host, a cell is arbitrary code.
        hints = {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True}
        return {**tool, "inputSchema": schema, "annotations": hints}
    raise HostError(f"There is no form {form!r}. Use 'anthropic', 'openai' or 'mcp'.")
