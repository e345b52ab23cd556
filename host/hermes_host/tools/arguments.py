"""Checks that a call's arguments are JSON, fit the tool's schema and use the keys it declares."""

import math
import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NoReturn

import jsonschema_rs

from hermes_kernel.arguments import MAX_ARGUMENT_DEPTH, Unsendable
from hermes_kernel.channel.wire import pack
from hermes_kernel.text import clip
from hermes_stubs.schema import schemas
from hermes_stubs.schema.interface import meant_as, parameters
from hermes_stubs.schema.schemas import (
    Schema,
    alternatives,
    listed,
    parts_of,
    required_without_default,
)

_INTEGERS = range(-(2**63), 2**64)
_FULLY_EXPLAINED_BYTES = 10_000
_MAX_UNDECLARED_KEYS = 100
_SHORT_LIST = 5000
_BROKEN_BY_SHORTENING = {"minItems", "contains", "minContains", "const", "enum"}

_SCHEMA_KEYWORDS = ("items", "additionalProperties", "additionalItems", "then", "else")
_LIST_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
_MAP_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
_NULL = {"type": "null"}
_MAX_DEPTH = 100
_MAX_PARTS = 200


def as_meant(root: Schema) -> Schema:
    """Return a copy of an input schema that accepts everything the tool's signature does.

    Parameters with defaults become optional, and nullable ones accept null. Each part keeps its
    place in the copy, because a `$ref` may point there.
    """

    def copy(schema: Any, depth: int) -> Any:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return schema
        new = dict(schema)
        for key, inner in schema.items():
            if key in _LIST_KEYWORDS and isinstance(inner, list):
                new[key] = [copy(each, depth + 1) for each in inner]
            elif key in _MAP_KEYWORDS and isinstance(inner, dict):
                new[key] = {name: copy(each, depth + 1) for name, each in inner.items()}
            elif key in _SCHEMA_KEYWORDS:
                new[key] = copy(inner, depth + 1)
        if names := listed(schema, "required"):
            needed = required_without_default(parts_of(schema, root), root)
            new["required"] = [n for n in names if not isinstance(n, str) or n in needed]
            if not new["required"]:
                del new["required"]
        return _with_null(new) if _offers_null(schema) else new

    return dict(copy(root, 0))


def _offers_null(schema: Schema) -> bool:
    """Return whether null is offered by OpenAPI's `nullable`, an `enum` or a union's branch.

    The schema's `type` may fail to list null all the same.
    """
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
    if "type" in schema:
        types = listed(schema, "type") or [schema["type"]]
        if "null" not in types:
            schema["type"] = [*types, "null"]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "enum" in schema and None not in listed(schema, "enum"):
        schema["enum"] = [*listed(schema, "enum"), None]
    if schema.get("nullable") is True:
        if listed(schema, "anyOf"):
            schema["anyOf"] = [*schema["anyOf"], _NULL]
        others = {key: schema.pop(key) for key in ("$ref", "allOf", "oneOf") if key in schema}
        if others:
            schema["allOf"] = [{"anyOf": [others, _NULL]}]
    return schema


@dataclass(frozen=True)
class UndeclaredKey:
    """A key in the arguments that their schema does not declare."""

    path: tuple[str | int, ...]
    meant: str | None
    """The declared key that was left out, if this key looks like a misspelling of it."""


