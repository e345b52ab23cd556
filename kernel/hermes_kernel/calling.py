"""The ways to call a tool, and whether a failed call raises or returns its error."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from hermes_kernel import errors, text
from hermes_kernel.arguments import encode_arguments
from hermes_kernel.channel import rpc, tickets
from hermes_kernel.channel.results import result_in, value_in

_MAX_NOTES = 5
_MAX_NOTE_BYTES = 2000

# A name for the host to resolve, or [server, original name].
Target = str | list[str]
# A callback for each call of a batch that ends. Its argument says whether the call failed.
Advance = Callable[[bool], None]


@contextmanager
def _unwatched(name: str, total: int) -> Iterator[Advance]:
    yield lambda failed: None


watch_batch: Callable[[str, int], AbstractContextManager[Advance]] = _unwatched
"""Follows the progress of a batch. A notebook's kernel replaces it with a progress bar."""


def call(name: str, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> Any:
    """Call a tool by `server/tool` or by its stub name. The host alone decides whether it runs."""
    if not isinstance(name, str) or not isinstance(arguments, Mapping | None):
        usage = 'call() takes a name and a dict, as in call("server/tool", {"key": "value"}).'
        return failures.deliver(errors.InvalidArguments(usage, "call"))
    return call_blocking(name, {**(arguments or {}), **more})


def call_blocking(target: Target, arguments: Mapping[str, Any]) -> Any:
    try:
        return value_in(rpc.host.request("call", **_fields(target, arguments)))
    except errors.ToolError as error:
        return failures.deliver(error)


async def call_async(target: Target, arguments: Mapping[str, Any]) -> Any:
    try:
        return value_in(await rpc.host.request_async("call", **_fields(target, arguments)))
    except errors.ToolError as error:
        return failures.deliver(error)


def call_raw(target: Target, arguments: Mapping[str, Any]) -> dict[str, Any]:
    try:
        answer = rpc.host.request("call", raw=True, **_fields(target, arguments))
        return result_in(answer)
    except errors.ToolError as error:
        return failures.deliver(error)


def call_many(
    target: Target,
    name: str,
    items: Iterable[Mapping[str, Any]],
    concurrency: int,
    return_exceptions: bool,
) -> list[Any]:
    """Make the calls of a `.map`, and return their values in the order of `items`.

    Unless errors are returned, no call starts after the first failure. That error is raised once
    the open calls have ended, and carries the results so far.
    """
    batch = list(items)
    goes_on = return_exceptions or failures.are_returned
    try:
        number = _admit_batch(target, name, batch, concurrency, stops=not goes_on)
    except errors.ToolError as error:
        value = failures.deliver(error)
        return [error if return_exceptions else dict(value) for _ in batch]
    with watch_batch(name, len(batch)) as advance:
        outcomes = _run_batch(target, batch, number, concurrency, advance, stops=not goes_on)
    if goes_on:
        ordered = [outcomes[index] for index in range(len(batch))]
        return ordered if return_exceptions else [_as_value(outcome) for outcome in ordered]
    values = {i: value for i, value in outcomes.items() if not isinstance(value, errors.ToolError)}
    results = [values.get(index) for index in range(len(batch))]
    for outcome in outcomes.values():
        if isinstance(outcome, errors.ToolError):
            outcome.results, outcome.finished = results, sorted(values)
            raise outcome
    return results


def _admit_batch(
    target: Target, name: str, batch: list[Any], concurrency: int, *, stops: bool
) -> int | None:
    """Check a batch against the budget, and announce its calls if the host asks for them.

    Returns the number that the host gave to the batch, or None if it was not announced.
    """
    if not all(isinstance(item, Mapping) for item in batch):
        raise errors.InvalidArguments(f"{name}.map takes one dict of arguments a call.", name)
    if not isinstance(concurrency, int) or concurrency < 1:
        raise errors.InvalidArguments(f"{name}.map needs a concurrency of 1 or more.", name)
    if batch and rpc.host.request("afford", target=target, count=len(batch)):
        calls = [encode_arguments(item) for item in batch]
        # If the batch is too large for one request, each call gets its own approval request.
        with suppress(errors.InvalidArguments):
            return int(rpc.host.request("announce", target=target, calls=calls, stops=stops))
        # Nobody can be shown the whole batch, so it has to fit the budget as it is.
        rpc.host.request("afford", target=target, count=len(batch), can_announce=False)
    return None


def _as_value(outcome: Any) -> Any:
    return failures.deliver(outcome) if isinstance(outcome, errors.ToolError) else outcome


def _run_batch(
    target: Target,
    batch: list[Mapping[str, Any]],
    number: int | None,
    concurrency: int,
    advance: Advance,
    *,
    stops: bool,
) -> dict[int, Any]:
    """Return each item's value or error by position, in the order in which they finished."""
    window = min(concurrency, rpc.MAX_CONCURRENT_CALLS)
    outcomes: dict[int, Any] = {}
    positions: dict[bytes, int] = {}
    sent, stopped = 0, False
    with rpc.host.exchange() as exchange:
        while True:
            has_more = sent < len(batch) and not stopped
            if not has_more and not positions:
                break
            try:
                if has_more and len(positions) < window:
                    index = sent
                    sent += 1
                    place = {} if number is None else {"place": [number, index]}
                    positions[exchange.send("call", _fields(target, batch[index]) | place)] = index
                else:
                    request_id, reply = exchange.receive()
                    index = positions.pop(request_id)
                    outcomes[index] = value_in(rpc.outcome(reply))
                    advance(False)
            except errors.ToolError as error:
                outcomes[index] = error
                stopped = stops
                advance(True)
    return outcomes


def _fields(target: Target, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {"target": target, "arguments": encode_arguments(arguments)}


class Failures:
    """Whether the running cell's failed calls raise or return, and which failures it has had."""

    def __init__(self) -> None:
        self.begin(None, are_returned=False)

    def begin(self, ticket: str | None, *, are_returned: bool) -> None:
        self.are_returned = are_returned
        self.notes: list[dict[str, str]] = []
        """Entries for the result's `tool_errors`, since the host does not see what fails here."""
        self._ticket = ticket

    def note(self, error: errors.ToolError) -> None:
        if len(self.notes) < _MAX_NOTES and tickets.current.get() == self._ticket:
            invalid = isinstance(error, errors.InvalidArguments)
            self.notes.append(
                {
                    "tool": text.clip(error.tool, _MAX_NOTE_BYTES),
                    "reason": "invalid" if invalid else "failed",
                    "error": text.clip(str(error), _MAX_NOTE_BYTES),
                }
            )

    def deliver(self, error: errors.ToolError) -> dict[str, Any]:
        """Raise the error, or under `tool_errors: return` give the value that stands for it."""
        if not self.are_returned:
            raise error
        self.note(error)
        return {"error": str(error)}


failures = Failures()
