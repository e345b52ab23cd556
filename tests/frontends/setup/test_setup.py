"""`hermes-kernel setup` and `--undo`, in a home folder of the test's own."""

import json
import re
import sys
import tomllib

import json5
import pytest

from hermes_host.config.source import default_config_path
from hermes_host.sandbox.backends import selection
from tests.frontends.setup.homes import FILES, SECRET, furnish, quick_first
from tests.frontends.setup.steps import checked, contents, parsed, served, setup, verdicts
from tests.servers.handle import RawServer
from tests.support import mentions, numbers, reading, writing

each_client = pytest.mark.parametrize("client", quick_first(*FILES))


def is_direct(client, paths):
    first, last = parsed(paths[0]), parsed(paths[-1])
    match client:
        case "claude-code":
            return "deniedMcpServers" not in last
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
    words = [sys.executable, "-I", "-m", "hermes_host", "serve", "--client", client]
    assert all(json.dumps(word) in paths[0].read_text() for word in words)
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
    assert served()["shop"].env == {"SHOP_KEY": SECRET}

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
    assert served() == {}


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
    assert list(served()["shop"].read_only_tools) == reads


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
    path.write_text(
        json.dumps({"servers": {"shop": shop.entry, "needy": needy, "broken": {"command": "gone"}}})
    )
    assert mentions(setup("vscode", "--yes"), "needy", "direct")
    assert list(parsed(path)["servers"]) == ["needy", "broken", "hermes"]
    assert list(served()) == ["shop"]
    row = checked("vscode")
    assert (list(row["direct"]), row["run_setup"]) == (["broken", "needy"], [])


def test_a_project_without_recorded_trust_starts_a_server_only_after_a_yes(home, shop, tmp_path):
    furnish(home, "cursor", shop)
    db = RawServer(tmp_path / "db", tools=[reading("f")])
    (path := home / "project/.cursor/mcp.json").parent.mkdir()
    path.write_text(json.dumps({"mcpServers": {"db": db.entry}}))
    setup("cursor", "--dry-run")
    setup("cursor", typed="n\nn\ny\n")
    assert (db.pids, list(served()), list(parsed(path)["mcpServers"])) == ([], ["shop"], ["db"])
    setup("cursor", typed="y\nn\ny\n")
    assert (served()["db"].cwd, parsed(path)["mcpServers"]) == (home / "project", {})


def test_the_summary_counts_what_the_gate_will_do(home, tmp_path):
    url = {"type": "object", "properties": {"url": {"type": "string", "format": "uri"}}}
    tools = [*map(reading, ("plain", "guarded", "asked")), reading("fetch") | {"inputSchema": url}]
    tools += map(writing, ("allowed", "list_orders", "put", "drop", "drop_too", "drop_three"))
    _, settings = furnish(home, "claude-code", RawServer(tmp_path / "shop", tools=tools))
    rules = {"allow": ["mcp__shop__allowed"], "ask": ["mcp__shop__asked"]}
    rules["deny"] = ["mcp__shop__drop*", "mcp__shop__guarded(x:1)"]
    settings.write_text(json.dumps({"permissions": rules}))
    said = setup("claude-code", typed="y\ny\n")
    assert [10, 3, 2, 2, 3] in [numbers(line) for line in said.splitlines() if "shop:" in line]
    unasked = verdicts("shop/plain", "shop/allowed", "shop/list_orders")
    assert unasked == ["allow"] * 3


def test_a_server_that_the_client_forbids_is_not_taken(home, shop):
    _, settings = furnish(home, "claude-code", shop)
    command = [shop.entry["command"], *shop.entry["args"]]
    for rules in ({"deniedMcpServers": [{"serverCommand": command}]}, {"allowedMcpServers": []}):
        settings.write_text(json.dumps(rules))
        setup("claude-code", "--yes")
        assert served() == {}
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
        written.replace("\n- ~/.codex/config.toml", " []")
        + "    expose_mcp_tools: [shop]\nfollow: [codex]\n"
    )
    assert verdicts("shop/price", "shop/refund") == ["allow", "deny"]
    gate = parsed(path)["mcp_servers"]["gate"]
    options = ["--read-only", "--config", str(default_config_path()), "--client", "codex"]
    assert gate["args"] == ["-I", "-m", "hermes_host", "serve", *options]
    assert gate["required"]
    assert {"SHOP_REGION", "CODEX_HOME"} <= set(gate["env_vars"])
    assert mentions(setup("codex", "--config", str(home / "other.yaml"), status=2), "--config")


@pytest.mark.parametrize("order", [("codex", "cursor"), ("cursor", "codex")])
def test_two_clients_share_a_config_and_each_is_undone_alone(home, shop, order):
    furnish(home, "codex", shop)
    furnish(home, "cursor", shop)
    default_config_path().parent.mkdir(parents=True)
    default_config_path().write_text("code_execution:\n  timeout: 60\n")
    before = contents(home)
    assert mentions(setup("--yes", status=2), "codex", "cursor")
    setup("codex", "--yes")
    setup("cursor", "--yes")
    setup(order[0], "--undo", "--yes")
    assert verdicts("shop/price", "shop/drop_all", client=order[1]) == ["allow", "deny"]
    assert served(order[0]) == {}
    setup(order[1], "--undo", "--yes")
    assert default_config_path().read_text() == "code_execution:\n  timeout: 60\n"
    assert contents(home).items() >= before.items()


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
