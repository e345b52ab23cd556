"""From a schema to a signature, without a kernel."""

import inspect
from random import Random
from typing import Any, Literal, get_args, get_type_hints, is_typeddict
from unittest.mock import ANY

import pytest

from hermes_stubs.render import signatures
from hermes_stubs.schema.interface import parameters
from tests.stubs.samples import (
    HOSTILE,
    INTEGER,
    RECEIPT,
    TEXT,
    TICKET,
    any_spec,
    function_of,
    record,
    spec,
)


def type_of(schema, **root):
    return function_of(spec(record(x=schema) | root)).__annotations__["x"]


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["null", "number"]}, float | None),
        ({"type": ["null", "null"]}, None),
        ({**TEXT, "nullable": True}, str | None),
        ({"anyOf": [TEXT, {"oneOf": [INTEGER, TEXT]}]}, str | int),
        ({"anyOf": [TEXT, {}]}, Any),
        ({**TEXT, "anyOf": [{"format": "date"}, {"format": "time"}]}, str),
        ({"enum": ["a", 1, True, None]}, Literal["a", 1, True] | None),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, Literal["a", "b"]),
        ({"enum": [0.5]}, float),
        ({"enum": []}, Any),
        ({"type": "array", "items": True}, list[Any]),
        ({"type": "array", "items": [TEXT, INTEGER]}, list[str | int]),
        ({"prefixItems": [TEXT], "items": INTEGER}, list[str | int]),
        ({"type": "object", "additionalProperties": INTEGER}, dict[str, int]),
        ({"type": "object"}, dict[str, Any]),
        ({"allOf": [{"description": "d"}, INTEGER]}, int),
        ({"$ref": "#/definitions/a~1b%20c"}, int),
        ({"$ref": "#/$defs/missing"}, Any),
        ({"$ref": "other.json#/x"}, Any),
        ({"$ref": "#/properties/x"}, Any),
        ({"type": "array", "items": {"$ref": "#/properties/x"}}, list[list[Any]]),
        ({"type": "file"}, Any),
        (True, Any),
        ("string", Any),
    ],
    ids=str,
)
def test_a_schema_becomes_the_best_type_or_else_any(schema, expected):
    assert type_of(schema, definitions={"a/b c": INTEGER}) == expected


def test_a_nested_object_is_a_typed_dict_that_can_hold_itself():
    hints = function_of(spec(TICKET, RECEIPT)).__annotations__
    assert is_typeddict(hints["owner"])
    assert get_type_hints(hints["owner"]) == {"login": str, "team": str | None}
    assert hints["owner"].__required_keys__ == {"login"}
    (part,) = get_args(hints["parts"])
    assert get_type_hints(part) == {"name": str, "part": part}
    assert get_type_hints(hints["return"]) == {"id": int, "url": str}


def test_a_union_can_recur_through_its_members():
    tree = {"anyOf": [INTEGER, record(left={"$ref": "#/$defs/t"})]}
    kind = type_of({"$ref": "#/$defs/t"}, **{"$defs": {"t": tree}})
    assert get_type_hints(get_args(kind)[1]) == {"left": kind}


def test_all_of_merges_objects():
    merged = type_of({"allOf": [record(["a"], a=TEXT), record(b=INTEGER, a={"minLength": 1})]})
    assert get_type_hints(merged) == {"a": str, "b": int}
    assert merged.__required_keys__ == {"a"}


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({}, "f(**kwargs: Any)"),
        (record(), "f()"),
        ({"additionalProperties": False}, "f()"),
        (record(["b", "c"], a=TEXT, b=TEXT), "f(*, b: str, c: Any, a: str = ...)"),
        (
            record(kwargs=TEXT) | {"additionalProperties": True},
            "f(*, kwargs: str = ..., **kwargs2: Any)",
        ),
        ({"$ref": "#/$defs/a", "$defs": {"a": record(["a"], a=TEXT)}}, "f(*, a: str)"),
        (
            record() | {"oneOf": [record(["a"], a=TEXT), record(a=INTEGER)]},
            "f(*, a: str | int = ...)",
        ),
        (record(a={**TEXT, "default": None}), "f(*, a: str = ...)"),
        (record(a={**TEXT, "default": "x"}), "f(*, a: str = 'x')"),
    ],
    ids=str,
)
def test_the_signature_names_every_parameter_wherever_the_schema_puts_it(schema, expected):
    assert signatures.signature(spec(schema), "f") == expected


