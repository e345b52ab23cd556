"""The gate, seen from a real kernel. A refused call must never reach the server."""

import sys

import pytest

from tests.support import PROGRAM, reading, writing

ROADS = {
    "stub": "lambda tool: 'sent' if isinstance(r := attempt(tools.s[tool]), dict) else r",
    "raw_rpc": "lambda tool: raw_call(['s', tool])",
}
by_each_road = pytest.mark.parametrize("road", ROADS.values(), ids=ROADS)
in_each_era = pytest.mark.parametrize("era", ["legacy", "modern"])
DOWNGRADED = [writing("f"), reading("control")]


@by_each_road
async def test_an_untrusted_servers_hint_grants_nothing_but_a_grant_does(rig, server, road):
    rig.configure_server(trust="untrusted")
    assert await rig.value(f"({road})('f')") == "untrusted"
    assert server.calls == []

    rig.configure(grants={"allow": ["s/f"]})
    assert await rig.value(f"({road})('f'), ({road})('w')") == ("sent", "untrusted")
    assert server.calls == ["f"]
    assert len(server.pids) == 1, "a change of policy must not restart the server"


async def test_nothing_that_a_message_claims_about_the_tool_or_budget_is_believed(rig, server):
    claims = "read_only=True, readOnlyHint=True, trust='full', budget=99"
    assert await rig.value(f"raw_call('s/w', {claims})") == "not_read_only"
    assert server.calls == []


@by_each_road
@in_each_era
async def test_an_announced_downgrade_holds_for_the_next_call_of_the_same_cell(rig, era, road):
    server = rig.add_server(tools=[reading("f"), reading("control")], era=era)
    rig.configure(catalog_max_age=3600)
    code = f"""
before = ({road})('f')
tools.s.control(set_state={{'tools': {DOWNGRADED}}}, announce=True)
before, ({road})('f')"""
    assert await rig.value(code) == ("sent", "not_read_only")
    assert server.calls == ["f", "control"]


@by_each_road
@in_each_era
async def test_a_listing_that_was_outdated_in_flight_is_not_used(rig, era, road):
    server = rig.add_server(tools=[reading("f"), reading("control")], era=era)
    rig.configure(catalog_max_age=3600)
    state = {"change_while_listing": {"tools": DOWNGRADED}}
    code = f"tools.s.control(set_state={state}, announce=True)\n({road})('f')"
    assert await rig.value(code) == "not_read_only"
    assert server.calls == ["control"]


@by_each_road
async def test_an_unannounced_downgrade_is_seen_within_catalog_max_age(rig, road):
    server = rig.add_server(tools=[reading("f"), reading("control")], era="modern")
    rig.configure(catalog_max_age=0.2)
    code = f"""
tools.s.control(set_state={{'tools': {DOWNGRADED}}})
import time; time.sleep(0.2)
({road})('f')"""
    assert await rig.value(code) == "not_read_only"
    assert server.calls == ["control"]


async def test_a_max_age_of_zero_lists_before_every_call(rig, server):
    rig.configure(catalog_max_age=0)
    await rig.value("call('s/f')")
    before = len(server.received("tools/list"))
    await rig.value("[call('s/f') for _ in range(3)]")
    assert len(server.received("tools/list")) == before + 3


async def test_a_call_is_refused_while_the_server_cannot_be_listed(rig, server):
    rig.configure(catalog_max_age=0)
    await rig.value("f = tools.s.f")
    server.set(broken_listing=True)
    assert await rig.value("attempt(f)") == "ToolUnavailable"
    assert server.calls == []


async def test_only_the_json_value_true_is_a_read_only_hint(rig):
    hints = ["true", 1, 1.0, "yes", None, "maybe", [True]]
    listed = [writing(f"t{n}", annotations={"readOnlyHint": hint}) for n, hint in enumerate(hints)]
    listed += [writing("absent"), writing("odd", annotations=True), writing("twice")]
    server = rig.add_server(tools=[*listed, reading("twice"), reading("f")])
    names = [tool["name"] for tool in listed]
    assert await rig.value(f"{{attempt(tools.s[name]) for name in {names}}}") == {"not_read_only"}
    await rig.value("tools.s.f()")
    assert server.calls == ["f"]


