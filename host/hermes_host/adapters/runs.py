"""The part that all adapters share: a session for an agent's run, with the agent's tools in it.

An `Adapter` holds the host and the options, and makes an `AgentRun` for each run. The run registers
the agent's tools as functions of its session, so that their calls pass the gate.
"""

import asyncio
import re
import threading
import weakref
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any, TypedDict, TypeVar

from hermes_host import BlockingHost, CellResult, Host, HostError, Origin, Session

NAME = "execute_code"
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "Python to run as one cell."}},
    "required": ["code"],
    "additionalProperties": False,
}
CANNOT_PAUSE = "It asks to pause the run, which a cell cannot do. Tell the user to name it in keep."

_MAX_NAMED_SESSIONS = 128
_MAX_SIGNATURES_LENGTH = 12_000

T = TypeVar("T")
AnyHost = Host | BlockingHost | None


class Options(TypedDict, total=False):
    """The keywords that every adapter accepts."""

    read_only: Collection[str] | bool
    """Globs of the agent's tools that only read, or True for all. The rest need a grant."""
    session: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
    """Keywords for `Host.session`, or a function of the framework's context that gives them."""


@dataclass(frozen=True)
class AgentTool:
    """One of the agent's own tools, in a form that does not depend on the framework."""

    name: str
    schema: Mapping[str, Any]
    description: str
    call: Callable[[dict[str, Any]], Any] = field(compare=False)
    """Is called with the arguments in a thread of its own, and may return an awaitable."""
    read_only: bool = False


# Two runs may share a named session, so a call goes to the tools of the run that sent its cell.
_current_tools: ContextVar[Mapping[str, AgentTool]] = ContextVar("hermes_agent_tools")
# For each session, this maps a tool's name to its name in cells and to how it was described.
_registered: weakref.WeakKeyDictionary[Session, dict[str, tuple[str, object]]] = (
    weakref.WeakKeyDictionary()
)
_starting = threading.Lock()


class Adapter:
    """The host and the options of one adapter, which all of its runs share."""

    def __init__(self, framework: str, host: AnyHost, options: Options) -> None:
        """If `host` is None, use a host with the user's config, which all such adapters share."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if not isinstance(host, Host | BlockingHost | None):
            raise HostError("The first argument must be a Host, a BlockingHost or None.")
        self.origin = Origin("python", framework)
        self._host = host
        self._options = options
        self._named: dict[Session, None] = {}
        """The named sessions as an ordered set, with the least recently used first."""

    @property
    def host(self) -> Host:
        with _starting:
            host = self._host or _default_host()
        return host.async_host if isinstance(host, BlockingHost) else host

    def new_run(self, context: object = None, **defaults: Any) -> "AgentRun":
        given = self._options.get("session") or {}
        return AgentRun(self, {**defaults, **(given(context) if callable(given) else given)})

    def only_reads(self, tool: AgentTool) -> bool:
        return tool.read_only or is_among(tool.name, self._options.get("read_only", False))

    async def on_host(self, work: Awaitable[T]) -> T:
        """Await `work` on the host's event loop."""
        return await on_loop(self.host.loop, work)

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` on the host's event loop, and block until it is done."""
        loop = self.host.loop
        with suppress(RuntimeError):  # This thread has no loop.
            if asyncio.get_running_loop() is loop:
                raise HostError("This call blocks, so it needs a BlockingHost in place of a Host.")
        future = asyncio.run_coroutine_threadsafe(on_loop(loop, work()), loop)
        try:
            return future.result()
        finally:
            future.cancel()

    async def mark_used(self, named: Session) -> None:
        """Mark a named session as used, and close the least recently used beyond the limit.

        Closing saves a named session, so a host can serve any number of conversations.
        """
        self._named.pop(named, None)
        self._named[named] = None
        for oldest in list(self._named)[:-_MAX_NAMED_SESSIONS]:
            if oldest in self._named and oldest.state != "busy":
                del self._named[oldest]
                await oldest.close()


class AgentRun:
    """One run of an agent. Its methods must run on the host's loop. A named session outlasts it."""

    def __init__(self, adapter: Adapter, options: dict[str, Any]) -> None:
        self._adapter = adapter
        self._options = options
        self._session: Session | None = None

    async def session(self) -> Session:
        host = self._adapter.host
        if self._options.get("name") is not None:
            named = await host.session(**self._options)
            await self._adapter.mark_used(named)
            return named
        if self._session is None:
            self._session = await host.session(**self._options)
            # Not every framework reports a failed run, so the session also closes when this object
            # is collected.
            weakref.finalize(self, _close_soon, host.loop, self._session).atexit = False
        return self._session

    async def offer(self, tools: Sequence[AgentTool]) -> dict[str, str]:
        """Make these the agent's tools in the session, and return the name that each has there."""
        session = await self.session()
        known = _registered.setdefault(session, {})
        for name in known.keys() - {tool.name for tool in tools}:
            session.remove_tool(known.pop(name)[0])
        for tool in tools:
            reads = self._adapter.only_reads(tool)
            facts = tool.schema, tool.description, reads
            if tool.name not in known or known[tool.name][1] != facts:
                taken = {alias for name, (alias, _) in known.items() if name != tool.name}
                known[tool.name] = _register(session, tool, reads, taken), facts
        return {name: alias for name, (alias, _) in known.items()}

    async def offered(self) -> set[str] | None:
        """Return the names of the tools that were last offered, or None if there was no offer."""
        known = _registered.get(await self.session())
        return None if known is None else set(known)

    async def description(self, tools: Sequence[AgentTool]) -> str:
        """Return the description of `execute_code`, with the signatures of the agent's tools.

        The model needs them because it no longer gets those tools' schemas.
        """
        names = await self.offer(tools)
        session = await self.session()
        await session.wait_for_servers()
        text = str(session.tool_definition()["description"])
        max_length = len(text) + _MAX_SIGNATURES_LENGTH
        for name in names.values():
            longer = f"{text}\n\n{await session.describe(name)}"
            if len(longer) <= max_length:
                text = longer
        return text

    async def execute(
        self, code: str, tools: Sequence[AgentTool], inputs: Mapping[str, Any] | None = None
    ) -> CellResult:
        await self.offer(tools)
        session = await self.session()
        token = _current_tools.set({tool.name: tool for tool in tools})
        try:
            return await session.execute(code, inputs=inputs, origin=self._adapter.origin)
        finally:
            _current_tools.reset(token)

    async def close(self) -> None:
        session = self._session
        if session is not None:
            self._session = None
            await session.close()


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


def _register(session: Session, tool: AgentTool, read_only: bool, taken: set[str]) -> str:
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


def _call(name: str, /, **arguments: Any) -> Any:
    tool = _current_tools.get({}).get(name)
    if tool is None:
        raise HostError(f"{name} belongs to an agent's run, and this cell is not part of it.")
    return tool.call(arguments)


def _close_soon(loop: asyncio.AbstractEventLoop, session: Session) -> None:
    with suppress(RuntimeError):  # The host has closed, and its sessions with it.
        loop.call_soon_threadsafe(lambda: loop.create_task(session.close()))


@cache
def _default_host() -> BlockingHost:
    host = BlockingHost.from_env()
    host.start()
    # `atexit` would be too late: it runs after the thread pools that closing needs have shut down.
    threading._register_atexit(host.close)  # type: ignore[attr-defined]
    return host
