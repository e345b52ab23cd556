"""A host that follows Claude Code, judged by what reaches real servers."""

import json
import subprocess
import sys

import pytest

from hermes_host import Host
from hermes_host.config.following import merging
from hermes_host.config.following.view import ClientView, FollowedServer
from hermes_host.errors import ConfigError
from hermes_host.launchers.sandbox_spec import config_source
from tests.following.claude_home import ClaudeHome, edit, entry
from tests.support import mentions, reading, run_in_process, writing

TOOLS = [reading("get"), reading("a.b"), writing("put")]


@pytest.fixture
def claude(tmp_path, rig, monkeypatch):
    """The rig's host starts in a trusted project, and has no server of its own."""
    home = ClaudeHome(tmp_path)
    home.trust()
    monkeypatch.setenv("HOME", str(home.home))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    monkeypatch.chdir(home.root)
    rig.path = home.config
    configure(home)
    return home


def configure(claude, servers=None, follow=("claude-code",), **settings):
    settings = {"expose_mcp_tools": True, "spare_kernel": False, **settings}
    edit(claude.config, follow=follow, mcp_servers=servers or {}, code_execution=settings)


@pytest.fixture
def db(claude, rig):
    server = new_server(rig, claude, "db")
    edit(claude.state, mcpServers={"db": server.entry})
    claude.switch_off()
    return server


def new_server(rig, claude, name):
    before = claude.config.read_text()
    server = rig.add_server(name, TOOLS)
    claude.config.write_text(before)
    return server


async def outcome(rig, tool, **arguments):
    async with rig.cell() as cell:
        return await cell.attempt(["db", tool], **arguments)


async def verdict(rig, tool, **arguments):
    return await (await rig.host()).why(tool, arguments)


async def test_each_project_reaches_its_own_namesake(claude, rig, monkeypatch):
    servers = {}
    edit(claude.user, enableAllProjectMcpServers=True, permissions={"allow": ["mcp__db__put"]})
    for name in "ab":
        folder, servers[name] = claude.root.parent / name, new_server(rig, claude, name)
        edit(folder / ".mcp.json", mcpServers={"db": servers[name].entry})
        claude.trust(folder)
        claude.switch_off(folder)
    monkeypatch.chdir(folder)
    assert await outcome(rig, "put") == "sent"
    assert (servers["a"].calls, servers["a"].pids, servers["b"].calls) == ([], [], ["put"])


async def test_an_edit_to_a_server_holds_for_the_next_call(claude, rig, db):
    assert await outcome(rig, "get") == "sent"
    claude.project(mcpServers={"db": db.entry | {"env": {"MODE": "new"}}})
    assert await outcome(rig, "get") == "sent"
    assert len(set(db.pids)) == 2
    claude.project(disabledMcpServers=["db"])
    assert mentions((await verdict(rig, "db/get")).detail, "disabledMcpServers", claude.state)
    claude.project(disabledMcpServers=[], mcpServers={})
    edit(claude.state, mcpServers={})
    assert await outcome(rig, "get") == "unknown_tool"
    assert db.calls == ["get", "get"]


async def test_rules_and_hooks_that_appear_hold_and_name_their_file(claude, rig, db):
    assert await outcome(rig, "put") == "not_read_only"
    denied = ["mcp__db__a_b", "mcp__db__get(x:1)"]
    edit(claude.local, permissions={"deny": denied, "allow": ["mcp__db"]})
    assert await outcome(rig, "a.b") == "denied"
    outcomes = [await outcome(rig, "get", **each) for each in ({"x": "1"}, {"x": 1}, {"x": 2}, {})]
    assert outcomes == ["denied", "denied", "sent", "sent"]
    assert await outcome(rig, "put") == "sent"
    for tool, rule in (("db/put", "mcp__db"), ("db/a.b", denied[0])):
        assert mentions((await verdict(rig, tool)).rule, rule, claude.local)
    edit(claude.shared, permissions={"ask": ["mcp__db__get"]})
    assert await outcome(rig, "get") == "not_approved"
    edit(claude.user, hooks={"PreToolUse": [{"matcher": "mcp__db__put"}]})
    assert await outcome(rig, "put") == "denied"
    assert mentions((await verdict(rig, "db/put")).detail, claude.user, "setup")
    assert db.calls == ["get", "get", "put"]


async def test_a_clients_allow_lifts_no_limit_of_ours(claude, rig, db):
    edit(claude.user, permissions={"allow": ["mcp__db"]})
    assert await outcome(rig, "get", url="https://new.test/") == "sent"
    for settings, expected in [
        ({"grants": {"deny": ["db/put"]}}, "denied"),
        ({"grants": {"ask": ["db/put"]}}, "not_approved"),
        ({"grants": {"allow": [{"tool": "db/put", "when": {"x": 2}}]}}, "arguments_not_allowed"),
        ({"read_only": True}, "read_only_host"),
        ({"max_write_calls": 0}, "budget"),
        ({"servers": {"db": {"trust": "untrusted"}}}, "untrusted"),
        ({"servers": {"db": {"read_only_tools": ["put"]}}, "read_only": True}, "sent"),
    ]:
        configure(claude, **settings)
        assert await outcome(rig, "put", x=1) == expected
    configure(claude)
    host = await rig.host()
    for policy, expected in (({"deny": ["db/get"]}, "allow"), ({"allow": []}, "deny")):
        session = await host.session(policy={"grants": policy})
        assert (await session.context.broker.why("db/put", None)).verdict == expected


