"""Makes a cell's ticket follow the work that the cell starts.

A ticket is the token by which the host knows which cell a request belongs to. Tasks inherit it as a
context variable. Threads and pools do not, so their entry points are wrapped. This prevents
accidents only: code in this process can read any ticket that the process holds.
"""

import functools
import multiprocessing.pool
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

current: ContextVar[str | None] = ContextVar("hermes_ticket", default=None)


class _Job:
    """A callable that runs under the ticket of whoever made it. Picklable, for process pools."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.ticket = current.get()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        token = current.set(self.ticket)
        try:
            return self.function(*args, **kwargs)
        finally:
            current.reset(token)


def follow_threads_and_pools() -> None:
    """Patch threads and pools so that their work runs under the ticket of whoever started it."""
    _wrap_thread_start()
    for executor in (ThreadPoolExecutor, ProcessPoolExecutor):
        _wrap_submission(executor, "submit")
    for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
        _wrap_submission(multiprocessing.pool.Pool, method)


def start_workers_by_fork() -> None:
    """Make fork the default start method on Linux, as it was before Python 3.14.

    Only a forked worker has the cell's functions and the channel to the host.
    """
    if sys.platform == "linux":
        # `set_start_method` works only once, and a cell may want to call it.
        default: Any = multiprocessing.context._default_context
        default._default_context = multiprocessing.get_context("fork")
        warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded")


def _wrap_thread_start() -> None:
    stock_start = threading.Thread.start

    @functools.wraps(stock_start)
    def start(self: threading.Thread) -> None:
        job = _Job(self.run)

        def run() -> None:
            vars(self).pop("run", None)  # This breaks a cycle that would keep the thread alive.
            job()

        vars(self)["run"] = run
        stock_start(self)

    threading.Thread.start = start  # type: ignore[method-assign]


def _wrap_submission(pool: type, method: str) -> None:
    stock = getattr(pool, method)

    @functools.wraps(stock)
    def submit(self: object, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (_Job(args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs["func"] = _Job(kwargs["func"])
        return stock(self, *args, **kwargs)

    setattr(pool, method, submit)
