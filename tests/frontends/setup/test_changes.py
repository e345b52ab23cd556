"""Edits to files of any layout give the data that was meant, and can be taken back."""

import io
import json
from pathlib import Path

import json5
import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_host.config.formats.yaml_dialect import new_yaml
from hermes_host.frontends.setup.changes import Change, EditedFile, value_at
from hermes_host.frontends.setup.plan import FilePlan


def commented_yaml(data):
    yaml, stream = new_yaml(), io.StringIO()
    yaml.default_flow_style = False
    yaml.dump(data, stream)
    return f"# kept\n{stream.getvalue()}"


NAMES = ["a", "b.c", 'd"/*', "é"]
lists = st.lists(st.sampled_from(["x", "// y", "]},"]), max_size=2, unique=True)
sections = st.dictionaries(st.sampled_from(NAMES), lists, min_size=1)
documents = st.dictionaries(st.sampled_from(NAMES), sections, min_size=1)
changes = st.builds(
    Change,
    st.sampled_from(["set", "remove", "add", "drop"]),
    st.tuples(*[st.sampled_from(NAMES)] * 2),
    lists,
)
LAYOUTS = [
    ("c.json", json5.loads, lambda data: json.dumps(data, separators=",:")),
    ("c.json", json5.loads, lambda data: json.dumps(data, indent=1).replace("\n", " // kept\n")),
    ("c.json", json5.loads, lambda data: json.dumps(data).replace(": ", ": /* kept */ ")),
    ("c.json", json5.loads, lambda data: json5.dumps(data, indent="\t", trailing_commas=True)),
    ("c.toml", tomlkit.loads, lambda data: f"# kept\n{tomlkit.dumps(data)}"),
    ("c.yaml", lambda text: new_yaml().load(text), commented_yaml),
]


def without_order(data):
    return {
        (k, name): sorted(items)
        for k, inner in data.items()
        for name, items in inner.items()
        if items
    }


@pytest.mark.parametrize(("name", "parse", "write"), LAYOUTS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(documents, changes)
def test_a_change_and_its_inverse(name, parse, write, data, change):
    text, old = write(data), value_at(data, change.keys, [])
    (file := EditedFile(Path(name), text.encode())).make(change)
    edited = file.content()
    meant = {
        "set": change.value,
        "remove": [],
        "add": [*old, *(item for item in change.value if item not in old)],
        "drop": [item for item in old if item not in change.value],
    }
    assert value_at(parse(edited.decode()), change.keys, []) == meant[change.action]
    assert edited.count(b"kept") == text.count("kept") or (change.action == "set" and old)
    restored = FilePlan(Path(name), tuple(file.inverse)).applied_to(edited)[0]
    assert without_order(parse(restored.decode())) == without_order(data)


@pytest.mark.parametrize(
    ("name", "text"), [("c.json", ""), ("c.json", "{ }"), ("c.yaml", "# kept")]
)
def test_a_file_with_nothing_in_it_yet(name, text):
    (file := EditedFile(Path(name), text.encode())).make(Change("add", ("a", "b"), [1]))
    assert new_yaml().load(file.content()) == {"a": {"b": [1]}}
    assert file.content().count(b"kept") == text.count("kept")
