"""Sessions with an identity, a policy, functions and servers of their own."""

import ast
import asyncio
import re
import sys
from pathlib import Path

import pytest

from hermes_host import BlockingHost, ConfigError, HostError, NotFound, SessionError, ToolContext
from tests.servers.handle import RawServer
from tests.support import PRELUDE, mentions, numbers, reading, until_gone, writing

SECRET = "sk-live-0123456789abcdef"


async def value(session, code, **options):
    result = await session.execute(f"exec({PRELUDE!r})\n{code}", **options)
    assert result.status == "success", result.error
    return result.result and ast.literal_eval(result.result)


async def verdicts(session, *calls):
    """With no kernel."""
    found = [await session.context.broker.why(name, {}) for name in calls]
    return [each.reason or each.verdict for each in found]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({}, "allow allow ask not_read_only allow"),
        ({"expose_mcp_tools": ["t"]}, "not_exposed not_exposed not_exposed not_exposed allow"),
        ({"expose_mcp_tools": False}, "not_exposed " * 5),
        ({"grants": {"deny": ["s/f"]}}, "denied allow ask not_read_only allow"),
        ({"grants": {"ask": ["s/w"]}}, "allow ask ask not_read_only allow"),
        ({"grants": {"allow": []}}, "allow not_read_only ask not_read_only allow"),
        ({"readOnly": True}, "allow read_only_host read_only_host read_only_host allow"),
        ({"max_write_calls": 0}, "allow budget budget not_read_only allow"),
        # None of these may widen.
        ({"grants": {"allow": ["*"]}, "read_only": False}, "allow allow ask not_read_only allow"),
        ({"grants": {"otherwise": "ask", "ask": []}}, "allow allow ask not_read_only allow"),
    ],
)
async def test_a_policy_narrows_what_it_names_and_nothing_else(rig, policy, expected):
    rig.add_server(tools=[reading("f"), *map(writing, "wax")])
    rig.add_server("t")
    rig.configure(grants={"allow": ["s/w"], "ask": ["s/a"]})
    session = await (await rig.host()).session(policy=policy)
    assert await verdicts(session, "s/f", "s/w", "s/a", "s/x", "t/f") == expected.split()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"policy": {"max_tool_call": 1}}, "'max_tool_calls'"),
        ({"policy": {"expose": ["s"]}}, "'expose'"),
        ({"policy": {"sandbox": {"backend": "none"}}}, "sandbox.backend"),
        ({"policy": {"workspace": "/"}}, "workspace"),
        ({"policy": {"timeout": -1}}, "policy.timeout"),
        ({"policy": ["s"]}, "dict"),
        ({"mcp_servers": {"m": {}}}, "command"),
        ({"mcp_servers": {"host": {"command": "x"}}}, "'host'"),
        ({"identity": 17}, "identity"),
        ({"identity": ""}, "identity"),
        ({"workspace": "/no/such/folder"}, "/no/such/folder"),
        ({"approve": True}, "approve"),
    ],
)
async def test_a_bad_option_is_refused_by_name(rig, options, words):
    host = await rig.host()
    with pytest.raises(HostError, match=re.escape(words)):
        await host.session("n", **options)
    assert (await host.session("n")).identity is None


async def test_a_policy_holds_in_cells_in_forks_and_over_the_hosts_edits(rig, server):
    host = await rig.host()
    policy = {"max_tool_calls": 1, "timeout": 1000, "grants": {"deny": ["s/w"]}}
    session = await host.session("n", identity="u", context=7, policy=policy)
    session.add_tool("mine", {}, lambda: 1, read_only=True)
    code = "[raw_call(name) for name in ('s/w', 'host/mine', 's/f')]"
    assert await value(session, code) == ["not_read_only", "sent", "budget"]
    assert {1, 300} <= set(numbers(session.instructions()))
    assert not {50, 1000} & set(numbers(session.instructions()))
    rig.configure(grants={"allow": ["*"]})
    twin = await session.fork()
    assert (twin.identity, twin.workspace) == ("u", session.workspace)
    assert await value(twin, code) == ["denied", "sent", "budget"]
    rig.configure(max_tool_calls=0)
    assert await value(twin, code) == ["denied", "budget", "budget"]
    assert server.calls == []

    rig.configure(max_tool_calls=50)
    assert await host.session("n", identity="u") is session
    assert await verdicts(session, "s/w") == ["denied"]
    await value(session, "x = 1; open('before', 'w').close()")
    await host.session("n", identity="u", policy={"read_only": True})
    result = await session.execute("print(x); open('after', 'w')")
    assert (result.output, result.status) == ("1\n", "error")
    with pytest.raises(SessionError, match=r"'n'.*workspace"):
        await host.session("n", identity="u", workspace=rig.workspace)
    await host.session("n", identity="u", policy={"grants": {"deny": ["s/nothing"]}})
    [warning] = session.warnings()
    assert mentions(warning, "policy.grants.deny", "'s/nothing'")


