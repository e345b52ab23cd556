"""Checks each request's Host header, origin, token and size before any route sees it."""

import asyncio
import hmac
import ipaddress
import re
import socket
from collections.abc import Collection
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hermes_host.config.hosts import is_loopback
from hermes_host.sandbox.spec import APPROVER_VARIABLE

APPROVALS = "/v1/approvals"
MAX_BODY_BYTES = 32 * 1024 * 1024
TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes."

_DISCARD_SECONDS = 10
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")


def refusal(status: int, message: str, **headers: str) -> Response:
    return JSONResponse({"error": message}, status, headers)


class Guard:
    """ASGI middleware that answers with an error unless the request passes every check."""

    def __init__(
        self,
        app: ASGIApp,
        token: str,
        address: str,
        more_names: Collection[str],
        *,
        approver_token: str | None = None,
        page: str | None = None,
    ) -> None:
        """Wrap `app`, which listens on `address` and may also be reached as `more_names`.

        The approval routes accept only `approver_token`, and no other route accepts it. `page` is a
        path that a browser opens, so its token is read from the query.
        """
        self._app = app
        self._token = token
        self._approver_token = approver_token
        self._page = page
        self._is_local = is_loopback(address)
        own = [] if self._is_local else [address, socket.gethostname()]
        self._names = {name.lower() for name in (*own, *more_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        exchange = _Exchange(request, receive, send)
        await (self._refusal(request) or self._app)(scope, exchange.receive, exchange.send)

    def _refusal(self, request: Request) -> Response | None:
        headers = request.headers
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            return refusal(421, "The Host header is not one of this server's. See --allow-host.")
        origin = headers.get("origin", f"http://{host}").lower()
        if origin not in (f"http://{host}", f"https://{host}"):
            return refusal(403, "Pages of another origin may not call this server.")
        if refused := self._check_token(request):
            return refused
        length = headers.get("content-length", "0")
        if len(length) > len(str(MAX_BODY_BYTES)) or int(length) > MAX_BODY_BYTES:
            return refusal(413, TOO_LARGE)
        return None

    def _check_token(self, request: Request) -> Response | None:
        path = request.scope["path"]
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else ""
        if path == self._page:
            given = request.query_params.get("token", "")
        may_run = _matches_token(given, self._token)
        may_approve = _matches_token(given, self._approver_token)
        if not (may_run or may_approve):
            message = "Send the host's token in the header `Authorization: Bearer TOKEN`."
            if self._page is not None:
                message = "Open the whole address that `hermes-kernel ui` printed."
            return refusal(401, message, **{"WWW-Authenticate": "Bearer"})
        if f"{path}/".startswith(f"{APPROVALS}/"):
            message = f"Approvals need the token that the host has in ${APPROVER_VARIABLE}."
            return None if may_approve else refusal(403, message)
        return None if may_run else refusal(403, f"The approver's token opens only {APPROVALS}.")

    def _is_allowed_host(self, host: str) -> bool:
        if (found := _AUTHORITY.fullmatch(host)) is None:
            return False
        name = found[1] or found[2]
        # DNS rebinding needs a name, so a server that is open to the network accepts any IP
        # address.
        return (
            is_loopback(name) or name in self._names or (not self._is_local and _is_address(name))
        )


class _Exchange:
    """Discards what is left of a request's body before its response ends.

    A connection that closes with data unread is reset, and a client that is still sending then
    never reads the response. This holds for every early answer, whether the guard's or a route's.
    """

    def __init__(self, request: Request, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        headers = request.headers
        self._has_more = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_more = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        if is_last and self._has_more:
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_DISCARD_SECONDS):
                    while self._has_more:
                        await self.receive()
            message = {"type": "http.response.body"}
        await self._send(message)


def _matches_token(given: str, token: str | None) -> bool:
    return token is not None and hmac.compare_digest(given.encode(errors="replace"), token.encode())


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
