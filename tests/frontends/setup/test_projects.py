"""Which servers `setup` switches off, in a home with several projects, and what `doctor` says."""

import json
import re
import sys
from fnmatch import translate

import pytest
from click.testing import CliRunner

from hermes_host.frontends.cli import main
from tests.frontends.setup.homes import SECRET, furnish, quick_first
from tests.frontends.setup.steps import checked, contents, parsed, put, served, setup
from tests.servers.handle import RawServer
from tests.support import mentions, writing

HOOK = {"hooks": {"PreToolUse": [{"matcher": "mcp__shop__refund", "hooks": []}]}}


@pytest.fixture
def other(home):
    (folder := home / "other").mkdir()
    return folder


@pytest.fixture
def claude(home, shop, other):
    """Claude Code with the user's `shop`, and two trusted projects. Returns the user's settings."""
    projects = {
        str(folder): {"hasTrustDialogAccepted": True} for folder in (home / "project", other)
    }
    put(home / ".claude.json", {"mcpServers": {"shop": shop.entry}, "projects": projects})
    put(home / ".claude/settings.json", {"enableAllProjectMcpServers": True})
    return home / ".claude/settings.json"


def switches(settings):
    return [item["serverCommand"][-1] for item in parsed(settings).get("deniedMcpServers", [])]


@pytest.mark.parametrize("client", quick_first("claude-code", "cursor"))
def test_namesakes_stay_apart_and_so_do_their_accepted_reads(
    home, claude, other, tmp_path, monkeypatch, client
):
    file = ".mcp.json" if client == "claude-code" else ".cursor/mcp.json"
    put(home / ".claude.json", {"mcpServers": {}})
    db = RawServer(tmp_path / "db", tools=[writing("list_rows")])
    for folder in (home / "project", other):
        put(folder / file, {"mcpServers": {"db": db.entry | {"env": {"OF": folder.name}}}})
    (home / "project/.git").mkdir()
    (home / "project/sub").mkdir()
    monkeypatch.chdir(home / "project/sub")
    setup(client, typed="y\ny\ny\n")
    assert (served()["db"].env, served()["db"].read_only_tools) == (
        {"OF": "project"},
        ("list_rows",),
    )
    monkeypatch.chdir(other)
    setup(client, "--yes")
    assert (served()["db"].env, served()["db"].read_only_tools) == ({"OF": "other"}, ())


@pytest.mark.parametrize("client", quick_first("claude-code", "cursor"))
def test_the_users_server_is_taken_although_a_namesake_hides_it_here(
    home, claude, shop, other, tmp_path, monkeypatch, client
):
    file = ".mcp.json" if client == "claude-code" else ".cursor/mcp.json"
    put(home / ".cursor/mcp.json", {"mcpServers": {"shop": shop.entry}})
    own = RawServer(tmp_path / "own", tools=[])
    put(home / "project" / file, {"mcpServers": {"shop": own.entry}})
    setup(client, "--yes")
    assert served()["shop"].args[-1] == str(own.folder)
    monkeypatch.chdir(other)
    assert served()["shop"].args[-1] == str(shop.folder)


@pytest.mark.parametrize(
    "settings",
    [
        HOOK,
        {"allowedMcpServers": [{"serverName": "shop"}]},
        {"permissions": {"deny": ["mcp__hermes"]}},
    ],
    ids=["hook", "allow list", "denial of ours"],
)
def test_no_switch_hides_a_server_that_another_project_would_lose(claude, other, settings):
    put(other / ".claude/settings.json", settings)
    assert mentions(setup("claude-code", "--yes"), "shop", "direct", str(other))
    assert switches(claude) == []
    row = checked("claude-code")
    assert (str(other) in row["direct"]["shop"], row["run_setup"]) == (True, [])


def test_a_server_is_handed_back_when_a_hook_appears_and_taken_when_it_goes(home, claude, shop):
    before = contents(home)
    setup("claude-code", "--yes")
    put(local := home / "project/.claude/settings.json", HOOK)
    assert checked("claude-code")["run_setup"] == ["hand_back"]
    assert mentions(setup("claude-code", "--yes"), "shop", "hook")
    assert (switches(claude), served(), checked("claude-code")["run_setup"]) == ([], {}, [])
    local.unlink()
    assert checked("claude-code")["run_setup"] == ["new_server"]
    setup("claude-code", "--yes")
    assert (switches(claude), list(served())) == ([str(shop.folder)], ["shop"])
    setup("claude-code", "--undo", "--yes")
    assert contents(home) == before


@pytest.mark.parametrize(
    "client", quick_first("claude-code", "codex", "gemini", "opencode", "vscode")
)
def test_keep_hands_a_server_back_and_is_remembered(home, shop, client):
    furnish(home, client, shop)
    assert mentions(setup(client, "--keep", "shpo", status=2), "shpo", "shop")
    setup(client, "--yes")
    setup(client, "--yes", "--keep", "shop")
    setup(client, "--yes")
    row = checked(client)
    assert (served(), list(row["direct"]), row["run_setup"]) == ({}, ["shop"], [])


def test_a_kept_server_is_not_hidden_by_the_switch_of_its_twin(home, claude, shop):
    put(home / ".claude.json", {"mcpServers": {"a": shop.entry, "b": shop.entry | {"env": {}}}})
    setup("claude-code", "--yes", "--keep", "a")
    assert (switches(claude), list(checked("claude-code")["direct"])) == ([], ["a", "b"])


