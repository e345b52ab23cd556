"""Runs the code of a smolagents `CodeAgent` in a host's kernel.

Use it as `CodeAgent(tools, model, executor=HermesExecutor(host))`.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

from hermes_host import SessionError
from hermes_host.adapters.runs import Adapter, AgentTool, AnyHost, Options
from hermes_host.adapters.scripted import ScriptedRun

_ANSWER = "final_answer"
_JSON_TYPES = {"string", "boolean", "integer", "number", "array", "object", "null"}


class HermesExecutor(PythonExecutor):  # type: ignore[misc]
    """Runs each step as a cell. Variables last until `cleanup`.

    The agent's tools and managed agents run in the host's process.
    """

    def __init__(self, host: AnyHost = None, **options: Unpack[Options]) -> None:
        self.state = {"_print_outputs": ""}
        """The agent reads what a failed cell printed from here."""
        self._run = ScriptedRun(Adapter("smolagents", host, options), _ANSWER)
        self._tools: dict[str, Any] = {}
        self._variables: dict[str, Any] = {}

    def instructions(self) -> str:
        """Return text for `CodeAgent(instructions=...)` that describes the host's MCP tools."""
        return self._run.instructions()

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools = dict(tools)

    def send_variables(self, variables: dict[str, Any]) -> None:
        self._variables |= variables

    def __call__(self, code_action: str) -> CodeOutput:
        tools = [_agent_tool(name, tool) for name, tool in self._tools.items() if name != _ANSWER]
        self.state["_print_outputs"] = ""
        try:
            step = self._run.execute(code_action, tools, self._variables)
        except SessionError as error:
            raise InterpreterError(str(error)) from None
        if step.result.error_kind not in ("not_started", "check"):
            self._variables = {}
        logs = "\n".join(filter(None, [step.result.output, step.result.warning]))
        self.state["_print_outputs"] = logs
        if step.error is not None:
            raise InterpreterError(step.error)
        if step.answer is None:
            return CodeOutput(step.result.result, logs, is_final_answer=False)
        values, keywords = step.answer
        finish = self._tools.get(_ANSWER, lambda answer: answer)
        return CodeOutput(finish(*values, **keywords), logs, is_final_answer=True)

    def cleanup(self) -> None:
        self._run.close()


def _agent_tool(name: str, tool: Any) -> AgentTool:
    schema = {
        "type": "object",
        "properties": {key: _field(given) for key, given in tool.inputs.items()},
        "required": [key for key, given in tool.inputs.items() if not given.get("nullable")],
    }
    return AgentTool(name, schema, tool.description, partial(_call, tool))


def _field(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return an input's schema. It has no type for `any`, `image` or `audio`, which JSON lacks."""
    types = [kind] if isinstance(kind := given.get("type", "any"), str) else list(kind)
    types += ["null"] if given.get("nullable") and "null" not in types else []
    typed = {"type": types} if {*types} <= _JSON_TYPES else {}
    return {"description": given.get("description", ""), **typed}


def _call(tool: Any, arguments: dict[str, Any]) -> Any:
    return tool(**arguments)
