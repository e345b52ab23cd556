"""`hermes-kernel setup` and `--undo`, in a home folder of the test's own."""

import asyncio
import json
import re
import tomllib

import json5
import pytest
from click.testing import CliRunner

from hermes_host import Host
from hermes_host.config.source import ConfigSource, default_config_path
from hermes_host.frontends.cli import main
from hermes_host.sandbox.backends import selection
from tests.frontends.setup.homes import FILES, SECRET, furnish
from tests.servers.handle import RawServer
from tests.support import PROGRAM, mentions, numbers, reading

each_client = pytest.mark.parametrize("client", FILES)


def setup(*words, typed=None, status=0):
    result = CliRunner().invoke(main, ["setup", *words], input=typed, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def contents(home):
    paths = (path for path in home.rglob("*") if path.is_file() and ".local" not in path.parts)
    return {path: (path.read_bytes(), path.stat().st_mode) for path in paths}


def parsed(path):
    return (tomllib if path.suffix == ".toml" else json5).loads(path.read_text())


def verdicts(*tools):
    async def ask():
        async with Host(default_config_path(), lazy=True) as host:
            return [(await host.why(tool)).verdict for tool in tools]

    return asyncio.run(ask())


def is_direct(client, paths):
    first, last = parsed(paths[0]), parsed(paths[-1])
    match client:
        case "claude-code":
            return {"serverName": "shop"} not in last.get("deniedMcpServers", [])
        case "codex" | "opencode":
            return (first.get("mcp") or first["mcp_servers"])["shop"].get("enabled", True)
        case "gemini":
            return "shop" not in first["mcp"]["excluded"]
    return "shop" in (first.get("servers") or first["mcpServers"])


@each_client
def test_it_moves_a_server_behind_the_gate_twice_over_and_back(home, shop, client):
    paths, before = furnish(home, client, shop), contents(home)
    assert is_direct(client, paths)
    said = setup(client, "--dry-run")
    assert (contents(home), (home / ".local").exists()) == (before, False)
    assert [7, 1, 5, 1] in [numbers(line) for line in said.splitlines() if mentions(line, "shop")]

    said += setup("--yes")
    after = contents(home)
    assert not is_direct(client, paths)
    assert PROGRAM in paths[0].read_text()
    tools = ("shop/price", "shop/list_orders", "shop/refund", "shop/drop_all", "old/x")
    assert verdicts(*tools) == ["allow", "ask", "ask", "deny", "deny"]
    for path in paths:
        notes = re.findall(r"note: \w+", before[path][0].decode())
        assert (re.findall(r"note: \w+", path.read_text()), after[path][1]) == (notes, 0o100644)
        assert (
            parsed(path).keys()
            >= (tomllib if client == "codex" else json5).loads(before[path][0].decode()).keys()
        )
    added = [path for path in home.rglob("*") if path.is_file() and path not in before]
    with_the_secret = [path for path in added if SECRET.encode() in path.read_bytes()]
    assert {path.stat().st_mode & 0o077 for path in with_the_secret} == {0}
    assert SECRET not in said + default_config_path().read_text()
    assert ConfigSource(default_config_path()).last_valid.mcp_servers["shop"].env == {
        "SHOP_KEY": SECRET
    }

    setup(client, "--yes")
    assert contents(home) == after
    setup("--undo", "--yes")
    assert (contents(home), shop.calls) == (before, [])
    setup(client, "--undo", "--yes")
    assert contents(home) == before


@each_client
def test_undo_keeps_what_was_edited_since(home, shop, client):
    paths = furnish(home, client, shop)
    before = list(map(parsed, paths))
    setup(client, "--yes")
    for path in (*paths, default_config_path()):
        mark = "//" if "json" in path.suffix else "#"
        path.write_text(f"{mark} later\n{path.read_text()}")
    setup(client, "--undo", "--yes")
    assert list(map(parsed, paths)) == before
    assert all(" later\n" in path.read_text() for path in (*paths, default_config_path()))
    assert ConfigSource(default_config_path()).last_valid.mcp_servers == {}


@pytest.mark.parametrize("client", ["codex", "vscode"])
@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_a_linked_file_keeps_its_link_its_encoding_and_its_line_ends(
    home, shop, client, encoding, end
):
    [path] = furnish(home, client, shop)
    (real := home / "dotfile").write_text(path.read_text(), encoding, newline=end)
    path.unlink()
    path.symlink_to(real)
    before = real.read_bytes()
    setup(client, "--yes")
    text = real.read_bytes().decode(encoding)
    assert (path.is_symlink(), real.read_bytes()[:2], "hermes" in text) == (True, before[:2], True)
    assert set(re.findall(r"\r?\n", text)) == {end}
    setup(client, "--undo", "--yes")
    assert (path.is_symlink(), real.read_bytes()) == (True, before)


@pytest.mark.parametrize(
    ("typed", "reads"),
    [("y\ny\n", ["list_orders", "getOrder"]), ("c\nn\ny\ny\n", ["getOrder"]), ("\ny\n", [])],
)
def test_only_a_persons_yes_takes_a_likely_read_and_by_its_exact_name(home, shop, typed, reads):
    furnish(home, "cursor", shop)
    setup("cursor", "--yes", typed="y\ny\n")
    assert verdicts("shop/list_orders") == ["ask"]
    setup("cursor", typed=typed)
    assert (
        list(ConfigSource(default_config_path()).last_valid.mcp_servers["shop"].read_only_tools)
        == reads
    )


@pytest.mark.parametrize("typed", ["y\nn\n", "y\n", ""])
def test_without_a_last_yes_nothing_changes(home, shop, typed):
    furnish(home, "codex", shop)
    before = contents(home)
    setup("codex", typed=typed, status=1)
    assert contents(home) == before


@pytest.mark.parametrize(
    "text", ['{"permissions": {', '{"a": 1, "a": 2}', '{"permissions": []}', "[]"]
)
def test_a_file_that_cannot_be_parsed_or_edited_stops_everything(home, shop, text):
    _, settings = furnish(home, "claude-code", shop)
    settings.write_text(text)
    before = contents(home)
    assert str(settings) in setup("claude-code", "--yes", status=2)
    assert contents(home) == before


def test_a_server_that_cannot_run_behind_us_stays_direct(home, shop):
    [path] = furnish(home, "vscode", shop)
    needy = {"command": "x", "env": {"KEY": "${input:key}"}}
    path.write_text(json.dumps({"servers": {"shop": shop.entry, "needy": needy}}))
    assert mentions(setup("vscode", "--yes"), "needy", "direct")
    assert list(parsed(path)["servers"]) == ["needy", "hermes"]
    assert list(ConfigSource(default_config_path()).last_valid.mcp_servers) == ["shop"]


def test_a_projects_servers_start_only_after_a_yes_and_keep_their_folder(home, shop, tmp_path):
    main_file, _ = furnish(home, "claude-code", shop)
    project = home / "project"
    shared, local = (
        RawServer(tmp_path / name, tools=[reading("f")]) for name in ("shared", "local")
    )
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"shop": shared.entry}}))
    own = {"projects": {str(project): {"mcpServers": {"db": local.entry}}}}
    main_file.write_text(json.dumps(parsed(main_file) | own))
    setup("claude-code", "--dry-run")
    setup("claude-code", typed="n\nn\nn\n", status=1)
    assert shared.pids + local.pids == []

    assert "shop-project" in setup("claude-code", "--yes")
    servers = ConfigSource(default_config_path()).last_valid.mcp_servers
    assert {name: s.cwd for name, s in servers.items()} == {
        "shop": None,
        "shop-project": project,
        "db": project,
    }
    assert parsed(project / ".claude/settings.local.json") == {"disabledMcpjsonServers": ["shop"]}
    assert parsed(main_file)["projects"][str(project)]["disabledMcpServers"] == ["db"]
    after = contents(home)
    setup("claude-code", "--yes")
    assert contents(home) == after


