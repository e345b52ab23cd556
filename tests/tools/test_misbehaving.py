"""Servers that misbehave, over stdio, streamable HTTP and SSE alike."""

import asyncio
import itertools
import json
import re
from types import SimpleNamespace

import pytest

from hermes_host.tools.mcp import connection, http, messages
from hermes_host.tools.servers import rounds
from hermes_host.tools.servers.listing import all_pages
from hermes_kernel.errors import ToolFailed, ToolUnavailable
from tests.support import mentions, reading, text_reply, until, writing
from tests.tools.test_what_servers_say import FORM, NO_FIELDS

HTTP = ["http", "sse"]
over_http = pytest.mark.parametrize("transport", HTTP)


@pytest.fixture(params=["stdio", *HTTP])
def transport(request):
    return request.param


@pytest.fixture
def server(rig, transport):
    return rig.add_server(tools=[reading("f"), reading("g")], transport=transport)


@pytest.fixture
async def call(rig, server):
    """The raw result of a call in a cell with no kernel."""

    async def call(tool="f", /, **arguments):
        async with rig.cell() as cell:
            fields = {"op": "call", "target": f"s/{tool}", "arguments": arguments, "raw": True}
            return (await cell.guest.handle(fields))["result"]

    return call


def line(result='{"content":[]}', id="ID"):
    return f'{{"jsonrpc":"2.0","id":{id},"result":{result}}}'


async def test_broken_characters_and_odd_json_arrive(rig, server, call):
    server.set(tools=[reading("f", description="cut \ud83d")])
    nested = "[" * 300 + "]" * 300
    odd = f'{{"big":{10**30},"half":"cut \\ud83d","deep":{nested}}}'
    for as_json in (False, True):
        server.set(as_json=as_json)
        assert await call(line=line(odd)) == json.loads(odd)
    server.set(odd_line=line('{"text":"caf\udce9"}'))
    assert await call(line="ODD") == {"text": "caf\ufffd"}
    server.set(odd_line='{"jsonrpc":"2.0","id":ID,"error":{"code":1,"message":"cut \\ud83d"}}')
    with pytest.raises(ToolFailed, match="failed: cut"):
        await call(line="ODD")


async def test_a_bad_answer_fails_that_call_alone_and_says_why(rig, server, call, monkeypatch):
    for module in (messages, http):
        monkeypatch.setattr(module, "MAX_RESULT_BYTES", 200_000)
    rig.configure_server(env={"API_TOKEN": "k3y-9f8e7d6c5b"})
    slow = asyncio.create_task(call(wait_for=str(rig.folder / "go")))
    await until(lambda: server.calls)
    data = {"field": "since", "why": "must be a date", "as": "k3y-9f8e7d6c5b", "pad": "x" * 9000}
    for arguments, complaint in [
        ({"error": {"code": -32602, "message": "Bad", "data": data}}, r"a date.*REDACTED.*cut"),
        ({"line": line("5")}, "valid"),
        ({"line": line("{broken")}, "valid"),
        ({"size": 300_000}, "limit"),
        ({"reply": {"resultType": "input_required", "inputRequests": {"a": {}}}}, "input"),
    ]:
        with pytest.raises(ToolFailed, match=f"(?s){complaint}") as failure:
            await call(**arguments)
        assert len(str(failure.value)) < 1200
    (rig.folder / "go").touch()
    assert "content" in await slow
    nameless = '{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"request too large"}}'
    with pytest.raises(ToolFailed, match="request too large"):
        await call(line=nameless)
    assert await call(line=f"a banner\n{line()}" if server.transport != "http" else line())
    assert (len(server.calls), len(server.received("initialize"))) == (8, 1)


async def test_progress_restarts_the_timeout_and_silence_ends_the_call(rig, server, call):
    rig.configure_server(timeout=1)
    assert await call(progress=[0.1] * 12, reply=text_reply("late")) == text_reply("late")
    rig.configure_server(timeout=0.1)
    with pytest.raises(ToolUnavailable, match=r"0\.1 s") as raised:
        await call(sleep=60)
    assert raised.value.may_have_run
    await until(lambda: server.received("notifications/cancelled"))


