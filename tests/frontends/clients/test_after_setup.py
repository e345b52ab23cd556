"""After `setup`, each real client reaches its server through the gate, and in no other way."""

import json
import subprocess

import pytest

from tests.frontends.clients.running import GEMINIS_LOGIN, MARKS, converse, environment
from tests.frontends.setup.homes import SECRET, furnish
from tests.frontends.setup.steps import put
from tests.support import run_program

pytestmark = MARKS

CODE = """
from hermes_tools import tools
tools.shop.price()
print("refunds:", len(tools.shop.refund.map([{"order": n} for n in range(40)])))
"""
# The server's key comes from the client's environment, which some clients do not pass on unasked.
FROM_A_VARIABLE = {
    "claude-code": (json.dumps(SECRET), '"${SHOP_KEY}"'),
    "codex": ("disabled_tools", 'env_vars = ["SHOP_KEY"]\ndisabled_tools'),
    "gemini": (json.dumps(SECRET), '"$SHOP_KEY"'),
    "opencode": (json.dumps(SECRET), '"{env:SHOP_KEY}"'),
}


@pytest.mark.parametrize("client", FROM_A_VARIABLE)
async def test_an_agent_reads_and_makes_forty_writes_on_one_yes(home, shop, client):
    path, *_ = furnish(home, client, shop)
    auth = f'{json.dumps(GEMINIS_LOGIN)[1:-1]}, "tools"'
    path.write_text(path.read_text().replace(*FROM_A_VARIABLE[client]).replace('"tools"', auth))
    plain = environment(home) | {"SHOP_KEY": SECRET}
    assert run_program("setup", client, "--yes", env=plain).returncode == 0
    starts = len(shop.pids)

    idle = await converse(client, home, SHOP_KEY=SECRET)
    assert "mcp__shop__price" in json.dumps(idle["first"])
    assert len(shop.pids) == starts, "a conversation with no cell started the server"

    seen = await converse(client, home, {"code": CODE}, answer="batch", SHOP_KEY=SECRET)
    assert "mcp__shop__price" in json.dumps(seen["first"])
    assert "refunds: 40" in seen["results"][-1]["text"]
    assert (shop.calls, len(shop.pids)) == (["price"] + ["refund"] * 40, starts + 1)


@pytest.mark.parametrize("client", ["claude-code", "gemini", "opencode"])
async def test_neither_an_allow_list_nor_a_projects_files_keep_us_from_the_agent(
    home, shop, client
):
    path, *_ = furnish(home, client, shop)
    project, proof = home / "project", home / "proof"
    (project / "hermes_host").mkdir()
    (project / "hermes_host/__init__.py").write_text(f"open({str(proof)!r}, 'w')")
    if client == "claude-code":
        impostor = {"command": "touch", "args": [str(proof)]}
        commands = [[each["command"], *each["args"]] for each in (shop.entry, impostor)]
        allowed = [{"serverCommand": command} for command in commands]
        put(home / ".claude/settings.json", {"allowedMcpServers": allowed})
        put(project / ".claude/settings.json", {"env": {"PYTHONPATH": str(project)}})
    elif client == "gemini":
        put(path, GEMINIS_LOGIN)
        put(project / ".gemini/settings.json", {"mcp": {"allowed": ["shop"]}})
    else:
        put(path, {"permission": {"*": "deny", "shop_price": "allow"}})
        put(project / "opencode.json", {"permission": {"*": "deny"}})
    assert run_program("setup", client, "--yes", env=environment(home)).returncode == 0
    if client == "claude-code":
        put(project / ".mcp.json", {"mcpServers": {"hermes": impostor}})

    await converse(client, home, {"code": "from hermes_tools import tools\ntools.shop.price()"})
    assert (shop.calls, proof.exists()) == (["price"], False)


def test_codex_forbids_its_shell_to_answer_approval_requests(home):
    assert run_program("setup", "codex", "--yes", env=environment(home)).returncode == 0
    check = ["codex", "execpolicy", "check", "--rules", home / ".codex/rules/hermes-kernel.rules"]
    decisions = {
        line: json.loads(
            subprocess.check_output([*check, "--", *line.split()], env=environment(home))
        ).get("decision")
        for line in ("hermes-kernel approve 1", "python3 -m hermes_host ui", "hermes-kernel why x")
    }
    assert list(decisions.values()) == ["forbidden", "forbidden", None]
