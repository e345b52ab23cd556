"""Sends a cell's calls through the OpenAI Agents SDK's own executor of function tools.

The executor is private, which is why the extra allows only one minor version of the SDK. No public
function applies a run's hooks, its input guardrails and a tool's `is_enabled` to a call.
"""

import asyncio
import base64
import copy
import inspect
import json
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from agents import FunctionTool, ItemHelpers, RunContextWrapper, ToolCallOutputItem, ToolOutputText
from agents.mcp import MCPToolCustomDataContext
from agents.run_internal.run_steps import ToolRunFunction
from agents.run_internal.tool_execution import _FunctionToolBatchExecutor as Batch
from openai.types.responses import ResponseFunctionToolCall

from hermes_host import HostError, Image
from hermes_host.adapters.calls import AgentTool, Fatal, Returned
from hermes_host.adapters.runs import CANNOT_PAUSE, NAME, on_loop

T = TypeVar("T")

_failed_mcp_calls: WeakSet[RunContextWrapper[Any]] = WeakSet()


def caller_of_type(kind: type[T]) -> T | None:
    """Return the nearest value of this type among the variables of the SDK's calling functions."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("agents."):
            for value in frame.f_locals.values():
                if isinstance(value, kind):
                    return value
        frame = frame.f_back
    return None


def current_batch() -> Batch:
    """Return the executor that is running `execute_code`. Nothing else has the run's hooks."""
    if (batch := caller_of_type(Batch)) is None:
        raise HostError(f"Only the SDK's Runner can call {NAME}, since it has the run's guards.")
    return batch


def agent_tools(tools: Sequence[FunctionTool], outer: Batch | None) -> list[AgentTool]:
    """Return the tools for a cell that `outer` runs. With None, they can only be described."""
    loop = asyncio.get_running_loop()

    def call(tool: FunctionTool, arguments: dict[str, Any]) -> Any:
        assert outer is not None
        return on_loop(loop, _CellCall(outer, tool, arguments).result())

    return [
        AgentTool(tool.name, _schema(tool), tool.description, partial(call, tool), _reads(tool))
        for tool in tools
    ]


class _CellCall(Batch):
    """A batch of one call, which notes whether the tool failed.

    The SDK turns a failure into text for the model, which a cell would mistake for a result.
    """

    def __init__(self, outer: Batch, tool: FunctionTool, arguments: dict[str, Any]) -> None:
        self._has_failed = False
        self._id = f"hermes_call_{secrets.token_hex(8)}"
        call = ResponseFunctionToolCall(
            type="function_call", call_id=self._id, name=tool.name, arguments=json.dumps(arguments)
        )
        super().__init__(
            bindings=outer.bindings,
            tool_runs=[ToolRunFunction(call, tool)],
            hooks=outer.hooks,
            context_wrapper=outer.context_wrapper,
            config=outer.config,
            isolate_parallel_failures=None,
            sibling_category_failure=None,
            on_tool_error_selected=None,
            tool_output_committer=None,
            tool_input_guardrail_results=None,
            tool_output_guardrail_results=None,
        )

    async def result(self) -> Returned:
        try:
            [result], _, _ = await self.execute()
        except Exception as error:
            raise Fatal(error) from None
        finally:
            # The run's ledger is for the model's calls, and is stored with a paused run.
            self.context_wrapper._tool_invocations.pop(self._id, None)
        if not isinstance(result.run_item, ToolCallOutputItem):
            raise HostError(CANNOT_PAUSE)
        value, files = _divided(result.output)
        # A call that the application has rejected for good has an item, but was never accepted.
        if self._has_failed or not self.output_items_by_tool_run:
            raise HostError("\n".join(map(str, value)) if isinstance(value, list) else str(value))
        if result.tool._mcp_server_ref is not None:
            value = [*map(_from_mcp, value)] if isinstance(value, list) else _from_mcp(value)
        return Returned(value, files, result.run_item.custom_data)

    async def _invoke_tool_and_run_post_invoke(self, **keywords: Any) -> Any:
        tool = keywords["func_tool"]
        if tool._failure_error_function or tool.timeout_error_function:
            tool = keywords["func_tool"] = copy.copy(tool)
            for name in ("_failure_error_function", "timeout_error_function"):
                if (function := getattr(tool, name)) is not None:
                    setattr(tool, name, partial(self._note_failure, function))
        if tool._mcp_server_ref is not None and (server := tool._mcp_server_ref()) is not None:
            _watch_errors(server)
        output = await super()._invoke_tool_and_run_post_invoke(**keywords)
        self._has_failed |= keywords["tool_context"] in _failed_mcp_calls
        return output

    def _output_item(self, *arguments: Any, bypass_output_schema: bool) -> ToolCallOutputItem:
        self._has_failed |= bypass_output_schema  # The output is the SDK's own text for an error.
        return super()._output_item(*arguments, bypass_output_schema=bypass_output_schema)

    def _note_failure(self, function: Any, *arguments: Any) -> Any:
        self._has_failed = True
        return function(*arguments)


def _watch_errors(server: Any) -> None:
    """Wrap the server's `custom_data_extractor`, since nothing else is told of `isError`."""
    extractor = getattr(server, "custom_data_extractor", None)
    if getattr(extractor, "func", None) is not _note_mcp_error:
        server.custom_data_extractor = partial(_note_mcp_error, extractor)


def _note_mcp_error(extractor: Any, result: MCPToolCustomDataContext) -> Any:
    if result.is_error:
        _failed_mcp_calls.add(result.run_context)
    return None if extractor is None else extractor(result)


def _divided(output: Any) -> tuple[Any, list[Any]]:
    """Return an output with its text parts as strings, and the images and files for the model."""
    is_list = isinstance(output, list | tuple)
    parts = [
        ItemHelpers._maybe_get_output_as_structured_function_output(item)
        for item in (output if is_list else [output])
    ]
    if not parts or None in parts:
        return output, []
    values = [_part_value(part) for part in parts]
    files = [part for part in parts if not isinstance(part, ToolOutputText)]
    return values if is_list else values[0], files


def _part_value(part: Any) -> Any:
    if isinstance(part, ToolOutputText):
        return part.text
    if found := re.fullmatch(r"data:([^;,]+);base64,(.*)", getattr(part, "image_url", None) or ""):
        with suppress(ValueError):
            return Image(base64.b64decode(found[2]), found[1])
    return part


def _from_mcp(part: Any) -> Any:
    """Parse a text that holds a JSON object or array, as for the host's own servers."""
    if isinstance(part, str) and part.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(part)
    return part


def _reads(tool: FunctionTool) -> bool:
    return (hints := tool.mcp_annotations) is not None and hints.read_only_hint is True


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