class DeclaredKeys:
    """The keys that are declared for a value which may fit any of several schemas.

    Each level of the schemas is read when it is first needed.
    """

    def __init__(self, choices: list[Any], root: Schema) -> None:
        self._root = root
        self._inner: dict[str, DeclaredKeys] = {}
        self._parts: list[Schema] = []
        self._is_open = False
        waiting = [(choice, False) for choice in choices]
        while waiting and len(self._parts) < _MAX_PARTS:
            choice, is_described = waiting.pop()
            parts = schemas.parts_of(choice, root)
            self._parts += parts
            is_described |= isinstance(schemas.keyword(parts, "properties"), dict)
            branches = [branch for part in parts for branch in schemas.alternatives(part)]
            waiting += [(branch, is_described) for branch in branches]
            may_be_object = "object" in str(schemas.keyword(parts, "type", "object"))
            is_free = may_be_object and not (is_described or branches)
            self._is_open |= is_free or schemas.asks_for_other_keys(parts)
        conditional = ("if", "dependentSchemas", "dependencies", "unevaluatedProperties")
        self._is_open |= bool(waiting) or any(key in p for p in self._parts for key in conditional)
        self._properties: dict[str, list[Any]] = {}
        for part in self._parts:
            for name, schema in schemas.properties_of([part]).items():
                self._properties.setdefault(name, []).extend([] if schema is True else [schema])

    def undeclared(self, value: Any, path: tuple[str | int, ...] = ()) -> Iterator[UndeclaredKey]:
        """Yield the undeclared keys in a value, at any depth."""
        if isinstance(value, list) and self._items is not None:
            for index, item in enumerate(value):
                if isinstance(item, dict | list):
                    yield from self._items.undeclared(item, (*path, index))
        elif isinstance(value, dict) and (self._properties or not self._is_open):
            for key, item in value.items():
                if key not in self._properties:
                    if not self._is_open:
                        absent = (name for name in self._properties if name not in value)
                        yield UndeclaredKey((*path, key), meant_as(key, absent))
                elif isinstance(item, dict | list) and self._properties[key]:
                    if key not in self._inner:
                        self._inner[key] = DeclaredKeys(self._properties[key], self._root)
                    yield from self._inner[key].undeclared(item, (*path, key))

    @cached_property
    def _items(self) -> "DeclaredKeys | None":
        items = [part["items"] for part in self._parts if isinstance(part.get("items"), dict)]
        is_tuple = any("prefixItems" in part for part in self._parts)
        return DeclaredKeys(items, self._root) if items and not is_tuple else None


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is not fetched")


VALIDATOR_OPTIONS: dict[str, Any] = {"validate_formats": False, "retriever": _never_fetch}


class ArgumentRules:
    """A compiled input schema, which checks the arguments of calls."""

    def __init__(self, schema: dict[str, Any]) -> None:
        known = parameters(schema)
        self._originals = {p.python_name: p.name for p in known if p.python_name != p.name}
        self._keys = DeclaredKeys([schema], schema)
        try:
            schema = as_meant(schema)
            self._validator = jsonschema_rs.validator_for(schema, **VALIDATOR_OPTIONS)
        except ValueError:
            # Only the server can interpret its broken schema, so only the required names are
            # checked.
            schema = {"required": [p.name for p in known if p.required]}
            self._validator = jsonschema_rs.validator_for(schema, **VALIDATOR_OPTIONS)
        self._schema = schema

    def with_original_names(self, arguments: Any) -> Any:
        """Restore the schema's names, such as `from` for `from_`.

        This does not check the result.
        """
        if not self._originals or not isinstance(arguments, dict):
            return arguments
        renamed = {self._originals.get(key, key): value for key, value in arguments.items()}
        if len(renamed) < len(arguments):
            return Unsendable("name one parameter twice, in both of its spellings")
        return renamed

    def problem(self, arguments: Any) -> str | None:
        """Return what is wrong with the arguments, or None if they may be sent."""
        if problem := json_problem(arguments):
            return problem
        misspellings = [
            f"{_path(key.path)} is not declared (did you mean {clip(key.meant, 200)!r}?)"
            for key in self._undeclared_keys(arguments)
            if key.meant
        ][:3]
        if self._validator.is_valid(arguments):
            return "; ".join(misspellings) or None
        errors = map(_explain, self._errors(arguments))
        return "; ".join([*misspellings, *errors]) or "they do not fit the schema"

    def undeclared(self, arguments: dict[str, Any]) -> str:
        """Return, as text, a few of the given keys that the schema allows but does not declare."""
        places = (
            [step for step in s.path if isinstance(step, str)]
            for s in self._undeclared_keys(arguments)
        )
        return ", ".join(islice(dict.fromkeys(map(_path, places)), 5))

    def _undeclared_keys(self, arguments: dict[str, Any]) -> Iterator[UndeclaredKey]:
        return islice(self._keys.undeclared(arguments), _MAX_UNDECLARED_KEYS)

    def _errors(self, arguments: Any) -> list[jsonschema_rs.ValidationError]:
        # The library makes every error before it yields the first, each with a copy of its value.
        # Large arguments therefore get only their first error.
        if len(pack(arguments)) <= _FULLY_EXPLAINED_BYTES:
            return list(islice(self._explainer.iter_errors(arguments), 3))
        for value in (_with_short_lists(arguments), arguments):
            try:
                self._explainer.validate(value)
            except jsonschema_rs.ValidationError as first:
                if value is arguments or not {*first.schema_path[-1:]} & _BROKEN_BY_SHORTENING:
                    return [first]
        return []

    @cached_property
    def _explainer(self) -> jsonschema_rs.Validator:
        """A validator with the same rules, in which a union reports only that it does not fit.

        The library explains each branch of a union, so nested unions would multiply the errors at
        each level.
        """
        parts = jsonschema_rs.validator_map_for(self._schema, **VALIDATOR_OPTIONS)

        class Union:
            def __init__(self, _: Any, branches: list[Any], place: list[str | int]) -> None:
                steps = (str(step).replace("~", "~0").replace("/", "~1") for step in place)
                pointer, self._is_one_of = "/".join(["#", *steps]), place[-1] == "oneOf"
                self._branches = [parts.get(f"{pointer}/{n}") for n in range(len(branches))]

            def validate(self, value: Any) -> None:
                fitting = sum(not branch or branch.is_valid(value) for branch in self._branches)
                if not fitting or (fitting > 1 and self._is_one_of):
                    count = "more than one" if fitting else "none"
                    raise ValueError(f"{reprlib.repr(value)} fits {count} of its possible types")

        unions: dict[str, Any] = {"anyOf": Union, "oneOf": Union}
        return jsonschema_rs.validator_for(self._schema, keywords=unions, **VALIDATOR_OPTIONS)


