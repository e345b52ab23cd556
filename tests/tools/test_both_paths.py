"""On stdio the host writes `tools/call` itself. Each test here holds that to what the SDK does."""

import asyncio
import json
import subprocess
import sys

import pytest

from hermes_host.cells.lifecycle import open_cell
from hermes_host.cells.request import CellRequest, Owner
from hermes_host.cells.router import RequestRouter
from hermes_host.processes.child import Child
from hermes_host.tools.mcp import connection
from hermes_host.tools.records import CallRecord
from hermes_kernel.errors import ToolDenied, ToolFailed, ToolUnavailable
from tests.support import reading, text_reply, until, writing

CHANGED = '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'


def reply(result='{"content":[]}', id="ID"):
    return f'{{"jsonrpc":"2.0","id":{id},"result":{result}}}'


def message(method, params, **fields):
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields})


@pytest.fixture(params=["legacy", "modern"])
def server(rig, request):
    rig.configure(catalog_max_age=3600, max_tool_calls=1000)
    return rig.add_server(tools=[reading("f"), reading("flip")], era=request.param)


@pytest.fixture(params=["direct", "sdk"])
async def call(rig, server, request, monkeypatch):
    """Calls through the broker and the gate, with no kernel."""
    monkeypatch.setattr(connection, "CALLS_DIRECTLY", request.param == "direct")
    host = await rig.host()
    await host.wait_for_servers()
    broker = host.context.broker
    cell = open_cell(RequestRouter(host.context, Owner()), CellRequest("", recorded="never"))

    async def call(tool="f", /, **arguments):
        delivery = await broker.call(cell, f"s/{tool}", arguments, CallRecord(tool))
        return delivery.answer.result

    return call


async def test_the_two_paths_write_the_same_messages_but_for_the_id(rig, server, monkeypatch):
    host = await rig.host()
    await host.wait_for_servers()
    arguments = {"sleep": 60, "none": None, "all": ["é\n\u2028😀", 2**64 - 1, 1e-7, 1.0, {"": []}]}
    for count, is_direct in enumerate((True, False), 1):
        monkeypatch.setattr(connection, "CALLS_DIRECTLY", is_direct)
        params = {"name": "f", "arguments": arguments}
        task = asyncio.create_task(
            host.catalog.servers["s"].request("tools/call", params, "f", None)
        )
        await asyncio.sleep(0)
        task.cancel()
        await until(lambda n=count: len(server.received("notifications/cancelled")) == n)

    calls, cancellations = map(server.received, ("tools/call", "notifications/cancelled"))
    ids = [each.pop("id") for each in calls]
    assert [each["params"]["_meta"].pop("progressToken") for each in calls] == ids
    assert ids[0] >= 10**9 > ids[1]
    assert [each["params"].pop("requestId") for each in cancellations] == ids
    for direct, sdk in (calls, cancellations):
        assert json.dumps(direct, sort_keys=True) == json.dumps(sdk, sort_keys=True)


async def test_each_of_many_calls_gets_its_own_answer(call):
    calls = [call(reply=text_reply(str(n)), sleep=n % 5 / 100) for n in range(100)]
    texts = [result["content"][0]["text"] for result in await asyncio.gather(*calls)]
    assert texts == [str(n) for n in range(100)]


async def test_a_cancelled_call_is_cancelled_upstream_and_its_late_answer_is_dropped(
    rig, server, call
):
    task = asyncio.create_task(call(wait_for=str(rig.folder / "never")))
    (request,) = await until(lambda: server.received("tools/call"))
    task.cancel()
    await asyncio.wait([task])
    late = reply('{"late":true}', request["id"])
    assert await call(line=f"{late}\n{reply()}") == {"content": []}

    rig.configure_server(timeout=0.05)
    with pytest.raises(ToolUnavailable, match=r"0\.05 s") as raised:
        await call(sleep=60)
    assert raised.value.may_have_run
    await until(lambda: len(server.received("notifications/cancelled")) == 2)
    first, _, third = (each["id"] for each in server.received("tools/call"))
    cancelled = [each["params"]["requestId"] for each in server.received("notifications/cancelled")]
    assert cancelled == [first, third]


async def test_progress_logs_and_the_servers_own_requests_are_not_taken_for_the_answer(
    server, call
):
    lines = [
        message("notifications/progress", {"progressToken": "ID", "progress": 1}),
        message("notifications/message", {"level": "info", "data": "working"}),
        message("notifications/cancelled", {"requestId": "ID"}),
        message("roots/list", {}, id="ID"),
        reply('{"n":1}'),
        reply('{"n":2}'),
    ]
    assert await call(line="\n".join(lines).replace('"ID"', "ID")) == {"n": 1}
    (request,) = server.received("tools/call")
    (answer,) = await until(lambda: server.received(None))
    assert answer["id"] == request["id"]
    assert await call(line=reply(id='"ID"')) == {"content": []}


async def test_a_change_that_is_announced_before_an_answer_holds_for_the_next_call(server, call):
    """Both come in one write, and the next call follows the answer with no turn between."""
    for _ in range(20):
        for tool in (writing("f"), reading("f")):
            state = {"tools": [tool, reading("flip")]}
            await call("flip", set_state=state, line=f"{CHANGED}\n{reply()}")
            if "annotations" in tool:
                await call()
            else:
                with pytest.raises(ToolDenied) as raised:
                    await call()
                assert raised.value.reason == "not_read_only"
    assert server.calls.count("f") == 20


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"error": {"code": -32000, "message": "bad"}}, "bad.*-32000"),
        ({"line": reply("5")}, "may have run"),
        ({"line": reply("{broken")}, "may have run"),
        ({"reply": {"resultType": "input_required", "inputRequests": {"a": {}}}}, "input"),
    ],
)
async def test_a_bad_answer_fails_that_call_alone(server, call, arguments, complaint):
    with pytest.raises(ToolFailed, match=complaint):
        await call(**arguments)
    nested = "[" * 300 + "]" * 300
    odd = f'{{"big":{10**30},"half":"\\ud800","deep":{nested}}}'
    assert await call(line=reply(odd)) == json.loads(odd)
    assert (len(server.calls), len(server.pids)) == (2, 1)


async def test_calls_in_flight_end_with_their_server_or_its_entry(rig, server, call):
    lost = await asyncio.gather(call(sleep=60), call(exit=3), return_exceptions=True)
    assert [(error.may_have_run, "status 3" in str(error)) for error in lost] == [(True, True)] * 2

    task = asyncio.create_task(call(sleep=60))
    await until(lambda: len(server.calls) == 3)
    rig.configure_server(enabled=False)
    with pytest.raises(ToolUnavailable) as raised:
        await task
    assert raised.value.may_have_run
    assert len(server.calls) == 3


async def test_nothing_else_can_run_between_the_gates_decision_and_the_pipe(call, monkeypatch):
    written = []
    with monkeypatch.context() as patch:
        patch.setattr(Child, "write", lambda _, data: written.append(data))
        calling = call()
        calling.send(None)
        assert b'"tools/call"' in written[0]
        calling.close()


def test_the_sdk_is_not_imported_until_a_server_is_needed():
    code = """
import sys
from hermes_host import BlockingHost
with BlockingHost({"mcp_servers": {"hidden": {"command": "true"}}}) as host:
    loaded = lambda: sorted({"mcp", "mcp_types", "httpx2"} & sys.modules.keys())
    host.wait_for_servers()
    print(loaded())
    host.tools()
    print(loaded())
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.splitlines() == ["[]", "['httpx2', 'mcp', 'mcp_types']"]
