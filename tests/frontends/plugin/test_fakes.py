"""Fake tools, used as a user's own tests would use them."""

import datetime
import sys
from unittest.mock import Mock

import pytest

from hermes_host import ConfigError, HostError
from hermes_kernel.errors import ToolUnavailable
from tests.frontends.plugin.support import last_value
from tests.servers.handle import SERVERS
from tests.support import PRELUDE, mentions


def test_a_fake_is_a_value_a_function_or_an_error(hermes_host, hermes_session):
    def due(day: datetime.date, late: bool = False):
        """When it is due."""
        return day + datetime.timedelta(days=1)

    async def double(n):
        return 2 * n

    values = [None, "[1]", {"result": 1}, [], 0, False]
    for number, value in enumerate(values):
        hermes_host.fake(f"s/v{number}", value)
    code = "[call(f's/v{n}', {'any': n}) for n in range(6)]"
    assert last_value(hermes_session.execute(PRELUDE + code)) == values

    hermes_host.fake("s/due", due)
    hermes_host.fake("s/double", double)
    hermes_host.fake("s/mock", mock := Mock(side_effect=["first", KeyError("second")]))
    hermes_host.fake("s/broken", RuntimeError("no such row"))
    hermes_host.fake("s/down", ToolUnavailable("reset", may_have_run=True))
    hermes_host.fake("web_search", lambda query: [query])
    result = hermes_session.execute("""s = tools.s
[
    s.due(day="2026-01-31"), attempt(s.due, dya=1), s.double(n=2), attempt(s.mock, a=1),
    attempt(s.mock), attempt(s.broken), attempt(s.down), hermes_tools.web_search(query="q"),
]""")
    assert last_value(result) == [
        *("2026-02-01", "InvalidArguments", 4, "first"),
        *("ToolFailed", "ToolFailed", "ToolUnavailable", ["q"]),
    ]
    assert [(call.tool, call.arguments, call.outcome) for call in result.calls[:2]] == [
        ("due", {"day": "2026-01-31"}, "ok"),
        ("due", None, "invalid"),
    ]
    assert mentions(result.calls[5].error, "mcp__s__broken", "no such row")
    caught = "try: s.down()\nexcept ToolError as error: may_have_run = error.may_have_run"
    assert last_value(hermes_session.execute(f"{caught}\nmay_have_run")) is True
    mock.assert_any_call(a=1)
    assert "When it is due." in hermes_host.describe("s/due")

    hermes_host.unfake("web_search")
    assert hermes_session.execute("attempt(call, 'web_search')").calls[0].reason == "unknown_tool"


@pytest.mark.hermes(max_tool_calls=2, catalog_max_age=3600)
async def test_a_fake_meets_every_check_of_the_gate_as_it_changes(hermes_host, hermes_session):
    async def outcome(code="attempt(call, 's/f')"):
        return last_value(await hermes_session.execute(PRELUDE + code))

    hermes_host.fake("s/f", answer := Mock(return_value=1))
    assert await outcome("[attempt(call, 's/f') for _ in range(3)]") == [1, 1, "budget"]
    hermes_host.fake("s/f", read_only=False)
    assert await outcome() == "not_read_only"
    hermes_host.fake("s/f", read_only=True, trust="untrusted")
    assert await outcome() == "untrusted"
    hermes_host.configure(grants={"allow": ["s/f"]})
    assert await outcome() == 1
    hermes_host.configure(grants={"ask": ["s/f"]})
    assert await outcome() == "not_approved"
    hermes_host.configure(grants=None, mcp_servers={"s": {"trust": "full"}})
    hermes_host.fake("s/f", schema={"type": "object", "required": ["id"]})
    assert await outcome() == "InvalidArguments"
    hermes_host.unfake("s/f")
    assert await outcome() == "unknown_tool"
    assert answer.call_count == 3

    hermes_host.fake("s/f", lambda: hermes_host.fake("s/f", read_only=False))
    assert await outcome("attempt(call, 's/f'), attempt(call, 's/f')") == (None, "not_read_only")


@pytest.mark.hermes(
    mcp_servers={"s": {"command": sys.executable, "args": [str(SERVERS / "sdk.py"), "stdio"]}},
    grants={"ask": ["s/routed"]},
    approve=lambda request: request.arguments["region"] == "eu",
)
def test_a_fake_of_a_real_tool_keeps_its_schema_and_leaves_the_others(hermes_host, hermes_session):
    hermes_host.fake("s/add", {"result": 7})
    hermes_host.fake("s/verdict", description="Changed.")
    code = """s = tools.s
[
    s.add(a=1, b=1), attempt(s.add, a="x", b=1), s.verdict(),
    s.routed(region="eu"), attempt(s.routed, region="us"),
]"""
    expected = [{"result": 7}, "InvalidArguments", {"result": 1}, "eu", "not_approved"]
    assert last_value(hermes_session.execute(PRELUDE + code)) == expected
    hermes_host.unfake("s/add")
    assert hermes_session.execute("s.add(a=1, b=1)").result == "2"


def test_a_mistake_in_a_fake_or_a_setting_is_named_at_once(hermes_host):
    for arguments, options, complaint in [
        (("mcp__s__f", 1), {}, "server/tool"),
        (("s/", 1), {}, "server/tool"),
        (("call", 1), {}, "'call'"),
        (("s/f", object()), {}, "JSON"),
        (("s/f", 1), {"read_only": "no"}, "read_only"),
        (("s/f", 1), {"trust": "ful"}, "trust.*untrusted"),
        (("s/f", 1), {"schema": "object"}, "schema"),
    ]:
        with pytest.raises(HostError, match=complaint):
            hermes_host.fake(*arguments, **options)
    with pytest.raises(HostError, match="s/f"):
        hermes_host.unfake("s/f")
    with pytest.raises(ConfigError, match="max_tool_calls"):
        hermes_host.configure(max_tool_call=1)
    with pytest.raises(ConfigError, match="max_tool_calls"):
        hermes_host.configure(max_tool_calls=-1)
    hermes_host.configure(timeout=5)
    assert hermes_host.tools() == []
