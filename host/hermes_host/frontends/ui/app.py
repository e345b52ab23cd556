"""Serves the page, and the approval requests and the history that it shows.

A call's arguments are sent as text, since a browser would round a large integer. Characters that
could hide or reorder text are escaped.
"""

import asyncio
import secrets
import threading
import webbrowser
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from hermes_host.errors import NotFound
from hermes_host.frontends.live_hosts import LiveInbox
from hermes_host.serving.http import server
from hermes_host.serving.http.exchange import json_body, json_response, query_arguments
from hermes_host.serving.http.guard import Guard
from hermes_host.storage.folders import RuntimeFolder
from hermes_host.storage.history import reading
from hermes_host.tools.approvals.forms import Form
from hermes_host.tools.approvals.requests import ApprovalRequest, tabulate
from hermes_host.tools.approvals.text import as_text
from hermes_stubs.text import printable

Json = dict[str, Any]

_ADDRESS = "127.0.0.1"
_MAX_CELLS = 1000
_MAX_SESSIONS = 200


async def serve_page(
    config: Path | None, port: int, announce: Callable[[str], None], *, opens_browser: bool
) -> int:
    """Serve the page until cancelled, and give its address to `announce`. Raises HostError."""
    api = _Api(LiveInbox(config))
    token = secrets.token_urlsafe(32)
    routes = [
        Route("/", _page),
        Route("/api/questions", api.questions),
        Route("/api/questions/{id}", api.answer, methods=["POST"]),
        Route("/api/cells", api.cells),
        Route("/api/cells/{id}", api.cell),
    ]
    with server.listen(_ADDRESS, port) as listener, closing(RuntimeFolder()) as private:
        url = f"http://{_ADDRESS}:{listener.getsockname()[1]}/?token={token}"
        announce(url)
        if opens_browser:
            # Every process can read a browser's command line, so the token is passed in a file that
            # no cell can read.
            opener = private.path / "open.html"
            opener.write_text(f'<meta http-equiv="refresh" content="0; url={url}">')
            threading.Thread(target=webbrowser.open, args=[opener.as_uri()], daemon=True).start()
        guard = partial(Guard, token=token, address=_ADDRESS, more_names=(), page="/")
        await server.serve(listener, routes, guard)
    return 0


async def _page(_: Request) -> Response:
    """Return the page, with its style and script inlined.

    The token stays in the address. A browser would also send a cookie to a server that a cell runs
    on another port.
    """
    html, style, script = (
        files(__package__).joinpath(f"page.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    nonce = secrets.token_hex(16)
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    page = Template(html).substitute(style=style, script=script, nonce=nonce)
    return HTMLResponse(page, headers=headers | {"Cache-Control": "no-store"})


class _Api:
    def __init__(self, inbox: LiveInbox) -> None:
        self._inbox = inbox

    async def questions(self, request: Request) -> Response:
        """List the approval requests. Only the id is sent for one that the page already has."""
        rows, warnings = await self._inbox.questions()
        known = request.query_params.get("known", "").split(",")
        shown = [{"id": row["id"]} if row["id"] in known else question_view(row) for row in rows]
        return json_response({"questions": shown, "warnings": warnings})

    async def answer(self, request: Request) -> Response:
        choice = (await json_body(request)).get("answer")
        if isinstance(choice, dict):
            await self._inbox.answer_with_texts(request.path_params["id"], choice)
        else:
            await self._inbox.answer(request.path_params["id"], choice)
        return json_response({"answered": True})

    async def cells(self, request: Request) -> Response:
        given = query_arguments(request, {"limit": {"type": "integer"}})
        wanted = reading.Filter(**{k: given.get(k) or None for k in ("session", "calls", "text")})
        limit = min(given["limit"], _MAX_CELLS) if type(given.get("limit")) is int else 50
        found = await self._read(partial(reading.find, wanted=wanted, limit=limit + 1))
        found.sort(key=lambda cell: cell["started_at"], reverse=True)
        sessions = await self._read(partial(reading.sessions, limit=_MAX_SESSIONS))
        return json_response(
            {
                "cells": list(map(cell_view, found[:limit])),
                "has_more": limit < min(len(found), _MAX_CELLS),
                "sessions": list(dict.fromkeys(sessions)),
            }
        )

    async def cell(self, request: Request) -> Response:
        wanted = reading.Filter(request.path_params["id"])
        for found in await self._read(partial(reading.find, wanted=wanted, limit=1, whole=True)):
            return json_response(cell_view(found))
        raise NotFound("The history no longer has this cell.")

    async def _read(self, read: Callable[[Path], list[Any]]) -> list[Any]:
        folders = self._inbox.state_folders
        return [each for folder in folders for each in await asyncio.to_thread(read, folder)]


def question_view(row: Json) -> Json:
    """Return an approval request as the page shows it."""
    request = ApprovalRequest.from_row(row)
    # When there is a diff, it is shown in place of the file's content.
    calls = request.batch if request.diff is None else [{"path": request.arguments["path"]}]
    common, table = tabulate(calls)
    facts = {key: row[key] for key in ("id", "expires_at", "rule", "description", "session")}
    return _escaped(facts | {"workspace": row["workspace"]}) | {
        "tool": as_text(f"{row['server']}/{row['tool']}")[1:-1],
        "count": len(row["batch"]),
        "common": [[as_text(key)[1:-1], as_text(value, indent=2)] for key, value in common.items()],
        "table": table,
        "cautions": request.cautions,
        "diff": request.diff,
        "form": request.form and _form_view(request.form),
    }


def _form_view(form: Form) -> Json:
    fields = [[name, form.label(name)] for name in form.fields]
    return {"message": printable(form.message), "fields": fields}


def cell_view(record: Json) -> Json:
    """Return a cell's history record as the page shows it."""
    calls = {"calls": list(map(_call_view, record["calls"]))} if "calls" in record else {}
    return _escaped(record) | calls


def _call_view(call: Json) -> Json:
    arguments = call["arguments"]
    return _escaped(call) | {"arguments": None if arguments is None else as_text(arguments)}


def _escaped(fields: Json) -> Json:
    return {key: printable(each) if isinstance(each, str) else each for key, each in fields.items()}
