"""`Session.submit`, whose cell does not depend on anyone waiting for it."""

import asyncio

import pytest

from hermes_host import End, Output, SessionError
from tests.support import PRELUDE, until


@pytest.mark.shared_kernel
async def test_a_cell_goes_on_when_its_waiter_and_its_reader_leave(rig, server):
    session, go = await rig.session(), rig.folder / "go"
    code = f"{PRELUDE}print(end='a'); tools.s.f(wait_for={str(go)!r}); print('b' * 3_000_000)"
    cell, skipped = session.submit(code), session.submit("x = 1")
    events, waiter = cell.events(), asyncio.create_task(cell.wait())
    with pytest.raises(SessionError, match="reader"):
        cell.events()
    assert await anext(events) == Output("stdout", "a")
    await events.aclose()
    waiter.cancel()
    assert (cell.state, skipped.state) == ("running", "queued")

    skipped.stop()
    go.touch()
    result = await cell.wait()
    assert (result.status, result.id, cell.state) == ("success", cell.id, "ended")
    assert (result.stdout_bytes_total, server.calls) == (3_000_002, ["f"])
    assert [event async for event in cell.events()] == [End(result)]
    assert (await skipped.wait()).error_kind == "not_started"
    assert (await session.execute("'x' in globals()")).result == "False"

    async with session.submit("tools.s.f(sleep=600)") as left:
        await until(lambda: len(server.calls) == 2)
    assert (await left.wait()).status == "interrupted"


async def test_news_in_a_result_that_its_caller_just_missed_is_told_again(rig):
    session = await rig.session()
    await session.execute("x = 1")
    async with session.submit("pass", reset=True) as cell:
        await until(cell.task.done)
    assert (await session.execute("pass")).kernel.state_reset
    assert not (await session.execute("pass")).kernel.state_reset
