"""A server's instructions and forms reach someone, and it gets its roots and its variables."""

import asyncio
import json
import os
import pty
import subprocess
import sys

import mcp_types
import pytest

from hermes_host.errors import HostError
from hermes_host.tools.approvals.cell import MAX_REFUSALS_IN_A_ROW
from hermes_host.tools.approvals.forms import Form
from hermes_host.tools.catalog import Catalog
from hermes_host.tools.servers.server import MAX_INSTRUCTIONS_LENGTH
from tests.frontends.test_serve import connect, execute
from tests.support import PROGRAM, until
from tests.tools.test_approvals import Person

FIELDS = {
    "city": {"type": "string", "title": "Where to"},
    "seats": {"type": "integer", "minimum": 1, "default": 1},
    "window": {"type": "boolean"},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": ["city"]}
MESSAGE = "Which trip?\x1b[2K\nAllow?"
FORM = {"method": "elicitation/create", "params": {"message": MESSAGE, "requestedSchema": SCHEMA}}
NO_FIELDS = {"message": "Delete all?", "requestedSchema": {"type": "object", "properties": {}}}
VALUES = {"city": "Oslo", "seats": 2}
ACCEPTED, DECLINED = {"action": "accept", "content": VALUES}, {"action": "decline"}
CANCELLED = {"action": "cancel"}
everywhere = pytest.mark.parametrize(
    "way",
    [{"era": era, "transport": by} for era in ("legacy", "modern") for by in ("stdio", "http")],
    ids=lambda way: " ".join(way.values()),
)


def told(server):
    return [entry["reply"] for entry in server.received("told")]


def warnings_of(cell):
    return list(cell.guest._cell.warnings)


@everywhere
async def test_instructions_are_described_and_found(rig, way):
    rig.add_server(instructions="Be kind.\nAmounts are in cents. " + "More. " * 5000, **way)
    host = await rig.host()
    text = await host.describe("s")
    assert "> Amounts are in cents." in text
    assert len(text) < MAX_INSTRUCTIONS_LENGTH + 300
    assert "describe('s')" in await host.describe("s/f")
    [row] = await host.context.discovery.search("cents", 5)
    assert (row["name"], row["summary"], row["callable"]) == ("s", "Amounts are in cents.", False)
    assert await host.context.discovery.search("zebra", 5) == []


@everywhere
async def test_a_form_goes_to_whoever_approves(rig, way):
    server, person = rig.add_server(**way), Person(VALUES, "no")
    async with rig.cell(approve=person.answer) as cell:
        assert [await cell.attempt("s/f", ask=FORM) for _ in range(2)] == ["sent", "sent"]
    assert told(server) == [ACCEPTED, DECLINED]
    request = person.asked[0]
    assert (request.server, request.tool, request.form) == ("s", "f", Form(MESSAGE, SCHEMA))
    assert json.dumps(MESSAGE) in request.question


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_nothing_but_fitting_values_accepts_a_form(rig, era):
    server = rig.add_server(era=era)
    answers = [True, "call", "batch", "cell", None, {"city": 1}, lambda: 1 / 0]
    for answer in answers:
        async with rig.cell(approve=Person(answer).answer) as cell:
            await cell.attempt("s/f", ask=FORM | {"params": NO_FIELDS})
            assert len(warnings_of(cell)) == 1
    async with rig.cell(approve=lambda request: request.read("y")) as cell:
        await cell.attempt("s/f", ask=FORM | {"params": NO_FIELDS})
    async with rig.cell() as cell:
        await cell.attempt("s/f", ask=FORM)
        assert "approval_inbox" in warnings_of(cell)[0]
    assert told(server) == [*[CANCELLED] * len(answers), DECLINED, CANCELLED]


async def test_a_form_that_cannot_be_shown_is_cancelled_and_a_server_cannot_ask_for_ever(rig):
    server, person = rig.add_server(era="modern"), Person(*["no"] * 20)
    nested = {"properties": {"a": {"type": "object"}}}
    odd = [{"mode": "url"}, None, NO_FIELDS | {"requestedSchema": nested}]
    odd.append(NO_FIELDS | {"message": "x" * 60_000})
    async with rig.cell(approve=person.answer) as cell:
        for params in odd:
            await cell.attempt("s/f", ask=FORM | {"params": params})
        assert (told(server), len(warnings_of(cell))) == ([CANCELLED] * 4, 4)
        for _ in range(MAX_REFUSALS_IN_A_ROW + 1):
            await cell.attempt("s/f", ask=FORM)
    assert len(person.asked) == MAX_REFUSALS_IN_A_ROW


@pytest.mark.slow
async def test_no_clock_runs_while_a_form_is_open(rig, server):
    async def think(_):
        await asyncio.sleep(2.5)  # Longer than both limits, which is what is tested.
        return VALUES

    await rig.run("from hermes_tools import tools\ntools.s.f()")
    rig.configure_server("s", **server.entry, timeout=2)
    assert await rig.value(f"tools.s.f(ask={FORM})", approve=think, timeout=2) == ACCEPTED


async def test_a_call_that_was_denied_meanwhile_is_not_sent_again_with_the_values(rig):
    def deny_and_answer(_):
        rig.configure(grants={"deny": ["s/f"]})
        return VALUES

    server = rig.add_server(era="modern")
    async with rig.cell(approve=deny_and_answer) as cell:
        assert await cell.attempt("s/f", ask=FORM) == "ToolUnavailable"
    assert (server.calls, told(server)) == (["f"], [])


@pytest.mark.parametrize(("transport", "reply"), [("stdio", CANCELLED), ("http", ACCEPTED)])
async def test_a_form_never_goes_to_another_cell(rig, tmp_path, transport, reply):
    server, other = rig.add_server(transport=transport), Person()
    async with (
        rig.cell(approve=other.answer) as first,
        rig.cell(approve=lambda _: VALUES) as second,
    ):
        waiting = asyncio.create_task(first.attempt("s/f", wait_for=str(tmp_path / "go")))
        await until(lambda: server.calls)
        await second.attempt("s/f", ask=FORM)
        (tmp_path / "go").touch()
        await waiting
    assert (told(server), other.asked) == ([reply], [])


async def test_the_inbox_takes_only_values_that_fit_and_a_form_ends_with_its_call(rig, server):
    rig.configure(approval_inbox=True)
    host = await rig.host()
    inbox = host.context.shared.approvals.inbox
    async with rig.cell() as cell:
        call = asyncio.create_task(cell.attempt("s/f", ask=FORM))
        await until(inbox)
        [request] = await host.approvals()
        for wrong in ("call", {}, VALUES | {"seats": 0}, VALUES | {"more": 1}):
            with pytest.raises(HostError):
                await host.answer(request.id, wrong)
        await host.answer(request.id, VALUES)
        await call

        call = asyncio.create_task(cell.attempt("s/f", ask=FORM))
        await until(inbox)
        call.cancel()
        await until(lambda: len(told(server)) == 2)
        assert (told(server), inbox()) == ([ACCEPTED, CANCELLED], [])


async def test_a_form_is_filled_in_line_by_line_until_its_values_fit():
    lines = iter(["y", "Oslo", "none", "", "yes", "Oslo", "", "n", ""])

    async def ask(_):
        return next(lines)

    form = Form(MESSAGE, SCHEMA)
    assert await form.ask_by_lines("", ask) == {"city": "Oslo", "seats": 1, "window": False}
    assert await form.ask_by_lines("", ask) is None


ASKING = f"from hermes_tools import tools\ntools.s.f(ask={FORM})"


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "era"), [("legacy", "modern"), ("auto", "legacy")])
async def test_an_mcp_client_shows_the_form_as_the_servers(rig, mode, era):
    server, shown, replies = rig.add_server(era=era), [], [ACCEPTED, DECLINED, CANCELLED]

    async def elicit(_, params):
        shown.append(params)
        return mcp_types.ElicitResult(**replies[len(shown) - 1])

    async with connect(rig, mode=mode, elicitation_callback=elicit) as client:
        results = [await execute(client, ASKING) for _ in replies]
    assert told(server) == replies
    assert ["form" in result.get("warning", "") for result in results] == [False, True, True]
    assert shown[0].requested_schema == SCHEMA
    assert shown[0].message.startswith('The server "s" asks')


