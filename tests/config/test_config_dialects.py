"""Each client's own rules for its files: what starts where, and what is withheld."""

import json

import platformdirs
import pytest
from platformdirs.macos import MacOS

from hermes_host.config.source import find_config
from hermes_host.policy import gate
from hermes_host.policy.tool_policy import ToolFacts
from hermes_stubs.spec import ToolId
from tests.config.configs import load, save
from tests.support import mentions

RUN = {"command": "run"}


def taken(folder, files, **settings):
    for name, content in files.items():
        save(folder / name, content)
    settings |= {"expose_mcp_tools": True}
    return load(folder / "ours.json", {"mcp_config": list(files), "code_execution": settings})


def callable_of(config, server="m"):
    subjects = [ToolFacts(ToolId(server, tool), f"mcp__{server}__{tool}", True) for tool in "fgh"]
    return "".join(each.id.tool for each in subjects if not gate.check_tool(config, each))


@pytest.mark.parametrize("name", [".claude/settings.json", ".claude/settings.local.json"])
@pytest.mark.parametrize(
    ("rules", "left"),
    [
        ({"permissions": {"deny": ["mcp__m__f", "mcp__mm", "Bash(rm:*)"]}}, "gh"),
        ({"permissions": {"deny": ["mcp__m"], "allow": ["mcp__m__f"]}}, ""),
        ({"permissions": {"deny": ["mcp__plugin_kit_m__g"]}}, "fh"),
        ({"permissions": {"deny": ["mcp__*"]}}, ""),
        ({"disabledMcpjsonServers": ["m"]}, ""),
        ({"deniedMcpServers": [{"serverCommand": ["run"]}]}, ""),
        ({"allowedMcpServers": [{"serverName": "m"}]}, "fgh"),
    ],
)
def test_claudes_settings_hold_for_servers_from_any_file(tmp_path, name, rules, left):
    files = {".mcp.json": {"mcpServers": {"m": RUN}}, name: rules}
    for order in (files, dict(reversed(files.items()))):
        config = taken(tmp_path, order)
        assert (callable_of(config), config.warnings) == (left, ())


