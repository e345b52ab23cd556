"""What every request must pass before any route sees it."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

MAX_BODY_BYTES = 32 * 1024 * 1024
TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes."

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")


def refusal(status: int, message: str, **headers: str) -> Response:
    return JSONResponse({"error": message}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, token: str, address: str, more_names: Collection[str]) -> None:
        """`address` is the one that the server listens on."""
        self._app = app
        self._token = token.encode()
        self._is_local = is_loopback(address)
        own = [] if self._is_local else [address, socket.gethostname()]
        self._names = {name.lower() for name in (*own, *more_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            return refusal(421, "The Host header is not one of this server's. See --allow-host.")
        if headers.get("origin", f"http://{host}").lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            return refusal(403, "Pages of another origin may not call this server.")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(token.strip().encode("latin-1"), self._token)
        if scheme.lower() != "bearer" or not matches:
            message = "Send the host's token in the header `Authorization: Bearer TOKEN`."
            return refusal(401, message, **{"WWW-Authenticate": "Bearer"})
        length = headers.get("content-length", "0")
        if len(length) > len(str(MAX_BODY_BYTES)) or int(length) > MAX_BODY_BYTES:
            return refusal(413, TOO_LARGE)
        return None

    def _is_ours(self, host: str) -> bool:
        if (found := _AUTHORITY.fullmatch(host)) is None:
            return False
        name = found[1] or found[2]
        # DNS rebinding needs a name, so any address that reaches an open server is safe.
        return (
            is_loopback(name) or name in self._names or (not self._is_local and _is_address(name))
        )


def is_loopback(name: str) -> bool:
    return name == "localhost" or (_is_address(name) and ipaddress.ip_address(name).is_loopback)


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
