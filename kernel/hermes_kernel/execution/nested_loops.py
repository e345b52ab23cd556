"""Lets a cell call `asyncio.run` and the like, although the kernel's loop is already running."""

import asyncio
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def allow_nested_loops(kernel_loop: asyncio.AbstractEventLoop) -> None:
    """Patch asyncio so that a cell can run a loop of its own, or re-enter the kernel's loop."""

    def is_in_a_cell() -> bool:
        return asyncio._get_running_loop() is kernel_loop

    def on_its_own_loop(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def run(*arguments: Any, **options: Any) -> Any:
            if not is_in_a_cell() or (arguments and arguments[0] is kernel_loop):
                return stock(*arguments, **options)
            with _outside_the_task(kernel_loop):
                # The kernel's loop is blocked during this call, so another loop can take its place.
                asyncio._set_running_loop(None)
                try:
                    return stock(*arguments, **options)
                finally:
                    asyncio.set_event_loop(kernel_loop)
                    asyncio._set_running_loop(kernel_loop)

        return run

    base: Any = asyncio.BaseEventLoop
    for owner, name in [
        *((asyncio, "run"), (asyncio.Runner, "run"), (asyncio.Runner, "close")),
        *((base, "run_forever"), (base, "run_until_complete")),
    ]:
        setattr(owner, name, on_its_own_loop(getattr(owner, name)))
    on_another_loop = base.run_until_complete

    def run_until_complete(self: Any, future: Any) -> Any:
        # What a cell gathers belongs to the kernel's loop, whichever loop is then asked to run it.
        owner = future.get_loop() if asyncio.isfuture(future) else self
        if owner is kernel_loop and is_in_a_cell():
            return _run_inside(kernel_loop, asyncio.ensure_future(future))
        return on_another_loop(self, future)

    base.run_until_complete = functools.wraps(on_another_loop)(run_until_complete)
    # Scripts close the loop that they have used, and the kernel's loop must survive that.
    vars(kernel_loop)["close"] = lambda: None


def _run_inside(loop: Any, future: asyncio.Future[Any]) -> Any:
    """Run the kernel's loop from inside one of its own callbacks, until `future` is done."""
    # The outer turn of the loop has counted its callbacks and will pop that many. The nested turns
    # use them up, so empty ones are queued in their place at the end.
    counted = len(loop._ready)
    future.add_done_callback(lambda _: None)  # The callback wakes the loop when the future ends.
    try:
        with _outside_the_task(loop):
            while not future.done():
                loop._run_once()
        return future.result()
    finally:
        future.cancel()
        for _ in range(counted):
            loop.call_soon(lambda: None)


@contextmanager
def _outside_the_task(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    if (task := asyncio.current_task()) is not None:
        asyncio._leave_task(loop, task)
    try:
        yield
    finally:
        if task is not None:
            asyncio._enter_task(loop, task)