@pytest.mark.slow
def test_a_terminal_asks_for_each_field(rig, server):
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", login, PROGRAM, "exec", ASKING, "--config", str(rig.path)]
    lines = {b"[N] no: ": b"y", b"(text): ": b"Oslo", b"default 1): ": b"2", b"optional): ": b""}
    with subprocess.Popen(command, stdin=theirs):
        screen = b""
        for awaited, typed in lines.items():
            while not screen.endswith(awaited):
                screen += os.read(ours, 4096)
            os.write(ours, typed + b"\n")
    os.close(ours)
    os.close(theirs)
    assert told(server) == [ACCEPTED]
    assert b"\x1b[2K" not in screen


@pytest.fixture
def follow(monkeypatch):
    """Gives every server the fields that following a client sets."""

    def follow(**fields):
        def to_run(_, config):
            entries = config.mcp_servers.items()
            return {n: e.model_copy(update=fields) for n, e in entries}, config.state_folder

        monkeypatch.setattr(Catalog, "_to_run", to_run)

    return follow


def declared(server):
    """The capabilities that the host gave with its handshake, or with its call."""
    if handshakes := server.received("initialize"):
        return handshakes[0]["params"]["capabilities"]
    meta = server.received("tools/call")[0]["params"]["_meta"]
    return meta["io.modelcontextprotocol/clientCapabilities"]


