"""Defaults, values, and keys that are unknown or out of place."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_host import Config, ConfigError
from hermes_host.config.clients import connection_keys
from hermes_host.config.models import CodeExecution
from hermes_host.config.source import ConfigSource
from tests.config.configs import entry, error, load
from tests.support import mentions


def read(**document):
    return ConfigSource(document).current()


def test_the_defaults_expose_nothing(tmp_path):
    config = load(tmp_path / "c.yaml", "# nothing yet\n")
    assert config == Config() == ConfigSource(None).current()
    assert config.code_execution.expose_mcp_tools == ()


def test_values_have_their_evident_meaning():
    server = entry(command=" x ", env={"PORT": 8080, "ON": True}, trust=" Untrusted", timeout="9")
    assert (server.command, server.env) == ("x", {"PORT": "8080", "ON": "true"})
    assert (server.trust, server.timeout, server.problem) == ("untrusted", 9, None)


@pytest.mark.parametrize("no", [False, "false", " False ", "no", "off", 0, "0"])
def test_no_spelling_of_false_enables_a_server(no):
    assert not entry(command="x", enabled=no).enabled


@pytest.mark.parametrize("trust", [None, True, "yes", "ful", ""])
def test_any_trust_but_full_is_untrusted(trust):
    config = read(mcp_servers={"s": {"command": "x", "trust": trust}})
    assert not config.mcp_servers["s"].trusted
    [note] = config.warnings
    assert mentions(note, "mcp_servers.s", "trust", "untrusted")


@pytest.mark.parametrize("names", ["a, b", [" a", "b\u00a0"]])
def test_names_may_have_commas_and_stray_spaces(names):
    settings = read(code_execution={"grants": {"deny": names}, "sandbox_mcp_tools": names})
    assert settings.code_execution.grants.deny == ("a", "b")
    assert settings.code_execution.expose_mcp_tools == ("a", "b")
    assert entry(command="x", tools={"exclude": names}).tools.exclude == ("a", "b")


def test_a_name_in_curly_quotes_is_not_left_to_match_nothing(tmp_path):
    text = "code_execution: {grants: {deny: [\u201cs/w\u201d]}}"
    assert mentions(error(tmp_path / "c.yaml", text), "grants.deny.0", "curly")


@pytest.mark.parametrize(
    ("keys", "culprits"),
    [
        ({}, "command url"),
        ({"command": "x", "url": "http://127.0.0.1"}, "command url"),
        ({"command": "x", "timeout": "soon"}, "timeout number"),
        ({"command": "x", "enabled": "perhaps"}, "enabled true false"),
        ({"command": "x", "tools": False}, "tools keys"),
        ({"command": "x", "excludeTools": {"a": 1}}, "excludeTools list"),
        ({"command": "x", "env": ["A=1"]}, "env"),
        ({"command": "x", "args": "'open"}, "args"),
        ({"command": "x", "type": "sse"}, "sse url"),
        ({"command": "x", "sandboxEnabled": True}, "sandboxEnabled sandbox: true"),
        ({"url": "127.0.0.1/mcp"}, "url http://"),
        ({"url": "http://127.0.0.1", "type": "ws"}, "transport"),
        ({"url": "http://127.0.0.1", "headers": {"A": "b\nc"}}, "header 'A'"),
        ({"url": "http://127.0.0.1", "client_key": "k"}, "client_key client_cert"),
        (None, "command url"),
    ],
)
def test_a_bad_entry_fails_that_server_alone(keys, culprits):
    servers = read(mcp_servers={"bad": keys, "good": {"command": "x"}}).mcp_servers
    assert mentions(servers["bad"].problem, *culprits.split())
    assert servers["good"].problem is None


@pytest.mark.parametrize(
    ("text", "culprits"),
    [
        ("mcp_servers: {s: {command: x, trsut: untrusted}}", "'trsut' 'trust'"),
        ("mcp_servers: {s: {command: x, enable: false}}", "'enable' 'enabled'"),
        ("mcp_servers: {s: {command: x, tools: {exlude: [w]}}}", "'exlude' 'exclude'"),
        ("mcpServers: {s: {command: x, exludeTools: [w]}}", "'exludeTools' 'excludeTools'"),
        ("mcp_servers: {s: {command: x, exclude: [w]}}", "mcp_servers.s 'exclude'"),
        ("mcp_servers: {s: {command: x, read_only: true}}", "mcp_servers.s 'read_only'"),
        ("mcp_servers: {s: {command: x, blacklist: [w]}}", "mcp_servers.s 'blacklist'"),
        ("mcp_servers: {s: {command: x}, trust: untrusted}", "'trust' indentation"),
        ("mcp_servers: {code_execution: {read_only: true}}", "'code_execution' indentation"),
        ("code_execution: {grants: {dney: [w]}}", "'dney' 'deny'"),
        ("code_execution: {deny: [w]}", "code_execution 'deny'"),
        ("code_execution: {max_tool_call: 1}", "'max_tool_call' 'max_tool_calls'"),
        ("code_excution: {read_only: true}", "'code_execution'"),
        ("code_exec: {read_only: true}", "'code_execution'"),
        ("code_execution.read_only: true", "'code_execution'"),
        ("kernel: {expose_mcp_tools: true}", "'code_execution'"),
        ("read_only: true", "'read_only'"),
        ("grants: {deny: [w]}", "'grants'"),
        ("code_execution: {max_tool_calls: -1}", "code_execution.max_tool_calls"),
        ("code_execution: {max_tool_calls: true}", "code_execution.max_tool_calls number"),
        ("code_execution: true", "code_execution keys"),
        ("mcp_servers: [a]", "mcp_servers"),
    ],
)
def test_what_would_drop_a_restriction_is_an_error(tmp_path, text, culprits):
    assert mentions(error(tmp_path / "c.yaml", text), *culprits.split())


@pytest.mark.parametrize(
    ("text", "culprits"),
    [
        ("code_execution: {timout: 1}", "'timout' 'timeout'"),
        ("mcp_servers: {s: {command: x, arg: [a]}}", "'arg' 'args'"),
        ("mcp_servers: {s: {command: x, problem: y}}", "'problem'"),
        ("mcp_server: {}", "'mcp_server' 'mcp_servers'"),
        ("expose_mcp_tools: true", "'expose_mcp_tools' code_execution"),
    ],
)
def test_other_odd_keys_get_a_note(tmp_path, text, culprits):
    config = load(tmp_path / "c.yaml", text)
    [note] = config.warnings
    assert mentions(note, *culprits.split())
    assert not any(server.problem for server in config.mcp_servers.values())


def test_relative_paths_start_at_the_file(tmp_path):
    config = load(
        tmp_path / "c.yaml",
        """
        mcp_servers: {s: {command: x, cwd: a}}
        code_execution: {workspace: b, state_dir: ~/c}
        """,
    )
    assert config.mcp_servers["s"].cwd == tmp_path / "a"
    assert config.code_execution.workspace == tmp_path / "b"
    assert config.state_folder == Path.home() / "c"


@pytest.mark.parametrize(
    "text",
    [
        "mcp_servers: {s: {command: x, env: {A: *SECRET}}}",
        "mcp_servers: {s: {command: x, env: {A: !SECRET }}}",
        "mcp_servers: {s: {command: x, env: {A: !!binary SECRET-é}}}",
        "mcp_servers: {s: {command: x, env: {A: [SECRET]}}}",
        "mcp_servers: {s: {command: x, env: {A:SECRET}}}",
        "mcp_servers: {s: {command: x, env: A=SECRET}}",
        "mcp_servers: {s: {command: x, token:SECRET}}",
        "mcp_servers: {s: {command: x, timeout: SECRET}}",
        "mcp_servers: {s: {command: x, trust: SECRET}}",
        'mcp_servers: {s: {command: "x \'SECRET"}}',
        "mcp_servers: {s: {url: 'http://127.0.0.1:SECRET/'}}",
        "mcp_servers: {s: {url: 'http://127.0.0.1', headers: {A: SECRETé}}}",
        "mcp_servers: {s: {url: 'http://127.0.0.1', bearer_token_env_var: sk-SECRET}}",
        "mcp_servers: {s: {url: 'http://127.0.0.1', auth: SECRET}}",
        "mcp_servers: {token=SECRET}",
        "code_execution: {env: {A:SECRET}}",
        "code_execution: {env: {A: 'SECRET}}",
    ],
)
def test_no_message_quotes_a_value(tmp_path, text):
    try:
        config = load(tmp_path / "c.yaml", text)
        messages = [
            *config.warnings,
            *filter(None, (s.problem for s in config.mcp_servers.values())),
        ]
        assert "SECRET" not in repr(config)
    except ConfigError as caught:
        messages = [str(caught)]
    assert messages
    assert "SECRET" not in " ".join(messages)


ODD_TEXT = ["", " ", "~x\0", "\ud800", "a 'b", "[1", "[]", "${X}", "{file:\0}", "no", "nan", "*"]
INNER_KEYS = ["include", "enabled", "path", "args", "scope", "approval_mode", "deny", "name", 1]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(ODD_TEXT),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(INNER_KEYS), inner),
    max_leaves=4,
)


def some_of(keys):
    return st.dictionaries(st.sampled_from(sorted(keys)), VALUES, max_size=2)


@settings(derandomize=True, deadline=None, database=None, max_examples=600)
@given(
    st.sampled_from(["mcp_servers", "mcpServers", "mcp"]),
    st.sampled_from([{"command": "x"}, {"url": "http://127.0.0.1"}]),
    some_of(connection_keys._NAMES.keys() - set(connection_keys._HARMLESS)),
    st.just({}) | some_of(CodeExecution.model_fields),
    st.just({}) | some_of(["mcp_config", "tools", "permission", "permissions", "servers"]),
)
def test_no_value_of_any_key_crashes_the_loader(section, base, keys, settings, rest):
    with suppress(ConfigError):
        config = read(**rest, **{section: {"s": base | keys}}, code_execution=settings)
        server = config.mcp_servers["s"]
        assert server.problem or server.command or server.url


def test_a_setting_at_the_top_level_is_reported_unless_it_may_be_another_programs():
    config = ConfigSource({"state_dir": "/srv/state", "timeout": 5, "model": "x"}).current()
    assert [mentions(each, "state_dir", "code_execution") for each in config.warnings] == [True]