async def test_a_server_that_dies_in_a_call_is_named(call):
    with pytest.raises(ToolUnavailable, match="'s'") as raised:
        await call(exit=3)
    assert raised.value.may_have_run


async def test_rounds_are_bounded_cost_one_call_and_each_meets_the_gate(
    rig, server, call, monkeypatch
):
    monkeypatch.setattr(rounds, "PAUSES", [0] * 3)
    rig.configure(max_tool_calls=1)
    assert await call(rounds=3, reply=text_reply("done")) == text_reply("done")
    states = [each["params"].get("requestState") for each in server.received("tools/call")]
    assert states == [None, "1", "2", "3"]
    with pytest.raises(ToolFailed, match="4 rounds"):
        await call(rounds=4)
    rig.configure(catalog_max_age=0)
    with pytest.raises(ToolUnavailable) as raised:
        await call(rounds=1, set_state={"tools": []})
    assert (raised.value.may_have_run, len(server.calls)) == (True, 9)


@pytest.mark.parametrize("change", ["denied", "schema", "unlisted", "refused"])
async def test_a_write_that_is_stopped_between_rounds_is_reported_as_sent(rig, change):
    server = rig.add_server(era="modern", transport="http", capabilities={"tools": {}})
    rig.configure(grants={"allow": ["s/w"]}, catalog_max_age=0)

    def change_and_answer(_):
        if change == "denied":
            rig.configure(grants={"deny": ["s/w"]})
        elif change == "schema":
            server.set(tools=[writing("w", inputSchema={"type": "object", "required": ["n"]})])
        else:
            method = "tools/list" if change == "unlisted" else "tools/call"
            server.set(refuse=[{"method": method, "status": 403}])
        return {}

    async with rig.cell(approve=change_and_answer) as cell:
        assert await cell.attempt("s/w", ask=FORM | {"params": NO_FIELDS}) == "ToolUnavailable"
        [record] = cell.guest._cell.calls
        assert (cell.error.may_have_run, record.sent, record.outcome) == (True, True, "unavailable")
        assert cell.guest._cell.ticket.spending.write_calls == 1
    assert "did not run" not in str(cell.error)
    assert server.received("told") == []


@pytest.mark.parametrize("transport", ["http"])
async def test_a_call_whose_stream_cannot_be_resumed_may_have_run(call):
    with pytest.raises(ToolUnavailable) as raised:
        await call(resumable=True, exit=3)
    assert raised.value.may_have_run


@pytest.mark.parametrize(
    ("pages", "listed"),
    [
        pytest.param(["ab1"], "ab", id="the cursor is ignored"),
        pytest.param(["a1", "b2"], "ab", id="the pages go in a circle"),
        pytest.param(["ab1", "bc2", "d"], "abcd", id="the pages overlap"),
        pytest.param(["a1", "b1", "c1", "d"], "abcd", id="one cursor serves for all pages"),
        pytest.param(["a1", "2", "b"], "ab", id="a page is empty"),
    ],
)
async def test_each_entry_of_a_listing_comes_once(pages, listed):
    """In a page, letters are entries and a digit is the cursor."""
    replies = enumerate(itertools.cycle(pages))

    async def fetch(_):
        size, page = next(replies)
        entries = [{"uri": f"x:{c}", "name": c, "size": size} for c in page if c.isalpha()]
        return {"resources": entries, "nextCursor": page[-1] if page[-1].isdigit() else None}

    assert "".join(entry["name"] for entry in await all_pages(fetch, "resources")) == listed


@pytest.mark.parametrize(
    ("era", "empty_cursor_means", "pages"), [("modern", 1, 2), ("modern", 0, 3), ("legacy", 0, 2)]
)
async def test_an_empty_cursor_is_one_only_in_the_stateless_protocol(
    rig, server, era, empty_cursor_means, pages
):
    capabilities = {"tools": {}}
    server.set(
        era=era, page_size=1, empty_cursor_means=empty_cursor_means, capabilities=capabilities
    )
    assert await rig.attempts("s/g") == ("sent",)
    assert len(server.received("tools/list")) == pages


