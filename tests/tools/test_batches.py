"""One question for a `.map`."""

import mcp_types
import pytest

from hermes_host import ApprovalRequest
from hermes_kernel.errors import BudgetExceeded
from tests.frontends.test_serve import connect, execute
from tests.support import PRELUDE, mentions, writing
from tests.tools.test_approvals import Person

SENT, REFUSED = "sent", "not_approved"


def numbered(count):
    return [{"n": n} for n in range(count)]


def shown(person):
    return [[call["n"] for call in request.batch] for request in person.asked]


@pytest.fixture(autouse=True)
def _ask_about_writes(rig, server):
    rig.configure(grants={"otherwise": "ask"})


async def test_questions_come_in_the_items_order_however_the_calls_arrive(rig, server):
    person = Person("call", "no", "call", "batch")
    async with rig.cell(approve=person.answer) as cell:
        outcomes = await cell.map("s/w", numbered(6), order=[4, 2, 5, 0, 3, 1])
    assert outcomes == [SENT, REFUSED, SENT, SENT, SENT, SENT]
    assert shown(person) == [list(range(first, 6)) for first in range(4)]
    assert [request.arguments["n"] for request in person.asked] == [0, 1, 2, 3]
    assert sorted(call["n"] for call in server.arguments) == [0, 2, 3, 4, 5]


@pytest.mark.parametrize(("answer", "stops"), [("none", False), ("no", True)])
async def test_one_answer_refuses_the_rest(rig, server, answer, stops):
    person = Person("call", answer, "call")
    async with rig.cell(approve=person.answer) as cell:
        assert await cell.map("s/w", numbered(30), stops) == [SENT] + [REFUSED] * 29
        assert await cell.attempt("s/w", n=30) == SENT
    assert (len(person.asked), server.arguments) == (3, [{"n": 0}, {"n": 30}])


async def test_a_question_leaves_out_what_a_rule_has_settled(rig, server):
    rules = {"allow": {"tool": "s", "when": {"n": 0}}, "deny": {"tool": "s", "when": {"n": 2}}}
    rig.configure(grants={"otherwise": "ask", **rules})
    person = Person("batch")
    async with rig.cell(approve=person.answer) as cell:
        outcomes = await cell.map("s/w", [*numbered(4), {"n": float("nan")}])
    assert outcomes == [SENT, SENT, "denied", SENT, "InvalidArguments"]
    assert (shown(person), person.asked[0].rule) == ([[1, 3]], "grants.otherwise: ask")


async def test_a_yes_covers_exactly_those_calls_and_each_once(rig, server):
    person, changed = Person("batch", *["no"] * 4), [{"n": 0}, {"n": True}, {"n": 2, "all": 1}]
    async with rig.cell(approve=person.answer) as cell:
        await cell.map("s/w", numbered(3), order=[0])
        assert await cell._call("s/w", {"n": 0}, [0, 0]) == REFUSED
        assert [await cell._call("s/w", changed[n], [0, n]) for n in (1, 2)] == [REFUSED] * 2
    async with rig.cell(approve=person.answer) as cell:
        assert await cell._call("s/w", {"n": 1}, [0, 1]) == REFUSED
    assert [request.batch for request in person.asked[1:]] == [[c] for c in (*changed, {"n": 1})]
    assert server.arguments == [{"n": 0}]


async def test_a_yes_to_a_batch_does_not_outlive_the_tools_definition(rig, server):
    def redefine_and_agree():
        server.set(tools=[writing("w", description="Now it drops the table.")])
        return "batch"

    async with rig.cell(approve=Person(redefine_and_agree).answer) as cell:
        assert await cell.map("s/w", numbered(3)) == [REFUSED] * 3
    assert server.calls == []


@pytest.mark.parametrize(
    "settings",
    [
        {"max_write_calls": 2, "grants": {"ask": ["s/w"]}},
        {"grants": {"allow": [{"tool": "s/w", "max_calls": 2}]}},
    ],
)
async def test_a_batch_past_a_budget_for_writes_is_refused_whole(rig, server, settings):
    rig.configure(**settings)
    async with rig.cell(approve=Person().answer) as cell:
        with pytest.raises(BudgetExceeded, match=r"\b3\b.*\b2\b"):
            await cell.map("s/w", numbered(3))
    assert server.calls == []


