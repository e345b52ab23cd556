"""`hermes-kernel serve`, driven by real MCP clients."""

import asyncio
import json
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
from mcp import Client, StdioServerParameters
from mcp.client import NotificationFilter
from mcp.client.stdio import stdio_client

from hermes_host import Host
from tests.support import PROGRAM, reading, until, until_gone

in_each_era = pytest.mark.parametrize("mode", ["legacy", "auto"])

READ_THE_LOG = """
import re
from hermes_tools import mcp__git__git_log, mcp__git__git_show, tools
log = mcp__git__git_log(repo_path=".")
commits = re.findall(r"Commit: '?([0-9a-f]{40})", log)
shown = mcp__git__git_show.map([{"repo_path": ".", "revision": commit} for commit in commits])
for text in shown:
    print(re.search(r"\\+line \\d", text)[0])
tools.time.get_current_time(timezone="Asia/Tokyo")["timezone"]
"""
REUSE = "len(commits), 'change 2' in shown[0]"
COMMIT = "tools.git.git_commit(repo_path='.', message='sneaked in')"


@asynccontextmanager
async def connect(rig, *flags, **options):
    arguments = ["serve", "--config", str(rig.path), *flags]
    state = {"XDG_STATE_HOME": str(rig.folder / "state")}
    parameters = StdioServerParameters(command=PROGRAM, args=arguments, env=state)
    async with Client(stdio_client(parameters, errlog=sys.__stderr__), **options) as client:
        yield client


async def execute(client, code, **arguments):
    reply = await client.call_tool("execute_code", {"code": code, **arguments})
    assert json.loads(reply.content[0].text) == reply.structured_content
    assert reply.is_error == (reply.structured_content["status"] != "success")
    return reply.structured_content


@pytest.fixture
def git(rig):
    """A repository with three commits and a staged change, and the real git and time servers."""

    def run(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=rig.workspace, text=True)

    run("init", "--quiet")
    for n in range(4):
        (rig.workspace / "notes.txt").write_text(f"line {n}\n")
        run("add", ".")
        if n < 3:
            run("commit", "--quiet", "-m", f"change {n}")
    for name in ("git", "time"):
        arguments = ["-P", "-m", f"mcp_server_{name}"]
        rig.configure_server(name, command=sys.executable, args=arguments, cwd=str(rig.workspace))
    return run


@in_each_era
async def test_the_sdks_client_reads_a_real_repository_and_cannot_commit(rig, git, mode):
    async with connect(rig, mode=mode) as client:
        first, second, third = [
            await execute(client, code) for code in (READ_THE_LOG, REUSE, COMMIT)
        ]
        [tool] = (await client.list_tools()).tools
        assert tool.name == "execute_code"
        assert "mcp__git__git_log" in tool.description
        assert "mcp__git__git_commit" not in tool.description
        assert "execute_code" in client.instructions
    assert (first["output"], first["result"]) == ("+line 2\n+line 1\n+line 0\n", "'Asia/Tokyo'")
    assert first["tool_calls_made"] == 5
    assert (second["result"], second["tool_calls_made"]) == ("(3, True)", 0)
    assert third["status"] == "error"
    assert [each["reason"] for each in third["tool_errors"]] == ["not_read_only"]
    assert git("rev-list", "--count", "HEAD") == "3\n"


@pytest.mark.slow
def test_the_inspectors_cli_reads_a_real_repository_and_cannot_commit(rig, git):
    if not (inspector := shutil.which("mcp-inspector")):
        pytest.skip("mcp-inspector is not on PATH")
    server = {"command": PROGRAM, "args": ["serve", "--config", str(rig.path)]}
    (servers := rig.folder / "inspector.json").write_text(json.dumps({"mcpServers": {"k": server}}))

    def inspect(*arguments):
        command = [inspector, "--cli", "--config", str(servers), "--server", "k", *arguments]
        finished = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert finished.stdout, finished.stderr
        return json.loads(finished.stdout)

    # The Inspector starts a new server for each call, so the whole job is one cell.
    code = f"code={READ_THE_LOG}print({REUSE})\n{COMMIT}"
    reply = inspect("--method", "tools/call", "--tool-name", "execute_code", "--tool-arg", code)
    result = reply["structuredContent"]
    assert result["output"] == "+line 2\n+line 1\n+line 0\n3 True\n"
    assert (reply["isError"], result["tool_errors"][0]["reason"]) == (True, "not_read_only")
    assert git("rev-list", "--count", "HEAD") == "3\n"

    # After a run, so that the names are known however long the server takes to start.
    [tool] = inspect("--method", "tools/list", "--strict")["tools"]
    assert "mcp__git__git_log" in tool["description"]