async def test_a_broken_or_emptied_file_refuses_calls_until_it_is_mended(claude, rig, db):
    edit(claude.shared, permissions={"deny": ["mcp__db__put"]})
    assert await outcome(rig, "get") == "sent"
    for path, text in ((claude.shared, ""), (claude.shared, "{\n,"), (claude.state, "{\n,")):
        before = path.read_text()
        path.write_text(text)
        found = await verdict(rig, "db/get")
        assert found.reason == "config_invalid"
        assert mentions(found.detail, path, *(["line 2"] if text else []))
        path.write_text(before)
        assert await outcome(rig, "get") == "sent"


async def test_rules_for_files_reach_the_sandbox_and_write_file(claude, rig):
    (claude.root / "sub").mkdir()
    for name in ("sub/private.txt", "keep.txt", "open.txt"):
        (claude.root / name).write_text("before")
    rules = {"deny": ["Read(private.txt)", "Edit(keep.txt)"], "ask": ["Edit(/sub/**)"]}
    edit(claude.shared, permissions=rules)

    async def writing_to(name):
        return await verdict(rig, "host/write_file", path=str(claude.root / name), content="")

    assert (await writing_to("sub/new.txt")).reason == "not_read_only"
    configure(claude, grants={"allow": ["host/write_file"]})
    assert (await writing_to("sub/new.txt")).verdict == "ask"
    assert mentions((await writing_to("keep.txt")).rule, claude.shared)
    code = """
from pathlib import Path
def read(name):
    try:
        return Path(name).read_text()
    except OSError:
        return ""
written = [attempt(hermes_tools.write_file, name, "after") for name in ("keep.txt", "open.txt")]
written[0], [read(name) for name in ("sub/private.txt", "keep.txt", "open.txt")]
"""
    assert await rig.value(code) == ("denied", ["", "before", "after"])


async def test_a_rule_against_reading_a_folder_above_the_project_hides_its_files(claude, rig):
    (claude.root / "file.txt").write_text("private")
    edit(claude.user, permissions={"deny": [f"Read(/{claude.root.parent}/**)"]})
    code = "import subprocess; subprocess.run(['cat', 'file.txt'], capture_output=True).stdout"
    assert await rig.value(code) == b""


def test_the_clients_own_state_and_missing_files_cost_nothing(claude):
    token = {"API_TOKEN": "sk-a-very-secret-value-1"}
    plain = edit(claude.root.parent / ".mcp.json", mcpServers={"a": entry("a")})
    secret = edit(claude.root / ".mcp.json", mcpServers={"b": entry("b", env=token)})
    source = config_source(claude.config)
    before = source.current()
    assert {secret, claude.state} <= {*source.files}
    assert not {plain, claude.local, claude.root / ".git"} & {*source.files}
    edit(claude.state, numStartups=2)
    claude.project(lastCost=1.5)
    assert source.current() is before


async def test_a_file_that_cells_can_write_only_narrows(claude, rig, db):
    configure(claude, workspace=str(claude.root))
    assert await outcome(rig, "get") == "sent"
    edit(claude.local, permissions={"allow": ["mcp__db__put"], "deny": ["mcp__db__get"]})
    assert (await outcome(rig, "put"), await outcome(rig, "get")) == ("not_read_only", "denied")
    claude.local.unlink()
    assert await outcome(rig, "get") == "denied"
    edit(claude.user, permissions={"allow": ["mcp__db__put"]})
    assert await outcome(rig, "put") == "sent"


async def test_several_clients_give_the_strictest_rules_and_no_guess(claude, db, monkeypatch):
    edit(claude.user, permissions={"allow": ["mcp__db__put"], "deny": ["mcp__db__get"]})
    configure(claude, follow=["codex", "claude-code"])
    read, other = merging.read_client, claude.view().servers["db"].config
    codex = claude.home / "config.toml"

    def read_client(client, *rest):
        served = ClientView({"db": FollowedServer(other, codex, "served")})
        return served if client == "codex" else read(client, *rest)

    async def verdicts(client=None):
        async with Host(claude.config, lazy=True, client=client) as host:
            return [await host.why(tool) for tool in ("db/get", "db/put")]

    monkeypatch.setattr(merging, "read_client", read_client)
    assert [each.reason for each in await verdicts()] == ["denied", "not_read_only"]
    other = other.model_copy(update={"env": {"DB": "other"}})
    assert mentions((await verdicts())[0].detail, codex, claude.state, "--client")
    assert [each.reason for each in await verdicts("claude-code")] == ["denied", None]


def test_an_unknown_client_is_an_error(claude):
    with pytest.raises(ConfigError, match="claude-code"):
        Host(claude.config, client="claude")
    configure(claude, follow=["claude"])
    with pytest.raises(ConfigError, match="claude-code"):
        Host(claude.config)


def test_a_command_follows_the_client_that_it_is_given(claude, db):
    for client, expected in (("claude-code", None), ("codex", "unknown_tool")):
        done = run_in_process(
            "why", "db/get", "--json", "--config", claude.config, "--client", client
        )
        assert json.loads(done.stdout)["reason"] == expected


CLIENT = """
import asyncio, sys
from mcp import Client, StdioServerParameters
import os
async def main():
    words = ["-I", "-m", "hermes_host", "serve", "--config", sys.argv[1], "--client", "claude-code"]
    server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
    async with Client(server) as client:
        for call in ("tools.db.a_b()", "tools.db.get()"):
            code = "from hermes_tools import tools; " + call
            print(await client.call_tool("execute_code", {"code": code}))
asyncio.run(main())
"""


@pytest.mark.slow
def test_serve_heeds_the_command_line_of_its_client(claude, db):
    command = [sys.executable, "-c", CLIENT, claude.config, "--disallowedTools", "mcp__db__get"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True)
    assert db.calls == ["a.b"]
    assert mentions(done.stdout, "mcp__db__get", "command line")
