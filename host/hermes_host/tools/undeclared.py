"""Finds the keys of a call's arguments, at any depth, that their schema does not name."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hermes_stubs.schema import schemas
from hermes_stubs.schema.parameters import meant_as
from hermes_stubs.schema.schemas import Schema

_MAX_PARTS = 200


@dataclass(frozen=True)
class Stray:
    path: tuple[str | int, ...]
    meant: str | None
    """A declared key that was left out, if this one is a slip for it."""


class DeclaredKeys:
    """Of a value that may fit any of some schemas. Each level is read when it is first needed."""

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

    def strays(self, value: Any, path: tuple[str | int, ...] = ()) -> Iterator[Stray]:
        if isinstance(value, list) and self._items is not None:
            for index, item in enumerate(value):
                if isinstance(item, dict | list):
                    yield from self._items.strays(item, (*path, index))
        elif isinstance(value, dict) and (self._properties or not self._is_open):
            for key, item in value.items():
                if key not in self._properties:
                    if not self._is_open:
                        absent = (name for name in self._properties if name not in value)
                        yield Stray((*path, key), meant_as(key, absent))
                elif isinstance(item, dict | list) and self._properties[key]:
                    if key not in self._inner:
                        self._inner[key] = DeclaredKeys(self._properties[key], self._root)
                    yield from self._inner[key].strays(item, (*path, key))

    @cached_property
    def _items(self) -> "DeclaredKeys | None":
        items = [part["items"] for part in self._parts if isinstance(part.get("items"), dict)]
        is_tuple = any("prefixItems" in part for part in self._parts)
        return DeclaredKeys(items, self._root) if items and not is_tuple else None
