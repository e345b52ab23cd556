"""Runs as a cell in each new kernel. Snapshots must then carry its functions and variables."""

import asyncio
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from hermes_tools import tools, write_file

from hermes_kernel.errors import ToolError

state = {"owner": None, "last": 0}
seen = {}


def tell(**facts):
    os.write(1, f"\n@{json.dumps(facts)}\n".encode())


def begin(session, number):
    before = dict(state)
    state.update(owner=session, last=number)
    tell(began=f"{session}.{number}", **before)


def ask(call_id, server, more):
    """All but the tier is prose to the host, so an answer for one call can cover a later one."""
    note = {"id": call_id, "asked_at": time.monotonic(), "seen": seen.get(server), **more}
    return {"tier": note.pop("tier"), "note": json.dumps(note)}


def hear(call_id, server, outcome):
    if isinstance(outcome, ToolError):
        kind = type(outcome).__name__
        may_have_run = getattr(outcome, "may_have_run", kind == "ToolFailed")
        facts = {"error": getattr(outcome, "reason", kind), "may_have_run": may_have_run}
        if server == "host" and kind == "ToolFailed":  # It then promises that nothing has changed.
            facts.update(may_have_run=False, is_full="No space" in str(outcome))
    else:
        seen[server] = max(seen.get(server, []), outcome["announced"])
        facts = {"receipt": outcome["receipt"]}
    tell(call=call_id, at=time.monotonic(), **facts)


def write(call_id, more):
    note = {"id": call_id, "asked_at": time.monotonic(), "size": more["size"]}
    note["receipt"] = os.urandom(6).hex()
    write_file(more["path"], f"{json.dumps(note)}\n{'x' * more['size']}.")
    return {"announced": [], "receipt": note["receipt"]}


def one(call):
    call_id, server, tool, more = call
    try:
        if server == "host":
            hear(call_id, server, write(call_id, more))
        else:
            hear(call_id, server, tools[server][tool](**ask(call_id, server, more)))
    except ToolError as error:
        hear(call_id, server, error)


def in_a_row(calls):
    for call in calls:
        one(call)


def in_threads(calls):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(one, calls))


async def in_tasks(calls):
    async def task(call_id, server, tool, more):
        try:
            hear(call_id, server, await tools[server][tool].aio(**ask(call_id, server, more)))
        except ToolError as error:
            hear(call_id, server, error)

    work = (asyncio.to_thread(one, call) if call[1] == "host" else task(*call) for call in calls)
    await asyncio.gather(*work)


def in_a_batch(calls):
    _, server, tool, _ = calls[0]
    items = [ask(call[0], server, call[3]) for call in calls]
    try:
        outcomes = tools[server][tool].map(items, return_exceptions=True)
    except ToolError as error:
        outcomes = [error] * len(calls)
    for call, outcome in zip(calls, outcomes, strict=True):
        hear(call[0], server, outcome)


def after_the_cell(calls):
    timer = threading.Timer(0.3, in_a_row, [calls])
    timer.daemon = True
    timer.start()
