"""What the reader makes of the files of opencode."""

import random
import re

import pytest

from hermes_host.config.following.path_patterns import wildcard_globs
from hermes_host.config.following.readers import opencode
from hermes_host.config.following.switches import Switch
from hermes_host.config.following.view import ClientView
from hermes_host.errors import ConfigError
from tests.following.layouts import Layout, deciding, edit_effect, effects, is_hidden, states

OURS = {"type": "local", "command": ["python", "-I", "-m", "hermes_host", "serve"]}


def local(*words, **keys):
    return {"type": "local", "command": list(words), **keys}


class Opencode(Layout):
    def user(self, entry=None, *, switched=True, **top):
        """Write the user's file, with a server `db`."""
        path = self.home / ".config/opencode/opencode.json"
        entry = (local("db", "user") if entry is None else entry) | (
            {"enabled": False} if switched else {}
        )
        self.ours = {Switch(path, ("mcp", "db", "enabled"), False)} if switched else set()
        return self.write(path, {"mcp": {"db": entry, "hermes": OURS}, **top})

    def project(self, name="opencode.json", **top):
        return self.write(self.root / name, top)


@pytest.fixture
def files(tmp_path, monkeypatch):
    layout = Opencode("opencode", tmp_path)
    monkeypatch.setattr(opencode, "SYSTEM_FOLDERS", [layout.system])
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
    ("keys", "state"),
    [
        ({}, "served"),
        ({"enabled": True}, "direct"),
        ({"disabled": False}, "direct"),
        ({"enabled": False}, "off"),
        ({"disabled": True}, "off"),
    ],
)
def test_the_users_switch_hides_a_projects_server_unless_it_sets_enabled(files, keys, state):
    files.user({})
    assert states(files.view()) == {}
    path = files.project(mcp={"db": local("own", **keys)})
    server = files.view().servers["db"]
    assert (server.state, server.file) == (state, path)
    assert (server.switch is not None) == (state == "served")


def test_an_entry_under_mcp_servers_gets_no_switch(files):
    files.write(
        files.home / ".config/opencode/opencode.json", {"mcp": {"servers": {"db": local("x")}}}
    )
    server = files.view().servers["db"]
    assert (server.state, server.switch) == ("direct", None)


def test_files_are_merged_from_the_root_down_and_the_opencode_folder_wins(files):
    files.user(local("db", environment={"A": "user", "B": "user"}))
    files.write(files.root.parent / "opencode.json", {"permission": {"db_get": "deny"}})
    files.project(mcp={"db": local("root", environment={"B": "root"})})
    files.project("sub/opencode.jsonc", mcp={"db": local("sub")})
    sub = files.root / "sub"
    view = files.view(folder=sub)
    config = view.servers["db"].config
    assert (config.command, config.env) == ("sub", {"A": "user", "B": "root"})
    assert (config.cwd, config.roots, config.base_env) == (sub, (sub,), files.variables)
    assert effects(view, "get") == [None]
    files.project(".opencode/opencode.json", mcp={"db": local("dot")}, permission={"db_*": "deny"})
    view = files.view(folder=sub)
    assert (view.servers["db"].config.command, effects(view, "get")) == ("dot", ["deny"])


def test_with_no_repository_the_parents_are_read_too(files):
    files.user()
    files.write(files.root.parent / "opencode.json", {"permission": {"db_get": "deny"}})
    assert effects(files.view(folder=files.root.parent / "plain"), "get") == ["deny"]


def test_only_opencodes_own_references_are_filled_in(files):
    path = files.user(local("db", "{env:A}", "{env:UNSET}", "${A}", "~", "{file:word.txt}"))
    files.write(path.with_name("word.txt"), "word\n")
    args = files.view(A="{env:HOME}").servers["db"].config.args
    assert args == ("{env:HOME}", "", "${A}", "~", "word")


def test_the_last_rule_wins_and_a_key_keeps_its_first_place(files):
    user = files.user(permission={"db_get": "deny", "db_*": "allow", "db_a_b": "ask"})
    project = files.project(permission={"db_get": "deny", "db_put": "deny", "db_c.d": "deny"})
    view = files.view()
    assert effects(view, "get", "put", "a.b", "c.d") == ["allow", "deny", "ask", "allow"]
    assert [deciding(view, tool).rule.origin.file for tool in ("get", "put")] == [user, project]


def test_permission_is_laid_over_tools_and_variables_over_both(files):
    files.user(tools={"db_*": False, "db_get": False}, permission={"db_get": {"*": "ask"}})
    assert effects(files.view(), "get", "put") == ["ask", "deny"]
    assert effects(files.view(OPENCODE_PERMISSION='{"db_get": "deny"}'), "get") == ["deny"]
    assert effects(files.view(OPENCODE_CONFIG_CONTENT='{"permission": "ask"}'), "put") == ["ask"]


