"""Carries out the operations, for whichever frontend asks."""

import os
import re
import time
from contextlib import aclosing
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from hermes_host.cells.events import End, Event
from hermes_host.cells.request import CellRequest
from hermes_host.cells.result import CellResult
from hermes_host.errors import HostError, NotFound
from hermes_host.host_view import HostView
from hermes_host.serving.operations.directory import Directory
from hermes_host.serving.operations.events import as_json
from hermes_host.serving.operations.parking import ParkedCells
from hermes_host.serving.operations.requester import Json, Requester
from hermes_host.serving.operations.table import OPERATIONS
from hermes_host.sessions.session import Session
from hermes_host.tasks import run_cpu_bound
from hermes_host.tools.arguments import ArgumentRules
from hermes_host.tools.inventory import Finder
from hermes_host.tools.mcp.connect import import_in_a_thread
from hermes_kernel.channel.wire import SEARCH_LIMIT

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_MAX_EXPORTED_CELLS = 10_000


@dataclass(frozen=True)
class Reply:
    """The outcome of an operation. `data` follows the operation's output schema."""

    data: Json
    result: CellResult | None = field(default=None, repr=False)
    """The cell's result if code ran, which holds its images and artifacts."""
    file: Path | None = None
    """The content of the artifact that `data` describes."""


