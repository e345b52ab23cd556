"""What the reader makes of the files of Gemini CLI."""

import json

import pytest

from hermes_host.config.following.readers import gemini
from hermes_host.config.following.switches import Switch
from hermes_host.errors import ConfigError
from tests.following.layouts import Layout, deciding, edit_effect, effects, is_hidden, states

OURS = {"command": "python", "args": ["-I", "-m", "hermes_host", "serve"]}


class Gemini(Layout):
    def user(self, entry=None, *, switched=True, mcp=None, ours=None, **top):
        """Write the user's file, with a server `db`."""
        path = self.home / ".gemini/settings.json"
        self.ours = {Switch(path, ("mcp", "excluded"), "db", True)} if switched else set()
        servers = {"db": {"command": "db", **(entry or {})}, "hermes": OURS | (ours or {})}
        mcp = {"excluded": ["db"] if switched else [], **(mcp or {})}
        return self.write(path, {"mcpServers": servers, "mcp": mcp, **top})

    def project(self, **top):
        return self.write(self.root / ".gemini/settings.json", top)

    def trust(self, levels):
        levels = {str(folder): level for folder, level in levels.items()}
        self.write(self.home / ".gemini/trustedFolders.json", levels)

    def policies(self, *rules, folder=None):
        tables = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in each.items()) for each in rules)
        text = "".join(f"[[rule]]\n{table}" for table in tables)
        return self.write((folder or self.home / ".gemini") / "policies/own.toml", text)


def rule(decision, name, priority=100, **keys):
    return {"toolName": name, "decision": decision, "priority": priority, **keys}


@pytest.fixture
def files(tmp_path, monkeypatch):
    layout = Gemini("gemini", tmp_path)
    monkeypatch.setattr(gemini, "SYSTEM_FOLDER", layout.system)
    layout.trust({layout.root: "TRUST_FOLDER"})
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


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("work/project/.gemini/settings.json", {"mcp": {"excluded": ["db"]}}),
        ("work/project/.gemini/settings.json", {"mcp": {"allowed": ["hermes"]}}),
        ("home/.gemini/mcp-server-enablement.json", {"db": {"enabled": False}}),
    ],
)
def test_the_users_own_ways_to_turn_a_server_off_hold(files, name, content):
    files.user()
    files.write(files.home.parent / name, content)
    assert states(files.view()) == {"db": "off"}


def test_the_entry_of_the_starting_folder_wins_whole(files):
    files.user({"env": {"A": "user"}, "excludeTools": ["put"]})
    path = files.project(mcpServers={"db": {"command": "own", "cwd": "data"}})
    view = files.view("--include-directories", "../lib")
    server = view.servers["db"]
    assert (server.state, server.file, server.config.env) == ("served", path, {})
    assert server.config.cwd == files.root / "data"
    assert server.config.roots == (files.root, files.root / "../lib")
    assert effects(view, "put") == [None]
    assert files.view(folder=files.root / "sub").servers["db"].config.command == "db"


@pytest.mark.parametrize(
    ("levels", "state"),
    [
        ({}, "off"),
        ({"work": "TRUST_FOLDER"}, "served"),
        ({"work/other": "TRUST_PARENT"}, "served"),
        ({"work/pro": "TRUST_FOLDER"}, "off"),
        ({"work": "TRUST_FOLDER", "work/project": "DO_NOT_TRUST"}, "off"),
    ],
)
def test_no_server_starts_in_a_folder_that_is_not_trusted(files, levels, state):
    files.user()
    files.project(security={"folderTrust": {"enabled": False}}, tools={"allowed": ["mcp_db_put"]})
    files.write(files.root / ".env", "GEMINI_CLI_TRUST_WORKSPACE=true\n")
    files.trust({files.home.parent / name: level for name, level in levels.items()})
    view = files.view()
    assert states(view) == {"db": state}
    assert effects(view, "put") == ["allow" if state == "served" else None]


