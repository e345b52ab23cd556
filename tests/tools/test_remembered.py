"""Remembered answers, and batches past the budget for writes, on a running host."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from hermes_host import Host, HostError, NotFound
from hermes_host.cells.guest import GuestCell, guest_request
from hermes_host.frontends.doctor import config_section
from hermes_host.storage import remembered as storage
from hermes_kernel.errors import BudgetExceeded
from tests.support import CellWithNoKernel, mentions, run_in_process, until, writing

SECRET = "sk-a-very-secret-value-1"


class Person:
    """Gives these answers in turn, and then refuses."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def __call__(self, request):
        self.asked.append(request)
        return self.answers.pop(0) if self.answers else "none"


@pytest.fixture
def server(rig):
    rig.configure(grants={"otherwise": "ask"}, state_dir=str(rig.folder / "state"))
    return rig.add_server()


@pytest.fixture
def store(rig):
    return storage.RememberedStore(rig.folder / "state")


async def attempt(rig, person=None, tool="s/w", **arguments):
    async with rig.cell(approve=person) as cell:
        return await cell.attempt(tool, **arguments)


async def attempt_in(context, person=None, **arguments):
    guest = GuestCell(context, guest_request("", approve=person))
    try:
        return await CellWithNoKernel(guest).attempt("s/w", **arguments)
    finally:
        await guest.close()


async def test_an_answer_is_remembered_named_listed_and_forgotten(rig, server):
    person, host = Person("always"), await rig.host()
    assert await attempt(rig, person, to="ann", body="one") == "sent"
    assert await attempt(rig, to="ann", body="two") == "sent"
    assert await attempt(rig, to="eve", body="two") == "not_approved"
    [rule] = await host.remembered()
    assert rule.words == person.asked[0].remembers["always"]
    assert mentions(rule.words, "s/w", "to", '"ann"', "body")
    assert person.asked[0].project == rule.workspace == str(rig.workspace)
    verdict = await host.why("s/w", {"to": "ann"})
    assert (verdict.verdict, rule.id in verdict.rule) == ("allow", True)
    _, second, first = [cell["calls"][0] for cell in await host.history(whole=True)]
    assert (first["approval"], second["approval"], second["rule"]) == ("always", None, verdict.rule)

    listed = json.loads(run_in_process("remembered", "--json", "--config", rig.path).stdout)
    assert [row["id"] for row in listed] == [rule.id]
    assert rule.words in run_in_process("remembered", "--config", rig.path).stdout
    assert run_in_process("forget", rule.id, "--config", rig.path).returncode == 0
    assert await attempt(rig, to="ann", body="two") == "not_approved"
    assert run_in_process("forget", rule.id, "--config", rig.path).returncode == 1
    with pytest.raises(NotFound):
        await host.forget(rule.id)


async def test_a_rule_stays_with_its_workspace_identity_server_and_schema(rig, server):
    rig.configure(catalog_max_age=0)
    host = await rig.host()
    assert await attempt(rig, Person("always_any"), a=1) == "sent"
    assert await attempt(rig, b=2) == "sent"
    for scope in (
        {"workspace": rig.folder / "servers"},
        {"identity": "u", "workspace": rig.workspace},
    ):
        assert await attempt_in((await host.session(**scope)).context) == "not_approved"
    server.set(tools=[writing("w", inputSchema={"type": "object", "properties": {"c": {}}})])
    assert await attempt(rig) == "not_approved"
    server.set(tools=[writing("w")])
    assert await attempt(rig) == "sent"
    rig.configure_server(**rig.add_server("other").entry)
    assert await attempt(rig) == "not_approved"


async def test_the_rules_of_an_identity_are_listed_and_forgotten_too(rig, server):
    host = await rig.host()
    context = (await host.session(identity="u")).context
    assert [await attempt_in(context, Person("always")), await attempt_in(context)] == ["sent"] * 2
    [rule] = await host.remembered()
    assert (rule.identity, await attempt(rig)) == ("u", "not_approved")
    await host.forget(rule.id)
    assert await attempt_in(context) == "not_approved"


async def test_it_lifts_new_host_for_that_host_alone(rig, server):
    assert await attempt(rig, Person("always"), "s/f", url="https://a.test/1") == "sent"
    assert await attempt(rig, None, "s/f", url="https://a.test/2?q=1") == "sent"
    assert await attempt(rig, None, "s/f", url="https://b.test/1") == "not_approved"


async def test_a_batch_is_remembered_call_by_call(rig, server):
    async with rig.cell(approve=Person("always")) as cell:
        shown = [{"to": "a", "file": "x"}, {"to": "b", "file": "y"}]
        assert await cell.map("s/w", shown) == ["sent"] * 2
    async with rig.cell(approve=(person := Person())) as cell:
        crossed = {"to": "a", "file": "y"}
        assert await cell.map("s/w", [*shown, crossed]) == ["sent", "sent", "not_approved"]
    assert [request.batch for request in person.asked] == [[crossed]]


async def test_a_call_that_was_refused_stays_so_when_a_later_answer_covers_it(rig, server):
    async with rig.cell(approve=Person("no", "always")) as cell:
        calls = [{"body": "refused"}, {"body": "fine"}]
        number = await cell.guest.handle(
            {"op": "announce", "target": "s/w", "calls": calls, "stops": False}
        )
        outcomes = [await cell._call("s/w", calls[n], [number, n]) for n in (1, 0)]
    assert outcomes == ["sent", "not_approved"]


