"""Shorthand for JSON Schema, and the shapes that operations return."""

from typing import Any

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
BOOLEAN: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object"}
_MAYBE_TEXT: Schema = {"type": ["string", "null"]}


def text(description: str, **more: Any) -> Schema:
    return {**TEXT, "description": description, **more}


def flag(description: str) -> Schema:
    return {**BOOLEAN, "description": description}


def array(items: Schema, **more: Any) -> Schema:
    return {"type": "array", "items": items, **more}


def arguments(required: dict[str, Schema] | None = None, **optional: Schema) -> Schema:
    """Describe an operation's input: an object that allows no other keys."""
    return {**shape(required or {}, **optional), "additionalProperties": False}


def shape(required: dict[str, Schema], **optional: Schema) -> Schema:
    """Describe an object that allows other keys, since a later release may add some."""
    return {"type": "object", "properties": required | optional, "required": list(required)}


def texts(*names: str) -> dict[str, Schema]:
    """Describe a string property for each name."""
    return dict.fromkeys(names, TEXT)


TOOL = shape(
    {**texts("name", "server"), "tool": _MAYBE_TEXT, "callable": BOOLEAN, "reason": _MAYBE_TEXT},
    detail=_MAYBE_TEXT,
    description=TEXT,
    needs_approval=BOOLEAN,
)
MATCH = shape(
    {**texts("name", "summary"), "callable": BOOLEAN},
    **texts("reason", "detail"),
    needs_approval=BOOLEAN,
    unmatched_words=array(TEXT),
)
SCRIPT = shape({**texts("name", "path", "summary"), "shadows": array(TEXT)})
ARTIFACT = shape({**texts("id", "name", "mime_type", "uri"), "size": INTEGER})
SESSION = shape({**texts("session", "id"), "state": {"enum": ["busy", "idle", "saved", "empty"]}})
RECORD = shape(
    {**texts("id", "started_at", "status", "source", "session", "folder"), "label": _MAYBE_TEXT},
    **texts("preview", "code"),
    **dict.fromkeys(("client", "output", "result", "error"), _MAYBE_TEXT),
    tool_calls_made=INTEGER,
    calls=array(OBJECT),
)
TEXT_BY_NAME: Schema = {"type": "object", "additionalProperties": TEXT}
