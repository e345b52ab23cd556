"""A configured MCP server: keeps it connected and its listing current, and sends it requests."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import mcp_types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from hermes_host.policy.config import ServerConfig
from hermes_host.policy.redaction import Redactor
from hermes_host.processes.reaper import Reaper
from hermes_host.tools.connection import Connection
from hermes_host.tools.http import ReplyTooLarge
from hermes_host.tools.listing import all_pages, read_tools
from hermes_host.tools.oauth import Account, TokenRejected
from hermes_host.tools.resources import prompt_tools, resource_tools
from hermes_host.tools.tls import tls_failure
from hermes_host.tools.tool import Result, Tool
from hermes_kernel.errors import ToolFailed, ToolUnavailable


class SessionExpired(Exception):
    """The server turned a request away unread, so it may be sent again after a new listing."""


@dataclass(frozen=True)
class _Listing:
    connection: Connection
    changes: int
    asked_at: float


class Server:
    def __init__(
        self,
        name: str,
        config: ServerConfig,
        state_dir: Path,
        reaper: Reaper,
        redactor: Redactor,
        on_change: Callable[[], None],
    ) -> None:
        self.name = name
        self.config = config
        self.state_dir = state_dir
        self.tools: dict[str, Tool] | None = None
        """The latest listing, however old. Only `is_current` says whether to act on it."""
        self.failure: str | None = None
        """Why the latest attempt to list it failed, if it did."""
        self.started_at: float | None = None
        self._account = Account(name, config, state_dir, redactor.learn)
        self._redactor = redactor
        self._reaper = reaper
        self._on_change = on_change
        self._connection: Connection | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._listing: _Listing | None = None
        self._refresh: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._connection.is_open

    def is_current(self, since: float) -> bool:
        """Whether `tools` was asked for after `since`, and nothing has put it in doubt."""
        listing = self._listing
        return (
            listing is not None
            and listing.asked_at >= since
            and listing.connection.is_open
            and listing.connection.changes == listing.changes
        )

    def refresh(self) -> asyncio.Task[None]:
        """Connect if need be, and list. One runs at a time, so no listing overtakes a newer one."""
        if self._refresh is None or self._refresh.done():
            self.started_at = self.started_at or time.monotonic()
            self._refresh = asyncio.create_task(self._connect_and_list(), name="hermes-listing")
        return self._refresh

    async def request(self, method: str, params: dict[str, Any], name: str) -> Result:
        """Send one request for the tool `name`. Call it only while the listing is current."""
        assert self._listing is not None
        connection, seconds = self._listing.connection, self.config.timeout
        try:
            async with asyncio.timeout(seconds):
                result = await connection.request(method, params)
        except TimeoutError:
            why = f"gave no answer in {seconds:g} s (mcp_servers.{self.name}.timeout)"
            raise self._unavailable(name, why, "", may_have_run=True) from None
        except SessionNotFoundError:
            connection.close()
            raise SessionExpired from None
        except TokenRejected as rejection:
            if not rejection.already_renewed:
                connection.changes += 1  # The next listing renews the token.
            raise SessionExpired from None
        except OAuthError as error:
            why = f"refused: {self._account.explain(error)}"
            raise self._unavailable(name, why, "", may_have_run=False) from None
        except MCPError as error:
            connection.changes += 1  # Perhaps it has restarted, or no longer has the tool.
            raise self._translate(error, name, connection) from None
        if result.get("resultType") == "input_required":
            raise ToolFailed(f"{name} asks for input from a person, which cells cannot give.", name)
        return result

    async def close(self) -> None:
        self._closed = True
        self._drop_connection()
        if self._refresh is not None:
            self._refresh.cancel()
            await asyncio.wait([self._refresh])
        if self._closing:
            await asyncio.wait(self._closing)

    def _translate(self, error: MCPError, name: str, connection: Connection) -> Exception:
        if isinstance(error.__cause__, ReplyTooLarge):
            return ToolFailed(f"{name} ran, but {error.__cause__}.", name)
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return self._unavailable(name, "cannot be reached", "", may_have_run=False)
        if isinstance(error, ConnectionClosedError) or error.message.startswith("SSE stream"):
            why = f"was lost ({error.message})"
            return self._unavailable(name, why, connection.diagnosis(), may_have_run=True)
        if (
            error.message == "Server returned an error response"
        ):  # The SDK's word for an HTTP error.
            return self._unavailable(name, "failed", connection.diagnosis(), may_have_run=True)
        if error.code == mcp_types.PARSE_ERROR:
            return ToolFailed(f"{name} may have run, but {error.message}.", name)
        return ToolFailed(f"{name} failed: {error.message} (error {error.code})", name)

    def _unavailable(self, name: str, why: str, more: str, *, may_have_run: bool) -> Exception:
        fate = "may have run, and is not sent again" if may_have_run else "did not run"
        message = f"The server {self.name!r} {why}. The call to {name!r} {fate}.{more}"
        return ToolUnavailable(message, name, may_have_run)

    async def _connect_and_list(self) -> None:
        # An HTTP server that has restarted shows it only by failing a request.
        attempts = 2 if self.is_connected else 1
        for _ in range(attempts):
            failure = self.config.problem or await self._try_to_list()
            self.failure = failure and self._redactor.text(failure)
            if self.failure is None or self.is_connected:
                break
        if self.failure is not None:
            self._listing = None

    async def _try_to_list(self) -> str | None:
        if self._closed:
            return "it has been closed"
        if self._connection is None or not self._connection.is_open:
            self._drop_connection()
            self._connection = Connection(self.config, self._reaper, self._account)
        connection, seconds = self._connection, self.config.connect_timeout
        try:
            async with asyncio.timeout(seconds):
                await self._list(connection)
        except TimeoutError:
            why = f"it gave no answer in {seconds:g} s (mcp_servers.{self.name}.connect_timeout)"
        except FileNotFoundError as error:
            why = f"{error.filename!r} was not found; check its command and cwd"
        except OAuthError as error:
            self._drop_connection()
            return self._account.explain(error)
        except Exception as error:
            why = _describe(error)
        else:
            return None
        # A process that merely fails to list may still be working on earlier calls.
        if connection.is_http or not connection.is_open:
            self._drop_connection()
        return f"{why}.{connection.diagnosis()}".removesuffix(".")

    async def _list(self, connection: Connection) -> None:
        capabilities = await connection.opened()
        listing = _Listing(connection, connection.changes, time.monotonic())
        try:
            entries = await all_pages(partial(connection.request, "tools/list"), "tools")
        except MCPError as error:
            if capabilities.tools is not None or error.code != mcp_types.METHOD_NOT_FOUND:
                raise
            entries = []
        for entry in entries:
            if isinstance(entry, dict) and "description" in entry:
                entry["description"] = self._redactor.value(entry["description"])
        # A real tool with the name of one of these four takes its place, with its own hints.
        tools = resource_tools(self.name) if capabilities.resources is not None else {}
        tools |= prompt_tools(self.name) if capabilities.prompts is not None else {}
        tools |= read_tools(self.name, entries)
        self._listing = listing
        if tools != self.tools:  # Otherwise keep the old, whose schemas are compiled.
            self.tools = tools
            self._on_change()

    def _drop_connection(self) -> None:
        if (connection := self._connection) is not None:
            self._connection = None
            connection.close()
            self._closing.add(connection.owner)
            connection.owner.add_done_callback(self._closing.discard)


def _describe(error: Exception) -> str:
    # Not the text of an HTTP error, which holds the URL and so perhaps a token.
    cause = error.__cause__ if isinstance(error.__cause__, httpx2.HTTPError) else error
    if isinstance(cause, httpx2.HTTPError):
        return tls_failure(cause) or f"the HTTP request failed ({type(cause).__name__})"
    return (str(error) or type(error).__name__).removesuffix(".")
