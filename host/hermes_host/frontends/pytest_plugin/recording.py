"""Connections that record a real server, and connections that play a recording back.

Both sit beneath the gate, so a test's calls are checked as they are in production.
"""

import asyncio
import copy
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from hermes_host.frontends.pytest_plugin.choosing import ArgumentChoice
from hermes_host.frontends.pytest_plugin.fakes import Fakes, NoServer
from hermes_host.frontends.pytest_plugin.recording_file import (
    AGAIN,
    ENCODED,
    Listing,
    RecordedCall,
    RecordedLoss,
    Scrubber,
    Track,
    matches,
)
from hermes_host.frontends.pytest_plugin.report import FailureReport
from hermes_host.tools.servers.base import (
    BadAnswer,
    NoAnswer,
    NotListed,
    OnProgress,
    RawListing,
    ServerConnection,
    SessionExpired,
)
from hermes_host.tools.tool import Answer, Result, Send, Tool
from hermes_kernel.errors import InvalidArguments, ToolUnavailable
from hermes_kernel.text import clip
from hermes_stubs.spec import ToolId

_MAX_SHOWN_CALLS = 3


def _exchange(method: str, params: dict[str, Any]) -> RecordedCall:
    if method == "tools/call":
        return RecordedCall(tool=params["name"], arguments=params["arguments"])
    return RecordedCall(method=method, arguments=params)


class RecordingConnection:
    """Passes everything on to a real server, and adds its listings and calls to a track."""

    def __init__(self, real: ServerConnection, track: Track, report: FailureReport) -> None:
        self._real = real
        self._track = track
        self._report = report

    @property
    def changes(self) -> int:
        return self._real.changes

    @property
    def is_open(self) -> bool:
        return self._real.is_open

    async def opened(self) -> None:
        try:
            await self._real.opened()
        except NotListed as error:
            self._record_listing(Listing(unavailable=str(error)))
            raise

    async def raw_listing(self) -> RawListing:
        try:
            raw = await self._real.raw_listing()
        except NotListed as error:
            self._record_listing(Listing(unavailable=str(error)))
            raise
        tools = copy.deepcopy(raw.tools)
        self._record_listing(Listing(tools=tools, resources=raw.resources, prompts=raw.prompts))
        return raw

    async def request(self, method: str, params: dict[str, Any], on_progress: OnProgress) -> Result:
        exchange = _exchange(method, params)
        self._track.calls.append(exchange)
        try:
            exchange.result = await self._real.request(method, params, on_progress)
        except SessionExpired:  # The call will be sent again, and is recorded then.
            self._track.calls[:] = [each for each in self._track.calls if each is not exchange]
            raise
        except NoAnswer as error:
            exchange.lost = RecordedLoss(
                why=error.why, may_have_run=error.may_have_run, more=error.more
            )
            raise
        except BadAnswer as error:
            exchange.error = str(error)
            raise
        return exchange.result

    def diagnosis(self) -> str:
        return self._real.diagnosis()

    def close(self) -> "asyncio.Future[None]":
        return self._real.close()

    def _record_listing(self, listing: Listing) -> None:
        """Add a listing with the point from which it applies, unless it equals the last one."""
        listings = self._track.listings
        if listings:
            if listings[-1].model_copy(update={"from_cell": 1, "after_calls": 0}) == listing:
                return
            listing.from_cell = self._report.finished_cells + 1
            listing.after_calls = len(self._track.calls)
        listings.append(listing)


