"""Follows `$ref` and `allOf` in a JSON Schema, which may be malformed, circular or huge."""

from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_MAX_PARTS = 50


def parts_of(schema: Any, root: Schema) -> list[Schema]:
    """Return the schemas that a value must fit: this one and those of its `$ref` and `allOf`."""
    parts: dict[int, Schema] = {}
    waiting = [schema]
    while waiting and len(parts) < _MAX_PARTS:
        part = waiting.pop()
        if isinstance(part, dict) and id(part) not in parts:
            parts[id(part)] = part
            waiting += reversed([_resolve(part.get("$ref"), root), *listed(part, "allOf")])
    return list(parts.values())


def keyword(parts: list[Schema], key: str, default: Any = None) -> Any:
    """Return the value of a keyword in the first part that has it."""
    return next((part[key] for part in parts if key in part), default)


def listed(schema: Schema, key: str) -> list[Any]:
    """Return the list under a keyword, or an empty list if the value is missing or malformed."""
    value = schema.get(key)
    return value if isinstance(value, list) else []


def alternatives(schema: Schema) -> list[Any]:
    """Return the schemas under `anyOf`, or else those under `oneOf`."""
    return listed(schema, "anyOf") or listed(schema, "oneOf")


def required_names(parts: list[Schema]) -> set[str]:
    return {name for part in parts for name in listed(part, "required") if isinstance(name, str)}


def required_without_default(parts: list[Schema], root: Schema) -> set[str]:
    """Return the properties of an input that a caller really has to give.

    Zod lists a property as required even if it has a default, and then fills it in.
    """
    schemas = properties_of(parts)
    return {
        name
        for name in required_names(parts)
        if not any("default" in part for part in parts_of(schemas[name], root))
    }


def properties_of(parts: list[Schema]) -> dict[str, Any]:
    """Return each property's schema. One that is required but not described may hold anything."""
    found: dict[str, Any] = {}
    for part in parts:
        properties = part.get("properties")
        if isinstance(properties, dict):
            for name, schema in properties.items():
                found[name] = {"allOf": [found[name], schema]} if name in found else schema
    return found | dict.fromkeys(sorted(required_names(parts) - found.keys()), True)


def asks_for_other_keys(parts: list[Schema]) -> bool:
    """Return whether a schema explicitly asks for keys beyond its `properties`.

    A schema that does not mention other keys allows them too, but there one is likely a typo.
    """
    other = keyword(parts, "additionalProperties")
    return other is True or isinstance(other, dict) or bool(keyword(parts, "patternProperties"))


def _resolve(reference: Any, root: Schema) -> Any:
    """Return what a local JSON pointer refers to, or None. Remote references are never fetched."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        if not isinstance(target, dict):
            return None
        target = target.get(step.replace("~1", "/").replace("~0", "~"))
    return target