@pytest.mark.parametrize("transport", ["http"])
async def test_a_listen_stream_that_is_refused_is_logged(rig, server, caplog):
    server.set(era="modern", refuse=[{"method": "subscriptions/listen", "status": 500}])
    assert await rig.attempts("s/f") == ("sent",)
    [record] = await until(lambda: [r for r in caplog.records if r.name == "hermes_host.servers"])
    assert (record.levelname, mentions(record.getMessage(), "'s'")) == ("WARNING", True)


async def test_a_tool_that_needs_a_task_is_withheld_if_its_server_has_tasks(rig, transport):
    tools = [reading("f", execution={"taskSupport": "required"})]
    tasks = {"tasks": {"requests": {"tools": {"call": {}}}}}
    server = rig.add_server(tools=tools, capabilities=tasks, transport=transport)
    rig.add_server("t", tools=tools, transport=transport)
    assert (await rig.attempts("s/f", "t/f"), server.calls) == (("task_required", "sent"), [])


@over_http
async def test_a_failed_listing_leaves_the_calls_in_flight(rig, server, call):
    slow = asyncio.create_task(call(wait_for=str(rig.folder / "go")))
    await until(lambda: server.calls)
    rig.configure(catalog_max_age=0)
    server.set(refuse=[{"method": "tools/list", "status": 500, "times": 1}])
    assert "content" in await call("g")
    (rig.folder / "go").touch()
    assert "content" in await slow


@over_http
async def test_a_refusal_is_explained_and_ends_no_other_call(rig, server, call):
    slow = asyncio.create_task(call(wait_for=str(rig.folder / "go")))
    await until(lambda: server.calls)
    wait = {"Retry-After": "17"}
    for refusal, complaint, may_have_run in [
        ({"status": 403, "body": '{"error": "lacks repo:read"}'}, "403.*lacks repo:read", False),
        ({"status": 429, "headers": wait}, "429.*wait 17 s", False),
        ({"status": 503, "headers": wait, "body": "x" * 10**6}, "503.*wait 17 s.*cut", True),
    ]:
        server.set(refuse=[{"method": "tools/call", "times": 1, **refusal}])
        with pytest.raises(ToolUnavailable, match=f"(?s){complaint}") as failure:
            await call()
        assert (failure.value.may_have_run, len(str(failure.value)) < 1400) == (may_have_run, True)
    (rig.folder / "go").touch()
    assert "content" in await slow


@over_http
@pytest.mark.parametrize(("status", "most"), [(429, 2), (500, 10)])
async def test_a_refused_handshake_is_not_tried_for_every_call(rig, server, status, most):
    server.set(refuse=[{"status": status, "headers": {"Retry-After": "30"} if most == 2 else {}}])
    await rig.attempts("s/f")
    async with rig.cell() as cell:
        while not re.search(r"\d s\b", str(cell.error)):  # Until it gives the length of a pause.
            await cell.attempt("s/f")
        requests = sum(len(server.received(m)) for m in ("GET", "server/discover", "initialize"))
        assert {await cell.attempt("s/f") for _ in range(20)} == {"ToolUnavailable"}
    assert (requests <= most, f"HTTP {status}" in str(cell.error)) == (True, True)
    if status == 429:
        assert "30 s" in str(cell.error)
        assert len(server.received("GET") + server.received("initialize")) == 1


@pytest.mark.parametrize("transport", ["http"])
async def test_a_listen_stream_that_ends_at_once_is_opened_ever_more_rarely(
    rig, server, monkeypatch
):
    delays = []

    async def sleep(seconds):
        delays.append(seconds)
        await asyncio.sleep(0 if len(delays) < 4 else 600)

    monkeypatch.setattr(connection, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    server.set(era="modern")
    await rig.attempts("s/f")
    await until(lambda: len(delays) == 4)
    assert delays == [1, 2, 4, 8]


@over_http
async def test_the_transport_is_found_whatever_the_path(rig, server):
    url = server.entry["url"].replace("/mcp", "/events" if server.transport == "sse" else "/sse")
    rig.path.write_text(
        json.dumps({"mcpServers": {"s": {"url": url}}, "code_execution": rig.settings})
    )
    assert await rig.attempts("s/f") == ("sent",)
    rig.configure_server(transport="http" if server.transport == "sse" else "sse")
    async with rig.cell() as cell:
        await cell.attempt("s/f")
    assert mentions(str(cell.error), 405, "url", "transport")
