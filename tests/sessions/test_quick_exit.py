"""A named session, when the client kills `serve` soon after asking it to end."""

import signal

import psutil
import pytest

from tests.frontends.wire import served
from tests.support import PRELUDE, mentions, until, until_gone

pytestmark = pytest.mark.slow

SLOW_TO_SAVE = """
import os, time
class Slow:
    def __reduce__(self):
        open("saving", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.01)
        return str, ("saved",)
slow, n = Slow(), 2
"""


def family(wire):
    return psutil.Process(wire.process.pid).children(recursive=True)


async def test_the_save_ends_by_itself_the_next_host_waits_and_nothing_is_left(rig, server):
    with served(rig) as first, served(rig) as second:
        first.greet(), second.greet()
        first.call(code=SLOW_TO_SAVE, session="s")
        assert mentions(second.text(code="1", session="s"), "not_started", "host", "'s'")
        processes = family(first)
        first.process.send_signal(signal.SIGINT)
        await until((rig.workspace / "saving").exists)
        first.process.kill()
        first.process.wait()
        id = second.send(
            "tools/call", name="execute_code", arguments={"code": "slow", "session": "s"}
        )
        second.call(code="open('go', 'w').close()")
        reply = second.result(id)["structuredContent"]
    assert (reply["result"], reply["kernel"]["state_reset"]) == ("'saved'", False)
    await until_gone(processes)


async def test_a_torn_save_leaves_the_good_one_and_says_so(rig):
    with served(rig) as wire:
        wire.greet()
        wire.call(code="n = 1", session="s")
    with served(rig) as wire:
        wire.greet()
        wire.call(code=SLOW_TO_SAVE, session="s")
        host = family(wire)[0]
        wire.process.terminate()
        await until((rig.workspace / "saving").exists)
        host.kill()
        assert wire.process.wait() == -signal.SIGKILL
    session = await (await rig.host()).session("s")
    result = await session.execute("n")
    assert (result.result, result.kernel.state_reset) == ("1", True)
    assert mentions(result.warning, "saved")
    await session.close(discard=True)
    assert not list((await rig.host()).catalog.config().state_folder.glob("snapshots/session-*"))


async def test_a_kill_with_no_warning_ends_the_host_at_once(rig, server):
    with served(rig) as wire:
        wire.greet()
        code = f"{PRELUDE}tools.s.f(sleep=600)"
        wire.send("tools/call", name="execute_code", arguments={"code": code})
        await until(lambda: server.calls)
        processes = family(wire)
        wire.process.kill()
        await until_gone(processes)
    assert (await (await rig.host()).history())[0]["status"] == "host_died"
