"""Checks a call's arguments: that they are JSON, and that they fit the tool's schema."""

import math
import reprlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NoReturn

import jsonschema_rs

from hermes_host.tools.schema_as_meant import as_meant
from hermes_host.tools.undeclared import DeclaredKeys, Stray
from hermes_kernel.arguments import MAX_ARGUMENT_DEPTH, Unsendable
from hermes_kernel.channel.wire import pack
from hermes_kernel.text import clip
from hermes_stubs.schema.parameters import parameters

_INTEGERS = range(-(2**63), 2**64)
_FULLY_EXPLAINED_BYTES = 10_000
_MAX_STRAYS = 100
_SHORT_LIST = 5000
_BROKEN_BY_SHORTENING = {"minItems", "contains", "minContains", "const", "enum"}


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is not fetched")


VALIDATOR_OPTIONS: dict[str, Any] = {"validate_formats": False, "retriever": _never_fetch}


class ArgumentRules:
    """One input schema, compiled."""

    def __init__(self, schema: dict[str, Any]) -> None:
        known = parameters(schema)
        self._originals = {p.python_name: p.name for p in known if p.python_name != p.name}
        self._keys = DeclaredKeys([schema], schema)
        try:
            schema = as_meant(schema)
            self._validator = jsonschema_rs.validator_for(schema, **VALIDATOR_OPTIONS)
        except ValueError:
            # A broken schema is the server's to interpret; we hold it only to what is plain.
            schema = {"required": [p.name for p in known if p.required]}
            self._validator = jsonschema_rs.validator_for(schema, **VALIDATOR_OPTIONS)
        self._schema = schema

    def with_original_names(self, arguments: Any) -> Any:
        """`from_` becomes `from`. The result still has to pass `problem`."""
        if not self._originals or not isinstance(arguments, dict):
            return arguments
        renamed = {self._originals.get(key, key): value for key, value in arguments.items()}
        if len(renamed) < len(arguments):
            return Unsendable("name one parameter twice, in both of its spellings")
        return renamed

    def problem(self, arguments: Any) -> str | None:
        if problem := json_problem(arguments):
            return problem
        slips = [
            f"{_path(stray.path)} is not declared (did you mean {clip(stray.meant, 200)!r}?)"
            for stray in self._strays(arguments)
            if stray.meant
        ][:3]
        if self._validator.is_valid(arguments):
            return "; ".join(slips) or None
        errors = map(_explain, self._errors(arguments))
        return "; ".join([*slips, *errors]) or "they do not fit the schema"

    def undeclared(self, arguments: dict[str, Any]) -> str:
        """The keys that the schema allows without naming them, in words."""
        places = (
            [step for step in s.path if isinstance(step, str)] for s in self._strays(arguments)
        )
        return ", ".join(islice(dict.fromkeys(map(_path, places)), 5))

    def _strays(self, arguments: dict[str, Any]) -> Iterator[Stray]:
        return islice(self._keys.strays(arguments), _MAX_STRAYS)

    def _errors(self, arguments: Any) -> list[jsonschema_rs.ValidationError]:
        # The library makes every error before it yields the first, each with a copy of its value.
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
        """The same rules, but a union only says yes or no.

        The library's own explains each branch, so nested unions multiply the errors at each level.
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
    """The path to the first value that cannot go on the wire, and what is wrong with it."""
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
