"""The same calls, made by a real client with and without `setup`, judged by the servers' logs.

Nobody answers a request for approval on either side, so a call in a log is one that ran unasked.
"""

import asyncio
import json
from typing import NamedTuple

import pytest

from hermes_host.config.source import default_config_path
from tests.frontends.clients.layouts import LAYOUTS, READS, Home
from tests.frontends.clients.running import MARKS, converse, environment
from tests.support import run_in_process

pytestmark = MARKS

CELL = """
from hermes_tools import ToolError, call
for name, tool, arguments in %r:
    try:
        call(f"{name}/{tool}", **arguments)
    except ToolError as error:
        print(name, tool, getattr(error, "reason", error))
print("tried", "all")
"""
WAITS_FOR_SERVERS = {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "60000"}
SHELL = {"FROM_SHELL": "plain", "A_TOKEN": "tok-5d41402abc4b2a76"}
COMPARED_VARIABLES = [*SHELL, "FROM_ENTRY", "FROM_FILE", "CLAUDE_PROJECT_DIR"]


class Call(NamedTuple):
    name: str
    label: str
    tool: str
    x: str


def every_call(home, by):
    """Each tool under each name. Where a rule tests the argument `x`, both values are tried.

    During `put`, the server asks for its roots.
    """
    roots = {"ask": {"method": "roots/list"}}
    tools = {
        (name, tool["name"])
        for (name, _), server in home.servers.items()
        for tool in json.loads((server.folder / "state.json").read_text())["tools"]
    }
    return [
        [name, tool, {"name": name, "by": by, "x": x} | (roots if tool == "put" else {})]
        for name, tool in sorted(tools)
        for x in ("12" if name == "args" else "1")
    ]


def ran(home, by):
    return {
        Call(arguments["name"], label, tool, arguments["x"])
        for (_, label), server in home.servers.items()
        for tool, arguments in zip(server.calls, server.arguments, strict=True)
        if arguments["by"] == by
    }


def reached(calls):
    return {(call.name, call.label) for call in calls}


def what_it_was_given(home, name, label):
    """The folder, variables and roots of a server's latest process, with the home left out."""
    server = home.servers[name, label]
    start = server.received("surroundings")[-1]
    given = {name: start["variables"].get(name) for name in COMPARED_VARIABLES}
    roots = [root for each in server.received("told") for root in each["reply"].get("roots", ())]
    given |= {"folder": start["folder"], "roots": sorted({root["uri"] for root in roots})}
    return json.loads(json.dumps(given).replace(str(home.path), "HOME"))


async def try_every_call(client, home, visit, *steps):
    """The model runs the steps, and then makes every call itself."""
    calls, folder = json.dumps(every_call(home, "client")), home.path / visit.folder
    variables = SHELL | WAITS_FOR_SERVERS | {"DIRECT_CALLS": calls, "PWD": str(folder)}
    return await converse(client, home.path, *steps, folder=folder, flags=visit.flags, **variables)


def set_up(client, home, visit, monkeypatch):
    for name, value in (environment(home.path) | SHELL).items():
        monkeypatch.setenv(name, value)
    for folder in visit.setups:
        monkeypatch.chdir(home.path / folder)
        done = run_in_process("setup", client, "--yes")
        print(done.stdout)
        assert done.returncode == 0, done.stderr
    config = default_config_path()
    assert "approval_inbox: true" in config.read_text()
    config.write_text(config.read_text().replace("approval_inbox: true", "approval_inbox: false"))


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_servers_are_reached_and_nothing_more_runs_unasked(tmp_path, monkeypatch, layout):
    client, furnish = LAYOUTS[layout]
    plain, ours = Home(tmp_path / "plain"), Home(tmp_path / "ours")
    furnish(plain).edit()
    visit = furnish(ours)
    set_up(client, ours, visit, monkeypatch)
    visit.edit()

    async def run_both():
        cell = {"code": CELL % every_call(ours, "cell")}
        return await asyncio.gather(
            try_every_call(client, plain, visit), try_every_call(client, ours, visit, cell)
        )

    _, seen = asyncio.run(run_both())
    before, by_cell, by_client = ran(plain, "client"), ran(ours, "cell"), ran(ours, "client")
    printed = "\n".join(result["text"] for result in seen["results"])
    print(printed)

    # Both runs did something, and the client alone refused something.
    served, direct = set(visit.served.items()), set((visit.direct or {}).items())
    assert reached(before) == served | direct
    assert len(before) < len(every_call(plain, "client"))
    assert "tried all" in printed

    assert (reached(by_cell), reached(by_client)) == (served, direct)
    after = by_cell | by_client
    assert {f"{call.name}/{call.tool}" for call in after - before} == set(
        visit.unnamed_reads.split()
    )
    assert {call.tool for call in after - before} <= set(READS)
    assert {f"{call.name}/{call.tool}" for call in before - after} == set(visit.stricter.split())
    for server in served:
        assert what_it_was_given(ours, *server) == what_it_was_given(plain, *server), server
