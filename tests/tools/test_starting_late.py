"""A server with a stored listing waits until a cell needs it."""

import json
import time

import psutil
import pytest

from hermes_host import Host
from hermes_host.notebook.attach_server import cards_folder
from hermes_host.tools.servers.listing import NEEDS_PERSON
from hermes_stubs.names import may_call
from tests.frontends.wire import STATELESS, served
from tests.support import mentions, reading, until, writing

PRICE = reading(
    "price",
    description="Says what a product costs.",
    inputSchema={"type": "object", "properties": {"sku": {"type": "string"}}},
)


def late(host):
    host.catalog.use_stored_listings(starts_late=True)
    return host


async def store_listings(rig):
    async with late(Host(rig.path)) as host:
        await host.wait_for_servers()
    return host.catalog.config().state_folder / "listings"


async def late_host(rig):
    rig._host = late(Host(rig.path))
    await rig._host.start()
    return rig._host


def started(host):
    return {name for name, server in host.catalog.servers.items() if server.started_at}


async def test_questions_about_tools_are_answered_with_no_server_started(rig):
    flagged = [
        reading("ask", _meta={NEEDS_PERSON: True}),
        reading("inner", _meta={"ui": {"visibility": ["app"]}}),
    ]
    rig.add_server(tools=[PRICE, writing("w"), *flagged], instructions="Amounts are in cents.")

    async def answers(host):
        discovery = host.context.discovery
        return [
            await host.search_tools("costs"),
            await host.search_tools("cents"),
            await host.describe("s/price"),
            await host.describe("tools.s.w"),
            await host.describe("s"),
            await discovery.stub("mcp__s__price"),
            await discovery.visible(),
            await host.stubs(),
            host.tool_definition(),
        ]

    async with late(Host(rig.path)) as host:
        live = await answers(host)
    host = await late_host(rig)
    assert await answers(host) == live
    assert mentions(live[2], "sku", "costs")
    assert mentions(live[4], "cents")
    assert started(host) == set()


async def test_the_gate_decides_on_the_live_listing_alone(rig):
    server = rig.add_server(tools=[reading("f"), writing("w"), reading("gone")])
    await store_listings(rig)
    server.set(tools=[writing("f"), reading("w"), reading("new")])
    await late_host(rig)
    outcomes = await rig.attempts("s/f", "s/w", "s/gone", "s/new")
    assert outcomes == ("not_read_only", "sent", "unknown_tool", "sent")


@pytest.mark.parametrize("name", ["mcp__s__w", "mcp__s__new"])
async def test_a_stub_that_the_stored_listing_would_refuse_is_looked_up_live(rig, server, name):
    await store_listings(rig)
    server.set(tools=[reading("w"), reading("new")])
    assert (await (await late_host(rig)).context.discovery.stub(name))["name"] == name


async def test_a_stored_listing_does_not_settle_a_name_that_two_servers_could_have(rig):
    first = rig.add_server("a", tools=[reading("x")])
    rig.add_server("a__b", tools=[writing("w")])
    await store_listings(rig)
    first.set(tools=[writing("b__w")])
    rig.configure(grants={"allow": ["mcp__a__b__w"]})
    await late_host(rig)
    assert await rig.attempts("a__b/w") == ("not_read_only",)


async def test_a_cell_starts_what_it_names_or_calls_and_nothing_else(rig):
    for name in "abcd":
        rig.add_server(name)
    rig.configure_server("d", lazy=False)
    await store_listings(rig)
    host = await late_host(rig)
    assert started(host) == {"d"}
    await rig.value("hermes_tools.describe('mcp__a__f'), hermes_tools.search_tools('b/f')")
    assert started(host) == {"d"}
    await rig.value("if False: tools.a.f()")
    assert started(host) == {"a", "d"}
    assert await rig.value("call(chr(98) + '/f')['tool']") == "f"
    assert started(host) == {"a", "b", "d"}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("tools.my_db.query()", True),
        ("hermes_tools.tools ['my-db']['a b']()", True),
        ("from hermes_tools import mcp__my_db__query", True),
        ("call( 'my-db/query', sql='1')", True),
        ("print(describe('mcp__my_db__query'), describe(\"tools.my_db.query\"))", False),
        ("describe('x'); tools.my_db.query()", True),
        ("my_db = open('my-db/file'); tools.my_db2.query(); mcp__my_db2__query()", False),
    ],
)
def test_what_counts_as_naming_a_server(code, expected):
    assert may_call(code, "my-db") is expected


