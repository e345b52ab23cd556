"""The ASGI app that an application mounts, which gives each user a view of the host.

`EmbeddedApp` asks the application's `authenticate` who each request is from. `Users` keeps one
`User` for each identity, and each of those has its own `Api`, sessions and policy.
"""

import asyncio
import json
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context
from dataclasses import dataclass, replace
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from hermes_host.config.scope import checked_identity, new_scope
from hermes_host.errors import HostError, SessionError
from hermes_host.host_view import HostView
from hermes_host.serving.http.app import Api
from hermes_host.serving.http.guard import refusal
from hermes_host.serving.http.server import application
from hermes_host.serving.mcp.description import ServerDescription, check_tools_and_client
from hermes_host.serving.operations.directory import HANDLE_SECONDS
from hermes_host.serving.operations.table import OPERATIONS
from hermes_host.tasks import Tasks, invoke, on_loop
from hermes_host.tools.approvals.requests import Approver

Authenticate = Callable[[Request], Any]

# No user gets these: a background app belongs to the whole host, and anyone could reach its port.
_HOST_WIDE_OPERATIONS = ("run", "run_stop", "run_logs")
# A user with no session is kept this long if an MCP client may come back with its connection's id.
_MCP_CLIENT_SECONDS = 3600
_SWEEP_SECONDS = 60


@dataclass(frozen=True)
class Login:
    """What `authenticate` returned for one request."""

    identity: str
    policy: Any = None
    context: object = None
    workspace: Any = None
    mcp_servers: Any = None
    approve: Approver | None = None

    @classmethod
    def read(cls, answer: Any) -> "Login":
        """Accept any of the forms that `authenticate` may return. Raises HostError."""
        try:
            if isinstance(answer, Mapping):
                login = cls(**answer)
            else:
                login = cls(*answer) if isinstance(answer, tuple) else cls(answer)
        except TypeError:
            raise HostError(
                "authenticate must return None, an identity, (identity, policy), or a dict with "
                "identity and any of policy, context, workspace, mcp_servers and approve."
            ) from None
        checked_identity(login.identity)
        return login


class User:
    """One identity's routes, sessions and scope."""

    def __init__(self, host: HostView, login: Login, tools: Collection[str]) -> None:
        self._context = host.context.for_session(new_scope(login.identity, login.workspace))
        view = host.view_for(self._context)
        self._api = Api(view, ServerDescription(view, tools, over_http=True))
        offered = (each for name, each in OPERATIONS.items() if name not in _HOST_WIDE_OPERATIONS)
        self._app = application(self._api.routes(offered))
        self._pool = host.pool
        self._requests: dict[object, bool] = {}
        """The open requests, each with whether it may still start a cell."""
        self._seen_at = time.monotonic()
        self._has_used_mcp = False

    def admit(self, login: Login) -> None:
        """Apply the policy, servers and approver of a new request. Raises HostError."""
        context = self._context
        scope = new_scope(login.identity, login.workspace).having(login.policy, login.mcp_servers)
        if scope.workspace != context.scope.workspace:
            raise SessionError("authenticate must always give an identity the same workspace.")
        # One request must never widen another's running cell, or leave it with the host's own
        # credentials for a server.
        if self._is_working():
            earlier = (each for each in context.scope.policies if each not in scope.policies)
            servers = {**context.scope.servers, **scope.servers}
            scope = replace(scope, policies=(*earlier, *scope.policies), servers=servers)
        context.rescope(scope)
        context.assign(login.context, login.approve)

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        key = object()
        self._requests[key] = scope["method"] == "POST"
        is_mcp = scope["path"].endswith("/mcp")
        self._has_used_mcp |= is_mcp

        async def receive_and_classify() -> Message:
            nonlocal is_mcp
            message = await receive()
            if is_mcp and not message.get("more_body") and _only_listens(message.get("body", b"")):
                self._requests[key] = False
            is_mcp = False
            return message

        try:
            await self._app(scope, receive_and_classify, send)
        finally:
            del self._requests[key]
            self._seen_at = time.monotonic()

    def has_expired(self) -> bool:
        """Whether the user has been idle for so long that their sessions can be closed."""
        seconds = _MCP_CLIENT_SECONDS if self._has_used_mcp else _SWEEP_SECONDS
        seconds = HANDLE_SECONDS if self._api.sessions.all() else seconds
        is_old = time.monotonic() - self._seen_at > seconds
        return is_old and not self._requests and not self._is_working()

    async def close(self) -> None:
        await self._api.aclose()
        await asyncio.gather(*(session.close() for session in self._api.sessions.all().values()))
        await self._context.close()

    def _is_working(self) -> bool:
        own = self._pool.of(self._context.identity)
        is_busy = len(self._api.guests) > 0 or any(each.state == "busy" for each in own)
        return is_busy or any(self._requests.values())


