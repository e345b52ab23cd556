"""Identities stay apart, and leave nothing behind."""

import asyncio
import gc
import os
import subprocess
import time
import weakref

import psutil
import pytest

from hermes_host import BlockingHost, Host, HostError, NotFound
from hermes_host.cells.context import SessionContext
from hermes_host.config.scope import SessionScope
from hermes_host.serving.http import embedded
from hermes_host.storage.snapshots import SnapshotStore
from tests import remote_machines
from tests.embedding.test_scopes import value
from tests.embedding.test_serving import run, served
from tests.support import mentions, until

STORE_ALL = """
import os
open('/tmp/kept', 'w').write(diary := {0!r})
open('diary.txt', 'w').write(diary)
hermes_tools.artifact('diary.txt')
os.makedirs('.hermes/scripts'); open('.hermes/scripts/mine.py', 'w').write('# ' + diary)
print(diary * 2000)
call('host/note', topic=diary)
"""


@pytest.fixture
def state(rig):
    rig.configure(state_dir=str(rig.folder / "state"))
    return rig.folder / "state"


async def store_all(host, identity):
    """Store something of every kind, and return the identity's folder."""
    host.add_tool("note", {}, lambda topic: None)
    async with await host.session("main", identity=identity, approve=lambda _: "always") as session:
        await value(session, STORE_ALL.format(f"{identity}'s diary"))
        await session.snapshot()
    folder = session.workspace.parent
    (folder / "session-packages/v1/key/pip-abi").mkdir(parents=True)
    return folder


def files_with(text, *folders):
    # Another process reads them, since closing a file drops this process's SQLite locks on it.
    found = subprocess.run(["grep", "-rlF", text, *folders], capture_output=True, text=True)
    return found.stdout.split()


@pytest.mark.slow
async def test_erasing_leaves_no_byte_of_an_identity_and_all_of_anothers(rig, state):
    rig.configure(grants={"otherwise": "ask"}, history={"arguments": "full"})
    host = await rig.host()
    anns, bobs = await store_all(host, "ann-17"), await store_all(host, "bob-18")
    kinds = {"workspace", "snapshots", "artifacts", "remembered.json", "session-files"}
    assert kinds <= {path.name for path in anns.iterdir()}
    before = sorted(bobs.rglob("*")), await host.history(identity="bob-18", whole=True)

    named = await host.session("main", identity="ann-17")
    await value(named, "import os\nfor _ in range(1200): os.mkdir('d'); os.chdir('d')")
    (rig.workspace / "given").write_text("the application's")
    elsewhere = await host.session(identity="ann-17", workspace=rig.workspace)
    running = elsewhere.submit("open('begun', 'w')\nwhile True: 'ann-17'")
    await until((rig.workspace / "begun").exists)
    places = state, host.context.shared.runtime.path
    assert any("history.sqlite3" in path for path in files_with("ann-17", *places))

    await asyncio.gather(host.erase("ann-17"), host.erase("ann-17"))
    assert ((await running.result()).status, named.is_closing) == ("interrupted", True)
    assert files_with("ann-17", *places) == []
    assert (anns.exists(), os.listdir(state / "erased")) == (False, [])
    assert (rig.workspace / "given").exists()
    assert (sorted(bobs.rglob("*")), await host.history(whole=True)) == before
    assert [rule.identity for rule in await host.remembered()] == ["bob-18"]

    _, again = await asyncio.gather(host.erase("ann-17"), host.session("main", identity="ann-17"))
    result = await again.execute("'diary' in globals()")
    assert (result.result, result.warning) == ("False", None)


async def test_erasing_fails_while_another_host_has_a_session_of_the_identity(rig, state):
    host = await rig.host()
    with BlockingHost(rig.path) as other:
        diary = other.session(identity="ann").workspace / "diary"
        diary.touch()
        with pytest.raises(HostError, match="another host"):
            await host.erase("ann")
        assert diary.exists()
        other.erase("ann")
    assert not diary.exists()
    await host.erase("never seen")
    with pytest.raises(HostError, match="identity"):
        await host.erase(None)


