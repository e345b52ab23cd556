"""One-shot runs: code, commands and scripts, each in a fresh kernel.

A run is planned as a list of steps. Each step gets a temporary session of its own, except that the
cells of a notebook share one.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict, Unpack

from hermes_host.cells.context import HostContext
from hermes_host.cells.events import End, Event
from hermes_host.cells.request import CellRequest, Origin
from hermes_host.cells.result import CellResult
from hermes_host.errors import SessionError
from hermes_host.launchers.base import KernelOptions
from hermes_host.policy.budget import Spending
from hermes_host.sessions.pool import Pool
from hermes_host.sessions.session import Session
from hermes_host.storage.notebooks import CodeCell, read_notebook
from hermes_host.storage.scripts import metadata_of
from hermes_host.tools.approvals.requests import Approver
from hermes_kernel.text import clip

MAX_STEPS = 32

Listener = Callable[[Event, int], Awaitable[None]]
"""Receives each event with the number of its step, from 0. A slow listener slows the step."""
_Ended = tuple[CellResult, float]
"""A step's result, and the seconds of the run's timeout that are left after it."""


class RunOptions(TypedDict, total=False):
    """The keywords that `run_python`, `run_command` and `run_script` share."""

    label: str | None
    dir: str | None
    interpreter: str | None
    timeout: float | None
    """The limit in seconds for the whole run."""
    approve: Approver | None
    origin: Origin | None
    on_event: Listener | None


@dataclass(frozen=True)
class _Step:
    request: CellRequest
    kernel: KernelOptions
    cell: CodeCell | None = None
    """The notebook cell that the step comes from, if any."""

    def with_request(self, **fields: Any) -> "_Step":
        return replace(self, request=replace(self.request, **fields))

    def has_failed(self, result: CellResult) -> bool:
        if self.cell is None:
            return result.status != "success"
        return not self.cell.is_expected(result.status, result.error_kind)


class Runs:
    """Plans and executes one-shot runs within one context."""

    def __init__(self, context: HostContext, pool: Pool) -> None:
        self._context = context
        self._pool = pool

    async def run(
        self,
        kind: str,
        text: str | None,
        steps: Sequence[Mapping[str, Any]] | None,
        parallel: bool,
        **options: Unpack[RunOptions],
    ) -> CellResult:
        """Run `text` or `steps`. `kind` is `code` or `command`, and says what `text` is."""
        _check_options(options)
        if (text is None) == (steps is None):
            raise SessionError(f"Give either {kind} or steps.")
        if steps is None:
            step = _plan({kind: text}, options, Spending(), "")
            return (await self._run_step(step, 0, options))[0]
        if not isinstance(steps, list | tuple) or not 0 < len(steps) <= MAX_STEPS:
            raise SessionError(f"steps must be a list of 1 to {MAX_STEPS} steps.")
        spending = Spending()
        plans = [_plan(step, options, spending, f"steps[{n}]: ") for n, step in enumerate(steps)]
        plans = [plan.with_request(share=len(plans)) for plan in plans]
        started = time.monotonic()
        if parallel:
            ended = await _run_in_parallel(
                [self._run_step(p, n, options) for n, p in enumerate(plans)]
            )
            results = [result for result, _ in ended]
        else:
            results = await self._run_in_order(plans, options, self._run_step)
        whole = _combined(plans, results, time.monotonic() - started, "Step")
        return replace(whole, steps=tuple(results), label=options.get("label"))

    async def run_script(
        self,
        name: str | os.PathLike[str],
        args: Sequence[str | os.PathLike[str]],
        export: str | None,
        *,
        by_user: bool,
        **options: Unpack[RunOptions],
    ) -> CellResult:
        """Run a script or a notebook.

        Without `by_user`, a path must lie in the sandbox, and a notebook's cells share one budget.
        """
        _check_options(options)
        # A `Path` drops a leading "./", and could then be mistaken for a saved script's name.
        name = os.path.join(".", name) if isinstance(name, os.PathLike) else name
        if not isinstance(name, str) or not name or "\0" in name:
            raise SessionError("name must be the name or the path of a script.")
        if isinstance(args, str) or not all(isinstance(word, str | os.PathLike) for word in args):
            raise SessionError("args must be a list of strings.")
        finder = await self._context.scripts(KernelOptions(dir=options.get("dir")))
        path, source = await asyncio.to_thread(finder.find, name, any_path=by_user)
        options["label"] = options.get("label") or path.name
        if path.suffix == ".ipynb":
            if args or export:
                raise SessionError("A notebook takes no args and no export.")
            notebook = await asyncio.to_thread(read_notebook, source, path.name)
            cells = notebook.cells or [CodeCell(1, "", False)]
            return await self._run_notebook(cells, by_user, options)
        step = _plan({"code": source}, options, Spending(), f"{path}: ")
        phases = self._context.settings().phases
        program = {
            "name": path.stem,
            "path": str(path),
            "source": source,
            "args": [os.fspath(word) for word in args],
            "export": export,
            "phases": phases.model_dump(),
        }
        # A `prefix` phase may define or change any name that a script uses.
        step = step.with_request(program=program, is_checked=not phases.prefix)
        return (await self._run_step(step, 0, options))[0]

    async def _run_notebook(
        self, cells: list[CodeCell], own_budgets: bool, options: RunOptions
    ) -> CellResult:
        shared = Spending()
        started = time.monotonic()
        plans = []
        for cell in cells:
            plan = _plan({"code": cell.source}, options, Spending() if own_budgets else shared, "")
            plans.append(replace(plan, cell=cell))
        metadata = next(filter(None, (plan.kernel.metadata for plan in plans)), None)
        kernel = replace(plans[0].kernel, metadata=metadata)
        async with self._pool.for_run(kernel, self._context) as session:
            results = await self._run_in_order(plans, options, partial(_run_in_session, session))
        whole, last = _combined(plans, results, time.monotonic() - started, "Cell"), results[-1]
        output = "".join(result.output for result in results)
        return replace(
            whole,
            output=clip(output, last.max_reply_bytes // 2, "; the history has each cell's"),
            result=last.result,
            error=whole.error and f"{whole.error}\n{last.error}",
            hint=last.hint if last.status == whole.status else None,
            warning="\n".join(filter(None, (result.warning for result in results))) or None,
            calls=tuple(call for result in results for call in result.calls),
            logs=tuple(record for result in results for record in result.logs),
            logs_total=sum(result.logs_total for result in results),
            artifacts=tuple(stored for result in results for stored in result.artifacts),
            emits_as_json=tuple(text for result in results for text in result.emits_as_json),
        )

    async def _run_in_order(
        self,
        plans: list[_Step],
        options: RunOptions,
        run: Callable[[_Step, int, RunOptions], Awaitable[_Ended]],
    ) -> list[CellResult]:
        """Run the steps until one fails. They share one timeout."""
        limit = self._context.settings().timeout
        left = min(options.get("timeout") or limit, limit)
        results = []
        for number, plan in enumerate(plans):
            result, left = await run(
                plan.with_request(timeout=max(round(left, 3), 0.001)), number, options
            )
            results.append(result)
            if plan.has_failed(result):
                break
        return results

    async def _run_step(self, step: _Step, number: int, options: RunOptions) -> _Ended:
        async with self._pool.for_run(step.kernel, self._context) as session:
            return await _run_in_session(session, step, number, options)


async def _run_in_session(
    session: Session, step: _Step, number: int, options: RunOptions
) -> _Ended:
    async with session.accept(step.request) as handle:
        if (listener := options.get("on_event")) is not None:
            async with aclosing(handle.events()) as events:
                while not isinstance(event := await anext(events), End):
                    await listener(event, number)
        result = await handle.result()
    assert handle.cell is not None
    return result, handle.cell.timeout - result.duration_seconds


async def _run_in_parallel(work: list[Awaitable[_Ended]]) -> list[_Ended]:
    tasks = list(map(asyncio.ensure_future, work))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _check_options(options: RunOptions) -> None:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def _plan(step: Any, options: RunOptions, spending: Spending, place: str) -> _Step:
    """Validate one step and plan it. `place` begins each error message, to say which step it is."""
    keys = ("code", "command", "interpreter", "dir", "label")
    if not isinstance(step, Mapping) or step.keys() - keys:
        raise SessionError(f"{place}a step may have only {', '.join(keys)}.")
    given: dict[str, Any] = {key: options.get(key) for key in keys}
    given |= {key: value for key, value in step.items() if value is not None}
    for key, value in given.items():
        if not isinstance(value, str | None) or (
            key in ("dir", "interpreter") and "\0" in (value or "")
        ):
            raise SessionError(
                f"{place}{key} must be a string{'' if key == 'code' else ' with no NUL'}."
            )
    code, command, interpreter = given["code"], given["command"], given["interpreter"]
    if (code is None) == (command is None):
        raise SessionError(f"{place}a step needs either code or command.")
    try:
        request = CellRequest(
            code if command is None else command,
            options.get("timeout"),
            label=given["label"],
            approve=options.get("approve"),
            origin=options.get("origin"),
            program=None if command is None else {"command": command, "interpreter": interpreter},
            spending=spending,
            is_checked=command is None,
        )
        request.validate()
    except SessionError as error:
        raise SessionError(f"{place}{error}") from None
    kernel = KernelOptions(dir=given["dir"], workspace_env=True)
    if command is None:
        kernel = replace(kernel, python=interpreter, metadata=metadata_of(code))
    return _Step(request, kernel)


def _combined(
    plans: list[_Step], results: list[CellResult], seconds: float, noun: str
) -> CellResult:
    """Return the result of the whole run, whose status is that of the first step that failed."""
    failed = ((n, r) for n, r in enumerate(results, 1) if plans[n - 1].has_failed(r))
    passed = replace(results[-1], status="success", exit_code=0, error_kind=None)
    number, decisive = next(failed, (0, passed))
    planned = len(plans)
    unrun = f" The {planned - len(results)} after it did not run." if len(results) < planned else ""
    return CellResult(
        decisive.status,
        "",
        decisive.exit_code,
        sum(result.tool_calls_made for result in results),
        round(seconds, 3),
        decisive.kernel,
        error=f"{noun} {number} of {planned} failed.{unrun}" if number else None,
        error_kind=decisive.error_kind,
        images=tuple(image for result in results for image in result.images),
        max_reply_bytes=decisive.max_reply_bytes,
    )
