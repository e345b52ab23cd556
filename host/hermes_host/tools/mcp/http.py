"""Wraps the SDK's two HTTP transports with our limits and TLS settings.

Response bodies are rewritten on their way to the SDK, so that it can read every message that the
stdio transport would have delivered.
"""

import json
import math
import secrets
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._per_request_error import PerRequestError

from hermes_host.config.models import ServerConfig
from hermes_host.errors import HostError
from hermes_host.tools.mcp.messages import (
    MAX_RESULT_BYTES,
    NOT_VALID,
    TOO_LARGE,
    LineReader,
    MessageBuffer,
    decode,
    failure,
)
from hermes_host.tools.mcp.proxies import proxy_options
from hermes_host.tools.tool import Result

_MAX_BODY_BYTES = 64 * 1024
_MAX_RETRY_SECONDS = 3600

# A result that the SDK's parser would reject passes it as JSON text under this key. The key is
# random, so that no server can use it.
_AS_TEXT = secrets.token_hex(8)


@dataclass(frozen=True)
class Rejection:
    """An HTTP answer with an error status. The SDK's own errors leave these details out."""

    status: int
    body: str
    retry_after: int | None

    @property
    def may_have_run(self) -> bool:
        return self.status >= 500 or self.status in (408, 409, 499)


class PostFailed(PerRequestError):
    """A POST failed on the SSE transport, where any other error would end the whole connection."""


