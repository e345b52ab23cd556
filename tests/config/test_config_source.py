"""Finding the config, taking over other files, and reading them all again."""

import json
import os

import pytest

from hermes_host import ConfigError
from hermes_host.config.source import ConfigSource, find_config
from tests.config.configs import error, load, save
from tests.support import mentions, run_in_process


def budget(calls):
    return f"code_execution: {{max_tool_calls: {calls}}}"


def test_the_variable_comes_before_the_users_folder(tmp_path, monkeypatch):
    assert find_config() is None
    users = save(tmp_path / "xdg_config_home/hermes-kernel/config.yaml", "")
    assert find_config() == users
    monkeypatch.setenv("HERMES_KERNEL_CONFIG", str(tmp_path / "missing.yaml"))
    with pytest.raises(ConfigError, match=r"missing\.yaml"):
        ConfigSource(find_config())


def test_the_option_comes_before_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_KERNEL_CONFIG", str(tmp_path / "missing.yaml"))
    named = save(tmp_path / "c.yaml", "mcp_servers: {named: {}}")
    [row] = json.loads(run_in_process("tools", "--json", "--config", named).stdout)
    assert row["server"] == "named"


@pytest.mark.parametrize("folder", ["", ".", "relative"])
def test_the_working_folder_is_never_searched(tmp_path, monkeypatch, folder):
    for name in ("config.yaml", ".mcp.json", f"./{folder}/hermes-kernel/config.yaml"):
        save(tmp_path / name, "{}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", folder)
    assert find_config() is None


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "c.yaml")
    with pytest.raises(ConfigError, match=r"c\.yaml.*\bpipe\b"):
        ConfigSource(tmp_path / "c.yaml")


def test_an_edit_counts_at_once_even_with_the_same_size_and_time(tmp_path):
    source = ConfigSource(path := save(tmp_path / "c.yaml", budget(1)))
    first, before = source.current(), path.stat()
    save(path, f"{budget(1)} ")
    assert source.current() is first
    save(path, budget(2))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert source.current().code_execution.max_tool_calls == 2


def test_the_read_only_override_outlasts_edits(tmp_path):
    source = ConfigSource(path := save(tmp_path / "c.yaml", budget(1)), read_only=True)
    save(path, "code_execution: {read_only: false}")
    assert source.current().code_execution.read_only


@pytest.mark.parametrize("damage", ["{", "", None])
@pytest.mark.parametrize("name", ["c.json", "other.json"])
def test_there_is_no_config_while_any_of_its_files_is_damaged(tmp_path, name, damage):
    save(tmp_path / "other.json", {"mcpServers": {"s": {"command": "x"}}})
    source = ConfigSource(save(tmp_path / "c.json", {"mcp_config": ["other.json"]}))
    valid, files, whole = source.current(), set(source.files), (tmp_path / name).read_bytes()
    (tmp_path / name).unlink() if damage is None else save(tmp_path / name, damage)
    for _ in range(2):
        with pytest.raises(ConfigError, match=name):
            source.current()
    assert (source.last_valid, set(source.files)) == (valid, files)
    save(tmp_path / name, whole)
    assert source.current() == valid


def test_a_file_that_a_dict_takes_over_is_live(tmp_path):
    other = save(tmp_path / "other.json", {"mcpServers": {"s": {"command": "x"}}})
    source = ConfigSource({"mcp_config": other})
    assert source.current().mcp_servers["s"].enabled
    save(other, {"mcpServers": {"s": {"command": "x", "disabled": True}}})
    assert not source.current().mcp_servers["s"].enabled


def test_an_env_file_that_appears_later_mends_a_server(tmp_path):
    source = ConfigSource(save(tmp_path / "c.yaml", "mcp_servers: {s: {command: '${LATER}'}}"))
    assert source.current().mcp_servers["s"].problem
    assert source.files == [tmp_path / "c.yaml", tmp_path / ".env"]
    save(tmp_path / ".env", "LATER=x")
    assert source.current().mcp_servers["s"].command == "x"


