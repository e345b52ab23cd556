"""The routes of the API."""

import asyncio
import socket
from collections.abc import Collection, Iterable
from contextlib import aclosing
from contextvars import Context
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version

from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hermes_host.errors import HostError
from hermes_host.host_view import HostView
from hermes_host.serving.http import exchange, openapi
from hermes_host.serving.http.guard import APPROVALS, MAX_BODY_BYTES, Guard
from hermes_host.serving.http.guests import Guests
from hermes_host.serving.http.server import serve
from hermes_host.serving.http.streaming import EventStream, wanted_stream
from hermes_host.serving.mcp.description import ServerDescription
from hermes_host.serving.mcp.server import McpFrontend
from hermes_host.serving.operations.directory import Handles
from hermes_host.serving.operations.handlers import Handlers
from hermes_host.serving.operations.requester import Json, Requester
from hermes_host.serving.operations.table import OPERATIONS, PARKING, Operation
from hermes_host.tasks import Tasks
from hermes_host.tools.approvals.pending import PendingApprovals

# A cell chose the content and its type, so a browser must not run it as a page of ours.
_INERT = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}


async def serve_http(
    host: HostView,
    listener: socket.socket,
    token: str,
    description: ServerDescription,
    names: Collection[str],
    approver: str | None = None,
) -> None:
    """Serve the API on `listener` until cancelled.

    `description` is what MCP clients are told, `names` are further names to accept in a Host
    header, and `approver` is the token for the approval routes.
    """
    host.context.redactor.learn([token, approver])
    api = Api(host, description)
    address = listener.getsockname()[0]
    routes = [*api.routes(OPERATIONS.values()), *_approval_routes(host.context.shared.approvals)]
    guard = partial(Guard, token=token, address=address, more_names=names, approver_token=approver)
    async with aclosing(api):
        await serve(listener, routes, guard)


class Api:
    """MCP and the operations for one user. No other `Api` can reach its sessions or cells."""

    def __init__(self, host: HostView, description: ServerDescription) -> None:
        self.sessions, self.guests = Handles(host), Guests(host.context)
        self._host, self._description = host, description
        self._handlers = Handlers(host, self.sessions)
        self._mcp: asyncio.Future[ASGIApp] | None = None
        self._tasks = Tasks()

    def routes(self, operations: Iterable[Operation]) -> list[Route]:
        health = {"status": "ok", "version": version("hermes-kernel")}
        cell = partial(_wait_or_stop_cell, self._handlers, self.guests)
        return [
            Route("/mcp", _AsApp(self._serve_mcp)),
            *(_constant_route(path, health) for path in ("/v1/health", "/health")),
            *(_constant_route(path, _document()) for path in ("/v1/openapi.json", "/openapi.json")),
            *(_route(self._handlers, operation) for operation in operations),
            *self.guests.routes(),
            Route("/v1/cells/{cell}", cell, methods=["GET", "DELETE"]),
        ]

    async def aclose(self) -> None:
        await self._tasks.cancel()
        await self.guests.aclose()

    async def _serve_mcp(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._mcp is None:
            self._mcp = asyncio.get_running_loop().create_future()
            # The task gets an empty context, so that later cells do not see the context variables
            # of this first request.
            Context().run(self._tasks.start, self._run_mcp(self._mcp))
        unread = [await exchange.read_body(Request(scope, receive))]

        async def receive_again() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        await (await asyncio.shield(self._mcp))(scope, receive_again, send)

    async def _run_mcp(self, started: asyncio.Future[ASGIApp]) -> None:
        frontend = McpFrontend(self._host, self._handlers, self._description)
        manager = StreamableHTTPSessionManager(
            frontend.server, max_request_body_size=MAX_BODY_BYTES
        )
        async with manager.run():
            started.set_result(StreamableHTTPASGIApp(manager))
            await frontend.announce_changes()


@dataclass(frozen=True)
class _AsApp:
    """Makes Starlette treat a function as an ASGI app, and not call it with a `Request`."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.app(scope, receive, send)


_document = cache(openapi.document)


def _approval_routes(pending: PendingApprovals) -> list[Route]:
    """Build the routes that list and answer approval requests.

    They are not operations, because anyone who runs cells can reach those.
    """

    async def list_approvals(_: Request) -> Response:
        return exchange.json_response({"approvals": [each.to_dict() for each in pending.inbox()]})

    async def answer(request: Request) -> Response:
        choice = (await exchange.json_body(request)).get("answer")
        pending.answer_in_inbox(request.path_params["id"], choice)
        return exchange.json_response({"answered": True})

    return [Route(APPROVALS, list_approvals), Route(APPROVALS + "/{id}", answer, methods=["POST"])]


def _constant_route(path: str, data: object) -> Route:
    async def answer(_: Request) -> Response:
        return exchange.json_response(data)

    return Route(path, answer)


def _route(handlers: Handlers, operation: Operation) -> Route:
    method, path = operation.route.split()
    return Route(
        path, partial(_perform, handlers, operation), methods=[method], name=operation.name
    )


async def _perform(handlers: Handlers, operation: Operation, request: Request) -> Response:
    if request.method == "POST":
        if request.query_params:
            raise HostError(f"Send {min(request.query_params)!r} in the JSON body, not the query.")
        given = await exchange.json_body(request)
    else:
        given = exchange.query_arguments(request, operation.input["properties"])
    return await _respond(handlers, operation, request, given | request.path_params)


async def _wait_or_stop_cell(handlers: Handlers, guests: Guests, request: Request) -> Response:
    """Wait for a parked cell. With DELETE, stop it or end a `connect()` block."""
    id = request.path_params["cell"]
    is_stop = request.method == "DELETE"
    if is_stop and id in guests:
        return await guests.close(request)
    if request.method == "HEAD":  # A HEAD request would consume output that nobody then receives.
        return Response(status_code=405, headers={"Allow": "GET, POST, DELETE"})
    given = {"stop": id} if is_stop else exchange.query_arguments(request, PARKING) | {"wait": id}
    return await _respond(handlers, OPERATIONS["execute_code"], request, given)


async def _respond(
    handlers: Handlers, operation: Operation, request: Request, given: Json
) -> Response:
    perform = partial(handlers.perform, operation.name, given)
    origin = exchange.origin_of(request)
    if operation.runs_code and (kind := wanted_stream(request)):
        return EventStream(kind, lambda tell: perform(Requester(origin, on_event=tell)))
    reply = await exchange.while_connected(request, perform(Requester(origin)))
    if reply.file is None:
        return exchange.json_response(reply.data)
    return FileResponse(
        reply.file, 200, _INERT, reply.data["mime_type"], filename=reply.data["name"]
    )