@pytest.mark.parametrize("kind", ["serverName", "serverCommand"])
@pytest.mark.parametrize("scope", quick_first("user", "project"))
def test_claude_codes_allow_list_gets_our_entry_in_its_own_terms(home, claude, shop, kind, scope):
    item = {kind: "shop" if kind == "serverName" else [sys.executable, *shop.entry["args"]]}
    path = claude if scope == "user" else home / "project/.claude/settings.json"
    put(path, {"allowedMcpServers": [item]})
    setup("claude-code", "--yes")
    ours = parsed(home / ".claude.json")["mcpServers"]["hermes"]
    added = {kind: "hermes" if kind == "serverName" else [ours["command"], *ours["args"]]}
    written = claude if scope == "user" else path.with_name("settings.local.json")
    assert (parsed(written)["allowedMcpServers"][-1], list(served())) == (added, ["shop"])
    assert ("allowedMcpServers" in parsed(claude)) == (scope == "user")


@pytest.mark.parametrize("client", quick_first("claude-code", "codex", "opencode"))
def test_a_command_that_a_reinstall_has_left_stale_is_noticed_and_mended(home, shop, client):
    path, *_ = furnish(home, client, shop)
    setup(client, "--yes")
    before = parsed(path)
    start, _, end = path.read_text().rpartition(sys.executable)
    path.write_text(f"{start}/gone/bin/python{end}")
    assert checked(client)["run_setup"] == ["stale_command"]
    setup(client, "--yes")
    assert (parsed(path), checked(client)["run_setup"]) == (before, [])


@pytest.mark.slow
def test_doctor_reports_a_variable_that_codex_does_not_pass_on(home, shop):
    [path] = furnish(home, "codex", shop)
    setup("codex", "--yes")
    path.write_text(path.read_text().replace("disabled_tools", 'env_vars = ["A"]\ndisabled_tools'))
    report = json.loads(CliRunner().invoke(main, ["doctor", "--json"]).stdout)["clients"]
    assert (report["status"], report["clients"][0]["run_setup"]) == ("warning", ["variables"])
    setup("codex", "--yes")
    assert "A" in parsed(path)["mcp_servers"]["hermes"]["env_vars"]
    assert list(served()) == ["shop"]


@pytest.mark.parametrize("is_set_up_again", [True, False])
def test_a_project_that_has_moved_keeps_its_entries(home, shop, monkeypatch, is_set_up_again):
    put(home / "project/.cursor/mcp.json", {"mcpServers": {"shop": shop.entry}})
    before = (home / "project/.cursor/mcp.json").read_bytes()
    setup("cursor", "--yes")
    monkeypatch.chdir(moved := (home / "project").rename(home / "moved"))
    assert checked("cursor")["run_setup"] == ["moved"]
    if is_set_up_again:
        setup("cursor", "--yes")
        assert (served()["shop"].cwd, checked("cursor")["run_setup"]) == (moved, [])
    setup("cursor", "--undo", "--yes")
    assert (moved / ".cursor/mcp.json").read_bytes() == before
    assert not (home / "project").exists()


@pytest.mark.parametrize("is_in_git", [True, False])
def test_a_switch_with_a_secret_goes_only_into_a_private_file(home, claude, shop, is_in_git):
    entry = shop.entry | {"args": ["-X", f"token={SECRET}", *shop.entry["args"]]}
    put(home / ".claude.json", {"mcpServers": {"shop": entry | {"env": {"SHOP_KEY": SECRET}}}})
    claude.chmod(0o644)
    if is_in_git:
        (home / "dotfiles/.git").mkdir(parents=True)
        claude.symlink_to(claude.rename(home / "dotfiles/settings.json"))
    assert SECRET not in setup("claude-code", "--yes")
    found = SECRET in claude.read_text(), claude.stat().st_mode & 0o777, list(served())
    assert found == ((False, 0o644, []) if is_in_git else (True, 0o600, ["shop"]))


@pytest.mark.parametrize("client", quick_first("claude-code", "gemini", "opencode"))
def test_the_agents_shell_is_denied_our_answering_commands(home, client):
    put(home / ".config/opencode/opencode.json", {"permission": "ask"})
    setup(client, "--yes")
    if client == "claude-code":
        denied = parsed(home / ".claude/settings.json")["permissions"]["deny"]
        patterns = [translate(rule.removeprefix("Bash(").removesuffix(")")) for rule in denied]
    elif client == "gemini":
        rules = parsed(home / ".gemini/policies/hermes-kernel.toml")["rule"]
        patterns = [rule["commandRegex"] for rule in rules if rule["decision"] == "deny"]
    else:
        rules = parsed(home / ".config/opencode/opencode.json")["permission"]
        assert next(iter(rules.items())) == ("*", "ask")
        patterns = [translate(glob) for glob, effect in rules["bash"].items() if effect == "deny"]
    lines = "/bin/hermes-kernel approve 1", "python -m hermes_host ui", "hermes-kernel approvals"
    assert [bool(re.match("|".join(patterns), line)) for line in lines] == [True, True, False]


@pytest.mark.slow
def test_doctor_names_the_clients_file_that_denies_a_tool(home, shop):
    _, settings = furnish(home, "claude-code", shop)
    setup("claude-code", "--yes")
    report = json.loads(CliRunner().invoke(main, ["doctor", "--json"]).stdout)
    [denied] = report["servers"]["servers"][0]["withheld"]
    assert (denied["tools"], str(settings) in denied["why"]) == (["drop_all"], True)
