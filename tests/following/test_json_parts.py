import json
import random

import pytest

from hermes_host.config.following.json_parts import JsonParts

WANTED = [("servers",), ("projects", "é", "trust")]
DOCUMENT = {
    "count": 1,
    "servers": {"db": ["ü", 1.5]},
    "projects": {"other": {"log": ['"}', {}]}, "é": {"cost": 12, "trust": True}},
    "last": "x",
}


def wanted_of(document):
    values = []
    for keys in WANTED:
        value = document
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        values.append(value)
    return values


@pytest.mark.parametrize("indent", [None, 2])
def test_after_any_small_edit_it_agrees_with_a_whole_parse(indent):
    text = json.dumps(DOCUMENT, indent=indent, ensure_ascii=False)
    chance, parts, valid = random.Random(0), JsonParts(WANTED), 0
    for _ in range(1500):
        assert parts.read(text.encode()) == {
            "servers": DOCUMENT["servers"],
            "projects": {"é": {"trust": True}},
        }
        at = chance.randrange(len(text))
        added = chance.choice(["", *'{}[]",:1 \\\n'])
        edited = (text[:at] + added + text[at + chance.randrange(2) :]).encode()
        try:
            expected = wanted_of(json.loads(edited))
        except ValueError:
            with pytest.raises(json.JSONDecodeError):
                parts.read(edited)
        else:
            valid += 1
            assert wanted_of(parts.read(edited)) == expected
    assert 100 < valid < 1400
