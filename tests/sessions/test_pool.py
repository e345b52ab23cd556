"""Several sessions on one host."""

import asyncio

import pytest

from hermes_host import Host, HostError, SessionError, ToolContext
from tests.support import mentions, until


async def test_sessions_keep_apart_and_a_name_resumes_one(rig):
    host = await rig.host()
    first, second = await host.session("first"), await host.session()
    assert (await first.execute("x = 1")).session == "first"
    assert (await second.execute("'x' in globals()")).result == "False"
    assert await host.session("first") is first
    assert await host.session() is not second


async def test_one_host_at_a_time_holds_a_name_in_a_workspace(rig):
    held = await (await rig.host()).session("work")
    elsewhere = {"code_execution": {"workspace": str(rig.folder)}}
    async with Host(rig.path) as rival, Host(elsewhere) as stranger:
        with pytest.raises(SessionError, match=r"host.*'work'"):
            await rival.session("work")
        assert (await stranger.session("work")).name == "work"
        await held.close()
        assert (await rival.session("work")).name == "work"


async def test_the_longest_idle_kernel_makes_room_and_its_session_is_told(rig):
    rig.configure(max_session_kernels=2, checkpoint="off")
    host = await rig.host()
    oldest, newer, newest = [await host.session() for _ in range(3)]
    for session in (oldest, newer, newest):
        await session.execute("x = 1")
    assert (await newer.execute("x")).result == "1"
    result = await oldest.execute("'x' in globals()")
    assert (result.result, result.kernel.state_reset) == ("False", True)
    assert mentions(result.warning, "max_session_kernels", 2)


async def test_a_busy_session_is_never_evicted_so_another_waits(rig):
    rig.configure(max_session_kernels=1)
    host, entered, release = await rig.host(), asyncio.Event(), asyncio.Event()

    @host.tool(read_only=True)
    async def pause():
        entered.set()
        await release.wait()

    busy = asyncio.create_task(rig.value("tools.host.pause()\n'finished'"))
    await entered.wait()
    other = await host.session()
    impatient = await other.execute("1", timeout=0.1)
    assert impatient.error_kind == "not_started"
    assert "max_session_kernels" in impatient.error

    patient = asyncio.create_task(other.execute("2"))
    release.set()
    assert (await busy, (await patient).result) == ("finished", "2")


async def test_an_idle_kernel_is_stopped_with_its_files_flushed(rig):
    rig.configure(kernel_idle_timeout=0.1, checkpoint="off")
    await rig.run("file = open('notes', 'w'); file.write('unflushed')")
    await until(lambda: (rig.workspace / "notes").read_text() == "unflushed")
    result = await rig.run("1")
    assert result.kernel.state_reset
    assert "kernel_idle_timeout" in result.warning


async def test_closing_the_host_answers_running_and_queued_cells(rig):
    session = await rig.session()
    running = asyncio.create_task(session.execute("open('begun', 'w')\nwhile True: pass"))
    queued = asyncio.create_task(session.execute("open('never', 'w')"))
    await until((rig.workspace / "begun").exists)
    await rig.close()
    assert [(await cell).status for cell in (running, queued)] == ["interrupted"] * 2
    assert not (rig.workspace / "never").exists()
    with pytest.raises(SessionError, match="closed"):
        await session.execute("1")
    with pytest.raises(HostError, match="running"):
        await (await rig.host()).session()


@pytest.mark.slow
async def test_an_identitys_long_queue_gives_way_and_keeps_its_variables(rig):
    rig.configure(max_session_kernels=1)
    host, entered, release, order = await rig.host(), asyncio.Event(), asyncio.Event(), []

    @host.tool(read_only=True)
    async def turn(context: ToolContext):
        order.append(context.identity)
        entered.set()
        await release.wait()

    code = "from hermes_tools import turn; turn(); n = globals().get('n', 0) + 1; n"
    ann, bob = [await host.session(identity=name) for name in ("ann", "bob")]
    queued = [ann.submit(code) for _ in range(3)]
    await entered.wait()
    waiting = bob.submit(code)
    await until(lambda: waiting.state == "preparing")
    release.set()
    assert [(await cell.result()).result for cell in (*queued, waiting)] == list("1231")
    assert order == ["ann", "bob", "ann", "ann"]
