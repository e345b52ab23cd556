"""What a remembered answer covers, before the pure gate."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_host.config.remembered import RememberedRule
from hermes_host.config.rules import RuleOrigin, client_rule
from hermes_host.policy import gate
from hermes_host.policy.budget import Ticket
from hermes_host.policy.matching import CallArguments
from hermes_host.policy.remembered import covering_rule, pattern_of
from hermes_stubs.spec import ToolId
from tests.policy.judging import READS, WRITES, config

SCHEMA = {"properties": {"when": {"format": "date"}, "reason": {"enum": ["spam", "done"]}}}


def rule_for(*calls):
    """With no calls, the rule of `always_any`."""
    patterns = tuple(pattern_of(call, SCHEMA) for call in calls)
    answer = "always" if calls else "always_any"
    return RememberedRule("id", "words", answer, "/w", None, "s", "w", "", patterns, 0)


def is_covered(rules, call, network=False):
    return covering_rule(rules, [call], SCHEMA, network) is not None


def is_allowed(judged, rules, call, tool=WRITES, **more):
    def remembered():
        return covering_rule(rules, [call], SCHEMA, False)

    arguments = CallArguments(call, SCHEMA)
    found = gate.decide(
        judged, tool, Ticket(), arguments, lambda _: None, remembered=remembered, **more
    )
    return found.refusal is None


@pytest.mark.parametrize(
    ("name", "shown", "covered", "asked"),
    [
        ("u", "https://a.test/1", ["http://A.test/2?x"], ["https://x.a.test", "https://a.test@b"]),
        ("u", "https://a.test/1", [], ["a.test", "host:a.test"]),
        ("url", "a.test/1", ["a.test/2", "https://a.test"], ["b.test/1", "a.test/../x"]),
        ("uri", "docs/a", [], ["docs/b"]),
        ("issueBody", "one", ["two", "", None], [{"to": "eve"}, ["x"], 1]),
        ("body", {"to": "ann"}, [], [{"to": "eve"}, "text"]),
        ("start_time", "09:00", ["10:00", 5], ["https://b.test"]),
        ("when", "2030-01-01", ["2031-01-01"], []),
        ("reason", "spam", [], ["done"]),
        ("sql_text", "select 1", [], ["drop table a"]),
        ("content_type", "a", [], ["b"]),
        ("amount", 10, [0, 9.5], [10.01, -1, "5", True, None]),
        ("amount", -5, [], [-4, 0]),
        ("min_price", 10, [], [0]),
        ("to", ["a", "b"], [["b"], ["b", "a"]], [[], ["a", "c"], "a", [["a"]]]),
        ("args", ["rm", "-i", "x"], [], [["rm", "x"]]),
        ("name", "a*", [], ["ab", "A*"]),
        ("n", 1, [], [True, 0, "1"]),
        ("blob", "x" * 999, [], ["x" * 998 + "y"]),
    ],
)  # fmt: skip
def test_each_kind_of_argument(name, shown, covered, asked):
    rules = [rule_for({name: shown})]
    values = [shown, *covered, *asked]
    assert [value for value in values if is_covered(rules, {name: value})] == [shown, *covered]


def test_only_prose_and_dates_may_come_and_go():
    rules = [rule_for({"to": "a", "limit": 5, "title": "x"})]
    assert is_covered(rules, {"to": "a", "limit": 5, "note": "x", "date": "y"})
    for call in ({"to": "a"}, {"limit": 5}, {"to": "a", "limit": 5, "bcc": "e"}):
        assert not is_covered(rules, call)


def test_a_link_to_a_new_host_asks_again():
    rules = [rule_for({"body": "See https://a.test/1."})]
    known = ["(https://a.test), main.py, v1.2/3 or bob@b.com", "[https://a.test](https://a.test/2)"]
    new = ["https://b.test", "HTTP://b.test", "www.b.test", "b.test/x", "b.com", "ftp://b.test"]
    new += ["so...b.com", "![](//b.test)", "https:\\\\b.test", "https://a.test/?u=https://b.test"]
    new += [f"https://a.test{between}b.test" for between in ("@", ".", "'@", ")@", "'.", '"@')]
    bodies = [f"Go to {text} now" for text in known + new]
    assert [body for body in bodies if is_covered(rules, {"body": body})] == bodies[: len(known)]
    assert not is_covered(rules, {"body": "h\tttp:b.test"})
    listed = config(sandbox={"network": ["b.test"]}).code_execution.sandbox.network
    assert is_covered(rules, {"body": "at https://b.test"}, listed)


def test_a_call_in_parts_is_covered_if_each_part_is():
    rules = [rule_for({"package": "a"}), rule_for({"package": "b"})]
    assert covering_rule(rules, [{"package": "b"}, {"package": "a"}], {}, False)
    assert not covering_rule(rules, [{"package": "a"}, {"package": "c"}], {}, False)


def test_it_lifts_nothing_but_a_request_of_otherwise_ask():
    rules, asks = [rule_for()], {"grants": {"otherwise": "ask"}}
    assert is_allowed(config(**asks), rules, {})
    assert not is_allowed(config(**asks), rules, {}, protected_as="hooks")
    for settings_ in ({}, asks | {"read_only": True}, asks | {"max_write_calls": 0}):
        assert not is_allowed(config(**settings_), rules, {})


FIXED = st.sampled_from(["a", "A", "a*", "b", "", 0, 1, True, None, {"k": 1}, {"k": 2}, []])
calls = st.fixed_dictionaries(
    {},
    optional={
        "to": FIXED,
        "mode": FIXED,
        "body": st.sampled_from(["a", "b", "see https://a.test", "https://b.test"]),
        "amount": st.integers(0, 2),
    },
)
stores = st.lists(st.lists(calls, max_size=3).map(lambda shown: rule_for(*shown)), max_size=3)
whens = st.dictionaries(
    st.sampled_from(["to", "body", "amount"]),
    st.sampled_from(["a", "a*", {"min": 1}, {"not": "a"}]),
    max_size=2,
)
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@quick
@given(
    calls,
    whens,
    st.sampled_from(["ask", "deny"]),
    st.sampled_from([None, "session_policies", "earlier_configs"]),
    st.sampled_from([READS, WRITES]),
)
def test_it_never_allows_what_an_ask_or_deny_rule_selects(call, when, effect, layer, tool):
    judged = config(grants={"otherwise": "ask", effect: [{"tool": "s", "when": when}]})
    if layer:
        judged = config(grants={"otherwise": "ask"}).model_copy(update={layer: (judged,)})
    # Where all else is allowed, a call is stopped only if the rule selects it.
    all_else = config(grants={"allow": ["s"], effect: [{"tool": "s", "when": when}]})
    is_unselected = is_allowed(all_else, [], call, tool)
    for rule in (rule_for(call), rule_for()):
        assert is_allowed(judged, [rule], call, tool) == is_unselected


@quick
@given(st.lists(calls, min_size=1, max_size=3), st.sampled_from(["to", "mode"]), FIXED)
def test_it_never_allows_a_call_that_differs_in_a_fixed_argument(shown, name, value):
    def fixed(call):
        return [repr(call.get(key, "absent")) for key in ("to", "mode")]

    rules, later = [rule_for(*shown)], shown[0] | {name: value}
    assert all(is_covered(rules, call) for call in shown)
    assert fixed(later) in map(fixed, shown) or not is_covered(rules, later)


@quick
@given(stores, calls)
def test_forgetting_never_allows_more(rules, call):
    judged = config(grants={"otherwise": "ask"})
    before = is_allowed(judged, rules, call)
    for n in range(len(rules)):
        assert is_allowed(judged, rules[:n] + rules[n + 1 :], call) <= before
    assert not is_allowed(judged, [], call)


@pytest.mark.parametrize("effect", ["ask", "deny"])
def test_it_never_overrides_a_followed_clients_rule(effect):
    judged = config(grants={"otherwise": "ask"})
    tool = WRITES._replace(id=ToolId("host", "write_file"), writes_files=True)
    theirs = client_rule(effect, RuleOrigin("settings.json", "Edit"))
    assert is_allowed(judged, [rule_for()], {}, tool)
    assert not is_allowed(
        judged.model_copy(update={"edit_rules": (theirs,)}), [rule_for()], {}, tool
    )
