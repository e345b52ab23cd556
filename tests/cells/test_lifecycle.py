"""One life for all four kinds of cell, as observers, the history and the server see it."""

import pytest

from hermes_host import Call, Display, Emit, End, Output
from hermes_host.cells.events import CallStart, Start
from hermes_host.kernels import request
from tests.cells.kinds import (
    NotebookCell,
    Program,
    SessionCell,
    WidgetCallback,
    calling,
    emitting,
    step,
)
from tests.support import mentions, until

SLOW = calling("s/f", sleep=600)


def over(*kinds):
    return pytest.mark.parametrize("kind", kinds, indirect=True)


@pytest.fixture(params=[SessionCell, NotebookCell, WidgetCallback, Program])
async def kind(request, rig, server):
    kind = await request.param(await rig.host()).open()
    yield kind
    await kind.close()


async def test_a_cell_starts_once_is_gated_and_recorded_and_ends_once(rig, server, kind, caplog):
    rig.configure(max_tool_calls=2)
    kind.host.context.shared.observers.add(lambda *_: 1 / 0)
    for cells in (1, 2):
        f = calling("s/f")
        result = await kind.run(f, emitting(7), calling("s/w"), f, f)
        call = [CallStart, Call]
        assert [type(event) for _, event in kind.heard] == [Start, *call, Emit, *call * 3, End]
        assert {cell_id for cell_id, _ in kind.heard} == {result.id}
        assert (result.status, result.tool_calls_made, result.emits) == ("success", 2, [7])
        reasons = [None, "not_read_only", None, "budget"]
        assert [call.reason for call in result.calls] == reasons
        assert server.calls == ["f", "f"] * cells

        [row] = await kind.host.history(result.id)
        assert (row["status"], [call["reason"] for call in row["calls"]]) == ("success", reasons)
    assert "failed (ZeroDivisionError)" in caplog.text


async def test_a_stopped_cell_loses_its_ticket_and_its_open_call(server, kind):
    await kind.begin(SLOW, calling("s/f"))
    await until(lambda: server.calls)
    await kind.interrupt()
    result = await kind.end()
    # A program tells its own end, and one callback's end is not that of the others.
    expected = {Program: "error", WidgetCallback: "success"}.get(type(kind), "interrupted")
    assert (result.status, result.calls[0].outcome) == (expected, "cancelled")
    await until(lambda: server.received("notifications/cancelled"))
    assert server.calls == ["f"]
    assert (await kind.host.history(result.id))[0]["status"] == expected
    assert (await kind.run(calling("s/f"))).calls[0].outcome == "ok"


async def test_the_clock_ends_every_kind_but_callbacks(rig, server, kind):
    await kind.run(calling("s/f"))
    rig.configure(timeout=0.3)
    if isinstance(kind, WidgetCallback):
        assert (await kind.run(calling("s/f", sleep=0.6))).calls[0].outcome == "ok"
        return
    result = await kind.run(SLOW, calling("s/f"))
    assert (result.status, result.error_kind, result.exit_code) == ("timeout", "timeout", -1)
    assert mentions(result.error, 0.3)
    assert (result.calls[0].outcome, server.calls) == ("cancelled", ["f", "f"])


@over(SessionCell, NotebookCell)
async def test_a_cell_that_is_killed_at_its_timeout_is_recorded_as_a_timeout(
    rig, kind, monkeypatch
):
    monkeypatch.setattr(request, "INTERRUPT_INTERVAL_SECONDS", 0.05)
    await kind.run(step("import signal; signal.signal(2, signal.SIG_IGN)"))
    rig.configure(timeout=0.3)
    result = await kind.run(step("import signal; signal.signal(2, signal.SIG_IGN); signal.pause()"))
    [row] = await kind.host.history(result.id)
    assert (row["status"], row["error_kind"]) == ("timeout", "timeout")
    assert mentions(row["error"], "killed")


@over(SessionCell, NotebookCell, WidgetCallback)
async def test_observers_hear_output_and_displays_and_the_id_is_not_the_ticket(kind):
    ticket = "from hermes_kernel.channel import tickets; print(tickets.current.get())"
    await kind.run(step(f"{ticket}; from IPython.display import display; display(7)"))
    events = [event for _, event in kind.heard]
    printed = "".join(event.text for event in events if isinstance(event, Output)).strip()
    assert (len(printed), kind.heard[0][0] in printed) == (32, False)
    assert [event.text for event in events if isinstance(event, Display)] == ["7"]
