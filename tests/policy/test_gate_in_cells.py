"""The gate, seen from a real kernel. A refused call must never reach the server."""

import sys

import pytest

from tests.support import PRELUDE, PROGRAM, mentions, reading, writing

ROADS = {
    "stub": "lambda tool: 'sent' if isinstance(r := attempt(tools.s[tool]), dict) else r",
    "raw_rpc": "lambda tool: raw_call(['s', tool])",
}
by_each_road = pytest.mark.parametrize("road", ROADS.values(), ids=ROADS)


@by_each_road
@pytest.mark.shared_kernel
async def test_an_untrusted_servers_hint_grants_nothing_but_a_grant_does(rig, server, road):
    rig.configure_server(trust="untrusted")
    assert await rig.value(f"({road})('f')") == "untrusted"
    assert server.calls == []

    rig.configure(grants={"allow": ["s/f"]})
    assert await rig.value(f"({road})('f'), ({road})('w')") == ("sent", "untrusted")
    assert server.calls == ["f"]
    assert len(server.pids) == 1, "a change of policy must not restart the server"


@pytest.mark.shared_kernel
async def test_nothing_that_a_message_claims_about_the_tool_or_budget_is_believed(rig, server):
    claims = "read_only=True, readOnlyHint=True, trust='full', budget=99"
    assert await rig.value(f"raw_call('s/w', {claims})") == "not_read_only"
    assert server.calls == []


@pytest.mark.shared_kernel
async def test_a_stub_that_is_kept_meets_a_downgrade_and_a_broken_config_at_once(rig):
    server = rig.add_server(tools=[reading("f"), reading("control")])
    rig.configure(catalog_max_age=3600)
    code = f"""
f = tools.s.f
before = f()["tool"]
tools.s.control(set_state={{'tools': {[writing("f")]}}}, announce=True)
before, attempt(f), raw_call('s/f')"""
    assert await rig.value(code) == ("f", "not_read_only", "not_read_only")
    rig.path.write_text("{")
    assert await rig.value("attempt(f), raw_call('s/f')") == ("config_invalid", "config_invalid")
    assert server.calls == ["f", "control"]


async def test_a_selector_that_matches_nothing_warns_once_and_grants_nothing(rig, server):
    rig.configure(grants={"allow": ["s/ww"], "deny": ["nobody"]})
    result = await rig.run("from hermes_tools import call\ncall('s/w')")
    assert mentions(result.warning, "grants.allow", "s/ww")
    assert mentions(result.warning, "grants.deny", "nobody")
    assert (await rig.run("1")).warning is None
    assert server.calls == []


@pytest.mark.shared_kernel
async def test_a_kept_stub_has_no_authority_of_its_own(rig):
    server = rig.add_server(tools=[reading("f"), reading("h")])
    rig.configure(expose_mcp_tools=["s/f"])
    await rig.value("from hermes_tools import mcp__s__f as g\nx = 42")
    assert "ImportError" in (await rig.run("from hermes_tools import mcp__s__h")).error

    rig.configure(expose_mcp_tools=["s/h"])
    code = "from hermes_tools import mcp__s__h as h\nattempt(g), h()['tool'], x"
    assert await rig.value(code) == ("not_exposed", "h", 42)
    assert server.calls == ["h"]


@by_each_road
@pytest.mark.shared_kernel
async def test_fifty_threads_cannot_overdraw_a_budget_of_ten(rig, server, road):
    rig.configure(max_tool_calls=10)
    code = f"""
import collections, concurrent.futures, threading
barrier = threading.Barrier(50)
def work(_):
    barrier.wait()
    return ({road})('f')
with concurrent.futures.ThreadPoolExecutor(50) as pool:
    outcomes = dict(collections.Counter(pool.map(work, range(50))))
outcomes"""
    assert await rig.value(code) == {"sent": 10, "budget": 40}
    assert server.calls == ["f"] * 10


@pytest.mark.shared_kernel
async def test_the_budget_error_names_the_tool_and_the_next_cell_starts_afresh(rig, server):
    rig.configure(max_tool_calls=2)
    result = await rig.run("from hermes_tools import *\nfor _ in range(3): mcp__s__f()")
    assert mentions(result.error.splitlines()[-1], "BudgetExceeded", 2, "mcp__s__f")
    assert result.tool_calls_made == 2
    assert (await rig.run("mcp__s__f(); mcp__s__f()")).status == "success"
    assert len(server.calls) == 4


@pytest.mark.shared_kernel
async def test_a_failed_call_costs_one_and_a_refusal_nothing(rig, server):
    code = """
attempt(tools.s.w), attempt(call, 's/none'), attempt(tools.s.f, x=b'')
attempt(tools.s.f, reply={'content': [], 'isError': True})
hermes_tools.budget()"""
    assert await rig.value(code) == {"limit": 50, "used": 1, "remaining": 49, "mcp_remaining": 49}


