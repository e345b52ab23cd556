"""Files as people save and type them."""

import codecs
import re

import pytest

from tests.config.configs import error, load
from tests.support import mentions

CLEAN = {
    "yaml": """\
mcp_servers:
  s:
    command: run
    args: [--port, "8080", café]
    tools: {exclude: [drop]}
code_execution:
  max_tool_calls: 7
""",
    "json": """{
  "mcp_servers": {
    "s": {"command": "run", "args": ["--port", "8080", "café"], "tools": {"exclude": ["drop"]}}
  },
  "code_execution": {"max_tool_calls": 7}
}
""",
    "toml": """\
[mcp_servers.s]
command = "run"
args = ["--port", "8080", "café"]
tools = {exclude = ["drop"]}
[code_execution]
max_tool_calls = 7
""",
}
SAVED = {
    "utf-8": str.encode,
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "quoted number": lambda text: text.replace("7", '" 7"').encode(),
    "bare number": lambda text: text.replace('"8080"', "8080").encode(),
    "capitals": lambda text: (
        text.replace("exclude", "Exclude").replace("code_e", "CODE_E").encode()
    ),
    "camel case": lambda text: text.replace("max_tool_calls", "maxToolCalls").encode(),
}


def assert_is_the_sample(config):
    server = config.mcp_servers["s"]
    assert (server.command, server.args) == ("run", ("--port", "8080", "café"))
    assert (server.tools.exclude, server.problem) == (("drop",), None)
    assert (config.code_execution.max_tool_calls, config.warnings) == (7, ())


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("kind", CLEAN)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, kind, way):
    assert_is_the_sample(load(tmp_path / f"c.{kind}", SAVED[way](CLEAN[kind])))


@pytest.mark.parametrize("kind", CLEAN)
def test_a_file_with_no_telling_name_is_known_by_its_content(tmp_path, kind):
    assert_is_the_sample(load(tmp_path / "config.txt", CLEAN[kind]))


def test_json_may_have_comments_and_trailing_commas(tmp_path):
    text = "// mine\n" + CLEAN["json"].replace("7}", '7, /* few */ "//": "why",},')
    assert_is_the_sample(load(tmp_path / "c.json", text))


@pytest.mark.parametrize("kind", CLEAN)
def test_a_legacy_encoding_is_named_and_not_guessed(tmp_path, kind):
    message = error(tmp_path / f"c.{kind}", CLEAN[kind].encode("cp1252"))
    line = CLEAN[kind].partition("é")[0].count("\n") + 1
    assert mentions(message, "UTF-8", f"line {line}")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("c.yaml", "a: 1\nb: c: d\n", "line 2, column 5"),
        ("c.yaml", "a:\n\tb: 1\n", "tab.*line 2, column 1"),
        ("c.yaml", "a:\n\u00a0\u00a0b: 1\n", "no-break.*line 2, column 1"),
        ("c.yaml", "a: 1\nb: \x01\n", "control.*line 2, column 4"),
        ("c.json", '{"a": 1\n "b": 2}', "line 2, column 2"),
        ("c.json", '{"a": 1', "line 1, column 8"),
        ("c.toml", "a = 1\nb = = 2\n", "line 2, column 5"),
        ("c.toml", "a = 1\nb =\u00a02\n", "Line 2.*no-break"),
        ("c.json", "{\u201ca\u201d: 1}", "Line 1.*curly"),
        ("c.yaml", "```yaml\na: 1\n```\n", "Line 1.*Markdown"),
        ("c.yaml", "a: !!int {}", "line 1, column 4"),
        ("c.yaml", "a: !!map [b]", "line 1, column 4"),
        ("c.json", '{"code_execution": {"timeout": NaN}}', "code_execution.timeout"),
        ("c.yaml", "- a\n", "mcp_servers"),
        ("c.json", "[" * 5000, "nested"),
    ],
    ids=lambda value: value[:30],
)
def test_a_syntax_error_gives_the_file_and_the_place(tmp_path, name, text, expected):
    message = error(tmp_path / name, text)
    assert str(tmp_path / name) in message
    assert re.search(expected, message.replace(str(tmp_path), ""), re.IGNORECASE), message


def test_a_value_that_holds_itself_is_an_error(tmp_path):
    assert "c.yaml" in error(tmp_path / "c.yaml", "mcp_servers: &a {s: {args: [*a]}}")


@pytest.mark.parametrize(
    "word", ["1.10", "007", "0x1F", "80:22", "no", "True", "2024-01-02", "1e3"]
)
def test_yaml_does_not_rewrite_what_is_meant_as_text(tmp_path, word):
    text = f"mcp_servers:\n  s:\n    command: x\n    args:\n    - {word}\n    env:\n      A: {word}"
    server = load(tmp_path / "c.yaml", text).mcp_servers["s"]
    assert (server.args, server.env) == ((word,), {"A": word})


def test_json_and_toml_keep_the_digits_of_a_version(tmp_path):
    as_json = load(tmp_path / "c.json", '{"mcp_servers": {"s": {"command": "x", "args": [1.10]}}}')
    as_toml = load(tmp_path / "c.toml", '[mcp_servers.s]\ncommand = "x"\nargs = [1.10]')
    assert as_json.mcp_servers["s"].args == as_toml.mcp_servers["s"].args == ("1.10",)


def test_yaml_words_for_booleans_still_work(tmp_path):
    text = "code_execution: {read_only: Yes, expose_mcp_tools: on, check: off, timeout: 1.50}"
    settings = load(tmp_path / "c.yaml", text).code_execution
    assert (settings.read_only, settings.expose_mcp_tools) == (True, ("*",))
    assert (settings.check, settings.timeout) == ("off", 1.5)


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("c.yaml", "code_execution: {read_only: true}\ncode_execution: {}", "code_execution"),
        ("c.yaml", "code_execution: {grants: {deny: [a], deny: [b]}}", "grants.deny"),
        ("c.yaml", "mcp_servers: {s: {command: x, enabled: no}, s: {command: x}}", "mcp_servers.s"),
        ("c.json", '{"mcpServers": {"s": {"disabled": true, "disabled": false}}}', "s.disabled"),
        ("c.json", '{"code_execution": {"read_only": true, "read_only": false,}}', "read_only"),
        ("c.yaml", "code_execution: {read_only: true, readOnly: false}", "'read_only'"),
        ("c.yaml", "code_execution: {read_only: true}\ncodeExecution: {}", "'code_execution'"),
    ],
)
def test_a_key_that_is_given_twice_is_an_error(tmp_path, name, text, key):
    assert mentions(error(tmp_path / name, text), key, "twice")


def test_repeats_that_lose_nothing_of_ours_are_let_be(tmp_path):
    config = load(
        tmp_path / "c.yaml",
        """
        model: a
        model: b
        base: &base {command: x, trust: untrusted, timeout: 1}
        mcp_servers:
          s: {<<: *base, timeout: 2, cwd: /a, cwd: /a}
        """,
    )
    assert (config.mcp_servers["s"].trusted, config.mcp_servers["s"].timeout) == (False, 2)
