"""Lets a Pydantic AI agent call its tools from code.

Use it as `Agent(model, capabilities=[HermesCode(host)])`.

A tool that moves into the cells stays in the run's `ToolManager`, and is only left out of the
request to the model. A call from a cell therefore takes the same path as a call from the model.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

from pydantic import TypeAdapter
from pydantic_ai import (
    AbstractToolset,
    AgentRunResult,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    ConcurrencyLimiter,
    DeferredToolRequests,
    ModelMessage,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai._usage_reservations import ToolCallReservation, reserved_tool_calls
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapRunHandler
from pydantic_ai.exceptions import RunCancelled, ToolFailedError, ToolRetryError
from pydantic_ai.messages import is_multi_modal_content
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.settings import ToolOrOutput
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets._definition_gate import gate_group_of
from typing_extensions import TypedDict

from hermes_host import HostError, Image
from hermes_host.adapters.calls import AgentTool, Fatal, Returned
from hermes_host.adapters.runs import (
    CANNOT_PAUSE,
    NAME,
    SCHEMA,
    Adapter,
    AnyHost,
    Options,
    new_key,
    on_loop,
)

# This is our key in the metadata of `execute_code`, which may be renamed, and of model requests.
_MARK = "hermes_kernel"


class _Arguments(TypedDict):
    code: str


_VALIDATOR: Any = TypeAdapter(_Arguments).validator


class HermesCode(AbstractCapability[Any]):
    """Gives the agent `execute_code`, and moves its tools into the cells.

    Tools in `keep` stay ordinary tools, as do those with a guard that a cell cannot keep. A
    function given as `session` gets the `RunContext`.
    """

    def __init__(
        self, host: AnyHost = None, *, keep: Collection[str] = (), **options: Unpack[Options]
    ) -> None:
        self._adapter = Adapter("pydantic-ai", host, options, keep)

    @property
    def direct_tools(self) -> dict[str, str]:
        """The tools that have stayed outside the cells so far, each with the reason."""
        return self._adapter.direct_tools

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        """Come last, so that every other capability sees the tools before they are moved."""
        return CapabilityOrdering(position="innermost", wrapped_by=[AbstractCapability])

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _RunWithCode(self._adapter, ctx)


class _RunWithCode(HermesCode):
    """The capability as one run has it."""

    def __init__(self, adapter: Adapter, ctx: RunContext[Any]) -> None:
        self._adapter = adapter
        self._key, self._has_run_cells = new_key(), False
        self._call_prefix = f"hermes_{secrets.token_hex(6)}_"
        self._withheld: set[str] = set()
        """The tools that another capability took out of the last request."""
        self._chosen: set[str] = set()
        """The tools that the last request had to offer directly."""
        self._one_at_a_time = False
        self._take_up_pause(ctx.messages)
        self._run = adapter.new_run(ctx, key=self._key, has_run_cells=self._has_run_cells)

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return self

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _CodeToolset(toolset, self)

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        try:
            result = await handler()
            is_paused = isinstance(result.output, DeferredToolRequests)
            self._run.is_paused = is_paused and self._has_run_cells
            return result
        finally:
            await self._adapter.on_host(self._run.close())

    def _take_up_pause(self, history: Sequence[ModelMessage]) -> None:
        """If the history ends in calls that have no result, go on from the run that made them."""
        ends = [i for i, message in enumerate(history) if isinstance(message, ModelResponse)]
        if not ends:
            return
        *earlier, response = history[: ends[-1] + 1]
        later = [part for message in history[ends[-1] + 1 :] for part in message.parts]
        answered = {getattr(part, "tool_call_id", None) for part in later}
        if all(p.tool_call_id in answered for p in response.parts if isinstance(p, ToolCallPart)):
            return
        self._has_run_cells = any(
            isinstance(part, ToolReturnPart) and part.tool_name.endswith(NAME)
            for message in history
            for part in message.parts
        )
        if earlier and (saved := (earlier[-1].metadata or {}).get(_MARK)):
            self._key, self._one_at_a_time = saved["key"], saved["one_at_a_time"]
            self._withheld, self._chosen = set(saved["withheld"]), set(saved["chosen"])

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Move the tools out of the request. No later hook can change its tools or settings."""
        parameters = request_context.model_request_parameters
        settings, offered = request_context.model_settings or {}, parameters.function_tools
        self._withheld = _tools(ctx).keys() - {tool.name for tool in offered}
        choice = settings.get("tool_choice")
        named = choice.function_tools if isinstance(choice, ToolOrOutput) else choice
        self._chosen = set(named) if isinstance(named, list) else set()
        self._one_at_a_time = settings.get("parallel_tool_calls") is False
        self._prepare_for_pause(ctx.messages[-1])
        moved = self._moved(ctx)
        left = [tool for tool in offered if tool.name not in moved]
        direct = [tool.name for tool in left if not (_is_ours(tool) or tool.defer_loading)]
        tools = _CellDispatch(ctx, self._call_prefix).agent_tools(moved.values())
        text = await self.describe(tools, direct)
        left = [replace(tool, description=text) if _is_ours(tool) else tool for tool in left]
        parameters = replace(parameters, function_tools=left)
        return replace(request_context, model_request_parameters=parameters)

    def _prepare_for_pause(self, request: ModelMessage) -> None:
        """Note in the history what a later run needs, in case the response pauses this one.

        The note is on the request, since `run_stream` drops a hook's changes to the response.
        """
        saved = {
            "key": self._key,
            "withheld": sorted(self._withheld),
            "chosen": sorted(self._chosen),
            "one_at_a_time": self._one_at_a_time,
        }
        request.metadata = {**(request.metadata or {}), _MARK: saved}

    async def before_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
    ) -> dict[str, Any]:
        """Refuse a direct call to a tool that the model was not offered."""
        if not call.tool_call_id.startswith(self._call_prefix):
            if call.tool_name in self._withheld:
                raise ToolFailed(f"{call.tool_name} is not available.")
            if call.tool_name in self._moved(ctx):
                raise ToolFailed(f"Call {call.tool_name} from the code of {NAME}.")
        return args

    async def describe(self, tools: Sequence[AgentTool], direct: Collection[str]) -> str:
        return await self._adapter.on_host(self._run.description(tools, direct))

    async def execute(self, code: str, ctx: RunContext[Any]) -> ToolReturn[str]:
        dispatch = _CellDispatch(ctx, self._call_prefix)
        tools = dispatch.agent_tools(self._moved(ctx).values())
        limit = 1 if self._one_at_a_time else dispatch.max_concurrency()
        self._has_run_cells = True
        reply = await self._adapter.on_host(self._run.reply(code, tools, max_concurrency=limit))
        images = [BinaryContent(each.data, media_type=each.mime_type) for each in reply.images]
        content = [*images, *reply.for_model]
        calls = [
            {"tool": each.tool, "arguments": each.arguments, "metadata": each.value}
            for each in reply.attachments
        ]
        # ToolFailed costs no retry, unlike ModelRetry, but it can carry only text.
        if reply.is_error and not (content or calls or dispatch.revealed):
            raise ToolFailed(reply.text)
        return ToolReturn(
            reply.text,
            content=content or None,
            metadata={"calls": calls} if calls else None,
            tools=dispatch.revealed or None,
        )

    def _moved(self, ctx: RunContext[Any]) -> dict[str, ToolDefinition]:
        """Return the tools that a cell may call in this step, and the model may not."""
        tools = {name: tool for name, tool in _tools(ctx).items() if name not in self._withheld}
        others = {name: tool for name, tool in tools.items() if not _is_ours(tool.tool_def)}
        for_all = f"another capability has removed {NAME}" if len(others) == len(tools) else None
        return {
            name: tool.tool_def
            for name, tool in others.items()
            if not self._adapter.stays_direct(name, for_all or self._why_direct(tool))
        }

    def _why_direct(self, tool: ToolsetTool[Any]) -> str | None:
        definition = tool.tool_def
        if definition.defer:
            return "it needs approval" if definition.kind == "unapproved" else "it runs elsewhere"
        if definition.name in self._chosen:
            return "tool_choice names it"
        if definition.ui_visibility not in (None, "public"):
            return "its results are withheld from the user interface"
        if definition.defer_loading:
            return "the model has to load it first"
        if definition.unless_native:
            return "it stands in for a native tool"
        if definition.tool_kind or (definition.annotations and definition.annotations.model_facing):
            return "its results are meant for the model or the framework"
        if gate_group_of(tool) is not None:
            return "its tools are described by a source of lower authority"
        return None


