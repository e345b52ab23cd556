"""The record of what ran."""

import asyncio
import hashlib
import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import nbformat
import pytest

from hermes_host import Host, HostError, Origin
from hermes_host.storage.history.notebook import as_notebook
from hermes_host.storage.history.reading import Filter, find
from tests.support import PROGRAM, until


@pytest.fixture
def state(rig):
    return rig.folder / "xdg_state_home/hermes-kernel"


async def test_each_cell_and_call_is_recorded_and_can_be_found(rig, server, state):
    rig.configure(grants={"ask": ["s/w"]}, max_output_bytes=500)
    host = await rig.host()
    session = await host.session("work")
    code = "from hermes_tools import call\ncall('s/f', {'q': 'private'})\ncall('s/w')\n'done'"
    first = await session.execute(
        code, label="it's %", approve=lambda _: "call", origin=Origin("mcp", "editor")
    )
    await session.execute("print('x' * 9999)\ncall('s/w')")

    [record] = await host.history(first.id)
    expected = {"code": code, "label": "it's %", "source": "mcp", "client": "editor"}
    expected |= {"session": "work", "folder": str(rig.workspace), "status": "success"}
    assert record.items() >= (expected | {"result": "'done'", "tool_calls_made": 2}).items()
    read, write = record["calls"]
    assert (read["tool"], read["outcome"], read["sent"], write["approval"]) == (
        "f",
        "ok",
        True,
        "call",
    )
    assert (len(read["arguments_hash"]), read["arguments"]) == (64, None)
    assert read["duration_seconds"] > 0

    [failed] = await host.history(status="error", whole=True)
    assert len(failed["output"]) <= 500
    assert [(c["outcome"], c["reason"]) for c in failed["calls"]] == [("denied", "not_approved")]
    assert failed["calls"][0]["arguments_hash"] == hashlib.sha256(b"{}").hexdigest()
    for filters, count in [
        ({}, 2),
        ({"text": "IT'S %"}, 1),
        ({"text": "' OR 1=1 --"}, 0),
        ({"tool": "s/f"}, 1),
        ({"tool": "mcp__s__w"}, 2),
        ({"session": "other"}, 0),
        ({"source": "python"}, 1),
        ({"since": time.time()}, 0),
        ({"limit": 1}, 1),
    ]:
        assert len(await host.history(**filters)) == count, filters
    assert (state / "history.sqlite3").stat().st_mode & 0o77 == 0

    notebook = nbformat.from_dict(as_notebook((await host.history(whole=True))[::-1]))
    nbformat.validate(notebook)
    assert [cell.outputs[-1].output_type for cell in notebook.cells] == ["execute_result", "error"]
    assert notebook.cells[0].source == code

    rig.configure(history={"arguments": "full"})
    result = await session.execute("call('s/f', {'q': 1})")
    assert (await host.history(result.id))[0]["calls"][0]["arguments"] == {"q": 1}
    rig.configure(history={"enabled": False})
    assert (await session.execute("1")).id is None
    assert len(await host.history()) == 3


@pytest.mark.shared_kernel
async def test_a_call_that_may_write_is_on_disk_before_it_is_sent(rig, state):
    rig.configure(grants={"allow": ["host/pay"]})

    @(await rig.host()).tool
    def pay():
        return find(state, Filter(), 1, whole=True)[0]

    seen = await rig.value("call('host/pay')")
    assert seen["status"] == "running"
    assert [(c["tool"], c["outcome"], c["sent"]) for c in seen["calls"]] == [
        ("pay", "running", None)
    ]


async def test_without_a_usable_history_reads_go_on_and_writes_are_refused(rig, server, state):
    rig.configure(grants={"allow": ["s/w"]})
    state.mkdir(parents=True)
    (state / "history.sqlite3").write_text("not a database" * 100)
    result = await rig.run("from hermes_tools import call\ncall('s/f')\ncall('s/w')")
    assert [(call.tool, call.sent) for call in result.calls] == [("f", True), ("w", False)]
    assert "history.enabled" in result.error
    assert "history.enabled" in result.warning
    assert (server.calls, result.tool_calls_made) == (["f"], 1)

    (state / "history.sqlite3").unlink()
    assert (await rig.run("call('s/w')")).status == "success"
    assert [cell["status"] for cell in await (await rig.host()).history()] == ["success", "error"]


async def test_it_opens_whole_after_a_host_is_killed_mid_cell(rig, state):
    server = rig.add_server()
    rig.configure(grants={"allow": ["s/w"]})
    await rig.run("'before'")
    code = "from hermes_tools import call\ncall('s/w', {'sleep': 600})"
    host = await rig.host()
    with subprocess.Popen([PROGRAM, "exec", code, "--config", str(rig.path)]) as doomed:
        await until(lambda: server.calls)
        assert (await host.history())[0]["status"] == "running"
        doomed.kill()
    dead, earlier = await host.history(whole=True)
    assert (dead["status"], dead["code"], dead["source"]) == ("host_died", code, "cli")
    assert [(call["tool"], call["outcome"]) for call in dead["calls"]] == [("w", "unknown")]
    assert earlier["result"] == "'before'"
    with closing(sqlite3.connect(state / "history.sqlite3")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_several_hosts_write_at_once(rig, state):
    async def work(name):
        async with Host(rig.path) as host:
            session = await host.session(name)
            for number in range(30):
                await session.execute(str(number))
                await host.history(limit=1)

    await asyncio.gather(*map(work, "abc"))
    cells = find(state, Filter(status="success"), 1000)
    assert sorted(cell["session"] for cell in cells) == sorted("abc" * 30)
    assert list((state / "hosts").iterdir()) == []


async def test_old_records_are_pruned_by_age_and_by_size(rig, state):
    async with Host(rig.path) as host:
        await (await host.session()).execute("'old'")
    with closing(sqlite3.connect(state / "history.sqlite3")) as database, database:
        database.execute("UPDATE cells SET started_at = started_at - 31 * 86400")
    rig.configure(history={"max_size": "300kB"})
    await rig.run("'new'")
    host = await rig.host()
    assert [cell["preview"] for cell in await host.history()] == ["'new'"]
    for number in range(20):
        await rig.run(f"print('{number}' * 20_000)")
    kept = await host.history(limit=100)
    assert 2 < len(kept) < 12
    assert "19" in kept[0]["preview"]


async def test_the_first_format_opens_and_a_later_one_is_left_alone(rig, state):
    state.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "formats/history-1.sqlite3", state / "history.sqlite3")
    [record] = find(state, Filter(), 10, whole=True)
    assert (record["output"], record["calls"][0]["tool"]) == ("9.5\n", "price")
    assert json.dumps(record)
    with closing(sqlite3.connect(state / "history.sqlite3")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(HostError, match="format 99"):
        await (await rig.host()).history()
