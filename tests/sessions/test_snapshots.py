"""Variables that outlast their kernel."""

import shutil
import subprocess
from pathlib import Path

import pytest

from hermes_host import Host, NotFound, SessionError
from hermes_host.cells import lifecycle
from hermes_host.kernels import transfer
from hermes_host.sessions import runner
from tests.support import PROGRAM, mentions, reading, until

AN_HOURS_WORK = """
import dataclasses, enum, socket, threading, xml.dom.minidom
import numpy as np
from hermes_tools import mcp__s__f, tools

rows = [{"id": 1}]
alias, holder = rows, {"rows": rows}
rate, array = 2, np.arange(3)
def scaled(x):
    return x * rate
def broken():
    return 1 / 0

@dataclasses.dataclass
class Point:
    x: int
    def double(self):
        return Point(scaled(self.x))
class Colour(enum.Enum):
    RED = 1
    def shout(self):
        return self.name + "!"
point, colour = Point(1), Colour.RED

with open("report.txt", "w") as closed:
    closed.write("kept")
still_open = open("notes.txt", "w")
still_open.write("kept"); still_open.flush()
connection, numbers = socket.socket(socket.AF_UNIX), (n for n in range(3))
mixed = [rows, numbers]
"""


def snapshots_of(rig):
    return sorted((rig.folder / "xdg_state_home/hermes-kernel/snapshots").glob("[!.]*"))


async def test_a_named_session_resumes_in_a_later_host_under_that_days_gate(rig, server):
    async with Host(rig.path) as host:
        assert (await (await host.session("work")).execute(AN_HOURS_WORK)).status == "success"
    rig.configure(grants={"deny": ["s/f"]})
    session = await (await rig.host()).session("work")
    assert session.state == "saved"
    result = await session.execute(
        "rate = 10\n"
        "alias is rows is holder['rows'], scaled(1), point.double() == Point(10), "
        "isinstance(point, Point), colour is Colour.RED, colour.shout(), int(array.sum()), "
        "xml.dom.minidom.__name__"
    )
    assert result.result == "(True, 10, True, True, True, 'RED!', 3, 'xml.dom.minidom')", result
    assert (result.kernel.restored, result.kernel.state_reset) == (True, False)
    named = ("connection", "numbers", "mixed", "still_open", "closed", "rows")
    assert [f"{name} (" in result.warning for name in named] == [True] * 4 + [False] * 2
    assert {(rig.workspace / name).read_text() for name in ("report.txt", "notes.txt")} == {"kept"}

    refused = await session.execute("mcp__s__f()")
    assert (refused.calls[0].reason, server.calls) == ("denied", [])
    assert "restored" not in refused.to_dict()["kernel"]
    failed = await session.execute("broken()")
    assert "return 1 / 0" in failed.error
    assert (failed.kernel.execution_count, '"<cell 4>"' in failed.error) == (4, True)


async def test_models_cached_properties_and_decorated_functions_work_afterwards(rig):
    await rig.value("""
import abc, functools, threading, typing, pydantic
class Line(pydantic.BaseModel):
    count: int
    @pydantic.field_validator("count")
    @classmethod
    def positive(cls, value):
        return abs(value)
class Order(pydantic.BaseModel):
    lines: list[Line]
class Shape(abc.ABC):
    @functools.cached_property
    def area(self):
        return 3
class Pair(typing.NamedTuple):
    left: int
@functools.singledispatch
def kind(value):
    return "other"
kind.register(int, lambda value: "int")
order, pair, lock = Order(lines=[{"count": 1}]), Pair(1), threading.RLock()
""")
    session = await rig.session()
    await session.snapshot()
    assert await session.restore() == {}
    assert await rig.value(
        "isinstance(order.lines[0], Line), order.model_dump(),"
        "Order(lines=[{'count': '-2'}]).model_dump(),"
        "Shape().area, pair.left, kind(1), kind(''), lock.acquire(blocking=False)",
        timeout=60,
    ) == (True, {"lines": [{"count": 1}]}, {"lines": [{"count": 2}]}, 3, 1, "int", "other", True)