def test_a_file_that_is_taken_over_has_its_own_folder_and_env_file(tmp_path):
    save(tmp_path / ".env", "A=main\nB=main")
    save(tmp_path / "other/.env", "B=own")
    save(tmp_path / "other/c.yaml", "mcp_servers: {s: {command: x, args: '${A} ${B}', cwd: d}}")
    server = load(tmp_path / "c.yaml", "mcp_config: other/c.yaml").mcp_servers["s"]
    assert (server.args, server.cwd) == (("main", "own"), tmp_path / "other/d")


def test_an_entry_with_no_command_amends_the_one_taken_over(tmp_path):
    theirs = {"command": "x", "env": {"A": "1", "B": "1"}, "excludeTools": ["a"]}
    save(tmp_path / "other.json", {"mcpServers": {"s": theirs}})
    ours = {"trust": "untrusted", "timeout": 9, "env": {"B": "2"}, "tools": {"exclude": ["b"]}}
    config = load(tmp_path / "c.json", {"mcp_config": ["other.json"], "mcp_servers": {"s": ours}})
    server = config.mcp_servers["s"]
    assert (server.command, server.env, server.timeout) == ("x", {"A": "1", "B": "2"}, 9)
    assert (server.trusted, server.tools.exclude) == (False, ("a", "b"))
    assert (server.problem, config.warnings) == (None, ())


def test_of_two_whole_entries_the_first_connects_and_both_restrict(tmp_path):
    save(tmp_path / "a.json", {"mcpServers": {"s": {"command": "a", "includeTools": ["g*", "h"]}}})
    save(tmp_path / "b.json", {"servers": {"s": {"command": "b", "tools": ["get", "put"]}}})
    config = load(tmp_path / "c.yaml", "mcp_config: [a.json, b.json]")
    assert (config.mcp_servers["s"].command, config.mcp_servers["s"].tools.include) == (
        "a",
        ("get",),
    )
    assert mentions(config.warnings[0], "'s'")


def test_a_near_miss_in_another_clients_file_fails_that_server_alone(tmp_path):
    servers = {"bad": {"command": "x", "disabld": True}, "good": {"command": "x"}}
    save(tmp_path / "other.json", {"mcpServers": servers})
    ours = "mcp_config: other.json\nmcp_servers: {bad: {command: y}}"
    servers = load(tmp_path / "c.yaml", ours).mcp_servers
    assert mentions(servers["bad"].problem, "'disabld'", "'disabled'")
    assert "other.json" in servers["bad"].problem
    assert servers["good"].problem is None


def test_only_servers_are_taken_over_and_the_user_is_told(tmp_path):
    save(tmp_path / "other.yaml", "code_execution: {grants: {allow: ['*']}}\nmcp_config: c.yaml")
    config = load(tmp_path / "c.yaml", "mcp_config: other.yaml")
    assert config.code_execution.grants.allow == ()
    no_servers, ignored_sections = config.warnings
    assert mentions(no_servers, "other.yaml")
    assert mentions(ignored_sections, "other.yaml", "code_execution")
    assert mentions(error(tmp_path / "c.yaml", "mcp_config: {a: b}"), "mcp_config", "list")


async def test_an_edit_to_a_file_that_is_taken_over_binds_the_next_call(rig, server):
    other = save(rig.folder / "other.json", {"mcpServers": {"s": server.entry}})
    save(rig.path, {"mcp_config": [str(other)], "code_execution": rig.settings})
    assert await rig.attempts("s/f") == ("sent",)
    save(other, {"mcpServers": {"s": server.entry | {"disabledTools": ["f"]}}})
    assert await rig.attempts("s/f") == ("not_exposed",)
    assert (server.calls, len(server.pids)) == (["f"], 1)
