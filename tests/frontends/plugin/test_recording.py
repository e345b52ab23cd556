"""Calls that are recorded from a real server, and played back without it."""

import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_host import HostError
from hermes_host.config.formats.yaml_dialect import new_yaml
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.frontends.pytest_plugin import recording_file
from tests.servers.handle import RawServer
from tests.support import PRELUDE, reading, writing

pytest_plugins = ["pytester"]

SECRET = "sk-live-0123456789"
TESTS = """
import os, re, pytest

pytestmark = pytest.mark.hermes(
    mcp_servers={{"s": {entry} | {{"env": {{"API_KEY": "${{SHOP_KEY}}"}}}}}},
    replay=True, redact=re.compile(r"ghs_\\w+"),
)

def run(session, code):
    result = session.execute({prelude!r} + code)
    assert result.status == "success"
    return eval(result.result)

def test_it(hermes_host, hermes_session):
    hermes_host.fake("s/fake", "never recorded")
    key, here = os.environ.get("SHOP_KEY", "none"), str(hermes_host.workspace)
    echo = run(hermes_session, f"tools.s.f(key={{key!r}}, path={{here!r}})")
    assert echo["arguments"] == dict(key="[REDACTED]", path=here)
    assert run(hermes_session, '''[
        tools.s.fake(), tools.s.f(reply=dict(content=[dict(type="text", text="a\\\\nb")])),
        attempt(tools.s.f, error=dict(code=1, message="no ghs_minted")), attempt(tools.s.f, exit=3),
        attempt(tools.s.w), tools.s.f(set_state=dict(tools=[dict(name="f")]), announce=1)["tool"],
        attempt(tools.s.f),
    ]''') == [
        "never recorded", "a\\nb", "ToolFailed", "ToolUnavailable", "not_read_only", "f",
        "not_read_only",
    ]
"""
ON_THE_SAME_RECORDING = """
same = pytest.mark.hermes(replay="recordings/test_shop/test_it.yaml")
LOST = "attempt(tools.s.f, exit=3)"

@same
def test_the_gate_still_decides(hermes_host, hermes_session):
    hermes_host.configure(max_tool_calls=1)
    assert run(hermes_session, f"{LOST}, {LOST}") == ("ToolUnavailable", "budget")
    hermes_host.configure(mcp_servers={"s": {"trust": "untrusted"}})
    assert run(hermes_session, LOST) == "untrusted"

@same
@pytest.mark.hermes(mcp_servers={"new": {"command": "new-server"}})
def test_unrecorded_calls_that_the_cell_catches(hermes_session):
    run(hermes_session, f"attempt(tools.s.f, n=1), {LOST}, {LOST}, attempt(call, 'new/f')")

def test_never_recorded(hermes_session): ...
"""


@pytest.mark.slow
def test_a_recording_is_readable_redacted_and_replayed_through_the_gate(
    pytester, run, monkeypatch, tmp_path
):
    server = RawServer(tmp_path / "server", tools=[reading("f"), writing("w")])
    source = TESTS.format(entry=server.entry, prelude=PRELUDE)
    pytester.makepyfile(test_shop=source)
    monkeypatch.setenv("SHOP_KEY", SECRET)
    run("--hermes-record").assert_outcomes(passed=1)
    assert server.arguments[0]["key"] == SECRET

    path = pytester.path / "recordings" / "test_shop" / "test_it.yaml"
    text = path.read_text()
    for private in (SECRET, "ghs_minted", "never recorded", str(pytester.path)):
        assert private not in text
    assert re.search(r"text: \|-\n +a\n +b\n", text)
    recording = new_yaml().load(text)
    assert recording["format"] == 1
    first = recording["servers"]["s"]["calls"][0]
    assert first["arguments"] == {"key": "[REDACTED]", "path": "<hermes:workspace>"}

    shutil.rmtree(server.folder)
    run("--hermes-record").assert_outcomes(failed=1)
    assert path.read_text() == text

    monkeypatch.delenv("SHOP_KEY")
    pytester.makepyfile(test_shop=source + ON_THE_SAME_RECORDING)
    result = run()
    result.assert_outcomes(passed=2, failed=1, errors=1)
    result.stdout.fnmatch_lines(
        [
            "*test_never_recorded.yaml*--hermes-record*",
            '*s/f*{"n": 1}*test_it.yaml*--hermes-record*',
            '*s/f*{"exit": 3}* 1 *test_it.yaml*',
            "*'new/f'*test_it.yaml*",
        ]
    )


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "top level"),
        ("servers: {}", "format"),
        ("format: 3\nanything: else", "format 3"),
        ("format: 1\nservers: {s: {calls: [{tool: f}]}}", r"servers\.s\.calls\.0\.arguments"),
        ("format: 1\n<<<<<<< HEAD\nservers: {}", "line [23]"),
        ("format: !!python/name:os.getcwd ''", "python/name"),
    ],
)
def test_a_file_that_is_no_recording_is_named_with_the_cure(tmp_path, content, complaint):
    (path := tmp_path / "r.yaml").write_text(content)
    with pytest.raises(HostError, match=rf"(?s){path}.*{complaint}.*--hermes-record"):
        recording_file.read(path)


TEXTS = st.text(st.sampled_from("a1 \n\r\t:#-~'\"\\é\x00\x85\u2028\ufeff\ud800")) | st.sampled_from(
    ["2026-01-01", "no", "null", "1e3", "0o7", "<<", "="]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=8,
)


@settings(deadline=None, database=None)
@given(VALUES)
def test_any_json_value_is_read_as_it_was_written(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    track = recording_file.Track(
        calls=[recording_file.RecordedCall(tool="f", arguments={}, result={"v": value})]
    )
    recording_file.write(path, {"s": track}, recording_file.Scrubber(Redactor, [], dict))
    assert repr(recording_file.read(path).servers["s"]) == repr(track)


def test_only_a_whole_folder_name_is_replaced():
    scrubber = recording_file.Scrubber(
        Redactor, [], lambda: {"root": Path("/app"), "workspace": Path("/")}
    )
    texts = ["/app/x", "/apple", "https://host/app", "file:///app"]
    assert scrubber.scrub(texts) == ["<hermes:root>/x", *texts[1:3], "file://<hermes:root>"]
    assert scrubber.restore(scrubber.scrub(texts)) == texts


FRAME_TEST = """
import os, re, pandas, pytest

@pytest.mark.hermes(replay=True, redact=re.compile(r"ghs_\\w+"))
def test_it(hermes_host, hermes_session):
    here = str(hermes_host.workspace)

    @hermes_host.tool(read_only=True)
    def rows():
        return pandas.DataFrame({"a": [os.environ["TOKEN"], here]})

    hermes_session.execute("from hermes_tools import rows; got = rows()")
    assert hermes_session.get("got").a.tolist() == [os.environ.get("TOKEN", "[REDACTED]"), here]
"""


@pytest.mark.slow
def test_a_functions_frame_is_recorded_without_secrets_or_paths(pytester, run, monkeypatch):
    pytester.makepyfile(test_rows=FRAME_TEST)
    monkeypatch.setenv("TOKEN", "ghs_a")
    run("--hermes-record").assert_outcomes(passed=1)
    monkeypatch.delenv("TOKEN")
    run().assert_outcomes(passed=1)
    assert recording_file.read(pytester.path / "recordings/test_rows/test_it.yaml").format == 2
