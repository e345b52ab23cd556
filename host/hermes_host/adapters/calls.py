"""The calls that one cell makes to an agent's own tools, once the gate has allowed them."""

import asyncio
import inspect
import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio.to_thread

from hermes_host import HostError

_RUN_HAS_FAILED = "The agent's run has failed, and its application gets the reason."


@dataclass(frozen=True)
class AgentTool:
    """One of the agent's own tools, in a form that does not depend on the framework."""

    name: str
    schema: Mapping[str, Any]
    description: str
    call: Callable[[dict[str, Any]], Any] = field(compare=False)
    """Is called with the arguments in a thread of its own, and may return an awaitable.

    It may give a `Returned`. The cell reads the text of any exception but `Fatal`.
    """
    read_only: bool = False
    """Whether the framework marks it as a tool that only reads."""
    runs_alone: bool = False
    """Whether its calls must not overlap with any other call to the agent's tools."""


@dataclass(frozen=True)
class Returned:
    """A tool's value for the cell, with the parts of its result that are meant for others."""

    value: Any
    for_model: Sequence[Any] = ()
    """Images and other content, in the framework's own types."""
    for_application: Any = None
    """What the framework keeps from the model, such as an artifact."""


@dataclass(frozen=True)
class Attachment:
    """What one call from a cell returned for the application alone."""

    tool: str
    arguments: dict[str, Any]
    value: Any


class Fatal(Exception):
    """Carries an exception that ends the agent's run, and whose text the model must not read."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(_RUN_HAS_FAILED)
        self.error = error


class CellCalls:
    """Runs one cell's calls within the framework's limit, and collects what they leave behind."""

    def __init__(self, tools: Sequence[AgentTool], max_concurrency: int | None) -> None:
        self.for_model: list[Any] = []
        self.attachments: list[Attachment] = []
        self._fatal: BaseException | None = None
        self.stop_cell: Callable[[], None]
        self._tools = {tool.name: tool for tool in tools}
        self._limit = max_concurrency or math.inf
        self._running: list[AgentTool] = []
        self._queue = asyncio.Lock()
        self._call_ended = asyncio.Event()

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        tool = self._tools[name]
        async with self._turn(tool):
            if self._fatal is not None:
                raise HostError(_RUN_HAS_FAILED)
            try:
                # A shared limiter could be used up by tools that wait for their sub-agents' tools.
                own = anyio.CapacityLimiter(1)
                value = await anyio.to_thread.run_sync(tool.call, arguments, limiter=own)
                value = await value if inspect.isawaitable(value) else value
            except Fatal as fatal:
                if self._fatal is None:
                    self._fatal = fatal.error
                    self.stop_cell()
                raise HostError(_RUN_HAS_FAILED) from None
        if not isinstance(value, Returned):
            return value
        self.for_model += value.for_model
        if value.for_application is not None:
            self.attachments.append(Attachment(name, arguments, value.for_application))
        return value.value

    def raise_fatal(self) -> None:
        """Raise what a call raised as `Fatal`, if any did."""
        if isinstance(self._fatal, Exception):
            raise self._fatal
        if self._fatal is not None:
            # SystemExit would stop the host's loop, so `Adapter` unwraps it on the caller's.
            raise Fatal(self._fatal)

    @asynccontextmanager
    async def _turn(self, tool: AgentTool) -> AsyncIterator[None]:
        async with self._queue:  # Calls begin in the order of their arrival.
            while not self._has_room_for(tool):
                self._call_ended.clear()
                await self._call_ended.wait()
            self._running.append(tool)
        try:
            yield
        finally:
            self._running.remove(tool)
            self._call_ended.set()

    def _has_room_for(self, tool: AgentTool) -> bool:
        if not self._running:
            return True
        is_shared = not (tool.runs_alone or self._running[0].runs_alone)
        return is_shared and len(self._running) < self._limit