class Users:
    """The users who have been seen lately. Each is added at their first request."""

    def __init__(self, host: HostView, tools: Collection[str]) -> None:
        self._host, self._tools = host, tools
        self._users: dict[str, User] = {}
        self._closing = Tasks()
        self._sweeper = host.loop.call_later(_SWEEP_SECONDS, self._sweep, context=Context())
        host.running.closers.append(self._close)
        host.running.erasers.append(self._erase)

    def admit(self, login: Login) -> User:
        """Find or add the user, and apply the login. Raises HostError.

        Start serving the request before yielding to the loop, or another login could replace this
        one's policy.
        """
        if (user := self._users.get(login.identity)) is None:
            user = self._users[login.identity] = User(self._host, login, self._tools)
        user.admit(login)
        return user

    def _sweep(self) -> None:
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)
        for identity in [key for key, user in self._users.items() if user.has_expired()]:
            self._closing.start(self._users.pop(identity).close())

    async def _erase(self, identity: str) -> None:
        if (user := self._users.pop(identity, None)) is not None:
            await user.close()

    async def _close(self) -> None:
        self._sweeper.cancel()
        while self._users:
            self._closing.start(self._users.popitem()[1].close())
        await self._closing.wait()


def _only_listens(body: bytes) -> bool:
    """Whether this is an MCP subscription, which stays open but never runs a cell."""
    with suppress(ValueError, AttributeError, RecursionError):
        return len(body) < 10_000 and json.loads(body).get("method") == "subscriptions/listen"
    return False


class EmbeddedApp:
    """Authenticates each request, and serves it as that user on the host's event loop."""

    def __init__(
        self,
        host: HostView,
        lifespan: Callable[[], AbstractAsyncContextManager[None]],
        authenticate: Authenticate,
        tools: Collection[str],
        origins: Collection[str],
    ) -> None:
        """`lifespan` keeps the host running, for an app that is served alone."""
        check_tools_and_client(tools)
        if host_wide := [name for name in _HOST_WIDE_OPERATIONS if name in tools]:
            raise HostError(f"tools: {host_wide[0]} is for the whole host, so no user may have it.")
        if not callable(authenticate):
            raise HostError("authenticate must be a function that takes a request.")
        if isinstance(origins, str):
            raise HostError("origins must be a list, as in ['https://app.example.com'].")
        self._host, self._authenticate, self._tools = host, authenticate, tools
        self._origins = {origin.lower().rstrip("/") for origin in origins}
        self._lifespan = lifespan
        self._users: Users | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._serve_lifespan(receive, send)
            return
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        login = await self._log_in(Request(scope))
        if isinstance(login, Response):
            await login(scope, receive, send)
        else:
            # The host may run on another loop than the request, as under `BlockingHost` or a test
            # client.
            here = asyncio.get_running_loop()
            serving = self._serve(
                login, scope, lambda: on_loop(here, receive()), lambda m: on_loop(here, send(m))
            )
            await on_loop(self._host.loop, serving)

    async def _log_in(self, request: Request) -> Login | Response:
        # With cookies, a browser would send another site's request in the user's name.
        origin, host = (request.headers.get(key, "").lower() for key in ("origin", "host"))
        if origin and origin not in self._origins and origin.partition("://")[2] != host:
            return refusal(403, "Pages of another origin may not call this server.")
        try:
            answer = await invoke(self._authenticate, request)
        except HTTPException as error:
            return refusal(error.status_code, str(error.detail), **error.headers or {})
        if not answer:
            return refusal(401, "Log in first.", **{"WWW-Authenticate": "Bearer"})
        if not self._host.is_running:
            return refusal(503, "The host is not running. The application must start it.")
        return Login.read(answer)

    async def _serve(self, login: Login, scope: Scope, receive: Receive, send: Send) -> None:
        await self._host.pool.wait_while_erasing(login.identity)
        self._users = self._users or Users(self._host, self._tools)
        await self._users.admit(login).serve(scope, receive, send)

    async def _serve_lifespan(self, receive: Receive, send: Send) -> None:
        """Handle ASGI's lifespan events, which start the host if it is not running yet.

        Only an app that is served alone gets them; a mounted one does not.
        """
        await receive()
        async with self._lifespan():
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