async def test_sessions_images_odd_text_and_bad_arguments(rig):
    async with connect(rig) as client:
        await execute(client, "x = 'default'")
        assert (await execute(client, "x = 'named'", session="mine"))["session"] == "mine"
        assert (await execute(client, "x", session=None, label="l"))["result"] == "'default'"
        assert (await execute(client, "x", session="mine"))["result"] == "'named'"

        odd = await execute(client, "import os; os.write(1, b'\\xff'); raise OSError('\\ud800')")
        assert (odd["output"], odd["error"][-15:]) == ("\ufffd", "OSError: \\ud800")

        code = "display({'image/png': b'picture'}, raw=True)"
        _, image = (await client.call_tool("execute_code", {"code": code})).content
        assert (image.type, image.mime_type, image.data) == ("image", "image/png", "cGljdHVyZQ==")

        for arguments, field in [
            ({"code": 5}, "code"),
            ({"code": None}, "code"),
            ({"code": "1", "timeout": -1}, "timeout"),
            ({"code": "1", "rest": True}, "rest"),
            ({"code": "1", "session": "x" * 999}, "session"),
        ]:
            rejected = await execute(client, **arguments)
            assert rejected["error_kind"] == "not_started"
            assert field in rejected["error"]
        assert (await execute(client, "x"))["result"] == "'default'"


@in_each_era
@pytest.mark.slow
async def test_a_silent_cell_reports_progress_and_stops_when_the_caller_cancels(rig, server, mode):
    progressed = asyncio.Event()

    async def on_progress(*_):
        progressed.set()

    async with connect(rig, mode=mode) as client:
        code = "from hermes_tools import call\nx = 1\nwhile True: call('s/f', {'sleep': 600})"
        request = client.call_tool("execute_code", {"code": code}, progress_callback=on_progress)
        running = asyncio.create_task(request)
        await progressed.wait()
        await until(lambda: server.calls)
        running.cancel()
        assert (await execute(client, "x"))["result"] == "1"
    assert server.calls == ["f"]
    assert server.received("notifications/cancelled")


@in_each_era
@pytest.mark.slow
async def test_a_change_of_the_callable_tools_is_announced(rig, server, mode):
    announced = asyncio.Event()

    def note(message):
        if message.method == "notifications/tools/list_changed":
            announced.set()
        return message

    async def description_after_announcement(client):
        await announced.wait()
        announced.clear()
        return (await client.list_tools()).tools[0].description

    async def change_and_look(client):
        assert "mcp__s__w" not in (await client.list_tools()).tools[0].description
        rig.configure(grants={"allow": ["s/w"]})
        assert "mcp__s__w" in await description_after_announcement(client)
        change = {"set_state": {"tools": [reading("h")]}, "announce": True}
        await execute(client, f"from hermes_tools import call\ncall('s/f', {change})")
        assert "mcp__s__h" in await description_after_announcement(client)

    async with connect(rig, mode=mode, middleware=[NotificationFilter(note)]) as client:
        if mode == "legacy":
            await change_and_look(client)
        else:
            async with client.listen(tools_list_changed=True):
                await change_and_look(client)


async def test_the_read_only_flag_outranks_the_config(rig, server):
    rig.configure(grants={"allow": ["s"]})
    async with connect(rig, "--read-only") as client:
        last_sentence = client.instructions.rpartition(". ")[2]
        assert last_sentence in Host(rig.path, read_only=True).instructions()
        assert last_sentence not in Host(rig.path).instructions()
        rig.configure(read_only=False)
        reply = await execute(client, "from hermes_tools import call\ncall('s/w')")
    assert reply["tool_errors"][0]["reason"] == "read_only_host"
    assert server.calls == []


@pytest.mark.parametrize("ending", ["stdin closes", "SIGTERM"])
@pytest.mark.slow
async def test_a_client_that_goes_away_mid_cell_leaves_nothing_running(rig, server, ending):
    code = "from hermes_tools import call\nwhile True: call('s/f', {'sleep': 600})"
    info = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}
    call = {"name": "execute_code", "arguments": {"code": code}}
    command = [PROGRAM, "serve", "--config", str(rig.path)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as host:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=host.stdin, flush=True)
        await until(lambda: server.calls)
        descendants = psutil.Process(host.pid).children(recursive=True)
        if ending == "SIGTERM":
            host.terminate()
        else:
            host.stdin.close()
        assert host.wait(30) == (-signal.SIGTERM if ending == "SIGTERM" else 0)
    await until_gone(descendants)
    assert server.calls == ["f"]
