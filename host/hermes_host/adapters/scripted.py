"""Runs code for frameworks whose model writes plain Python, such as smolagents and DSPy.

In that code each tool is a global function, and one more function gives the final answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hermes_host import CellResult, SessionError
from hermes_host.adapters.runs import Adapter, AgentTool

_HAS_ANSWER = "hermes: the answer is ready"
_PRELUDE = Path(__file__).with_name("scripted_prelude.py").read_text(encoding="utf-8")


@dataclass(frozen=True)
class StepResult:
    """The outcome of one piece of the model's code."""

    result: CellResult
    answer: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    """The values and the keywords that the code gave to the function that ends the run."""
    error: str | None = None
    """What went wrong, in words for the model."""


class ScriptedRun:
    """One run of an agent, whose steps share a session. Its methods block."""

    def __init__(self, adapter: Adapter, answer: str) -> None:
        """`answer` names the function that ends the run."""
        self._adapter, self._answer = adapter, answer
        self._run = adapter.new_run()
        self._defined: object = None

    def instructions(self) -> str:
        return self._adapter.wait(lambda: self._run.description([]))

    def execute(
        self, code: str, tools: Sequence[AgentTool], inputs: Mapping[str, Any]
    ) -> StepResult:
        return self._adapter.wait(lambda: self._execute(code, tools, inputs))

    def close(self) -> None:
        self._defined = None
        self._adapter.wait(self._run.close)

    async def _execute(
        self, code: str, tools: Sequence[AgentTool], inputs: Mapping[str, Any]
    ) -> StepResult:
        names = await self._run.offer(tools)
        wanted = [[t.name, names[t.name], list(t.schema.get("properties", ()))] for t in tools]
        if wanted != self._defined:
            given = {"_hermes_tools": [wanted, self._answer, _HAS_ANSWER]}
            result = await self._run.execute(_PRELUDE, tools, given)
            if result.status != "success":
                return StepResult(result, error=result.error)
            self._defined = wanted
        result = await self._run.execute(code, tools, inputs)
        if result.kernel.state_reset or result.error_kind in ("kernel_died", "timeout"):
            self._defined = None
        if _HAS_ANSWER in result.emits:
            try:
                return StepResult(result, await (await self._run.session()).get("_hermes_answer"))
            except SessionError as error:
                return StepResult(
                    result, error=str(error).replace("'_hermes_answer'", "the answer")
                )
        problem = "\n".join(filter(None, [result.error, result.hint]))
        return StepResult(result, error=None if result.status == "success" else problem)