def test_a_frameworks_wrapper_is_not_part_of_the_result_type():
    wrapper = record(["result"], result=INTEGER)
    assert function_of(spec({}, wrapper | {"title": "fOutput"})).__annotations__["return"] is int
    own_model = wrapper | {"title": "Outcome"}
    assert is_typeddict(function_of(spec({}, own_model)).__annotations__["return"])


@pytest.mark.parametrize("text", HOSTILE)
def test_a_servers_text_stays_text(text):
    inner = record(**{text: {"const": text}}) | {"title": text}
    schema = record(a={"enum": [text], "default": text, "description": text}, b=inner)
    function = function_of(spec(schema, description=text))
    a, b = inspect.signature(function).parameters.values()
    assert (a.annotation, a.default) == (Literal[text], text)
    assert get_type_hints(b.annotation) == {text: Literal[text]}
    assert function.__doc__.replace("\n", "").isprintable()


def test_references_that_double_at_every_step_and_endless_nesting_give_a_small_stub():
    steps = {
        str(n): {"anyOf": [{"items": {"$ref": f"#/$defs/{n + step}"}} for step in range(1, 9)]}
        for n in range(200)
    }
    deep = TEXT
    for _ in range(5000):
        deep = record(inner={"items": deep})
    tool = spec(record(wide={"$ref": "#/$defs/0"}, deep=deep) | {"$defs": steps})
    assert list(inspect.signature(function_of(tool)).parameters) == ["wide", "deep"]
    assert len(signatures.describe(tool, "f")) <= signatures.MAX_DESCRIBE_LENGTH


@pytest.mark.parametrize("seed", range(5))
def test_any_schema_gives_a_stub_with_all_its_parameters_and_a_bounded_description(seed):
    random = Random(seed)
    for _ in range(200):
        tool = any_spec(random)
        found = inspect.signature(function_of(tool)).parameters.values()
        keywords = [each.name for each in found if each.kind is each.KEYWORD_ONLY]
        assert keywords == [each.python_name for each in parameters(tool.input_schema)], tool
        assert len(signatures.signature(tool, "f")) <= signatures.MAX_SIGNATURE_LENGTH
        text = signatures.describe(tool, "f")
        assert len(text) <= signatures.MAX_DESCRIBE_LENGTH
        assert text.replace("\n", "").isprintable(), tool


def test_describe_gives_the_signature_the_notes_and_the_keys_of_dicts():
    assert signatures.describe(spec(TICKET, RECEIPT, "Open a ticket."), "f").splitlines() == [
        "f(*, title: str, priority: Literal['low', 'high'], owner: Owner = ..., "
        "parts: list[Part] = ..., labels: Labels = ..., page: int = 1, from_: str = ...)"
        " -> Receipt",
        "Open a ticket.",
        "  title: One line.",
        "  page: (minimum 1)",
        ANY,  # A heading.
        'Owner = {"login": str, "team"?: str | None}',
        'Part = {"name": str, "part"?: Part}',
        'Labels = {"main"?: str, ...}',
        'Receipt = {"id": int, "url"?: str}',
    ]


def test_a_long_description_and_enum_are_shortened_visibly_and_kept_whole_in_the_docstring():
    zones = [f"zone-{n}" for n in range(500)]
    tool = spec(
        record(["zone"], zone={"enum": zones}, last=TEXT), description="word " * 900 + "end"
    )
    text = signatures.describe(tool, "f")
    assert len(text) <= signatures.MAX_DESCRIBE_LENGTH
    assert "... 470 more], last: str = ...)" in text
    assert "help('hermes_tools.f')" in text.splitlines()[-1]
    assert function_of(tool).__doc__.endswith("word end")
    assert get_args(function_of(tool).__annotations__["zone"]) == tuple(zones)
