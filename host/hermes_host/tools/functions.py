"""Turns Python functions that are registered on the host into tools."""

import inspect
import json
import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import jsonschema_rs
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from hermes_host.errors import HostError
from hermes_host.tasks import invoke
from hermes_host.tools.arguments import VALIDATOR_OPTIONS, as_meant
from hermes_host.tools.records import Image, ToolContext, caller
from hermes_host.tools.returned_values import answer_with
from hermes_host.tools.tool import Answer, Send, Tool
from hermes_kernel.errors import InvalidArguments
from hermes_kernel.text import clip
from hermes_stubs.names import identifier
from hermes_stubs.render import fixed
from hermes_stubs.spec import HOST, ToolId, ToolSpec

Keywords = Callable[[dict[str, Any]], dict[str, Any]]
"""Turns a call's arguments into a function's keyword arguments. Raises InvalidArguments."""


def function_tool(
    function: Callable[..., Any], *, name: str | None, description: str | None, read_only: bool
) -> Tool:
    """Make a tool whose schema comes from the function's annotations. Raises HostError."""
    inner = _unbound(function)[0]
    name = name or getattr(function, "__name__", None) or getattr(inner, "__name__", "")
    check_name(name)
    signature = Signature(function, name)
    text = _documentation(function) if description is None else description
    returns = _output_schema(signature.returns, name)
    spec = ToolSpec(ToolId(HOST, name), text, signature.schema, returns)
    return _tool(spec, function, signature.keywords, read_only)


def schema_tool(
    name: str,
    schema: Mapping[str, Any],
    handler: Callable[..., Any],
    *,
    description: str | None,
    read_only: bool,
) -> Tool:
    """Make a tool whose handler gets the arguments as they were sent. Raises HostError."""
    check_name(name)
    if not callable(handler):
        raise HostError(f"The handler of {name!r} must be a function. It comes after the schema.")
    text = _documentation(handler) if description is None else description
    spec = ToolSpec(ToolId(HOST, name), text, _checked(schema, name), _output_schema(Any, name))
    return _tool(spec, handler, _ReservedKeywords(handler, name).added_to, read_only)


def _tool(
    spec: ToolSpec, function: Callable[..., Any], keywords_for: Keywords, read_only: bool
) -> Tool:
    if not isinstance(read_only, bool):
        raise HostError("read_only= must be True or False.")
    if not isinstance(spec.description, str):
        raise HostError("description= must be a string.")

    async def run(_: Tool, arguments: dict[str, Any], send: Send) -> Answer:
        keywords = keywords_for(arguments)
        try:
            value = await invoke(function, **keywords)
        except (Exception, SystemExit) as error:
            return _failure(f"{type(error).__name__}: {error}")
        try:
            return await answer_with(value)
        except Exception as error:
            return _failure(f"it ran, but its value cannot be sent: {error}")

    return Tool(spec, read_only, run)


def _failure(text: str) -> Answer:
    return Answer({"content": [{"type": "text", "text": text}], "isError": True})


def _documentation(function: Callable[..., Any]) -> str:
    has_own = "__doc__" in getattr(function, "__dict__", ())
    return inspect.getdoc(function if has_own else _unbound(function)[0]) or ""


def _checked(schema: Any, name: str) -> dict[str, Any]:
    """Return a copy of the schema, or raise HostError if it is invalid.

    A server's broken schema is tolerated, but whoever registers this one can fix it.
    """
    try:
        copy = json.loads(json.dumps(schema, allow_nan=False))
        if not isinstance(copy, dict) or copy.get("type", "object") != "object":
            raise ValueError("it must be a dict that describes an object")
        jsonschema_rs.validator_for(as_meant(copy), **VALIDATOR_OPTIONS)
    except (TypeError, ValueError, RecursionError) as error:
        why = clip(str(error).partition("\n")[0], 300)
        raise HostError(f"The schema of {name!r} is not valid: {why}.") from None
    return copy


def check_name(name: str) -> None:
    is_name = isinstance(name, str) and identifier(name) == name
    if not is_name or name in fixed.NAMES or name.startswith(("mcp__", "_")):
        raise HostError(f"{name!r} cannot name a tool in hermes_tools. Pass another as name=.")


