"""A configured MCP server: keeps it connected and its listing current, and sends it requests."""

import asyncio
import logging
import math
import re
import time
from collections import Counter
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, replace
from typing import Any
from weakref import ref

from hermes_host.processes.confined import ConfinedProcess
from hermes_host.tasks import Tasks, run_cpu_bound
from hermes_host.tools.servers.base import (
    BadAnswer,
    Connector,
    Endpoint,
    NoAnswer,
    NotListed,
    RawListing,
    ServerConnection,
    SessionExpired,
)
from hermes_host.tools.servers.calls import Asker, OpenCall, current_call, pass_form_on
from hermes_host.tools.servers.listing import prompt_tools, read_tools, resource_tools
from hermes_host.tools.tool import Result, Tool
from hermes_kernel.errors import ToolFailed, ToolUnavailable
from hermes_stubs.text import printable, shorten

MAX_INSTRUCTIONS_LENGTH = 4096
QUICK_TOOLS = 500
"""Work on more tools than this is done off the event loop."""

_FAILURES_WITHOUT_PAUSE = 4
_FORGET_FAILURES_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 30.0
_SILENCES_BEFORE_A_RESTART = 3

_SIGNS_OF_A_SANDBOX = re.compile(
    r"Read-only file system|Permission denied|not permitted|No such file|resource busy|Hook\("
    r"|unreachable|name resolution|resolve host|E(ROFS|ACCES|NOENT|NETUNREACH|AI_AGAIN)"
)

logger = logging.getLogger("hermes_host.servers")


@dataclass(frozen=True)
class _Listing:
    """When a listing was requested, on which connection, and that connection's `changes` then."""

    connection: ServerConnection
    changes: int
    asked_at: float