@dataclass
class _CodeToolset(WrapperToolset[Any]):
    """Adds `execute_code` to the wrapped tools."""

    run: _RunWithCode

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        definition = ToolDefinition(
            name=NAME,
            # Each model request gets the whole description, but a realtime session makes none.
            description=await self.run.describe((), ()) if ctx.realtime else "Runs Python.",
            parameters_json_schema=SCHEMA,
            sequential=True,
            metadata={_MARK: True},
        )
        ours = ToolsetTool(
            toolset=self, tool_def=definition, max_retries=3, args_validator=_VALIDATOR
        )
        if NAME in (tools := await super().get_tools(ctx)):
            raise HostError(f"The agent already has a tool named {NAME}. Give that another name.")
        return {NAME: ours} | tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if name == NAME:
            return await self.run.execute(tool_args["code"], ctx)
        return await super().call_tool(name, tool_args, ctx, tool)


class _CellDispatch:
    """Sends one cell's calls through the run's `ToolManager`, within the run's limits."""

    def __init__(self, ctx: RunContext[Any], call_prefix: str) -> None:
        assert ctx.tool_manager is not None
        self.revealed: list[str] = []
        """The deferred tools that the calls have asked to show to the model."""
        self._ctx, self._call_prefix = ctx, call_prefix
        self._manager: ToolManager[Any] = ctx.tool_manager
        self._limiter = self._manager._tool_concurrency_limiter
        self._own_slot = asyncio.Lock()
        self._loop = asyncio.get_running_loop()

    def agent_tools(self, definitions: Iterable[ToolDefinition]) -> list[AgentTool]:
        def call(name: str, arguments: dict[str, Any]) -> Any:
            return on_loop(self._loop, self._call(name, arguments))

        return [
            AgentTool(
                tool.name,
                tool.parameters_json_schema,
                tool.description or "",
                partial(call, tool.name),
                read_only=tool.annotations is not None and tool.annotations.read_only is True,
                runs_alone=tool.sequential,
            )
            for tool in definitions
        ]

    def max_concurrency(self) -> int | None:
        if self._manager.get_parallel_execution_mode() == "sequential":
            return 1
        if isinstance(self._limiter, ConcurrencyLimiter):
            return self._limiter.max_running
        return None if self._limiter is None else 1

    async def _call(self, name: str, arguments: dict[str, Any]) -> Returned:
        call = ToolCallPart(name, arguments, self._call_prefix + secrets.token_hex(6))
        reservation = ToolCallReservation(self._ctx.usage)
        try:
            async with self._slot(name):
                self._check_call_limit()
                reservation.hold([call])
                with reservation.running(call):
                    value = await self._manager.handle_call(call)
        except (ApprovalRequired, CallDeferred):
            raise HostError(CANNOT_PAUSE) from None
        except (ToolRetryError, ToolFailedError, RunCancelled) as error:
            raise HostError(str(error)) from None  # The framework shows these to the model too.
        except Exception as error:
            raise Fatal(error) from None
        if isinstance(value, ToolDenied):
            raise HostError(value.message)
        whole = value if isinstance(value, ToolReturn) else ToolReturn(value)
        self.revealed += whole.tools or ()
        return _returned(whole)

    def _check_call_limit(self) -> None:
        """Raise if this call would exceed `tool_calls_limit`, counting those in progress.

        The cell's own call is among the reserved ones, and this call takes its place in the sum.
        """
        if (limits := self._ctx.usage_limits) is not None:
            usage = self._ctx.usage
            count = usage.tool_calls + reserved_tool_calls(usage)
            limits.check_before_tool_call(replace(usage, tool_calls=count))

    @asynccontextmanager
    async def _slot(self, name: str) -> AsyncIterator[None]:
        """Hold a slot of `max_tool_concurrency`: a free one, or else the one that the cell has.

        Waiting for any other slot could take for ever, since cells may hold them all.
        """
        limiter = self._limiter
        is_free = limiter is None or (
            isinstance(limiter, ConcurrencyLimiter) and limiter.available_count > 0
        )
        async with self._manager.acquire_tool_call_capacity(name) if is_free else self._own_slot:
            yield


def _returned(whole: ToolReturn[Any]) -> Returned:
    """Divide a result. Its files go to the model as well as to the cell."""
    value = whole.return_value
    items = list(value) if isinstance(value, list | tuple) else [value]
    if files := [item for item in items if is_multi_modal_content(item)]:
        items = [Image(i.data, i.media_type) if isinstance(i, BinaryContent) else i for i in items]
        value = items if isinstance(value, list | tuple) else items[0]
    content = [whole.content] if isinstance(whole.content, str) else whole.content or ()
    return Returned(value, [*files, *content], whole.metadata)


def _tools(ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
    """Return this step's tools, without those that give the run's output."""
    tools = (ctx.tool_manager and ctx.tool_manager.tools) or {}
    return {name: tool for name, tool in tools.items() if tool.tool_def.kind != "output"}


def _is_ours(tool: ToolDefinition) -> bool:
    return _MARK in (tool.metadata or ())
