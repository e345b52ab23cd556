"""Makes an input schema admit all that the tool's signature does."""

from typing import Any

from hermes_stubs.schema.schemas import (
    Schema,
    alternatives,
    listed,
    parts_of,
    required_without_default,
)

_ONE = ("items", "additionalProperties", "additionalItems", "then", "else")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_NULL = {"type": "null"}
_MAX_DEPTH = 100


def as_meant(root: Schema) -> Schema:
    """A copy in which each part keeps its place, as a `$ref` may point there."""

    def copy(schema: Any, depth: int) -> Any:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return schema
        new = dict(schema)
        for key, inner in schema.items():
            if key in _LISTS and isinstance(inner, list):
                new[key] = [copy(each, depth + 1) for each in inner]
            elif key in _MAPS and isinstance(inner, dict):
                new[key] = {name: copy(each, depth + 1) for name, each in inner.items()}
            elif key in _ONE:
                new[key] = copy(inner, depth + 1)
        if names := listed(schema, "required"):
            needed = required_without_default(parts_of(schema, root), root)
            new["required"] = [n for n in names if not isinstance(n, str) or n in needed]
            if not new["required"]:
                del new["required"]
        return _with_null(new) if _offers_null(schema) else new

    return dict(copy(root, 0))


def _offers_null(schema: Schema) -> bool:
    """As OpenAPI says it, or beside a `type` that forgets it."""
    return (
        schema.get("nullable") is True
        or None in listed(schema, "enum")
        or any(
            isinstance(each, dict)
            and (
                "null" in (each.get("type"), *listed(each, "type")) or each.get("nullable") is True
            )
            for each in alternatives(schema)
        )
    )


def _with_null(schema: Schema) -> Schema:
    if "type" in schema and "null" not in (types := listed(schema, "type") or [schema["type"]]):
        schema["type"] = [*types, "null"]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "enum" in schema and None not in listed(schema, "enum"):
        schema["enum"] = [*listed(schema, "enum"), None]
    if schema.get("nullable") is True:
        if listed(schema, "anyOf"):
            schema["anyOf"] = [*schema["anyOf"], _NULL]
        if others := {key: schema.pop(key) for key in ("$ref", "allOf", "oneOf") if key in schema}:
            schema["allOf"] = [{"anyOf": [others, _NULL]}]
    return schema
