"""Questions that wait for an answer from elsewhere."""

import asyncio
import json
import subprocess
import sys

import mcp_types
import pytest

from hermes_host import HostError, NotFound
from hermes_host.frontends.live_hosts import LiveInbox
from hermes_host.tools.approvals.requests import ApprovalRequest
from tests.frontends.endpoint import TOKEN, Endpoint
from tests.frontends.test_serve import connect, execute
from tests.support import PRELUDE, PROGRAM, mentions, run_program, until

APPROVER = "the-approvers-own-token"
THREE_WRITES = f"{PRELUDE}len(tools.s.w.map([{{'n': n}} for n in range(3)]))"


@pytest.fixture(autouse=True)
def _inbox(rig, server):
    rig.configure(grants={"otherwise": "ask"}, approval_inbox=True)


async def waiting(host):
    await until(host.context.shared.approvals.inbox)
    return await host.approvals()


async def listed_by(inbox):
    while not (rows := (await inbox.questions())[0]):
        await asyncio.sleep(0.01)
    return rows


async def test_a_question_with_nobody_to_go_to_waits_and_takes_one_answer(rig, server):
    host = await rig.host()
    async with rig.cell() as cell:
        running = asyncio.create_task(cell.map("s/w", [{"n": 1}, {"n": 2}]))
        [question] = await waiting(host)
        with pytest.raises(HostError, match="one of call, batch, cell, always, "):
            await host.answer(question.id, "yes")
        await host.answer(question.id, "batch")
        with pytest.raises(NotFound):
            await host.answer(question.id, "none")
        assert await running == ["sent", "sent"]
    assert (question.batch, await host.approvals()) == (server.arguments, [])


async def test_the_first_answer_wins_and_with_the_inbox_off_only_the_approver_has_one(rig, server):
    host, release = await rig.host(), asyncio.Event()

    async def agree_late(_):
        return await release.wait()

    running = asyncio.create_task(rig.attempts("s/w", approve=agree_late))
    await host.answer((await waiting(host))[0].id, "no")
    assert await running == ("not_approved",)

    rig.configure(approval_inbox=False)
    running = asyncio.create_task(rig.attempts("s/w", approve=agree_late))
    [pending] = await until(lambda: list(host.context.shared.approvals))
    assert await host.approvals() == []
    with pytest.raises(NotFound):
        await host.answer(pending.id, "no")
    release.set()
    assert await running == ("sent",)


async def test_a_question_that_nobody_answers_times_out_and_leaves(rig, server):
    rig.configure(approval_timeout=0.05)
    async with rig.cell() as cell:
        assert await cell.map("s/w", [{}, {}]) == ["not_approved"] * 2
    assert mentions(cell.error, "approval_timeout", "hermes-kernel ui")
    assert await (await rig.host()).approvals() == []


async def test_another_process_finds_the_question_through_the_state_folder(rig, server):
    running, inbox = asyncio.create_task(rig.attempts("s/w")), LiveInbox(rig.path)
    [row] = await listed_by(inbox)
    assert (row["server"], row["tool"], row["arguments"], row["batch"]) == ("s", "w", {}, [{}])
    assert await listed_by(inbox) == [row]
    await inbox.answer(row["id"], "call")
    with pytest.raises(NotFound):
        await inbox.answer(row["id"], "call")
    assert await running == ("sent",)


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_a_cell_with_the_network_has_no_means_to_answer(rig, server, backend, monkeypatch):
    monkeypatch.setenv("HERMES_KERNEL_APPROVER_TOKEN", APPROVER)
    rig.configure(sandbox={"backend": backend, "network": True}, env_passthrough=["HERMES_*"])
    host = await rig.host()
    try:
        await host.sandbox()
    except HostError as error:
        pytest.skip(str(error))
    running = asyncio.create_task(rig.attempts("s/w"))
    [question] = await waiting(host)
    key = host.context.shared.runtime.path / "lobby.key"
    assert key.exists()
    found = await rig.value(
        f"import os\n"
        f"try: key = open({str(key)!r}).read()\n"
        f"except OSError: key = None\n"
        f"key, 'HERMES_KERNEL_APPROVER_TOKEN' in os.environ,"
        f" raw_call('s/w', op='answer', id={question.id!r}, answer='call')"
    )
    assert found == (None, False, "BadRequest")
    await host.answer(question.id, "no")
    assert (await running, server.calls) == (("not_approved",), [])


