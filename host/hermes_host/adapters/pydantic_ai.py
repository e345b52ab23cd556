"""Lets a Pydantic AI agent call its tools from code.

Use it as `Agent(model, capabilities=[HermesCode(host)])`.
"""

import asyncio
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Unpack

from pydantic import TypeAdapter
from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolFailed,
    ToolReturn,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.tool_manager import ToolManager
from typing_extensions import TypedDict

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


class _Arguments(TypedDict):
    code: str


_VALIDATOR: Any = TypeAdapter(_Arguments).validator


class HermesCode(AbstractCapability[Any]):
    """Gives the agent `execute_code`, and moves its tools into the cells.

    Tools in `keep` stay ordinary tools, as do those that need approval or run elsewhere. A function
    given as `session` gets the `RunContext`.
    """

    def __init__(
        self, host: AnyHost = None, *, keep: Collection[str] = (), **options: Unpack[Options]
    ) -> None:
        self._adapter, self._keep = Adapter("pydantic-ai", host, options), keep

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _CodeToolset(toolset, self._adapter, self._keep)


@dataclass
class _CodeToolset(WrapperToolset[Any]):
    """Offers `execute_code` in place of the wrapped tools that move into the cells."""

    adapter: Adapter
    keep: Collection[str]
    run: AgentRun | None = None
    moved: dict[str, ToolsetTool[Any]] = field(default_factory=dict)

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        wrapped = await self.wrapped.for_run(ctx)
        return replace(self, wrapped=wrapped, run=self.adapter.new_run(ctx), moved={})

    async def __aexit__(self, *args: Any) -> bool | None:
        try:
            return await super().__aexit__(*args)
        finally:
            if self.run is not None:
                await self.adapter.on_host(self.run.close())

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        self.run = self.run or self.adapter.new_run(ctx)
        self.moved = {name: tool for name, tool in tools.items() if self._moves(tool.tool_def)}
        text = await self.adapter.on_host(self.run.description(self._agent_tools(ctx)))
        definition = ToolDefinition(
            name=NAME, description=text, parameters_json_schema=SCHEMA, sequential=True
        )
        ours = ToolsetTool(
            toolset=self, tool_def=definition, max_retries=3, args_validator=_VALIDATOR
        )
        return {NAME: ours} | {k: tool for k, tool in tools.items() if k not in self.moved}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if name != NAME or self.run is None:
            return await super().call_tool(name, tool_args, ctx, tool)
        # A failure raises ToolFailed, because a second ModelRetry in a row would end the run.
        try:
            cell = self.run.execute(tool_args["code"], self._agent_tools(ctx))
            result = await self.adapter.on_host(cell)
        except SessionError as error:
            raise ToolFailed(str(error)) from None
        if result.status != "success":
            raise ToolFailed(result.to_text())
        images = [BinaryContent(each.data, media_type=each.mime_type) for each in result.images]
        return ToolReturn(result.to_text(), content=images or None)

    def _moves(self, tool: ToolDefinition) -> bool:
        is_plain = tool.kind == "function" and not (tool.defer_loading or tool.tool_kind)
        return is_plain and not tool.unless_native and not is_among(tool.name, self.keep)

    def _agent_tools(self, ctx: RunContext[Any]) -> list[AgentTool]:
        """Return the moved tools. Their calls still pass the agent's own validation and hooks."""
        capability = ctx.tool_manager.root_capability if ctx.tool_manager else None
        manager = ToolManager(self.wrapped, capability, ctx, self.moved)
        loop = asyncio.get_running_loop()

        def call(name: str, arguments: dict[str, Any]) -> Any:
            return on_loop(loop, _call(manager, name, arguments))

        return [
            AgentTool(d.name, d.parameters_json_schema, d.description or "", partial(call, d.name))
            for d in (tool.tool_def for tool in self.moved.values())
        ]


async def _call(manager: ToolManager[Any], name: str, arguments: dict[str, Any]) -> Any:
    call = ToolCallPart(name, arguments, f"hermes_{secrets.token_hex(8)}")
    try:
        value = await manager.handle_call(call, wrap_validation_errors=False)
    except (ApprovalRequired, CallDeferred):
        raise HostError(CANNOT_PAUSE) from None
    if isinstance(value, ToolDenied):
        raise HostError(value.message)
    return value.return_value if isinstance(value, ToolReturn) else value
