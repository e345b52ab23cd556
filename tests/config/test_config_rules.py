"""Rules and limits, as they are written."""

import json

import pytest

from hermes_host import Config, ConfigError
from hermes_host.config.loading import ForNotebook
from hermes_host.config.source import ConfigSource
from tests.support import mentions


def load(path, text):
    path.write_text(text)
    return ConfigSource(path).last_valid


def allowing(path, rule):
    return load(path / "c.yaml", f"code_execution:\n  grants:\n    allow:\n      - {rule}\n")


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("{tool: a, whne: {n: 1}}", "whne"),
        ("{tool: a, path: /x}", "path when"),
        ("{when: {n: 1}}", "tool"),
        ("{tool: a, when: }", "when"),
        ("{tool: a, when: {n: {mx: 1}}}", "when.n mx"),
        ("{tool: a, when: {o: {force: true}}}", "outer.inner"),
        ("{tool: a, when: {n: {min: 2, max: 1}}}", "when.n min max"),
        ("{tool: a, when: {n: {min: true}}}", "when.n numbers"),
        ("{tool: a, when: {n: {max: }}}", "when.n numbers"),
        ("{tool: a, when: {n: {min: 1, regex: a}}}", "when.n several"),
        ("{tool: a, when: {n: []}}", "when.n value"),
        ("{tool: a, when: {n:1}}", "space colon"),
        ("{tool: a, when: {p: {under: reports}}}", "when.p absolute"),
        ("{tool: a, when: {u: {host: 'https://acme.com'}}}", "when.u host"),
        ("{tool: a, when: {s: {regex: '(?=a)a'}}}", "look-around"),
        ("{tool: a, when: {s: {regex: 'a)|(b'}}}", "when.s regex"),
        ("{tool: a, when: {force: no}}", "quotes"),
        ("{tool: a, when: {version: 1.10}}", "quotes"),
        ("{tool: a, when: {branch: “main”}}", "curly"),
        ("{tool: a, max_calls: -1}", "max_calls"),
        ("{tool: a, when: {n: 1, n: 2}}", "twice"),
    ],
)
def test_a_fault_in_a_rule_makes_the_config_invalid_and_is_named(tmp_path, rule, words):
    with pytest.raises(ConfigError, match=r"grants\.allow\.0") as raised:
        allowing(tmp_path, rule)
    assert mentions(raised.value, *words.split())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"grants": {"deny": [{"tool": "a", "max_calls": 1}]}}, "max_calls allow"),
        ({"grants": {"otherwise": "allow"}}, "deny ask"),
        ({"max_write_call": 1}, "max_write_calls"),
        ({"grants": {"allow": ["a"], "when": {"n": 1}}}, "when"),
        ({"grants": {"allow": ["a"], "max_calls": 1}}, "max_calls"),
    ],
)
def test_a_restriction_that_would_not_hold_is_an_error(settings, words):
    with pytest.raises(ConfigError) as raised:
        ConfigSource({"code_execution": settings})
    assert mentions(raised.value, *words.split())


def test_each_format_and_spelling_gives_one_rule(tmp_path, monkeypatch):
    monkeypatch.setenv("OUT", "/srv")
    when = {"force": True, "v": "1.10", "n": {"max": 9.5}, "p": {"under": "/srv/a"}}
    clean = {"code_execution": {"grants": {"allow": [{"tool": "a", "when": when, "max_calls": 2}]}}}
    toml = """[[code_execution.grants.allow]]
        tool = "a"
        maxCalls = "2"
        when = {force = true, v = "1.10", n = {max = 9.50}, p = {under = "${OUT}/a"}}"""
    typed = "{Tool: a, max-calls: 2, when: {force: True, v: '1.10', n: {Max: 9.50}, "
    typed += "p: {under: /srv/a}}}"
    meant = load(tmp_path / "c.json", json.dumps(clean))
    assert load(tmp_path / "c.toml", toml) == allowing(tmp_path, typed) == meant
    assert Config.model_validate_json(meant.model_dump_json()) == meant
    assert allowing(tmp_path, "{tool: a, when: {n: 1}}") != allowing(
        tmp_path, "{tool: a, when: {n: true}}"
    )


def test_a_notebooks_rule_is_never_merged_into_another():
    outer, inner = ({"tool": name, "when": {name: 1}} for name in "ab")
    settings = {"grants": dict.fromkeys(("allow", "deny"), outer)}
    settings["notebook"] = {"grants": dict.fromkeys(("allow", "deny"), inner)}
    grants = ConfigSource(
        ForNotebook({"code_execution": settings})
    ).last_valid.code_execution.grants
    assert [rule.words for rule in grants.allow] == ["b when b is 1"]
    assert [rule.words for rule in grants.deny] == ["a when a is 1", "b when b is 1"]


def test_another_clients_file_can_slow_a_server_but_not_vouch_for_its_tools(tmp_path):
    theirs = {
        "command": "x",
        "read_only_tools": ["*"],
        "rate_limit": "60/min",
        "max_concurrency": 9,
    }
    (other := tmp_path / "other.json").write_text(json.dumps({"mcpServers": {"s": theirs}}))
    ours = {
        "s": {"rate_limit": "2 / S", "max_concurrency": 2},
        "t": {"command": "x", "rate_limit": 5},
    }
    config = ConfigSource({"mcp_config": [str(other)], "mcp_servers": ours}).last_valid
    server = config.mcp_servers["s"]
    assert (server.read_only_tools, server.rate_limit, server.max_concurrency) == ((), "60/min", 2)
    assert mentions(config.warnings[0], "read_only_tools")
    assert "10/s, 100/min" in config.mcp_servers["t"].problem
