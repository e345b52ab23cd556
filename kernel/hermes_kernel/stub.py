"""The object that stands for one tool in a cell."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, Signature
from types import FunctionType, GenericAlias, MethodType
from typing import Any, NotRequired, TypedDict

from hermes_kernel import calling, errors

_stubs: dict[tuple[str, str], "Stub"] = {}


def stub_for(server: str, tool: str, name: str, source: str) -> "Stub":
    """Return the one stub of a tool, brought up to date with the source that the host generated."""
    stub = _stubs.setdefault((server, tool), Stub(server, tool))
    stub._define(name, source)
    return stub


class _Omitted:
    """The default of a parameter whose schema gives none."""

    def __repr__(self) -> str:
        return "..."


class Stub:
    """Calls one tool. It holds only the tool's name, and the host decides each call."""

    __signature__: Signature

    def __init__(self, server: str, tool: str) -> None:
        self._target = [server, tool]
        self._source = ""
        self.__name__ = self.__qualname__ = tool
        self.__module__ = "hermes_tools"

    def _define(self, name: str, source: str) -> None:
        if source == self._source:
            return
        # Types from `builtins` print without a module prefix. A prefix would wrongly suggest that
        # they can be imported.
        namespace: dict[str, Any] = {"__name__": "builtins"}
        exec(compile(source, f"<stub {name}>", "exec"), namespace)
        function = namespace["stub"]
        defaults = function.__kwdefaults__ or {}
        function.__kwdefaults__ = {k: _Omitted() if v is ... else v for k, v in defaults.items()}
        self.__signature__ = inspect.signature(function)
        self.__doc__ = function.__doc__
        self.__name__ = self.__qualname__ = name
        self._source = source
        self._type_methods()

    def _type_methods(self) -> None:
        """Give this stub's `aio`, `raw` and `map` signatures of their own."""
        own = self.__signature__
        batch = inspect.signature(MethodType(Stub.map, self))
        items, *options = batch.parameters.values()
        items = items.replace(annotation=GenericAlias(Iterable, _item_type(own)))
        results = GenericAlias(list, own.return_annotation)
        vars(self).update(
            aio=_bind(Stub.aio, self, own),
            raw=_bind(Stub.raw, self, own.replace(return_annotation=dict[str, Any])),
            map=_bind(Stub.map, self, Signature([items, *options], return_annotation=results)),
        )

    def __call__(self, /, *positional: Any, **arguments: Any) -> Any:
        self._refuse(positional)
        return calling.call_blocking(self._target, arguments)

    async def aio(self, /, *positional: Any, **arguments: Any) -> Any:
        """Call the tool without blocking the event loop."""
        self._refuse(positional)
        return await calling.call_async(self._target, arguments)

    def raw(self, /, *positional: Any, **arguments: Any) -> dict[str, Any]:
        """Call the tool and return the whole MCP result, even one with `isError` set."""
        self._refuse(positional)
        return calling.call_raw(self._target, arguments)

    def map(
        self,
        items: Iterable[Mapping[str, Any]],
        concurrency: int = 8,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """Call the tool once for each dict of arguments, concurrently; results come in order."""
        return calling.call_many(self._target, self.__name__, items, concurrency, return_exceptions)

    def _refuse(self, positional: tuple[Any, ...]) -> None:
        if positional:
            raise errors.InvalidArguments(
                f"Tools take keyword arguments only: {self.__name__}{self.__signature__}",
                self.__name__,
            )

    def __get__(self, instance: object, owner: type | None = None) -> "Stub":
        # With this, `inspect` and `help()` treat a stub as a function.
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return stub_for, (*self._target, self.__name__, self._source)

    def __repr__(self) -> str:
        return f"<tool {self.__name__}{self.__signature__}>"


def _item_type(signature: Signature) -> Any:
    """The type of one dict of arguments."""
    parameters = signature.parameters.values()
    if any(each.kind is Parameter.VAR_KEYWORD for each in parameters):
        return Mapping[str, Any]
    fields = {
        each.name: each.annotation if each.default is each.empty else NotRequired[each.annotation]
        for each in parameters
    }
    item: Any = TypedDict("Arguments", fields)  # type: ignore[misc]
    item.__module__ = "builtins"
    return item


def _bind(method: Callable[..., Any], stub: Stub, signature: Signature) -> MethodType:
    """Bind a copy of the method, with this signature, to the stub.

    Unlike a wrapper, a copy still pickles and is still a coroutine function.
    """
    copy: Any = FunctionType(method.__code__, method.__globals__, argdefs=method.__defaults__)
    receiver = "self"
    while receiver in signature.parameters:
        receiver += "_"
    parameters = [Parameter(receiver, Parameter.POSITIONAL_ONLY), *signature.parameters.values()]
    copy.__signature__ = signature.replace(parameters=parameters)
    return MethodType(copy, stub)