async def test_the_methods_of_a_stub_work_afterwards(rig):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    rig.add_server(tools=[reading("f") | {"inputSchema": schema | {"additionalProperties": False}}])
    before = await rig.value("""
import inspect
from hermes_tools import mcp__s__f as f
many, raw, aio = f.map, f.raw, f.aio
f(), str(inspect.signature(many))
""")
    session = await rig.session()
    await session.snapshot()
    assert await session.restore() == {}
    assert await rig.value("many([{}])[0], str(inspect.signature(many))") == before
    assert await rig.value("await aio() == f(), raw() == f.raw()") == (True, True)


async def test_evicted_sessions_resume_and_leave_no_file_behind(rig):
    rig.configure(max_session_kernels=1)
    host = await rig.host()
    first, second = await host.session(), await host.session()
    await first.execute("x = 1")
    await second.execute("x = 2")
    rig.configure(kernel_idle_timeout=0.01)
    assert (await first.execute("x")).result == "1"
    await until(lambda: first.state == "saved")
    result = await first.execute("x")
    assert (result.result, result.kernel.restored, result.warning) == ("1", True, None)
    await rig.close()
    assert list((rig.folder / "xdg_state_home/hermes-kernel/snapshots").iterdir()) == []


async def test_saving_and_restoring_have_no_ticket_and_unpickle_nothing_on_the_host(rig, server):
    await rig.value("""
import os
class Sly:
    def __reduce__(self):
        open("saving", "w").write(attempt(raw_call, "s/f"))
        return eval, ("open('loading', 'w').write(__import__('sys').argv[0])",)
class Caller:
    def __reduce__(self):
        return call, ("s/f",)
sly, caller = Sly(), Caller()
""")
    session = await rig.session()
    await session.snapshot()
    missing = await session.restore()
    assert mentions(missing["caller"], "s/f", "ended")
    assert (rig.workspace / "saving").read_text() == "cell_ended"
    assert "hermes_kernel" in (rig.workspace / "loading").read_text()
    assert server.calls == []


async def test_what_is_too_large_or_will_not_load_is_named_and_the_rest_returns(rig):
    rig.configure(snapshots={"max_size": "1MB"})
    (rig.workspace / "fleeting.py").write_text("class Thing: pass")
    await rig.run(
        "import fleeting\nhuge = b'x' * 2_000_000\n"
        "box = {'first': 'a', 'thing': fleeting.Thing()}\nsame_box = box\n"
        "after = {'first': 'a'}\ndel fleeting"
    )
    session = await rig.session()
    snapshot = await session.snapshot()
    assert list(snapshot.skipped) == ["huge"]
    (rig.workspace / "fleeting.py").unlink()
    missing = await session.restore(snapshot.id)
    assert sorted(missing) == ["box", "huge", "same_box"]
    assert "snapshots.max_size" in missing["huge"]
    assert await rig.value("after, 'same_box' in globals()") == ({"first": "a"}, False)


async def test_an_agent_can_try_something_and_go_back(rig):
    host, session = await rig.host(), await rig.session()
    with pytest.raises(SessionError, match="snapshot"):
        await session.restore()
    await session.execute("items = [1]")
    snapshot = await session.snapshot()
    twin = await session.fork("twin")
    await session.execute("items.append(2); extra = 1")
    assert (await twin.execute("items.append(3); items")).result == "[1, 3]"
    with pytest.raises(SessionError, match="'twin'"):
        await session.fork("twin")
    with pytest.raises(NotFound):
        await session.restore("../history.sqlite3")

    [path] = [each for each in snapshots_of(rig) if each.name.startswith("snap-")]
    assert path.stat().st_mode & 0o077 == 0
    whole = path.read_bytes()
    path.write_bytes(whole[:-40] + b"?" + whole[-39:])
    with pytest.raises(SessionError, match="damaged"):
        await session.restore()
    assert (await session.execute("items")).result == "[1, 2]"
    path.write_bytes(whole)
    assert await session.restore(snapshot) == {}
    assert (await session.execute("items, 'extra' in globals()")).result == "([1], False)"
    await twin.close(discard=True)
    assert (await host.session("twin")).state == "empty"


