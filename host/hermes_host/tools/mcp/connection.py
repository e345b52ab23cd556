"""One connection to an MCP server, through the SDK's client. It is never reopened.

One task owns the client from the handshake to the close. Results are taken before the SDK validates
them, so that the gate and the cell see what the server really sent.
"""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

import mcp_types
from mcp import Client
from mcp.client import MCPMessage, NotificationFilter, SendNext
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import MCPError, SessionNotFoundError
from pydantic import ValidationError

from hermes_host.tools.mcp import explanations
from hermes_host.tools.mcp.http import PostFailed, Rejection, as_it_was_sent, http_streams
from hermes_host.tools.mcp.oauth import Account, TokenRejected
from hermes_host.tools.mcp.process import ServerProcess
from hermes_host.tools.mcp.stdio import LIST_CHANGED, StdioServer, connection_closed
from hermes_host.tools.servers.base import (
    Endpoint,
    NoAnswer,
    NotListed,
    OnProgress,
    RawListing,
    SessionExpired,
    roots_result,
)
from hermes_host.tools.servers.listing import all_pages
from hermes_host.tools.tool import Result

CALLS_DIRECTLY = True
"""The tests turn this off, to check that `DirectCalls` behaves as the SDK does."""

_FIRST_STATELESS_VERSION = "2026-07-28"
_LISTEN_SECONDS = 2.0
_CLOSE_SECONDS = 3.0
_MAY_SPEAK_SSE = (400, 404, 405)
_BUSY = (429, 503)

FIRST_LISTEN_DELAY_SECONDS = 1.0
_LONGEST_DELAY_SECONDS = 60.0
_STABLE_STREAM_SECONDS = 20.0

logger = logging.getLogger("hermes_host.servers")

_REQUESTS: dict[str, type[mcp_types.Request[Any, Any]]] = {
    "tools/call": mcp_types.CallToolRequest,
    "resources/list": mcp_types.ListResourcesRequest,
    "resources/templates/list": mcp_types.ListResourceTemplatesRequest,
    "resources/read": mcp_types.ReadResourceRequest,
    "prompts/list": mcp_types.ListPromptsRequest,
    "prompts/get": mcp_types.GetPromptRequest,
}


@dataclass(eq=False)
class _Exchange:
    """One open request, and what the SDK does not pass on about its answer."""

    abort: asyncio.Timeout
    result: Result | None = None
    rejection: Rejection | None = None
    is_accepted: bool = False
    """Whether an HTTP server has taken the request. More HTTP requests may follow for it, to resume
    its stream or to answer the server, and their failure does not mean that it did not run."""
    error: MCPError | None = None
    """An error from the server that named no request, and is taken to answer this one."""


_exchange: ContextVar[_Exchange | None] = ContextVar("exchange", default=None)


