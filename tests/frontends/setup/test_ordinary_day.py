"""With the config that `setup` writes, an agent does its ordinary work through `serve`."""

import asyncio
import os
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from hermes_host.frontends.live_hosts import LiveInbox
from tests.frontends.clients.project import give_servers, make_project
from tests.sandbox.stage import git
from tests.support import PROGRAM, run_program

READ = """
import subprocess
from hermes_tools import OUT, patch, read_file, tools
import prices
print(read_file("deploy/production.yaml"), prices.price(21))
print(subprocess.check_output(["git", "log", "--format=%s"], text=True))
"""
SAVE = """
import matplotlib.pyplot as plt, pandas as pd
table = pd.DataFrame({"price": map(prices.price, range(3))})
table.to_csv(OUT / "prices.csv", index=False)
plt.plot(table["price"])
plt.savefig(OUT / "prices.png")
"""
EDIT = 'patch("prices.py", "RATE = 2", "RATE = 3")'
COMMIT = """
tools.git.git_add(repo_path=".", files=["."])
tools.git.git_commit(repo_path=".", message="Raise the rate")
"""


async def run(client, code):
    """The cell's output, and the tools that the user was asked about. Each gets a yes."""
    cell = asyncio.create_task(client.call_tool("execute_code", {"code": code}))
    inbox, asked = LiveInbox(None), []
    while not cell.done():
        for question in (await inbox.questions())[0]:
            asked.append(question["tool"])
            await inbox.answer(question["id"], "call")
        await asyncio.wait([cell], timeout=0.1)
    result = cell.result().structured_content
    assert result["status"] == "success", result
    return result["output"], asked


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_it_reads_saves_results_edits_and_commits(home):
    project = make_project(home)
    give_servers(home, "claude-code")
    assert run_program("setup", "claude-code", "--yes").returncode == 0
    serve = StdioServerParameters(command=PROGRAM, args=["serve"], env=dict(os.environ))
    async with Client(stdio_client(serve, errlog=sys.__stderr__)) as client:
        output, asked = await run(client, READ)
        assert [text in output for text in ("replicas: 3", "42", "Add the prices")] == [True] * 3
        assert asked == []

        assert (await run(client, SAVE))[1] == []
        assert (project / ".hermes/out/prices.csv").read_text() == "price\n0\n2\n4\n"
        assert (project / ".hermes/out/prices.png").read_bytes().startswith(b"\x89PNG")
        assert git(project, "status", "--porcelain") == ""

        assert (await run(client, EDIT))[1] == ["write_file"]
        assert (await run(client, COMMIT))[1] == ["git_add", "git_commit"]
    assert git(project, "log", "-1", "--format=%an: %s", "--name-only").split("\n\n") == [
        "Ada: Raise the rate",
        "prices.py\n",
    ]
    assert "RATE = 3" in git(project, "show", "HEAD:prices.py")
    assert git(project, "status", "--porcelain") == ""