class Handlers:
    """Has one method for each operation in `table`, with its name. Call them by `perform`."""

    def __init__(self, host: HostView, sessions: Directory) -> None:
        self._host = host
        self._sessions = sessions
        self._parked = ParkedCells()

    async def perform(self, name: str, given: Json, requester: Requester) -> Reply:
        """Validate the arguments and run the operation.

        Raises HostError, in which case nothing has changed.
        """
        # Models often send null for an argument that they mean to leave out.
        arguments = {key: value for key, value in given.items() if value is not None}
        fields = OPERATIONS[name].input["properties"]
        if problem := _rules(name).problem(arguments):
            known = f"The arguments are {', '.join(fields)}" if fields else "It takes none"
            raise HostError(f"Bad arguments: {problem}. {known}.")
        for key in arguments:  # JSON Schema accepts 3.0 as an integer.
            if fields[key]["type"] == "integer":
                arguments[key] = int(arguments[key])
        outcome = await getattr(self, name)(requester, **arguments)
        if isinstance(outcome, CellResult):
            return Reply(outcome.to_dict(), outcome)
        return outcome if isinstance(outcome, Reply) else Reply(outcome)

    async def execute_code(
        self,
        requester: Requester,
        code: str | None = None,
        session: str | None = None,
        wait: str = "",
        stop: str = "",
        yield_after: float | None = None,
        **options: Any,
    ) -> CellResult:
        if yield_after is not None:
            requester = replace(requester, yield_after=yield_after)
        # Some models fill in every field, and send "" for those that they do not use.
        if wait or stop:
            if code or options.get("reset") or (wait and stop):
                raise HostError(
                    "Bad arguments: wait and stop each go alone, with no code or reset."
                )
            if wait:
                return await self._parked.wait(wait, requester)
            return await self._parked.stop(stop, requester)
        if code is None:
            raise HostError("Bad arguments: code is required.")
        options |= {"approve": requester.approve, "origin": requester.origin}
        options["may_be_killed"] = requester.kills_kernels and session is not None
        wanted = CellRequest(code, reply_limit=requester.reply_limit, **options)
        wanted.validate()
        key, found = await self._sessions.for_cell(session)
        if requester.yield_after is not None:
            return await self._parked.run(found, key, wanted, requester)
        async with found.accept(wanted) as cell:
            if requester.on_event is not None:
                async with aclosing(cell.events()) as events:
                    async for event in events:
                        if isinstance(event, End):
                            break
                        await requester.on_event(as_json(event))
            return replace(await cell.result(), session=key)

    async def run_python(self, requester: Requester, **arguments: Any) -> CellResult:
        return await self._host.run_python(**arguments, **_run_options(requester, arguments))

    async def run_command(self, requester: Requester, **arguments: Any) -> CellResult:
        return await self._host.run_command(**arguments, **_run_options(requester, arguments))

    async def run_script(
        self, requester: Requester, name: str, args: tuple[str, ...] = (), **arguments: Any
    ) -> CellResult:
        export = arguments.pop("export", None)
        options = _run_options(requester, arguments)
        runs = self._host.runs
        return await runs.run_script(
            name, args, export, by_user=requester.is_user, **arguments, **options
        )

    async def list_scripts(self, _: Requester) -> Json:
        return {"scripts": [asdict(info) for info in await self._host.scripts()]}

    async def search_tools(
        self, requester: Requester, query: str, limit: int = SEARCH_LIMIT
    ) -> Json:
        if requester.is_user:
            await self._host.context.discovery.wait_for_vectors()
        return {"tools": await self._host.search_tools(query, limit)}

    async def describe(self, _: Requester, name: str) -> Json:
        return {"text": await self._host.describe(name)}

    async def list_tools(self, requester: Requester, query: str = "") -> Json:
        # Only the user may have a server started that is not exposed.
        every = await (
            self._host.tools() if requester.is_user else self._host.context.discovery.visible()
        )
        query = query.strip()
        named = [r for r in every if r.tool and query in (r.name, f"{r.server}/{r.tool}")]
        rows = named or every
        if query and not named:
            rows = await run_cpu_bound(lambda: Finder(every).search_name_or_words(query))
        signature = {"signature": await self._host.describe(query)} if len(named) == 1 else {}
        return {"tools": list(map(asdict, rows)), "total": len(every), **signature}

    async def get_stubs(self, _: Requester) -> Json:
        return {"files": await self._host.stubs()}

    async def get_history(
        self, requester: Requester, notebook: bool = False, limit: int | None = None, **filters: Any
    ) -> Json:
        if not requester.is_user:  # An agent may not see what ran in other projects.
            filters["identity"] = self._host.context.identity
            here = str(self._host.context.workspace()[0])
            if filters.setdefault("folder", here) != here:
                raise HostError(f"folder can only be this host's workspace, {here}.")
        elif "folder" in filters:
            filters["folder"] = _absolute(filters["folder"])
        for key in filters.keys() & {"since", "until"}:
            filters[key] = _parse_time(key, filters[key])
        if session := self._sessions.all().get(filters.get("session", "\0")):
            filters["session"] = session.id
        if notebook and not filters.keys() & {"session", "id"}:
            raise HostError("notebook needs a session, or the id of one cell.")
        limit = limit or (_MAX_EXPORTED_CELLS if notebook else 20)
        cells = await self._host.history(limit=limit, whole=notebook, **filters)
        if not cells and (notebook or "id" in filters):
            raise NotFound("The history has no such cell. List it to see the ids and sessions.")
        if not notebook:
            return {"cells": cells}
        await import_in_a_thread("hermes_host.storage.history.notebook")
        from hermes_host.storage.history.notebook import as_notebook

        return {"notebook": await run_cpu_bound(as_notebook, cells[::-1])}

    async def get_artifact(self, requester: Requester, id: str) -> Reply:
        owner = {} if requester.is_user else {"identity": self._host.context.identity}
        artifact, path = await self._host.artifact(id, **owner)
        return Reply(artifact.to_dict(), file=path)

    async def list_sessions(self, _: Requester) -> Json:
        return {"sessions": [_session_row(*entry) for entry in self._sessions.all().items()]}

    async def open_session(self, _: Requester) -> Json:
        return _session_row(*await self._sessions.add(None))

    async def close_session(self, _: Requester, session: str) -> Json:
        await self._sessions.close(session)
        return {"closed": True}

    async def snapshot_session(self, _: Requester, session: str | None = None) -> Json:
        return asdict(await (await self._sessions.find(session)).snapshot())

    async def restore_session(
        self, _: Requester, session: str | None = None, snapshot: str | None = None
    ) -> Json:
        return {"skipped": await (await self._sessions.find(session)).restore(snapshot)}

    async def fork_session(self, _: Requester, session: str | None = None) -> Json:
        return _session_row(*await self._sessions.add(await self._sessions.find(session)))

    async def run(self, _: Requester, path: str, command: str, port: int | None = None) -> Json:
        return asdict(await self._host.start_service(path, command, port))

    async def run_stop(self, _: Requester, path: str) -> Json:
        return {"stopped": await self._host.stop_service(path)}

    async def run_logs(self, _: Requester, path: str) -> Json:
        return {"text": await self._host.service_logs(path)}


@cache
def _rules(name: str) -> ArgumentRules:
    return ArgumentRules(OPERATIONS[name].input)


def _run_options(requester: Requester, arguments: Json) -> Json:
    """Build the options with which a one-off run asks for approval and reports events."""

    async def send_event(event: Event, step: int) -> None:
        assert requester.on_event is not None
        await requester.on_event(as_json(event) | ({"step": step} if "steps" in arguments else {}))

    return {
        "approve": requester.approve,
        "origin": requester.origin,
        "on_event": requester.on_event and send_event,
    }


def _session_row(key: str, session: Session) -> Json:
    return {"session": key, "id": session.id, "state": session.state}


def _absolute(folder: str) -> str:
    return os.path.abspath(os.path.expanduser(folder))


def _parse_time(name: str, text: str) -> float:
    """Turn an age such as `2h`, or an ISO date, into a Unix time."""
    if age := re.fullmatch(r"(\d{1,9}) ?([smhdw])", text.strip().lower()):
        return time.time() - int(age[1]) * _UNITS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise HostError(
            f"{name} must look like 2026-01-31, 2026-01-31T09:30, 30m, 2h or 7d."
        ) from None