class Connection:
    """A `ServerConnection` to a real server."""

    def __init__(self, endpoint: Endpoint, process: ServerProcess | None = None) -> None:
        """`process` is the server's process, if that has been started already."""
        self._unused_process = process
        self.changes = 0
        self._config = config = endpoint.config
        self._endpoint = endpoint
        self._account = Account(endpoint.name, config, endpoint.state_dir, endpoint.redactor.learn)
        self._stdio: StdioServer | None = None
        self._redact = endpoint.redactor.text
        self._is_sse = config.transport == "sse"
        self._rejection: Rejection | None = None
        """The latest HTTP error answer to the handshake or to a listing."""
        self._open: set[_Exchange] = set()
        self._has_expired = False
        self._client: Client | None = None
        self._ended = asyncio.Event()
        self._opened = asyncio.Event()
        self._failure: BaseException | None = None
        # The SDK's client must be entered and left by one task.
        self._owner = asyncio.create_task(self._hold_client(), name="hermes-connection")

    @property
    def is_open(self) -> bool:
        exited = self._stdio is not None and self._stdio.process.has_exited
        has_ended = exited or self._has_expired or self._ended.is_set()
        return self._client is not None and not has_ended

    async def opened(self) -> None:
        await self._opened.wait()
        if self._client is None:
            raise self._not_listed(self._failure or connection_closed())

    async def raw_listing(self) -> RawListing:
        if self._client is None:
            raise self._not_listed(connection_closed())
        offered, self._rejection = self._client.server_capabilities, None
        instructions = self._client.instructions or ""
        try:
            tools = await all_pages(self._list_tools, "tools")
        except Exception as error:
            has_none = isinstance(error, MCPError) and error.code == mcp_types.METHOD_NOT_FOUND
            if offered.tools is not None or not has_none:
                raise self._not_listed(error) from None
            tools = []
        requests = offered.tasks and offered.tasks.requests
        if not (requests and requests.tools and requests.tools.call is not None):
            # If a server does not offer tasks, the protocol has clients ignore what its tools say
            # about them.
            for tool in tools:
                if isinstance(tool, dict):
                    tool.pop("execution", None)
        return RawListing(
            tools, offered.resources is not None, offered.prompts is not None, instructions
        )

    async def request(self, method: str, params: dict[str, Any], on_progress: OnProgress) -> Result:
        exchange = _Exchange(asyncio.timeout(None))
        try:
            return await self._send(exchange, method, params, on_progress)
        except SessionNotFoundError:
            self._has_expired = True
            failure: Exception = SessionExpired()
        except TokenRejected as rejection:
            if not rejection.already_renewed:
                self.changes += 1  # The next listing renews the token.
            failure = SessionExpired()
        except OAuthError as error:
            failure = NoAnswer(f"refused: {self._account.explain(error)}", may_have_run=False)
        except MCPError as error:
            failure = self._translate(error, exchange.rejection)
        if exchange.is_accepted and isinstance(failure, SessionExpired):
            raise NoAnswer("ended our session", may_have_run=True)
        if exchange.is_accepted and isinstance(failure, NoAnswer):
            failure.may_have_run = True
        raise failure

    def close(self) -> asyncio.Task[None]:
        if not self._ended.is_set():
            self._ended.set()
            delay = _CLOSE_SECONDS if self._opened.is_set() else 0
            timer = asyncio.get_running_loop().call_later(delay, self._owner.cancel)
            self._owner.add_done_callback(lambda _: timer.cancel())
        return self._owner

    def diagnosis(self) -> str:
        if self._stdio is not None:
            return self._stdio.process.diagnosis()
        return self._in_words(self._rejection) if self._rejection else ""

    def _in_words(self, rejection: Rejection) -> str:
        login = self._account.command if self._account.is_possible else None
        return explanations.of_rejection(rejection, self._redact, login)

    def _not_listed(self, error: BaseException) -> NotListed:
        if isinstance(error, OAuthError):
            return NotListed(self._account.explain(error))
        why = f"{explanations.of_listing(error, self._redact)}.{self.diagnosis()}"
        if (rejection := self._rejection) is None:
            return NotListed(why)
        if rejection.status in _MAY_SPEAK_SSE and self._client is None:
            why += " Check its url"
            why += (
                ", or remove its transport to have both tried." if self._config.transport else "."
            )
        is_busy = rejection.status in _BUSY
        return NotListed(why, rejection.retry_after, is_busy=is_busy)

    def _translate(self, error: MCPError, rejection: Rejection | None) -> Exception:
        if rejection is None or rejection.status != 429:
            self.changes += 1  # Perhaps it has restarted, or no longer has the tool.
        if rejection and rejection.status == 404 and self._is_sse:
            self._has_expired = True
            return SessionExpired()
        # The stateless protocol gives an ordinary JSON-RPC error an HTTP error status too.
        is_ordinary = rejection and rejection.status not in (401, 403, *_BUSY) and not self._is_sse
        if rejection is None or (is_ordinary and '"jsonrpc"' in rejection.body):
            diagnosis = self._stdio.process.diagnosis() if self._stdio else ""
            return explanations.of_call(error, self._redact, diagnosis)
        why = "failed" if rejection.may_have_run else "refused"
        return NoAnswer(why, rejection.may_have_run, self._in_words(rejection))

    async def _list_tools(self, params: dict[str, Any]) -> Result:
        exchange = _Exchange(asyncio.timeout(None))
        try:
            return await self._send(exchange, "tools/list", params, lambda: None)
        finally:
            self._rejection = exchange.rejection

    async def _send(
        self, exchange: _Exchange, method: str, params: dict[str, Any], on_progress: OnProgress
    ) -> Result:
        """Return the result as it was sent. The request reaches the transport before any yield."""
        self._open.add(exchange)
        try:
            async with exchange.abort:
                if self._stdio is not None and method == "tools/call" and CALLS_DIRECTLY:
                    return await self._stdio.calls.call(params, on_progress)
                return await self._send_by_sdk(exchange, method, params, on_progress)
        except TimeoutError as error:
            raise exchange.error or error from None
        finally:
            self._open.remove(exchange)

    async def _send_by_sdk(
        self, exchange: _Exchange, method: str, params: dict[str, Any], on_progress: OnProgress
    ) -> Result:
        async def report_progress(
            progress: float, total: float | None, message: str | None
        ) -> None:
            on_progress()

        if self._client is None:
            raise connection_closed()
        session, token = self._client.session, _exchange.set(exchange)
        try:
            if method == "tools/list":
                await session.list_tools(params=mcp_types.PaginatedRequestParams(**params))
            else:
                # The client's `call_tool` is avoided, as it may resend a call without the gate.
                request = _REQUESTS[method].model_validate({"method": method, "params": params})
                await session.send_request(
                    request, mcp_types.Result, progress_callback=report_progress
                )
        except ValidationError:
            if exchange.result is None:
                raise
        finally:
            _exchange.reset(token)
        assert exchange.result is not None
        return exchange.result

    async def _hold_client(self) -> None:
        """Open the client, and hold it open until the connection ends."""
        mode = {"auto": "auto", "legacy": "legacy", "stateless": _FIRST_STATELESS_VERSION}
        try:
            try:
                await self._serve(mode[self._config.protocol])
            except Exception:
                if self._opened.is_set():
                    raise
                await self._retry_handshake(mode[self._config.protocol])
        except Exception as error:
            self._failure = _innermost(error)
            if self._opened.is_set():  # Before that, `opened` reports it.
                self._log_failure("connection", error)
        finally:
            self._client = None
            self._ended.set()
            self._opened.set()

    async def _retry_handshake(self, mode: str) -> None:
        """Retry a failed handshake with the older protocol or with SSE.

        Call this while the handshake's error is being handled. It raises that error if neither
        applies.
        """
        first = self._rejection
        if self._stdio and self._stdio.process.has_exited and mode == "auto":
            # Some servers exit when they are asked for the newer protocol.
            await self._serve("legacy")
        elif first and first.status in _MAY_SPEAK_SSE and not self._config.transport:
            self._is_sse = True
            try:
                await self._serve(mode)
            finally:
                if self._rejection and self._rejection.status in _MAY_SPEAK_SSE:
                    self._rejection = first
        else:
            raise

    async def _serve(self, mode: str) -> None:
        async with AsyncExitStack() as stack:
            if self._config.url is None:
                process = self._unused_process or await ServerProcess.start(self._endpoint)
                self._stdio, self._unused_process = StdioServer(process, self._on_change), None
                stack.push_async_callback(self._stdio.stop)
            client = await stack.enter_async_context(self._new_client(mode))
            if mode == _FIRST_STATELESS_VERSION:  # A pinned version skips the handshake.
                found = await client.session.send_discover(mode)
                client.session.adopt(mcp_types.DiscoverResult.model_validate(found))
            tools = client.server_capabilities.tools
            if client.protocol_version >= _FIRST_STATELESS_VERSION and tools and tools.list_changed:
                listening = asyncio.Event()
                stack.callback(asyncio.create_task(self._listen(client, listening)).cancel)
                with suppress(TimeoutError):
                    await asyncio.wait_for(listening.wait(), _LISTEN_SECONDS)
            self._client = client
            self._opened.set()
            await self._ended.wait()
            self._client = None

    async def _listen(self, client: Client, has_tried: asyncio.Event) -> None:
        """Keep open the stream on which the stateless protocol announces changes.

        Missed announcements are not replayed, so a change is counted when the stream opens or ends.
        """
        delay = FIRST_LISTEN_DELAY_SECONDS
        while True:
            began = time.monotonic()
            try:
                async with client.listen(tools_list_changed=True) as subscription:
                    self._on_change()
                    has_tried.set()
                    try:
                        async for _ in subscription:
                            pass
                    finally:
                        self._on_change()
            except Exception as error:
                # A server that keeps refusing is not worth a warning for each try.
                level = logging.INFO if has_tried.is_set() else logging.WARNING
                self._log_failure("stream of announcements", error, level)
            has_tried.set()
            if time.monotonic() - began > _STABLE_STREAM_SECONDS:
                delay = FIRST_LISTEN_DELAY_SECONDS
            await asyncio.sleep(delay)
            delay = min(delay * 2, _LONGEST_DELAY_SECONDS)

    def _log_failure(self, part: str, error: Exception, level: int = logging.WARNING) -> None:
        why = self._redact(explanations.of_listing(_innermost(error), self._redact))
        logger.log(level, "The %s of the server %r failed: %r.", part, self._endpoint.name, why)

    def _new_client(self, mode: str) -> Client:
        return Client(
            self._transport(),
            mode=mode,
            cache=None,
            validate_tool_results=False,
            client_info=mcp_types.Implementation(
                name="hermes-kernel", version=version("hermes-kernel")
            ),
            middleware=[_catch_raw_result, NotificationFilter(self._on_notification)],
            elicitation_callback=self._on_form,
            elicitation_capabilities=mcp_types.ElicitationCapability(
                form=mcp_types.FormElicitationCapability()
            ),
            # Roots can replace a server's own folders, so even an empty list would change it.
            list_roots_callback=self._on_roots if self._config.roots else None,
        )

    async def _on_form(
        self, context: object, params: mcp_types.ElicitRequestParams
    ) -> mcp_types.ElicitResult:
        result = await self._endpoint.on_form(params.model_dump(by_alias=True, exclude_none=True))
        return mcp_types.ElicitResult.model_validate(result)

    async def _on_roots(self, context: object) -> mcp_types.ListRootsResult:
        return mcp_types.ListRootsResult.model_validate(roots_result(self._config.roots))

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[tuple[Any, Any]]:
        async with AsyncExitStack() as stack:
            if self._stdio is not None:
                read, write = self._stdio.streams()
            else:
                auth = self._account.auth()
                transport = http_streams(
                    self._config, auth, self._on_rejection, _on_acceptance, is_sse=self._is_sse
                )
                read, write = await stack.enter_async_context(transport)
            yield _WatchedStream(read, self._on_message, self._on_stream_end), write

    def _on_notification(self, message: MCPMessage[Any]) -> MCPMessage[Any]:
        # This runs in the read loop, and so before any later response is delivered.
        if message.method == LIST_CHANGED and self._stdio is None:
            self._on_change()
        return message

    def _on_change(self) -> None:
        self.changes += 1

    def _on_rejection(self, rejection: Rejection) -> None:
        if exchange := _exchange.get():
            exchange.rejection = rejection
        elif not self._opened.is_set():
            self._rejection = rejection

    def _on_message(self, message: object) -> None:
        """Fail the only open request on an error with no id, unless it concerns a notification."""
        if isinstance(message, mcp_types.JSONRPCError) and message.id is None:
            is_plain = len(self._open) == 1 and message.error.code != mcp_types.METHOD_NOT_FOUND
            for exchange in self._open if is_plain else ():
                if exchange.error is None:
                    exchange.error = MCPError.from_error_data(message.error)
                    exchange.abort.reschedule(0)

    def _on_stream_end(self) -> None:
        if self._opened.is_set():
            self.close()