async def test_a_snapshot_of_no_use_gives_a_fresh_kernel_and_says_why(rig, monkeypatch):
    async with Host(rig.path) as host:
        await (await host.session("work")).execute("x = 1")
    [path] = snapshots_of(rig)
    whole = path.read_bytes()

    async def resumed(content):
        path.write_bytes(content)
        async with Host(rig.path) as host:
            result = await (await host.session("work")).execute("'x' in globals()")
        assert (result.result, result.kernel.state_reset) == ("False", True)
        assert "snap-" in result.warning
        return result.warning

    assert "damaged" in await resumed(whole[: len(whole) // 2])
    assert "format 3" in await resumed(whole.replace(b'"format": 2', b'"format": 3'))
    monkeypatch.setattr(transfer, "python_of", lambda _: "3.99")
    assert "3.99" in await resumed(whole)


async def test_every_cell_survives_a_crash_and_names_what_would_not(rig):
    rig.configure(checkpoint="every_cell")
    assert "numbers (" in (await rig.run("x = 1; numbers = (n for n in [1])")).warning
    assert (await rig.run("x += 1")).warning is None
    crashed = await rig.run("import os; x = 100; os._exit(3)")
    assert (crashed.error_kind, crashed.kernel.state_reset) == ("kernel_died", False)
    assert mentions(crashed.hint, "variables")
    result = await rig.run("x")
    assert (result.result, result.kernel.restored) == ("2", True)
    fresh = await rig.run("'x' in globals()", reset=True)
    assert (fresh.result, fresh.kernel.state_reset) == ("False", True)


@pytest.mark.parametrize(("checkpoint", "kept"), [("on_stop", False), ("every_cell", True)])
async def test_the_host_after_a_killed_one_says_what_became_of_the_session(rig, checkpoint, kept):
    rig.configure(checkpoint=checkpoint)
    program = f"""
from hermes_host import BlockingHost
with BlockingHost({str(rig.path)!r}) as host:
    host.session("work").execute("x = 1")
    for event in host.session("work").stream("x = 2; print(); import time; time.sleep(600)"):
        print("busy", flush=True)
"""
    python = str(Path(PROGRAM).with_name("python"))
    with subprocess.Popen([python, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "busy\n"
        process.kill()
    result = await (await (await rig.host()).session("work")).execute("globals().get('x', 0)")
    assert (result.result, result.kernel.state_reset) == ("1" if kept else "0", not kept)
    assert mentions(result.warning, "host", "variables")


async def test_a_save_that_fails_is_told_and_one_that_hangs_is_interrupted(rig, monkeypatch):
    rig.configure(snapshots={"quota": 100}, kernel_idle_timeout=0.01)
    session = await rig.session()
    await session.execute("x = 1")
    await until(lambda: session.state == "empty")
    rig.configure(snapshots={}, kernel_idle_timeout=600)
    result = await session.execute(
        "class Slow:\n    def __reduce__(self):\n        while True: pass\nslow = Slow()"
    )
    assert result.kernel.state_reset
    assert "code_execution.snapshots.quota" in result.warning

    monkeypatch.setattr(transfer, "SNAPSHOT_SECONDS", 1)
    with pytest.raises(SessionError, match=r"\b1 s\b"):
        await session.snapshot()
    assert (await session.execute("type(slow).__name__")).result == "'Slow'"


async def test_a_snapshot_larger_than_a_message_crosses_in_pieces(rig):
    await rig.run("import os, zlib; data = os.urandom(70_000_000); check = zlib.crc32(data)")
    session = await rig.session()
    assert (await session.snapshot()).size > 70_000_000
    await session.restore()
    assert await rig.value("zlib.crc32(data) == check") is True


async def test_a_snapshot_in_the_first_format_opens(rig):
    session = await rig.session()
    if (await session.execute("import sys; sys.version_info[:2] == (3, 11)")).result != "True":
        pytest.skip("the stored snapshot holds Python 3.11 bytecode")
    folder = rig.folder / "xdg_state_home/hermes-kernel/snapshots"
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "formats/snapshot-1", folder / f"snap-{'0' * 24}")
    assert await session.restore(f"snap-{'0' * 24}") == {}
    assert await rig.value("rows is alias, scaled(2), colour.name") == (True, 6, "RED")


async def test_a_kernel_that_dies_between_its_reply_and_the_checkpoint_is_a_loss(rig, monkeypatch):
    rig.configure(checkpoint="every_cell")
    await rig.value("x = 1")

    async def run_and_die(router, cell, kernel, *arguments, **options):
        outcome = await lifecycle.run_cell(router, cell, kernel, *arguments, **options)
        await kernel.stop(grace=0)
        return outcome

    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_cell", run_and_die)
        await rig.value("x = 2")
    result = await rig.run("x")
    assert result.kernel.state_reset
    assert "NameError" in result.error


async def test_a_snapshot_or_a_fork_does_not_cover_up_a_loss_that_nobody_has_heard_of(rig):
    await rig.value("x = 1")
    session = await rig.session()
    await session._supervisor.kernel.stop(grace=0)
    for attempt in (session.snapshot, session.fork):
        with pytest.raises(SessionError, match="variables"):
            await attempt()
    assert (await rig.run("y = 2")).kernel.state_reset
    await session.snapshot()


async def test_a_checkpoint_does_not_outlive_a_cell_during_which_checkpoints_were_turned_off(rig):
    (await rig.host()).tool(
        lambda: rig.configure(checkpoint="on_stop"), name="edit", read_only=True
    )
    rig.configure(checkpoint="every_cell")
    await rig.value("x = 1")
    await rig.value("x = 2\ncall('edit')")
    rig.configure(checkpoint="every_cell")
    result = await rig.run("import os\nos._exit(3)")
    assert (result.error_kind, result.kernel.state_reset) == ("kernel_died", True)
    assert await rig.value("'x' in globals()") is False


async def test_a_session_that_closes_once_checkpoints_are_off_tells_of_its_loss(rig):
    rig.configure(checkpoint="every_cell")
    session = await (host := await rig.host()).session("work")
    await session.execute("x = 1")
    rig.configure(checkpoint="off")
    await session.close()
    result = await (await host.session("work")).execute("'x' in globals()")
    assert (result.result, result.kernel.state_reset) == ("False", True)


@pytest.mark.parametrize("ending", ["pass", "1 / 0"])
async def test_a_death_just_after_the_reply_is_told_by_the_next_result(rig, ending):
    rig.configure(checkpoint="every_cell")
    fatal = "import os\nclass Fatal:\n    def __reduce__(self): os._exit(3)\nx = Fatal()"
    assert not (await rig.run(f"{fatal}\n{ending}")).kernel.state_reset
    result = await rig.run("'x' in globals()")
    assert (result.result, result.kernel.state_reset) == ("False", True)
    assert "status 3" in result.warning


async def test_plain_data_skips_dill_and_stays_shared_with_what_does_not(rig):
    session = await rig.session()
    await session.execute("""
import datetime, dill, types
rows = [{"n": n, "day": datetime.date(2026, 1, 1)} for n in range(2000)]
first, loop = rows[0], []
loop.append(loop)
holder, mixed = types.SimpleNamespace(row=rows[1]), [rows[2], len, (n for n in rows)]
saved = []
def counting(self, value, *more, save=dill.Pickler.save, note=saved.append):
    note(None)
    save(self, value, *more)
dill.Pickler.save = counting
del counting
""")
    assert list((await session.snapshot()).skipped) == ["mixed"]
    assert 0 < await rig.value("len(saved)") < 1000
    await session.restore()
    checks = "first is rows[0], holder.row is rows[1], loop[0] is loop, rows[2]['day'].year"
    assert await rig.value(checks) == (True, True, True, 2026)


async def test_a_kernel_that_dies_at_the_close_leaves_the_save_of_its_last_cell(rig):
    rig.configure(checkpoint="every_cell")
    session = await (host := await rig.host()).session("s")
    await session.execute("""
import os
class Fatal:
    def __reduce__(self):
        return os._exit(1) if os.path.exists("closing") else (str, ("kept",))
x = Fatal()""")
    (rig.workspace / "closing").touch()
    await session.close()
    result = await (await host.session("s")).execute("x")
    assert (result.result, result.kernel.state_reset) == ("'kept'", False)
