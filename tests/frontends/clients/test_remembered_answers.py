"""With a real client and real servers, `always` outlasts the host and stays with its project."""

import json
import os
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from tests.frontends.clients.project import make_project
from tests.frontends.clients.running import MARKS, converse, environment
from tests.sandbox.stage import git, write
from tests.support import run_program

FILESYSTEM = os.environ.get("HERMES_TESTS_FILESYSTEM_SERVER")
pytestmark = [
    *MARKS,
    pytest.mark.skipif(not FILESYSTEM, reason="HERMES_TESTS_FILESYSTEM_SERVER is not set"),
]

# The calls have the same arguments in each project, so only the project can make a difference.
JOB = """
from hermes_tools import tools
tools.git.git_add(repo_path=".", files=["prices.py"])
tools.git.git_commit(repo_path=".", message="Change the rate")
tools.files.write_file(path="log.txt", content=str(tools.git.git_log(repo_path=".")))
"""
WRITES = ["git_add", "git_commit", "write_file"]


async def test_a_job_asks_once_in_each_project(home):
    project, other = make_project(home), home / "other"
    git(home, "clone", str(project), str(other))
    servers = {
        "git": {"command": str(Path(sys.executable).with_name("mcp-server-git")), "args": []},
        "files": {"command": FILESYSTEM, "args": ["."]},
    }
    write(home / ".claude.json", json.dumps({"mcpServers": servers}))
    assert run_program("setup", "claude-code", "--yes", env=environment(home)).returncode == 0

    async def questions_of_the_job(folder, rate, answer):
        """Each run starts the client anew, and the client starts a new host."""
        asked = []

        def person(question):
            asked.append(question["tool"])
            return answer

        write(folder / "prices.py", f"RATE = {rate}\n")
        with chdir(folder):
            seen = await converse("claude-code", home, {"code": JOB}, on_question=person)
        assert f"RATE = {rate}" in git(folder, "show", "HEAD:prices.py"), seen["results"]
        assert git(folder, "rev-parse", "HEAD").strip() in (folder / "log.txt").read_text()
        return asked

    assert await questions_of_the_job(project, 3, "always") == WRITES
    assert await questions_of_the_job(project, 4, "no") == []
    assert await questions_of_the_job(other, 5, "call") == WRITES
