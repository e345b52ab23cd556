"""What a long or crowded run must not cost: memory, files, variables and handles."""

import gc
import json
import logging
import os
import signal
import tracemalloc

import pytest

from hermes_host import Host
from hermes_host.cells import history_recorder
from hermes_host.frontends import console
from hermes_host.kernels import connection, slots
from hermes_host.serving.operations import directory
from hermes_host.storage.quota import QuotaFolder
from tests.frontends.endpoint import Endpoint
from tests.support import PRELUDE, mentions, reading, seen_by_a_cell_as, text_reply, until


@pytest.mark.parametrize("call", ["tools.s.f", "tools.s.w"])
@pytest.mark.shared_kernel
async def test_finished_cells_are_freed_without_the_collector(rig, server, call):
    code = f"[attempt({call}, text='x' * 2_000_000, size=1) for _ in range(5)]"
    await rig.value("tools.s.f()")
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(3):
            await rig.value(code)
        await rig.value("1")
        assert tracemalloc.get_traced_memory()[0] < 5_000_000
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.shared_kernel
async def test_a_large_call_is_judged_and_recorded_as_a_small_one_is(rig):
    schema = {"properties": {"rows": {"items": {"type": "integer"}}}}
    server = rig.add_server(tools=[reading("f", inputSchema=schema)])
    code = "[attempt(tools.s.f, size=1, rows=[*range(30_000), last]) for last in (1, 'a')]"
    assert await rig.value(code) == ["x", "InvalidArguments"]
    [cell] = await (await rig.host()).history(whole=True)
    text = json.dumps(server.arguments[0], sort_keys=True, separators=",:")
    assert (
        cell["calls"][0]["arguments_hash"]
        == history_recorder.hashlib.sha256(text.encode()).hexdigest()
    )


async def test_a_body_of_countless_values_is_refused_and_text_like_them_is_not(rig):
    with Endpoint(rig) as endpoint:
        async with endpoint.http() as http:
            for path in ("/v1/exec", "/mcp"):
                reply = await http.post(path, json={"code": ["\\", *[[]] * 30_000]})
                assert (reply.status_code, mentions(reply.text, "values")) == (400, True)
            code = "len('" + '\\\\",[{' * 100_000 + "')"
            assert (await http.post("/v1/exec", json={"code": code})).json()["result"] == "500000"


@pytest.mark.shared_kernel
async def test_an_artifact_costs_no_count_of_the_others_and_keeps_its_own_name(rig, monkeypatch):
    sweeps, sweep = [], QuotaFolder._sweep
    monkeypatch.setattr(QuotaFolder, "_sweep", lambda *given: sweeps.append(1) or sweep(*given))
    names = [f"{n}.csv" for n in range(20)] + ["0.csv", "notes.html"]
    result = await rig.run(
        f"from hermes_tools import artifact\nfor name in {names}: artifact(name, 'same')"
    )
    host = await rig.host()
    assert [(await host.artifact(each.id))[0].name for each in result.artifacts] == names
    assert len(sweeps) == 1


async def test_snapshots_keep_the_small_the_shared_and_the_odd(rig):
    rig.configure(snapshots={"max_size": "10MB"})
    code = """
import numpy as np
class Refused(Exception):
    def __init__(self, code, why):
        super().__init__(f"{code}: {why}")
        self.code = code
large, p, q = {"k": [b"l" * 9_000_000]}, b"p" * 2_000_000, b"q" * 2_000_000
whole = np.arange(12).reshape(3, 4); part, error = whole[1:, ::-2], Refused(7, "no")"""
    await rig.value(code)
    session = await rig.session()
    assert list(await session.restore(await session.snapshot())) == ["large"]
    assert await rig.value("part[0, 0] = -1; int(whole[1, 3]), str(error), error.code") == (
        -1,
        "7: no",
        7,
    )


async def test_a_frozen_kernel_is_given_up_when_it_does_not_answer(rig, monkeypatch):
    monkeypatch.setattr(connection, "_LIFE_SECONDS", 0.5)
    rig.configure(max_session_kernels=1)
    frozen = seen_by_a_cell_as(await rig.value("import os; os.getpid()"))
    frozen.send_signal(signal.SIGSTOP)
    await (await (await rig.host()).session()).execute("1")
    result = await rig.run("1")
    assert (result.kernel.state_reset, "frozen" in result.warning) == (True, True)


async def test_sessions_that_keep_displacing_each_other_are_told_why(rig, monkeypatch, caplog):
    monkeypatch.setattr(slots, "_MANY_DELAYS", 2)
    rig.configure(max_session_kernels=1)
    sessions = [await (await rig.host()).session() for _ in range(2)]
    with caplog.at_level(logging.WARNING):
        warnings = [(await session.execute("x = 1")).warning for session in sessions * 2]
    assert warnings == [None, None, None, *caplog.messages]
    assert mentions(warnings[-1], "max_session_kernels", 1)


async def test_new_handles_push_out_empty_ones_first(rig, monkeypatch):
    monkeypatch.setattr(directory, "MAX_HANDLES", 3)
    handles = directory.Handles(await rig.host())
    key, session = await handles.add(None)
    await session.execute("x = 1")
    for _ in range(5):
        await handles.add(None)
    assert (await handles.find(key), len(handles.all())) == (session, 3)


async def test_a_killed_hosts_unnamed_variables_go_when_the_next_starts(rig):
    rig.configure(state_dir=str(rig.folder / "state"))
    os.makedirs(folder := rig.folder / "state/snapshots")
    (folder / ".draft-dead+1").touch()
    async with Host(rig.path):
        await until(lambda: not os.listdir(folder))


@pytest.mark.shared_kernel
async def test_a_label_and_a_tools_error_stay_text(rig, server):
    reply = text_reply("\x1b]0;title\x07", isError=True)
    count = r"print(ascii(str(error)).count('\\\\x1b'))"
    code = f"{PRELUDE}try: tools.s.f(reply={reply})\nexcept ToolError as error: {count}"
    assert (await rig.run(code, label="sums\n0123456789ab  success")).output == "1\n"
    cells = await (await rig.host()).history()
    assert "\n".join(console.reply_lines("get_history", {"cells": cells})).count("\n") == 0
