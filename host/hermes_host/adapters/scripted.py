"""Runs code for frameworks whose model writes plain Python, such as smolagents and DSPy.

In that code each tool is a global function, and one more function gives the final answer.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hermes_host import CellResult, SessionError
from hermes_host.adapters.calls import AgentTool, Fatal
from hermes_host.adapters.runs import Adapter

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

    def __init__(self, adapter: Adapter, answer: str, *, unpacks_a_dict: bool = False) -> None:
        """`answer` names the function that ends the run.

        With `unpacks_a_dict`, a tool takes a lone dict of its parameters as its keywords.
        """
        self._adapter = adapter
        self._settings = [answer, _HAS_ANSWER, unpacks_a_dict]
        self._run = adapter.new_run()
        self._defined: object = None

    def instructions(self) -> str:
        return self._adapter.wait(lambda: self._run.description([]))

    def execute(
        self,
        code: str,
        tools: Sequence[AgentTool],
        inputs: Mapping[str, Any],
        timeout: float | None = None,
    ) -> StepResult:
        """Run a step. Raises HostError, or what a tool raised that is not an `Exception`."""
        code = _catching_only_exceptions(code)
        tools = [replace(tool, call=partial(_call, tool.call)) for tool in tools]
        return self._adapter.wait(lambda: self._execute(code, tools, inputs, timeout))

    def close(self) -> None:
        self._defined = None
        self._adapter.wait(self._run.close)

    async def _execute(
        self,
        code: str,
        tools: Sequence[AgentTool],
        inputs: Mapping[str, Any],
        timeout: float | None,
    ) -> StepResult:
        names = await self._run.offer(tools)
        wanted = [[t.name, names[t.name], list(t.schema.get("properties", ()))] for t in tools]
        if wanted != self._defined:
            given = {"_hermes_tools": [wanted, *self._settings]}
            result = await self._run.execute(_PRELUDE, tools, given)
            if result.status != "success":
                return StepResult(result, error=result.error)
            self._defined = wanted
        result = await self._run.execute(code, tools, inputs, timeout=timeout)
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


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of nested lists, tuples and dicts, with `change` applied to all else."""
    if isinstance(value, dict):
        return dict(with_leaves(pair, change) for pair in value.items())
    if type(value) in (list, tuple):
        return type(value)(with_leaves(item, change) for item in value)
    return change(value)


def _call(call: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> Any:
    """Call a tool. Both frameworks show the model any `Exception`, and end the run for the rest."""
    try:
        return call(arguments)
    except Exception:
        raise
    except BaseException as error:
        raise Fatal(error) from None


def _catching_only_exceptions(code: str) -> str:
    """Return the code with `except:` and `except BaseException:` narrowed to `Exception`.

    They would catch the final answer, and the code would go on to call tools or give another.
    Every line keeps its number.
    """
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code
    edits = []
    for handler in ast.walk(tree):
        if isinstance(handler, ast.ExceptHandler):
            if handler.type is None:
                edits.append((handler.lineno, handler.col_offset, b"except", b"except Exception"))
            for name in ast.walk(handler.type) if handler.type else ():
                if isinstance(name, ast.Name) and name.id == "BaseException":
                    edits.append((name.lineno, name.col_offset, b"BaseException", b"Exception"))
    lines = code.encode().splitlines(keepends=True)  # The parser counts columns in bytes.
    for number, column, old, new in sorted(edits, reverse=True):
        line = lines[number - 1]
        lines[number - 1] = line[:column] + line[column:].replace(old, new, 1)
    return b"".join(lines).decode()