def json_problem(arguments: Any) -> str | None:
    """Return why the arguments cannot be sent as a JSON object, or None if they can."""
    if not isinstance(arguments, dict):
        fault = arguments.problem if isinstance(arguments, Unsendable) else "must be a dict"
        return f"the arguments {fault}"
    if found := _json_problem(arguments, 0):
        return f"the argument {_path(found[0])} {found[1]}"
    return None


def _with_short_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_short_lists(item) for key, item in value.items()}
    return list(map(_with_short_lists, value[:_SHORT_LIST])) if isinstance(value, list) else value


def _explain(error: jsonschema_rs.ValidationError) -> str:
    message = clip(error.message, 300)
    return f"{_path(error.instance_path)}: {message}" if error.instance_path else message


def _path(steps: Iterable[Any]) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return clip(repr(text[1:]), 200)


def _json_problem(value: Any, depth: int) -> tuple[list[Any], str] | None:
    """Return the path to the first value that cannot be sent, and what is wrong with it."""
    if not isinstance(value, dict | list):
        fault = _scalar_problem(value)
        return ([], fault) if fault else None
    if depth >= MAX_ARGUMENT_DEPTH:
        return [], f"is nested more than {MAX_ARGUMENT_DEPTH} deep"
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if fault := _scalar_problem(key):
            return [str(key)], f"has a name that {fault}"
        if found := _json_problem(item, depth + 1):
            return [key, *found[0]], found[1]
    return None


def _scalar_problem(value: Any) -> str | None:
    if isinstance(value, str):
        try:
            value.isascii() or value.encode()
        except UnicodeEncodeError:
            return "holds a lone surrogate, which is not valid Unicode; clean the string first"
    elif isinstance(value, int):
        return None if value in _INTEGERS else "is an integer beyond 64 bits; pass it as a string"
    elif isinstance(value, float):
        return None if math.isfinite(value) else f"is {value}, which JSON lacks; pass None instead"
    elif isinstance(value, Unsendable):
        return value.problem
    elif value is not None:
        return f"has the type {type(value).__name__}, which has no JSON form"
    return None
