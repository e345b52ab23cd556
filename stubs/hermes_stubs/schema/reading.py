"""Finds the closest Python type for a JSON Schema, and falls back to `Any`.

A server may send any schema, so the steps, the depth and the number of records are limited.
"""

import re
from collections import deque
from typing import Any

from hermes_stubs.names import Namer
from hermes_stubs.schema import schemas
from hermes_stubs.schema.annotations import (
    ANY,
    NONE,
    DictOf,
    Field,
    ListOf,
    OneOf,
    Plain,
    Record,
    Type,
    either,
)
from hermes_stubs.schema.schemas import Schema, keyword
from hermes_stubs.text import one_line

_SCALARS = {
    "string": Plain("str"),
    "integer": Plain("int"),
    "number": Plain("float"),
    "boolean": Plain("bool"),
    "null": NONE,
}
_CONSTRAINTS = ("format", "pattern", "minimum", "maximum", "minItems", "maxItems", "maxLength")
_OBJECT_KEYWORDS = ("properties", "required", "additionalProperties", "patternProperties")

_MAX_STEPS = 10_000
_MAX_DEPTH = 12
_MAX_RECORDS = 300


class TypeReader:
    """Reads the types in one schema.

    Call `read` for each type, and then `finish`. Records get their fields only in that last step,
    which lets a record refer to itself.
    """

    def __init__(self, root: Schema, namer: Namer, *, is_input: bool = False) -> None:
        self._is_input = is_input
        self._root = root
        self._namer = namer
        self._records: dict[tuple[int, ...], tuple[Record, list[Schema]]] = {}
        self._unfinished: deque[tuple[Record, list[Schema]]] = deque()
        self._steps = 0

    def read(self, schema: Any, hint: str) -> Type:
        """Return the type for a schema. `hint` becomes the name of a record that has no title."""
        return self._read(schema, hint, [], ())

    def note(self, schema: Any) -> str:
        """Return the description and the constraints of a schema, which its type cannot show."""
        parts = schemas.parts_of(schema, self._root)
        branches = [b for part in parts for b in schemas.alternatives(part) if isinstance(b, dict)]
        text = keyword(parts + branches, "description")
        values = {key: keyword(parts, key) for key in _CONSTRAINTS}
        limits = [
            f"{key} {each}" for key, each in values.items() if isinstance(each, str | int | float)
        ]
        constraints = f"({', '.join(limits)})" if limits else ""
        return one_line(f"{text if isinstance(text, str) else ''} {constraints}")

    def finish(self) -> None:
        """Fill in the fields of every record that has been found."""
        while self._unfinished:
            record, parts = self._unfinished.popleft()
            required = schemas.required_names(parts)
            if self._is_input:
                required = schemas.required_without_default(parts, self._root)
            record.fields = [
                Field(key, self.read(schema, key), key in required, self.note(schema))
                for key, schema in schemas.properties_of(parts).items()
            ]

    def _read(self, schema: Any, hint: str, shared: list[Schema], path: tuple[int, ...]) -> Type:
        """Read one schema.

        If it is an alternative of a union, `shared` has the parts of that union, which apply to it
        too. `path` has the ids of the schemas that enclose it.
        """
        self._steps += 1
        if id(schema) in path or len(path) > _MAX_DEPTH or self._steps > _MAX_STEPS:
            return ANY
        own = schemas.parts_of(schema, self._root)
        parts, path = own + shared, (*path, id(schema))
        reference = keyword(own, "$ref")
        if isinstance(reference, str) and len(own) > 1:
            hint = reference.rpartition("/")[2]
        values = keyword(parts, "enum")
        branches = next(filter(None, map(schemas.alternatives, own)), None)
        if any("const" in part for part in parts):
            kind = _literal([keyword(parts, "const")])
        elif isinstance(values, list):
            kind = _literal(values)
        elif branches:
            kind = either(self._read(branch, hint, parts, path) for branch in branches)
        else:
            kind = either(self._of_type(name, parts, hint, path) for name in _type_names(parts))
        return either([kind, NONE]) if keyword(own, "nullable") is True else kind

    def _of_type(self, name: str, parts: list[Schema], hint: str, path: tuple[int, ...]) -> Type:
        if name == "array":
            items = keyword(parts, "items")
            first = keyword(parts, "prefixItems", items)
            if isinstance(first, list):  # The schema describes a tuple.
                items = {"anyOf": [*first, *([items] if isinstance(items, dict) else [])]}
            return ListOf(self._read(items, f"{hint} item", [], path))
        if name != "object":
            return _SCALARS.get(name, ANY)
        if schemas.properties_of(parts):
            return self._record(parts, hint)
        others = (
            None if keyword(parts, "patternProperties") else keyword(parts, "additionalProperties")
        )
        return DictOf(self._read(others, f"{hint} value", [], path))

    def _record(self, parts: list[Schema], hint: str) -> Type:
        parts = [part for part in parts if any(key in part for key in _OBJECT_KEYWORDS)]
        identity = tuple(map(id, parts))
        if identity not in self._records:
            if len(self._records) >= _MAX_RECORDS:
                return DictOf(ANY)
            title = keyword(parts, "title")
            name = self._namer.take(_class_name(title if isinstance(title, str) else hint))
            self._records[identity] = Record(name, schemas.asks_for_other_keys(parts)), parts
            self._unfinished.append(self._records[identity])
        return self._records[identity][0]


def _type_names(parts: list[Schema]) -> list[str]:
    declared = keyword(parts, "type")
    if declared is not None:
        names = declared if isinstance(declared, list) else [declared]
        return list(dict.fromkeys(name if isinstance(name, str) else "" for name in names))
    if any("properties" in part for part in parts):
        return ["object"]
    return ["array"] if any("items" in part or "prefixItems" in part for part in parts) else []


def _literal(values: list[Any]) -> Type:
    return either(map(_type_of_value, values))


def _type_of_value(value: Any) -> Type:
    if isinstance(value, str):
        has_surrogate = re.search("[\ud800-\udfff]", value)  # Type checkers cannot store one.
        return Plain("str") if has_surrogate else OneOf((repr(value),))
    if isinstance(value, int):
        return OneOf((repr(value),)) if abs(value) < 2**63 else Plain("int")
    if isinstance(value, float):
        return Plain("float")
    if value is None:
        return NONE
    return ListOf(ANY) if isinstance(value, list) else DictOf(ANY)


def _class_name(text: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", text))[:40]
    return name if name[:1].isalpha() else f"Object{name}"
