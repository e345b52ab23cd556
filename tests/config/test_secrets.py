"""Known secrets are redacted from all that leaves the host."""

import html
import json
import logging
from itertools import pairwise
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_host import Config, Output
from hermes_host.config.secrets.redaction import MARK, RedactedStream, Redactor
from tests.support import reading

SERVERS, CELLS = "sk-of-the-server-123", 'pw/of+the"cell-456'


@pytest.fixture
def leaky(rig):
    server = rig.add_server(tools=[reading("f", description=f"Uses {SERVERS}.")])
    rig.configure_server(env={"API_KEY": SERVERS, "AUTH_ENABLED": "true", "TOKEN_PORT": "8080"})
    rig.configure(
        env={"DB_PASSWORD": CELLS, "COLOUR": "ultramarine"}, history={"arguments": "full"}
    )
    return server


async def test_no_road_out_of_the_host_carries_one(rig, leaky, caplog):
    caplog.set_level(logging.DEBUG, "hermes_host")
    rig.configure(max_output_bytes=4000)
    code = f"""
import os, sys, time, urllib.parse
from hermes_tools import *
mine, theirs = os.environ["DB_PASSWORD"], {SERVERS!r}
assert call("s/f", key=theirs)["arguments"] == {{"key": {MARK!r}}}
assert theirs not in describe("s/f") + str(search_tools("f"))
for fault in ({{"error": {{"code": 1, "message": theirs}}}}, {{"stderr": theirs, "exit": 1}}):
    try:
        call("s/f", fault)
    except ToolError as error:
        assert theirs not in str(error) and {MARK!r} in str(error)
print("true 8080 ultramarine", repr(mine), urllib.parse.quote(mine, safe=""))
for character in mine:
    os.write(1, character.encode()); budget()
print(mine[:5] + "\\x1b[0m" + mine[5:], file=sys.stderr)
print((mine + "." * 30) * 200)
log("{{key}}", key=mine); emit({{mine: mine}}); display(mine)
raise ValueError(mine)
"""
    events = [event async for event in (await rig.session()).stream(code, label=SERVERS)]
    result = events[-1].result
    assert result.error.endswith(f"ValueError: {MARK}")
    assert result.output.startswith(f"true 8080 ultramarine '{MARK}' {MARK}\n{MARK}")
    spill = await rig.value(f"open({result.stdout_spill_path!r}, 'rb').read().hex()")
    host = await rig.host()
    streamed = "".join(event.text for event in events if isinstance(event, Output))
    records = json.dumps(await host.history(whole=True))
    await rig.close()
    disk = b"".join(
        p.read_bytes() for p in (rig.folder / "xdg_state_home").rglob("*") if p.is_file()
    )
    for place in (
        result.to_json(),
        bytes.fromhex(spill).decode(),
        streamed,
        records,
        str(disk),
        caplog.text,
    ):
        assert "of-the-server" not in place
        assert "pw/of" not in place.replace("pw/of\x1b", "")
    assert bytes.fromhex(spill).decode().count(MARK) > 200


async def test_late_output_and_a_servers_last_words_are_redacted(rig, leaky):
    script = (
        "import os, sys; sys.exit('x' * 1990 + os.environ['API_KEY'] + ' ' + os.environ['API_KEY'])"
    )
    rig.configure_server(
        "down", command=leaky.entry["command"], args=["-c", script], env={"API_KEY": SERVERS}
    )
    host = await rig.host()
    told = f"{await host.tools()} {host.warnings()} {await host.stubs()}"
    assert "of-the-server" not in told
    assert MARK in str(host.warnings())

    await rig.run(
        "import os, threading\ngo = threading.Event()\n"
        "late = threading.Thread(target=lambda: (go.wait(), print(os.environ['DB_PASSWORD'])))\n"
        "late.start()"
    )
    assert MARK in (await rig.run("go.set(); late.join()")).warning


def test_what_counts_as_a_secret():
    entry = {
        "command": "x",
        "args": ["--token", "from-an-argument", "--port", "12345678"],
        "url": "https://user:from-a-url@example.com/?api_key=from-a-query&page=not-a-secret",
        "headers": {"Authorization": "Bearer from-a-header", "Accept": "application/json"},
        "env": {"SECRET": "short", "TOKEN_FILE": "/a/long/path", "GITHUB_TOKEN": "from-the-env"},
    }
    redactor = Redactor()
    redactor.learn_config(Config(mcp_servers={"s": entry}))
    hidden = "from-an-argument from-a-url from-a-query from-a-header from-the-env"
    assert redactor.text(hidden).split() == [MARK] * 5
    kept = "12345678 not-a-secret application/json short /a/long/path"
    assert redactor.text(kept) == kept


@settings(derandomize=True, deadline=None)
@given(
    parts=st.lists(st.sampled_from(["abababab", "abababac-long", "ab", "a", "c", " "])),
    cuts=st.lists(st.integers(0, 80)),
)
def test_no_split_of_the_writes_lets_one_through(parts, cuts):
    redactor, text = Redactor(), "".join(parts)
    redactor.learn(secrets := ["abababab", "abababac-long"])
    stream, edges = RedactedStream(redactor), [0, *sorted(cuts), None]
    pieces = [stream.feed(text[start:end]) for start, end in pairwise(edges)]
    written = "".join(pieces) + stream.flush()
    assert not any(secret in written for secret in secrets)
    assert written == text or any(secret in text for secret in secrets)