async def test_a_changed_entry_or_another_folder_is_listed_at_once(rig, monkeypatch):
    for name in ("same", "changed", "here"):
        rig.add_server(name)
    for name in ("same", "changed"):
        rig.configure_server(name, cwd=str(rig.workspace))
    await store_listings(rig)
    rig.configure_server("same", timeout=9, trust="untrusted")
    rig.configure_server("changed", env={"MODE": "other"})
    rig.add_server("new")
    (elsewhere := rig.folder / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    host = await late_host(rig)
    assert started(host) == {"changed", "here", "new"}
    assert "mcp__here__f" in host.tool_definition()["description"]


async def test_a_listing_of_yesterday_is_renewed_at_the_first_cell(rig, server):
    folder = await store_listings(rig)
    for path in folder.iterdir():
        stored = json.loads(path.read_text())
        path.write_text(json.dumps(stored | {"listed_at": time.time() - 25 * 3600}))
    async with late(Host(rig.path)) as host:
        assert started(host) == set()
        host.catalog.prepare_for_cell("1")
        assert started(host) == {"s"}
        await host.wait_for_servers()
    host = await late_host(rig)
    host.catalog.prepare_for_cell("1")
    assert started(host) == set()


async def test_a_server_that_fails_at_its_late_start_gives_the_usual_error(rig):
    program = rig.folder / "program"
    entry = rig.add_server().entry
    program.write_text(f"#!/bin/sh\nexec {entry['command']} {' '.join(entry['args'])}\n")
    program.chmod(0o755)
    rig.configure_server(command=str(program), args=[])
    await store_listings(rig)
    program.write_text("#!/bin/sh\necho the licence has run out >&2\nexit 3\n")
    host = await late_host(rig)
    async with rig.cell() as cell:
        assert await cell.attempt("s/f") == "ToolUnavailable"
    assert mentions(cell.error, "s", "licence", 3)
    assert any(mentions(warning, "s", "licence") for warning in host.warnings())
    assert "mcp__s__f" not in host.tool_definition()["description"]


async def test_an_entry_can_make_a_server_lazy_in_any_host(rig, server):
    rig.configure_server(lazy=True, idle_timeout_seconds=1)
    async with Host(rig.path) as host:
        await host.wait_for_servers()
        assert [mentions(each, "idle_timeout_seconds") for each in host.warnings()] == [True]
    assert await rig.value("1 + 1") == 2
    assert len(server.pids) == 1


async def test_a_stored_listing_holds_no_secret(rig):
    secret = "sk-7f3a9c2e51b84d06"
    schema = {"type": "object", "properties": {"key": {"default": secret}}}
    rig.add_server(tools=[reading("f", inputSchema=schema)], instructions=f"Use {secret}.")
    rig.configure_server(env={"API_KEY": secret})
    texts = [path.read_text() for path in (await store_listings(rig)).iterdir()]
    assert [("default" in text, secret in text) for text in texts] == [(True, False)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2025-11-25", STATELESS])
async def test_a_window_that_runs_no_cell_is_one_small_process(rig, version):
    used, unused = rig.add_server("used"), rig.add_server("unused")
    rig.configure(spare_kernel=True)
    await store_listings(rig)
    sdk_marker = rig.folder / "sdk was imported"
    (rig.folder / "sitecustomize.py").write_text(
        "import sys\n"
        "sys.addaudithook(lambda event, details: event == 'import' and details[0] == 'mcp' "
        f"and open({str(sdk_marker)!r}, 'w').close())\n"
    )
    with served(rig, version=version, PYTHONPATH=str(rig.folder)) as wire:
        wire.greet()
        assert "mcp__unused__f" in wire.ask("tools/list")["tools"][0]["description"]
        state = Host(rig.path).catalog.config().state_folder
        await until(lambda: list(cards_folder(state).glob("*")))
        assert wire.ask("resources/list")["resources"] == []
        [host] = psutil.Process(wire.process.pid).children(recursive=True)
        assert not sdk_marker.exists()

        code = "from hermes_tools import tools\nprint(tools.used.f()['tool'])"
        assert wire.call(code=code)["structuredContent"]["output"] == "f\n"
        assert sdk_marker.exists()
        assert (len(used.pids), len(unused.pids)) == (2, 1)
        assert host.children()


@pytest.mark.slow
async def test_an_idle_window_is_told_when_its_tools_change(rig, server):
    await store_listings(rig)
    with served(rig) as wire:
        wire.greet()
        wire.ask("tools/list")
        assert wire.ask("ping") == {}
        rig.configure(grants={"allow": ["s/w"]})
        wire.next("notifications/tools/list_changed")
        assert "mcp__s__w" in wire.ask("tools/list")["tools"][0]["description"]
    assert len(server.pids) == 1