class Server:
    """One configured server. It outlives its connections, and opens a new one when it must."""

    def __init__(
        self,
        endpoint: Endpoint,
        connect: Connector,
        on_change: Callable[[], None],
        on_listing: Callable[["Server", RawListing], None],
    ) -> None:
        """`on_listing` gets the server's first listing, and each one that differs from the last."""
        self.name = endpoint.name
        self.config = endpoint.config
        self.state_dir = endpoint.state_dir
        self.tools: dict[str, Tool] | None = None
        """The latest listing, however old. Only `is_current` says whether to act on it."""
        self.is_stored = False
        """Whether `tools` and `instructions` come from a listing that an earlier host stored."""
        self.stored_at: float | None = None
        """The Unix time of the stored listing, if that is good enough for the server to wait."""
        self.is_lazy = False
        self.instructions = ""
        """The server's own words on how to use it, cut to a bounded length."""
        self.failure: str | None = None
        """Why the latest attempt to list it failed, if it did."""
        self.started_at: float | None = None
        self._endpoint = endpoint
        self._confined: ConfinedProcess | None = None
        """The latest process, if the server runs in a sandbox."""
        self._connect = connect
        self._on_change, self._on_listing = on_change, on_listing
        self._silences = 0
        """How many listings in a row the connection has left unanswered."""
        self._connection: ServerConnection | None = None
        self._open_calls: Counter[ServerConnection] = Counter()
        self._calls: dict[OpenCall, None] = {}
        self._backoff = Backoff()
        self._closing = Tasks()
        self._listing: _Listing | None = None
        self._refresh: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._connection.is_open

    @property
    def is_waiting(self) -> bool:
        """Whether it has not started, and its stored listing stands in for it until it must."""
        return self.is_lazy and self.started_at is None and self.stored_at is not None

    @property
    def is_unlisted(self) -> bool:
        """Whether it should list its tools, and has not yet done so."""
        return self.tools is None or (self.is_stored and not self.is_waiting)

    def use_stored(self, raw: RawListing, stored_at: float | None) -> None:
        """Describe the server by a stored listing until it answers. That is never current."""
        self.tools, self.instructions = self._read(raw), self._instructions_of(raw)
        self.is_stored, self.stored_at = True, stored_at
        self._on_change()

    def is_current(self, since: float) -> bool:
        """Return whether `tools` was requested after `since`, and nothing has put it in doubt."""
        listing = self._listing
        return (
            listing is not None
            and listing.asked_at >= since
            and listing.connection.is_open
            and listing.connection.changes == listing.changes
        )

    def refresh(self) -> asyncio.Task[None]:
        """Connect if need be, and list the tools.

        One refresh runs at a time, so an older listing never replaces a newer one.
        """
        if self._refresh is None or self._refresh.done():
            self.started_at = self.started_at or time.monotonic()
            # A connection outlasts its first caller, so it must not inherit that caller's context.
            listing = self._connect_and_list()
            self._refresh = asyncio.create_task(listing, name="hermes-listing", context=Context())
        return self._refresh

    async def request(self, method: str, params: dict[str, Any], name: str, asker: Asker) -> Result:
        """Send one request for the tool `name`. Call it only while the listing is current."""
        assert self._listing is not None
        if self._confined is not None:
            self._check_confined(self._confined, params, name)
        connection, seconds = self._listing.connection, self.config.timeout
        call = OpenCall(asker, seconds)
        self._calls[call], token = None, current_call.set(ref(call))
        self._open_calls[connection] += 1
        try:
            async with call.timer:
                result = await connection.request(method, params, call.restart_timer)
        except TimeoutError:
            why = f"gave no answer in {seconds:g} s (mcp_servers.{self.name}.timeout)"
            raise self._unavailable(name, NoAnswer(why, may_have_run=True)) from None
        except NoAnswer as error:
            raise self._unavailable(name, error) from None
        except BadAnswer as error:
            raise ToolFailed(f"{name} {error}", name) from None
        finally:
            call.ended.set_result(None)
            del self._calls[call]
            current_call.reset(token)
            self._end_call(connection)
        if self._confined is not None and result.get("isError"):
            content = result.get("content")
            if isinstance(content, list) and _SIGNS_OF_A_SANDBOX.search(str(content)):
                content.append({"type": "text", "text": f"{self._sandbox_advice()}."})
        return result

    async def close(self) -> None:
        self._closed = True
        self._drop_connection()
        for connection in self._open_calls:
            self._closing.start(connection.close())
        if self._refresh is not None:
            self._refresh.cancel()
            await asyncio.wait([self._refresh])
        await self._closing.wait()

    def _check_confined(self, process: ConfinedProcess, params: dict[str, Any], name: str) -> None:
        arguments = params.get("arguments") or {}
        if process.is_outdated(arguments):
            # The broker then takes the call through the gate again, which starts a new process.
            self._listing = None
            self._drop_connection()
            raise SessionExpired
        if problem := process.problem_with(arguments):
            raise ToolFailed(f"{name} did not run: {problem}", name)

    async def _confine(self, *arguments: Any) -> ConfinedProcess:
        self._confined = await self._endpoint.confine(*arguments)
        return self._confined

    async def _on_form(self, params: Any) -> Result:
        return await pass_form_on(list(self._calls), params)

    def _sandbox_advice(self) -> str:
        return (
            f"The server runs in a sandbox. If it needs more, the user can add to mcp_servers."
            f"{self.name} `sandbox: {{read: [PATH], write: [PATH], network: true}}`, or turn the "
            "sandbox off with `sandbox: false`"
        )

    def _unavailable(self, name: str, error: NoAnswer) -> ToolUnavailable:
        fate = "may have run, and is not sent again" if error.may_have_run else "did not run"
        message = f"The server {self.name!r} {error.why}. The call to {name!r} {fate}.{error.more}"
        return ToolUnavailable(message, name, error.may_have_run)

    async def _connect_and_list(self) -> None:
        if self._backoff.is_pausing:
            return
        # An HTTP server that has restarted shows it only by failing a request.
        attempts = 2 if self.is_connected else 1
        for _ in range(attempts):
            problem = self.config.problem
            failure = NotListed(problem) if problem else await self._try_to_list()
            was_stuck = self._silences >= _SILENCES_BEFORE_A_RESTART
            if failure is None or failure.is_busy or self.is_connected or was_stuck:
                break
        if failure is None:
            if self.failure is not None or attempts == 1:
                logger.info("The server %r lists %d tools.", self.name, len(self.tools or ()))
            self.failure, self._backoff = None, Backoff()
            return
        why = self._endpoint.redactor.text(str(failure)).removesuffix(".")
        if not problem and self.config.effective_sandbox:
            why += f". {self._sandbox_advice()}"
        if not problem:
            pause = self._backoff.count_failure(failure.retry_after, is_busy=failure.is_busy)
            if pause:
                why += f". It is not tried again for {pause:g} s"
        self.failure, self._listing = why, None
        if self.is_stored:
            self.tools, self.instructions, self.is_stored = None, "", False
            self._on_change()
        logger.info("The server %r is unavailable: %r.", self.name, why)

    async def _try_to_list(self) -> NotListed | None:
        if self._closed:
            return NotListed("it has been closed")
        if self._connection is None or not self._connection.is_open:
            self._drop_connection()
            endpoint = replace(
                self._endpoint, config=self.config, confine=self._confine, on_form=self._on_form
            )
            self._connection, self._silences = await self._connect(endpoint), 0
        connection, seconds = self._connection, self.config.connect_timeout
        try:
            async with asyncio.timeout(seconds):
                await connection.opened()
                listing = _Listing(connection, connection.changes, time.monotonic())
                await self._adopt(await connection.raw_listing(), listing)
                self._silences = 0
                return None
        except TimeoutError:
            key = f"mcp_servers.{self.name}.connect_timeout"
            why = f"it gave no answer in {seconds:g} s ({key}).{self._stop_if_stuck(connection)}"
            failure = NotListed(why + connection.diagnosis())
        except NotListed as error:
            failure, self._silences = error, 0
        except RecursionError:
            failure = NotListed("its listing is nested too deeply")
        # An open connection is kept for a stdio server, whose state a new process would lose, and
        # for a busy HTTP server, which a new handshake would burden.
        if not connection.is_open or (self.config.url is not None and not failure.is_busy):
            self._drop_connection()
        return failure

    def _stop_if_stuck(self, connection: ServerConnection) -> str:
        """Count a listing that got no answer. After several, end the process and say so."""
        # Many servers answer nothing while they work on a call.
        if self.config.url is None and connection not in self._open_calls:
            self._silences += 1
        if self._silences < _SILENCES_BEFORE_A_RESTART:
            return ""
        self._drop_connection()
        return (
            f" That has happened {self._silences} times in a row, so its process is being stopped. "
            "The next call starts a new one, which lacks any state that the old one held."
        )

    async def _adopt(self, raw: RawListing, listing: _Listing) -> None:
        is_quick = len(raw.tools) <= QUICK_TOOLS
        tools = self._read(raw) if is_quick else await run_cpu_bound(self._read, raw)
        instructions = self._instructions_of(raw)
        if tools is not self.tools or instructions != self.instructions or self.is_stored:
            self.tools, self.instructions, self.is_stored = tools, instructions, False
            self._on_change()
            self._on_listing(self, raw)
        self._listing = listing

    def _instructions_of(self, raw: RawListing) -> str:
        # The text is redacted before it is cut, since half a secret would not be recognised.
        instructions = self._endpoint.redactor.text(raw.instructions).strip()
        return shorten(printable(instructions), MAX_INSTRUCTIONS_LENGTH)

    def _read(self, raw: RawListing) -> dict[str, Tool]:
        for entry in raw.tools:
            if isinstance(entry, dict) and "description" in entry:
                entry["description"] = self._endpoint.redactor.value(entry["description"])
        # A real tool with the name of one of these four takes its place, with its own hints.
        tools = resource_tools(self.name) if raw.resources else {}
        tools |= prompt_tools(self.name) if raw.prompts else {}
        tools |= read_tools(self.name, raw.tools)
        if self.tools is None or len(tools) != len(self.tools):
            return tools
        # Unchanged tools are kept, because their schemas are already compiled.
        is_same = all(self.tools.get(name) == tool for name, tool in tools.items())
        return self.tools if is_same else tools

    def _drop_connection(self) -> None:
        """Stop using the connection. It is closed once its calls have ended."""
        connection, self._connection = self._connection, None
        if connection is not None and connection not in self._open_calls:
            self._closing.start(connection.close())

    def _end_call(self, connection: ServerConnection) -> None:
        self._open_calls[connection] -= 1
        if not self._open_calls[connection]:
            del self._open_calls[connection]
            if connection is not self._connection and not self._closed:
                self._closing.start(connection.close())


class Backoff:
    """Keeps a loop of calls from trying again and again to reach a server that refuses."""

    def __init__(self) -> None:
        self._failures = 0
        self._until = -math.inf

    @property
    def is_pausing(self) -> bool:
        return time.monotonic() < self._until

    def count_failure(self, retry_after: float | None, *, is_busy: bool) -> float:
        """Count a failure, and return the pause in seconds.

        Unless the server is busy, the first few failures cause no pause, so that a fix shows at
        once.
        """
        now = time.monotonic()
        is_recent = now < self._until + _FORGET_FAILURES_SECONDS
        self._failures = self._failures + 1 if is_recent else 1
        counted = self._failures - (0 if is_busy else _FAILURES_WITHOUT_PAUSE)
        ours = min(2 ** min(counted - 1, 10), _LONGEST_PAUSE_SECONDS) if counted > 0 else 0
        pause = retry_after or ours
        self._until = now + pause
        return pause
