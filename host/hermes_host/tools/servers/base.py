"""What the host needs of a connection to a server. Nothing here imports the SDK."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from hermes_host.config.models import Config, ServerConfig
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.processes.confined import ConfinedProcess
from hermes_host.processes.reaper import Reaper
from hermes_host.tools.tool import Result

OnProgress = Callable[[], None]

trace_fields: ContextVar[dict[str, str]] = ContextVar("hermes_trace_fields")
"""The fields to add to the `_meta` of the call that this task serves, if the call is traced."""


class SessionExpired(Exception):
    """The server turned a request away unread, so it may be sent again after a new listing."""


class NotListed(Exception):
    """The server could not be reached or listed. The message is a clause that says why."""

    def __init__(self, why: str, retry_after: int | None = None, *, is_busy: bool = False) -> None:
        super().__init__(why)
        self.retry_after, self.is_busy = retry_after, is_busy


class NoAnswer(Exception):
    """A request got no answer.

    `why` follows the server's name in a sentence, and `more` is whole sentences.
    """

    def __init__(self, why: str, may_have_run: bool, more: str = "") -> None:
        super().__init__(why)
        self.why, self.may_have_run, self.more = why, may_have_run, more


class BadAnswer(Exception):
    """The server answered, but with no result. The message follows the tool's name."""


@dataclass(frozen=True)
class RawListing:
    """What a server lists. `tools` holds the entries as they were sent, unchecked."""

    tools: list[Any]
    resources: bool = False
    prompts: bool = False
    instructions: str = ""
    """What the server said at the handshake about how to use it."""


class ListingStore(Protocol):
    """Keeps the fields of each server's `RawListing` from one host to the next."""

    def read(self, config: Config, server: str) -> tuple[dict[str, Any], float | None] | None:
        """Return the fields, and when this very entry listed them. That is None if it did not."""

    def write(self, config: Config, server: str, listing: dict[str, Any]) -> None: ...


def roots_result(roots: Iterable[Path]) -> Result:
    """Return the result of `roots/list`."""
    return {"roots": [{"uri": root.absolute().as_uri(), "name": root.name} for root in roots]}


async def _cancel_form(_: Any) -> Result:
    return {"action": "cancel"}


@dataclass(frozen=True)
class Endpoint:
    """Everything that is needed to connect to one server."""

    name: str
    config: ServerConfig
    state_dir: Path
    reaper: Reaper
    redactor: Redactor
    confine: Callable[..., Awaitable[ConfinedProcess]]
    """Starts the server in a sandbox.

    It takes the server's config, the command, its environment and callbacks for stdout and stderr.
    """
    on_form: Callable[[Any], Awaitable[Result]] = _cancel_form
    """Takes the parameters of a server's `elicitation/create`, and returns its result."""


class ServerConnection(Protocol):
    """One connection to a server. It is never reopened."""

    @property
    def changes(self) -> int:
        """A count that goes up whenever the listing may have changed."""

    @property
    def is_open(self) -> bool: ...

    async def opened(self) -> None:
        """Wait for the handshake. Raises NotListed."""

    async def raw_listing(self) -> RawListing:
        """Ask the server for its listing. Raises NotListed."""

    async def request(self, method: str, params: dict[str, Any], on_progress: OnProgress) -> Result:
        """Send a request, which must reach the transport before this coroutine first yields.

        Raises SessionExpired, NoAnswer and BadAnswer.
        """

    def diagnosis(self) -> str:
        """Return what else is known about a failure, as sentences that start with a space."""

    def close(self) -> "asyncio.Future[None]":
        """Begin to close. The future ends when that is done."""


Connector = Callable[[Endpoint], Awaitable[ServerConnection]]
