"""The part that the adapters share, which needs no framework."""

import asyncio
import gc

import pytest

from hermes_host.adapters import leases
from hermes_host.adapters.calls import AgentTool, Returned
from hermes_host.adapters.runs import Adapter, new_key
from tests.support import numbers, until

pytestmark = pytest.mark.slow


def tool(name, call, **fields):
    return AgentTool(name, {"type": "object"}, "", call, read_only=True, **fields)


async def test_two_runs_in_one_session_each_call_their_own_tools(rig):
    adapter = Adapter("test", await rig.host(), {"session": {"name": "chat"}})

    async def run(name):
        tools, own = [tool(name, lambda _: name.upper())], adapter.new_run()
        await own.description(tools)
        return (await own.reply(f"import hermes_tools\nhermes_tools.{name}()", tools)).text

    assert await asyncio.gather(run("one"), run("two")) == ["'ONE'", "'TWO'"]


async def test_the_cap_holds_across_adapters_and_a_paused_run_loses_nothing_to_it(rig, monkeypatch):
    monkeypatch.setattr(leases, "MAX_NAMED_SESSIONS", 2)
    host, keys = await rig.host(), [new_key() for _ in range(5)]

    def take_up(key, **fields):
        return Adapter("test", host, {}).new_run(key=key, **fields)

    for key in keys:
        (run := take_up(key)).is_paused = True
        await (run.reply("x = 41", []) if key == keys[0] else run.description([]))
        await run.close()
    assert len(host.pool.sessions) == 2
    run = take_up(keys[0], has_run_cells=True)
    assert (await run.execute("x + 1", [])).result == "42"
    await run.close()
    run = take_up(keys[0], has_run_cells=True)
    result = await run.execute("'x' in globals()", [])
    assert (result.result, result.kernel.state_reset) == ("False", True)


@pytest.mark.parametrize("key", [None, "key"])
async def test_a_run_that_is_dropped_after_a_cell_closes_its_session(rig, key):
    run = Adapter("test", host := await rig.host(), {}).new_run(key=key)
    await run.reply("import hermes_tools\nhermes_tools.f()", [tool("f", lambda _, own=run: 1)])
    assert len(host.pool.sessions) == 1
    del run
    gc.collect()
    await until(lambda: not host.pool.sessions)


async def test_calls_overlap_as_far_as_the_framework_allows_and_their_images_are_capped(rig):
    run, running, company = Adapter("test", await rig.host(), {}).new_run(), [], {}
    pair = asyncio.Barrier(2)

    async def work(name):
        running.append(name)
        await (pair.wait() if name == "shared" else asyncio.sleep(0.02))
        company[name] = max(company.get(name, 0), len(running))
        running.remove(name)
        return Returned(None, for_model=["image"] * 3)

    tools = [tool("shared", lambda _: work("shared"))]
    tools += [tool("alone", lambda _: work("alone"), runs_alone=True)]
    code = "from hermes_tools import *\nshared.map([{}] * 6); alone.map([{}] * 3);"
    reply = await run.reply(code, tools, max_concurrency=2)
    assert company == {"shared": 2, "alone": 1}
    assert (len(reply.for_model), numbers(reply.text)[-2:]) == (20, [20, 27])
