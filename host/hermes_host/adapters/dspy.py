"""Runs the code of a DSPy RLM in a host's kernels.

Use it as `dspy.RLM(signature, interpreter_factory=HermesInterpreters(host))`.
"""

import asyncio
import datetime
import decimal
import inspect
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

import pydantic
from dspy import CodeExecutionError, CodeInterpreterError, FinalOutput
from dspy.utils.callback import with_callbacks
from pydantic_core import PydanticSerializationError, to_jsonable_python

from hermes_host import HostError
from hermes_host.adapters.calls import AgentTool
from hermes_host.adapters.runs import Adapter, AnyHost, Options
from hermes_host.adapters.scripted import ScriptedRun, with_leaves

# These tools are RLM's own. They count as reads, and RLM limits them by its max_llm_calls.
_ONLY_ASK_THE_MODEL = ("llm_query", "llm_query_batched")
_CROSS_AS_THEY_ARE = (
    *(bytes, decimal.Decimal, uuid.UUID),
    *(datetime.date, datetime.time, datetime.timedelta),
)


class HermesInterpreters:
    """Makes an interpreter, with a session of its own, for each forward pass."""

    def __init__(self, host: AnyHost = None, **options: Unpack[Options]) -> None:
        self._adapter = Adapter("dspy", host, options)

    def __call__(self) -> "HermesInterpreter":
        return HermesInterpreter(self._adapter)

    def __deepcopy__(self, _: object) -> "HermesInterpreters":
        return self  # Optimisers copy a program, and a host cannot be copied.

    @property
    def execution_instructions(self) -> str:
        run = ScriptedRun(self._adapter, "SUBMIT")
        try:
            return run.instructions()
        finally:
            run.close()


class HermesInterpreter:
    """Implements DSPy's `CodeInterpreter` for one forward pass.

    DSPy's callbacks know its methods by their names.
    """

    def __init__(self, adapter: Adapter) -> None:
        self.tools: dict[str, Callable[..., Any]] = {}
        self.output_fields: list[dict[str, Any]] | None = None
        self._run = ScriptedRun(adapter, "SUBMIT")

    def provide_dspy(self) -> None:
        raise CodeExecutionError("they would call every tool through one, around the gate")

    @with_callbacks
    def start(self) -> None:
        """Do nothing, since the kernel starts with the first piece of code."""

    @with_callbacks
    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        tools = [
            _agent_tool(name, function, partial(self.invoke_tool, name))
            for name, function in self.tools.items()
        ]
        try:
            step = self._run.execute(code, tools, with_leaves(variables or {}, _as_input))
        except HostError as error:
            raise CodeInterpreterError(str(error)) from None
        result = step.result
        if result.error_kind in ("kernel_died", "not_started"):
            raise CodeInterpreterError(result.error)
        if step.error is not None:
            raise CodeExecutionError("\n".join(filter(None, [result.output, step.error])))
        if step.answer is None:
            return result.to_text() if result.output or result.result or result.warning else None
        values, keywords = step.answer
        names = [field["name"] for field in self.output_fields or [{"name": "output"}]]
        if len(values) > len(names):
            raise CodeExecutionError(f"SUBMIT takes {', '.join(names)}.")
        return FinalOutput(dict(zip(names, values, strict=False)) | keywords)

    @with_callbacks
    def invoke_tool(self, tool_name: str, kwargs: dict[str, Any]) -> Any:
        """Run a call that the gate has allowed. It has a thread of its own."""
        value = self.tools[tool_name](**kwargs)
        return asyncio.run(value) if inspect.iscoroutine(value) else value

    @with_callbacks
    def shutdown(self) -> None:
        self._run.close()


def _agent_tool(name: str, function: Callable[..., Any], call: Callable[..., Any]) -> AgentTool:
    """Describe a function as a tool. The schema has no types, because DSPy checks them itself."""
    every = inspect.signature(function).parameters.values()
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    schema = {
        "type": "object",
        "properties": {p.name: {} for p in named},
        "required": [p.name for p in named if p.default is p.empty],
    }
    text, reads = inspect.getdoc(function) or "", name in _ONLY_ASK_THE_MODEL
    # DSPy's default interpreter makes one call at a time, so a tool need not be safe for threads.
    return AgentTool(name, schema, text, call, read_only=reads, runs_alone=not reads)


def _as_input(value: Any) -> Any:
    """Give a model, a set or the like its JSON form, as DSPy's own interpreter does."""
    if type(value) in (str, int, float) or isinstance(value, _CROSS_AS_THEY_ARE):
        return value
    if isinstance(value, set):
        with suppress(TypeError):
            value = sorted(value)
    try:
        return to_jsonable_python(value, by_alias=not isinstance(value, pydantic.BaseModel))
    except (PydanticSerializationError, UnicodeDecodeError):
        return value  # A frame or an image crosses as it is, and anything else is refused by name.
