"""`setup` and a running client write the same file, and neither loses the other's change."""

import os
import threading

import pytest

from hermes_host.errors import HostError
from hermes_host.frontends.setup.changes import Change
from hermes_host.frontends.setup.journal import Journal
from hermes_host.frontends.setup.plan import FilePlan
from hermes_host.frontends.setup.writing import update
from tests.frontends.setup.steps import parsed, put


def test_a_write_that_comes_just_before_the_rename_is_kept_and_survives_undo(home, monkeypatch):
    put(path := home / "settings.json", {"a": 1})
    fsync, theirs = os.fsync, [{"b": 2}]

    def write_meanwhile(descriptor):
        if theirs and b"ours" in os.pread(descriptor, 20, 0):
            put(path, theirs.pop())
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", write_meanwhile)
    Journal("codex").carry_out([FilePlan(path, (Change("set", ("ours",), 3),))])
    assert parsed(path) == {"a": 1, "b": 2, "ours": 3}
    Journal("codex").undo([])
    assert parsed(path) == {"a": 1, "b": 2}


def test_a_file_that_never_stops_changing_is_left_to_its_client(tmp_path):
    (path := tmp_path / "config.toml").write_bytes(b"")

    def edit(content):
        path.write_bytes(content + b"#")
        return b"ours"

    with pytest.raises(HostError, match=r"config\.toml"):
        update(path, edit)
    assert (set(path.read_text()), list(tmp_path.iterdir())) == ({"#"}, [path])


def test_it_waits_for_claude_codes_lock_and_holds_it(tmp_path):
    path, lock = tmp_path / ".claude.json", tmp_path / ".claude.json.lock"
    lock.mkdir()
    seen = []
    writer = threading.Thread(
        target=update, args=(path, lambda c: seen.append((c, lock.exists())) or c)
    )
    writer.start()
    writer.join(0.1)
    path.write_bytes(b"theirs")
    lock.rmdir()
    writer.join()
    assert (seen, lock.exists()) == ([(b"theirs", True)], False)


def test_a_lock_that_a_dead_client_left_is_taken_over(tmp_path):
    (lock := tmp_path / ".claude.json.lock").mkdir()
    os.utime(lock, (0, 0))
    update(tmp_path / ".claude.json", lambda _: b"{}")
    assert [path.name for path in tmp_path.iterdir()] == [".claude.json"]


def test_undo_keeps_a_link_that_has_replaced_a_file_of_ours(home):
    path = home / "settings.json"
    Journal("codex").carry_out([FilePlan(path, (Change("set", ("ours",), 3),))])
    path.symlink_to(path.rename(home / "dotfile"))
    Journal("codex").undo([])
    assert (path.is_symlink(), parsed(path)) == (True, {})
