"""The MCP conformance suite and Hermes Agent's own client. `.ci/parts/clients.sh` installs both."""

import asyncio
import json
import os
import re
import shlex
import subprocess
from contextlib import asynccontextmanager, closing, suppress

import pytest

from tests.frontends.endpoint import TOKEN, Endpoint
from tests.support import PROGRAM

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# The others call tools, prompts or resources that a server must have been built to have for them.
SCENARIOS = {
    "2025-11-25": [
        *("server-initialize", "server-session-lifecycle", "ping", "tools-list", "resources-list"),
        *("server-sse-multiple-streams", "dns-rebinding-protection"),
    ],
    "2026-07-28": [
        *("server-stateless", "tools-list", "resources-list", "sep-2164-resource-not-found"),
        *("server-sse-multiple-streams", "dns-rebinding-protection", "caching"),
        "http-header-validation",
    ],
}


def program_in(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return shlex.split(os.environ[variable])


@asynccontextmanager
async def with_the_token(url):
    """The suite cannot send one, so this passes its bytes on with that header added."""
    request_line = re.compile(rb"(?:GET|POST|DELETE) /mcp HTTP/1\.1\r\n")
    header = f"Authorization: Bearer {TOKEN}\r\n".encode()

    async def pump(reader, writer):
        with closing(writer):
            while data := await reader.read(65536):
                writer.write(request_line.sub(lambda line: line[0] + header, data))

    async def relay(reader, writer):
        inner = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        with suppress(OSError, asyncio.CancelledError):
            await asyncio.gather(pump(reader, inner[1]), pump(inner[0], writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        yield f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/mcp"


@pytest.mark.parametrize("revision", SCENARIOS)
async def test_the_conformance_suites_scenarios_pass(rig, revision):
    suite, outcomes = program_in("HERMES_TESTS_CONFORMANCE"), {}
    with Endpoint(rig, "--tools", "all") as endpoint:
        async with with_the_token(endpoint.url) as url:
            for scenario in SCENARIOS[revision]:
                choice = ["--url", url, "--scenario", scenario, "--spec-version", revision]
                command = [*suite, "server", *choice, "-o", str(rig.folder / scenario)]
                await asyncio.to_thread(subprocess.run, command, capture_output=True)
                [report] = (rig.folder / scenario).rglob("checks.json")
                outcomes[scenario] = json.loads(report.read_text())
    for scenario, checks in outcomes.items():
        statuses = [check["status"] for check in checks]
        print(revision, scenario, {status: statuses.count(status) for status in set(statuses)})
        assert "SUCCESS" in statuses, checks
    failures = [c for checks in outcomes.values() for c in checks if c["status"] == "FAILURE"]
    # These checks need tools built for the suite, or prompts, which we neither have nor declare.
    applicable = [check for check in failures if not check.get("details", {}).get("untestable")]
    assert {check["id"] for check in applicable} <= {"sep-2549-prompts-list-caching-hints"}


AS_HERMES_AGENT = """
import json, sys
from tools.mcp_tool import discover_mcp_tools, shutdown_mcp_servers
from tools.registry import registry

[name] = [name for name in discover_mcp_tools() if name.endswith("execute_code")]
replies = [json.loads(registry.dispatch(name, {"code": code})) for code in sys.argv[1:]]
shutdown_mcp_servers()
print(json.dumps(replies))
"""


def test_hermes_agent_calls_execute_code_through_its_own_client(rig, server):
    python, home = program_in("HERMES_TESTS_AGENT_PYTHON"), rig.folder / "hermes"
    entry = {"command": PROGRAM, "args": ["serve", "--config", str(rig.path)]}
    home.mkdir()
    (home / "config.yaml").write_text(json.dumps({"mcp_servers": {"kernel": entry}}))
    cells = [
        "from hermes_tools import tools\nx = tools.s.f(n=6)",
        "x['arguments']['n'] * 7",
        "tools.s.w()",
    ]
    # With no network, so that nothing in the agent can call out.
    command = ["unshare", "--user", "--map-current-user", "--net", *python, "-c", AS_HERMES_AGENT]
    output = subprocess.check_output(
        [*command, *cells], env=os.environ | {"HERMES_HOME": str(home)}, cwd=home
    )
    first, second, third = json.loads(output.splitlines()[-1])
    assert first["structuredContent"]["tool_calls_made"] == 1
    assert second["structuredContent"]["result"] == "42"
    assert ("not_read_only" in third["error"], server.calls) == (True, ["f"])
