"""The gate against a second, plain reading of docs/rules.md, on generated rules and arguments."""

import posixpath
import re
import unicodedata
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_host.config.narrowing import narrowed
from tests.policy.judging import READS, WRITES, config, verdict

OMITTED = object()
PATHS = ["/none/a", "/none/a/x", "/none/ab", "/none/a/../b", "/none/b/../a/y", "a/x"]
URLS = ["https://a.test", "http://x.a.test:1/p", "https://a.test@b.test", "ftp://a.test"]
SCALARS = ["a", "ab", "b", "", "1", 0, 1, 2, 1.5, True, False, None]
GLOBS = ["A", "a/*", "a?b", "*@b", "[ab]", "[ab]/*", "\xe9*", "e\u0301", "../*"]
TEXTS = ["A", "Ab", "a\nb", "a\u2028b", "a/../b", "a/..\\b", "b/../a/x", "../a", "../../a", "[ab]"]
TEXTS += ["[AB]/x", "[ab]/x", "a@b", "a@c,a@b", "a@c a@b", "\xe9", "e\u0301x", "E\u0301"]

tests = st.recursive(
    st.sampled_from(
        [
            *(*SCALARS, "a*", "*", {"min": 1}, {"max": 1}, {"min": 1, "max": 2}, {"regex": "a|b+"}),
            *({"under": "/none/a"}, {"host": "a.test"}, {"host": "*.a.test"}),
            *(*GLOBS, {"regex": "a.*"}, {"regex": "\xe9.?"}),
        ]
    ),
    lambda inner: st.lists(inner, min_size=1, max_size=2) | st.builds(lambda t: {"not": t}, inner),
    max_leaves=3,
)
NAMES = ["x", "y", "o.z"]
rules = st.fixed_dictionaries(
    {
        "tool": st.sampled_from(["s", "s/w", "s/f"]),
        "when": st.dictionaries(st.sampled_from(NAMES), tests, max_size=2),
    }
)
grants = st.fixed_dictionaries(
    {
        **dict.fromkeys(("allow", "ask", "deny"), st.lists(rules, max_size=3)),
        "otherwise": st.sampled_from(["deny", "ask"]),
    }
)
entries = st.fixed_dictionaries(
    {
        "trust": st.sampled_from(["full", "untrusted"]),
        "read_only_tools": st.sampled_from([[], [], ["w"], ["f"]]),
    }
)
tools = st.sampled_from([WRITES, READS])

VALUES = [OMITTED, *SCALARS, *PATHS, *URLS, *TEXTS, [], ["a", "ab"], ["a", 1], [1, 2], [0, 1], {}]
SCHEMA = {"properties": {"x": {}, "y": {"default": 1}, "o": {"properties": {"z": {}}}}}
# Each value at each place, beside a few others: random triples would seldom fit a rule.
CALLS = [dict.fromkeys(NAMES, value) for value in VALUES]
CALLS += [{"x": value, "y": OMITTED, "o.z": "a"} for value in VALUES]
checked = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def is_number(value):
    return isinstance(value, int | float) and not isinstance(value, bool)


def nfc(text):
    return unicodedata.normalize("NFC", text)


def glob_reading(glob, text):
    """Spells out what each wildcard may stand for, where the gate counts boundaries."""
    if glob in ("*", text):
        return True
    character = r"[^\s,;]" if "@" in glob else r"[^\n\r\u2028]"
    parents = [found.span() for found in re.finditer(r"(?<![^/\\])\.\.(?![^/\\])", text)]
    wildcards = {"*": f"({character}*)", "?": f"({character})", "[ab]": r"(a|b|\[ab\])"}
    parts = re.findall(r"\[ab\]|.", glob, re.S)
    if found := re.fullmatch("".join(wildcards.get(p, re.escape(p)) for p in parts), text):
        spans = [found.span(n + 1) for n in range(len(found.groups()))]
        if not any(a < end and start < b for a, b in spans for start, end in parents):
            return True
    globs = [glob.lower(), glob.lower().replace("[", "[[]")]
    texts = [text.lower(), posixpath.normpath(text.lower()) if "./" in text else text.lower()]
    return None if any(fnmatchcase(t, g) for t in texts for g in globs) else False


def reading(test, value):
    """True, False, or None for "cannot tell"."""
    match test:
        case list():
            answers = [reading(each, value) for each in test]
            return any(answers) or (None if None in answers else False)
        case {"not": inner}:
            return {True: False, False: True}.get(reading(inner, value))
        case {"min": _} | {"max": _}:
            return test.get("min", -9) <= value <= test.get("max", 9) if is_number(value) else None
        case None | bool():
            return value is test if type(value) is type(test) else None
        case int() | float():
            return value == test if is_number(value) else None
        case _ if not isinstance(value, str):
            return None
        case {"regex": pattern}:
            if re.fullmatch(pattern, nfc(value)):
                return True
            return None if re.fullmatch(pattern, nfc(value), re.S) else False
        case {"under": folder} if value.startswith("/"):
            return f"{posixpath.normpath(value)}/".startswith(f"{folder}/")
        case {"host": glob} if re.match("https?://[^@]*$", value):
            return fnmatchcase(urlsplit(value).hostname, glob)
        case str():
            return glob_reading(nfc(test), nfc(value))
    return None