def _on_acceptance() -> None:
    if exchange := _exchange.get():
        exchange.is_accepted = True


async def _catch_raw_result(message: MCPMessage[Any], call_next: SendNext) -> Result:
    """Take the raw result, and give the SDK a placeholder.

    The SDK would coerce hints, and reject a whole reply for one odd part.
    """
    try:
        result = await call_next(message)
    except PostFailed as error:
        # This is the error with which the streamable HTTP transport fails a request.
        raise MCPError(mcp_types.INTERNAL_ERROR, "the HTTP request failed") from error
    if message.is_notification:
        return result
    result = as_it_was_sent(result)
    if (exchange := _exchange.get()) is None:
        return dict(json.loads(json.dumps(result, ensure_ascii=False).encode(errors="replace")))
    exchange.result = result
    empty = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    if message.method == "tools/list":
        return {**empty, "tools": _with_header_parameters(result), "nextCursor": "more"}
    return {**empty, "content": []}


def _with_header_parameters(page: Result) -> list[Any]:
    """Return the tools that the SDK must know, as it copies some of their arguments to headers."""
    tools = page.get("tools")
    return [
        {"name": tool.get("name"), "inputSchema": tool.get("inputSchema")}
        for tool in (tools if isinstance(tools, list) else [])
        if isinstance(tool, dict) and "x-mcp-header" in str(tool.get("inputSchema"))
    ]


class _WatchedStream:
    """Reports a transport's messages and their end, which the SDK's client keeps to itself."""

    def __init__(
        self, stream: Any, on_message: Callable[[object], None], on_end: Callable[[], None]
    ) -> None:
        self._stream = stream
        self._on_message = on_message
        self._on_end = on_end

    @property
    def last_context(self) -> Any:
        """The context variables of the request on whose HTTP stream the latest message came."""
        return getattr(self._stream, "last_context", None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._stream)
        self._on_message(getattr(item, "message", None))
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._on_end()
        await self._stream.aclose()


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