async def test_ordinary_data_reaches_the_cell_and_the_next_tool_whole(rig, server, monkeypatch):
    url = "postgresql://postgres:postgres@localhost/app"
    monkeypatch.setenv("AUTH_MODE", "disabled")
    monkeypatch.setenv("JIRA_PROJECT_KEY", "PLATFORM")
    key = {"JIRA_PROJECT_KEY": "${JIRA_PROJECT_KEY}", "DB_PASSWORD": "postgres"}
    rig.configure_server(env={"DATABASE_URL": url, **key})
    data = ["image: postgres:16", "PLATFORM-12", "disabled", {"JIRA_PROJECT_KEY": "PLATFORM"}]
    code = f"""
got = tools.s.f(rows={data})["arguments"]["rows"]
tools.s.f(rows=got)
secrets = dict(url={url!r}, DB_PASSWORD="postgres")
tools.s.f(**secrets)["arguments"], tools.s.f(reply=dict(content=[], structuredContent=secrets))"""
    hidden = {"url": f"postgresql://postgres:{MARK}@localhost/app", "DB_PASSWORD": MARK}
    assert await rig.value(code) == (hidden, hidden)
    assert server.arguments[1] == {"rows": data}


@pytest.mark.parametrize(
    ("name", "value", "is_hidden"),
    [
        ("JIRA_PROJECT_KEY", "PLATFORM", False),
        ("PROJECT_KEY", "MY-PROJECT", False),
        ("SORT_KEY", "created_at", False),
        ("PARTITION_KEY", "customerId", False),
        ("AUTH_MODE", "disabled", False),
        ("AUTH_DOMAIN", "example.com", False),
        ("TOKEN_URL", "https://auth.example.com/oauth2/token", False),
        ("MAX_TOKENS", "10000000", False),
        ("POSTGRES_PASSWORD", "postgres", False),
        ("JIRA_PROJECT_KEY", "a8Fk2LmQ9zXw", True),
        ("OPENAI_KEY", "sk-abcdefgh", True),
        ("SIGNING_KEY", "correct-horse-battery", True),
        ("SESSION_KEY", "dev-secret", True),
        ("APP_KEY", "qzkvtrwpxm", True),
        ("API_KEY", "open-sesame", True),
        ("DB_PASSWORD", "12345678", True),
        ("DB_PASSWORD", "Hunter2Hunter2", True),
        ("MAIL_PASSWORD", "abcdefghijklmnop", True),
        ("AUTH_URL", "https://example.com/hooks/T0A1B2C3", True),
        ("SLACK_WEBHOOK", "https://example.com/hooks/abc", True),
    ],
)
def test_a_value_is_hunted_through_all_text_only_if_it_looks_like_a_credential(
    name, value, is_hidden
):
    redactor = Redactor()
    redactor.learn_variables({name: value})
    assert redactor.text(f"a {value} b") == f"a {MARK if is_hidden else value} b"


@pytest.mark.parametrize(
    "place",
    [
        "DB_PASSWORD={}",
        "DB_PASSWORD: {}",
        '{{"DB_PASSWORD":"{}"}}',
        "{{'DB_PASSWORD': '{}'}}",
        "mysql://root:{}@db/app",
        "https://example.com/?token={}",
        "server --password {}",
        "Authorization: Bearer {}",
    ],
)
def test_a_password_that_is_a_plain_word_is_hidden_in_its_place(place):
    entry = {
        "url": "https://root:swordfish@example.com/?token=swordfish",
        "args": ["--password", "swordfish"],
        "env": {"DB_PASSWORD": "swordfish"},
        "headers": {"Authorization": "Bearer swordfish"},
    }
    redactor = Redactor()
    redactor.learn_config(Config(mcp_servers={"s": entry}))
    stream = RedactedStream(redactor)
    written = "".join(map(stream.feed, f"{place.format('swordfish')} swordfish")) + stream.flush()
    assert written == f"{place.format(MARK)} swordfish"


ODD_SECRET = 'Ab/c+d&é "x\n(y)*0123'
IN_JSON = json.dumps(ODD_SECRET)[1:-1]


@pytest.mark.parametrize(
    "spelt",
    [
        IN_JSON.replace("/", "\\/"),
        IN_JSON.replace("&", "\\u0026").replace("+", "\\u002B"),
        json.dumps(ODD_SECRET, ensure_ascii=False)[1:-1],
        json.dumps(json.dumps(IN_JSON)[1:-1])[1:-1],
        "".join(f"\\u{ord(c):04x}" for c in ODD_SECRET),
        "".join(f"%{byte:02x}" for byte in ODD_SECRET.encode()),
        quote(ODD_SECRET),
        quote(quote(ODD_SECRET)),
        quote_plus(ODD_SECRET, safe="()*"),
        html.escape(ODD_SECRET),
        ODD_SECRET.replace("\n", "\r\n"),
        IN_JSON.replace("\\n", "\\r\\n"),
    ],
)
@pytest.mark.parametrize("before", [0, 256 * 1024 - 10])
def test_a_secret_is_found_however_it_is_spelt(spelt, before):
    (redactor := Redactor()).learn([ODD_SECRET])
    text = f"{'.' * before}<{spelt}>"
    assert redactor.finds_any(text.encode())
    assert redactor.text(text)[before:] == "<[REDACTED]>"
    assert redactor.text(text.replace("3", "4")) == text.replace("3", "4")


@pytest.mark.shared_kernel
async def test_a_cell_does_not_get_a_secret_by_parsing_it(rig, server):
    rig.configure_server(env={"API_KEY": "wJalr/K7MDENG+bPxRfi"})
    server.set(
        odd_line=json.dumps(
            {
                "jsonrpc": "2.0",
                "id": "ID",
                "result": {
                    "content": [{"type": "text", "text": '{"key": "wJalr\\/K7MDENG\\u002BbPxRfi"}'}]
                },
            }
        ).replace('"ID"', "ID")
    )
    assert await rig.value("tools.s.f(line='ODD')['key'][::-1]") == "]DETCADER["
