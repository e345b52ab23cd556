"""The part that all adapters share: a session for an agent's run, with the agent's tools in it.

An `Adapter` holds the host and the options, and makes an `AgentRun` for each run. The run registers
the agent's tools as functions of its session, so that their calls pass the gate.
"""

import asyncio
import logging
import re
import secrets
import threading
import weakref
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any, TypedDict, TypeVar

from hermes_host import (
    BlockingHost,
    CellResult,
    Host,
    HostError,
    Image,
    Origin,
    Session,
    SessionError,
)
from hermes_host.adapters.calls import AgentTool as AgentTool
from hermes_host.adapters.calls import Attachment, CellCalls, Fatal
from hermes_host.adapters.leases import Lease

NAME = "execute_code"
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "Python to run as one cell."}},
    "required": ["code"],
    "additionalProperties": False,
}
CANNOT_PAUSE = "It asks to pause the run, which a cell cannot do. Tell the user to name it in keep."

_MAX_PARTS_FOR_MODEL = 20
_MAX_SIGNATURES_LENGTH = 12_000

T = TypeVar("T")
AnyHost = Host | BlockingHost | None

logger = logging.getLogger("hermes_host.adapters")


class Options(TypedDict, total=False):
    """The keywords that every adapter accepts."""

    read_only: Collection[str] | bool
    """Globs of the agent's tools that only read, or True for all. The rest need a grant."""
    session: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
    """Keywords for `Host.session`, or a function of the framework's context that gives them."""


@dataclass(frozen=True)
class Reply:
    """The answer to one call of `execute_code`, for the adapter to put in its framework's types."""

    text: str
    is_error: bool
    images: Sequence[Image] = ()
    """The images that the cell displayed."""
    for_model: Sequence[Any] = ()
    """What the cell's calls returned as `Returned.for_model`."""
    attachments: Sequence[Attachment] = ()


@dataclass
class _Cell:
    """A running cell, as its calls see it.

    The kernel's tasks and timers keep a copy of the context long after the cell, so this is emptied
    when the cell ends.
    """

    calls: CellCalls | None
    waiting: Collection[object]
    """The addresses of this cell's session, and of those whose cells wait for this one."""


_current_cell: ContextVar[_Cell | None] = ContextVar("hermes_agent_cell", default=None)
# For each session, this maps a tool's name to its name in cells and to how it was described.
_registered: weakref.WeakKeyDictionary[Session, dict[str, tuple[str, object]]] = (
    weakref.WeakKeyDictionary()
)
_starting = threading.Lock()


