"""The routes from which the page gets approval requests, remembered answers and the history."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hermes_host.errors import HostError, NotFound
from hermes_host.frontends.live_hosts import LiveInbox
from hermes_host.frontends.ui import views
from hermes_host.serving.http.exchange import json_body, json_response
from hermes_host.storage import remembered
from hermes_host.storage.history import reading
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.approvals.pending import Outcome

_HOST_SECONDS = 0.25
"""How long a poll waits for a host. A later reply goes with the next poll."""
_OUTCOMES_KEPT = 1000
_CELLS_AT_A_TIME = 50
_MAX_CELLS_AT_A_TIME = 1000
_TEXT_FILTERS = ("id", "before", "session", "folder", "tool", "calls", "text", "arguments")


class PageApi:
    def __init__(self, inbox: LiveInbox) -> None:
        self._inbox = inbox
        self._outcomes: dict[str, asyncio.Task[Outcome]] = {}

    def routes(self) -> list[Route]:
        return [
            Route("/api/questions", self._questions),
            Route("/api/questions/{id}", self._answer, methods=["POST"]),
            Route("/api/remembered", self._remembered),
            Route("/api/remembered/{id}", self._forget, methods=["DELETE"]),
            Route("/api/cells", self._cells),
            Route("/api/cells/{id}", self._cell),
            Route("/api/choices", self._choices),
        ]

    async def _questions(self, request: Request) -> Response:
        """Give the state of each request that the page has, and the whole of each new one."""
        rows, warnings = await self._inbox.questions(_HOST_SECONDS)
        waiting = {row["id"]: row for row in rows}
        for id in waiting.keys() - self._outcomes.keys():
            self._outcomes[id] = asyncio.create_task(self._inbox.wait_for_outcome(id))
        for id in [id for id in self._outcomes if id not in waiting][:-_OUTCOMES_KEPT]:
            self._outcomes.pop(id).cancel()
        known = set(filter(None, request.query_params.get("known", "").split(",")))
        states = [self._state(id, is_listed=id in waiting) for id in known]
        new = [row for id, row in waiting.items() if id not in known]
        drawn = [await run_cpu_bound(views.question_view, row) for row in new]
        return json_response({"questions": states + drawn, "warnings": warnings})

    def _state(self, id: str, *, is_listed: bool) -> views.Json:
        task = self._outcomes.get(id)
        outcome = "unknown" if task is None else task.result() if task.done() else None
        if outcome == "unknown" and is_listed:
            outcome = None  # The host of an earlier release says at once that it cannot tell.
        return {"id": id, "outcome": outcome, "is_silent": self._inbox.is_silent(id)}

    async def _answer(self, request: Request) -> Response:
        choice = (await json_body(request)).get("answer")
        if isinstance(choice, dict):
            await self._inbox.answer_with_texts(request.path_params["id"], choice)
        else:
            await self._inbox.answer(request.path_params["id"], choice)
        return json_response({"answered": True})

    async def _remembered(self, _: Request) -> Response:
        rules, warnings = [], []
        for folder in self._inbox.state_folders:
            found, problems = await asyncio.to_thread(remembered.list_remembered, folder)
            rules += [views.rule_view(rule) for rule in found]
            warnings += problems
        return json_response({"remembered": rules, "warnings": warnings})

    async def _forget(self, request: Request) -> Response:
        """Forget a rule in every state folder, since the same answer has the same id in each."""
        for folder in self._inbox.state_folders:
            with suppress(NotFound):
                await asyncio.to_thread(remembered.forget, folder, request.path_params["id"])
        return json_response({"forgotten": True})

    async def _cells(self, request: Request) -> Response:
        wanted, folders = _filter(request), self._inbox.state_folders
        limit = min(_whole_number(request, "limit") or _CELLS_AT_A_TIME, _MAX_CELLS_AT_A_TIME)
        found = await asyncio.to_thread(reading.find_in, folders, wanted, limit + 1)
        cells = [views.cell_view(cell) for cell in found[:limit]]
        return json_response({"cells": cells, "has_more": len(found) > limit})

    async def _cell(self, request: Request) -> Response:
        """Give one cell whole, and say which of its calls meet the query's filters."""
        id, folders = request.path_params["id"], self._inbox.state_folders
        wanted = replace(_filter(request), id=id)

        def read() -> views.Json:
            # Calls are only ever added, so each of these is also in the record that is read next.
            matching = reading.matching_calls(folders, wanted)
            for found in reading.find_in(folders, reading.Filter(id), 1, whole=True):
                return views.cell_view(found) | {"matching": matching[: len(found["calls"])]}
            raise NotFound("The history no longer has this cell.")

        return json_response(await asyncio.to_thread(read))

    async def _choices(self, _: Request) -> Response:
        found = await asyncio.to_thread(reading.choices, self._inbox.state_folders)
        return json_response(
            {key: [[each, views.shown(each)] for each in values] for key, values in found.items()}
        )


def _filter(request: Request) -> reading.Filter:
    query = request.query_params
    given: dict[str, Any] = {key: query.get(key) or None for key in _TEXT_FILTERS}
    for key in ("text", "arguments"):  # The person may have copied these from the page.
        given[key] = given[key] and views.without_marks(given[key])
    given |= {key: _whole_number(request, key) for key in ("since", "until")}
    return reading.Filter(**given)


def _whole_number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name, "")
    if text and not (text.isdecimal() and len(text) < 19):
        raise HostError(f"{name} must be a whole number.")
    return int(text) if text else None