async def test_it_is_neither_offered_nor_obeyed_where_a_person_must_be_asked(rig, server):
    rig.configure(catalog_max_age=0)
    host = await rig.host()
    await attempt(rig, Person("always_any"))
    person = Person()
    session = await host.session(policy={"grants": {"ask": ["s/w"]}})
    assert await attempt_in(session.context, person) == "not_approved"
    server.set(tools=[writing("w", _meta={"anthropic/requiresUserInteraction": True})])
    assert await attempt(rig, person) == "not_approved"
    assert [request.remembers for request in person.asked] == [{}, {}]
    assert await attempt(rig, Person("always"), n=1) == "sent"
    assert len(await host.remembered()) == 1


async def test_a_file_is_remembered_by_its_folder_unless_it_is_protected(rig, server):
    async def write(name, person=None):
        return await attempt(
            rig, person, "host/write_file", path=f"{rig.workspace}/{name}", content=name[0]
        )

    assert await write("src/a.py", Person("always")) == "sent"
    person = Person()
    names = ("src/b.py", "src/../c.py", "src/deep/d.py", "src/.mcp.json")
    assert [await write(name, person) for name in names] == ["sent", *["not_approved"] * 3]
    assert [bool(request.remembers) for request in person.asked] == [True, True, False]


async def test_no_secret_is_stored(rig, server, store):
    rig.configure_server(env=server.entry.get("env", {}) | {"API_TOKEN": SECRET})
    person = Person("always", "always")
    await attempt(rig, person, key=SECRET)
    await attempt(rig, person, to="ann", body=SECRET)
    assert [list(request.remembers) for request in person.asked] == [
        ["always_any"],
        ["always", "always_any"],
    ]
    assert (len(store.rules()), SECRET in store.path.read_text()) == (1, False)


async def test_a_damaged_store_allows_nothing_and_is_reported_and_left_alone(rig, server, store):
    await attempt(rig, Person("always_any"))
    whole = store.path.read_text()
    for damaged in (
        whole[:-9],
        "[]",
        whole.replace('"format": 1', '"format": 2'),
        whole.replace('"patterns": []', '"patterns": 1'),
    ):
        store.path.write_text(damaged)
        async with rig.cell(approve=(person := Person("always"))) as cell:
            assert [await cell.attempt("s/w") for _ in "12"] == ["sent", "not_approved"]
            assert any(str(store.path) in warning for warning in cell.guest._cell.warnings)
        assert (person.asked[0].remembers, store.path.read_text()) == ({}, damaged)
    section = await config_section((await rig.host()).catalog)
    assert (section.status, str(store.path) in section.lines[-1]) == ("warning", True)


async def test_writers_lose_nothing_and_the_store_is_bounded(rig, server, store, monkeypatch):
    await attempt(rig, Person("always"))
    [rule] = store.rules()

    def add(n):
        storage.RememberedStore(store.path.parent).add(replace(rule, id=str(n)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(12)))
    assert len(store.rules()) == 13
    monkeypatch.setattr(storage, "MAX_RULES", 13)
    with pytest.raises(HostError, match="forget"):
        add(99)
    assert await attempt(rig, Person("always"), n=1) == "sent"
    assert (await attempt(rig, n=1), len(store.rules())) == ("not_approved", 13)


async def test_an_open_request_ends_once_another_host_stores_a_rule_for_it(rig, server):
    rig.configure(approval_inbox=True)
    pending = (await rig.host()).context.shared.approvals
    waiting = []
    for to in ("ann", "eve"):
        waiting.append(asyncio.create_task(attempt(rig, to=to)))
        await until(lambda: len(pending.inbox()) == len(waiting))
    for_ann, for_eve = pending.inbox()
    async with Host(rig.path) as other:
        await attempt_in(other.context, Person("always"), to="ann")
    assert (await waiting[0], pending.outcome(for_ann.id)) == ("sent", "covered")
    assert pending.answer(for_eve.id, "no")
    assert await waiting[1] == "not_approved"


@pytest.mark.parametrize("grants", [{}, {"allow": ["s/w"]}])
async def test_a_batch_past_the_write_budget_asks_once(rig, server, grants):
    rig.configure(grants={"otherwise": "ask", **grants}, max_write_calls=2, max_tool_calls=6)
    await attempt(rig, Person("always_any"))
    calls = [{"n": n} for n in range(4)]
    for answer, expected in {
        "batch": ["sent"] * 4,
        "cell": ["budget", "budget", "sent", "sent"],
        "call": ["not_approved"] * 3 + ["sent"],
        "always": ["not_approved"] * 3 + ["sent"],
        "no": ["not_approved"] * 4,
    }.items():
        async with rig.cell(approve=(person := Person(answer))) as cell:
            assert sorted(await cell.map("s/w", calls)) == expected
        [request] = person.asked
        assert (request.batch, request.remembers) == (calls, {})
        assert mentions(request.rule, "max_write_calls", 2)
    async with rig.cell(approve=Person("batch", "batch")) as cell:
        await cell.map("s/w", calls)
        assert await cell.attempt("s/w") == "budget"
        with pytest.raises(BudgetExceeded, match="max_tool_calls"):
            await cell.map("s/w", calls)


async def test_the_write_budget_holds_without_otherwise_ask_and_at_zero(rig, server):
    for otherwise, limit in (("deny", 1), ("ask", 0)):
        rig.configure(grants={"otherwise": otherwise, "allow": ["s/w"]}, max_write_calls=limit)
        async with rig.cell(approve=Person("batch")) as cell:
            with pytest.raises(BudgetExceeded, match="max_write_calls"):
                await cell.map("s/w", [{}, {}])
    assert server.calls == []