@everywhere
async def test_a_server_gets_its_clients_roots(rig, follow, tmp_path, way):
    follow(roots=(tmp_path / "a b",))
    server = rig.add_server(**way)
    async with rig.cell() as cell:
        await cell.attempt("s/f", ask={"method": "roots/list"})
    assert told(server) == [{"roots": [{"uri": f"file://{tmp_path}/a%20b", "name": "a b"}]}]
    assert declared(server).keys() == {"roots", "elicitation"}


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_with_no_roots_none_are_declared_or_given(rig, era):
    server = rig.add_server(era=era)
    async with rig.cell() as cell:
        await cell.attempt("s/f", ask={"method": "roots/list"})
    assert declared(server) == {"elicitation": {"form": {}}}
    assert not any("roots" in reply for reply in told(server))


CLIENTS_VARIABLES = {"PATH": os.environ["PATH"], "DB": "postgres://u:pw@db", "MODE": "client's"}


async def test_a_followed_server_gets_its_clients_variables_and_a_cell_does_not(
    rig, follow, monkeypatch
):
    monkeypatch.setenv("DB", CLIENTS_VARIABLES["DB"])
    monkeypatch.setenv("HTTPS_PROXY", "http://only-the-hosts.test")
    follow(base_env=CLIENTS_VARIABLES, env={"MODE": "entry's"})
    server = rig.add_server(logs_surroundings=True)
    code = "import os\nfrom hermes_tools import tools\ntools.s.f()\nos.environ.get('DB')"
    assert await rig.value(f"{code} is None")
    given = server.received("surroundings")[0]["variables"]
    assert (given["DB"], given["MODE"]) == (CLIENTS_VARIABLES["DB"], "entry's")
    assert "HTTPS_PROXY" not in given


@pytest.mark.parametrize("limit", ["untrusted", "confined"])
async def test_a_server_that_is_held_back_gets_only_what_its_entry_names(rig, follow, limit):
    follow(base_env=CLIENTS_VARIABLES, env={"KEY": "given"})
    server = rig.add_server(logs_surroundings=True)
    reach = {"read": [server.entry["args"][2], sys.prefix], "write": [str(server.folder)]}
    rig.configure_server(**({"sandbox": reach} if limit == "confined" else {"trust": "untrusted"}))
    await rig.attempts("s/f")
    given = server.received("surroundings")[0]["variables"]
    assert (given["KEY"], given.get("DB"), given.get("MODE")) == ("given", None, None)