class _ReservedKeywords:
    """The parameters that no cell may pass: those that a `partial` has bound, and contexts."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._name, bound = name, _unbound(function)[1]
        self._contexts: set[str] = set()
        # Some callables, such as built-ins, have no signature.
        with suppress(NameError, ValueError):
            parameters = inspect.signature(function, eval_str=True).parameters.values()
            self._contexts = {p.name for p in parameters if _is_context(p.annotation)} - bound
        self.names = bound | self._contexts

    def check(self, arguments: dict[str, Any]) -> None:
        # The schema does not stop these names if the function takes **kwargs.
        if taken := sorted(self.names & arguments.keys()):
            why = f"Call to {self._name!r} blocked: it has no argument {taken[0]!r}."
            raise InvalidArguments(why, self._name)

    def added_to(self, arguments: dict[str, Any]) -> dict[str, Any]:
        self.check(arguments)
        return arguments | {name: caller.get() for name in self._contexts}


def _is_context(annotation: Any) -> bool:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        return any(map(_is_context, inner))
    return (origin or annotation) is ToolContext


class Signature:
    """A function's parameters, read as a tool's input schema. Raises HostError."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._name, self._reserved = name, _ReservedKeywords(function, name)
        try:
            self._model, self.returns = _read_signature(function, name, self._reserved.names)
            self.schema = _with_parameters_only(self._model.model_json_schema())
        except (pydantic.PydanticUserError, NameError) as error:
            raise HostError(f"The parameters of {name!r} have no JSON schema: {error}") from error

    def keywords(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Convert a call's arguments to the function's keywords. Raises InvalidArguments."""
        self._reserved.check(arguments)
        return self._reserved.added_to(_convert(self._model, arguments, self._name))


def _unbound(function: Callable[..., Any]) -> tuple[Callable[..., Any], set[str]]:
    """Return the function inside any `partial` objects, and the names that they have bound."""
    bound: set[str] = set()
    while True:
        found = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
        if not isinstance(found, partial):
            return function, bound
        function = found.func
        bound |= found.keywords.keys()


def _read_signature(
    function: Callable[..., Any], name: str, bound: set[str]
) -> tuple[type[pydantic.BaseModel], Any]:
    signature = inspect.signature(function, eval_str=True)
    fields: dict[str, Any] = {}
    extra: typing.Literal["allow", "forbid"] = "forbid"
    for position, parameter in enumerate(signature.parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            extra = "allow"
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise HostError(f"Tools take keywords, but {parameter.name!r} of {name!r} is not one.")
        elif parameter.name not in bound:
            annotation = _unless_empty(parameter.annotation, Any)
            # The field has an alias, since a parameter may be named like a model's attribute.
            aliased = typing.Annotated[annotation, pydantic.Field(alias=parameter.name)]  # type: ignore[valid-type]
            fields[f"field_{position}"] = (aliased, _unless_empty(parameter.default, ...))
    model = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra=extra), **fields)
    return model, _unless_empty(signature.return_annotation, Any)


def _unless_empty(value: Any, fallback: Any) -> Any:
    return fallback if value is inspect.Parameter.empty else value


def _with_parameters_only(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key != "title"}


class _ResultSchema(GenerateJsonSchema):
    """Gives no type to what reaches a cell as it is, so that no stub calls it a text or a dict."""

    def bytes_schema(self, schema: Any) -> dict[str, Any]:
        return {}

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return {} if schema["cls"] is Image else super().dataclass_schema(schema)


def _output_schema(returns: Any, name: str) -> dict[str, Any]:
    try:
        wrapper = pydantic.create_model(f"{name}Output", result=(returns, ...))
        return wrapper.model_json_schema(mode="serialization", schema_generator=_ResultSchema)
    except pydantic.PydanticUserError:
        return _output_schema(Any, name)


def _convert(
    model: type[pydantic.BaseModel], arguments: dict[str, Any], name: str
) -> dict[str, Any]:
    """Convert JSON values to what the annotations ask for, such as dates, paths and models."""
    try:
        parsed = model.model_validate(arguments)
    except pydantic.ValidationError as error:
        problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3]]
        raise InvalidArguments(f"Call to {name!r} blocked: {'; '.join(problems)}", name) from None
    fields = {str(info.alias): getattr(parsed, key) for key, info in model.model_fields.items()}
    return {key: fields.get(key, value) for key, value in arguments.items()}
