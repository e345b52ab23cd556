"""Connections to servers: transports, eras, and servers that misbehave."""

import asyncio
import io
import sys

import psutil
import pytest

from tests.servers.handle import SERVERS
from tests.support import is_gone, mentions, reading, text_reply, until, until_gone

FAILURE_OF = """
def failure_of(function, **arguments):
    try:
        function(**arguments)
    except hermes_tools.ToolUnavailable as error:
        return error.may_have_run, str(error)
"""
OVER_HTTP = [("http", "auto"), ("http", "legacy"), ("sse", "auto")]


async def failure_of(rig, target, **arguments):
    async with rig.cell() as cell:
        assert await cell.attempt(target, **arguments) == "ToolUnavailable"
    return cell.error.may_have_run, str(cell.error)


@pytest.mark.parametrize(
    ("transport", "protocol"), [("stdio", "stateless"), ("stdio", "legacy"), *OVER_HTTP]
)
@pytest.mark.shared_kernel
async def test_tools_resources_prompts_and_changes_work_on_every_transport(
    rig, start_http_server, transport, protocol
):
    stdio = {"command": sys.executable, "args": [str(SERVERS / "sdk.py"), "stdio"]}
    entry = stdio if transport == "stdio" else start_http_server(transport).entry
    rig.configure_server(**entry, protocol=protocol)
    rig.configure(catalog_max_age=3600)
    code = """
s = tools.s
[
    s.add(a=1, b=2), s.verdict(), len(s.text(size=2_000_000)), s.routed(region="eu"),
    [resource["uri"] for resource in s.list_resources()],
    [template["uriTemplate"] for template in s.list_resources(templates=True)],
    s.read_resource(uri="notes://today"), s.read_resource(uri="notes://day/1"),
    s.read_resource(uri="notes://logo").data, attempt(s.read_resource, uri="notes://none"),
    [prompt["name"] for prompt in s.list_prompts()],
    s.get_prompt(name="greet", arguments={"name": "you"})["messages"][0]["content"]["text"],
    s.make_add_writable(),
]"""
    assert await rig.value(code) == [
        *(3, {"result": 1}, 2_000_000, "eu"),
        *(["notes://today", "notes://logo"], ["notes://day/{day}"]),
        *({"mood": "fine"}, "notes of 1", b"\x89PNG", "ToolFailed"),
        *(["greet"], "Hello, you", "done"),
    ]
    # Over HTTP the announcement travels apart from the reply, so it may come later.
    host = await rig.host()
    await until(lambda: "mcp__s__add" not in host.tool_definition()["description"])
    assert await rig.value("attempt(s.add, a=1, b=2)") == "not_read_only"

    rig.configure_server(trust="untrusted")
    assert await rig.value("attempt(s.read_resource, uri='notes://today')") == "untrusted"


async def test_a_server_that_exits_mid_call_is_named_and_reconnected(rig, server):
    rig.configure(grants={"allow": ["s/w"]})
    may_have_run, message = await failure_of(rig, "s/w", stderr="disk on fire", exit=3)
    assert may_have_run is True
    assert mentions(message, "'s'", "may have run", 3, "disk on fire")
    listings = len(server.received("tools/list"))

    await rig.attempts("s/f")
    assert server.calls == ["w", "f"], "the write must not be sent again"
    assert len(server.pids) == 2
    assert len(server.received("tools/list")) > listings


async def test_a_call_past_the_servers_timeout_is_cancelled_and_not_sent_again(rig, server):
    rig.configure_server(timeout=0.2)
    may_have_run, message = await failure_of(rig, "s/f", sleep=60)
    assert may_have_run is True
    assert "mcp_servers.s.timeout" in message
    await until(lambda: server.received("notifications/cancelled"))
    assert server.calls == ["f"]


@pytest.mark.parametrize(("transport", "protocol"), OVER_HTTP)
@pytest.mark.slow
async def test_an_http_server_that_restarts_is_renewed(rig, start_http_server, transport, protocol):
    server = start_http_server(transport)
    rig.configure_server(**server.entry, protocol=protocol, headers={"X-Team": "blue"})
    rig.configure(catalog_max_age=3600)
    assert await rig.value("header = tools.s.header\nheader(name='x-team')") == "blue"

    server.stop()
    server.start()
    code = "header(name='x-team'), hermes_tools.budget()['used']"
    assert await rig.value(code) == ("blue", 1)

    server.stop()
    may_have_run, message = await rig.value(f"{FAILURE_OF}failure_of(header, name='x')")
    assert may_have_run is False
    assert mentions(message, "'s'")