async def test_one_user_learns_nothing_of_another(rig, server):
    rig.configure(spare_kernel=True)
    mail = RawServer(rig.folder / "mail", tools=[reading("inbox", description="zebra letters")])
    host = await rig.host()
    await host.context.spare.ready()
    own = {"mail": mail.entry | {"env": {"MAIL_TOKEN": SECRET, "COPY": "${HOME}"}}}
    ann = await host.session("main", identity="ann", mcp_servers=own)
    bob = await host.session("main", identity="bob")
    ann.add_tool("payroll", {}, lambda: 1, read_only=True, description="zebra salaries")
    code = f"""
diary = 'ann only'; open('diary.txt', 'w').write(diary)
tools.s.f(reply={{'structuredContent': {{'id': 'a', 'merger_price': 1}}, 'content': []}})
made = hermes_tools.artifact('diary.txt')
tools.mail.inbox(key={SECRET!r})['arguments'], 'merger_price' in hermes_tools.describe('s/f')"""
    assert await value(ann, code) == ({"key": "[REDACTED]"}, True)
    assert ann.context.catalog.servers["mail"].config.env["COPY"] == "${HOME}"
    snapshot, [cell] = await ann.snapshot(), await host.history(identity="ann", whole=True)
    assert SECRET not in cell["code"]

    code = f"""
import os
print(hermes_tools.search_tools('zebra payroll mail'), dir(hermes_tools), dir(tools))
print(hermes_tools.describe('s/f'), hermes_tools.get_history())
for name in ('payrol', 'host/payrol', 'mai/inbo', 'mcp__mai__inbo'):
    try: call(name)
    except ToolError as error: print(str(error).replace(repr(name), ''))
print(hermes_tools.get_history({cell["id"]!r}), 'diary' in globals(), os.path.exists('diary.txt'))
print(os.path.exists({str(ann.workspace / "diary.txt")!r}), {SECRET!r})"""
    result = await bob.execute(f"exec({PRELUDE!r})\n{code}")
    assert result.output.endswith(f"[] False False\nFalse {SECRET}\n"), result.error
    seen = result.to_json() + str(bob.tool_definition()) + str(await host.tools())
    assert not re.search("zebra|payroll|mail|inbox|merger|ann only", seen)
    assert await value(bob, "raw_call('host/payroll'), raw_call('mail/inbox')") == (
        ("unknown_tool",) * 2
    )
    with pytest.raises(NotFound):
        await bob.restore(snapshot)
    stored = cell["artifacts"][0]["id"]
    for stranger in ("bob", None):
        with pytest.raises(NotFound):
            await host.artifact(stored, identity=stranger)
    assert await host.artifact(stored) == await host.artifact(stored, identity="ann")
    assert {each["identity"] for each in await host.history()} == {"ann", "bob"}
    assert await host.history(identity=None) == []

    await ann.close()
    await until_gone(mail.pids)
    assert await (await host.session("main", identity="ann")).get("diary") == "ann only"
    assert len(server.pids) == 1


async def test_a_server_of_the_hosts_takes_a_users_credentials_and_keeps_its_limits(
    rig, start_http_server
):
    rig.configure_server("crm", **start_http_server().entry, tools={"exclude": ["add"]})
    host = await rig.host()
    for user in ("ann", "bob"):
        own = {"crm": {"headers": {"X-User": user}}}
        session = await host.session(identity=user, mcp_servers=own)
        code = "tools.crm.header(name='x-user'), raw_call('crm/add')"
        assert await value(session, code) == (user, "not_exposed")


