"""Cells that outlast a request: over the operations, MCP, HTTP and Python."""

import asyncio
from functools import partial

import pytest

from hermes_host import BlockingHost, HostError, NotFound, Origin
from hermes_host.serving.operations import parking
from hermes_host.serving.operations.directory import Names
from hermes_host.serving.operations.handlers import Handlers
from hermes_host.serving.operations.requester import Requester
from tests.frontends.endpoint import Endpoint
from tests.frontends.wire import STATELESS, served
from tests.support import PRELUDE, mentions, until


def in_steps(rig, count):
    """Prints a number, and then waits in a call for the file of that name."""
    wait = f"tools.s.f(wait_for={str(rig.folder)!r} + f'/{{n}}')"
    return f"{PRELUDE}for n in range({count}): print(n); {wait}\n'done'"


@pytest.fixture
async def send(rig, server):
    host = await rig.host()
    handlers = Handlers(host, Names(host))

    async def send(seconds=0, approve=None, **arguments):
        requester = Requester(Origin("mcp"), approve, yield_after=seconds)
        return (await handlers.perform("execute_code", arguments, requester)).data

    return send


async def test_output_comes_once_and_in_order_on_one_budget(rig, server, send):
    rig.configure(max_tool_calls=3)
    reply = await send(code=in_steps(rig, 4))
    id, outputs = reply["cell"], []
    assert (reply["status"], f'wait="{id}"' in reply["hint"]) == ("running", True)
    for n in range(3):
        await until(lambda n=n: len(server.calls) > n)
        outputs += [(await send(wait=id))["output"], (await send(wait=id, code=""))["output"]]
        (rig.folder / str(n)).touch()
    end = await send(60, wait=id)
    assert (outputs, end["output"]) == (["0\n", "", "1\n", "", "2\n", ""], "3\n")
    assert (end["status"], end["tool_errors"][0]["reason"]) == ("error", "budget")
    assert ((await send(wait=id))["output"], len(server.calls)) == ("", 3)
    [record] = await (await rig.host()).history(id)
    assert record["output"] == "0\n1\n2\n3\n"


async def test_new_code_queues_behind_it_and_either_can_be_stopped(rig, server, send):
    first = (await send(code=in_steps(rig, 1)))["cell"]
    await until(lambda: server.calls)
    second, third = await send(code="n = 'ran'"), await send(code="n")
    assert first in second["hint"]
    assert (await send(stop=second["cell"]))["status"] == "interrupted"
    stopped = await send(stop=first)
    assert (stopped["status"], stopped["output"]) == ("interrupted", "0\n")
    assert (await send(60, wait=third["cell"]))["result"] == "0"


async def test_it_ends_at_its_timeout_and_an_unread_end_is_not_lost(rig, server, send):
    await send(60, code="x = 1")
    ignores_interrupts = "import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(600)"
    id = (await send(code=ignores_interrupts, timeout=0.5))["cell"]
    later = await send(60, code="'x' in globals()")
    assert (later["result"], later["kernel"]["state_reset"]) == ("False", True)
    assert mentions(later["warning"], "timeout", f'wait="{id}"')
    assert "warning" not in await send(60, code="1")
    assert (await (await rig.host()).history(id))[0]["status"] == "timeout"


async def test_a_cancelled_wait_leaves_it_running_and_a_cancelled_start_does_not(rig, server, send):
    starting = asyncio.create_task(send(600, code=in_steps(rig, 1)))
    await until(lambda: server.calls)
    starting.cancel()
    id = (await send(code=in_steps(rig, 1)))["cell"]
    waiting = asyncio.create_task(send(600, wait=id))
    await until(lambda: len(server.calls) == 2)
    waiting.cancel()
    (rig.folder / "0").touch()
    assert (await send(60, wait=id))["output"] == "0\n"


async def test_bad_requests_and_the_bound_on_ended_cells(rig, send, monkeypatch):
    monkeypatch.setattr(parking, "MAX_ENDED_CELLS", 1)
    first, second = [(await send(code="1"))["cell"] for _ in range(2)]
    for bad in ({}, {"wait": first, "code": "1"}, {"wait": first, "stop": first}):
        with pytest.raises(HostError, match=r"code|wait") as refusal:
            await send(**bad)
        assert not isinstance(refusal.value, NotFound)
    await send(60, wait=second)
    with pytest.raises(NotFound, match="history"):
        await send(wait=first)