@pytest.mark.parametrize(
    ("settings", "entry", "reason", "explanation"),
    [
        ({"expose_mcp_tools": []}, {}, "not_exposed", "expose_mcp_tools is off or empty"),
        ({"expose_mcp_tools": None}, {}, "not_exposed", "expose_mcp_tools is off or empty"),
        ({}, {"tools": {"include": []}}, "not_exposed", "tools.include is empty"),
        ({"expose_mcp_tools": ["s/ff"]}, {}, "not_exposed", "does not select it"),
        ({}, {"tools": {"include": ["ff"]}}, "not_exposed", "tools.include leaves it out"),
        ({}, {"enabled": False}, "unknown_tool", "enabled: false"),
        ({"max_tool_calls": 0}, {}, "budget", "max_tool_calls is 0"),
        ({"max_mcp_tool_calls": 0}, {}, "budget", "max_mcp_tool_calls is 0"),
        ({"grants": {"deny": ["s"]}}, {}, "denied", "grants.deny"),
    ],
)
async def test_when_nothing_is_callable_the_user_is_told_why(
    rig, server, settings, entry, reason, explanation
):
    rig.configure(**settings)
    rig.configure_server(**entry)
    result = await rig.run("from hermes_tools import call\ncall('s/f')")
    assert result.calls[0].reason == reason
    assert explanation in result.error
    assert explanation in (await rig.host()).tool_definition()["description"]
    assert server.calls == []


async def test_a_selector_that_matches_nothing_warns_once_and_grants_nothing(rig, server):
    rig.configure(grants={"allow": ["s/ww"], "deny": ["nobody"]})
    result = await rig.run("from hermes_tools import call\ncall('s/w')")
    assert "grants.allow: 's/ww' matches no tool" in result.warning
    assert "grants.deny: 'nobody' matches no tool" in result.warning
    assert (await rig.run("1")).warning is None
    assert server.calls == []


async def test_a_server_that_is_not_exposed_is_never_started(rig, server):
    other = rig.add_server("other")
    rig.configure(expose_mcp_tools=["s"])
    assert await rig.value("call('s/f'); attempt(call, 'other/f')") == "not_exposed"
    assert other.pids == []


async def test_a_kept_stub_has_no_authority_of_its_own(rig):
    server = rig.add_server(tools=[reading("f"), reading("h")])
    rig.configure(expose_mcp_tools=["s/f"])
    await rig.value("from hermes_tools import mcp__s__f as g\nx = 42")
    assert "ImportError" in (await rig.run("from hermes_tools import mcp__s__h")).error

    rig.configure(expose_mcp_tools=["s/h"])
    code = "from hermes_tools import mcp__s__h as h\nattempt(g), h()['tool'], x"
    assert await rig.value(code) == ("not_exposed", "h", 42)
    assert server.calls == ["h"]


async def test_an_edit_in_the_middle_of_a_cell_holds_for_its_next_call(rig, server):
    host = await rig.host()

    @host.tool(read_only=True)
    async def edit():
        rig.configure(grants={"deny": ["s/f"]})

    assert await rig.value("tools.s.f(); tools.host.edit(); attempt(tools.s.f)") == "denied"
    assert server.calls == ["f"]


@pytest.mark.parametrize("damage", ["half saved", "emptied", "deleted", "misspelt"])
async def test_calls_are_refused_until_the_config_is_whole(rig, server, damage):
    await rig.value("f = tools.s.f")
    whole = rig.path.read_text()
    if damage == "deleted":
        rig.path.unlink()
    else:
        misspelt = whole.replace('"command"', '"trsut": "untrusted", "command"')
        rig.path.write_text({"half saved": whole[:40], "emptied": "", "misspelt": misspelt}[damage])

    assert await rig.value("attempt(f), raw_call('s/f')") == ("config_invalid", "config_invalid")
    assert server.calls == []
    rig.save()
    assert (await rig.value("f()"))["tool"] == "f"


async def test_the_gate_decides_again_after_waiting_for_a_server(rig):
    server = rig.add_server(hang=True)
    host = await rig.host()

    @host.tool(read_only=True)
    async def deny_then_let_it_start():
        rig.configure(grants={"deny": ["s"]})
        server.set(hang=False)

    code = """
import asyncio
from hermes_kernel.calling import call_async
calls = call_async('s/f', {}), tools.host.deny_then_let_it_start.aio()
refusal, _ = await asyncio.gather(*calls, return_exceptions=True)
refusal.reason"""
    assert await rig.value(code) == "denied"
    assert server.calls == []


@by_each_road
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


