"""The gate reads the present: real servers and a config that change, and no kernel."""

import asyncio

import pytest

from tests.support import reading, writing

in_each_era = pytest.mark.parametrize("era", ["legacy", "modern"])
# A stub names its tool by identity, and `call` by text.
by_each_name = pytest.mark.parametrize("f", [["s", "f"], "s/f"], ids=["identity", "text"])
CHANGING = [reading("f"), reading("control")]
DOWNGRADED = {"tools": [writing("f"), reading("control")]}


@by_each_name
@in_each_era
async def test_an_announced_downgrade_holds_for_the_next_call_of_the_same_cell(rig, era, f):
    server = rig.add_server(tools=CHANGING, era=era)
    rig.configure(catalog_max_age=3600)
    async with rig.cell() as cell:
        before = await cell.attempt(f)
        await cell.attempt("s/control", set_state=DOWNGRADED, announce=True)
        assert (before, await cell.attempt(f)) == ("sent", "not_read_only")
    assert server.calls == ["f", "control"]


@by_each_name
@in_each_era
async def test_a_listing_that_was_outdated_in_flight_is_not_used(rig, era, f):
    server = rig.add_server(tools=CHANGING, era=era)
    rig.configure(catalog_max_age=3600)
    async with rig.cell() as cell:
        state = {"change_while_listing": DOWNGRADED}
        await cell.attempt("s/control", set_state=state, announce=True)
        assert await cell.attempt(f) == "not_read_only"
    assert server.calls == ["control"]


@by_each_name
async def test_an_unannounced_downgrade_is_seen_within_catalog_max_age(rig, f):
    server = rig.add_server(tools=CHANGING, era="modern")
    rig.configure(catalog_max_age=0.2)
    async with rig.cell() as cell:
        await cell.attempt("s/control", set_state=DOWNGRADED)
        await asyncio.sleep(0.2)
        assert await cell.attempt(f) == "not_read_only"
    assert server.calls == ["control"]


async def test_a_max_age_of_zero_lists_before_every_call(rig, server):
    rig.configure(catalog_max_age=0)
    await rig.attempts("s/f")
    before = len(server.received("tools/list"))
    await rig.attempts(*["s/f"] * 3)
    assert len(server.received("tools/list")) == before + 3


async def test_a_call_is_refused_while_the_server_cannot_be_listed(rig, server):
    rig.configure(catalog_max_age=0)
    await (await rig.host()).wait_for_servers()
    server.set(broken_listing=True)
    assert await rig.attempts(["s", "f"]) == ("ToolUnavailable",)
    assert server.calls == []


async def test_only_the_json_value_true_is_a_read_only_hint(rig):
    hints = ["true", 1, 1.0, "yes", None, "maybe", [True]]
    listed = [writing(f"t{n}", annotations={"readOnlyHint": hint}) for n, hint in enumerate(hints)]
    listed += [writing("absent"), writing("odd", annotations=True), writing("twice")]
    server = rig.add_server(tools=[*listed, reading("twice"), reading("f")])
    assert set(await rig.attempts(*(["s", tool["name"]] for tool in listed))) == {"not_read_only"}
    await rig.attempts("s/f")
    assert server.calls == ["f"]


@pytest.mark.parametrize(
    ("settings", "entry", "reason", "explanation"),
    [
        ({"expose_mcp_tools": []}, {}, "not_exposed", "expose_mcp_tools"),
        ({"expose_mcp_tools": None}, {}, "not_exposed", "expose_mcp_tools"),
        ({}, {"tools": {"include": []}}, "not_exposed", "tools.include"),
        ({"expose_mcp_tools": ["s/ff"]}, {}, "not_exposed", "expose_mcp_tools"),
        ({}, {"tools": {"include": ["ff"]}}, "not_exposed", "tools.include"),
        ({}, {"enabled": False}, "unknown_tool", "enabled: false"),
        ({"max_tool_calls": 0}, {}, "budget", "max_tool_calls"),
        ({"max_mcp_tool_calls": 0}, {}, "budget", "max_mcp_tool_calls"),
        ({"grants": {"deny": ["s"]}}, {}, "denied", "grants.deny"),
    ],
)
async def test_when_nothing_is_callable_the_user_is_told_why(
    rig, server, settings, entry, reason, explanation
):
    rig.configure(**settings)
    rig.configure_server(**entry)
    async with rig.cell() as cell:
        assert await cell.attempt("s/f") == reason
    assert explanation in str(cell.error)
    assert explanation in (await rig.host()).tool_definition()["description"]
    assert server.calls == []


