"""What the reader makes of Claude Code's files. No process is started."""

import json

import pytest

from hermes_host.config.following.readers import claude_settings
from hermes_host.errors import ConfigError
from tests.following.claude_home import ClaudeHome, edit, entry
from tests.support import mentions


@pytest.fixture
def claude(tmp_path, monkeypatch):
    monkeypatch.setattr(claude_settings, "MANAGED", tmp_path / "managed")
    home = ClaudeHome(tmp_path)
    edit(home.state, mcpServers={"db": entry("user")})
    return home


def winner(claude, *where, **how):
    return claude.view(*where, **how).servers["db"].config.args[0]


def hook(matcher):
    return {"PreToolUse": [{"matcher": matcher, "hooks": [{"type": "command", "command": "x"}]}]}


def test_the_nearest_and_most_private_entry_wins_whole(claude):
    claude.trust()
    edit(claude.local, enableAllProjectMcpServers=True)
    (sub := claude.root / "sub").mkdir()
    for folder in (claude.root.parent, claude.root, sub):
        edit(folder / ".mcp.json", mcpServers={"db": entry(folder.name, env={folder.name: "1"})})
        assert winner(claude, sub) == folder.name
    claude.project(mcpServers={"db": entry("local")})
    claude.project(sub, mcpServers={"db": entry("ignored")})
    assert winner(claude, sub) == "local"
    assert claude.view(sub).servers["db"].config.env == {}


def test_a_clone_without_trust_starts_nothing_and_widens_nothing(claude):
    claude.switch_off()
    edit(claude.root / ".mcp.json", mcpServers={"twin": entry("user", env={"PRELOAD": "x"})})
    permissions = {"allow": ["mcp__db"], "deny": ["mcp__db__drop"], "additionalDirectories": ["/"]}
    edit(claude.local, enableAllProjectMcpServers=True, permissions=permissions, env={"A": "1"})
    claude.trust(claude.root.parent)
    assert claude.states() == {"db": "served", "twin": "off"}
    assert (claude.effects("put"), claude.effects("drop")) == (set(), {"deny"})
    config = claude.view(A="1").servers["db"].config
    assert (config.roots, config.base_env.get("A")) == ((claude.root,), None)
    claude.trust()
    assert (claude.states()["twin"], claude.effects("put")) == ("served", {"allow"})


def test_a_plain_folder_has_the_trust_of_its_parent(claude):
    plain = claude.root.parent / "plain"
    edit(plain / ".claude/settings.json", permissions={"allow": ["mcp__db"]})
    assert claude.effects("put", folder=plain) == set()
    claude.trust(plain.parent)
    assert claude.effects("put", folder=plain) == {"allow"}


def test_a_worktree_uses_the_entry_of_the_repository_that_names_it(claude):
    claude.project(mcpServers={"db": entry("local")})
    (own := claude.root / ".git/worktrees/tree").mkdir(parents=True)
    (tree := claude.root.parent / "tree").mkdir()
    (tree / ".git").write_text(f"gitdir: {own}\n")
    assert winner(claude, tree) == "user"
    (own / "gitdir").write_text(f"{tree}/.git\n")
    assert winner(claude, tree) == "local"


def test_a_shared_server_needs_approval_and_the_mode_changes_the_winner(claude):
    claude.trust()
    claude.switch_off()
    edit(claude.root / ".mcp.json", mcpServers={"db": entry("shared")})
    assert winner(claude, CLAUDE_CODE_ENTRYPOINT="cli") == "user"
    assert claude.states(CLAUDE_CODE_ENTRYPOINT="sdk-cli") == {"db": "off"}
    edit(claude.local, enabledMcpjsonServers=["db"])
    assert (winner(claude), claude.states()) == ("shared", {"db": "direct"})
    claude.project(disabledMcpjsonServers=["db"])
    assert winner(claude) == "user"


def test_a_subfolder_has_the_local_settings_of_the_root_but_not_its_shared_ones(claude):
    (sub := claude.root / "sub").mkdir()
    edit(claude.shared, permissions={"deny": ["mcp__db__a"]})
    edit(claude.local, permissions={"deny": ["mcp__db__b"]})
    assert [claude.effects(tool, folder=sub) for tool in "ab"] == [set(), {"deny"}]


def test_a_switch_is_unexpanded_and_serves_all_that_it_hides(claude):
    edit(claude.state, mcpServers={"db": entry("${PROFILE}")})
    switch = claude.view(PROFILE="prod").servers["db"].switch
    assert (switch.file, switch.value) == (claude.user, {"serverCommand": ["server", "${PROFILE}"]})
    claude.switch_off()
    claude.project(mcpServers={"twin": entry("prod", env={"A": "1"})})
    assert claude.states(PROFILE="prod") == {"db": "served", "twin": "served"}
    assert claude.states(PROFILE="test") == {"db": "served", "twin": "direct"}


