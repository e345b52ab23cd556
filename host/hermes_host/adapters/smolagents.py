"""Runs the code of a smolagents `CodeAgent` in a host's kernel.

Use it as `CodeAgent(tools, model, executor=HermesExecutor(host))`.
"""

import ast
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from smolagents import AgentImage, AgentText, CodeAgent
from smolagents.local_python_executor import (
    CodeOutput,
    InterpreterError,
    PythonExecutor,
    check_import_authorized,
)
from smolagents.utils import truncate_content

from hermes_host import SessionError
from hermes_host.adapters.calls import AgentTool
from hermes_host.adapters.runs import Adapter, AnyHost, Options, logger
from hermes_host.adapters.scripted import ScriptedRun, with_leaves

_ANSWER = "final_answer"
_JSON_TYPES = {"string", "boolean", "integer", "number", "array", "object", "null"}
_THREAD_MODULES = ("threading", "concurrent.futures", "asyncio", "multiprocessing")


@dataclass(frozen=True)
class _Limits:
    """What an agent would have told its own executor. smolagents tells no other executor."""

    imports: Collection[str] = ("*",)
    timeout: float | None = None
    max_output_length: int | None = None

    @classmethod
    def of(cls, agent: Any) -> "_Limits":
        given = agent.executor_kwargs
        if given.get("additional_functions"):
            logger.warning("A cell does not get additional_functions. Pass them as tools.")
        logger.info(
            "Cells run as real Python. smolagents' limits on operations, built-ins and attributes "
            "do not apply, and the host's sandbox and timeout take their place."
        )
        length = given.get("max_print_outputs_length", agent.max_print_outputs_length)
        return cls(agent.authorized_imports, given.get("timeout_seconds"), length)

    def allows(self, module: str) -> bool:
        is_ours = module.partition(".")[0] == "hermes_tools"
        return is_ours or bool(check_import_authorized(module, self.imports))


class HermesExecutor(PythonExecutor):  # type: ignore[misc]
    """Runs each step as a cell. Variables last until `cleanup`.

    The agent's tools and managed agents run in the host's process.
    """

    def __init__(self, host: AnyHost = None, **options: Unpack[Options]) -> None:
        self.state = {"_print_outputs": ""}
        """The agent reads what a failed cell printed from here."""
        self._run = ScriptedRun(Adapter("smolagents", host, options), _ANSWER, unpacks_a_dict=True)
        self._limits = _Limits()
        self._tools: dict[str, Any] = {}
        self._variables: dict[str, Any] = {}
        self._unsent: set[str] = set()

    def instructions(self) -> str:
        """Return text for `CodeAgent(instructions=...)` that describes the host's MCP tools."""
        return self._run.instructions()

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools = dict(tools)
        if (agent := _calling_agent()) is not None:
            self._limits = _Limits.of(agent)

    def send_variables(self, variables: dict[str, Any]) -> None:
        self._variables |= with_leaves(variables, _unwrapped)
        self._unsent |= variables.keys()

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        self._check(code_action)
        # Without threads, the agent's own executor never makes two calls at once.
        alone = not any(map(self._limits.allows, _THREAD_MODULES))
        tools = [_agent_tool(n, tool, alone) for n, tool in self._tools.items() if n != _ANSWER]
        try:
            notes = self._send_inputs(tools)
            step = self._run.execute(code_action, tools, {}, self._limits.timeout)
        except SessionError as error:
            raise InterpreterError(str(error)) from None
        if step.result.kernel.state_reset or step.result.error_kind == "kernel_died":
            self._unsent = set(self._variables)
        output = step.result.output
        if self._limits.max_output_length is not None:
            output = truncate_content(output, self._limits.max_output_length)
        logs = "\n".join(filter(None, [*notes, output, step.result.warning]))
        self.state["_print_outputs"] = logs
        if step.error is not None:
            raise InterpreterError(step.error)
        if step.answer is None:
            return CodeOutput(step.result.result, logs, is_final_answer=False)
        values, keywords = step.answer
        finish = self._tools.get(_ANSWER, lambda answer: answer)
        return CodeOutput(finish(*values, **keywords), logs, is_final_answer=True)

    def cleanup(self) -> None:
        self._variables, self._unsent = {}, set()
        self._run.close()

    def _check(self, code: str) -> None:
        """Raise InterpreterError if the code imports what it may not, or overwrites a tool."""
        try:
            tree = ast.parse(code)
        except SyntaxError as error:
            if "*" in self._limits.imports:
                return  # It may be IPython's syntax, whose imports need no check.
            raise InterpreterError(f"SyntaxError: {error}\n{error.text or ''}") from None
        for node in ast.walk(tree):
            modules = []
            match node:
                case ast.Import(names=names):
                    modules = [each.name for each in names]
                case ast.ImportFrom(module=module):
                    modules = [module or "."]
                case ast.Name(id=name, ctx=ast.Store()) if name in self._tools:
                    raise InterpreterError(f"Nothing ran: {name} is a tool. Use another name.")
            # The agent looks for these words, and then tells its user which setting to change.
            if refused := [each for each in modules if not self._limits.allows(each)]:
                raise InterpreterError(
                    f"Import of {refused[0]} is not allowed, so nothing ran. "
                    f"The code may import hermes_tools, {', '.join(self._limits.imports)}."
                )

    def _send_inputs(self, tools: list[AgentTool]) -> list[str]:
        """Set the agent's variables in the kernel. Return a note on each that cannot cross."""
        inputs = {name: value for name, value in self._variables.items() if name in self._unsent}
        notes = []
        if inputs and self._problem_with(inputs, tools):
            for name, value in inputs.items():
                if problem := self._problem_with({name: value}, tools):
                    # A value that an earlier run gave under this name must not be taken for it.
                    step = self._run.execute(f"globals().pop({name!r}, None);", tools, {})
                    if step.error is not None:
                        raise InterpreterError(step.error)
                    del self._variables[name]
                    notes.append(f"The variable {name!r} is not defined here: {problem}")
                    logger.warning("%s", notes[-1])
        self._unsent.clear()
        return notes

    def _problem_with(self, inputs: dict[str, Any], tools: list[AgentTool]) -> str | None:
        try:
            return self._run.execute("pass", tools, inputs).error
        except SessionError as error:
            return str(error)


def _calling_agent() -> Any:
    """Return the agent whose `run` is calling. An executor is given no reference to it."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(agent := frame.f_locals.get("self"), CodeAgent):
            return agent
        frame = frame.f_back
    return None


def _unwrapped(value: Any) -> Any:
    """Return the image or the text inside smolagents' wrapper, which a run's answer has."""
    return value.to_raw() if isinstance(value, AgentImage | AgentText) else value


def _agent_tool(name: str, tool: Any, runs_alone: bool) -> AgentTool:
    schema = {
        "type": "object",
        "properties": {key: _field(given) for key, given in tool.inputs.items()},
        "required": [key for key, given in tool.inputs.items() if not given.get("nullable")],
    }
    return AgentTool(name, schema, tool.description, partial(_call, tool), runs_alone=runs_alone)


def _field(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return an input's schema. It has no type for `any`, `image` or `audio`, which JSON lacks."""
    types = [kind] if isinstance(kind := given.get("type", "any"), str) else list(kind)
    types += ["null"] if given.get("nullable") and "null" not in types else []
    typed = {"type": types} if {*types} <= _JSON_TYPES else {}
    return {"description": given.get("description", ""), **typed}


def _call(tool: Any, arguments: dict[str, Any]) -> Any:
    return with_leaves(tool(**arguments), _unwrapped)
