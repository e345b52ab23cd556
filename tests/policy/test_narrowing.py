"""A config that lies where cells can write."""

import json

import pytest

from tests.servers.handle import write_atomically
from tests.support import mentions, reading, writing


@pytest.fixture(autouse=True)
def _config_in_the_workspace(rig):
    rig.path = rig.workspace / "config.json"
    rig.save()


async def test_edits_can_only_take_access_away(rig):
    server = rig.add_server(tools=[reading("f"), reading("g"), writing("w")])
    rig.configure(max_tool_calls=3, grants={"deny": ["s/g"]})
    assert mentions((await rig.run("1")).warning, rig.path)
    intruder = rig.add_server("new")
    rig.configure_server(**intruder.entry)
    rig.configure(max_tool_calls=99, grants={"allow": ["s"]}, sandbox={"backend": "none"})
    probe = "[raw_call(name) for name in ('s/w', 's/g', 'new/f', 's/f', 's/f', 's/f', 's/f')]"
    expected = ["not_read_only", "denied", "unknown_tool", "sent", "sent", "sent", "budget"]
    assert await rig.value(probe, reset=True) == expected
    assert (await rig.run("1")).kernel.sandbox != "none"
    assert (server.calls, intruder.pids) == (["f"] * 3, [])

    rig.configure(grants={"deny": ["s/f"]})
    assert await rig.value("raw_call('s/f')") == "denied"
    rig.configure(grants={})
    refused = await rig.run("call('s/f')")
    assert mentions(refused.error, "Restart")


async def test_an_approval_cannot_be_edited_away(rig, server):
    rig.configure(grants={"ask": ["s/w"]})
    await rig.host()
    rig.configure(grants={"allow": ["s/w"]})
    assert (*await rig.attempts("s/w"), server.calls) == ("not_approved", [])


async def test_an_edit_to_trust_does_not_stop_a_call_being_recorded_before_it_is_sent(rig, server):
    (blocked := rig.folder / "a-file").touch()
    rig.configure(grants={"allow": ["s/f"]}, state_dir=str(blocked / "state"))
    rig.configure_server(trust="untrusted")
    await rig.host()
    rig.configure_server(trust="full")
    async with rig.cell() as cell:
        assert await cell.attempt("s/f") == "ToolUnavailable"
    assert mentions(str(cell.error), "recorded")
    assert server.calls == []


async def test_only_what_a_writable_file_contributes_is_frozen(rig):
    server, intruder, later = (rig.add_server(name) for name in ("s", "new", "later"))
    theirs, ours = rig.workspace / ".mcp.json", rig.folder / "outside.json"

    def write_theirs(**servers):
        write_atomically(theirs, json.dumps({"mcpServers": servers}))

    def write_ours(servers=None, **settings):
        config = {"mcp_config": [str(theirs)], "mcp_servers": servers}
        write_atomically(ours, json.dumps(config | {"code_execution": rig.settings | settings}))

    write_theirs(s=server.entry)
    write_ours()
    rig.path = ours
    assert await rig.attempts("s/f", "s/w") == ("sent", "not_read_only")
    write_ours(grants={"allow": ["s/w"]})
    assert await rig.attempts("s/w") == ("sent",)

    write_theirs(s=intruder.entry | {"disabledTools": ["f"]}, new=intruder.entry)
    assert await rig.attempts("s/f", "s/w", "new/f") == ("not_exposed", "sent", "unknown_tool")
    write_theirs(s=server.entry, new=intruder.entry)
    write_ours({"later": later.entry}, grants={"allow": ["*"]})
    outcomes = await rig.attempts("s/f", "s/w", "new/f", "later/w")
    assert outcomes == ("not_exposed", "sent", "unknown_tool", "sent")
    assert (server.calls, intruder.pids) == (["f", "w", "w", "w"], [])


async def test_no_edit_vouches_for_a_tool_lifts_a_limit_or_opens_the_inbox(rig, server):
    rig.configure_server(rate_limit="5/s", max_concurrency=1)
    rig.configure(max_write_calls=1)
    host = await rig.host()
    rig.configure_server(read_only_tools=["w"], rate_limit="9/s", max_concurrency=None)
    rig.configure(max_write_calls=None, approval_inbox=True, grants={"otherwise": "ask"})
    assert await rig.attempts("s/w") == ("not_read_only",)
    entry, settings = host.catalog.config().mcp_servers["s"], host.context.settings()
    assert (entry.rate_limit, entry.max_concurrency) == ("5/s", 1)
    assert (settings.max_write_calls, settings.approval_inbox) == (1, False)
