"""A form that a server asks a person to fill in during a call, which MCP calls elicitation.

All of a form's text is the server's, so it is shown only inside JSON strings.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from hermes_host.tools.approvals.text import as_text
from hermes_host.tools.arguments import ArgumentRules

MAX_FORM_LENGTH = 50_000
MAX_FIELDS = 50

_KINDS = {
    "string": "text",
    "number": "a number",
    "integer": "a whole number",
    "boolean": "yes or no",
    "array": "choices with commas between them",
}
_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


@dataclass(frozen=True)
class Form:
    """A server's message, and the JSON schema of the values that it asks for."""

    message: str
    schema: dict[str, Any]

    @classmethod
    def from_request(cls, params: Any) -> Self:
        """Read the parameters of `elicitation/create`.

        Raises ValueError, with a clause that says why the form cannot be shown.
        """
        match params:
            case {"mode": "url"}:
                raise ValueError("it asks to open a URL, and only forms are passed on")
            case {"message": str(message), "requestedSchema": dict(schema)}:
                fields, required = schema.get("properties", {}), schema.get("required") or []
            case _:
                raise ValueError("it lacks a message or a schema")
        if not isinstance(fields, dict) or not all(map(_is_field, fields.values())):
            raise ValueError("its fields are not all text, numbers, booleans or choices")
        if not isinstance(required, list):
            raise ValueError("its `required` is not a list")
        if len(fields) > MAX_FIELDS or len(json.dumps([message, fields])) > MAX_FORM_LENGTH:
            raise ValueError(f"it has over {MAX_FIELDS} fields or {MAX_FORM_LENGTH:,} characters")
        required = [name for name in fields if name in required]
        return cls(message, {"type": "object", "properties": fields, "required": required})

    @property
    def fields(self) -> dict[str, dict[str, Any]]:
        return dict(self.schema["properties"])

    def label(self, name: str) -> str:
        """Return a line that says what a field is for, and what it takes."""
        field = self.fields[name]
        words = dict.fromkeys(filter(None, [name, field.get("title"), field.get("description")]))
        facts = [_KINDS[field["type"]]]
        if choices := _choices(field):
            facts.append(f"among {', '.join(choices)}")
        if "default" in field:
            facts.append(f"by default {as_text(field['default'])}")
        elif name not in self.schema["required"]:
            facts.append("optional")
        return f"{' '.join(map(as_text, words))} ({'; '.join(facts)})"

    def problem(self, values: dict[str, Any]) -> str | None:
        """Return what is wrong with the values, or None if they may be sent."""
        return ArgumentRules(self.schema | {"additionalProperties": False}).problem(values)

    def read(self, typed: dict[str, Any]) -> dict[str, Any]:
        """Turn what a person typed for each field into values. An empty text means the default."""
        values = {}
        for name, field in self.fields.items():
            if text := str(typed.get(name, "")).strip():
                values[name] = _typed_value(field["type"], text)
            elif "default" in field:
                values[name] = field["default"]
        return values

    async def ask_by_lines(
        self, opening: str, ask: Callable[[str], Awaitable[str]]
    ) -> dict[str, Any] | None:
        """Have a person fill the form in, one prompt at a time. Return None if they decline."""
        verb = "Fill it in" if self.fields else "Accept"
        while _BOOLEANS.get((await ask(f"{opening}\n{verb}? [y] yes  [N] no: ")).strip().lower()):
            values = self.read({name: await ask(f"{self.label(name)}: ") for name in self.fields})
            if (problem := self.problem(values)) is None:
                return values
            opening = f"Nothing was sent, because the values do not fit: {as_text(problem)}"
        return None


def _is_field(field: Any) -> bool:
    if not isinstance(field, dict) or not isinstance(field.get("type"), str):
        return False
    texts = (field.get("title"), field.get("description"))
    return field["type"] in _KINDS and all(isinstance(text, str | None) for text in texts)


def _choices(field: dict[str, Any]) -> list[str]:
    """Return the values that a field offers, as text, each with its title if it has one."""
    match field:
        case {"items": dict(items)}:
            return _choices(items)
        case {"enum": list(values)}:
            return list(map(as_text, values))
        case {"oneOf": list(options)} | {"anyOf": list(options)}:
            titled = (option for option in options if isinstance(option, dict))
            return [f"{as_text(o.get('const'))} for {as_text(o.get('title'))}" for o in titled]
    return []


def _typed_value(kind: str, text: str) -> Any:
    """Convert a field's text. Text that does not convert is kept, for `problem` to report."""
    if kind == "boolean":
        return _BOOLEANS.get(text.lower(), text)
    if kind == "array":
        return [choice.strip() for choice in text.split(",")]
    if kind != "string":
        with suppress(ValueError):
            return json.loads(text)
    return text
