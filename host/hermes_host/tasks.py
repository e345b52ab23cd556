"""Helpers for asyncio: background tasks, races between waits, and calls of callbacks."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

is_large_request = ContextVar("hermes_is_large_request", default=False)
"""Whether the request that this task serves is too large to be worked on in the loop."""
_one_thread = ThreadPoolExecutor(1, "large-work")


class Tasks:
    """A set of background tasks. It keeps each until it ends, which the loop does not do."""

    def __init__(self) -> None:
        self._open: set[asyncio.Future[Any]] = set()

    def __len__(self) -> int:
        return len(self._open)

    def start(self, work: Awaitable[T]) -> asyncio.Future[T]:
        task = asyncio.ensure_future(work)
        self._open.add(task)
        task.add_done_callback(self._open.discard)
        return task

    async def wait(self) -> None:
        """Wait until no task is left. Cancelling this wait does not cancel the tasks."""
        while self._open:
            await asyncio.wait(self._open)

    async def cancel(self) -> None:
        """Cancel the tasks and wait for them. asyncio logs any other error that they end with."""
        for task in self._open:
            task.cancel()
        if self._open:
            await asyncio.wait(self._open)


async def first_of(*futures: asyncio.Future[Any], timeout: float | None = None) -> bool:
    """Wait for any of the futures, and return whether one ended in time. Nothing is cancelled."""
    done, _ = await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    return bool(done)


async def unless(stop: asyncio.Future[Any], work: Awaitable[T]) -> T | None:
    """Return the result of `work`. If `stop` ends first, cancel the work and return None."""
    task = asyncio.ensure_future(work)
    try:
        await first_of(task, stop)
    finally:
        if task.cancel():
            await asyncio.wait([task])
    return None if task.cancelled() else task.result()


async def outlasting(task: asyncio.Future[T]) -> T:
    """Wait for a task that goes on if the wait is cancelled. Its error is then of no interest."""
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return await asyncio.shield(task)


async def on_loop(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> T:
    """Await `work` on the given loop, which may belong to another thread."""

    async def wait() -> T:
        return await work

    if loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(wait(), loop))


async def run_cpu_bound(work: Callable[..., T], *arguments: Any) -> T:
    """Run a function that keeps a processor busy in a thread, so that the loop stays responsive.

    Such functions take turns in one thread, since two at once would leave the loop little time.
    """
    return await asyncio.get_running_loop().run_in_executor(_one_thread, work, *arguments)


async def invoke(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a plain or async function of the embedding program, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **keywords)
    # Each call gets its own thread. In a pool, a call could wait in the queue after the gate has
    # allowed it, and the gate's decision could be out of date by the time it ran.
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function(*args, **keywords))
        except StopIteration as error:  # A future cannot carry a StopIteration.
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    run = contextvars.copy_context().run
    threading.Thread(target=run, args=[work], name="hermes-callback", daemon=True).start()
    value = await asyncio.wrap_future(outcome)
    return await value if inspect.isawaitable(value) else value
