"""An identity's cells are spaced out only while someone else is at work."""

from types import SimpleNamespace

import pytest

from hermes_host.cells import pacing
from hermes_host.cells.pacing import BURST, CELLS_PER_SECOND, Pacer
from tests.support import until


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_only_a_flood_waits_and_only_while_another_is_at_work(clock):
    pacer = Pacer()

    def last_wait(identity, cells):
        return [pacer.admit(identity) for _ in range(cells)][-1]

    assert last_wait("ann", 1000) == last_wait("bob", BURST - 1) == 0
    assert last_wait("ann", BURST + 2 * CELLS_PER_SECOND) == pytest.approx(2)
    assert last_wait(None, 1000) == last_wait("eve", 1) == 0
    clock.now += 3
    assert last_wait("ann", BURST - 1) == 0
    clock.now += 61
    assert last_wait("ann", 1000) == 0


async def test_a_cell_that_waits_holds_up_nobody_else_and_can_be_stopped(rig):
    host = await rig.host()
    for identity in ("bob", *["ann"] * 1000 * CELLS_PER_SECOND):
        host.context.shared.pacer.admit(identity)
    cell = (await host.session(identity="ann")).submit("1")
    await until(lambda: cell.state == "preparing")
    assert (await (await host.session(identity="bob")).execute("1")).result == "1"
    cell.stop()
    assert (await cell.result()).error_kind == "not_started"
