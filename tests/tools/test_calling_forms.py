"""The forms in which a cell can call a tool, alone and at once."""

from unittest.mock import Mock

import pytest

from tests.frontends.plugin.support import last_value
from tests.support import PRELUDE, mentions, reading, until


async def start_call_in_a_task(rig, server, **arguments):
    """Run a cell that ends once the server has the call of its `task`."""

    @(await rig.host()).tool(read_only=True)
    async def arrival():
        await until(lambda: server.calls)

    return await rig.run(f"""{PRELUDE}
import asyncio
task = asyncio.create_task(tools.s.f.aio(**{arguments}))
await tools.host.arrival.aio()""")


@pytest.mark.shared_kernel
async def test_every_form_reaches_the_same_tool(rig):
    server = rig.add_server("my server", [reading("get-it")])
    code = """
from hermes_tools import mcp__my_server__get_it as f
assert f is tools.my_server.get_it is tools["my server"]["get-it"]
echoes = [
    f(n=0), await f.aio(n=1), *f.map([{"n": 2}]),
    call("my server/get-it", {"n": 3}), call("mcp__my_server__get_it", {"n": 4}),
]
[echo["arguments"]["n"] for echo in echoes], list(f.raw())"""
    assert await rig.value(code) == ([0, 1, 2, 3, 4], ["content"])
    assert server.calls == ["get-it"] * 6


@pytest.mark.shared_kernel
async def test_a_long_name_is_accepted_in_hermess_spelling_too(rig):
    rig.add_server(tools=[reading(long := "x" * 70)])
    code = f"""
import hashlib
name = "mcp__s__{long}"
short = name[:55] + "_" + hashlib.sha256(name.encode()).hexdigest()[:8]
getattr(hermes_tools, short) is getattr(hermes_tools, name)"""
    assert await rig.value(code) is True


@pytest.mark.shared_kernel
async def test_a_failed_import_says_why_or_names_the_nearest(rig):
    rig.add_server("git", [reading("git_log"), {"name": "git_commit"}])
    rig.configure_server("down", command="no-such-program")
    code = """
def why(name):
    try:
        exec(f"from hermes_tools import {name}")
    except ImportError as error:
        return str(error)
names = "mcp__git__git_commit mcp__git__git_lgo git_log mcp__gti__git_log mcp__down__x"
[why(name) for name in names.split()]"""
    withheld, misspelt, unprefixed, no_server, down = await rig.value(code)
    assert mentions(withheld, "read-only", "grants.allow")
    assert "mcp__git__git_log" in misspelt
    assert "mcp__git__git_log" in unprefixed
    assert mentions(no_server, "'gti'", "down, git")
    assert mentions(down, "no-such-program")
    probes = "[hasattr(hermes_tools, name) for name in ['mcp__git__git_commit', 'mcp__down__x']]"
    assert await rig.value(probes) == [False, False]


@pytest.mark.shared_kernel
async def test_the_module_follows_the_listing_without_a_restart(rig, server):
    code = f"""
names = lambda: [name for name in dir(hermes_tools) if name.startswith("mcp__")]
before = names()
tools.s.f(set_state={{"tools": {[reading("h")]}}}, announce=True)
before, names(), dir(tools.s), attempt(tools.s.f)"""
    assert await rig.value(code) == (["mcp__s__f"], ["mcp__s__h"], ["h"], "unknown_tool")


async def test_threads_tasks_and_forked_workers_each_get_their_own_reply(rig, server):
    rig.configure(max_tool_calls=1000)
    code = """
import asyncio, concurrent.futures, multiprocessing
def ask(n):
    return tools.s.f(n=n, sleep=n % 3 / 100)["arguments"]["n"]
async def ask_async(n):
    return (await tools.s.f.aio(n=n, sleep=n % 3 / 100))["arguments"]["n"]
with multiprocessing.Pool(3) as workers, concurrent.futures.ThreadPoolExecutor(150) as threads:
    forked = workers.map_async(ask, range(30))
    threaded = threads.map(ask, range(30, 200))
    awaited = await asyncio.gather(*map(ask_async, range(200, 500)))
    answers = [*forked.get(), *threaded, *awaited]
answers == list(range(500))"""
    assert await rig.value(code) is True
    assert len(server.calls) == 500


@pytest.mark.shared_kernel
async def test_a_refusal_in_a_worker_process_arrives_with_its_reason(rig, server):
    code = """
import concurrent.futures
with concurrent.futures.ProcessPoolExecutor(1) as pool:
    error = pool.submit(tools.s.w).exception()
type(error).__name__, error.reason, error.tool"""
    assert await rig.value(code) == ("ToolDenied", "not_read_only", "mcp__s__w")


async def test_asyncio_run_works_as_in_a_script(rig, server):
    code = """
import asyncio
async def main():
    return await asyncio.gather(tools.s.f.aio(n=1), tools.s.f.aio(n=2))
[echo["arguments"] for echo in asyncio.run(main())]"""
    assert await rig.value(code) == [{"n": 1}, {"n": 2}]
    assert await rig.value("await asyncio.sleep(0, 'still works')") == "still works"


@pytest.mark.shared_kernel
async def test_cancelling_a_task_cancels_its_call_upstream(rig, server):
    await start_call_in_a_task(rig, server, sleep=60)
    await rig.value("task.cancel()\nawait asyncio.wait([task])\nNone")
    await until(lambda: server.received("notifications/cancelled"))


@pytest.mark.shared_kernel
async def test_a_call_that_was_sent_may_finish_after_its_cell(rig, server):
    release = rig.folder / "release"
    result = await start_call_in_a_task(rig, server, wait_for=str(release))
    assert [call.outcome for call in result.calls if call.tool == "f"] == ["running"]
    release.touch()
    assert await rig.value("(await task)['tool'], hermes_tools.budget()['used']") == ("f", 0)


def test_map_keeps_order_and_its_window_of_concurrency(hermes_host, hermes_session):
    running, most = set(), []

    async def step(n: int) -> int:
        running.add(n)
        most.append(len(running))
        await until(lambda: max(most) >= 3)
        running.remove(n)
        return n

    hermes_host.fake("s/step", step)
    code = "tools.s.step.map(({'n': n} for n in range(12)), concurrency=3)"
    assert last_value(hermes_session.execute(PRELUDE + code)) == list(range(12))
    assert max(most) == 3


@pytest.mark.hermes(max_tool_calls=5)
def test_map_sends_nothing_if_the_budget_does_not_cover_it(hermes_host, hermes_session):
    hermes_host.fake("s/f", f := Mock(return_value=None))
    result = hermes_session.execute(f"{PRELUDE}tools.s.f()\ntools.s.f.map([{{}}] * 5)")
    assert mentions(result.tool_errors[0]["error"], 5, 4)
    assert result.tool_errors[0]["reason"] == "budget"
    f.assert_called_once()


def test_map_stops_at_a_failure_and_keeps_what_finished(hermes_host, hermes_session):
    hermes_host.fake("s/invert", lambda n: 1 / n)
    result = hermes_session.execute(f"""{PRELUDE}
items = [dict(n=2), dict(n=0), dict(n=4)]
try:
    tools.s.invert.map(items, concurrency=1)
except hermes_tools.ToolFailed as error:
    kept = error.results, error.finished
kept""")
    assert last_value(result) == ([0.5, None, None], [0])
    assert [call.outcome for call in result.calls] == ["ok", "failed"]

    code = "[type(r).__name__ for r in tools.s.invert.map(items, return_exceptions=True)]"
    assert last_value(hermes_session.execute(code)) == ["float", "ToolFailed", "float"]
