"""Lets an agent of the OpenAI Agents SDK call its tools from code.

Use it as `Runner.run(with_code(agent, host), ...)`.
"""

import asyncio
import copy
import json
import secrets
import weakref
from collections.abc import Collection
from functools import partial
from typing import Any, TypeVar, Unpack

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    RunContextWrapper,
    Tool,
    default_tool_error_function,
)
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext

from hermes_host import HostError, SessionError
from hermes_host.adapters.runs import (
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

T = TypeVar("T")


def with_code(
    agent: Agent[T], host: AnyHost = None, *, keep: Collection[str] = (), **options: Unpack[Options]
) -> Agent[T]:
    """Return a copy of the agent that has `execute_code`, with its function tools moved into cells.

    The tools in `keep` stay ordinary tools, as do those that have guardrails or need approval. A
    function given as `session` gets the `RunContextWrapper`.
    """
    runs = _Runs(Adapter("openai-agents", host, options))
    stops = agent.tool_use_behavior
    keep = [*([keep] if isinstance(keep, str) else keep)]
    keep += stops["stop_at_tool_names"] if isinstance(stops, dict) else []

    async def get_all_tools(self: Any, run_context: RunContextWrapper[T]) -> list[Tool]:
        tools = await type(agent).get_all_tools(self, run_context)
        moved = [tool for tool in tools if isinstance(tool, FunctionTool) and _moves(tool, keep)]
        kept = [tool for tool in tools if not any(tool is each for each in moved)]
        return [await runs.code_tool(run_context, moved), *kept]

    hooks = agent.hooks or AgentHooks()

    async def on_end(self: Any, context: RunContextWrapper[T], agent: Any, output: Any) -> None:
        await runs.end(context)
        await type(hooks).on_end(self, context, agent, output)  # type: ignore[arg-type]

    clone = _with_method(agent.clone(), get_all_tools)
    clone.hooks = _with_method(copy.copy(hooks), on_end)
    return clone


class _Runs:
    """Keeps an `AgentRun` for each run of the agent that is in progress."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._by_usage: dict[int, AgentRun] = {}
        """The SDK gives a run no id, so the key is the `usage` that all its contexts share."""

    async def code_tool(self, context: RunContextWrapper[Any], tools: list[FunctionTool]) -> Tool:
        if (run := self._by_usage.get(key := id(context.usage))) is None:
            run = self._by_usage[key] = self._adapter.new_run(context)
            weakref.finalize(context.usage, self._by_usage.pop, key, None)

        async def execute(context: ToolContext[Any], arguments: str) -> str:
            try:
                code = json.loads(arguments)["code"]
            except (ValueError, LookupError, TypeError):
                return 'Bad arguments: send {"code": "..."}.'
            try:
                cell = run.execute(code, _agent_tools(tools, context))
                return (await self._adapter.on_host(cell)).to_text()
            except SessionError as error:
                return str(error)

        text = await self._adapter.on_host(run.description(_agent_tools(tools, context)))
        return FunctionTool(NAME, text, SCHEMA, execute)

    async def end(self, context: RunContextWrapper[Any]) -> None:
        if (run := self._by_usage.pop(id(context.usage), None)) is not None:
            await self._adapter.on_host(run.close())


def _with_method(value: T, method: Any) -> T:
    """Override a method by moving the object to a new subclass, which survives `clone`."""
    value.__class__ = type(type(value).__name__, (type(value),), {method.__name__: method})
    return value


def _moves(tool: FunctionTool, keep: Collection[str]) -> bool:
    """Return whether a tool moves into the cells."""
    has_checks = tool.needs_approval or tool.tool_input_guardrails or tool.tool_output_guardrails
    is_special = tool.defer_loading or tool.allowed_callers or tool.qualified_name != tool.name
    return not (has_checks or is_special or is_among(tool.name, keep))


def _agent_tools(tools: list[FunctionTool], context: RunContextWrapper[Any]) -> list[AgentTool]:
    loop = asyncio.get_running_loop()

    def call(tool: FunctionTool, arguments: dict[str, Any]) -> Any:
        return on_loop(loop, _call(tool, context, json.dumps(arguments)))

    return [AgentTool(t.name, _schema(t), t.description, partial(call, t)) for t in tools]


def _schema(tool: FunctionTool) -> dict[str, Any]:
    """Return the tool's schema, with the parameters that strict mode requires optional again."""
    schema = tool.params_json_schema
    optional = {
        name
        for name, field in schema.get("properties", {}).items()
        if tool.strict_json_schema
        and ("default" in field or {"type": "null"} in field.get("anyOf", ()))
    }
    return schema | {"required": [n for n in schema.get("required", ()) if n not in optional]}


async def _call(tool: FunctionTool, outer: RunContextWrapper[Any], arguments: str) -> Any:
    id = f"hermes_{secrets.token_hex(8)}"
    context = ToolContext.from_agent_context(
        outer, id, tool_name=tool.name, tool_arguments=arguments
    )
    value = await invoke_function_tool(function_tool=tool, context=context, arguments=arguments)
    # The SDK reports a failure as this text, which a cell would mistake for a result.
    if isinstance(value, str) and value == default_tool_error_function(context, Exception()):
        raise HostError(value)
    return value