LATE_WORK = {
    "timer": "go = threading.Event(); threading.Timer(0, lambda: (go.wait(), late())).start()",
    "pool job": "go = threading.Event(); ThreadPoolExecutor().submit(lambda: (go.wait(), late()))",
    "task": """
go = asyncio.Event()
async def wait_then_call():
    await go.wait()
    late()
task = asyncio.create_task(wait_then_call())""",
}


@pytest.mark.parametrize("start", LATE_WORK.values(), ids=LATE_WORK)
async def test_work_left_by_one_cell_cannot_call_during_the_next(rig, server, start):
    await rig.value(f"""
import asyncio, threading
from concurrent.futures import Future, ThreadPoolExecutor
outcome = Future()
late = lambda: outcome.set_result(attempt(tools.s.f))
{start}
None""")
    code = "go.set()\nawait asyncio.wrap_future(outcome), hermes_tools.budget()['used']"
    assert await rig.value(code) == ("cell_ended", 0)
    assert server.calls == []


async def test_a_ticket_is_good_for_its_own_cell_only(rig, server):
    other = await (await rig.host()).session()
    old = await rig.value("from hermes_kernel.channel import tickets\ntickets.current.get()")
    assert await rig.value(f"raw_call('s/f', ticket={old!r})") == "cell_ended"

    @(await rig.host()).tool(read_only=True)
    async def lend(ticket):
        code = f"from hermes_kernel.channel import tickets\ntickets.current.set({ticket!r})\n"
        # Its output would go to the ticket's cell, so the outcome comes back as an error.
        code += "raise RuntimeError(attempt(call, 's/f'))"
        return (await other.execute(PRELUDE + code)).error

    error = await rig.value("tools.host.lend(ticket=tickets.current.get())")
    assert "RuntimeError: cell_ended" in error
    assert server.calls == []


POOLS = {
    "threads": ("concurrent.futures.ThreadPoolExecutor(1)", "pool.submit(job).result()"),
    "processes": ("concurrent.futures.ProcessPoolExecutor(1)", "pool.submit(job).result()"),
    "ThreadPool": ("multiprocessing.pool.ThreadPool(1)", "pool.apply(job)"),
    "Pool": ("multiprocessing.Pool(1)", "pool.starmap(job, [()])"),
}


@pytest.mark.parametrize(("make", "use"), POOLS.values(), ids=POOLS)
async def test_a_job_belongs_to_the_cell_that_submits_it_to_an_older_pool(rig, server, make, use):
    await rig.value(f"""
import concurrent.futures, multiprocessing.pool
job = None
def job():
    print(tools.s.f()["tool"])
pool = {make}
{use}""")
    result = await rig.run(use)
    assert (result.status, result.output, result.tool_calls_made) == ("success", "f\n", 1)


@pytest.mark.shared_kernel
async def test_names_that_collide_within_a_server_never_pick_a_winner(rig):
    server = rig.add_server(tools=[reading("a_b"), writing("a-b")])
    rig.configure(grants={"allow": ["mcp__s__a_b"]})
    code = "attempt(call, 'mcp__s__a_b'), attempt(lambda: tools.s.a_b), attempt(call, 's/a-b')"
    assert await rig.value(code) == ("unknown_tool", "unknown_tool", "not_read_only")
    assert server.calls == []

    names = {row.tool: row.name for row in await (await rig.host()).tools()}
    error = (await rig.run("from hermes_tools import mcp__s__a_b")).error
    assert names["a_b"] in error
    assert names["a-b"] in error
    await rig.value(f"from hermes_tools import {names['a_b']} as f\nf(), tools.s['a_b']()")
    assert server.calls == ["a_b", "a_b"]


@pytest.mark.shared_kernel
async def test_names_that_collide_across_servers_never_pick_a_winner(rig):
    first = rig.add_server("a", [reading("b__c")])
    second = rig.add_server("a__b", [writing("c")])
    rig.configure(grants={"allow": ["a__b"]})
    assert await rig.value("attempt(call, 'mcp__a__b__c')") == "unknown_tool"
    assert (first.calls, second.calls) == ([], [])
    await rig.value("tools.a.b__c(), tools.a__b.c()")
    assert (first.calls, second.calls) == (["b__c"], ["c"])


async def test_the_config_may_list_hermes_kernel_itself(rig, server):
    rig.configure_server("me", command=PROGRAM, args=["serve", "--config", str(rig.path)])
    result = await rig.run("from hermes_tools import tools\ntools.s.f(); dir(tools)")
    assert result.result == "['s']"
    assert mentions(result.warning, "'me'", "hermes-kernel")


async def test_hermes_kernel_behind_a_wrapper_does_not_recurse(rig):
    argv = [PROGRAM, "serve", "--config", str(rig.path)]
    (wrapper := rig.folder / "wrapper.py").write_text(f"import os; os.execv({PROGRAM!r}, {argv})")
    rig.configure_server("me", command=sys.executable, args=[str(wrapper)], protocol="legacy")
    [row] = await (await rig.host()).tools()
    assert row.reason == "unavailable"
    assert mentions(row.detail, "hermes-kernel", "itself")
