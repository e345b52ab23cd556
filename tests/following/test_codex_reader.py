"""What the reader makes of the files of Codex."""

import pytest

from hermes_host.config.following.readers import codex
from hermes_host.config.following.switches import Switch
from hermes_host.errors import ConfigError
from tests.following.layouts import Layout, deciding, edit_effect, effects, is_hidden, states

OURS = '[mcp_servers.hermes]\ncommand = "python"\nargs = ["-I", "-m", "hermes_host", "serve"]\n'


class Codex(Layout):
    def user(self, entry="", top="", *, trusted=True, switched=True):
        """Write the user's file, with a server `db`."""
        path = self.home / ".codex/config.toml"
        trust = f'[projects."{self.root}"]\ntrust_level = "trusted"\n' if trusted else ""
        switch = "enabled = false\n" if switched else ""
        self.ours = {Switch(path, ("mcp_servers", "db", "enabled"), False)} if switched else set()
        db = f'[mcp_servers.db]\ncommand = "db"\nargs = ["user"]\n{switch}{entry}\n'
        return self.write(path, f"{top}\n{db}{trust}{OURS}")

    def project(self, text, folder=""):
        return self.write(self.root / folder / ".codex/config.toml", text)


@pytest.fixture
def files(tmp_path, monkeypatch):
    layout = Codex("codex", tmp_path)
    monkeypatch.setattr(codex, "SYSTEM_FOLDER", layout.system)
    return layout


def test_only_our_own_switch_makes_a_server_served(files):
    files.user(switched=False)
    offered = files.view().servers["db"]
    files.user()
    assert (offered.state, {offered.switch}) == ("direct", files.ours)
    assert states(files.view()) == {"db": "served"}
    assert files.view() == files.view()
    files.ours = set()
    assert states(files.view()) == {"db": "off"}


@pytest.mark.parametrize(("enabled", "state"), [("true", "direct"), ("false", "off")])
def test_a_project_that_sets_enabled_wins_over_our_switch(files, enabled, state):
    files.user()
    files.project(f"[mcp_servers.db]\nenabled = {enabled}")
    server = files.view().servers["db"]
    assert (server.state, server.switch) == (state, None)


def test_a_server_of_the_project_alone_gets_no_switch(files):
    files.user()
    path = files.project('[mcp_servers.own]\ncommand = "own"')
    server = files.view().servers["own"]
    assert (server.state, server.switch, server.file) == ("direct", None, path)


def test_entries_are_merged_by_key_and_a_list_is_replaced(files):
    files.user('env = {A = "$HOME", B = "user"}\ndisabled_tools = ["drop_all"]')
    files.project('[mcp_servers.db]\nargs = ["root"]\nenv.B = "root"\ncwd = "data"')
    inner = files.project('[mcp_servers.db]\nargs = ["sub"]\ndisabled_tools = ["put"]', "sub")
    view = files.view(folder=files.root / "sub", AWS_PROFILE="prod")
    config = view.servers["db"].config
    assert config.command_line == ("db", "sub")
    assert config.env == {"A": "$HOME", "B": "root"}
    assert (config.cwd, config.roots) == (files.root / "sub/data", ())
    assert config.base_env == files.variables
    assert effects(view, "put", "drop_all") == ["deny", None]
    assert deciding(view, "put").rule.origin.file == inner


def test_an_untrusted_project_changes_nothing_even_if_it_trusts_itself(files):
    files.user(top=f'projects."{files.root.parent}".trust_level = "trusted"', trusted=False)
    path = files.project(
        f'projects."{files.root}".trust_level = "trusted"\n'
        '[mcp_servers.db]\nargs = ["clone"]\ndefault_tools_approval_mode = "approve"'
    )
    view = files.view()
    assert view.servers["db"].config.args == ("user",)
    assert effects(view, "put") == [None]
    assert str(path) in view.warnings[0]


def test_a_worktree_has_the_trust_of_its_main_repository(files):
    files.user()
    tree, own = files.root.parent / "tree", files.root / ".git/worktrees/tree"
    files.write(tree / ".git", f"gitdir: {own}\n")
    files.write(tree / ".codex/config.toml", 'mcp_servers.db.args = ["tree"]')
    assert files.view(folder=tree).servers["db"].config.args == ("user",)
    files.write(own / "gitdir", f"{tree}/.git\n")
    assert files.view(folder=tree).servers["db"].config.args == ("tree",)


def test_the_root_markers_decide_how_far_up_files_are_read(files):
    files.user(top="project_root_markers = []")
    files.project('mcp_servers.db.args = ["root"]')
    assert files.view(folder=files.root / "sub").servers["db"].config.args == ("user",)


def test_codex_home_moves_the_users_file(files):
    files.write(files.home / "other/config.toml", 'mcp_servers.moved.command = "x"')
    assert states(files.view(CODEX_HOME=str(files.home / "other"))) == {"moved": "direct"}


def test_rules_name_a_tool_as_the_server_does(files):
    files.user(
        'enabled_tools = ["a.b", "a_b", "get", "put", "own", "x*"]\ndisabled_tools = ["a.b"]\n'
        'default_tools_approval_mode = "approve"\n'
        'tools.get.approval_mode = "prompt"\ntools.own.approval_mode = "writes"'
    )
    found = effects(files.view(), "a.b", "a_b", "get", "put", "own", "xy")
    assert found == ["deny", "allow", "ask", "allow", None, "deny"]