def test_claudes_entry_for_a_project_holds_for_that_folder_only(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    (here / ".git").mkdir(parents=True)
    mine = {"mcpServers": {"m": RUN}, "disabledMcpServers": ["u", "p"], "allowedTools": []}
    files = {
        ".claude.json": {"mcpServers": {"u": RUN}, "projects": {str(here): mine}},
        ".mcp.json": {"mcpServers": {"p": RUN}},
    }
    for folder, enabled in [(here, "m"), (here / "src", "m"), (there, "up")]:
        servers = taken(tmp_path, files, workspace=str(folder)).mcp_servers
        assert "".join(name for name, each in servers.items() if each.enabled) == enabled
        assert "m" not in servers or servers["m"].cwd == folder


@pytest.mark.parametrize(
    ("name", "section"),
    [(".mcp.json", "mcpServers"), (".vscode/mcp.json", "servers"), ("opencode.json", "mcp")],
)
def test_a_projects_server_starts_in_its_folder(tmp_path, monkeypatch, name, section):
    monkeypatch.setenv("HOME", str(tmp_path))
    servers = {"m": RUN | {"args": ["${workspaceFolder}"]}, "n": RUN | {"cwd": "sub"}}
    config = taken(tmp_path, {f"proj/{name}": {section: servers}, name: {section: {"u": RUN}}})
    m, n, u = config.mcp_servers.values()
    assert (m.cwd, n.cwd, u.cwd) == (tmp_path / "proj", tmp_path / "proj/sub", None)
    assert m.args == (str(tmp_path / "proj"),)


def test_a_plugins_file_knows_its_root(tmp_path):
    (tmp_path / "kit/.claude-plugin").mkdir(parents=True)
    entry = {"command": "${CLAUDE_PLUGIN_ROOT}/run"}
    files = {
        "kit/.mcp.json": {"m": entry},
        "kit/.claude-plugin/plugin.json": {"mcpServers": {"n": entry}},
    }
    servers = taken(tmp_path, files).mcp_servers.values()
    assert [(each.command, each.cwd) for each in servers] == [(f"{tmp_path}/kit/run", None)] * 2


def test_goose(tmp_path):
    m = {"type": "stdio", "cmd": "run", "args": ["$HOME"], "available_tools": ["f", "g"]}
    extensions = {"m": m, "off": m | {"enabled": False}, "keyed": m | {"env_keys": ["NOT_SET"]}}
    files = {"config.yaml": {"extensions": extensions}}
    config = taken(tmp_path, files)
    m, off, keyed = config.mcp_servers.values()
    assert (callable_of(config), m.args, off.enabled) == ("fg", ("$HOME",), False)
    assert "NOT_SET" in keyed.problem
    files["permission.yaml"] = {"user": {"never_allow": ["m__f"], "always_allow": ["m__h"]}}
    assert callable_of(taken(tmp_path, files)) == "g"


def test_crush(tmp_path):
    m = RUN | {"type": "stdio", "timeout": 120, "disabled_tools": ["f"]}
    servers = {"m": m, "n": m | {"env": {"KEY": "$(pass show key)"}}}
    config = taken(tmp_path, {".crush.json": {"mcp": servers}})
    m, n = config.mcp_servers.values()
    assert (m.connect_timeout, m.timeout, callable_of(config)) == (120, 300, "gh")
    assert mentions(n.problem, "Crush", "$(...)")


def test_pi(tmp_path):
    m = RUN | {"directTools": ["h"], "excludeTools": ["m_f"], "approveTools": ["g"]}
    assert callable_of(taken(tmp_path, {"mcp.json": {"mcpServers": {"m": m}}})) == "h"


@pytest.mark.parametrize(
    ("rules", "left"),
    [
        ({"permission": {"m_*": "deny", "m_f": "allow"}}, "f"),
        ({"permission": {"m_f": "allow", "m_*": "deny"}}, ""),
        ({"permission": {"*": "ask", "m_*": "allow", "m_g": "deny"}}, "fh"),
        ({"permission": {"*": "deny", "m_?": "allow", "*_h": "ask", "bash": "allow"}}, "fg"),
        ({"permission": {"m_*": "deny", "m_f": {"x": "allow"}}}, ""),
        ({"tools": {"m_*": False, "m_f": True}}, "f"),
        ({"tools": {"m_f": True, "m_*": False}, "permission": {"m_g": "allow"}}, "g"),
    ],
)
def test_opencodes_last_matching_rule_wins(tmp_path, rules, left):
    servers = {"mcp": {"m": {"type": "local", "command": ["run"]}}}
    assert callable_of(taken(tmp_path, {"opencode.json": servers | rules})) == left
    apart = {"opencode/opencode.json": rules, "opencode.json": servers}
    assert callable_of(taken(tmp_path, apart)) == left


def test_codex_expands_nothing_and_our_own_toml_does(tmp_path, monkeypatch):
    monkeypatch.setenv("d", "set")
    args = ["-c", "d=notes; exec server ${d} {env:d} $${d}"]
    text = f'[mcp_servers.m]\ncommand = "sh"\nargs = {json.dumps(args)}\nenv.A = "${{d}}"'
    m = taken(tmp_path, {".codex/config.toml": text}).mcp_servers["m"]
    assert (list(m.args), m.env) == (args, {"A": "${d}"})
    assert load(tmp_path / "ours.toml", text).mcp_servers["m"].env == {"A": "set"}


def test_on_macos_both_places_of_the_config_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.setattr(platformdirs, "PlatformDirs", MacOS)
    assert find_config() is None
    for folder in (".config", "Library/Application Support"):
        path = save(tmp_path / folder / "hermes-kernel/config.yaml", "")
        assert find_config() == path
