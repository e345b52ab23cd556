"""Lets `asyncio.run` work in a cell, as in a script, although the kernel's loop is running."""

import asyncio
import functools
from typing import Any


def allow_asyncio_run() -> None:
    stock_run = asyncio.run
    kernel_loop = asyncio.get_event_loop()

    @functools.wraps(stock_run)
    def run(main: Any, **options: Any) -> Any:
        if asyncio._get_running_loop() is not kernel_loop:
            return stock_run(main, **options)
        # The kernel's loop is blocked until this returns, so it can safely step aside.
        task = asyncio.current_task()
        if task is not None:
            asyncio._leave_task(kernel_loop, task)
        asyncio._set_running_loop(None)
        try:
            return stock_run(main, **options)
        finally:
            asyncio.set_event_loop(kernel_loop)
            asyncio._set_running_loop(kernel_loop)
            if task is not None:
                asyncio._enter_task(kernel_loop, task)

    asyncio.run = run