class Player:
    """Answers from one server's recording, and tracks which of its calls have been played."""

    def __init__(
        self,
        server: str,
        track: Track,
        path: Path,
        scrubber: Scrubber,
        report: FailureReport,
        choice: ArgumentChoice,
    ) -> None:
        self._choice = choice
        self._server = server
        self._track = track
        self._path = path
        self._scrubber = scrubber
        self._report = report
        self._unplayed = list(track.calls)

    @property
    def position(self) -> int:
        """The index of the listing that holds now."""
        cell = self._report.finished_cells + 1
        calls = len(self._track.calls) - len(self._unplayed)
        listings = enumerate(self._track.listings)
        reached = [
            n for n, each in listings if each.from_cell <= cell and each.after_calls <= calls
        ]
        return max(reached, default=0)

    def raw_listing(self, *, has_fakes: bool) -> RawListing:
        if not self._track.listings:
            if has_fakes:
                return RawListing([])
            raise NotListed(f"it is not in {self._path}. {AGAIN}")
        listing = self._track.listings[self.position]
        if listing.unavailable is not None:
            raise NotListed(listing.unavailable)
        return RawListing(self._scrubber.restore(listing.tools), listing.resources, listing.prompts)

    async def answer(self, method: str, params: dict[str, Any]) -> Result:
        wanted = _exchange(method, self._scrubber.scrub(params))
        found = next((each for each in self._unplayed if self._is_same(each, wanted)), None)
        if found is None:
            problem = self._unrecorded(wanted)
            self._report.complain(problem)
            raise NoAnswer("is played from a recording", may_have_run=False, more=f" {problem}")
        self._unplayed = [each for each in self._unplayed if each is not found]
        if found.lost is not None:
            raise NoAnswer(found.lost.why, found.lost.may_have_run, found.lost.more)
        if found.error is not None:
            raise BadAnswer(found.error)
        if found.result is None:
            await asyncio.Event().wait()  # The recorded call got no answer, so neither does this.
        result: Result = self._scrubber.restore(found.result)
        return result

    def _is_same(self, recorded: RecordedCall, wanted: RecordedCall) -> bool:
        if (recorded.tool, recorded.method) != (wanted.tool, wanted.method):
            return False
        tool = ToolId(self._server, wanted.tool or wanted.method)
        return matches(*(self._choice.of(tool, each.arguments) for each in (recorded, wanted)))

    def _unrecorded(self, wanted: RecordedCall) -> str:
        call = f"{self._server}/{wanted.tool or wanted.method} with {_shown(wanted)}"
        times = sum(self._is_same(each, wanted) for each in self._track.calls)
        if times:
            return f"The call {call} is made more often than the {times} in {self._path}. {AGAIN}"
        like = [e for e in self._track.calls if (e.tool, e.method) == (wanted.tool, wanted.method)]
        shown = list(dict.fromkeys(map(_shown, like)))[:_MAX_SHOWN_CALLS]
        others = f", which has {' and '.join(shown)}" if shown else ""
        cure = " If an argument differs at each run, name it in ignore_arguments=." if shown else ""
        return f"The call {call} is not in {self._path}{others}. {AGAIN}{cure}"


class ReplayConnection(NoServer):
    """Takes the place of a server, and answers from its recording."""

    def __init__(self, player: Player, fakes: Fakes) -> None:
        self._fakes = fakes
        self._player = player

    @property
    def changes(self) -> int:
        return self._player.position

    async def raw_listing(self) -> RawListing:
        return self._player.raw_listing(has_fakes=self._fakes.changes > 0)

    async def request(self, method: str, params: dict[str, Any], on_progress: OnProgress) -> Result:
        return await self._player.answer(method, params)


def recorded(tool: Tool, track: Track) -> Tool:
    """Wrap a registered function so that its calls are added to the track."""

    async def run(_: Tool, arguments: dict[str, Any], send: Send) -> Answer:
        exchange = RecordedCall(tool=tool.spec.id.tool, arguments=copy.deepcopy(arguments))
        track.calls.append(exchange)
        try:
            answer = await tool.run(tool, arguments, send)
        except InvalidArguments as error:
            exchange.error = str(error)
            raise
        exchange.result = answer.result if answer.encoded is None else {ENCODED: answer.encoded}
        return answer

    return replace(tool, run=run)


def replayed(tool: Tool, player: Player) -> Tool:
    """Replace a registered function with its recorded answers."""

    async def run(_: Tool, arguments: dict[str, Any], send: Send) -> Answer:
        name = tool.spec.id.tool
        try:
            result = await player.answer("tools/call", {"name": name, "arguments": arguments})
        except BadAnswer as error:
            raise InvalidArguments(str(error), name) from None
        except NoAnswer as error:
            raise ToolUnavailable(f"{name} {error.why}.{error.more}", name) from None
        return Answer(result, encoded=result.get(ENCODED))

    return replace(tool, run=run)


def _shown(exchange: RecordedCall) -> str:
    return clip(json.dumps(exchange.arguments, ensure_ascii=False), 300)
