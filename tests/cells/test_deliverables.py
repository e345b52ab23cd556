"""`log`, `emit` and `artifact`."""

import hashlib
import json
import os
import time
from itertools import groupby

import pytest

from hermes_host import Artifact, Emit, End, Log, NotFound, Output
from hermes_host.cells import deliverables
from tests.support import mentions

IMPORTS = "from hermes_tools import artifact, emit, log\n"


@pytest.mark.shared_kernel
async def test_they_stream_in_order_cost_no_budget_and_are_in_the_result(rig):
    rig.configure(max_tool_calls=0)
    code = """
import datetime
log("read {rows:,} rows from {\\"a\\": 1} {unknown}", rows=1200, level="warning")
print("between", end=".")
emit({"day": datetime.date(2026, 1, 2), "n": None})
emit(None)
artifact("table.csv", "a,b\\n")["size"]
"""
    events = [event async for event in (await rig.session()).stream(IMPORTS + code)]
    kinds = [type(event) for event in events if not hasattr(event, "is_result")]
    assert [kind for kind, _ in groupby(kinds)] == [Log, Output, Emit, Artifact, End]
    reply, digest = events[-1].result.to_dict(), hashlib.sha256(b"a,b\n").hexdigest()
    assert reply["emits"] == [{"day": "2026-01-02", "n": None}, None]
    [record] = reply["logs"]
    assert record["message"] == 'read 1,200 rows from {"a": 1} {unknown}'
    assert (record["level"], record["fields"]) == ("warning", {"rows": 1200})
    assert record["template"].startswith("read {rows:,} rows")
    [reference] = reply["artifacts"]
    assert (reference["id"], reference["mime_type"], reply["result"]) == (digest, "text/csv", "4")
    stored, path = await (await rig.host()).artifact(reference["uri"])
    assert (stored.name, path.read_bytes(), path.stat().st_mode & 0o77) == (
        "table.csv",
        b"a,b\n",
        0,
    )


@pytest.mark.shared_kernel
async def test_bad_input_names_its_fault(rig):
    messages = await rig.value(f"""{IMPORTS}
def fault(work):
    try:
        work()
    except (ToolError, OSError) as error:
        return str(error)
[fault(work) for work in (
    lambda: emit({{"a": [float("nan")]}}),
    lambda: emit(object()),
    lambda: log("x", level="loud"),
    lambda: log("x", blob="x" * 20_000),
    lambda: artifact(b"data"),
    lambda: artifact("a", {{}}),
    lambda: artifact("a\\nb", ""),
    lambda: artifact("a", "", mime_type="text/html\\r\\nX: y"),
    lambda: artifact("missing.txt"),
)]""")
    expected = ("value.a[0]", "object", "level", "emit", "name", "dict")
    expected += ("printable", "mime_type", "missing.txt")
    for message, part in zip(messages, expected, strict=True):
        assert part in message


@pytest.mark.shared_kernel
async def test_artifacts_are_refused_whole_past_their_limits_and_expire(rig):
    rig.configure(artifacts={"max_size": "40MB", "quota": "50MB", "max_age": 3600})
    outcomes = await rig.value(f"""{IMPORTS}
def store(size, byte):
    open("big.bin", "wb").write(byte * size)
    try:
        return artifact("big.bin")["id"]
    except ToolError as error:
        return str(error)
store(40_000_001, b"a"), store(40_000_000, b"b"), store(20_000_000, b"c"), store(0, b"")""")
    assert "artifacts.max_size" in outcomes[0]
    assert "artifacts.quota" in outcomes[2]
    host = await rig.host()
    _, path = await host.artifact(outcomes[1])
    assert hashlib.sha256(path.read_bytes()).hexdigest() == outcomes[1]
    assert (await host.artifact(outcomes[3]))[0].size == 0
    assert len(list(path.parent.iterdir())) == 4

    os.truncate(path, 39_000_000)  # A power cut can leave it so.
    with pytest.raises(NotFound):
        await host.artifact(outcomes[1])
    os.truncate(path, 40_000_000)
    os.utime(path, (time.time() - 4000,) * 2)
    for wrong in (outcomes[1], "../../history.sqlite3"):
        with pytest.raises(NotFound):
            await host.artifact(wrong)
    assert len(await rig.value("store(20_000_000, b'c')")) == 64
    assert not path.exists()


@pytest.mark.shared_kernel
async def test_a_flood_leaves_the_reply_bounded_and_every_emit_reachable(rig, monkeypatch):
    monkeypatch.setattr(deliverables, "MAX_EMITS", 300)
    monkeypatch.setattr(deliverables, "MAX_LOGS", 100)
    rig.configure(max_output_bytes=2000)
    code = "print('x' * 9999)\nfor n in range(999):\n    log(f'{n}')\n    emit([n] * 10)"
    result = await rig.run(IMPORTS + code)
    assert mentions(result.error, "emit", 300, "artifact")
    reply = json.loads(text := result.to_json())
    assert len(text.encode()) < 4000
    assert (reply["emits"][0], reply["emits_total"], len(result.emits)) == ([0] * 10, 300, 300)
    assert (reply["logs"][-1]["message"], reply["logs_total"], len(result.logs)) == (
        "300",
        301,
        100,
    )
    lines = await rig.value(f"open({reply['emits_spill_path']!r}).read().splitlines()")
    assert list(map(json.loads, lines)) == result.emits

    huge = await rig.run("emit('x' * 1_000_000)")
    assert (huge.to_dict()["emits_total"], len(huge.emits[0])) == (1, 1_000_000)
    assert len(huge.to_json()) < 4000


@pytest.mark.shared_kernel
async def test_work_left_by_an_earlier_cell_delivers_nothing(rig):
    await rig.value(f"""{IMPORTS}
import threading
go, seen = threading.Event(), []
late = threading.Thread(target=lambda: (go.wait(), seen.append(attempt(emit, 1))))
late.start()""")
    result = await rig.run("go.set(); late.join(); seen")
    assert (result.result, result.emits) == ("['cell_ended']", [])