async def test_a_question_goes_to_the_next_request_that_waits(rig, server, send):
    rig.configure(grants={"ask": ["s/w"]})
    asked, host = [], await rig.host()

    async def approve(name, request):
        asked.append(name)
        return "call"

    id = (await send(0, partial(approve, "gone"), code=f"{PRELUDE}tools.s.w()"))["cell"]
    await until(lambda: list(host.context.shared.approvals))
    end = await send(60, partial(approve, "waiting"), wait=id)
    assert (end["status"], asked, server.calls) == ("success", ["waiting"], ["w"])


async def test_a_question_that_only_the_inbox_has_is_told_early(rig, server, send, monkeypatch):
    monkeypatch.setattr(parking, "_INBOX_ONLY_SECONDS", 0)
    rig.configure(grants={"ask": ["s/w"]}, approval_inbox=True, state_dir=str(rig.folder / "s"))
    reply = await send(600, code=f"{PRELUDE}len(tools.s.w.map([{{}}] * 2))")
    assert mentions(reply["hint"], 2, "mcp__s__w", "approval")
    assert f"`hermes-kernel ui --config {rig.path}`" in reply["hint"]
    [question] = await (host := await rig.host()).approvals()
    assert question.id not in str(reply)
    await host.answer(question.id, "batch")
    assert (await send(60, wait=reply["cell"]))["result"] == "2"


@pytest.mark.slow
def test_a_form_stays_open_while_its_cell_is_parked(rig, server):
    rig.configure(grants={"ask": ["s/w"]})
    with served(rig, "--yield-after", "0.2", capabilities={"elicitation": {}}) as wire:
        wire.greet()
        reply = wire.call(code=f"{PRELUDE}tools.s.w()['tool']")
        id = reply["structuredContent"]["cell"]
        while "approval" not in reply["structuredContent"]["hint"] or not (
            forms := [m for m in wire.heard if m.get("method") == "elicitation/create"]
        ):
            reply = wire.call(wait=id)
        assert not reply["isError"]
        wire.write(id=forms[0]["id"], result={"action": "accept", "content": {"allow": "call"}})
        while (reply := wire.call(wait=id)["structuredContent"])["status"] == "running":
            pass
    assert (reply["result"], len(forms), server.calls) == ("'w'", 1, ["w"])


@pytest.mark.slow
def test_a_stateless_clients_late_answer_still_counts(rig, server):
    rig.configure(grants={"ask": ["s/w"]})
    client = {"version": STATELESS, "capabilities": {"elicitation": {}}}
    with served(rig, "--yield-after", "0.2", **client) as wire:
        reply = wire.call(**(arguments := {"code": f"{PRELUDE}tools.s.w()['tool']"}))
        while "requestState" not in reply:
            reply = wire.call(**(arguments := {"wait": reply["structuredContent"]["cell"]}))
        # Another session's cell is parked, so the time to yield has passed.
        assert "running" in wire.text(code="import time; time.sleep(9)", session="other")
        answer = {"approval": {"action": "accept", "content": {"allow": "call"}}}
        again = {"requestState": reply["requestState"], "inputResponses": answer}
        reply = wire.ask("tools/call", name="execute_code", arguments=arguments, **again)
        while (data := reply["structuredContent"])["status"] == "running":
            reply = wire.call(wait=data["cell"])
    assert (data["result"], server.calls) == ("'w'", ["w"])


@pytest.mark.slow
async def test_over_http(rig, server):
    with Endpoint(rig) as endpoint:
        async with endpoint.http() as http:
            body = {"code": in_steps(rig, 2), "yield_after": 0}
            first = (await http.post("/v1/exec", json=body)).json()
            await until(lambda: server.calls)
            path = f"/v1/cells/{first['cell']}"
            assert (await http.head(path)).status_code == 405
            assert (await http.get(path, params={"yield_after": "0.1"})).json()["output"] == "0\n"
            assert (await http.get(path, params={"yield_after": "soon"})).status_code == 400
            (rig.folder / "0").touch()
            await until(lambda: len(server.calls) == 2)
            end = (await http.delete(path)).json()
            assert (end["status"], end["output"]) == ("interrupted", "1\n")
            assert end["session"] == first["session"]
            assert (await http.get("/v1/cells/unknown")).status_code == 404


def test_in_blocking_python(rig, server):
    with BlockingHost(rig.path) as host:
        cell = host.session().submit(in_steps(rig, 1) + "; print('end')")
        while not (reply := cell.wait(0.05)).output:
            pass
        assert (reply.status, reply.cell, cell.state) == ("running", cell.id, "running")
        (rig.folder / "0").touch()
        assert reply.output + cell.wait().output == cell.result().output == "0\nend\n"
