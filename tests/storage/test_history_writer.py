"""What the history's writer keeps when it is short of room, or its file is moved."""

import secrets
import subprocess
import sys
import time

import pytest

from hermes_host.config.models import History
from hermes_host.storage.history import database, writer
from hermes_host.storage.history.reading import Filter, find
from hermes_host.storage.history.writer import Writer


def record(history, identity, label, output="", arguments=()):
    id = secrets.token_hex(6)
    row = dict.fromkeys(("host", "source", "session", "folder", "language", "code", "status"), "")
    row |= {"id": id, "started_at": time.time(), "identity": identity}
    history.put(id, None, row | {"label": label, "output": output}, identity)
    for position, text in enumerate(arguments):
        call = {"cell": id, "position": position, "name": "f", "outcome": "ok"}
        history.put(id, position, call | {"arguments": f'"{text}"'}, identity)


def labels(folder, identity=None):
    return [cell["label"] for cell in find(folder, Filter(identity=identity), 1000)][::-1]


@pytest.mark.parametrize(
    "flood", [{"output": "x" * 40_000}, {"output": "\0" * 40_000}, {"arguments": ["x" * 8000] * 5}]
)
async def test_the_identity_that_stores_most_loses_its_oldest_cells(tmp_path, flood):
    history = Writer(tmp_path, History(max_size="1MiB"))
    for number in range(100):
        record(history, "ann" if number % 2 else None, str(number), "small")
    for number in range(60):
        record(history, "bob", str(number), **flood)
        assert await history.flush()
    await history.close()
    assert len(labels(tmp_path, "ann")) == len(labels(tmp_path, "")) == 50
    kept = labels(tmp_path, "bob")
    assert 15 < len(kept) < 27
    assert kept == [str(number) for number in range(60 - len(kept), 60)]


async def test_a_backlog_costs_only_the_identity_that_has_most_waiting(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_WAITING_BYTES", 100_000)
    (tmp_path / database.FILE_NAME).write_text("not a database" * 100)
    history = Writer(tmp_path, History())
    record(history, "ann", "first")
    for number in range(10):
        record(history, "bob", str(number), "x" * 40_000)
        assert not await history.flush()
    (tmp_path / database.FILE_NAME).unlink()
    await history.close()
    assert labels(tmp_path) == ["first", "8", "9"]
    assert [history.has_lost_rows_of(each) for each in ("ann", "bob")] == [False, True]


async def test_a_text_that_is_not_unicode_fails_nobodys_rows(tmp_path):
    history = Writer(tmp_path, History())
    record(history, "ann", "plain")
    record(history, "bob", "odd", output="\ud800")
    await history.close()
    assert labels(tmp_path) == ["plain", "odd"]


async def test_erasing_removes_the_bytes_of_replaced_pruned_and_waiting_rows(tmp_path, monkeypatch):
    connect = database.connect

    def without_secure_delete(folder):  # Only some builds of SQLite turn it on.
        connection = connect(folder)
        connection.execute("PRAGMA secure_delete = OFF")
        return connection

    monkeypatch.setattr(database, "connect", without_secure_delete)
    history = Writer(tmp_path, History(max_size="200kB"))
    record(history, "bob", "kept", arguments=["kept"])
    for _ in range(20):
        await history.flush()
        record(history, "ann", "diary", "diary" * 4000, ["diary"])
    await history.erase("ann")
    await history.flush()
    assert subprocess.run(["grep", "-rq", "diary", tmp_path]).returncode == 1
    [cell] = find(tmp_path, Filter(), 10, whole=True)
    assert [call["arguments"] for call in cell["calls"]] == ["kept"]
    await history.close()


OTHER_HOST = """
import asyncio, pathlib, sys
from tests.storage.test_history_writer import History, Writer, record

async def main():
    history = Writer(pathlib.Path(sys.argv[1]), History())
    for line in sys.stdin:
        record(history, None, line.strip())
        print(await history.flush(), flush=True)
    await history.close()

asyncio.run(main())
"""


async def test_two_hosts_go_on_in_a_new_file_and_the_moved_one_stays_whole(tmp_path, pytestconfig):
    state, away = tmp_path / "state", tmp_path / "away"
    away.mkdir()
    history = Writer(state, History())
    command = [sys.executable, "-c", OTHER_HOST, state]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, **pipes) as other:

        async def both_write(label):
            record(history, None, label)
            assert await history.flush(), history.problem
            print(label, file=other.stdin, flush=True)
            assert other.stdout.readline() == "True\n"

        await both_write("before")
        (state / database.FILE_NAME).rename(away / database.FILE_NAME)
        for _ in range(3):
            await both_write("after")
    await history.close()
    assert (labels(away), labels(state)) == (["before"] * 2, ["after"] * 6)