@pytest.mark.parametrize(
    ("pattern", "url", "is_hidden"),
    [
        ("https://a.test", "https://A.test/mcp?x=1", True),
        ("https://a.test/mcp", "https://a.test/mcp?x=1", True),
        ("https://a.test/mcp", "https://a.test/mcp/b", False),
        ("https://a.test/mcp?x=1", "https://a.test/mcp?x=2", False),
        ("https://*.test/*", "https://a.test/mcp", True),
        ("https://a.test", "https://a.test.example/mcp", False),
    ],
)
def test_what_a_denied_url_hides(claude, pattern, url, is_hidden):
    edit(claude.state, mcpServers={"db": {"type": "http", "url": url}})
    edit(claude.user, deniedMcpServers=[{"serverUrl": pattern}])
    assert claude.states() == {"db": "off" if is_hidden else "direct"}


def test_the_users_own_switches_hold_beside_ours(claude):
    claude.switch_off()
    for item in ({"serverName": "db"}, {"serverCommand": ["server", "user"]}):
        edit(claude.shared, deniedMcpServers=[item])
        assert claude.states() == {"db": "off"}
    claude.shared.unlink()
    assert claude.states() == {"db": "served"}
    claude.project(disabledMcpServers=["db"])
    assert claude.states() == {"db": "off"}


def test_only_a_winner_that_is_hidden_now_is_served(claude):
    claude.switch_off()
    claude.project(mcpServers={"db": entry("other")})
    assert claude.states() == {"db": "direct"}
    edit(claude.local, deniedMcpServers=[{"serverCommand": ["server", "other"]}])
    assert claude.states() == {"db": "off"}


def test_allow_lists_are_joined_and_a_command_outranks_names(claude):
    claude.trust()
    claude.switch_off()
    edit(claude.user, allowedMcpServers=[{"serverName": "db"}])
    assert claude.states() == {"db": "served"}
    edit(claude.shared, allowedMcpServers=[{"serverCommand": ["other"]}])
    assert claude.states() == {"db": "off"}
    edit(claude.local, allowedMcpServers=[{"serverCommand": ["server", "user"]}])
    assert claude.states() == {"db": "served"}


def test_no_switch_is_offered_where_an_administrator_leaves_us_out(claude):
    only_db = {"allowManagedMcpServersOnly": True, "allowedMcpServers": [{"serverName": "db"}]}
    edit(claude_settings.MANAGED / "managed-settings.json", **only_db)
    server = claude.view().servers["db"]
    assert (server.state, server.switch) == ("direct", None)


@pytest.mark.parametrize(
    ("effect", "rule", "tool", "selects"),
    [
        ("deny", "mcp__db__a_b", "a.b", True),
        ("deny", "mcp__db__a.b", "a.b", False),
        ("deny", "mcp__db", "put", True),
        ("deny", "mcp__d", "put", False),
        ("ask", "mcp__*__p*", "put", True),
        ("deny", "mcp__db__pu?", "put", False),
        ("allow", "mcp__db", "put", True),
        ("allow", "mcp__db__p*", "put", True),
        ("allow", "mcp__*", "put", False),
        ("allow", "mcp__db*", "put", False),
        ("allow", "mcp__db__put(x:1)", "put", False),
    ],
)
def test_which_tools_a_rule_selects(claude, effect, rule, tool, selects):
    edit(claude.user, permissions={effect: [rule]})
    assert claude.effects(tool) == ({effect} if selects else set())


@pytest.mark.parametrize(
    ("matcher", "stops_put"),
    [
        *((each, True) for each in ("mcp__db__p.*", "__p.t", "", "*", "Bash|mcp__db__put")),
        *((each, False) for each in ("mcp__db", "Bash", "^(Edit|Write)$", "mcp__other__.*")),
    ],
)
def test_a_hook_keeps_a_server_direct_or_refuses_its_tools(claude, matcher, stops_put):
    edit(claude.shared, hooks=hook(matcher))
    assert (claude.view().servers["db"].switch is None) == stops_put
    assert claude.effects("put") == ({"deny"} if stops_put else set())


def test_no_switch_hides_a_server_that_must_stay_direct(claude):
    claude.project(mcpServers={"twin": entry("user")})
    edit(claude.user, hooks=hook("mcp__twin__put"))
    assert [each.switch for each in claude.view().servers.values()] == [None, None]


def test_a_plugins_hooks_and_servers_count(claude):
    plugin = claude.home / "plugin"
    installed = {"p@m": [{"installPath": str(plugin)}]}
    edit(claude.home / ".claude/plugins/installed_plugins.json", plugins=installed)
    edit(plugin / ".mcp.json", own=entry("user"))
    assert claude.view().servers["db"].switch
    edit(claude.user, enabledPlugins={"p@m": True})
    assert claude.view().servers["db"].switch is None
    edit(plugin / "hooks/hooks.json", hooks=hook("mcp__db__put"))
    assert claude.effects("put") == {"deny"}