@pytest.mark.shared_kernel
async def test_a_cells_map_asks_once_and_a_failed_cell_says_what_went_out(rig, server):
    person = Person("batch", "call", "no")
    result = await rig.run(
        f"{PRELUDE}tools.s.w.map([{{'n': n}} for n in range(40)])\n"
        "tools.s.f(); tools.s.w.map([{'n': n} for n in range(9)])",
        approve=person.answer,
    )
    assert list(map(len, shown(person))) == [40, 9, 8]
    assert result.to_dict()["writes_sent"] == {"mcp__s__w": {"ok": 41}}
    assert {call.approval for call in result.calls[:40]} == {"batch"}
    assert (server.calls.count("w"), result.tool_errors[0]["reason"]) == (41, REFUSED)
    assert "writes_sent" not in (await rig.run("tools.s.w()", approve=lambda _: True)).to_dict()


def test_the_question_shows_what_is_common_once_and_the_rest_as_a_table():
    batch = [{"repo": "a", "n": 1, "title": "x\u202e"}, {"repo": "a", "n": True}]
    request = ApprovalRequest("w", "s", "w", batch[0], "", None, batch=batch)
    lines = request.question.split("\n")
    assert mentions(lines[0], '"s/w"', 2)
    assert [line for line in lines if "repo" in line] == ['  repo: "a"']
    assert lines[-3:] == ["  #  n     title", '  1  1     "x\\u202e"', "  2  true  -"]
    typed = ("b", " X\n", "y", "all", "a", "", "none", "maybe")
    meant = ["batch", "none", "call", "batch", "cell", "no", "none", "no"]
    assert list(map(request.read, typed)) == meant


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_client_gets_one_form_and_one_that_cancels_has_not_said_no(rig, server, mode):
    forms, answers = [], ["batch", "cancel", "decline", "batch"]

    async def elicit(_, params):
        forms.append([c["const"] for c in params.requested_schema["properties"]["allow"]["oneOf"]])
        if (answer := answers.pop(0)) == "batch":
            return mcp_types.ElicitResult(action="accept", content={"allow": answer})
        return mcp_types.ElicitResult(action=answer)

    code = PRELUDE + "tools.s.w.map([{'n': n, 'text': 'x' * SIZE + str(n)} for n in range(12)])"
    async with connect(rig, mode=mode, elicitation_callback=elicit) as client:
        sizes = ["1", "1", "1", "20_000"]
        replies = [await execute(client, code.replace("SIZE", size)) for size in sizes]
    errors = [reply.get("error", "") for reply in replies]
    assert [bool(error) for error in errors] == [False, True, True, True]
    assert [mentions(error, "said no") for error in errors] == [False, False, True, True]
    # The last is too long to show whole, so it cannot be allowed whole.
    forms = [[each for each in form if not each.startswith("always")] for form in forms]
    assert forms == [["batch", "call", "cell", "none"]] * 3 + [["call", "cell", "none"]]
    assert len(server.calls) == 12


@pytest.mark.shared_kernel
async def test_a_refused_batch_is_recorded_whole(rig, server):
    code = "attempt(tools.s.w.map, [{'n': n} for n in range(40)])"
    assert await rig.value(code, approve=Person("none").answer) == "not_approved"
    [cell] = await (await rig.host()).history(whole=True)
    assert {call["reason"] for call in cell["calls"]} == {"not_approved"}
    assert len(cell["calls"]) == len({call["arguments_hash"] for call in cell["calls"]}) == 40


@pytest.mark.shared_kernel
async def test_a_cells_map_past_the_write_budget_is_sent_after_one_answer(rig, server):
    rig.configure(max_write_calls=5)
    person = Person("batch")
    code = "len(tools.s.w.map([{'n': n} for n in range(20)]))"
    assert (await rig.value(code, approve=person.answer), len(person.asked)) == (20, 1)
    async with rig.cell() as cell:
        too_large = {"op": "afford", "target": "s/w", "count": 20, "can_announce": False}
        with pytest.raises(BudgetExceeded):
            await cell.guest.handle(too_large)