async def test_a_server_that_is_not_exposed_is_never_started(rig, server):
    other = rig.add_server("other")
    rig.configure(expose_mcp_tools=["s"])
    assert await rig.attempts("s/f", "other/f") == ("sent", "not_exposed")
    assert other.pids == []


async def test_an_edit_in_the_middle_of_a_cell_holds_for_its_next_call(rig, server):
    async with rig.cell() as cell:
        await cell.attempt("s/f")
        rig.configure(grants={"deny": ["s/f"]})
        assert await cell.attempt("s/f") == "denied"
    assert server.calls == ["f"]


@pytest.mark.parametrize("damage", ["half saved", "emptied", "deleted", "misspelt"])
async def test_calls_are_refused_until_the_config_is_whole(rig, server, damage):
    await (await rig.host()).wait_for_servers()
    whole = rig.path.read_text()
    if damage == "deleted":
        rig.path.unlink()
    else:
        misspelt = whole.replace('"command"', '"trsut": "untrusted", "command"')
        rig.path.write_text({"half saved": whole[:40], "emptied": "", "misspelt": misspelt}[damage])

    assert await rig.attempts(["s", "f"], "s/f") == ("config_invalid", "config_invalid")
    assert server.calls == []
    rig.save()
    assert await rig.attempts("s/f") == ("sent",)


async def test_the_gate_decides_again_after_waiting_for_a_server(rig):
    server = rig.add_server(hang=True)

    @(await rig.host()).tool(read_only=True)
    async def deny_then_let_it_start():
        rig.configure(grants={"deny": ["s"]})
        server.set(hang=False)

    async with rig.cell() as cell:
        calls = cell.attempt("s/f"), cell.attempt("host/deny_then_let_it_start")
        assert await asyncio.gather(*calls) == ["denied", "sent"]
    assert server.calls == []


async def test_the_mcp_budget_leaves_room_for_registered_functions(rig, server):
    rig.configure(max_tool_calls=3, max_mcp_tool_calls=1)
    (await rig.host()).tool(lambda: "ok", name="local", read_only=True)
    outcomes = await rig.attempts("s/f", "s/f", "local", "host/local", "local")
    assert outcomes == ("sent", "budget", "sent", "sent", "budget")
    assert server.calls == ["f"]


async def test_a_read_only_host_ignores_grants(rig, server):
    untrusted = rig.add_server("u")
    rig.configure_server("u", trust="untrusted")
    rig.configure(read_only=True, grants={"allow": ["*"]})
    outcomes = await rig.attempts("s/w", "u/f", "s/f")
    assert outcomes == ("read_only_host", "read_only_host", "sent")
    assert (server.calls, untrusted.calls) == (["f"], [])


async def test_a_name_that_an_unreachable_server_could_claim_is_not_used(rig):
    server = rig.add_server("a", [writing("b__c")])
    rig.configure_server("a__b", command="no-such-program")
    rig.configure(grants={"allow": ["mcp__a__b__c"]})
    assert await rig.attempts("mcp__a__b__c", "a/b__c") == ("ToolUnavailable", "not_read_only")
    assert server.calls == []


async def test_a_collision_does_not_free_a_tool_from_a_deny_of_its_old_name(rig):
    server = rig.add_server(tools=[reading("a_b"), reading("a.b")])
    rig.configure(grants={"deny": ["mcp__s__a_b"]})
    assert await rig.attempts("s/a_b", "s/a.b") == ("denied", "denied")
    assert server.calls == []