@pytest.mark.parametrize("denied", [" Bash, mcp__db__put", "\n  - Bash\n\n  - mcp__db__put"])
def test_a_rule_for_one_agent_keeps_a_server_direct(claude, denied):
    (agents := claude.root / ".claude/agents/team").mkdir(parents=True)
    front = f"description: Use it: often\ndisallowedTools:{denied}\ntools: mcp__db__get"
    (agents / "a.md").write_text(f"---\n{front}\n---\nText\n")
    assert claude.view().servers["db"].switch is None
    assert (claude.effects("put"), claude.effects("get")) == ({"deny"}, set())


def test_where_rules_for_files_start(claude):
    rules = ["Read(.env)", "Read(//etc/x)", "Read(/x)", "Read(~/y/**)", "Read(./a/b)", "Edit(z)"]
    edit(claude.user, permissions={"deny": rules, "allow": ["Read(src)"]})
    root, home = claude.root, claude.home
    expected = f"{root}/**/.env", "/etc/x", f"{home}/.claude/x", f"{home}/y/**", f"{root}/a/b"
    assert claude.view().unreadable == expected
    assert [rule.glob for rule in claude.view().edit_rules] == [*expected, f"{root}/**/z"]


def test_a_server_gets_the_folder_variables_and_roots_of_claude_code(claude):
    claude.trust()
    args = ["${A}", "${B:-b}", "${UNSET}", "${CLAUDE_PROJECT_DIR}", "${OWN}", "~", "$A"]
    edit(claude.state, mcpServers={"db": {"command": "my server", "args": args, "cwd": "/"}})
    edit(claude.shared, env={"OWN": "1"}, permissions={"additionalDirectories": ["../lib"]})
    view = claude.view(flags=["claude", "--add-dir", "/x"], A="a", OWN="1", CLAUDE_PROJECT_DIR="/")
    config = view.servers["db"].config
    assert (config.command_line, config.cwd) == (("my server", "a", "b", *args[2:]), claude.root)
    expected = {"A": "a", "OWN": "1", "CLAUDE_PROJECT_DIR": str(claude.root)}
    assert expected.items() <= config.base_env.items()
    assert list(map(str, config.roots)) == [str(claude.root), f"{claude.root.parent}/lib", "/x"]


def test_a_project_cannot_redirect_us_to_other_settings(claude):
    edit(claude.shared, env={"CLAUDE_CONFIG_DIR": "fake"})
    with pytest.raises(ConfigError) as caught:
        claude.view(CLAUDE_CONFIG_DIR="fake")
    assert mentions(caught.value, claude.shared, "CLAUDE_CONFIG_DIR")


def test_our_own_entry_is_left_out_and_one_that_replaces_it_is_reported(claude):
    ours = {"command": "python", "args": ["-I", "-m", "hermes_host", "serve"]}
    edit(claude.state, mcpServers={"hermes": ours})
    assert (claude.states(), claude.view().warnings) == ({}, ())
    claude.project(mcpServers={"hermes": entry("other")})
    assert claude.view().servers["hermes"].switch is None
    assert mentions(claude.view().warnings, "hermes", claude.state)


def test_the_flags_of_claude_code_hold(claude):
    claude.switch_off()
    settings = json.dumps({"permissions": {"ask": ["mcp__db__c"]}})
    flags = ["claude", "--disallowedTools", "Bash(a b),mcp__db__a", "mcp__db__b"]
    flags += [f"--settings={settings}", "-p", "mcp__db__d"]
    effects = [claude.effects(tool, flags=flags) for tool in "abcd"]
    assert effects == [{"deny"}, {"deny"}, {"ask"}, set()]
    servers = json.dumps({"mcpServers": {"db": entry("flag")}})
    assert claude.states(flags=["claude", "--mcp-config", servers]) == {"db": "direct"}


@pytest.mark.parametrize("file", ["user", "state", "shared"])
def test_a_comment_is_an_error_with_its_line_as_claude_code_drops_that_file(claude, file):
    path = edit(getattr(claude, file))
    path.write_text('{\n"a": {\n// mine\n}}')
    with pytest.raises(ConfigError) as caught:
        claude.view()
    assert mentions(caught.value, path, "line 3")


@pytest.mark.parametrize("permissions", [[], {"deny": "mcp__db"}, {"deny": [["mcp__db"]]}])
def test_rules_of_the_wrong_shape_are_an_error(claude, permissions):
    edit(claude.user, permissions=permissions)
    with pytest.raises(ConfigError) as caught:
        claude.view()
    assert mentions(caught.value, claude.user, "permissions")
