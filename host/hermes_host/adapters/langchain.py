"""Lets a LangChain agent call its tools from code.

Use it as `create_agent(model, tools, middleware=[HermesCode(host)])`.
"""

import asyncio
import base64
import threading
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ToolCallRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.runtime import get_runtime
from langgraph.types import Command
from typing_extensions import TypedDict

from hermes_host.adapters.calls import AgentTool
from hermes_host.adapters.langchain_calls import Dispatcher, InnerCall
from hermes_host.adapters.langchain_graph import Graph, running_loop, with_last_step
from hermes_host.adapters.runs import (
    NAME,
    SCHEMA,
    Adapter,
    AgentRun,
    AnyHost,
    Options,
    Reply,
    logger,
    new_key,
    on_loop,
)

# Only middleware that selects tools reads this. The model gets the whole description.
_SUMMARY = "Run Python. Always select this tool, because the others are called through it."
_WAS_STOPPED = "The application stopped this cell. Part of it may have run."
_OFFER = "hermes_offer"


class _Offer(TypedDict):
    """What the model was last offered. It is checkpointed, so it holds after a pause."""

    key: str
    """Names the session. A thread id cannot, since two applications may use the same."""
    in_cells: list[str]
    direct: list[str]
    is_serial: bool


class _State(AgentState[Any]):
    hermes_offer: NotRequired[Annotated[_Offer, PrivateStateAttr]]


@dataclass(frozen=True)
class _Invocation:
    graph: Graph
    run: AgentRun
    key: str
    cells: dict[object, asyncio.Task[Any]] = field(default_factory=dict)
    """The answer to each call of `execute_code` that the model's last message made."""


