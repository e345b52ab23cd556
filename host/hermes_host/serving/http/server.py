"""The HTTP server that both the API and the `ui` page run on."""

import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from hermes_host.errors import HostError, NotFound
from hermes_host.serving.http import exchange
from hermes_host.serving.http.guard import Guard, refusal
from hermes_kernel.text import clean

_MAX_CONNECTIONS = 1024


def listen(address: str, port: int) -> socket.socket:
    """Open a listening socket. Raises HostError."""
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=_MAX_CONNECTIONS)
    except OSError as error:
        raise HostError(f"Cannot listen on {address} port {port}: {error.strerror}.") from None


def application(routes: Sequence[Route]) -> ASGIApp:
    """Build an app from `routes` that answers expected errors with JSON."""
    failures = dict.fromkeys((HostError, HTTPException, ClientDisconnect), _error_response)
    return Starlette(routes=routes, exception_handlers=failures)


async def serve(
    listener: socket.socket, routes: Sequence[Route], guard: Callable[[ASGIApp], Guard]
) -> None:
    """Serve `routes` behind `guard` until cancelled."""
    settings = uvicorn.Config(
        guard(application(routes)),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MAX_CONNECTIONS,
    )
    with closing(_Server(settings)) as server:
        await server.serve([listener])


class _Server(uvicorn.Server):
    """A uvicorn server that leaves signals alone, and can drop its connections at once."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command line closes the whole host on a signal.

    def close(self) -> None:
        for server in getattr(self, "servers", ()):
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()


async def _error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, f"{error.detail}. /v1/openapi.json lists the routes.")
    if isinstance(error, NotFound):
        status = 404
    elif isinstance(error, exchange.TooLarge):
        status = 413
    else:
        status = 400
    return refusal(status, clean(str(error)))
