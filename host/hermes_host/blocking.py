"""The host and its sessions for code that is not async.

Each class wraps its async counterpart, which runs on an event loop in a background thread. Most
methods are made from the async ones, so that they have the same signatures and docstrings.
"""

import asyncio
import concurrent.futures
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress
from functools import wraps
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from anyio.from_thread import start_blocking_portal

from hermes_host.cells.events import Event
from hermes_host.config.source import ConfigLike, find_config
from hermes_host.errors import HostError
from hermes_host.host import Host
from hermes_host.sessions.handle import CellHandle
from hermes_host.sessions.session import Session
from hermes_host.tools.methods import ToolMethods

_SIGNAL_SECONDS = 0.25

P = ParamSpec("P")
T = TypeVar("T")


class _Background:
    """An event loop in its own thread, to which other threads hand their work."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: int | None = None
        self._stack = ExitStack()

    @property
    def is_running(self) -> bool:
        return self._loop is not None

    def start(self) -> None:
        portal = self._stack.enter_context(start_blocking_portal(name="hermes-host"))
        # The portal keeps the stack alive for as long as the loop's thread lives. If the stack were
        # garbage collected at exit, it would wait for that thread for ever.
        vars(portal)["held"] = self._stack
        self._loop, self._thread = portal.call(
            lambda: (asyncio.get_running_loop(), threading.get_ident())
        )

    def wait(self, start: Callable[[], Awaitable[T]]) -> T:
        """Await `start()` on the loop, and block until it ends. Ctrl-C cancels the work."""
        if self._loop is None:
            raise HostError("The host is not running. Use it inside `with BlockingHost(...)`.")
        if threading.get_ident() == self._thread:
            raise HostError("A blocking call from the host's own loop would never return.")

        async def work() -> T:
            return await start()

        loop = self._loop
        tasks: list[asyncio.Task[T]] = []
        # A concurrent future would not do here: Ctrl-C can leave its lock held, and the loop would
        # then wait for that lock for ever.
        ended: SimpleQueue[asyncio.Task[T]] = SimpleQueue()

        def begin() -> None:
            tasks.append(loop.create_task(work()))
            tasks[0].add_done_callback(ended.put)

        task = None
        try:
            loop.call_soon_threadsafe(begin)
            # Python misses a signal that arrives just as it goes to sleep, so wake up regularly.
            while task is None:
                with suppress(Empty):
                    task = ended.get(timeout=_SIGNAL_SECONDS)
                if task is None and loop.is_closed():
                    raise HostError("The host has closed.")
        finally:
            if task is None and not loop.is_closed():  # After Ctrl-C, this stops the cell.
                loop.call_soon_threadsafe(lambda: [each.cancel() for each in tasks])
        if task.cancelled():
            raise concurrent.futures.CancelledError
        return task.result()

    def call(self, function: Callable[[], T]) -> T:
        """Run a plain function, on the loop if there is one."""

        async def work() -> T:
            return function()

        return self.wait(work) if self.is_running else function()

    def stop(self) -> None:
        self._loop = None
        self._stack.close()


def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]:
    """Make a blocking method from an async one, keeping its signature and docstring."""

    @wraps(method)
    def wrapper(self: Any, /, *args: P.args, **options: P.kwargs) -> T:
        bound: Callable[P, Awaitable[T]] = getattr(self._async, method.__name__)
        background: _Background = self._background
        return background.wait(lambda: bound(*args, **options))

    return wrapper


def _on_the_loop(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Wrap a plain method so that it runs on the host's loop, keeping its signature."""

    @wraps(method)
    def wrapper(self: Any, /, *args: P.args, **options: P.kwargs) -> T:
        background: _Background = self._background
        return background.call(lambda: method(self._async, *args, **options))

    return wrapper


class BlockingCellHandle:
    """A submitted cell, like `CellHandle` but with methods that block."""

    def __init__(self, handle: CellHandle, background: _Background) -> None:
        self.id = handle.id
        self._async = handle
        self._background = background

    @property
    def state(self) -> str:
        """The cell's state: `queued`, `preparing`, `running`, `stopping` or `ended`."""
        return self._async.state

    result = _blocking(CellHandle.result)
    wait = _blocking(CellHandle.wait)

    def stop(self) -> None:
        """Stop the cell, whose status becomes `interrupted`. A queued cell never runs."""
        self._background.call(self._async.stop)


