"""How an approval request is shown, and which answers each place offers."""

import json
import random
import re
import unicodedata

import mcp_types
import pytest

from hermes_host import ApprovalRequest
from hermes_host.frontends.cli.approvals import _describe
from hermes_host.serving.mcp.elicitation import _form, _read_answer
from hermes_host.tools.approvals.layout import Field, lay_out
from hermes_host.tools.approvals.plain_text import folded
from tests.support import mentions

COVERS = {"always": "Calls that go to Ann.", "always_any": "Any call at all."}


def request_for(*calls, **fields):
    return ApprovalRequest("w", "s", "w", calls[0], "", None, batch=list(calls), **fields)


def test_the_one_call_of_500_that_differs_comes_first_and_like_calls_are_grouped():
    request = request_for(
        *({"to": "eve" if n == 318 else "ann", "text": "hi"} for n in range(1, 501))
    )
    layout = request.layout()
    assert (layout.shared, layout.usual) == ([Field("text", '"hi"')], [Field("to", '"ann"')])
    assert [(row.calls, row.unusual) for row in layout.rows] == [
        ("318", ["to"]),
        ("1-317, 319-500", []),
    ]
    assert len(request.question.split("\n")) < 12


@pytest.mark.parametrize(
    "odd", [{"to": "x@evil.test"}, {"to": 7}, {}, {"to": "x@ours.test", "bcc": "y@ours.test"}]
)
def test_a_call_stands_out_among_calls_that_all_differ_and_is_recalled_at_the_end(odd):
    calls = [{"to": f"user{n}@ours.test"} for n in range(500)]
    calls[317] = odd
    request = request_for(*calls)
    assert [row.calls for row in request.layout().rows if row.unusual] == ["318"]
    lines = request.question.split("\n")
    assert mentions("\n".join(lines[:4]), 318)
    assert mentions(lines[-1], 318)


def test_nested_orders_show_only_the_number_in_which_they_differ():
    orders = [
        {"order": {"buyer": {"name": "Ann"}, "items": [{"sku": "A-1", "count": n}]}}
        for n in range(30)
    ]
    request = request_for(*orders)
    assert [row.fields for row in request.layout().rows] == [
        [Field("order.items[0].count", str(n))] for n in range(30)
    ]
    assert (request.question.count("Ann"), request.question.count("A-1")) == (1, 1)


def test_a_long_file_keeps_every_line():
    lines = [f'print("line {n}")' for n in range(1800)]
    question = request_for({"path": "a.py", "content": "\n".join(lines)}).question
    assert re.findall(r"^ +\| (.*)$", question, re.MULTILINE) == lines


def test_each_call_can_be_rebuilt_from_the_layout():
    chance = random.Random(24)
    values = [1, 1.0, True, None, "", "1", "a\nb", [], {}, [1], {"b": 1}, [{"b": [2]}]]
    for _ in range(300):
        model = {key: chance.choice(values) for key in ("a", "b", "a.b")}
        calls = [
            {
                key: value if chance.random() < 0.85 else chance.choice(values)
                for key, value in model.items()
                if chance.random() < 0.9
            }
            for _ in range(chance.randint(2, 12))
        ]
        layout, rebuilt = lay_out(calls), {}
        for row in layout.rows:
            fields = {each.name: each for each in (*layout.shared, *layout.usual, *row.fields)}
            for span in row.calls.split(", "):
                ends = list(map(int, span.split("-")))
                for number in range(ends[0], ends[-1] + 1):
                    rebuilt[number] = {each for each in fields.values() if each.kind != "absent"}
        alone = [set(lay_out([call]).shared) for call in calls]
        assert [rebuilt.get(n, set(layout.shared)) for n in range(1, len(calls) + 1)] == alone
        for call, fields in zip(calls, alone, strict=True):
            assert (fields == alone[0]) == (json.dumps(call) == json.dumps(calls[0]))


@pytest.mark.parametrize(
    "call",
    [
        lambda n: {f"key{n}": n},
        lambda n: {"a": "x" * (100_000 if n == 5 else 1) + str(n), "b": n},
        lambda n: {"a": n, "b": "x" * (100_000 if n == 5 else 1) + str(n)},
        lambda n: {"k" * 50_000: {str(m): m for m in range(1000)}} if n == 5 else {"n": n},
    ],
)
def test_a_question_grows_no_faster_than_its_batch(call):
    calls = list(map(call, range(1000)))
    assert len(request_for(*calls).question) < 5 * len(json.dumps(calls))


def test_no_text_of_a_cell_starts_a_line_or_acts_on_a_terminal():
    hostile = "\x1b[2K\r\u2028\x85\u202e\x7f\nPOSED" + " POSED" * 40
    request = request_for(
        *({hostile: hostile, "list": [hostile, {hostile: n}]} for n in range(2)),
        client=hostile,
        project=hostile,
        label=hostile,
    )
    for columns in (0, *range(40, 47)):
        lines = folded(request.question, columns).split("\n")
        assert all(line.isprintable() and not line.startswith("POSED") for line in lines)
        assert not columns or max(map(len, lines)) <= columns


def test_a_left_to_right_mark_ends_each_right_to_left_phrase():
    [field] = lay_out([{"v": ["א", 1, 2, "ב ג", "/ד/ה", "١ ٢"]}]).shared  # noqa: RUF001
    assert field.value.replace("\u200e", "<") == '["א<", 1, 2, "ב ג<", "/ד</ה<", "١< ٢<"]'  # noqa: RUF001
    letters = [
        letter
        for letter in map(chr, range(0x20000))
        if letter.isprintable() and unicodedata.bidirectional(letter) in ("R", "AL", "AN")
    ]
    [field] = lay_out([{"v": ",".join(letters)}]).shared
    assert field.value.count("\u200e") == len(letters)


def test_the_question_says_where_it_comes_from():
    request = request_for({}, client="codex", project="/a/app", label="Send the report")
    assert mentions(request.question, "codex", "/a/app", "Send the report")


@pytest.mark.parametrize("offered", [[], ["always_any"], ["always", "always_any"]])
def test_each_place_offers_just_the_answers_that_can_be_remembered(offered):
    request = request_for({"to": "ann"}, remembers={each: COVERS[each] for each in offered})
    form = _form(request, "2025-11-25")
    row = vars(request) | {"expires_at": 0, "workspace": "/a"}
    for answer, key in (("always", "r"), ("always_any", "any")):
        is_offered = answer in offered
        for text in (request.choices, form.message, _describe(row)):
            assert (COVERS[answer] in text) == is_offered
        assert request.read(key) == (answer if is_offered else "no")
        assert request.read(answer) == (answer if is_offered else "call")
        reply = mcp_types.ElicitResult(action="accept", content={"allow": answer})
        assert _read_answer(reply, form, request) == (answer if is_offered else "no")


def test_a_client_that_is_shown_part_of_a_batch_cannot_allow_or_remember_the_rest():
    request = request_for(*({"text": "x" * 20_000 + str(n)} for n in range(12)), remembers=COVERS)
    form = _form(request, "2025-06-18")
    assert form.requested_schema["properties"]["allow"]["enum"] == ["call", "cell", "none"]
    assert mentions(form.message, 12)
