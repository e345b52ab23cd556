"""Makes a connection to a real server. The SDK is imported only then."""

import asyncio
import sys
import threading
from contextlib import suppress
from importlib import import_module

from hermes_host.interpreter import freeze_if_owned, pause_gc_if_owned
from hermes_host.tools.mcp.process import ServerProcess
from hermes_host.tools.servers.base import Endpoint, ServerConnection

_CONNECTION = f"{__package__}.connection"
_importing = threading.Lock()


async def connect(endpoint: Endpoint) -> ServerConnection:
    """Begin to connect to the real server."""
    process = None
    if not hasattr(sys.modules.get(_CONNECTION), "Connection"):
        # If the start fails here, the connection tries again and reports the error.
        with suppress(OSError, ValueError):
            # The process starts now, so that it loads while the SDK is imported. A sandboxed one
            # does not, because the connection's timeout must cover preparing its sandbox.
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
    """Import a module on a thread, so that kernels, servers and cells can run meanwhile.

    The SDK takes a second to import. Errors are ignored, so follow this with an import statement,
    which tries again if this import clashed with another thread's.
    """
    with suppress(Exception):
        await asyncio.to_thread(_import, module)


def _import(module: str) -> None:
    with _importing, pause_gc_if_owned():
        import_module(module)
        freeze_if_owned()
