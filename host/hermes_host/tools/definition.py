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
PARKING_FIELDS: dict[str, Any] = {
    "wait": {"type": "string", "description": "In place of code: a running cell's id, to go on."},
    "stop": {"type": "string", "description": "In place of code: a running cell's id, to end it."},
}

_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}
_ALWAYS = {
    "status": {"enum": ["success", "error", "timeout", "interrupted", "running"]},
    "output": _TEXT,
    "exit_code": _INTEGER,
    "tool_calls_made": _INTEGER,
    "duration_seconds": {"type": "number"},
    "kernel": {"type": "object"},
}
RESULT_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        **_ALWAYS,
        **dict.fromkeys(("result", "error", "error_kind", "hint", "session", "warning"), _TEXT),
        **{
            key: {"type": "array"} for key in ("tool_errors", "emits", "logs", "artifacts", "steps")
        },
        "writes_sent": {"type": "object"},
        "cell": _TEXT,
    },
    "required": list(_ALWAYS),
}
# These hints hold even on a read-only host, because a cell is arbitrary code.
HINTS = {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True}


def tool_definition(description: str, form: Form) -> dict[str, Any]:
    tool = {"name": NAME, "description": description}
    schema = copy.deepcopy(INPUT_SCHEMA)
    if form == "anthropic":
        return {**tool, "input_schema": schema}
    if form == "openai":
        return {"type": "function", "function": {**tool, "parameters": schema}}
    if form == "mcp":
        output = copy.deepcopy(RESULT_SCHEMA)
        return {**tool, "inputSchema": schema, "outputSchema": output, "annotations": {**HINTS}}
    raise HostError(f"There is no form {form!r}. Use 'anthropic', 'openai' or 'mcp'.")
