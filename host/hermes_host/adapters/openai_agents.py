"""Lets an agent of the OpenAI Agents SDK call its tools from code.

Use it as `Runner.run(with_code(agent, host), ...)`.
"""

import asyncio
import base64
import copy
import hashlib
import inspect
import json
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, Unpack

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    FunctionToolResult,
    HostedMCPTool,
    RunConfig,
    RunContextWrapper,
    Tool,
    ToolOutputImage,
    ToolOutputText,
    ToolsToFinalOutputResult,
)
from agents._public_agent import get_public_agent
from agents.run_internal.agent_tool_configuration import _current_run
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from hermes_host import HostError
from hermes_host.adapters.openai_agents_dispatch import agent_tools, caller_of_type, current_batch
from hermes_host.adapters.runs import NAME, SCHEMA, Adapter, AnyHost, Options, Reply, new_key

T = TypeVar("T")


def with_code(
    agent: Agent[T], host: AnyHost = None, *, keep: Collection[str] = (), **options: Unpack[Options]
) -> Agent[T]:
    """Return a copy of the agent that has `execute_code`, with its function tools moved into cells.

    The tools in `keep` stay ordinary tools, as do those with a guard that a cell cannot keep. The
    copy's `direct_tools` has the reason for each. A function given as `session` gets the
    `RunContextWrapper`.
    """
    adapter = Adapter("openai-agents", host, options, keep)
    runs, hooks = _Runs(adapter), agent.hooks or AgentHooks()

    async def get_all_tools(self: Any, run_context: RunContextWrapper[T]) -> list[Tool]:
        tools = await type(agent).get_all_tools(self, run_context)
        return await runs.offer(get_public_agent(self), run_context, tools)

    async def on_end(self: Any, context: RunContextWrapper[T], agent: Any, output: Any) -> None:
        await runs.close(agent, context)
        await type(hooks).on_end(self, context, agent, output)  # type: ignore[arg-type]

    clone = _with(agent.clone(), get_all_tools=get_all_tools, direct_tools=adapter.direct_tools)
    clone.hooks = _with(copy.copy(hooks), on_end=on_end)
    if (stops := agent.tool_use_behavior) == "stop_on_first_tool" or callable(stops):
        clone.tool_use_behavior = partial(_stop_at_direct_tools, stops)
    return clone


class _Run:
    """One agent's part in one run.

    The SDK keeps a ledger of a run's tool calls, which is all that a `RunState` stores of ours. The
    key of the session is written there, as the id of a call that never ends.
    """

    def __init__(self, adapter: Adapter, agent: Agent[Any], context: RunContextWrapper[Any]):
        self._adapter, self._ledger = adapter, context._tool_invocations
        prefix = f"hermes_{hashlib.sha256(ascii(agent.name).encode()).hexdigest()[:8]}_"
        saved = next((id for id in self._ledger if id.startswith(prefix)), None)
        self._key = saved or prefix + new_key()
        self.cells = adapter.new_run(context, key=self._key, has_run_cells=saved is not None)
        self.has_direct_agents = False

    def save_key(self, context: RunContextWrapper[Any]) -> None:
        call = ResponseFunctionToolCall(
            type="function_call", call_id=self._key, name=NAME, arguments="{}"
        )
        context._mark_tool_invocation_executed(call)

    def drop_key(self) -> None:
        self._ledger.pop(self._key, None)

    def end_soon(self) -> None:
        """Close the session, unless a call still waits for approval, or a sub-agent's call may."""
        calls = [call for id, call in self._ledger.items() if not id.startswith("hermes_")]
        self.cells.is_paused = self._key in self._ledger and any(
            not call.completed and (self.has_direct_agents or not call.executed) for call in calls
        )
        with suppress(HostError):  # The host has closed, with its sessions.
            loop = self._adapter.host.loop
            asyncio.run_coroutine_threadsafe(self.cells.close(), loop)


class _AgentsOfRun(dict[int, Any]):
    """Replaces the SDK's record of the agents that take part in a run, and adds our `_Run`s.

    No hook hears of every end of a run, but the SDK always clears this record then.
    """

    def __init__(self, records: dict[int, Any]) -> None:
        super().__init__(records)
        self.runs: dict[tuple[int, int], _Run] = {}

    def clear(self) -> None:
        super().clear()
        while self.runs:
            self.runs.popitem()[1].end_soon()


