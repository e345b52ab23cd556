"""The kernel process. It reads its settings as one JSON line, and lives until stdin closes."""

import atexit
import gc
import json
import os
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from hermes_kernel.execution import packages

_EXIT_SECONDS = 3


def main() -> None:
    gc.disable()  # Importing makes many objects and no garbage.
    host_pipe = _take_stdin()
    settings = json.loads(host_pipe.readline())
    layers = settings.get("layers", [])
    packages.activate(layers)

    # Importing the debugger takes a fifth of the start-up time, and nobody can attach to it.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    import asyncio

    from hermes_kernel import module
    from hermes_kernel.channel import rpc, tickets
    from hermes_kernel.execution import nested_loops, under_test

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    app_class = pkgutil.resolve_name(settings.get("app", "hermes_kernel.ipython.app:HermesApp"))
    rpc.host.endpoint = settings["endpoints"]["rpc"]
    app = app_class.prepare(settings["endpoints"], settings["key"], settings["profile"])
    del sys.modules["debugpy"]

    threading.Thread(target=_end_with, args=(host_pipe, app.stop), daemon=True).start()
    module.install(layers)
    sys.meta_path.insert(0, app.kernel.edited_modules)
    _write_git_identity(settings)
    packages.register_pip(app.shell, layers)
    tickets.follow_threads_and_pools()
    tickets.start_workers_by_fork()
    nested_loops.allow_nested_loops(loop)
    home = os.path.dirname(settings["profile"])
    app.kernel.temp_files.watch(home, has_own_tmp=settings.get("has_own_tmp", False))
    # The workspace comes last, so that a `random.py` in it cannot replace the real one.
    sys.path.append(os.getcwd())
    under_test.enter_project()
    gc.freeze()
    gc.enable()
    app.serve()

    # Flush the files that cells left open, but do not wait for their threads.
    app.kernel.temp_files.before_exit()
    atexit._run_exitfuncs()
    os._exit(0)


def _write_git_identity(settings: dict[str, Any]) -> None:
    """Write the user's git identity to `~/.gitconfig`, if the home folder is the session's own.

    A repository's own config still takes precedence.
    """
    home = os.path.dirname(settings["profile"])
    if settings.get("gitconfig") and os.environ.get("HOME") == home:
        with suppress(OSError), open(os.path.join(home, ".gitconfig"), "xb") as file:
            file.write(settings["gitconfig"].encode())


def _take_stdin() -> BinaryIO:
    """Return the host's pipe, and replace it as stdin so that a cell finds stdin empty."""
    host_pipe = os.fdopen(os.dup(0), "rb")
    empty = os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    return host_pipe


def _end_with(host_pipe: BinaryIO, stop: Callable[[], None]) -> None:
    """Stop the kernel when the host's pipe closes, and kill it if it does not exit in time."""
    with suppress(OSError):
        os.read(host_pipe.fileno(), 1)
    with suppress(AttributeError):  # The loop has not started yet.
        stop()
    time.sleep(_EXIT_SECONDS)
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


if __name__ == "__main__":
    main()
