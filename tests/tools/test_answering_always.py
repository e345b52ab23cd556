"""Each place that asks takes the answer `always`, after which a like call asks no more."""

import asyncio
import os
import pty
import subprocess
import sys

import mcp_types
import pytest

from hermes_host.frontends.live_hosts import LiveInbox
from tests.frontends.endpoint import Endpoint
from tests.frontends.test_serve import connect, execute
from tests.support import PRELUDE, PROGRAM, mentions, run_program
from tests.tools.test_inbox import APPROVER, listed_by

pytestmark = pytest.mark.slow
TWICE = f"{PRELUDE}for _ in range(2): tools.s.w(to='ann')"


@pytest.fixture(autouse=True)
def _ask(rig, server):
    rig.configure(grants={"otherwise": "ask"}, approval_inbox=True, approval_timeout=30)


def test_in_a_terminal(rig, server):
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    words = ["exec", TWICE, "--label", "Greeting", "--config", str(rig.path)]
    with subprocess.Popen([sys.executable, "-c", login, PROGRAM, *words], stdin=theirs) as process:
        screen = b""
        while b"[N] no: " not in screen:
            screen += os.read(ours, 4096)
        os.write(ours, b"r\n")
    os.close(ours)
    os.close(theirs)
    assert (process.returncode, len(server.calls)) == (0, 2)
    assert mentions(screen.decode(), '"cli"', rig.workspace, "Greeting", "[r]", "[any]")


async def test_by_elicitation(rig, server):
    asked = []

    async def elicit(_, params):
        asked.append(params.message)
        return mcp_types.ElicitResult(action="accept", content={"allow": "always"})

    async with connect(rig, elicitation_callback=elicit) as client:
        await execute(client, TWICE)
    assert (len(asked), len(server.calls)) == (1, 2)


async def test_with_the_approve_command_which_refuses_what_is_not_on_offer(rig, server):
    async def answer_always():
        [row] = await listed_by(LiveInbox(rig.path))
        words = "approve", row["id"], "--answer", "always"
        return row, await asyncio.to_thread(run_program, *words)

    running = asyncio.create_task(rig.attempts("s/w", "s/w"))
    row, done = await answer_always()
    assert row["remembers"]["always"] in done.stdout
    assert await running == ("sent", "sent")

    rig.configure(grants={"ask": ["s/w"]})
    running = asyncio.create_task(rig.attempts("s/w"))
    row, done = await answer_always()
    await (await rig.host()).answer(row["id"], "no")
    assert (done.returncode, await running) == (1, ("not_approved",))


async def test_over_http(rig, server, monkeypatch):
    monkeypatch.setenv("HERMES_KERNEL_APPROVER_TOKEN", APPROVER)
    approver = {"Authorization": f"Bearer {APPROVER}"}
    with Endpoint(rig) as endpoint:
        async with endpoint.http() as http:
            running = asyncio.create_task(http.post("/v1/exec", json={"code": TWICE}))
            await listed_by(LiveInbox(rig.path))
            [row] = (await http.get("/v1/approvals", headers=approver)).json()["approvals"]
            assert list(row["remembers"]) == ["always", "always_any"]
            await http.post(
                f"/v1/approvals/{row['id']}", json={"answer": "always"}, headers=approver
            )
            assert (await running).json()["status"] == "success"
    assert len(server.calls) == 2
