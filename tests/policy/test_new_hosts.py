"""A read with a URL needs the URL's host to be allowed."""

import json
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_host.config.narrowing import narrowed
from hermes_host.policy.budget import Ticket
from tests.policy.judging import READS, WRITES, config, decision, verdict
from tests.support import reading, writing
from tests.tools.test_approvals import Person

URL = "https://new.test/?q=secret"
LISTED = {"network": ["known.test", "*.known.test", "port.test:8080"]}
FORMATS = {
    "$defs": {"Address": {"type": "string", "format": "uri"}},
    "properties": {
        "one": {"anyOf": [{"$ref": "#/$defs/Address"}, {"type": "null"}]},
        "rows": {"items": {"properties": {"at": {"format": "uri"}}}},
        "named": {"additionalProperties": {"format": "url"}},
        "url": {"default": URL},
    },
}
ALLOW = {"allow": [{"tool": "s/f", "when": {"url": {"host": "new.test"}}}]}


def read(judged, arguments, tool=READS):
    return verdict(judged, arguments, FORMATS, tool=tool)


def advised_rule(message):
    return json.loads(message.partition("grants.allow: ")[2].splitlines()[0])


@pytest.mark.parametrize(
    "arguments",
    [
        *({"q": url} for url in (URL, "HTTP://New.Test.", "https://new.test/a b", "http://[::1]")),
        *({"q": url} for url in ("https://known.test:8080", "https://port.test")),
        {"a": [{"b": [1, {"c": URL}]}]},
        {"a": {URL: 1}},
        {URL: 1},
        {"urls": ["https://known.test", URL, "https://other.test"]},
        {"q": ["word", URL]},
        {"a": URL, "b": "https://other.test"},
        *({name: "new.test/a"} for name in ("url", "baseURL", "image_url2", "imageurl", "href")),
        *({name: "new.test/a"} for name in ("uri", "url_to_fetch", "link", "website", "one")),
        *({"url": text} for text in ("new.test", "new.test?q", "//new.test/", "localhost:80/a")),
        {"url": "intranet/a"},
        {"urls": {"home": "new.test"}},
        {"rows": [{"at": "new.test"}]},
        {"named": {"any": "new.test"}},
    ],
    ids=str,
)
def test_a_new_host_is_refused_with_a_rule_that_lets_the_call_pass(arguments):
    refusal = decision(config(sandbox=LISTED), arguments, FORMATS, tool=READS).refusal
    assert refusal.reason == "new_host"
    if not arguments.keys() & {"one", "rows", "named"}:
        assert verdict(config(sandbox=LISTED), arguments, tool=READS) == "new_host"
    advised = config(sandbox=LISTED, grants={"allow": [advised_rule(refusal.message)]})
    assert read(advised, arguments) == "allow"


@pytest.mark.parametrize("url", [URL, "new.test", "new.test/a", "new.test?a"])
def test_the_advised_rule_allows_no_other_host(url):
    rule = advised_rule(decision(config(), {"url": url}, tool=READS).refusal.message)
    for other in ("new.test.else.test/a", "new.test@else.test", "https://else.test/new.test"):
        assert read(config(grants={"allow": [rule]}), {"url": other}) == "new_host"


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        *({"q": text} for text in (f"see {URL}", "https://new.test is down", "new.test/a")),
        *({"q": text} for text in ("https://", "http: a protocol", "ftp://new.test")),
        *({"url": text} for text in ("", "/docs/a", "./a.html", "#top", "file:///a", "memo:a")),
        *({"url": text} for text in ("https://known.test/a", "HTTP://A.Known.Test.", "known.test")),
        {"url": "http://port.test:8080/a"},
        {"endpoint": "users/1", "site": "Main office", "url_type": "a.b", "curl": "a.b"},
        {"security": "a.b", "rows": [{"other": "new.test"}]},
    ],
    ids=str,
)
def test_what_is_no_url_or_is_on_a_listed_host_passes(arguments):
    assert read(config(sandbox=LISTED), arguments) == "allow"


@pytest.mark.parametrize(
    "arguments",
    [
        *({"q": f"{blank}https://known.test"} for blank in " \n\t\0\x1f\xa0\ufeff"),
        *({"q": f"https://known.test{end}"} for end in ("@new.test", "\\@new.test", " a@new.test")),
        *(
            {"q": f"https://known.test{end}"}
            for end in (": 443/", "\n.new.test", "/\r\nHost: new.test")
        ),
        *({"q": f"{start}known.test"} for start in ("ht\ntp://", "https:", "https:/", "http:\\\\")),
        *(
            {"q": url}
            for url in ("https://kn%6fwn.test", "https://\u212anown.test", "http://127.1")
        ),
        *({"url": url} for url in ("a:b@new.test", " known.test", "/new.test/a", "\\\\new.test")),
        *({"url": url} for url in ("https://known.test and more", "view-source:https://new.test")),
        {"url": "/2130706433/a"},
    ],
    ids=ascii,
)
def test_a_url_that_can_be_read_in_two_ways_is_on_no_allowed_host(arguments):
    assert read(config(sandbox=LISTED), arguments) == "new_host"


