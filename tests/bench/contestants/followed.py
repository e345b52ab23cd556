"""Calls to a server that is in Claude Code's files, beside calls to one in our own config.

The two take many short turns, because the machine's speed drifts. A host's first two turns are
left out. A sample is the mean of all its later calls, so those that meet a rewritten file count in
full.
"""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from harness import HELLO

from hermes_host import Host
from hermes_host.config.following.switches import Switch, record_path, record_text

CELL = f"""
import time
from hermes_tools import tools
calls, started = 0, time.perf_counter()
while time.perf_counter() < started + 0.1:
    tools.s.echo(**{HELLO})
    calls += 1
print(time.perf_counter() - started, calls)
"""
# It changes a counter near the start and one project's cost, and replaces the file.
REWRITER = """
import itertools, os, sys, time
path = sys.argv[1]
content = open(path, "rb").read()
for number in itertools.count():
    with open(path + ".new", "wb") as file:
        file.write(content.replace(b'"COUNTER"', b"%d" % number))
    os.replace(path + ".new", path)
    time.sleep(1)
"""


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=2, ensure_ascii=False))


def lay_out(home, project, config):
    """Write a trusted repository with every kind of settings, and 500 other projects."""
    server = config["mcp_servers"]["s"]
    history = [{"display": "a prompt → " * 8, "pastedContents": {}}] * 56
    projects = {f"/projects/{n}": {"history": history} for n in range(500)}
    projects[str(project)] = {"hasTrustDialogAccepted": True, "lastCost": "COUNTER"}
    write(home / ".claude.json", {"numStartups": "COUNTER", "projects": projects})
    assert (home / ".claude.json").stat().st_size > 5_000_000
    command = {"serverCommand": [server["command"], *server["args"]]}
    switch = Switch(home / ".claude/settings.json", ("deniedMcpServers",), command, True)
    rules = {"permissions": {"deny": [f"mcp__s__tool_{n}" for n in range(10)]}}
    write(switch.file, rules | {"deniedMcpServers": [command]})
    (project / ".git").mkdir(parents=True)
    (project / ".git/HEAD").touch()
    write(project / ".mcp.json", {"mcpServers": {"s": server}})
    write(project / ".claude/settings.json", rules)
    write(project / ".claude/settings.local.json", {"enabledMcpjsonServers": ["s"]})
    settings = {"code_execution": config["code_execution"] | {"max_tool_calls": 10**6}}
    write(home / "own.json", config | settings)
    write(home / "following.json", {"follow": ["claude-code"]} | settings)
    record_path(home / "following.json").write_text(record_text({"claude-code": [switch]}))


async def compare(config, run, *, is_rewritten):
    """Two hosts take turns. The file is rewritten during the turns of both."""
    turns = {"host": [], "own config": []}
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory())))
        home, project = folder / "home", folder / "home/code/project"
        lay_out(home, project, config)
        settled_at = time.monotonic() + 2  # Until then, our own config is read at each call.
        stack.enter_context(patch.dict(os.environ, HOME=str(home), CLAUDE_CONFIG_DIR=""))
        stack.enter_context(contextlib.chdir(project))
        sessions = []
        for name, file in (("host", "following.json"), ("own config", "own.json")):
            host = await stack.enter_async_context(Host(home / file, lazy=True))
            sessions.append((name, await host.session()))
            await run(sessions[-1][1], f"import hermes_tools; hermes_tools.tools.s.echo(**{HELLO})")
        if is_rewritten:
            words = [sys.executable, "-c", REWRITER, home / ".claude.json"]
            rewriter = await asyncio.create_subprocess_exec(*words)
            stack.push_async_callback(rewriter.wait)
            stack.callback(rewriter.kill)
        await asyncio.sleep(settled_at - time.monotonic())
        for name, session in [*sessions, *reversed(sessions)] * 20:
            turns[name].append([*map(float, (await run(session, CELL)).output.split())])
    totals = {name: map(sum, zip(*each[2:], strict=True)) for name, each in turns.items()}
    return {name: [seconds * 1000 / calls] for name, (seconds, calls) in totals.items()}