class Adapter:
    """The host and the options of one adapter, which all of its runs share."""

    def __init__(
        self, framework: str, host: AnyHost, options: Options, keep: Collection[str] = ()
    ) -> None:
        """If `host` is None, use a host with the user's config, which all such adapters share."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if not isinstance(host, Host | BlockingHost | None):
            raise HostError("The first argument must be a Host, a BlockingHost or None.")
        self.origin = Origin("python", framework)
        self._host = host
        self._options = options
        self._keep = keep
        self.direct_tools: dict[str, str] = {}
        """The tools that have stayed outside the cells so far, each with the reason."""

    @property
    def host(self) -> Host:
        with _starting:
            host = self._host or _default_host()
        return host.async_host if isinstance(host, BlockingHost) else host

    def new_run(
        self, context: object = None, *, key: str | None = None, has_run_cells: bool = False
    ) -> "AgentRun":
        """Begin a run, or take up the paused run that had this `key`.

        Only a run with a key can pause. If `has_run_cells` and the variables are gone, the next
        cell's reply says so.
        """
        given = self._options.get("session") or {}
        options = given(context) if callable(given) else given
        lease = Lease(lambda: self.host, options, key)
        lease.may_have_session = has_run_cells
        return AgentRun(self, lease, has_run_cells)

    def stays_direct(self, name: str, reason: str | None = None) -> bool:
        """Return whether a tool stays outside the cells, as it does with a reason or in `keep`.

        The reason can follow "because". It is logged once, and kept in `direct_tools`.
        """
        reason = "it is named in keep" if is_among(name, self._keep) else reason
        if reason is not None and self.direct_tools.get(name) != reason:
            self.direct_tools[name] = reason
            logger.info("%s stays a direct tool, outside the gate, because %s.", name, reason)
        return reason is not None

    def only_reads(self, tool: AgentTool) -> bool:
        return tool.read_only or is_among(tool.name, self._options.get("read_only", False))

    async def on_host(self, work: Awaitable[T]) -> T:
        """Await `work` on the host's event loop."""
        try:
            return await on_loop(self.host.loop, work)
        except Fatal as fatal:
            raise fatal.error from None

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` on the host's event loop, and block until it is done."""
        loop = self.host.loop
        with suppress(RuntimeError):  # This thread has no loop.
            if asyncio.get_running_loop() is loop:
                raise HostError("This call blocks, so it needs a BlockingHost in place of a Host.")
        future = asyncio.run_coroutine_threadsafe(on_loop(loop, work()), loop)
        try:
            return future.result()
        except Fatal as fatal:
            raise fatal.error from None
        finally:
            future.cancel()


class AgentRun:
    """One run of an agent. Its async methods must run on the host's loop."""

    def __init__(self, adapter: Adapter, lease: Lease, expects_variables: bool) -> None:
        self._adapter, self._lease = adapter, lease
        self._expects_variables = expects_variables
        # Not every framework reports a failed run, so a run also ends when it is collected.
        weakref.finalize(self, lease.end_soon).atexit = False

    @property
    def is_paused(self) -> bool:
        """While this is set, the variables outlast the run, for a later run with the same key."""
        return self._lease.is_paused

    @is_paused.setter
    def is_paused(self, value: bool) -> None:
        self._lease.is_paused = value

    async def session(self) -> Session:
        async with self._session() as session:
            return session

    async def offer(self, tools: Sequence[AgentTool]) -> dict[str, str]:
        """Return the name that each of these tools has in a cell."""
        async with self._session() as session:
            return self._register(session, tools)

    async def description(self, tools: Sequence[AgentTool], direct: Collection[str] = ()) -> str:
        """Return the description of `execute_code`, with the signatures of the agent's tools.

        The model needs them because it no longer gets those tools' schemas. `direct` names the
        tools that it still gets.
        """
        async with self._session() as session:
            names = self._register(session, tools)
            await session.wait_for_servers()
            text = str(session.tool_definition()["description"])
            if direct:
                text += f"\n\nCall these tools directly, not from code: {', '.join(direct)}."
            max_length = len(text) + _MAX_SIGNATURES_LENGTH
            for name in names.values():
                longer = f"{text}\n\n{await session.describe(name)}"
                if len(longer) <= max_length:
                    text = longer
            return text

    async def execute(
        self,
        code: str,
        tools: Sequence[AgentTool],
        inputs: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> CellResult:
        """Run a cell. Raises SessionError, or the exception that a tool raised as `Fatal`."""
        calls = CellCalls(tools, None)
        result = await self._execute(code, tools, calls, inputs=inputs, timeout=timeout)
        calls.raise_fatal()
        return result

    async def reply(
        self, code: str, tools: Sequence[AgentTool], *, max_concurrency: int | None = None
    ) -> Reply:
        """Answer a call of `execute_code`. Raises the exception that a tool raised as `Fatal`."""
        calls = CellCalls(tools, max_concurrency)
        try:
            result = await self._execute(code, tools, calls)
        except SessionError as error:
            return Reply(str(error), is_error=True)
        calls.raise_fatal()
        text, parts = result.to_text(), calls.for_model[:_MAX_PARTS_FOR_MODEL]
        for name in self._adapter.direct_tools:
            if repr(name) in (result.error or ""):
                text += f"\n{name} cannot be called from code. Call it directly, as a tool."
        if len(parts) < (total := len(calls.for_model)):
            text += f"\nOnly {len(parts)} of the {total} images and files from tools are shown."
        return Reply(text, result.status != "success", result.images, parts, calls.attachments)

    async def close(self) -> None:
        """End the run. Its variables are dropped, unless it is paused or `session` gave a name."""
        await self._lease.end()

    def _session(self) -> AbstractAsyncContextManager[Session]:
        caller = _current_cell.get()
        if caller is not None and self._lease.address in caller.waiting:
            self._lease.drop_name()  # Its cells would queue behind the cell that waits for them.
        return self._lease.session()

    async def _execute(
        self, code: str, tools: Sequence[AgentTool], calls: CellCalls, **options: Any
    ) -> CellResult:
        caller = _current_cell.get()
        async with self._session() as session:
            waiting = [self._lease.address, *(caller.waiting if caller else ())]
            cell = _Cell(calls, list(filter(None, waiting)))
            self._register(session, tools)
            was_reset = self._expects_variables and session.state == "empty"
            token = _current_cell.set(cell)
            try:
                handle = session.submit(code, origin=self._adapter.origin, **options)
                calls.stop_cell, self._expects_variables = handle.stop, False
                async with handle:
                    result = await handle.result()
            finally:
                _current_cell.reset(token)
                cell.calls, cell.waiting = None, ()
        if was_reset:
            return replace(result, kernel=replace(result.kernel, state_reset=True))
        return result

    def _register(self, session: Session, tools: Sequence[AgentTool]) -> dict[str, str]:
        """Make these the agent's tools in the session, and return the name that each has there."""
        known = _registered.setdefault(session, {})
        for name in known.keys() - {tool.name for tool in tools}:
            session.remove_tool(known.pop(name)[0])
        for tool in tools:
            reads = self._adapter.only_reads(tool)
            facts = tool.schema, tool.description, reads
            if tool.name not in known or known[tool.name][1] != facts:
                taken = {alias for name, (alias, _) in known.items() if name != tool.name}
                known[tool.name] = _add_tool(session, tool, reads, taken), facts
        return {name: alias for name, (alias, _) in known.items()}


def new_key() -> str:
    """Return a key for `Adapter.new_run`. Whoever knows it can take up the run's variables."""
    return secrets.token_hex(16)


def is_among(name: str, globs: Collection[str] | bool) -> bool:
    """Return whether a glob matches the name. True matches every name, and False none."""
    if isinstance(globs, bool):
        return globs
    return any(fnmatchcase(name, glob) for glob in ([globs] if isinstance(globs, str) else globs))


async def on_loop(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> T:
    """Await `work` on `loop`, which may belong to another thread."""
    if loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_loop(loop, work), loop))


def _add_tool(session: Session, tool: AgentTool, read_only: bool, taken: set[str]) -> str:
    """Add a tool and return its name, which gets a prefix if it is taken or not allowed."""
    add = partial(session.add_tool, read_only=read_only, description=tool.description)
    name = re.sub(r"\W", "_", tool.name, flags=re.ASCII)
    with suppress(HostError):
        if name not in taken:
            add(name, tool.schema, partial(_call, tool.name))
            return name
    name = f"tool_{name}"
    while name in taken:
        name = f"tool_{name}"
    add(name, tool.schema, partial(_call, tool.name))
    return name


async def _call(name: str, /, **arguments: Any) -> Any:
    cell = _current_cell.get()
    if cell is None or cell.calls is None:
        raise HostError(f"{name} belongs to an agent's run, and this cell is not part of it.")
    return await cell.calls.call(name, arguments)


@cache
def _default_host() -> BlockingHost:
    host = BlockingHost.from_env()
    host.start()
    # `atexit` would be too late: it runs after the thread pools that closing needs have shut down.
    threading._register_atexit(host.close)  # type: ignore[attr-defined]
    return host
