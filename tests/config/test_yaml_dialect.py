"""What the words, anchors and merges of a YAML config mean."""

import pytest

from hermes_host.config.formats.parsing import Unquoted
from hermes_host.config.formats.yaml_document import parse_yaml


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Unquoted, "no Yes off True 1.10 007 0x1F 1_000 1:30 1.0e+3 .inf 2024-01-02 ="),
        (str, "y N 1e3 1e+20 1.0e3 08 0o7 -_1 ._5 1:60"),
    ],
)
def test_a_word_that_conversion_would_change_stays_text(kind, words):
    found = {word: parse_yaml(f"a: {word}")["a"] for word in words.split()}
    assert {word: (type(value), value) for word, value in found.items()} == {
        word: (kind, word) for word in found
    }


def test_of_two_merges_the_later_wins_and_the_mappings_own_key_beats_both():
    text = "a: &a {x: 1, y: 1, z: 1}\nb: &b {y: 2, z: 2}\nc: {z: 3, <<: *a, <<: *b}"
    assert parse_yaml(text)["c"] == {"x": 1, "y": 2, "z": 3}


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_aliases_that_stand_for_billions_of_values_are_refused(form):
    lines = [f"a{n + 1}: &a{n + 1} " + form.format(", ".join([f"*a{n}"] * 9)) for n in range(12)]
    with pytest.raises(ValueError, match=r"aliases .* 1,000,000"):
        parse_yaml("\n".join(["a0: &a0 {x: 1}", *lines]))


@pytest.mark.parametrize(
    "value",
    ["&hunter2$x", "*a'!'hunter2", "!a'!'hunter2", "[&hunter2 1, &hunter2 2]", "{[hunter2]: 1}"],
)
def test_a_value_that_yaml_would_misread_is_refused_and_not_quoted(value):
    with pytest.raises(ValueError, match="line 1") as raised:
        parse_yaml(f"password: {value}")
    assert "hunter2" not in str(raised.value)