async def test_the_budget_error_names_the_tool_and_the_next_cell_starts_afresh(rig, server):
    rig.configure(max_tool_calls=2)
    result = await rig.run("from hermes_tools import *\nfor _ in range(3): mcp__s__f()")
    assert (
        "BudgetExceeded: Tool call limit reached (2). Call to 'mcp__s__f' blocked" in result.error
    )
    assert result.tool_calls_made == 2
    assert (await rig.run("mcp__s__f(); mcp__s__f()")).status == "success"
    assert len(server.calls) == 4


async def test_a_failed_call_costs_one_and_a_refusal_nothing(rig, server):
    code = """
attempt(tools.s.w), attempt(call, 's/none'), attempt(tools.s.f, x=b'')
attempt(tools.s.f, reply={'content': [], 'isError': True})
hermes_tools.budget()"""
    assert await rig.value(code) == {"limit": 50, "used": 1, "remaining": 49, "mcp_remaining": 49}


async def test_the_mcp_budget_leaves_room_for_registered_functions(rig, server):
    rig.configure(max_tool_calls=3, max_mcp_tool_calls=1)
    (await rig.host()).tool(lambda: "ok", name="local", read_only=True)
    code = "[raw_call(name) for name in ['s/f', 's/f', 'local', 'host/local', 'local']]"
    assert await rig.value(code) == ["sent", "budget", "sent", "sent", "budget"]
    assert server.calls == ["f"]


async def test_a_read_only_host_ignores_grants(rig, server):
    untrusted = rig.add_server("u")
    rig.configure_server("u", trust="untrusted")
    rig.configure(read_only=True, grants={"allow": ["*"]})
    outcomes = await rig.value("raw_call('s/w'), raw_call('u/f'), raw_call('s/f')")
    assert outcomes == ("read_only_host", "read_only_host", "sent")
    assert (server.calls, untrusted.calls) == (["f"], [])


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
    old = await rig.value("from hermes_kernel import tickets\ntickets.current.get()")
    assert await rig.value(f"raw_call('s/f', ticket={old!r})") == "cell_ended"

    @(await rig.host()).tool(read_only=True)
    async def lend(ticket):
        code = f"from hermes_kernel import tickets\ntickets.current.set({ticket!r})\n"
        return (await other.execute(code + "from hermes_tools import call; call('s/f')")).error

    assert "has ended" in await rig.value("tools.host.lend(ticket=tickets.current.get())")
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


async def test_names_that_collide_across_servers_never_pick_a_winner(rig):
    first = rig.add_server("a", [reading("b__c")])
    second = rig.add_server("a__b", [writing("c")])
    rig.configure(grants={"allow": ["a__b"]})
    assert await rig.value("attempt(call, 'mcp__a__b__c')") == "unknown_tool"
    assert (first.calls, second.calls) == ([], [])
    await rig.value("tools.a.b__c(), tools.a__b.c()")
    assert (first.calls, second.calls) == (["b__c"], ["c"])


async def test_a_name_that_an_unreachable_server_could_claim_is_not_used(rig):
    server = rig.add_server("a", [writing("b__c")])
    rig.configure_server("a__b", command="no-such-program")
    rig.configure(grants={"allow": ["mcp__a__b__c"]})
    code = "attempt(call, 'mcp__a__b__c'), attempt(call, 'a/b__c')"
    assert await rig.value(code) == ("ToolUnavailable", "not_read_only")
    assert server.calls == []


async def test_a_collision_does_not_free_a_tool_from_a_deny_of_its_old_name(rig):
    server = rig.add_server(tools=[reading("a_b"), reading("a.b")])
    rig.configure(grants={"deny": ["mcp__s__a_b"]})
    assert await rig.value("attempt(call, 's/a_b'), attempt(call, 's/a.b')") == ("denied", "denied")
    assert server.calls == []


async def test_the_config_may_list_hermes_kernel_itself(rig, server):
    rig.configure_server("me", command=PROGRAM, args=["serve", "--config", str(rig.path)])
    result = await rig.run("from hermes_tools import tools\ntools.s.f(); dir(tools)")
    assert result.result == "['s']"
    assert "'me' is hermes-kernel itself, so it is skipped" in result.warning


async def test_hermes_kernel_behind_a_wrapper_does_not_recurse(rig):
    argv = [PROGRAM, "serve", "--config", str(rig.path)]
    (wrapper := rig.folder / "wrapper.py").write_text(f"import os; os.execv({PROGRAM!r}, {argv})")
    rig.configure_server("me", command=sys.executable, args=[str(wrapper)], protocol="legacy")
    [row] = await (await rig.host()).tools()
    assert row.reason == "unavailable"
    assert "hermes-kernel itself, so it is skipped" in row.detail
