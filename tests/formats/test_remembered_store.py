"""Remembered answers that were stored in format 1 still allow the same calls, and no others."""

import shutil
from pathlib import Path
from types import SimpleNamespace

from hermes_host import Config
from hermes_host.config.models import ServerConfig
from hermes_host.config.secrets.redaction import Redactor
from hermes_host.storage.remembered import RememberedStore
from hermes_host.tools.approvals.remembering import RememberedAnswers
from hermes_host.tools.catalog import Entry
from hermes_host.tools.tool import Tool
from hermes_stubs.spec import ToolId, ToolSpec

SHOWN = {
    "to": ["ann", "bob"],
    "url": "https://a.test",
    "amount": 5,
    "body": "b.com",
    "k": "x" * 400,
    "n": 1,
}


def entry(name):
    tool = Tool(ToolSpec(ToolId("s", name), "", {"type": "object"}), False, None)
    server = SimpleNamespace(config=ServerConfig(command="serve", args=("--all",)))
    return Entry(Config(), tool.facts(name), tool, server)


def answers_in(folder):
    return RememberedAnswers(
        lambda _: RememberedStore(folder), lambda _: Path("/srv/site"), Redactor()
    )


def test_format_1_opens(tmp_path):
    shutil.copy(Path(__file__).with_name("remembered-1.json"), tmp_path / "remembered.json")
    covering = answers_in(tmp_path).covering
    like = SHOWN | {"to": ["bob"], "url": "https://a.test/2", "amount": 4, "body": "At b.com."}
    assert covering(entry("send"), like).answer == "always"
    for change in ({"to": ["eve"]}, {"amount": 6}, {"body": "c.com"}, {"k": "y" * 400}, {"n": 2}):
        assert covering(entry("send"), like | change) is None
    assert covering(entry("add"), {"any": 1}).answer == "always_any"