async def test_a_config_in_a_sessions_workspace_can_only_be_narrowed(rig, server):
    session = await (await rig.host()).session(workspace=rig.folder)
    rig.configure(grants={"allow": ["s/w"]})
    assert await verdicts(session, "s/w") == ["not_read_only"]


async def test_a_function_gets_its_callers_context_which_no_cell_can_set(rig):
    host, asked = await rig.host(), []

    @host.tool(read_only=True)
    def orders(caller: ToolContext[list], limit: int, **more) -> list:
        return [caller.value[:limit], caller.identity, caller.session, caller.cell]

    async def lookup(who: ToolContext | None, **arguments):
        return who.identity, arguments

    schema = {"type": "object", "properties": {"from": {"type": "integer"}}, "required": ["from"]}
    host.add_tool("lookup", schema, lookup, read_only=True, description="Looks up.")
    host.add_tool("wipe", {}, lambda: None)
    rig.configure(grants={"ask": ["wipe"]})
    ann = await host.session(identity="ann", context=[1, 2, 3], approve=asked.append)
    result = await ann.execute("from hermes_tools import orders\norders(limit=2)")
    assert result.result == repr([[1, 2], "ann", ann.id, result.id])
    assert "caller" not in await ann.describe("orders")
    code = """[
        hermes_tools.lookup(from_=1), raw_call('lookup', {'from': 'x'}), raw_call('wipe'),
        raw_call('lookup', {'from': 1, 'who': 0}), raw_call('orders', {'limit': 1, 'caller': 0}),
    ]"""
    bad = "InvalidArguments"
    assert await value(ann, code) == [["ann", {"from": 1}], bad, "not_approved", bad, bad]
    assert [question.identity for question in asked] == ["ann"]
    host.remove_tool("lookup")
    assert await verdicts(ann, "lookup") == ["unknown_tool"]
    with pytest.raises(NotFound):
        ann.remove_tool("orders")
    for schema in ({"type": "array"}, {"properties": {"a": {"type": "text"}}}, [], {"a": {1}}):
        with pytest.raises(HostError, match=r"schema.*'bad'"):
            host.add_tool("bad", schema, print)


@pytest.mark.shared_kernel
async def test_a_refused_function_is_recorded_once_whether_imported_or_called(rig):
    host = await rig.host()
    host.add_tool("wipe", {}, lambda: None)
    for code in ("from hermes_tools import wipe", "import hermes_tools as h; h.call('wipe')"):
        result = await rig.run(code)
        [recorded] = (await host.history(result.id))[0]["calls"]
        [call] = result.calls
        assert (call.server, call.tool, call.reason) == ("host", "wipe", "not_read_only")
        assert (recorded["outcome"], recorded["sent"]) == ("denied", False)


async def test_a_script_by_path_and_a_server_beside_the_host(rig, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert Path(sys.executable).with_name("mcp-server-time").exists()
    rig.configure_server("time", command="mcp-server-time")
    (rig.workspace / "job").write_text("import sys; print(sys.argv[1])")
    host = await rig.host()
    result, tools = await asyncio.gather(host.run_script(Path("job"), [Path("a/b")]), host.tools())
    assert result.output == "a/b\n"
    assert "mcp__time__convert_time" in [tool.name for tool in tools]


def test_the_blocking_host_has_it_all(rig):
    with BlockingHost(rig.path) as host:
        session = host.session(identity="u", context=5, workspace=rig.workspace)

        @session.tool(read_only=True)
        def scaled(context: ToolContext, n: int) -> int:
            return context.value * n

        session.add_tool("one", {}, lambda: 1, read_only=True)
        session.execute("from hermes_tools import *\nout = scaled(n=n) + one()", inputs={"n": 2})
        assert (session.get("out"), session.workspace) == (11, rig.workspace)
        assert "scaled" in session.tool_definition()["description"]
        assert "scaled" not in host.tool_definition()["description"]
        with pytest.raises(ConfigError):
            host.session(policy={"nope": 1})
