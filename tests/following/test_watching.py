"""Every way of editing a followed file shows at the very next check, with notices and without."""

import os
import sys

import pytest

from hermes_host.config.following.files import Files
from hermes_host.config.following.inotify import Notices
from tests.servers.handle import write_atomically


def make(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def point(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


@pytest.mark.parametrize("has_notices", [True, False])
def test_each_edit_is_seen_at_once(tmp_path, monkeypatch, has_notices):
    if not has_notices:
        monkeypatch.setattr(Notices, "ask_for", lambda *_: False)
    file, agents = tmp_path / "a/b/settings.json", tmp_path / "agents"
    make(tmp_path / "one/file", "5")
    make(tmp_path / "two/file", "6")
    point(tmp_path / "dotfiles", "one")
    steps = [
        (lambda: make(file, "1"), True),
        *((lambda n=n: make(file, str(n)), True) for n in (2, 1) * 10),
        (lambda: write_atomically(file, "1"), False),
        (lambda: write_atomically(file, "3"), True),
        (lambda: os.link(file, tmp_path / "hard"), False),
        (lambda: make(tmp_path / "hard", "4"), True),
        (lambda: make(file.with_name("other"), ""), False),
        (lambda: (tmp_path / "a").rename(tmp_path / "away"), True),
        (lambda: (tmp_path / "away").rename(tmp_path / "a"), True),
        (lambda: point(file, "../../dotfiles/file"), True),
        (lambda: point(tmp_path / "dotfiles", "two"), True),
        (lambda: write_atomically(tmp_path / "two/file", "7"), True),
        (lambda: point(file, "../b/settings.json.missing"), True),
        (lambda: make(file.with_name("settings.json.missing"), "8"), True),
        (lambda: agents.mkdir(), False),
        (lambda: (agents / "team").mkdir(), False),
        (lambda: make(agents / "team/a.md", ""), True),
        (lambda: (tmp_path / ".git").mkdir(), True),
    ]
    files = None
    for number, (step, is_a_change) in enumerate(steps):
        if files is None or steps[number - 1][1]:
            files = Files(files)
            files.content(file), files.listing(agents, "**/*.md"), files.exists(tmp_path / ".git")
        assert not files.changed()
        step()
        assert files.changed() == is_a_change, number


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux gives notices.")
def test_notices_are_relied_on_only_for_a_local_disk(tmp_path):
    notices = Notices()
    point(tmp_path / "loop", f"../{tmp_path.name}/loop")
    assert notices.ask_for([tmp_path / "file", tmp_path / "loop"])
    make(tmp_path / "other", "")
    assert not notices.any_arrived()
    point(tmp_path / "file", "/proc/version")
    assert notices.any_arrived()
    assert not notices.ask_for([tmp_path / "file"])