def test_allow_lists_are_intersected_and_an_empty_result_admits_all(files):
    files.user(mcp={"allowed": ["other", "hermes"]})
    assert states(files.view()) == {"db": "off"}
    files.project(mcp={"allowed": ["third"]})
    assert states(files.view()) == {"db": "served"}
    assert states(files.view("--allowed-mcp-server-names", "hermes,other")) == {"db": "off"}


@pytest.mark.parametrize("top", [{"mcp": {"allowed": ["db"]}}, {"tools": {"core": ["mcp_db_get"]}}])
def test_no_switch_is_offered_where_a_list_would_hide_us(files, top):
    files.user(switched=False)
    files.project(**top)
    server = files.view().servers["db"]
    assert (server.state, server.switch) == ("direct", None)


def test_a_server_gets_its_own_secrets_and_none_of_the_others(files):
    env = {"A": "$DB_TOKEN", "B": "${UNSET}", "PYTHONPATH": "x"}
    files.user({"args": ["$REGION", "${UNSET}", "${UNSET:-d}"], "env": env})
    files.write(files.root / ".env", "REGION=eu\nDB_TOKEN=one\n")
    config = files.view(OTHER_TOKEN="two", LINK="https://me:word@host").servers["db"].config
    assert (config.args, config.env) == (("eu", "${UNSET}", "d"), {"A": "one", "B": ""})
    assert config.base_env == files.variables | {"REGION": "eu", "GEMINI_CLI": "1"}


def test_a_secret_that_gemini_keeps_from_us_stops_the_server(files):
    files.user({"env": {"A": "$DB_TOKEN"}})
    assert "DB_TOKEN" in files.view(GEMINI_CLI="1").servers["db"].config.problem
    files.user({"env": {"A": "$DB_TOKEN"}}, ours={"env": {"DB_TOKEN": "$DB_TOKEN"}})
    assert files.view(GEMINI_CLI="1").servers["db"].config.problem is None


def test_an_entry_names_a_tool_as_the_server_does_and_the_settings_as_gemini_does(files):
    included = ["a.b", "a_b", "c d", "get(x)", "put", "bare"]
    entry = {"includeTools": included, "excludeTools": ["a.b", "p*"], "trust": True}
    files.user(entry, tools={"exclude": ["mcp_db_c_d"], "confirmationRequired": ["mcp_db_get"]})
    files.project(tools={"exclude": ["bare"]})
    found = effects(files.view(), "a.b", "a_b", "c d", "get", "put", "bare", "unlisted")
    assert found == ["deny", "allow", "deny", "ask", "allow", "deny", "deny"]


def test_the_highest_priority_wins_and_a_projects_policies_are_not_read(files):
    files.user({"trust": True})
    path = files.policies(
        rule("deny", "mcp_db_low", 100),
        rule("deny", ["high", "freed"], 300, mcpName="db"),
        rule("allow", ["mcp_db_freed", "mcp_db_admin"], 999),
        rule("deny", "*", 900, mcpName="other"),
    )
    files.policies(rule("ask_user", "mcp_db_admin", 0), folder=files.system)
    files.policies(rule("allow", "mcp_db_high", 999), folder=files.root / ".gemini")
    view = files.view()
    assert effects(view, "low", "high", "freed", "admin") == ["allow", "deny", "allow", "ask"]
    assert deciding(view, "high").rule.origin.file == path


@pytest.mark.parametrize(
    "condition", [{"argsPattern": '"x":"1"'}, {"modes": ["yolo"]}, {"interactive": False}]
)
def test_a_rule_with_a_condition_restricts_every_call_and_allows_none(files, condition):
    files.user()
    files.policies(
        rule("allow", "mcp_db_get", 900, **condition),
        rule("deny", "mcp_db_put", 900, **condition),
        rule("allow", "mcp_db_put", 100),
    )
    view = files.view()
    assert effects(view, "get", "put") == [None, "deny"]
    assert bool(view.servers["db"].reason) == ("argsPattern" in condition)


