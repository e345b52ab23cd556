"""Makes a connection to a real server. The SDK is imported only then."""

import asyncio
import sys
import threading
from contextlib import suppress
from importlib import import_module

from hermes_host.interpreter import pause_gc_if_owned
from hermes_host.tools.mcp.process import ServerProcess
from hermes_host.tools.servers.base import Endpoint, ServerConnection

_CONNECTION = f"{__package__}.connection"
_importing = threading.Lock()


async def connect(endpoint: Endpoint) -> ServerConnection:
    """Begin to connect to the real server."""
    process = None
    if not hasattr(sys.modules.get(_CONNECTION), "Connection"):
        with suppress(OSError, ValueError):  # The connection tries again, and says what failed.
            # A sandbox may take long to prepare, which the connection's timeout is to bound.
            if not (endpoint.config.url or endpoint.config.effective_sandbox):
                process = await ServerProcess.start(endpoint)
        try:
            await import_in_a_thread(_CONNECTION)
        except asyncio.CancelledError:
            if process is not None:
                await process.stop()
            raise
    from hermes_host.tools.mcp.connection import Connection

    return Connection(endpoint, process)


async def import_in_a_thread(module: str) -> None:
    """The SDK takes a second, during which kernels and servers can start, and cells can run.

    Follow it with an import statement, which tries again should this clash with another thread.
    """
    with suppress(Exception):
        await asyncio.to_thread(_import, module)


def _import(module: str) -> None:
    with _importing, pause_gc_if_owned():
        import_module(module)