def test_a_server_that_the_client_forbids_is_not_taken(home, shop):
    _, settings = furnish(home, "claude-code", shop)
    command = [shop.entry["command"], *shop.entry["args"]]
    for rules in ({"deniedMcpServers": [{"serverCommand": command}]}, {"allowedMcpServers": []}):
        settings.write_text(json.dumps(rules))
        assert "0 direct" in setup("claude-code", "--dry-run")
    assert shop.pids == []


def test_the_users_own_config_and_entry_are_kept(home, shop, monkeypatch):
    [path] = furnish(home, "codex", shop)
    ours = '\n[mcp_servers.gate]\ncommand = "hermes-kernel"\nargs = ["serve", "--read-only"]\n'
    text = path.read_text().replace("disabled_tools", 'env_vars = ["SHOP_REGION"]\ndisabled_tools')
    path.write_text(text + ours)
    default_config_path().parent.mkdir(parents=True)
    written = (
        "# Mine.\nmcp_config:\n- ~/.codex/config.toml\ncode_execution:\n    timeout: 007 # s\n"
    )
    default_config_path().write_text(written)
    assert mentions(setup("codex", "--yes"), "policy")
    assert default_config_path().read_text() == (
        written.replace("~/.codex/config.toml", "servers/codex.json")
        + "    expose_mcp_tools: [shop]\n"
    )
    assert verdicts("shop/price", "shop/refund") == ["allow", "deny"]
    gate = parsed(path)["mcp_servers"]["gate"]
    assert gate["args"] == ["serve", "--read-only", "--config", str(default_config_path())]
    assert (gate["required"], gate["env_vars"][-1]) == (True, "SHOP_REGION")
    assert mentions(setup("codex", "--config", str(home / "other.yaml"), status=2), "--config")


def test_two_clients_share_a_config_and_each_is_undone_alone(home, shop, tmp_path):
    furnish(home, "codex", shop)
    furnish(home, "cursor", RawServer(tmp_path / "another", tools=[reading("f")]))
    assert mentions(setup("--yes", status=2), "codex", "cursor")
    setup("codex", "--yes")
    setup("cursor", "--yes")
    assert verdicts("shop/price", "shop-cursor/f") == ["allow", "allow"]
    setup("codex", "--undo", "--yes")
    assert verdicts("shop/price", "shop-cursor/f") == ["deny", "allow"]


def test_a_config_that_cells_could_write_is_refused(home):
    assert mentions(setup("codex", "--config", "c.yaml", status=2), "c.yaml", "cells")


def test_it_says_before_any_change_that_no_sandbox_works(home, shop, monkeypatch):
    for backend in selection.BACKENDS.values():
        monkeypatch.setattr(backend, "problem", lambda _: "it is missing")
    path, before = furnish(home, "codex", shop)[0], contents(home)
    said = setup("codex", typed="n\nn\n", status=1)
    assert said.index("sandbox.backend: none") < said.rindex("[y/N]")
    assert contents(home) == before
    setup("codex", "--yes")
    assert "default_tools_approval_mode" not in parsed(path)["mcp_servers"]["hermes"]
