"""Timeouts, interrupts, callers who leave, and kernels that die."""

import asyncio
import subprocess
import sys

import psutil
import pytest

from hermes_host import Output
from hermes_host.kernels import request
from hermes_host.processes.child import Child
from tests.support import PRELUDE, mentions, until

ENDLESS = {
    "a busy loop": "while True: pass",
    "a long await": "await asyncio.sleep(600)",
    "a busy loop after an await": "await asyncio.sleep(0)\nwhile True: pass",
    "a blocking call after an await": "await asyncio.sleep(0)\ntime.sleep(600)",
    "a busy task": "async def spin():\n    while True: pass\nawait asyncio.gather(spin())",
    "asyncio.run": "asyncio.run(asyncio.sleep(600))",
    "a child process": "subprocess.run(['sleep', '600'])",
    "a shell command": "!sleep 600",
    "os.system in a loop": "while True: os.system('sleep 600')",
    "a loop that catches errors": "while True: attempt(tools.s.f, sleep=600)",
    "a slow call": "tools.s.f(sleep=600)",
    "a slow awaited call": "await tools.s.f.aio(sleep=600)",
    "a slow batch": "tools.s.f.map([{'sleep': 600}] * 3)",
    "a call in a pool": "with ThreadPoolExecutor() as p: p.submit(tools.s.f, sleep=600).result()",
}
SET_UP = """
import asyncio, os, subprocess, time
from concurrent.futures import ThreadPoolExecutor
kept = tools.s.f()["tool"]
"""


async def test_a_timeout_stops_the_cell_and_keeps_output_and_variables(rig, server, subtests):
    await rig.value(SET_UP)
    for name, work in ENDLESS.items():
        with subtests.test(name):
            before = len(server.calls)
            result = await rig.run(f"print('begun')\n{work}\nprint('went on')", timeout=0.7)
            assert (result.status, result.error_kind, result.exit_code) == (
                "timeout",
                "timeout",
                -1,
            )
            assert result.output.split("--- stderr ---")[0] == "begun\n"
            assert not result.kernel.state_reset
            assert await rig.value("kept") == "f"

            slow_calls = len(server.calls) - before
            assert slow_calls == result.tool_calls_made
            assert bool(slow_calls) == ("tools.s.f" in work)
            await until(
                lambda: len(server.received("notifications/cancelled")) == len(server.calls) - 1
            )


async def test_a_caller_cannot_ask_for_more_time_than_the_config_gives(rig):
    rig.configure(timeout=0.2)
    result = await rig.run("while True: pass", timeout=600)
    assert result.status == "timeout"
    assert mentions(result.warning, 0.2, "code_execution.timeout")


UNSTOPPABLE = {
    "it swallows the interrupt": """
while True:
    try:
        while True: attempt(tools.s.f, sleep=600)
    except KeyboardInterrupt:
        pass""",
    "it is stuck in C": "sum(range(10**15))",
}


@pytest.mark.parametrize("work", UNSTOPPABLE.values(), ids=UNSTOPPABLE)
async def test_a_cell_that_will_not_stop_is_killed_and_the_loss_is_told(
    rig, server, work, monkeypatch
):
    monkeypatch.setattr(request, "INTERRUPT_INTERVAL_SECONDS", 0.1)
    await rig.value("x = tools.s.f()")
    result = await rig.run(f"print('begun')\n{work}", timeout=0.5)
    assert (result.status, result.output, result.kernel.state_reset) == ("timeout", "begun\n", True)
    assert "killed" in result.error
    assert len(server.calls) <= 2, "no call may go out after the timeout"

    after = await rig.run(f"{PRELUDE}'x' in globals(), tools.s.f()['tool']")
    assert (after.result, after.kernel.state_reset) == ("(False, 'f')", False)


@pytest.mark.parametrize(
    ("death", "told"),
    [("os._exit(3)", "status 3"), ("import ctypes; ctypes.string_at(0)", "SIGSEGV")],
)
async def test_a_death_is_reported_at_once_with_the_last_output(rig, server, death, told):
    rig.configure(timeout=3600)
    result = await rig.run(f"import os; os.system('sleep 600 &')\nprint('last words')\n{death}")
    assert (result.status, result.error_kind, result.exit_code) == ("error", "kernel_died", -1)
    assert (result.output, result.kernel.state_reset) == ("last words\n", True)
    assert told in result.error
    assert await rig.value("tools.s.f()['tool']") == "f"


async def test_a_kill_between_cells_is_told_by_the_next_which_still_runs(rig, server):
    await rig.run("x = 1")
    [kernel] = [
        child for child in psutil.Process().children() if "hermes_kernel" in child.cmdline()
    ]
    kernel.kill()
    await asyncio.wait([(await rig.session())._supervisor.kernel.exited])
    result = await rig.run(f"{PRELUDE}tools.s.f()['tool']")
    assert (result.result, result.kernel.state_reset, result.kernel.reused) == ("'f'", True, False)
    assert "SIGKILL" in result.warning


@pytest.mark.shared_kernel
async def test_a_cancelled_caller_stops_the_cell_and_its_calls(rig, server):
    await rig.value("x = 1")
    running = asyncio.create_task(rig.run("while True: attempt(tools.s.f, sleep=600)"))
    queued = asyncio.create_task(rig.run("x = 2"))
    await until(lambda: server.calls)
    queued.cancel()
    running.cancel()
    assert await rig.value("x") == 1
    assert server.calls == ["f"]
    await until(lambda: server.received("notifications/cancelled"))


@pytest.mark.slow
async def test_a_loss_that_a_cancelled_caller_never_heard_of_is_told_to_the_next(rig):
    session = await rig.session()
    events = session.stream("import signal; signal.signal(2, signal.SIG_IGN); print()\nwhile 1: 0")
    assert isinstance(await anext(events), Output)
    await events.aclose()
    assert (await session.execute("1")).kernel.state_reset


@pytest.mark.shared_kernel
async def test_an_interrupt_that_overtakes_its_cell_still_stops_it_and_no_other(rig):
    session = await rig.session()
    await session.execute("import time")
    for turns in range(16):
        running = asyncio.create_task(session.execute("time.sleep(600)"))
        for _ in range(turns):
            await asyncio.sleep(0)
        running.cancel()
        result = await session.execute("time.sleep(0.01)")
        assert (result.status, result.kernel.state_reset) == ("success", False)


@pytest.mark.shared_kernel
async def test_interrupt_gives_the_caller_a_result(rig):
    session = await rig.session()
    async for event in session.stream("x = 1; print(end='.')\nwhile True: pass"):
        await session.interrupt()
        last = event
    assert (last.result.status, last.result.exit_code) == ("interrupted", -1)
    assert await rig.value("x") == 1


async def test_a_kernel_in_its_own_process_id_namespace_starts_and_survives_an_interrupt(
    rig, server, monkeypatch
):
    rig.configure(sandbox={"backend": "none"})
    wrapper = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if sys.platform != "linux" or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("user namespaces are not available")
    init = Child.__init__

    def wrapped(child, argv, **rest):
        init(child, [*wrapper, *argv] if "hermes_kernel" in argv else argv, **rest)

    monkeypatch.setattr(Child, "__init__", wrapped)
    assert await rig.value("import os\nos.getpid()") == 1
    assert (await rig.run("while True: pass", timeout=0.5)).status == "timeout"
    assert await rig.value("os.getpid(), tools.s.f()['tool']") == (1, "f")
