"""Lets a LangChain agent call its tools from code.

Use it as `create_agent(model, tools, middleware=[HermesCode(host)])`.
"""

import asyncio
import inspect
import json
import secrets
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ToolCallRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.channels import UntrackedValue
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp

from hermes_host import HostError, SessionError
from hermes_host.adapters.runs import (
    CANNOT_PAUSE,
    NAME,
    SCHEMA,
    Adapter,
    AgentRun,
    AgentTool,
    AnyHost,
    Options,
    is_among,
    on_loop,
)

_as_json = partial(json.dumps, ensure_ascii=False)
_RUN = "hermes_run"


class _State(AgentState[Any]):
    # Checkpoints do not hold the run, so it is made again after a resume.
    hermes_run: NotRequired[Annotated[Any, UntrackedValue, PrivateStateAttr]]


class HermesCode(AgentMiddleware[_State, Any]):
    """Gives the agent `execute_code`, and moves its tools into the cells.

    The tools in `keep` stay ordinary tools. Variables last as long as the thread, or for one run if
    there is no thread. A function given as `session` gets the runtime, which has `context`.
    """

    state_schema = _State

    def __init__(
        self, host: AnyHost = None, *, keep: Collection[str] = (), **options: Unpack[Options]
    ) -> None:
        self._adapter, self._keep = Adapter("langchain", host, options), keep
        self.tools = [_definition("Run Python.")]

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return {_RUN: self._new_run(runtime)}

    def after_agent(self, state: _State, runtime: Any) -> None:
        self._adapter.wait(self._run_of(state, runtime).close)

    async def aafter_agent(self, state: _State, runtime: Any) -> None:
        await self._adapter.on_host(self._run_of(state, runtime).close())

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return handler(self._adapter.wait(self._offering(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await handler(await self._adapter.on_host(self._offering(request)()))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if request.tool_call["name"] != NAME:
            return self._refusal(request) or handler(request)

        def call(tool: BaseTool, arguments: dict[str, Any]) -> Any:
            try:
                inner = _InnerCall(request, tool, arguments)
                return inner.value(handler(inner.request))
            except GraphBubbleUp:
                raise HostError(CANNOT_PAUSE) from None

        return self._adapter.wait(self._executing(request, call))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        if request.tool_call["name"] != NAME:
            return self._refusal(request) or await handler(request)
        loop = asyncio.get_running_loop()

        async def call(tool: BaseTool, arguments: dict[str, Any]) -> Any:
            try:
                inner = _InnerCall(request, tool, arguments)
                return inner.value(await on_loop(loop, handler(inner.request)))
            except GraphBubbleUp:  # A resume would run the whole cell again.
                raise HostError(CANNOT_PAUSE) from None

        return await self._adapter.on_host(self._executing(request, call)())

    def _new_run(self, runtime: Any) -> AgentRun:
        if (thread := get_config().get("configurable", {}).get("thread_id")) is None:
            return self._adapter.new_run(runtime)
        run = self._adapter.new_run(runtime, key=str(thread))
        run.is_paused = True
        return run

    def _run_of(self, state: Any, runtime: Any) -> AgentRun:
        run: AgentRun = state.get(_RUN) or self._new_run(runtime)
        return run

    def _moves(self, tool: object) -> bool:
        """Return whether a tool moves into the cells."""
        if not isinstance(tool, BaseTool) or tool.name == NAME:
            return False
        return not tool.return_direct and not is_among(tool.name, self._keep)

    def _refusal(self, request: ToolCallRequest) -> ToolMessage | None:
        """Refuse a direct call of a moved tool, which would bypass the gate.

        A model can make such a call although the tool was not offered to it.
        """
        text = f"Call {request.tool_call['name']} from code, with {NAME}."
        return _message(request, text, "error") if self._moves(request.tool) else None

    def _agent_tools(self, tools: Sequence[Any], call: Callable[..., Any]) -> list[AgentTool]:
        return [
            AgentTool(
                tool.name,
                convert_to_openai_tool(tool)["function"].get("parameters", {}),
                tool.description,
                partial(call, tool),
            )
            for tool in filter(self._moves, tools)
        ]

    def _offering(self, request: ModelRequest[Any]) -> Callable[[], Awaitable[ModelRequest[Any]]]:
        """Return a function that puts `execute_code` in place of the request's moved tools."""
        run = self._run_of(request.state, request.runtime)
        kept = [t for t in request.tools if not self._moves(t) and getattr(t, "name", "") != NAME]

        async def offer() -> ModelRequest[Any]:
            text = await run.description(self._agent_tools(request.tools, BaseTool.invoke))
            return request.override(tools=[_definition(text), *kept])

        return offer

    def _executing(
        self, request: ToolCallRequest, call: Callable[..., Any]
    ) -> Callable[[], Awaitable[ToolMessage]]:
        """Return a function that runs the request's code. `call` calls one of the agent's tools."""
        run = self._run_of(request.state, request.runtime)

        async def execute() -> ToolMessage:
            offered = await run.offered()  # This is None after a resume in another process.
            tools = [t for t in request.runtime.tools if offered is None or t.name in offered]
            try:
                code: Any = request.tool_call["args"].get("code")
                result = await run.execute(code, self._agent_tools(tools, call))
            except SessionError as error:
                return _message(request, str(error), "error")
            status = "success" if result.status == "success" else "error"
            return _message(request, result.to_text(), status)

        return execute


def _definition(description: str) -> BaseTool:
    """Return the tool `execute_code`. It has no function, because the middleware answers it."""
    return StructuredTool(name=NAME, description=description, args_schema=SCHEMA)


class _InnerCall:
    """A cell's call of one of the agent's tools.

    It goes through the agent's own handler, so injected state and later middleware apply.
    """

    def __init__(self, outer: ToolCallRequest, tool: BaseTool, arguments: dict[str, Any]) -> None:
        self._returned: list[Any] = []
        functions = {key: getattr(tool, key, None) for key in ("func", "coroutine")}
        tool = tool.model_copy(update={k: self._noting(f) for k, f in functions.items() if f})
        id = f"hermes_{secrets.token_hex(8)}"
        call: Any = {"name": tool.name, "args": arguments, "id": id, "type": "tool_call"}
        self.request = outer.override(tool_call=call, tool=tool)

    def value(self, message: object) -> Any:
        """Return the value for the cell. Raises HostError if the call failed.

        LangChain turns a tool's value into text. The cell gets the original value, unless the
        message's text no longer matches it.
        """
        if not isinstance(message, ToolMessage):
            raise HostError("It gave a Command, which a cell cannot carry out. It belongs in keep.")
        if message.status == "error":
            raise HostError(message.text)
        for value in self._returned[-1:]:
            with suppress(TypeError, ValueError):
                if message.content == str(value) or message.content == _as_json(value):
                    return value
        return message.content

    def _noting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a tool's function so that its return value is kept."""

        async def awaited(*values: Any, **keywords: Any) -> Any:
            self._returned.append(await function(*values, **keywords))
            return self._returned[-1]

        def plain(*values: Any, **keywords: Any) -> Any:
            self._returned.append(function(*values, **keywords))
            return self._returned[-1]

        return wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)


def _message(request: ToolCallRequest, text: str, status: Any) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status=status)
