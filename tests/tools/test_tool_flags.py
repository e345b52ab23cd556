"""A tool's `_meta` can require a person's approval, or hide the tool from the model."""

import pytest

from hermes_host.tools.servers.listing import NEEDS_PERSON
from tests.tools.test_approvals import Person

READ = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
TOOLS = [
    {"name": "peek", **READ, "_meta": {NEEDS_PERSON: True}},
    {"name": "pay", "inputSchema": {"type": "object"}, "_meta": {NEEDS_PERSON: True}},
    {"name": "panel_inner", **READ, "_meta": {"ui": {"visibility": ["app"]}}},
    {"name": "panel_outer", **READ, "_meta": {"ui": {"visibility": ["app", "model"]}}},
]


@pytest.fixture(autouse=True)
def _flagged_tools(server):
    server.set(tools=TOOLS)


@pytest.mark.parametrize("tool", ["s/peek", "s/pay"])
async def test_each_call_needs_an_approval_despite_a_hint_a_rule_or_an_earlier_answer(
    rig, server, tool
):
    rig.configure(grants={"allow": ["s/pay"]})
    person = Person("cell", "no")
    async with rig.cell(approve=person.answer) as cell:
        assert [await cell.attempt(tool) for _ in range(2)] == ["sent", "not_approved"]
    assert len(server.calls) == 1
    assert NEEDS_PERSON in person.asked[0].rule


async def test_the_flag_grants_nothing(rig, server):
    person = Person()
    async with rig.cell(approve=person.answer) as cell:
        assert await cell.attempt("s/pay") == "not_read_only"
        rig.configure(grants={"allow": [{"tool": "s/pay", "when": {"n": 1}}]})
        assert await cell.attempt("s/pay", n=2) == "arguments_not_allowed"
    assert (person.asked, server.calls) == ([], [])


async def test_a_tool_that_is_not_for_the_model_is_hidden_and_refused(rig, server):
    rig.configure(grants={"allow": ["s/*"]})
    async with rig.cell() as cell:
        assert await cell.attempt("s/panel_inner") == "not_exposed"
        assert await cell.attempt("s/panel_outer") == "sent"
    found = await (await rig.host()).context.discovery.search("panel", 10)
    assert [row["name"] for row in found] == ["mcp__s__panel_outer"]