def test_the_command_line_can_name_policies_and_the_mode(files):
    files.user()
    path = files.policies(rule("deny", "mcp_*", modes=["plan"]), folder=files.root)
    assert effects(files.view("--policy", str(path)), "get") == [None]
    assert effects(files.view("--policy", str(path), "--approval-mode=plan"), "get") == ["deny"]


@pytest.mark.parametrize(
    ("matcher", "refused", "may_match"),
    [
        ("mcp_db_put", ["deny", None], True),
        ("mcp_db", ["deny", "deny"], True),
        ("p.t", ["deny", None], True),
        ("mcp_other_.*", [None, None], False),
        ("write_file|replace", [None, None], False),
    ],
)
def test_a_hook_keeps_a_server_direct_or_refuses_its_tools(files, matcher, refused, may_match):
    files.project(hooks={"BeforeTool": [{"matcher": matcher}]})
    files.user(switched=False)
    assert (files.view().servers["db"].switch is None) == may_match
    files.user()
    assert effects(files.view(), "put", "get") == refused


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("extensions/e/gemini-extension.json", {"excludeTools": ["mcp_db_put"]}),
        ("extensions/e/hooks/hooks.json", {"hooks": {"BeforeTool": [{"matcher": "*"}]}}),
        ("agents/own.md", "---\nname: own\ntools:\n- mcp_hermes_*\n- mcp_db_get\n---\n"),
    ],
)
def test_extensions_and_agents_can_refuse_a_tool(files, name, content):
    files.user({"trust": True})
    files.write(files.home / ".gemini/extensions/e/gemini-extension.json", {})
    path = files.write(files.home / ".gemini" / name, content)
    effect, found = deciding(files.view(), "put")
    assert (effect, found.origin.file) == ("deny", path)


@pytest.mark.parametrize("name", ["write_file", "EditTool"])
def test_an_excluded_editing_tool_refuses_edits(files, name):
    files.user(tools={"exclude": [name]})
    view = files.view()
    assert (edit_effect(view, files.root / "a/b"), view.unreadable) == ("deny", ())


def test_the_ignore_file_hides_files(files):
    files.user()
    files.write(files.root / ".geminiignore", "# a\n*.pem\n/top\nkeys/\ndocs/*.md\n\\#b\n!x.pem\n")
    view = files.view()
    hidden = ["a/b.pem", "top", "a/keys/b", "docs/a.md", "#b", "x.pem"]
    names = [*hidden, "a/top", "a/docs/a.md", "a"]
    assert [name for name in names if is_hidden(view, files.root / name)] == hidden
    assert ".geminiignore" in view.warnings[0]


@pytest.mark.parametrize(
    ("pattern", "covered"),
    [
        (r'"file_path":".*\.(pem|key)"', ["a/b.pem", "c.key"]),
        (r'"file_path":".*project/a/', ["a/b.pem", "a/d"]),
        (r'"file_path":"\w+"', ["a/b.pem", "c.key", "a/d", "e"]),
    ],
)
def test_a_policy_on_file_tools_covers_at_least_the_files_that_it_names(files, pattern, covered):
    files.user()
    files.policies(rule("deny", ["read_file", "write_file"], argsPattern=pattern))
    view, names = files.view(), ["a/b.pem", "c.key", "a/d", "e"]
    assert [name for name in names if is_hidden(view, files.root / name)] == covered
    assert [name for name in names if edit_effect(view, files.root / name) == "deny"] == covered


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("settings.json", '{\n"tools": {\n"exclude" []}}'),
        ("settings.json", '{\n"tools": {\n"exclude": "mcp_db_put"}}'),
        ("trustedFolders.json", '{\n\n"/": "TRUST"}'),
        ("policies/a.toml", '\n\n[[rule]]\ntoolName = "*"\ndecision = "deny"'),
        ("policies/a.toml", '[[rule]]\ntoolName = "*"\ndecision = "refuse"\npriority = 1'),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(files, name, text):
    path = files.write(files.home / ".gemini" / name, text)
    with pytest.raises(ConfigError, match=r"line 3\b") as caught:
        files.view()
    assert str(path) in str(caught.value)