@pytest.mark.slow
def test_the_commands_answer_a_host_that_has_no_terminal(rig, server):
    def started(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen([PROGRAM, *words], text=True, start_new_session=True, **pipes)

    assert run_program("approvals", "--json").stdout == "[]\n"
    with (
        started("approvals", "--watch", "--json") as watcher,
        started("exec", THREE_WRITES, "--config", rig.path) as cell,
    ):
        row = json.loads(watcher.stdout.readline())
        watcher.terminate()
        assert f"approve {row['id']} --answer batch" in run_program("approvals").stdout
        assert run_program("approve", row["id"], "--answer", "batch").returncode == 0
        output, complaints = cell.communicate()
    assert (output, row["id"] in complaints, len(row["batch"])) == ("3\n", True, 3)
    assert run_program("approve", row["id"]).returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_question_that_a_client_cancels_stays_in_the_inbox(rig, server, mode, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(rig.folder / "state"))
    cancelled = asyncio.Event()

    async def cancel(*_):
        cancelled.set()
        return mcp_types.ElicitResult(action="cancel")

    async with connect(rig, mode=mode, elicitation_callback=cancel) as client:
        running = asyncio.create_task(execute(client, THREE_WRITES))
        await cancelled.wait()
        [row] = json.loads((await asyncio.to_thread(run_program, "approvals", "--json")).stdout)
        await LiveInbox(rig.path).answer(row["id"], "batch")
        assert (await running)["result"] == "3"


@pytest.mark.slow
async def test_over_http_only_the_approvers_token_answers(rig, server, monkeypatch):
    monkeypatch.setenv("HERMES_KERNEL_APPROVER_TOKEN", APPROVER)
    approver = {"Authorization": f"Bearer {APPROVER}"}
    with Endpoint(rig, "--tools", "all") as endpoint:
        async with endpoint.http() as http, endpoint.mcp() as client:
            assert not any("approv" in tool.name for tool in (await client.list_tools()).tools)
            running = asyncio.create_task(http.post("/v1/exec", json={"code": THREE_WRITES}))
            await listed_by(LiveInbox(rig.path))
            [row] = (await http.get("/v1/approvals", headers=approver)).json()["approvals"]
            path, yes = f"/v1/approvals/{row['id']}", {"answer": "batch"}
            replies = [
                await http.get("/v1/approvals"),
                await http.post(path, json=yes),
                await http.post("/v1/exec", json={"code": "1"}, headers=approver),
                await http.post(path, json={"answer": ["batch"]}, headers=approver),
                await http.post(path, json=yes, headers=approver),
                await http.post(path, json=yes, headers=approver),
            ]
            assert [reply.status_code for reply in replies] == [403, 403, 403, 400, 200, 404]
            assert (await running).json()["result"] == "3"

    monkeypatch.setenv("HERMES_KERNEL_APPROVER_TOKEN", TOKEN)
    monkeypatch.setenv("HERMES_KERNEL_TOKEN", TOKEN)
    refused = run_program("serve", "--http", "0", "--config", rig.path)
    assert (refused.returncode, "HERMES_KERNEL_APPROVER_TOKEN" in refused.stderr) == (2, True)


@pytest.mark.slow
async def test_the_map_of_a_program_that_connects_is_one_question(rig, server):
    program = "from hermes_tools import connect, tools\nwith connect():\n"
    program += "    print(len(tools.s.w.map([{'n': n} for n in range(3)])))"
    with Endpoint(rig) as endpoint:
        assert endpoint.cli("stubs", "--out", rig.folder / "out").returncode == 0
        running = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", program),
            cwd=rig.folder / "out",
            env=endpoint.environment | {"HERMES_KERNEL_ENDPOINT": endpoint.url},
            stdout=asyncio.subprocess.PIPE,
        )
        [row] = await listed_by(inbox := LiveInbox(rig.path))
        assert row["batch"] == [{"n": 0}, {"n": 1}, {"n": 2}]
        await inbox.answer(row["id"], "batch")
        assert (await running.communicate())[0] == b"3\n"


@pytest.mark.parametrize("outcome", ["batch", "covered", "withdrawn"])
async def test_a_host_with_its_own_state_folder_is_found_and_tells_the_outcome(rig, outcome):
    rig.configure(state_dir=str(rig.folder / "own"), approval_inbox=False)
    pending, inbox = (await rig.host()).context.shared.approvals, LiveInbox(None)
    request = ApprovalRequest("mcp__s__w", "s", "w", {}, "", None)
    asking = asyncio.create_task(pending.ask("cell", request, None, inbox=True, seconds=60))
    [row] = await listed_by(inbox)
    told = asyncio.create_task(inbox.wait_for_outcome(row["id"]))
    if outcome == "covered":
        pending.end_as_covered(row["id"])
    elif outcome == "withdrawn":
        asking.cancel()
    else:
        await inbox.answer(row["id"], outcome)
    assert (await told, rig.folder / "own" in inbox.state_folders) == (outcome, True)