class _Runs:
    """Serves all runs of one agent."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    async def offer(
        self, agent: Agent[Any], context: RunContextWrapper[Any], tools: list[Tool]
    ) -> list[Tool]:
        """Return `execute_code`, and those of the tools that stay direct."""
        functions = [tool for tool in tools if isinstance(tool, FunctionTool)]
        names = Counter(tool.qualified_name for tool in functions)
        if NAME in names:
            raise HostError(f"The agent already has a tool named {NAME}. Give that another name.")
        # The SDK does not pass the run's config to `get_all_tools`.
        config = caller_of_type(RunConfig)
        choice = agent.model_settings.resolve(config.model_settings if config else None).tool_choice
        moved: list[FunctionTool] = []
        direct: list[FunctionTool] = []
        for tool in functions:
            reason = _why_direct(tool, agent, choice, names[tool.qualified_name])
            (direct if self._adapter.stays_direct(tool.name, reason) else moved).append(tool)
        run = self._find(agent, context)
        run.has_direct_agents |= any(tool._is_agent_tool for tool in direct)
        shown = [tool.qualified_name for tool in direct if not tool.defer_loading]
        text = await self._adapter.on_host(run.cells.description(agent_tools(moved, None), shown))
        code_tool = FunctionTool(NAME, text, SCHEMA, partial(self._execute, moved))
        return [code_tool, *(tool for tool in tools if not any(tool is each for each in moved))]

    async def close(self, agent: Agent[Any], context: RunContextWrapper[Any]) -> None:
        run = self._find(agent, context)
        run.drop_key()
        await self._adapter.on_host(run.cells.close())

    async def _execute(
        self, tools: list[FunctionTool], context: ToolContext[Any], arguments: str
    ) -> Any:
        try:
            code = json.loads(arguments)["code"]
        except (ValueError, LookupError, TypeError):
            code = None
        if not isinstance(code, str):
            return 'Bad arguments: send {"code": "..."}.'
        batch = current_batch()
        run = self._find(batch.public_agent, context)
        run.save_key(context)
        settings = batch.public_agent.model_settings.resolve(batch.config.model_settings)
        limit = 1 if settings.parallel_tool_calls is False else batch.max_function_tool_concurrency
        # The other calls of the model's turn may each hold one of the slots.
        limit = limit and max(1, limit - len(batch.tool_runs) + 1)
        cell = run.cells.reply(code, agent_tools(tools, batch), max_concurrency=limit)
        try:
            reply = await self._adapter.on_host(cell)
        except Exception:
            await self.close(batch.public_agent, context)
            raise
        calls = [
            {"tool": each.tool, "arguments": each.arguments, "custom_data": each.value}
            for each in reply.attachments
        ]
        context._custom_data = {"calls": calls} if calls else None
        return _output(reply)

    def _find(self, agent: Agent[Any], context: RunContextWrapper[Any]) -> _Run:
        """Return the agent's part in the current run, which may be new."""
        if (owner := _current_run.get()) is None or owner.closed:
            # The tools are being listed outside a run, as when a state is loaded.
            return _Run(self._adapter, agent, RunContextWrapper(context.context))
        if not isinstance(owner.resolutions, _AgentsOfRun):
            owner.resolutions = _AgentsOfRun(owner.resolutions)
        runs, key = owner.resolutions.runs, (id(agent), id(context._tool_invocations))
        if key not in runs:
            runs[key] = _Run(self._adapter, agent, context)
        return runs[key]


def _with(value: T, **attributes: Any) -> T:
    """Override attributes by moving the object to a new subclass, which survives `clone`."""
    value.__class__ = type(type(value).__name__, (type(value),), attributes)
    return value


def _why_direct(tool: FunctionTool, agent: Agent[Any], choice: object, count: int) -> str | None:
    stops = agent.tool_use_behavior
    if tool.needs_approval:
        return "it needs approval"
    if tool.tool_input_guardrails or tool.tool_output_guardrails:
        return "it has guardrails"
    if _agent_may_pause(tool, set()):
        return "its agent may ask for approval"
    if tool.name == choice:
        return "tool_choice names it"
    if stops != "run_llm_again" and (
        not isinstance(stops, dict) or tool.name in stops.get("stop_at_tool_names", ())
    ):
        return "tool_use_behavior may end the run with its result"
    if tool.defer_loading:
        return "the model has to load it first"
    if tool.allowed_callers:
        return "it has allowed_callers"
    if tool.qualified_name != tool.name:
        return "it is in a namespace"
    return "another tool has the same name" if count > 1 else None


def _agent_may_pause(tool: FunctionTool, seen: set[int]) -> bool:
    return tool._is_agent_tool and _may_pause(tool._agent_instance, seen)


def _may_pause(agent: object, seen: set[int]) -> bool:
    """Return whether a run of the agent may wait for approval. In doubt, it may."""
    if id(agent) in seen:
        return False
    seen.add(id(agent))
    if not isinstance(agent, Agent) or agent.mcp_servers or agent.mcp_config:
        return True
    return any(_may_pause(other, seen) for other in agent.handoffs) or any(
        isinstance(tool, HostedMCPTool)
        or getattr(tool, "needs_approval", False)
        or (
            isinstance(tool, FunctionTool)
            and tool._is_agent_tool
            and _may_pause(tool._agent_instance, seen)
        )
        for tool in agent.tools
    )


async def _stop_at_direct_tools(
    stops: Any, context: RunContextWrapper[Any], results: list[FunctionToolResult]
) -> Any:
    """Apply a `tool_use_behavior` to the tools that it was written for, and not to cells."""
    results = [result for result in results if result.tool.name != NAME]
    if not results or not callable(stops):
        return ToolsToFinalOutputResult(bool(results), results[0].output if results else None)
    decision = stops(context, results)
    return await decision if inspect.isawaitable(decision) else decision


def _output(reply: Reply) -> Any:
    urls = [f"data:{i.mime_type};base64,{base64.b64encode(i.data).decode()}" for i in reply.images]
    parts = [*(ToolOutputImage(image_url=url) for url in urls), *reply.for_model]
    return [ToolOutputText(text=reply.text), *parts] if parts else reply.text