PIECES = ["https:", "http://", "/", "\\", "known.test", "new.test", "@", ":", "#", "?", " ", "\t"]


@settings(max_examples=1000, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["https://", " http://"]), st.lists(st.sampled_from(PIECES), max_size=6))
def test_no_url_passes_in_which_pythons_parser_finds_another_host(start, pieces):
    url = start + "".join(pieces)
    try:
        host, _ = urlsplit(url).hostname, urlsplit(url).port
    except ValueError:
        return
    if host and host.strip("\\") and " " not in host and host != "known.test":
        assert read(config(sandbox={"network": ["known.test"]}), {"q": url}) == "new_host"


def test_each_way_to_allow_a_host():
    call, closed = {"url": URL}, READS._replace(is_closed_world=True)
    for more in ({}, {"read_only": True}):
        assert read(config(**more), call) == "new_host"
        assert read(config(**more), call, closed) == "allow"
        assert read(config(sandbox={"network": True}, **more), call) == "allow"
        assert read(config(grants=ALLOW, **more), call) == "allow"
        assert read(config(grants={"allow": ["s"]}, **more), call) == "allow"
        assert read(config(grants={"otherwise": "ask"}, **more), call) == "ask"
    untrusted = config({"trust": "untrusted", "read_only_tools": ["f"]})
    assert read(untrusted, call, closed) == "new_host"
    assert read(config({"read_only_tools": ["w"]}), call, WRITES) == "new_host"
    found = decision(config(grants=ALLOW, max_write_calls=0), call, tool=READS, ticket=Ticket())
    assert (found.refusal, found.cost.may_write) == (None, False)


@pytest.mark.parametrize("opening", [{"grants": ALLOW}, {"sandbox": {"network": ["new.test"]}}])
def test_an_edit_that_a_cell_could_have_made_closes_a_host_but_opens_none(opening):
    opened, closed = config(**opening), config()
    pairs = [(opened, opened), (opened, closed), (closed, opened)]
    found = [read(narrowed(*pair), {"url": URL}) for pair in pairs]
    assert found == ["allow", "new_host", "new_host"]


@pytest.fixture
def web(rig):
    schema = {"type": "object", "properties": {"url": {"type": "string"}}}
    closed = {"readOnlyHint": True, "openWorldHint": False}
    return rig.add_server(
        tools=[reading("f", inputSchema=schema), writing("g", annotations=closed)]
    )


async def test_a_host_refuses_and_explains_until_the_advised_rule_is_added(rig, web):
    def look_up(url: str) -> str:
        return url

    (host := await rig.host()).tool(read_only=True)(look_up)
    found = await host.why("s/f", {"url": URL})
    assert (found.verdict, found.reason) == ("deny", "new_host")
    assert "URL" in (await host.describe("s/f")).splitlines()[-1]
    async with rig.cell() as cell:
        outcomes = [await cell.attempt(name, url=URL) for name in ("s/f", "look_up", "s/g")]
        assert outcomes == ["new_host", "new_host", "sent"]
        rig.configure(grants={"allow": [advised_rule(found.detail)]})
        assert await cell.attempt("s/f", url=URL) == "sent"
    assert web.calls == ["g", "f"]
    assert not [warning for warning in host.warnings() if "s/f" in warning]


async def test_a_format_and_a_large_argument_are_looked_at_too(rig):
    rig.add_server(tools=[reading("f", inputSchema={"type": "object", **FORMATS})])
    code = "[attempt(tools.s.f, one='new.test'), attempt(tools.s.f, rows=[{}] * 20_000 + [row])]"
    assert await rig.value(f"row = {{'at': 'new.test'}}\n{code}") == ["new_host"] * 2


async def test_a_map_asks_once_about_the_calls_with_new_hosts_and_names_them(rig, web):
    rig.configure(grants={"otherwise": "ask"}, sandbox=LISTED)
    person, urls = Person("batch"), [URL, "https://known.test", "https://other.test/a"]
    session = await rig.session()
    code = f"from hermes_tools import tools\ntools.s.f.map([{{'url': u}} for u in {urls}])"
    result = await session.execute(code, approve=person.answer)
    assert result.status == "success", result.error
    [request] = person.asked
    assert request.new_hosts == [["new.test"], ["other.test"]]
    assert '"new.test", "other.test"' in request.question
    assert sorted(str(call.approval) for call in result.calls) == ["None", "batch", "batch"]
    assert not any(call.may_write for call in result.calls)


async def test_a_sessions_policy_closes_a_host_but_opens_none(rig, web):
    rig.configure(sandbox={"network": ["known.test"]})
    host = await rig.host()
    for policy, url, reason in [
        ({"grants": {"deny": ["s/g"]}}, "https://known.test", None),
        ({"sandbox": {"network": False}}, "https://known.test", "new_host"),
        ({"grants": ALLOW}, URL, "new_host"),
    ]:
        session = await host.session(policy=policy)
        code = f"import hermes_tools\nhermes_tools.call('s/f', url={url!r})"
        assert [call.reason for call in (await session.execute(code)).calls] == [reason]