def fits(rule, tool, call, *, allowing):
    def argument_fits(name, test):
        value = 1 if (name, call[name]) == ("y", OMITTED) else call[name]
        answers = [reading(test, item) for item in (value if isinstance(value, list) else [value])]
        return answers and all(answers) if allowing else any(a is not False for a in answers)

    selects = rule["tool"] in ("s", str(tool.id))
    return selects and all(argument_fits(*pair) for pair in rule["when"].items())


def expected(entry, grants, tool, call):
    for key in ("deny", "ask", "allow"):
        if any(fits(rule, tool, call, allowing=key == "allow") for rule in grants[key]):
            return key
    is_hinted = tool.read_only and entry["trust"] == "full"
    is_vouched = is_hinted or tool.id.tool in entry["read_only_tools"]
    has_url = any(isinstance(value, str) and value.startswith("http") for value in call.values())
    return "allow" if is_vouched and not has_url else grants["otherwise"]


def actual(judged, tool, call):
    given = {name: value for name, value in call.items() if value is not OMITTED}
    arguments = {k: v for k, v in given.items() if k != "o.z"}
    arguments |= {"o": {"z": given["o.z"]}} if "o.z" in given else {}
    found = verdict(judged, arguments, SCHEMA, tool=tool)
    return found if found in ("allow", "ask") else "deny"


@checked
@given(entries, grants, tools)
def test_the_gate_agrees_with_the_plain_reading(entry, grants, tool):
    judged = config(entry, grants=grants)
    for call in CALLS:
        assert actual(judged, tool, call) == expected(entry, grants, tool, call), call


@checked
@given(st.lists(rules, min_size=1, max_size=3))
def test_max_calls_counts_exactly_the_calls_that_its_rule_may_fit(capped):
    judged = config(grants={"allow": ["s", *(rule | {"max_calls": 0} for rule in capped)]})
    for call in CALLS:
        is_counted = any(fits(rule, WRITES, call, allowing=False) for rule in capped)
        assert actual(judged, WRITES, call) == ("deny" if is_counted else "allow"), call


PIECES = [
    "a",
    "A",
    "s",
    "\xdf",
    "\u017f",
    "\u212a",
    "k",
    "e",
    "\u0301",
    "\xe9",
    "/",
    "..",
    "\n",
    "@",
]
texts = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
globs = st.lists(st.sampled_from([*PIECES, "*", "*", "?", "[a]", "["]), max_size=4).map("".join)


@checked
@given(st.lists(globs, min_size=2, max_size=5), st.lists(texts, max_size=10))
def test_rules_decide_together_as_they_do_alone_and_each_fits_its_own_text(written, values):
    """A list of rules is first narrowed by how each begins, and a single rule is not."""
    rules = [{"tool": "s", "when": {"x": glob}} for glob in written]
    values = [*values, *written, *map(str.upper, written), *(f"./{each}" for each in written)]
    for key, fitting in (("allow", "allow"), ("deny", "denied")):
        together, *alone = (
            config(grants={"allow": ["s"], key: some}) for some in (rules, *([r] for r in rules))
        )
        for value in values:
            found = [verdict(each, {"x": value}) == fitting for each in alone]
            assert (verdict(together, {"x": value}) == fitting) == any(found), value
            assert any(found) or value not in written
            decomposed = unicodedata.normalize("NFD", value)
            assert verdict(together, {"x": decomposed}) == verdict(together, {"x": value})


@checked
@given(entries, grants, tools, rules)
def test_adding_a_deny_or_an_ask_never_allows_more(entry, grants, tool, rule):
    before, denying, asking = (
        config(entry, grants=grants | {key: [*grants[key], rule] for key in added})
        for added in ([], ["deny"], ["ask"])
    )
    for call in CALLS:
        was = actual(before, tool, call)
        assert actual(denying, tool, call) in (was, "deny")
        assert actual(asking, tool, call) in (was, "ask")


@checked
@given(st.lists(st.tuples(entries, grants), min_size=2, max_size=3), tools)
def test_narrowing_gives_the_strictest_verdict_of_all_the_versions(versions, tool):
    first, *edits = (config(entry, grants=grants) for entry, grants in versions)
    for edit in edits:
        first = narrowed(first, edit)
    for call in CALLS:
        verdicts = [expected(entry, grants, tool, call) for entry, grants in versions]
        assert actual(first, tool, call) == min(verdicts, key=["deny", "ask", "allow"].index)