class _BlockingToolMethods:
    _background: _Background

    search_tools = _blocking(ToolMethods.search_tools)
    describe = _blocking(ToolMethods.describe)
    wait_for_servers = _blocking(ToolMethods.wait_for_servers)
    add_tool = _on_the_loop(ToolMethods.add_tool)
    remove_tool = _on_the_loop(ToolMethods.remove_tool)
    tool_definition = _on_the_loop(ToolMethods.tool_definition)
    instructions = _on_the_loop(ToolMethods.instructions)
    warnings = _on_the_loop(ToolMethods.warnings)

    def tool(self: Any, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Register a function as a tool. This is a decorator, with the options of `Host.tool`."""

        def register(function: Callable[..., Any]) -> Any:
            return self._background.call(lambda: self._async.tool(function, **options))

        return register if function is None else register(function)


class BlockingSession(_BlockingToolMethods):
    """A session, like `Session` but with methods that block. `BlockingHost.session` makes one."""

    def __init__(self, session: Session, background: _Background) -> None:
        self.name, self.id, self.identity = session.name, session.id, session.identity
        self._async = session
        self._background = background

    @property
    def state(self) -> str:
        """`busy` or `idle`, or, when the session has no kernel, `saved` or `empty`."""
        return self._async.state

    @property
    def workspace(self) -> Path:
        """The folder that the session's cells run in."""
        return self._background.call(lambda: self._async.workspace)

    execute = _blocking(Session.execute)
    get = _blocking(Session.get)
    interrupt = _blocking(Session.interrupt)
    snapshot = _blocking(Session.snapshot)
    restore = _blocking(Session.restore)

    def submit(self, code: str, **options: Any) -> BlockingCellHandle:
        """Queue a cell and return its handle at once. The options are those of `execute`."""
        handle = self._background.call(lambda: self._async.submit(code, **options))
        return BlockingCellHandle(handle, self._background)

    def stream(self, code: str, **options: Any) -> Iterator[Event]:
        """Run a cell like `execute`, and yield its events. The last is an `End` with the result."""

        async def start() -> tuple[CellHandle, AsyncGenerator[Event, None]]:
            cell = self._async.submit(code, **options)
            return cell, cell.events()

        cell, events = self._background.wait(start)
        try:
            while (event := self._background.wait(lambda: anext(events, None))) is not None:
                yield event
        finally:
            # Stop the cell here too, because a Ctrl-C between two events has no wait to cancel.
            if self._background.is_running:
                self._background.wait(cell.__aexit__)

    def fork(self, name: str | None = None) -> "BlockingSession":
        """Return a new session that starts with a copy of this session's variables."""
        forked = self._background.wait(lambda: self._async.fork(name))
        return BlockingSession(forked, self._background)

    def close(self, *, discard: bool = False) -> None:
        """Stop the cells and the kernel. A named session saves its variables, unless `discard`."""
        if self._background.is_running:
            self._background.wait(lambda: self._async.close(discard=discard))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class BlockingHost(_BlockingToolMethods):
    """A host for code that is not async, like `Host` but with methods that block.

    Use it as `with BlockingHost(config) as host`. It takes the same arguments as `Host`, and is
    safe to use from several threads.
    """

    def __init__(self, config: ConfigLike = None, **options: Any) -> None:
        self.async_host = Host(config, **options)
        self._background = _Background()

    @property
    def _async(self) -> Host:
        return self.async_host

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """Make a host with the config that the environment points to. See `Host.from_env`."""
        return cls(find_config(), **options)

    def start(self) -> None:
        """Start the host and its background thread. `with` calls this for you."""
        if self._background.is_running:
            raise HostError("A host can be started only once.")
        self._background.start()
        try:
            self._background.wait(self.async_host.start)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close every session, and stop every kernel and server and the background thread."""
        try:
            if self._background.is_running:
                self._background.wait(self.async_host.close)
        finally:
            self._background.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def session(self, name: str | None = None, **options: Any) -> BlockingSession:
        """Open a session, or return the one with this name. See `Host.session` for the options."""
        session = self._background.wait(lambda: self.async_host.session(name, **options))
        return BlockingSession(session, self._background)

    def serve_stdio(self, **options: Any) -> None:
        """Serve MCP on stdin and stdout until the client disconnects. See `Host.serve_stdio`."""
        with ExitStack() as stack:
            if not self._background.is_running:
                self._background.start()
                stack.callback(self.close)
            self._background.wait(lambda: self.async_host.serve_stdio(**options))

    asgi_app = _on_the_loop(Host.asgi_app)
    run_python = _blocking(Host.run_python)
    run_command = _blocking(Host.run_command)
    run_script = _blocking(Host.run_script)
    scripts = _blocking(Host.scripts)
    history = _blocking(Host.history)
    artifact = _blocking(Host.artifact)
    start_service = _blocking(Host.start_service)
    stop_service = _blocking(Host.stop_service)
    service_logs = _blocking(Host.service_logs)
    tools = _blocking(Host.tools)
    why = _blocking(Host.why)
    approvals = _blocking(Host.approvals)
    answer = _blocking(Host.answer)
    remembered = _blocking(Host.remembered)
    forget = _blocking(Host.forget)
    erase = _blocking(Host.erase)
    stubs = _blocking(Host.stubs)
    sandbox = _blocking(Host.sandbox)
