"""Puts into words what went wrong with a server, with the server's own explanation."""

import json
from collections.abc import Callable

import httpx2
import mcp_types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from hermes_host.tools.mcp.http import PostFailed, Rejection, tls_failure
from hermes_host.tools.servers.base import BadAnswer, NoAnswer
from hermes_kernel.text import clean, clip
from hermes_stubs.text import one_line

_MAX_QUOTED_BYTES = 1000

Redact = Callable[[str], str]


def of_rejection(rejection: Rejection, redact: Redact, login: str | None) -> str:
    """Explain an HTTP error, in sentences that start with a space.

    `login` is the command that logs in with OAuth, if that may help.
    """
    words = f" It answered HTTP {rejection.status}"
    if rejection.status in (401, 403):
        words += ": check the credentials in its entry"
        words += f", or run {login} if it uses OAuth" if login and rejection.status == 401 else ""
    if rejection.retry_after is not None:
        words += f". It asks to wait {rejection.retry_after} s (Retry-After)"
    said = _quoted(rejection.body, redact)
    return f"{words}. It said: {said.removesuffix('.')}." if said else f"{words}."


def of_call(error: MCPError, redact: Redact, diagnosis: str) -> NoAnswer | BadAnswer:
    """Return the exception for a failed call, which says whether the call may have run."""
    if isinstance(_network_error(error), httpx2.ConnectError | httpx2.ConnectTimeout):
        return NoAnswer("cannot be reached", may_have_run=False)
    is_lost = isinstance(error, ConnectionClosedError) or _network_error(error) is not None
    if is_lost or error.message.startswith("SSE stream"):
        return NoAnswer(f"was lost ({error.message})", may_have_run=True, more=diagnosis)
    if error.code == mcp_types.PARSE_ERROR:
        return BadAnswer(f"may have run, but {error.message}{_details(error, redact)}.")
    return BadAnswer(f"failed: {error.message} (error {error.code}){_details(error, redact)}")


def of_listing(error: BaseException, redact: Redact) -> str:
    """Return a clause that says why a server could not be listed."""
    if isinstance(error, FileNotFoundError):
        return f"{error.filename!r} was not found; check its command and cwd"
    # An HTTP error's own text is not shown, since it holds the URL and so perhaps a token.
    if cause := _network_error(error):
        return tls_failure(cause) or f"the HTTP request failed ({type(cause).__name__})"
    details = _details(error, redact) if isinstance(error, MCPError) else ""
    return (str(error) or type(error).__name__).removesuffix(".") + details


def _network_error(error: BaseException) -> httpx2.HTTPError | None:
    cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
    cause = cause.__cause__ if isinstance(cause, PostFailed) else cause
    return cause if isinstance(cause, httpx2.HTTPError) else None


def _details(error: MCPError, redact: Redact) -> str:
    if (data := error.error.data) in (None, "", {}, []):
        return ""
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return f": {_quoted(text, redact)}"


def _quoted(text: str, redact: Redact) -> str:
    # The text is redacted before it is cut, since half a secret would not be recognised.
    return clip(one_line(clean(redact(text))), _MAX_QUOTED_BYTES)