async def test_erasing_ends_what_a_user_has_open_over_http(rig, state):
    host = await rig.host()
    app = host.asgi_app(authenticate=lambda _: "ann")
    async with served(app) as client, client("any") as ann:
        parked = await run(ann, "import time; time.sleep(100)", yield_after=0)
        guest = (await ann.post("/v1/cells")).json()["cell"]
        await host.erase("ann")
        for path in (f"cells/{parked['cell']}", f"cells/{guest}", f"sessions/{parked['session']}"):
            assert (await ann.delete(f"/v1/{path}")).status_code == 404
        assert await host.history() == []
        assert (await ann.post("/v1/sessions")).is_success


@pytest.mark.slow
async def test_an_absent_identitys_files_expire_and_its_session_says_so(rig, state):
    rig.configure(grants={"otherwise": "ask"})
    async with Host(rig.path) as earlier:
        folder = await store_all(earlier, "ann")
        [cell] = await earlier.history(whole=True)

    def stored():
        patterns = ("snapshots/*", "artifacts/*/*", "session-files/*/*", "session-packages/*/*")
        return [list(folder.glob(pattern)) for pattern in patterns]

    host = await rig.host()
    assert all(stored())
    rig.configure(snapshots={"max_age": 1}, artifacts={"max_age": 1})
    async with Host(rig.path):
        await until(lambda: not any(stored()))
    with pytest.raises(NotFound):
        await host.artifact(cell["artifacts"][0]["id"])

    await (await host.session("main", identity="ann")).close()  # This must not use up the warning.
    async with await host.session("main", identity="ann") as session:
        result = await session.execute("print(open('diary.txt').read()); diary")
    assert (result.output, result.kernel.state_reset) == ("ann's diary\n", True)
    assert mentions(result.warning, "snapshots.max_age")
    result = await (await host.session("main", identity="ann")).execute("1")
    assert (result.kernel.state_reset, result.warning) == (False, None)


async def test_variables_that_expire_while_their_session_is_open_are_reported(rig, state):
    rig.configure(kernel_idle_timeout=0.01)
    host = await rig.host()
    session = await host.session("main")
    await session.execute("x = 1")
    await until(lambda: session.state == "saved")
    for path in (state / "snapshots").glob("session-*"):
        os.utime(path, (0, time.time() - 8 * 86400))
    async with Host(rig.path):
        pass
    result = await session.execute("x")
    assert result.kernel.state_reset
    assert mentions(result.warning, "snapshots.max_age")


@pytest.mark.slow
async def test_identities_that_have_gone_leave_no_descriptor_and_no_object(rig, state):
    rig.configure(max_session_kernels=1)
    host = await rig.host()

    async def visit(*identities):
        sessions = [await host.session(identity=identity) for identity in identities]
        for session in sessions:  # Each evicts the one before it.
            await session.execute("x = 1")
        await asyncio.gather(*(session.close() for session in sessions))
        await host.history()

    def held():
        gc.collect()
        kept = [each for each in gc.get_objects() if type(each) in (SessionContext, SnapshotStore)]
        return psutil.Process().num_fds(), len(kept)

    await visit("first")
    descriptors, objects = held()
    await visit(*"abcd")
    await until(lambda: (now := held())[0] <= descriptors and now[1] <= objects)


async def test_a_user_over_http_is_let_go_once_it_has_no_session(rig, monkeypatch):
    monkeypatch.setattr(embedded, "_SWEEP_SECONDS", 0.01)
    host = await rig.host()
    app = host.asgi_app(authenticate=lambda _: "ann")
    async with served(app) as client, client("any") as ann:
        handle = (await ann.post("/v1/sessions")).json()["session"]
        context = weakref.ref(host.pool.of("ann")[0].context._parent)
        assert (await ann.delete(f"/v1/sessions/{handle}")).is_success
    await until(lambda: gc.collect() >= 0 and context() is None)


async def test_a_view_of_the_host_knows_that_the_host_has_closed(rig):
    host = await rig.host()
    view = host.view_for(host.context.for_session(SessionScope("ann")))
    assert view.is_running
    await host.close()
    assert not view.is_running


@pytest.mark.slow
async def test_identities_do_not_share_a_remote_machines_workspace(rig):
    rig.configure(launcher=remote_machines.COMMAND | {"workspace": str(rig.workspace)})
    host = await rig.host()
    await value(await host.session(identity="ann"), "open('diary', 'w').close()")
    code = "import os; os.path.exists('diary')"
    assert await value(await host.session(identity="bob"), code) is False