async def test_a_server_that_never_starts_or_is_missing_holds_up_nothing_else(rig, server):
    stuck = rig.add_server("stuck", hang=True, stubborn=True)
    rig.configure_server("stuck", connect_timeout=3600)
    rig.configure_server("missing", command="no-such-program")
    assert await rig.value("1 + 1") == 2
    assert await rig.value("from hermes_tools import mcp__s__f\nmcp__s__f()['tool']") == "f"
    _, message = await rig.value(f"{FAILURE_OF}failure_of(lambda: call('missing/x'))")
    assert "no-such-program" in message

    await until(lambda: len(stuck.pids) == 2)
    await rig.close()
    await until_gone(stuck.pids)


async def test_a_server_past_its_connect_timeout_is_ended_with_its_children(rig):
    stuck = rig.add_server(hang=True, stubborn=True)
    rig.configure_server(connect_timeout=1)
    may_have_run, message = await failure_of(rig, "s/f")
    assert may_have_run is False
    assert "mcp_servers.s.connect_timeout" in message
    await until_gone(await until(lambda: stuck.pids))


@pytest.mark.parametrize("after", ["", "Content-Length: 80\r\n\r\n"])
async def test_a_server_that_frames_its_messages_wrongly_has_its_stdout_quoted(rig, after):
    rig.add_server(framing=["Content-Length: 80\r\nKey: k3y-9f8e7d6c5b\r\n\r\n", after])
    for seconds in (0.5, 3, 20):  # On a busy machine, the server may need longer to start.
        rig.configure_server(connect_timeout=seconds, env={"API_TOKEN": "k3y-9f8e7d6c5b"})
        _, message = await failure_of(rig, "s/f")
        if "Content-Length" in message:
            break
    assert mentions(message, "Content-Length", "jsonrpc", "newline")
    assert "k3y-9f8e7d6c5b" not in message


@pytest.mark.shared_kernel
async def test_all_pages_are_listed_and_a_repeating_cursor_ends(rig):
    names = [f"t{n}" for n in range(7)]
    rig.add_server(tools=list(map(reading, names)), page_size=2, repeat_cursor=True)
    assert await rig.value("dir(tools.s), tools.s.t6()['tool']") == (names, "t6")


async def test_five_errors_in_a_row_do_not_stop_the_sixth_call(rig, server):
    errors = [{"reply": text_reply("no", isError=True)}, {"error": {"code": 1, "message": "no"}}]
    for error in errors:
        async with rig.cell() as cell:
            outcomes = [await cell.attempt("s/f", **error) for _ in range(5)]
            assert (outcomes, await cell.attempt("s/f")) == (["ToolFailed"] * 5, "sent")
    assert len(server.calls) == 12


async def test_the_host_needs_no_descriptor_behind_stderr(rig, server, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    async with rig.cell() as cell:
        assert await cell.attempt("s/f", stderr="noise") == "sent"


async def test_an_older_server_that_exits_on_the_newer_handshake_still_connects(rig):
    rig.add_server(exit_on_discover=True)
    assert await rig.attempts("s/f") == ("sent",)


async def test_a_changed_entry_restarts_the_server_and_a_removed_one_ends(rig, server):
    await rig.attempts(f := ["s", "f"])
    rig.configure_server(env={"MODE": "new"})
    await rig.attempts(f)
    first, second = server.pids
    await until(lambda: is_gone(first))

    rig.servers.clear()
    rig.save()
    assert await rig.attempts(f) == ("unknown_tool",)
    await until(lambda: is_gone(second))


async def test_a_process_that_stays_silent_is_replaced_and_one_that_is_busy_is_not(rig, server):
    assert await rig.attempts("s/f") == ("sent",)
    host, process = await rig.host(), psutil.Process(server.pids[0])
    async with rig.cell() as cell:
        busy = asyncio.create_task(cell.attempt("s/f", wait_for=str(rig.folder / "go")))
        await until(lambda: len(server.calls) == 2)
        process.suspend()
        rig.configure(catalog_max_age=0)
        rig.configure_server(connect_timeout=0.1)
        assert await rig.attempts(*["s/f"] * 3) == ("ToolUnavailable",) * 3
        assert not any(mentions(warning, "stopped") for warning in host.warnings())
        process.resume()
        (rig.folder / "go").touch()
        assert await busy == "sent"
    rig.configure_server(connect_timeout=60)
    assert (await rig.attempts("s/f"), len(server.pids)) == (("sent",), 1)

    process.suspend()
    rig.configure_server(connect_timeout=0.1)
    assert await rig.attempts(*["s/f"] * 3) == ("ToolUnavailable",) * 3
    assert any(mentions(warning, "s", "stopped") for warning in host.warnings())
    await until_gone(server.pids)
    rig.configure_server(connect_timeout=60)
    assert (await rig.attempts("s/f"), len(server.pids)) == (("sent",), 2)
