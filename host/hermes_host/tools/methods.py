"""The public methods on tools that a host and a session both have."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, overload

from hermes_host.errors import HostError, NotFound
from hermes_host.tools import definition
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.discovery import Discovery
from hermes_host.tools.functions import function_tool, schema_tool
from hermes_kernel.channel.wire import SEARCH_LIMIT, check_search
from hermes_kernel.errors import ToolError

Function = TypeVar("Function", bound=Callable[..., Any])


class ToolMethods:
    """A base class of hosts and sessions. What a session registers is for that session alone."""

    _catalog: Catalog
    _discovery: Discovery

    @overload
    def tool(
        self,
        function: Function,
        /,
        *,
        read_only: bool = False,
        name: str | None = None,
        description: str | None = None,
    ) -> Function: ...

    @overload
    def tool(
        self, /, *, read_only: bool = False, name: str | None = None, description: str | None = None
    ) -> Callable[[Function], Function]: ...

    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        read_only: bool = False,
        name: str | None = None,
        description: str | None = None,
    ) -> Any:
        """Register a function, plain or async, as the tool `host/NAME`. It runs on the host.

        One that is not `read_only` needs a grant, like any other tool that may write.
        """

        def register(function: Function) -> Function:
            tool = function_tool(function, name=name, description=description, read_only=read_only)
            self._catalog.register(self._catalog.wrap_function(tool))
            return function

        return register if function is None else register(function)

    def add_tool(
        self,
        name: str,
        schema: Mapping[str, Any],
        handler: Callable[..., Any],
        *,
        read_only: bool = False,
        description: str | None = None,
    ) -> None:
        """Like `tool`, with a JSON Schema for the arguments. They go to `handler` as keywords."""
        tool = schema_tool(name, schema, handler, description=description, read_only=read_only)
        self._catalog.register(self._catalog.wrap_function(tool))

    def remove_tool(self, name: str) -> None:
        """Take away a function that was registered here. Raises NotFound."""
        if not self._catalog.unregister(name):
            raise NotFound(f"No function is registered here as {name!r}.")

    async def search_tools(self, query: str, limit: int = SEARCH_LIMIT) -> list[dict[str, Any]]:
        """Return what `search_tools` gives in a cell."""
        self._check_open()
        with _as_host_error():
            check_search(query, limit)
            return await self._discovery.search(query, limit)

    async def describe(self, name: str) -> str:
        """Return what `describe` gives in a cell. Raises HostError if there is no such tool."""
        self._check_open()
        with _as_host_error():
            return self._catalog.source.redactor.text(await self._discovery.describe(name))

    async def wait_for_servers(self) -> None:
        """Wait up to 10 s for the exposed servers to list their tools."""
        self._check_open()
        await self._discovery.settle()

    def tool_definition(self, form: definition.Form = "mcp") -> dict[str, Any]:
        """Return `execute_code` as a tool for a model's API. It names the tools listed so far."""
        return definition.tool_definition(self._discovery.tool_description(), form)

    def instructions(self) -> str:
        """Return instructions on how to use `execute_code`, without the list of tools."""
        return self._discovery.instructions()

    def warnings(self) -> list[str]:
        """Return the present warnings about the config and the servers."""
        return self._discovery.warnings()

    def _check_open(self) -> None:
        raise NotImplementedError


@contextmanager
def _as_host_error() -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        raise HostError(str(error)) from None