@asynccontextmanager
async def http_streams(
    config: ServerConfig,
    auth: httpx2.Auth | None,
    on_rejection: Callable[[Rejection], None],
    on_acceptance: Callable[[], None],
    *,
    is_sse: bool,
) -> AsyncIterator[tuple[Any, Any]]:
    """Yield the read and write streams for the SDK's client.

    `on_rejection` and `on_acceptance` are called in the context of whoever sent the message.
    """

    class _Client(httpx2.AsyncClient):
        async def send(
            self, request: httpx2.Request, *, stream: bool = False, **options: Any
        ) -> httpx2.Response:
            is_sse_post = is_sse and request.method == "POST"
            try:
                response = await super().send(request, stream=True, **options)
                # Streamable HTTP may refuse a GET or a DELETE, and work all the same.
                if response.is_error and (is_sse or request.method == "POST"):
                    response = await _with_short_body(response)
                    on_rejection(_rejection(response))
                    if is_sse_post:
                        raise PostFailed
                elif response.is_success:
                    on_acceptance()
                    response = readable(response)
                if not stream:
                    await response.aread()
                return response
            except httpx2.RequestError as error:
                if is_sse_post:
                    raise PostFailed from error
                raise

    def new_client(*_: Any, **__: Any) -> httpx2.AsyncClient:
        return _Client(
            headers=config.headers,
            auth=auth,
            verify=tls_context(config),
            # Each call has its own deadline, and a stream of notifications may be silent for hours.
            timeout=httpx2.Timeout(None, connect=config.connect_timeout),
            # Connections are unlimited, since waiting for one would delay a call after the gate's
            # decision.
            limits=httpx2.Limits(max_connections=None),
            **proxy_options(url),
        )

    url = str(config.url)
    if is_sse:
        async with sse_client(
            url, httpx_client_factory=new_client, max_sse_event_size=None
        ) as streams:
            yield streams
    else:
        async with (
            new_client() as client,
            streamable_http_client(
                url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


async def _with_short_body(response: httpx2.Response) -> httpx2.Response:
    body = b""
    try:
        with suppress(httpx2.RequestError):  # The status says enough.
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MAX_BODY_BYTES:
                    break
    finally:
        await response.aclose()
    headers = {name: response.headers.get(name, "") for name in ("content-type", "retry-after")}
    kept = {name: value for name, value in headers.items() if value and value.isascii()}
    content = body[:_MAX_BODY_BYTES]
    return httpx2.Response(
        response.status_code, headers=kept, content=content, request=response.request
    )


def _rejection(response: httpx2.Response) -> Rejection:
    given, seconds = response.headers.get("retry-after", "").strip(), None
    with suppress(ValueError, OverflowError):
        is_number = given.replace(".", "").isdigit()
        left = float(given) if is_number else parsedate_to_datetime(given).timestamp() - time.time()
        seconds = min(max(math.ceil(left), 0), _MAX_RETRY_SECONDS)
    return Rejection(response.status_code, response.content.decode(errors="replace"), seconds)


def readable(response: httpx2.Response) -> httpx2.Response:
    """Return the response with its messages bounded in size and rewritten for the SDK's parser."""
    kind = response.headers.get("content-type", "").lower()
    if not kind.startswith(("text/event-stream", "application/json")):
        return response
    stale = ("content-encoding", "content-length")
    return httpx2.Response(
        response.status_code,
        headers=[
            (key, value) for key, value in response.headers.raw if _header_name(key) not in stale
        ],
        stream=_Events(response) if kind.startswith("text") else _Body(response),
        request=response.request,
        extensions=response.extensions,
        history=response.history,
    )


def as_it_was_sent(result: Result) -> Result:
    """Return the original of a result that `readable` may have wrapped as text."""
    return dict(json.loads(result[_AS_TEXT])) if _AS_TEXT in result else result


class _Body(httpx2.AsyncByteStream):
    """A JSON body, which holds one message."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response
        self._data = MessageBuffer()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.aiter_bytes():
            self._data.add(chunk)
            if self._data.size > MAX_RESULT_BYTES:
                break
        yield _rewritten(*self._data.take())

    async def aclose(self) -> None:
        await self._response.aclose()


class _Events(_Body):
    """A stream of server-sent events, each of which holds one message."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._ready: list[bytes] = []
        self._is_too_long = False
        lines, after_return = LineReader(self._on_line), False
        async for chunk in self._response.aiter_bytes():
            whole = chunk.removeprefix(b"\n") if after_return else chunk
            after_return = chunk.endswith(b"\r")
            lines.feed(whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
            while self._ready:
                ready, self._ready = self._ready, []
                yield b"\n".join([*ready, b""])

    def _on_line(self, line: bytes, is_too_long: bool) -> None:
        if line.startswith(b"data:"):
            self._is_too_long |= is_too_long
            separator = b"\n" if self._data.size else b""
            self._data.add(separator + line[5:].removeprefix(b" "))
            return
        if not line and self._data.size:
            data, is_too_much = self._data.take()
            data = _rewritten(data, is_too_much or self._is_too_long)
            self._ready.append(b"data: " + data.replace(b"\n", b"\ndata: "))
            self._is_too_long = False
        self._ready.append(line)


def _header_name(header: bytes) -> str:
    return header.decode("latin-1").lower()


def _rewritten(data: bytes, is_too_long: bool) -> bytes:
    """Return the message in a form that the SDK can parse, or an error in its place."""
    if not is_too_long:
        try:
            match decode(data):
                case {"result": dict()} | {"error": _} | {"method": _}, True:
                    return data
                case {"result": dict(result), **rest}, False:
                    return json.dumps({**rest, "result": {_AS_TEXT: json.dumps(result)}}).encode()
                case ({"error": _} | {"method": _}) as message, False:
                    return json.dumps(message, ensure_ascii=False).encode(errors="replace")
        except (ValueError, RecursionError):
            pass
    error = failure(data, TOO_LARGE if is_too_long else NOT_VALID)
    return data if error is None else error.model_dump_json(by_alias=True).encode()


def tls_context(config: ServerConfig) -> ssl.SSLContext:
    """Return the TLS settings for a server.

    Raises HostError, whose message is a clause that names the key at fault.
    """
    verify = config.ssl_verify
    try:
        if not isinstance(verify, Path):
            context = httpx2.create_ssl_context(verify)
        elif verify.is_dir():
            context = ssl.create_default_context(capath=verify)
        else:
            context = ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise HostError(f"its ssl_verify, {verify}, cannot be loaded: {_cause(error)}") from None
    if config.client_cert is not None:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = config.client_key_password or ""
            context.load_cert_chain(config.client_cert, config.client_key, password)
        except (OSError, ValueError) as error:
            raise HostError(
                f"its client_cert, {config.client_cert}, or the key for it cannot be loaded: "
                f"{_cause(error)}"
            ) from None
    return context


def tls_failure(error: BaseException | None) -> str | None:
    """Return a clause on the TLS error behind a failed request, or None if there was none."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted; set ssl_verify to the file of its authority"
    if error is None or isinstance(error, ssl.SSLWantReadError):
        return None
    return f"TLS failed ({error.reason}); check its url and client_cert"


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    return "it is not valid PEM, or needs another key or password"
