"""Past a limit comes a clear refusal, and the session goes on."""

import asyncio
import gc

import psutil
import pytest

from hermes_host import SessionError
from hermes_host.cells.request import MAX_CODE_BYTES
from hermes_host.kernels import rpc
from hermes_host.sessions.pool import MAX_SESSIONS
from hermes_host.sessions.session import MAX_QUEUED_CELLS
from hermes_kernel.arguments import MAX_ARGUMENT_DEPTH
from tests.support import PRELUDE, numbers


async def test_code_queued_cells_and_sessions(rig):
    host, session, release = await rig.host(), await rig.session(), asyncio.Event()
    host.tool(release.wait, name="hold", read_only=True)
    largest = f"x = '{'a' * (MAX_CODE_BYTES - 6)}'"
    assert (await session.execute(largest)).status == "success"
    with pytest.raises(SessionError) as refusal:
        await session.execute(largest + " ")
    assert MAX_CODE_BYTES in numbers(refusal.value)

    codes = [f"{PRELUDE}call('host/hold')", *["1"] * (MAX_QUEUED_CELLS - 1)]
    queued = [asyncio.create_task(session.execute(code)) for code in codes]
    await asyncio.sleep(0)  # One turn of the loop, in which they all join the queue.
    with pytest.raises(SessionError, match=f"{MAX_QUEUED_CELLS} cells"):
        await session.execute("1")
    release.set()
    assert {result.status for result in await asyncio.gather(*queued)} == {"success"}

    others = [await host.session() for _ in range(MAX_SESSIONS - 1)]
    with pytest.raises(SessionError) as refusal:
        await host.session()
    assert MAX_SESSIONS in numbers(refusal.value)
    await others[0].close()
    assert (await host.session()).state == "empty"
    assert await rig.value("len(x)") == MAX_CODE_BYTES - 6


@pytest.mark.shared_kernel
async def test_nesting_and_the_number_and_size_of_calls_in_flight(rig, server, monkeypatch):
    monkeypatch.setattr(rpc, "MAX_OPEN_REQUESTS", 5)
    monkeypatch.setattr(rpc, "MAX_OPEN_BYTES", 250_000)
    host, release = await rig.host(), asyncio.Event()

    @host.tool(read_only=True)
    async def hold(padding: str = ""):
        await release.wait()

    code = f"""
import asyncio, functools
def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth - 2), [])
async def first_to_end(count, padding):
    calls = [asyncio.ensure_future(stub.aio(padding=padding)) for _ in range(count)]
    [done], rest = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    for waiting in rest:
        waiting.cancel()
    await asyncio.wait(rest)
    print(done.exception())
stub = tools.host.hold
[attempt(call, "s/f", a=nested(depth)) == "InvalidArguments"
    for depth in ({MAX_ARGUMENT_DEPTH}, {MAX_ARGUMENT_DEPTH + 1})]"""
    assert await rig.value(code) == [False, True]
    assert 5 in numbers((await rig.run("await first_to_end(6, '')")).output)
    assert 250_000 in numbers((await rig.run("await first_to_end(3, 'x' * 100_000)")).output)
    release.set()
    assert await rig.value("stub(padding='x' * 200_000)") is None


FLOODS = {
    "refused calls": "attempt(call, 's/w', text='x' * 20_000)",
    "output": "print('x' * 200_000)",
    "emits": "attempt(emit, 'x' * 20_000)",
    "logs": "log('x' * 10_000)",
}


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("flood", FLOODS.values(), ids=FLOODS)
async def test_a_flood_neither_grows_the_host_nor_starves_another_session(rig, server, flood):
    host, sizes, flooding = await rig.host(), [], asyncio.Event()

    @host.tool(read_only=True)
    async def measure():
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
        flooding.set()

    # The flood goes on until the other session has had its turn, and 80 MB or more are measured.
    code = f"""{PRELUDE}
import os
from hermes_tools import emit, log
def flood(times):
    for _ in range(times):
        {flood}
flood(3000); call("host/measure")
while not os.path.exists("served"):
    flood(10)
flood(8000); call("host/measure")
"""
    running = asyncio.create_task(rig.run(code))
    await flooding.wait()
    other = await (await host.session()).execute(f"{PRELUDE}call('s/f'); open('served', 'w')")
    assert (other.status, (await running).status) == ("success", "success")
    assert sizes[1] - sizes[0] < 30_000_000
