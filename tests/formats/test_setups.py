"""A set-up of d257f98, which copied servers, works, can be undone, and can be converted.

`write_setups_d257f98.py` made the stored home folder.
"""

import hashlib
import json
import os
import shlex
from pathlib import Path

import pytest

from hermes_host.config.source import default_config_path
from tests.formats.write_setups_d257f98 import BEFORE, HOME
from tests.frontends.conftest import home, shop  # noqa: F401
from tests.frontends.setup.steps import checked, parsed, put, served, setup, verdicts

pytestmark = pytest.mark.slow

STORED = json.loads(Path(__file__).with_name("setups-d257f98.json").read_text())


@pytest.fixture
def stored(home, shop, monkeypatch):  # noqa: F811
    """The stored home folder in a new place, with the journals' digests changed to match."""
    moved = {str(HOME): str(home)}
    for text in STORED.values():
        pair = (text, text.replace(str(HOME), str(home)))
        old, new = (hashlib.sha256(each.encode()).hexdigest() for each in pair)
        moved[old] = new
    for name, text in STORED.items():
        for old, new in moved.items():
            text = text.replace(old, new)
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    program = shop.folder / "shop"
    program.write_text(
        f"#!/bin/sh\nexec {shlex.join([shop.entry['command'], *shop.entry['args']])}"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{shop.folder}{os.pathsep}{os.environ['PATH']}")
    trust = {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": ["db"]}
    put(home / ".claude.json", {"projects": {str(home / "project"): trust}})
    (home / "other").mkdir()
    return home


def assert_is_as_before(home):  # noqa: F811
    assert parsed(home / ".claude.json")["mcpServers"] == {"shop": {"command": "shop"}}
    for name in BEFORE.keys() - {".claude.json"}:
        assert (home / name).read_text() == BEFORE[name]
    assert not list(home.glob(".config/hermes-kernel/servers/*"))
    assert not (home / "project/.claude/settings.local.json").exists()


def test_it_works_as_it_is_and_can_be_undone(stored):
    assert verdicts("shop/list_orders", "shop/drop_all", "till/price") == ["allow", "deny", "allow"]
    assert checked("claude-code")["run_setup"] == ["copies"]
    setup("claude-code", "--undo", "--yes")
    assert list(served()) == ["till"]
    setup("codex", "--undo", "--yes")
    assert_is_as_before(stored)


@pytest.mark.parametrize("folder", ["project", "other"])
def test_setup_converts_it_from_any_folder(stored, monkeypatch, folder):
    config = default_config_path()
    config.write_text(config.read_text().replace("drop_all]", "drop_all, shop/refund]"))
    monkeypatch.chdir(stored / folder)
    setup("claude-code", "--yes")
    assert checked("claude-code")["run_setup"] == []
    setup("codex", "--yes")
    assert not list(config.parent.glob("servers/*"))
    assert "drop_all" not in config.read_text()

    monkeypatch.chdir(stored / "project")
    tools = "shop/list_orders", "shop/drop_all", "shop/refund", "db/list_orders"
    assert verdicts(*tools, client="claude-code") == ["allow", "deny", "deny", "allow"]
    monkeypatch.chdir(stored / "other")
    assert (list(served("claude-code")), list(served("codex"))) == (["shop"], ["till"])

    setup("claude-code", "--undo", "--yes")
    setup("codex", "--undo", "--yes")
    assert_is_as_before(stored)


def test_a_copy_that_the_user_edited_stays_and_one_that_was_deleted_stays_off(stored):
    copy = default_config_path().parent / "servers/claude-code.json"
    put(copy, {"mcpServers": {"shop": {"command": "shop", "args": ["edited"]}}})
    assert str(copy) in setup("claude-code", "--yes")
    servers = served("claude-code")
    assert (servers["shop"].args, "db" in servers) == (("edited",), False)
    assert verdicts("shop/drop_all", "shop/list_orders") == ["deny", "allow"]
    assert sorted(checked("claude-code")["off"]) == ["db", "shop"]


def test_only_the_edited_copy_stays(stored):
    copy = default_config_path().parent / "servers/claude-code.json"
    copy.write_text(copy.read_text().replace('"shop"\n', '"shop", "args": ["edited"]\n'))
    setup("claude-code", "--yes")
    assert list(parsed(copy)["mcpServers"]) == ["shop"]
    assert served()["db"].taken_from == (stored / "project/.mcp.json",)
