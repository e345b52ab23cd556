"""The ASGI app that an application mounts. The application says who each request is from."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hermes_host.errors import HostError
from hermes_host.frontends.http.guard import refusal
from hermes_host.frontends.http.users import HOSTS_OWN, Authenticate, Login, Users
from hermes_host.frontends.mcp.description import check_offer
from hermes_host.host_view import HostView
from hermes_host.tasks import on_loop
from hermes_host.tools.callbacks import invoke


class EmbeddedApp:
    def __init__(
        self,
        host: HostView,
        lifespan: Callable[[], AbstractAsyncContextManager[None]],
        authenticate: Authenticate,
        tools: Collection[str],
        origins: Collection[str],
    ) -> None:
        """`lifespan` keeps the host running, for an app that is served alone."""
        check_offer(tools)
        if unfit := [name for name in HOSTS_OWN if name in tools]:
            raise HostError(f"tools: {unfit[0]} is for the whole host, so no user may have it.")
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
            await self._live(receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif isinstance(login := await self._log_in(Request(scope)), Response):
            await login(scope, receive, send)
        else:
            # A `BlockingHost` has a loop of its own, and so has a test client.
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
        self._users = self._users or Users(self._host, self._tools)
        await self._users.admit(login).serve(scope, receive, send)

    async def _live(self, receive: Receive, send: Send) -> None:
        """Only an app that is served alone hears of these. It starts a host that nobody has."""
        await receive()
        async with self._lifespan():
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