class HermesCode(AgentMiddleware[_State, Any]):
    """Gives the agent `execute_code`, and moves its tools into the cells.

    A call from a cell passes every `wrap_tool_call`, wherever it is listed. A tool stays an
    ordinary tool if it is in `keep`, or has a guard that such a call would miss: see
    `direct_tools`. `skip_after_model` names middleware whose `after_model` need not see the calls.

    Variables last as long as the checkpointed thread, or else for one run. A function given as
    `session` gets the runtime, which has `context`.
    """

    state_schema = _State

    def __init__(
        self,
        host: AnyHost = None,
        *,
        keep: Collection[str] = (),
        skip_after_model: Collection[str] = (),
        **options: Unpack[Options],
    ) -> None:
        self._adapter = Adapter("langchain", host, options, keep)
        self._skipped = skip_after_model
        self._invocations: dict[object, _Invocation] = {}
        self._beginning = threading.Lock()
        self._warnings: set[str] = set()
        self.direct_tools = self._adapter.direct_tools
        """The tools that have stayed outside the cells so far, each with the reason."""
        self.tools = [
            StructuredTool(
                name=NAME,
                description=_SUMMARY,
                args_schema=SCHEMA,
                func=self._execute,
                coroutine=self._aexecute,
            )
        ]

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        invocation, update = self._invocation(get_config(), request.state), dict[str, _Offer]()

        def offer(last: ModelRequest[Any], call_model: Callable[..., Any]) -> Any:
            last, update[_OFFER] = self._adapter.wait(partial(self._offer, invocation, last))
            return call_model(last)

        response = with_last_step(handler, offer)(request)
        return ExtendedModelResponse(response, Command(update=update) if update else None)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        invocation, update = self._invocation(get_config(), request.state), dict[str, _Offer]()

        async def offer(last: ModelRequest[Any], call_model: Callable[..., Any]) -> Any:
            last, update[_OFFER] = await self._adapter.on_host(self._offer(invocation, last))
            return await call_model(last)

        response = await with_last_step(handler, offer)(request)
        return ExtendedModelResponse(response, Command(update=update) if update else None)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        checked = self._checked(request)
        return checked if isinstance(checked, ToolMessage) else handler(checked)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        checked = self._checked(request)
        return checked if isinstance(checked, ToolMessage) else await handler(checked)

    def _invocation(self, config: RunnableConfig, state: Any) -> _Invocation:
        """Return the invocation that a node belongs to. Its run ends when it does."""
        loop = running_loop(config)
        with self._beginning:
            if loop in self._invocations:
                return self._invocations[loop]
        key = state[_OFFER]["key"] if _OFFER in state else new_key()
        run = self._adapter.new_run(
            get_runtime(),
            # A thread that was copied from another has its state, and must not share its session.
            key=f"{key} {config['configurable'].get('thread_id')}",
            has_run_cells=any(m.type == "tool" and m.name == NAME for m in state["messages"]),
        )
        run.is_paused = True  # Only the end of the invocation shows whether it is.
        new = _Invocation(Graph(loop, self._skipped), run, key)

        def end() -> Any:
            del self._invocations[loop]
            run.is_paused = new.graph.can_continue
            adapter = self._adapter
            return adapter.on_host(run.close()) if new.graph.is_async else adapter.wait(run.close)

        with self._beginning:
            if self._invocations.setdefault(loop, new) is new:
                new.graph.at_exit(end)
            return self._invocations[loop]

    async def _offer(
        self, invocation: _Invocation, request: ModelRequest[Any]
    ) -> tuple[ModelRequest[Any], _Offer]:
        """Return the request without the tools that move into the cells, and what it offers."""
        graph = invocation.graph
        invocation.cells.clear()
        own = [tool for tool in request.tools if isinstance(tool, BaseTool) and tool.name != NAME]
        direct = [tool.name for tool in own if self._stays(graph, tool, request.tool_choice)]
        moved = {tool.name: tool for tool in own if tool.name not in direct}
        tools = [tool for tool in request.tools if getattr(tool, "name", NAME) not in moved]
        code_tools = [tool for tool in tools if isinstance(tool, BaseTool) and tool.name == NAME]
        if code_tools:
            described = [_agent_tool(tool, tool.invoke) for tool in moved.values()]
            text = await invocation.run.description(described, direct)
            ours = code_tools[0].model_copy(update={"description": text})
            tools = [ours if tool is code_tools[0] else tool for tool in tools]
        elif moved:
            self._warn(
                f"A middleware removed {NAME}, so the model cannot reach the tools that it left. "
                f"Let {NAME} through, or name those tools in keep."
            )
        for name in graph.dispatched_tools():
            self._adapter.stays_direct(name, "the model calls it through call_tool")
            direct.append(name)
        offer = _Offer(
            key=invocation.key,
            in_cells=list(moved),
            direct=[*direct, *(tool.name for tool in code_tools)],
            is_serial=request.model_settings.get("parallel_tool_calls") is False,
        )
        return request.override(tools=tools), offer

    def _stays(self, graph: Graph, tool: BaseTool, tool_choice: object = None) -> bool:
        if reason := graph.guard_on_all_tools():
            self._warn(f"All the agent's tools stay direct, outside the gate, because {reason}.")
        reason = reason or graph.reason_to_stay(tool, tool_choice)
        return self._adapter.stays_direct(tool.name, reason)

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            logger.warning(text)

    def _checked(self, request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
        """Refuse a direct call that would bypass the gate, or a filter on the model's tools.

        A model can call a tool that was not offered to it, and LangChain would run it.
        """
        call, tool, offer = request.tool_call, request.tool, request.state.get(_OFFER)
        if tool is None:
            return request
        if inner := InnerCall.of(request):
            return request.override(tool=inner.watching(tool))
        if offer is None:  # The call was not made by the model, or not under this middleware.
            graph = Graph(running_loop(request.runtime.config), self._skipped)
            is_direct = tool.name == NAME or self._stays(graph, tool)
        else:
            is_registered = any(each.name == tool.name for each in request.runtime.tools)
            is_direct = tool.name in offer["direct"] or not is_registered
        if is_direct:
            return request
        text = f"Call {tool.name} from code, with {NAME}."
        if offer and tool.name not in offer["in_cells"]:
            text = f"{tool.name} is not available now."
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")

    def _execute(self, runtime: ToolRuntime[Any, Any], code: Any = None, **_: Any) -> Any:
        return self._adapter.wait(self._cell(runtime, code, None))

    async def _aexecute(self, runtime: ToolRuntime[Any, Any], code: Any = None, **_: Any) -> Any:
        return await self._adapter.on_host(self._cell(runtime, code, asyncio.get_running_loop())())

    def _cell(
        self, runtime: ToolRuntime[Any, Any], code: Any, loop: asyncio.AbstractEventLoop | None
    ) -> Callable[[], Awaitable[Any]]:
        """Return a function that answers a call of `execute_code`. `loop` is an async agent's."""
        config, offer = get_config(), runtime.state.get(_OFFER, {})
        invocation = self._invocation(config, runtime.state)
        dispatcher = Dispatcher(invocation.graph.tool_node, config)

        def call(name: str, arguments: dict[str, Any]) -> Any:
            if loop is None:
                return dispatcher.call(name, arguments)
            return on_loop(loop, dispatcher.acall(name, arguments))

        names = offer.get("in_cells", ())
        tools = [_agent_tool(t, partial(call, t.name)) for t in runtime.tools if t.name in names]
        limit = 1 if offer.get("is_serial") else config.get("max_concurrency")

        task = runtime.execution_info and runtime.execution_info.task_id

        async def answer() -> Any:
            reply = await invocation.run.reply(code, tools, max_concurrency=limit)
            message = _message(reply, runtime.tool_call_id)
            return [message, *dispatcher.updates] if dispatcher.updates else message

        async def answer_once() -> Any:
            # A middleware that retries this call must not repeat what the cell has done.
            earlier = invocation.cells.get(key := (task, runtime.tool_call_id, repr(code)))
            if earlier is not None and earlier.cancelled():
                return _message(Reply(_WAS_STOPPED, is_error=True), runtime.tool_call_id)
            invocation.cells[key] = earlier or asyncio.create_task(answer())
            return await invocation.cells[key]

        return answer_once


def _agent_tool(tool: BaseTool, call: Callable[..., Any]) -> AgentTool:
    return AgentTool(
        tool.name,
        convert_to_openai_tool(tool)["function"].get("parameters", {}),
        tool.description,
        call,
        read_only=_is_marked_read_only(tool),
    )


def _is_marked_read_only(tool: BaseTool) -> bool:
    match tool.metadata:
        case {"mcp": {"tool": {"annotations": {"read_only_hint": True}}}} | {"readOnlyHint": True}:
            return True
    return False


def _message(reply: Reply, call_id: str | None) -> ToolMessage:
    blocks: list[Any] = [
        {"type": "image", "base64": base64.b64encode(i.data).decode(), "mime_type": i.mime_type}
        for i in reply.images
    ]
    blocks += reply.for_model
    artifacts = [
        {"name": each.tool, "args": each.arguments, "artifact": each.value}
        for each in reply.attachments
    ]
    return ToolMessage(
        [{"type": "text", "text": reply.text}, *blocks] if blocks else reply.text,
        tool_call_id=call_id,
        name=NAME,
        status="error" if reply.is_error else "success",
        artifact=artifacts or None,
    )
