"""What a signature offers is accepted, and a key that it does not name is noticed."""

import pytest

from hermes_host.tools.arguments import ArgumentRules
from hermes_stubs.render.signatures import signature
from hermes_stubs.schema.interface import meant_as
from hermes_stubs.spec import ToolId, ToolSpec
from tests.support import PRELUDE, mentions, reading

TEXT, NULL = {"type": "string"}, {"type": "null"}


def of(**properties):
    return {"type": "object", "properties": properties}


def signature_of(schema):
    return signature(ToolSpec(ToolId("s", "f"), "", schema), "f")


@pytest.mark.parametrize(
    "owner",
    [
        TEXT,
        TEXT | {"default": None},
        TEXT | {"nullable": False},
        TEXT | {"nullable": True},
        TEXT | {"anyOf": [TEXT, NULL]},
        TEXT | {"oneOf": [TEXT, NULL]},
        TEXT | {"enum": ["a", None]},
        *(
            {"nullable": True, **each}
            for each in (
                *({"enum": ["a"]}, {"const": "a"}, {"$ref": "#/$defs/name"}),
                *({"allOf": [TEXT]}, {"anyOf": [TEXT]}, {"oneOf": [TEXT, {"type": "boolean"}]}),
            )
        ),
    ],
)
def test_null_passes_exactly_where_the_signature_offers_it(owner):
    schema = of(owner=owner, rows={"items": of(owner=owner)}) | {"$defs": {"name": TEXT}}
    rules, is_offered = ArgumentRules(schema), "| None" in signature_of(schema)
    for arguments in ({"owner": None}, {"rows": [{"owner": None}]}):
        assert (rules.problem(arguments) is None) == is_offered
    assert (rules.problem({"owner": "a"}), bool(rules.problem({"owner": 5}))) == (None, True)


async def test_a_required_argument_with_a_default_can_be_left_out(rig):
    inner = of(scale={"enum": ["css", "device"], "default": "css"}) | {"required": ["scale"]}
    schema = of(**inner["properties"], page=TEXT, more=inner) | {"required": ["scale", "page"]}
    server = rig.add_server(tools=[reading("f", inputSchema=schema)])
    assert "= 'css'" in signature_of(schema)
    assert '{"scale"?:' in signature_of(schema)
    await rig.run(PRELUDE)
    assert (await rig.run("tools.s.f(page='a', more={})")).status == "success"
    assert mentions((await rig.run("tools.s.f()")).error, "'page'")
    assert server.arguments == [{"page": "a", "more": {}}]


@pytest.mark.shared_kernel
async def test_a_slip_is_refused_and_any_other_key_is_sent_with_a_warning(rig):
    where = {"anyOf": [of(status=TEXT), NULL]}
    schema = of(
        query=TEXT, limit={}, rows={"type": "array", "items": where}, free={"type": "object"}
    )
    open_one = reading("g", inputSchema=schema | {"additionalProperties": True})
    server = rig.add_server(tools=[reading("f", inputSchema=schema), open_one])
    await rig.run(PRELUDE)
    checked = await rig.run("print('ran'); tools.s.f(query='a', limt=5)")
    assert (checked.error_kind, mentions(checked.error, "'limt'", "'limit'")) == ("check", True)
    for arguments, complaint in [
        ({"limt": 5}, "'limt' 'limit'"),
        ({"rows": [{}, {"stauts": "a"}]}, "'rows[1].stauts'"),
    ]:
        assert mentions(
            (await rig.run(f"given = {arguments}; tools.s.f(**given)")).error, *complaint.split()
        )
    assert server.calls == []

    warned = await rig.run("tools.s.f(debug=1, rows=[{'x': 1}] * 9); tools.s.f(limit=1, limt=2)")
    assert mentions(warned.warning, "mcp__s__f", "'debug'", "'rows.x'")
    assert mentions(warned.warning, "'limt'")
    quiet = await rig.run("tools.s.f(free={'any': 1}, limit={'a': 1}); tools.s.g(limt=5)")
    assert (quiet.warning, len(server.calls)) == (None, 4)


def test_what_counts_as_a_slip():
    declared = ["limit", "max_results", "start_date", "id", "arg1", "page"]
    slips = {"limits": "limit", "lmiit": "limit", "Limet": "limit", "maxResult": "max_results"}
    assert {given: meant_as(given, declared) for given in slips} == slips
    others = ["min_results", "start_time", "ids", "arg2", "per_page"]
    assert [meant_as(given, declared) for given in others] == [None] * 5
