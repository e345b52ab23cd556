"""`hermes-kernel doctor`."""

import json
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from hermes_host import Host
from hermes_host.config.formats.yaml_dialect import new_yaml
from hermes_host.frontends.cli import main
from hermes_host.frontends.doctor import storage_section
from hermes_host.policy.fixes import Edit
from hermes_host.tools.search.semantic import VECTORS_FILE
from tests.support import is_gone, mentions, numbers, reading, run_program, writing

pytestmark = pytest.mark.slow


def doctor(rig, *options):
    return CliRunner().invoke(main, ["doctor", "--config", str(rig.path), *options])


def report(rig):
    return json.loads(doctor(rig, "--json").stdout)


def test_the_first_run_is_told_the_line_that_exposes_its_tools(rig, server):
    rig.path = rig.folder / "config.yaml"
    rig.path.write_text(f"mcp_servers: {json.dumps(rig.servers)}\n")
    done = run_program("doctor", "--config", rig.path)
    assert (done.returncode, done.stderr) == (0, "")
    assert (
        "servers: warning\n"
        "  s: 0 of 2 tools can be called\n"
        "    2 withheld: f, w\n"
        "      Why (not_exposed): code_execution.expose_mcp_tools is off or empty.\n"
        "      To change that, under code_execution write:\n"
        '        expose_mcp_tools: ["s"]\n'
        "      That makes 1 of them callable."
    ) in done.stdout
    assert sys.prefix in done.stdout
    assert server.calls == []
    assert {is_gone(pid) for pid in server.pids} == {True}


@pytest.mark.parametrize(
    ("settings", "entry", "reasons"),
    [
        ({"expose_mcp_tools": False}, {}, {"not_exposed", "not_read_only"}),
        ({"expose_mcp_tools": ["s/f"]}, {}, {"not_exposed", "not_read_only"}),
        ({}, {"tools": {"include": [], "exclude": ["w*"]}}, {"not_exposed", "not_read_only"}),
        ({"grants": {"deny": ["s/*"], "allow": ["s"]}}, {}, {"denied"}),
        ({"read_only": True}, {"trust": "untrusted"}, {"read_only_host", "untrusted"}),
        ({"grants": {"ask": ["s/f"]}}, {}, {"not_read_only"}),
        ({"max_mcp_tool_calls": 0}, {"enabled": False}, {"budget", "not_read_only"}),
    ],
)
def test_following_its_lines_makes_every_tool_callable(rig, settings, entry, reasons):
    rig.add_server(tools=[reading("f"), writing("w[1]")])
    rig.configure(**settings)
    rig.configure_server(**entry)
    met = set()
    for _ in range(4):
        [row] = report(rig)["servers"]["servers"]
        met |= {group["reason"] for group in row["withheld"]}
        for fix in row.get("fixes") or [f for group in row["withheld"] for f in group["fixes"]]:
            section = {"mcp_servers": rig.servers, "code_execution": rig.settings}
            for key in fix["keys"][:-1]:
                section = section.setdefault(key, {})
            section.update(json.loads(f"{{{fix['line']}}}"))
        rig.save()
    assert (row["callable"], row["tools"], met) == (2, 2, reasons)


def test_it_recommends_asking_and_counts_only_the_servers_own_tools(rig):
    rig.add_server(capabilities={"tools": {}, "resources": {}, "prompts": {}})
    assert len(json.loads(run_program("tools", "--json", "--config", rig.path).stdout)) > 2
    printed = doctor(rig).stdout
    assert [1, 2] in [numbers(line) for line in printed.splitlines() if mentions(line, "s")]
    assert '"ask": ["s/w"]' in printed
    assert '"allow": [' not in printed


def test_a_line_is_in_the_files_own_format():
    edit, meant = Edit(("grants", "allow"), ['a "b"', "é"]), {"allow": ['a "b"', "é"]}
    assert new_yaml().load(edit.line(Path("c.yaml"))) == meant
    assert tomllib.loads(edit.line(Path("c.toml"))) == meant
    assert json.loads(f"{{{edit.line(Path('c.jsonc'))}}}") == meant


def test_a_restriction_from_another_clients_file_is_traced_to_it(rig, server):
    other = rig.folder / "other.json"
    other.write_text(json.dumps({"mcpServers": {"s": server.entry | {"disabledTools": ["f"]}}}))
    rig.path.write_text(json.dumps({"mcp_config": [str(other)], "code_execution": rig.settings}))
    assert mentions(doctor(rig).stdout, other)


def test_it_lists_what_broad_grants_let_write(rig):
    rig.add_server(tools=[reading("f"), writing("w"), writing("drop")])
    rig.add_server("t")
    rig.configure_server("t", trust="untrusted")
    rig.configure(grants={"allow": ["s", "s/w", "s/f*", "t/*"], "deny": ["s/drop"]})
    assert report(rig)["grants"] == {
        "status": "warning",
        "broad": [
            {"selector": "s", "tools": ["s/w"]},
            {"selector": "t/*", "tools": ["t/f", "t/w"]},
        ],
    }


def test_a_server_that_is_down_fails_the_check_and_the_rest_is_reported(rig, server):
    rig.configure_server("gone", command=str(rig.folder / "missing"), timout=1)
    result = doctor(rig, "--json")
    found = json.loads(result.stdout)
    up, down = found["servers"]["servers"]
    assert (result.exit_code, found["servers"]["status"]) == (1, "error")
    assert (up["callable"], down["state"]) == (1, "unavailable")
    assert mentions(down["error"], rig.folder / "missing")
    assert mentions(found["config"]["notes"][0], "timout", "timeout")


def test_an_invalid_config_is_reported_as_json_too(rig):
    rig.configure(grnats={})
    result = doctor(rig, "--json")
    assert result.exit_code == 2
    assert "Write 'grants'" in json.loads(result.stdout)["config"]["error"]


def test_with_no_config_it_says_where_one_goes(tmp_path):
    result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 0
    assert str(tmp_path / "xdg_config_home/hermes-kernel/config.yaml") in result.stdout


async def test_damaged_stores_are_named_and_their_cure_works(rig):
    state = rig.folder / "state"
    rig.configure(state_dir=str(state))
    catalog = (await rig.host()).catalog

    async def storage():
        section = await storage_section(catalog)
        return section.status, "\n".join(section.lines)

    async with Host(rig.path) as host:
        await (await host.session("a")).execute("x = 1" + " " * 50_000)
    assert (await storage())[0] == "ok"

    (login := state / "oauth/v1/key/oauth.sqlite3").parent.mkdir(parents=True)
    others = [login, state / VECTORS_FILE, next(state.glob("snapshots/session-*"))]
    for path in others:
        path.write_text("This is not what we wrote. " * 10)
    status, text = await storage()
    assert (status, mentions(text, *others)) == ("warning", True)

    history = state / "history.sqlite3"
    whole = history.read_bytes()
    for damaged in (whole[:-20_000] + b"\xff" * 20_000, whole[:10_000], b"Only text. " * 10):
        history.write_bytes(damaged)
        status, text = await storage()
        assert (status, mentions(text, history)) == ("error", True)
    done = run_program("doctor", "--config", rig.path)
    assert (done.returncode, "storage: error" in done.stdout) == (1, True)

    for path in (history, *others):
        path.unlink()
    assert (await storage())[0] == "ok"
    rig.configure(state_dir=str(rig.path / "under a file"))
    assert "storage: error" in run_program("doctor", "--config", rig.path).stdout
