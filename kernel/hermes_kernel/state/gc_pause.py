"""Pauses the garbage collector during work that makes many objects and no garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_collection() -> Iterator[None]:
    was_collecting = gc.isenabled()
    # If another thread has paused it, that thread may resume it at any moment. Pausing it again
    # here would then leave it off for good.
    if was_collecting:
        gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