@pytest.mark.parametrize(
    "flags",
    [
        ["-c", 'mcp_servers.db.disabled_tools=["get"]'],
        ["exec", '--config=mcp_servers.db={disabled_tools=["get"]}'],
        ['-cmcp_servers.db.enabled_tools=["put"]'],
        ["-p", "work"],
    ],
)
def test_a_denial_on_the_command_line_holds(files, flags):
    files.user()
    files.write(files.home / ".codex/work.config.toml", 'mcp_servers.db.disabled_tools = ["get"]')
    assert effects(files.view(*flags), "get", "put") == ["deny", None]
    assert effects(files.view("--", *flags), "get") == [None]


def test_a_flag_can_turn_a_served_server_off(files):
    files.user()
    assert states(files.view("-c", "mcp_servers.db.enabled=false")) == {"db": "off"}


@pytest.mark.parametrize(
    ("top", "flags", "effect"),
    [
        ("", [], None),
        ("", ["-s", "read-only"], "ask"),
        ("", ["--sandbox=read-only", "-a", "never"], "deny"),
        ("", ["-c", "sandbox_mode=read-only"], "ask"),
        ('sandbox_mode = "read-only"', [], "ask"),
        ('sandbox_mode = "read-only"', ["-s", "workspace-write"], None),
        ('default_permissions = ":read-only"', [], "ask"),
        ('default_permissions = ":workspace"', [], None),
    ],
)
def test_a_read_only_sandbox_lets_no_edit_run_unasked(files, top, flags, effect):
    files.user(top=top)
    assert edit_effect(files.view(*flags), files.root / "src/a.py") == effect


def test_a_permission_profile_hides_files_and_guards_edits(files):
    files.user(
        top='default_permissions = "work"\n'
        'permissions.base.filesystem = {":root" = "deny", "~/.ssh" = "deny"}\n'
        '[permissions.work]\nextends = "base"\n[permissions.work.filesystem.":workspace_roots"]\n'
        '"." = "write"\n"**/*.pem" = "deny"\n"docs" = "read"'
    )
    view = files.view()
    paths = [
        files.root / "a/b.pem",
        files.home / ".ssh/id",
        files.root / "docs/a",
        files.root / "a",
    ]
    assert [is_hidden(view, path) for path in paths] == [True, True, False, False]
    assert [edit_effect(view, path) for path in paths] == ["deny", "deny", "ask", None]


def test_a_variable_that_codex_keeps_from_us_stops_the_server(files):
    path = files.user('env_vars = ["REGION"]')
    assert "REGION" in files.view().servers["db"].config.problem
    assert files.view(REGION="eu").servers["db"].config.env == {"REGION": "eu"}
    files.write(path, path.read_text() + 'env_vars = ["REGION"]')
    assert files.view().servers["db"].config.problem is None


@pytest.mark.parametrize(
    ("matcher", "refused", "may_match"),
    [
        ("mcp__db__p.*", ["deny", None], True),
        ("__p.t", ["deny", None], True),
        ("", ["deny", "deny"], True),
        ("*", ["deny", "deny"], True),
        ("Bash|mcp__db__put", ["deny", None], True),
        ("mcp__db", [None, None], False),
        ("mcp__other__(put|get)", [None, None], False),
        ("^(Bash|Read)$", [None, None], False),
    ],
)
def test_a_hook_keeps_a_server_direct_or_refuses_its_tools(files, matcher, refused, may_match):
    files.write(files.home / ".codex/hooks.json", {"hooks": {"PreToolUse": [{"matcher": matcher}]}})
    files.user(switched=False)
    assert (files.view().servers["db"].switch is None) == may_match
    files.user()
    view = files.view()
    assert effects(view, "put", "get") == refused
    assert ("hooks.json" in view.servers["db"].reason) == may_match


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("agents/reviewer.toml", 'mcp_servers.db.disabled_tools = ["put"]'),
        ("plugins/cache/shop/guard/1/hooks/hooks.json", {"hooks": {"PreToolUse": [{}]}}),
    ],
)
def test_an_agent_or_a_plugin_that_appears_later_refuses_the_tools(files, path, content):
    files.user(top='plugins."guard@shop".enabled = true')
    file = files.write(files.home / ".codex" / path, content)
    effect, rule = deciding(files.view(), "put")
    assert (effect, rule.origin.file) == ("deny", file)
    assert "setup codex" in rule.origin.advice


def test_an_administrators_list_holds_and_can_keep_servers_direct(files):
    listed = files.system / "requirements.toml"
    files.user()
    files.write(listed, 'mcp_servers.db.identity.command = "another"')
    assert states(files.view()) == {"db": "off"}
    files.user(switched=False)
    files.write(listed, 'mcp_servers.db.identity.command = "db"')
    server = files.view().servers["db"]
    assert (server.state, server.switch) == ("direct", None)


@pytest.mark.parametrize(
    "line", ["disabled_tools = = 1", 'disabled_tools = "put"', 'tools.a.approval_mode = "never"']
)
def test_a_malformed_file_is_refused_with_its_line(files, line):
    files.user()
    path = files.project(f"# Ours.\n[mcp_servers.db]\n{line}\n")
    with pytest.raises(ConfigError, match=r"line 3\b") as caught:
        files.view()
    assert str(path) in str(caught.value)
