"""Rules on arguments, `read_only_tools` and the budgets for writes, as tables."""

import pytest

from hermes_host.config.narrowing import narrowed
from hermes_host.policy import gate
from hermes_host.policy.budget import Ticket
from tests.policy.judging import READS, WRITES, config, decision, verdict
from tests.support import mentions

ACME = {"host": "*.acme.com"}


def fit(when, arguments, schema=None):
    """True, False or None, from what an allow and a deny make of it."""
    rule = {"tool": "s/w", "when": when}
    allows = verdict(config(grants={"allow": [rule]}), arguments, schema) == "allow"
    denies = verdict(config(grants={"allow": ["s"], "deny": [rule]}), arguments, schema) == "denied"
    return {(True, True): True, (False, False): False, (False, True): None}[allows, denies]


@pytest.mark.parametrize(
    ("test", "fitting", "other", "doubtful"),
    [
        ("acme", ["acme"], ["acme ", "acme\n", ""], ["Acme", 1, None, {}, True]),
        ("site-*", ["site-", "site-a/b, c"], ["my-site-a"], [5, "SITE-a"]),
        ("a*", [], [], [f"a{end}b" for end in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"]),
        ("a?b", ["a b"], ["ab"], ["a\nb"]),
        ("a[!x]b", ["ayb", "a[!x]b"], ["axb"], ["a\nb"]),
        ("a\n*", ["a\nb"], ["a b"], ["a\nb\nc"]),
        ("*", ["a\n../b", ""], [], [1]),
        ("app/[slug]/page.tsx", ["app/[slug]/page.tsx"], ["app/[id]/page.tsx"], []),
        ("app/[slug]/*", ["app/[slug]/a"], ["app/[id]/a"], ["APP/[Slug]/a", "app/[slug]/../a"]),
        ("caf\xe9*", ["cafe\u0301 noir", "caf\xe9"], ["cafe"], ["CAFE\u0301"]),
        ("cafe\u0301", ["caf\xe9"], ["cafe"], ["CAF\xc9"]),
        ("stra\xdfe", [], ["strase"], ["STRASSE"]),
        ("*>*", ["a>b"], ["a\u226fb"], ["a>\u0338b"]),
        (
            "*@example.com",
            ["a.b+c@example.com"],
            ["a@else.test"],
            [f"a@else.test{between}b@example.com" for between in (", ", *",; \t\n\xa0")],
        ),
        ("* <*@example.com>", ["Al <a@example.com>"], [], ["e@else.test, Al <a@example.com>"]),
        (
            "docs/*",
            ["docs/a/b.md", "docs/a..b", "docs/.../a", "docs/..a", "docs/./a"],
            ["src/app.py"],
            [
                *("docs/../src/app.py", "docs/..", "docs/a\\..\\..\\b", "docs/%2e%2E/a"),
                *("docs/..%2fa", "docs/.\t./a", "docs/..?a", "src/../docs/a", "./docs/a"),
            ],
        ),
        ("docs/.?/*", ["docs/.a/b"], [], ["docs/../b"]),
        ("../docs/*", ["../docs/a"], [], ["../docs/../a"]),
        ("git log *", ["git log a..b", "git log main.."], [], ["git log ../other"]),
        ("*a*a*a*a*b", [], ["a" * 100_000, "\xe9a" * 100_000], ["a" + "\u0301\u0316" * 200_000]),
        ({"regex": ".*DELETE.*"}, ["a DELETE b"], ["a\nb"], ["BEGIN;\nDELETE FROM t"]),
        ({"regex": "(?s)a.*"}, ["a\nb"], ["A"], []),
        ({"regex": "caf\xe9"}, ["cafe\u0301"], ["cafe"], []),
        ({"regex": "cafe\u0301"}, ["caf\xe9"], ["cafe"], []),
        ({"regex": "[^>]*"}, ["a"], ["a>b"], ["a>\u0338b"]),
        (1, [1, 1.0], [2], [True, "1"]),
        (True, [True], [False], [1, "true"]),
        (None, [None], [], [0, ""]),
        (["a", "b*"], ["a", "bc"], ["c"], [1]),
        (["a", 1], ["a", 1], [], ["b", 2]),
        ({"min": 1, "max": "2.50"}, [1, 2.5], [0.99, 3], ["2", True, None]),
        ({"max": 2**62 + 1}, [2**62 + 1], [2**62 + 2], []),
        ({"regex": "a+|b"}, ["aa", "b"], ["ab", "a\n", "xb"], [1]),
        ({"regex": "(a+)+"}, [], ["a" * 100_000 + "!"], []),
        (
            ACME,
            ["https://a.acme.com", "HTTP://A.b.Acme.com.:8080/x y?z#@evil.test"],
            ["https://acme.com", "https://a.acme.com.evil.test", "http://evil.test/a.acme.com"],
            [
                *("https://a.acme.com@evil.test", "https://evil.test\\@a.acme.com", "a.acme.com"),
                *("https://evil.test\\.acme.com", " https://a.acme.com", "https://a.ac\tme.com"),
                *("https://%61.acme.com", "https://a。acme.com", "https:///a.acme.com", 5),
                *("ftp://a.acme.com", "https://a.acme.com/\r\nHost: x", "https://\u212a.acme.com"),
            ],
        ),
        (
            {"host": "127.0.0.1"},
            ["http://127.0.0.1:1/"],
            ["http://127.0.0.2"],
            ["http://127.1", "http://0x7f000001", "http://2130706433", "http://[::ffff:7f00:1]"],
        ),
        ({"host": "[::1]"}, ["http://[0:0::1]/"], ["http://[::2]"], []),
    ],
)
def test_a_test_fits_or_not_or_cannot_tell_and_not_leaves_doubt(test, fitting, other, doubtful):
    for values, expected in ((fitting, True), (other, False), (doubtful, None)):
        for value in values:
            assert fit({"x": test}, {"x": value}) is expected, value
            assert fit({"x": {"not": test}}, {"x": value}) is {True: False, False: True}.get(
                expected
            )
    assert fit({"x": test}, {}) is None


def test_under_follows_links_and_dots_as_any_server_might(tmp_path, monkeypatch):
    (inside := tmp_path / "reports").joinpath("a/b").mkdir(parents=True)
    for name, target in {
        "out": tmp_path,
        "deep": "a/b",
        "loop": "loop",
        "me": "/proc/self",
    }.items():
        (inside / name).symlink_to(target)
    (tmp_path / "alias").symlink_to(inside)
    monkeypatch.chdir(inside)
    expected = {
        True: ["", "/new/file", "/a/../x", "//x", "/deep/x", "/../alias/x"],
        False: ["-2/x", "/../x", "/out/x", "/new/../out/x", "/a/../../x"],
        None: ["/deep/../../x", "/loop/x", "/me/cwd/x", "/x\0", "/x" * 3000],
    }
    for answer, tails in expected.items():
        for tail in tails:
            for folder in (inside, tmp_path / "alias"):
                assert fit({"p": {"under": str(folder)}}, {"p": f"{inside}{tail}"}) is answer, tail
    for path in ("x", "./x", "~/x", "/proc/self/cwd/x", 1):
        assert fit({"p": {"under": str(inside)}}, {"p": path}) is None


def test_an_array_must_fit_an_allow_throughout_and_a_deny_once():
    cases = [(["a", "a"], True), (["a", "b"], None), (["b"], False), ([], False), ([["a"]], True)]
    for value, expected in cases:
        assert fit({"x": "a"}, {"x": value}) is expected
        assert fit({"x.y": "a"}, {"x": [{"y": item} for item in value]}) is expected
    assert fit({"x": {"not": "a"}}, {"x": ["a", "b"]}) is None


def test_an_omitted_argument_counts_as_its_default():
    force = {"type": "object", "properties": {"force": {"default": False}}}
    schema = {
        "$defs": {"Options": force},
        "properties": {
            "n": {"default": 5},
            "plain": force,
            "filled": force | {"default": {"force": True}},
            "optional": {"anyOf": [{"$ref": "#/$defs/Options"}, {"type": "null"}], "default": None},
        },
    }
    assert [fit({"n": n}, {}, schema) for n in (5, 6)] == [True, False]
    assert fit({"n": 5}, {"n": None}, schema) is None
    names = ("plain", "filled", "optional")
    assert [fit({f"{name}.force": False}, {}, schema) for name in names] == [True, False, None]
    assert [fit({f"{name}.force": False}, {name: {}}, schema) for name in names] == [True] * 3


def test_a_second_spelling_of_an_argument_cannot_stand_in_for_the_first():
    assert fit({"a.b": 1}, {"a.b": 1, "a": {"b": 2}}) is False
    assert fit({"a.b": 1}, {"a.b": 1}) is None
    assert fit({"a.b": 1}, {"a.b": 1}, {"properties": {"a.b": {}}}) is True
    assert fit({"force": False}, {"force": False, "Force": True}) is None


def test_deny_wins_over_ask_and_ask_over_allow_and_a_rule_that_does_not_fit_is_absent():
    def above(n):
        return [{"tool": "s", "when": {"n": {"min": n}}}]

    grants = {"allow": above(1), "ask": above(2), "deny": above(3)}
    for tool, more, expected in [
        (WRITES, {}, ["arguments_not_allowed", "allow", "ask", "denied"]),
        (WRITES, {"otherwise": "ask"}, ["ask", "allow", "ask", "denied"]),
        (WRITES, {"allow": []}, ["not_read_only", "not_read_only", "ask", "denied"]),
        (READS, {"otherwise": "ask"}, ["allow", "allow", "ask", "denied"]),
    ]:
        judged = config(grants=grants | more)
        assert [verdict(judged, {"n": n}, tool=tool) for n in range(4)] == expected
    assert verdict(config(grants={"otherwise": "ask"}, read_only=True), {}) == "read_only_host"


def test_a_refusal_gives_the_rule_in_words_and_what_to_spell_out():
    rule = {"tool": "s/w", "when": {"repo": "site-*", "n": {"max": 5}}, "max_calls": 2}
    found = decision(config(grants={"allow": [rule]}), {"repo": "site-a", "n": "3"})
    words = 's/w when repo is like "site-*" and n is at most 5, at most 2 a cell'
    assert mentions(found.refusal.why, "code_execution.grants.allow", words, "'n'", "number")
    assert found.rule == f"grants.allow: {words}"


@pytest.mark.parametrize("trust", ["full", "untrusted"])
def test_a_glob_vouches_for_no_tool_that_is_marked_as_writing_but_its_name_does(trust):
    marked = WRITES._replace(is_marked_writing=True)
    for listed, expected in [("w*", [True, False]), ("w", [True, True]), ("x*", [False, False])]:
        judged = config({"trust": trust, "read_only_tools": [listed]}, read_only=True)
        assert [verdict(judged, {}, tool=tool) == "allow" for tool in (WRITES, marked)] == expected
        assert [gate.is_vouched(judged, tool) for tool in (WRITES, marked)] == expected


def spend(config, calls, ticket):
    for tool, arguments in calls:
        found = decision(config, arguments, tool=tool, ticket=ticket)
        if found.refusal is None:
            ticket.charge(found.cost)
        yield found.refusal and found.refusal.reason


def test_max_calls_counts_the_calls_that_fit_and_max_write_calls_all_writes():
    capped = {"tool": "s/w", "when": {"n": 1}, "max_calls": 1}
    judged = config(grants={"allow": ["s/w", capped]}, max_write_calls=3)
    calls = [*((WRITES, {"n": n}) for n in (1, 1, 2, 2, 2)), (READS, {})]
    assert list(spend(judged, calls, Ticket())) == [None, "budget", None, None, "budget", None]


@pytest.mark.parametrize("doubtful", [{"n": "7"}, {}, {"n": [7, 1]}])
def test_max_calls_counts_a_call_for_which_its_rule_cannot_tell(doubtful):
    capped = {"tool": "s/w", "when": {"n": {"min": 5}}, "max_calls": 1}
    calls = [(WRITES, arguments) for arguments in (doubtful, doubtful, {"n": 7}, {"n": 1})]
    judged = config(grants={"allow": ["s/w", capped]})
    assert list(spend(judged, calls, Ticket())) == [None, "budget", "budget", None]


def test_rewriting_a_rule_where_cells_can_gives_no_new_calls():
    def capped(when, most=1):
        return config(grants={"allow": [{"tool": "s/w", "when": when, "max_calls": most}]})

    first, ticket, call = capped({"n": 1}), Ticket(), [(WRITES, {"n": 1})]
    assert list(spend(first, call, ticket)) == [None]
    assert list(spend(narrowed(first, capped({"n": [1]}, 9)), call, ticket)) == ["budget"]
    assert list(spend(capped({"n": 1}, 2), call * 2, ticket)) == [None, "budget"]
