"""What the host learns from results, and what it must never keep."""

import json
import re
from random import Random

import pytest

from hermes_host.tools.observations import Observations
from hermes_host.tools.tool import Answer
from hermes_stubs.render import shapes
from tests.stubs.samples import RECEIPT, any_schema, spec
from tests.support import reading, text_reply, writing


def shape_after(*results, arguments=None, tool_name="f"):
    observations, tool = Observations(), spec(tool=tool_name)
    for result in results:
        observations.add(tool, arguments or {}, Answer(result))
    return observations.shape(tool)


def shape_of(*values, **options):
    return shape_after(*(text_reply(json.dumps(value)) for value in values), **options)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"id": 1, "sku": "x", "tags": ["a"]}, '{"id": int, "sku": str, "tags": list[str]}'),
        ({"items": []}, '{"items": list[Any]}'),
        ({"firstName": "a", "city": "b"}, '{"firstName": str, "city": str}'),
        (
            [{"sku": "a", "ean": "b"}, {"sku": "c", "ean": None}],
            'list[{"sku": str, "ean": str | None}]',
        ),
        ([{"id": 1, "url": "u"}, {"id": 2.5}], 'list[{"id": float, "url"?: str}]'),
    ],
    ids=str,
)
def test_field_names_and_types_are_learnt(value, expected):
    assert shape_of(value) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"alice": 3, "bob": 4.5}, "dict[str, float]"),
        ({"alice": "admin"}, "dict[str, str]"),
        ({"alice": 3, "bob": "none"}, "dict[str, int | str]"),
        ({"alice": {"id": 1}, "bob": {"id": 2}}, 'dict[str, {"id": int}]'),
        ({"a@example.com": 1, "/etc/x": "y", "2026-01-01": []}, "dict[str, list[Any] | int | str]"),
        ({"total": 2, "alice": {"id": 1}, "bob": {"id": 2}}, '{"total": int, ...}'),
        ({"total": 1, "alice": {"login": "alice"}}, '{"total": int, ...}'),
        ({"status": "ok", "Alice": 1}, '{"status": str, ...}'),
        ({"id": 1, "name": "x", "u_8f3a91c2": True}, '{"id": int, "name": str, ...}'),
        ([{"alice": 1}, {"bob": 2}], "list[dict[str, int]]"),
        ([{"scores": {"alice": 1}}] * 2, 'list[{"scores": dict[str, int]}]'),
    ],
    ids=str,
)
def test_keys_that_are_data_are_not_kept_however_often_they_come(value, expected):
    assert shape_of(value, value, value) == expected


def test_a_word_from_the_tools_own_name_may_name_a_field():
    assert shape_of({"invoices": [1]}) == "dict[str, list[int]]"
    assert shape_of({"invoices": [1]}, tool_name="findInvoice") == '{"invoices": list[int]}'


def test_a_key_that_repeats_an_argument_is_data():
    value = {"count": 1, "acme": ["x"]}
    assert "acme" in shape_of(value)
    assert "acme" not in shape_of(value, arguments={"customers": ["acme"]})


def test_later_results_widen_the_shape_and_errors_do_not():
    assert shape_of({"id": 1}, {"id": "a", "next": None}) == '{"id": int | str, "next"?: None}'
    assert shape_after(text_reply("[1]"), text_reply("boom", isError=True)) == "list[int]"


def test_the_shape_is_that_of_the_value_which_the_cell_gets():
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    assert shape_after({"content": [image]}) == "Media"
    assert shape_after({"content": []}) == "None"
    assert shape_after(text_reply("a", "[1]")) == "list[list[int] | str]"
    assert shape_after(text_reply("a", structuredContent={"ok": True})) == '{"ok": bool}'


def test_of_a_huge_text_only_the_start_is_read_and_the_unread_part_is_marked():
    rows = [{"id": n, "name": "x" * 50} for n in range(20_000)]
    text = json.dumps({"total": 1, "items": rows, "cursor": "c"})
    assert shape_after(text_reply(text)) == (
        '{"total": int, "items": list[{"id": int, "name": str}], ...}'
    )
    assert shape_after(text_reply("[INFO] prose " * 20_000 + "]")) == "str"


def test_the_work_and_the_text_are_bounded_for_a_value_too_large_to_walk():
    value = 1
    for _ in range(100):
        value = {"items": [value] * 10_000, **dict.fromkeys(["data", "next", "user"], value)}
    assert len(shape_after({"structuredContent": value})) <= shapes.MAX_TEXT_LENGTH


def test_any_value_has_a_shape_that_is_safe_to_print():
    random = Random(0)
    for _ in range(300):
        text = shape_of(any_schema(random), [any_schema(random)] * 2)
        assert text.isprintable()
        assert 0 < len(text) <= shapes.MAX_TEXT_LENGTH


def test_a_shape_is_forgotten_when_the_tools_definition_changes():
    observations = Observations()
    observations.add(spec(), {}, Answer(text_reply("a")))
    assert observations.shape(spec()) == "str"
    assert observations.shape(spec(description="new")) is None


async def test_describe_shows_what_a_tool_has_returned_unless_its_schema_says(rig):
    rig.add_server(tools=[reading("f"), reading("typed", outputSchema=RECEIPT), writing("w")])
    reply = text_reply(json.dumps({"users": {"alice": {"id": 7, "email": "a@example.com"}}}))
    before, after, typed = await rig.value(f"""
before = hermes_tools.describe("s/f")
tools.s.f(reply={reply}), tools.s.typed(reply={reply})
before, hermes_tools.describe("s/f"), hermes_tools.describe("s/typed")""")
    shape = '{"users": dict[str, {"id": int, "email": str}]}'
    assert re.fullmatch(f"{re.escape(before)}\n.*{re.escape(shape)}", after)
    assert "users" not in typed
    assert await (await rig.host()).describe("s/f") == after