def test_a_projects_denial_of_everything_keeps_servers_direct(files):
    everything = {"*": "deny", "db_get": "allow"}
    files.user(switched=False, permission=everything)
    assert files.view().servers["db"].switch is not None
    assert effects(files.view(), "get", "put") == ["allow", "deny"]
    files.user(switched=False)
    files.project(permission=everything)
    assert files.view().servers["db"].switch is None


AGENT = "---\ndescription: Reviews: all code\npermission:\n  db_put: deny\n---\nReview.\n"


@pytest.mark.parametrize(
    ("name", "content", "found"),
    [
        ("opencode.json", {"agent": {"build": {"permission": {"db_put": "deny"}}}}, ["deny", None]),
        ("opencode.json", {"agent": {"own": {"tools": {"db_p*": False}}}}, ["deny", None]),
        (".opencode/agents/review.md", AGENT, ["deny", None]),
        (".opencode/plugins/guard.ts", "export default {'tool.execute.before': f}", ["deny"] * 2),
        (".opencode/plugins/guard.js", "export * from './inner.js'", ["deny"] * 2),
        ("opencode.json", {"plugin": ["guard"]}, ["deny"] * 2),
    ],
)
def test_an_agents_rule_or_a_plugin_keeps_a_server_direct_or_refuses(files, name, content, found):
    path = files.write(files.root / name, content)
    files.user(switched=False)
    assert files.view().servers["db"].switch is None
    files.user()
    view = files.view()
    assert effects(view, "put", "get") == found
    assert str(path) in view.servers["db"].reason


def test_an_agents_allow_rule_widens_nothing(files):
    files.user(permission={"db_*": "deny"}, agent={"own": {"permission": {"db_*": "allow"}}})
    view = files.view()
    assert effects(view, "put") == ["deny"]
    assert "agent.own" in view.servers["db"].reason


def test_an_agent_that_cannot_call_us_and_a_harmless_plugin_change_nothing(files):
    files.user(agent={"own": {"permission": {"*": "deny", "grep": "allow"}}})
    files.write(files.root / ".opencode/plugin/bell.js", "export const Bell = () => ({event: f})")
    view = files.view()
    assert (view.servers["db"].reason, effects(view, "put"), view.unreadable) == ("", [None], ())


def test_rules_on_files_start_at_the_repositorys_root(files):
    read = {"*": "deny", "**": "allow", "*.pem": "deny", "secrets/*": "ask", "mcp:db:*": "deny"}
    files.user(permission={"read": read, "edit": {"*": "ask", "*.lock": "deny"}})
    view = files.view(folder=files.root / "sub")
    paths = [files.root / name for name in ("a/b/c.pem", "secrets/a/b", "sub/secrets/a", "x.lock")]
    assert [is_hidden(view, path) for path in paths] == [True, True, False, False]
    assert [edit_effect(view, path) for path in paths] == ["ask", "ask", "ask", "deny"]
    assert effects(view, "read_resource", "get") == ["deny", None]


def test_the_edit_rules_of_the_running_agent_hold_and_those_of_others_ask(files):
    files.user(agent={"review": {"tools": {"write": False}}})
    flags = [[], ["--agent", "review"], ["--agent=plan"]]
    assert [edit_effect(files.view(*f), files.root / "a") for f in flags] == ["ask", "deny", "deny"]


def test_globs_cover_every_path_that_a_wildcard_matches(tmp_path):
    chance, matched = random.Random(1), 0
    for _ in range(400):
        pattern = "".join(chance.choices(["a", "b", "*", "*", "a/", "["], k=chance.randint(1, 6)))
        path = re.sub(r"\*", lambda _: chance.choice(["", "c", "c/c", "c/d/c"]), pattern)
        if path and not re.search(r"^/|//|/$", path):
            view = ClientView(unreadable=tuple(wildcard_globs(pattern, tmp_path, tmp_path)))
            assert is_hidden(view, tmp_path / path), (pattern, path)
            matched += 1
    assert matched > 200


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("opencode.json", '{\n"permission": {\n"db_get" "deny"}}'),
        ("opencode.json", '{\n"permission": {\n"db_get": "denied"}}'),
        ("opencode.json", '{\n"tools": {\n"db_get": false, "db_get": true}}'),
        ("opencode.json", '{\n\n"permissions": []}'),
        (".opencode/agent/a.md", "---\npermission:\n  db_get: never\n---\n"),
        (".opencode/agent/a.md", "---\npermission:\n  db_get: a: b\n---\n"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(files, name, text):
    files.user()
    path = files.write(files.root / name, text)
    with pytest.raises(ConfigError, match=r"line 3\b") as caught:
        files.view()
    assert str(path) in str(caught.value)
