"""Settings of the whole interpreter, which only our own commands may change.

The thread switch interval and the garbage collector affect every thread of a process. Changing
them makes the host quicker, but in an application that embeds a `Host` they are not ours to
change. So nothing here has an effect until the command line calls `take_ownership`.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from hermes_kernel.state.gc_pause import no_collection

# While another thread is busy, the event loop waits this long for the interpreter after each
# system call. With Python's default of 5 ms, one large request would stall every session.
_SWITCH_SECONDS = 0.0002

_is_owned = False


def take_ownership() -> None:
    """Declare that this process runs only hermes-kernel, and tune the interpreter for it."""
    global _is_owned
    _is_owned = True
    sys.setswitchinterval(_SWITCH_SECONDS)


@contextmanager
def pause_gc_if_owned() -> Iterator[None]:
    """In our own commands, pause the collector for work that makes many objects and no garbage."""
    with no_collection() if _is_owned else nullcontext():
        yield


def freeze_if_owned() -> None:
    """In our own commands, spare the collector from ever examining what a large import has made."""
    if _is_owned:
        gc.freeze()
