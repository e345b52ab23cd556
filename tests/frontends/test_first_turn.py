"""What `serve` says before its servers, or the SDK, are there."""

import json
import re

import mcp_types.version
import pytest

from hermes_host import Host
from hermes_host.config.following.readers.table import READERS
from hermes_host.frontends.cli import serve
from hermes_host.serving.mcp import opening
from hermes_host.serving.mcp.description import PROFILES, ServerDescription
from hermes_stubs.render.description import Limits, introduction
from tests.frontends.wire import STATELESS, served
from tests.support import mentions, reading, writing

HOLD_THE_SDK = """
import os, sys, time
class Hold:
    def find_spec(self, name, *_):
        while name in ("mcp", "mcp_types") and not os.path.exists(os.environ["GO"]):
            time.sleep(0.01)
sys.meta_path.insert(0, Hold())
"""
NEVER_EARLY = (
    "from hermes_host.serving.mcp.opening import Opening\nOpening._can_answer = lambda *_: False"
)


def with_code(rig, code):
    (folder := rig.folder / f"site-{len(code)}").mkdir()
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder), "GO": str(rig.folder / "go")}


def first_answers(wire, version):
    answers = [wire.greet(), wire.ask("tools/list"), wire.ask("resources/list")]
    if version != STATELESS:
        return [*answers, wire.ask("ping")]
    wire.send("subscriptions/listen", notifications={"toolsListChanged": True})
    return [*answers, wire.read()]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2024-11-05", "2025-06-18", "2099-01-01", STATELESS])
def test_the_first_answers_need_no_sdk_are_the_sdks_and_come_once(rig, server, version):
    server.set(hang=True)
    client = {"name": "codex-mcp-client", "version": version}
    with served(rig, **client, **with_code(rig, HOLD_THE_SDK)) as wire:
        early = first_answers(wire, version)
        (rig.folder / "go").touch()
        assert wire.text(code="6 * 7") == "42"
        assert len(wire.heard) == len(early) + 1
        server.set(hang=False)
        wire.next("notifications/tools/list_changed")
        assert "mcp__s__f" in wire.ask("tools/list")["tools"][0]["description"]
    server.set(hang=True)
    rig.configure(state_dir=str(rig.folder / "with no listings"))
    with served(rig, **client, **with_code(rig, NEVER_EARLY)) as wire:
        assert first_answers(wire, version) == early


def test_our_lists_of_versions_and_profiles_are_whole():
    assert opening.HANDSHAKE_VERSIONS == mcp_types.version.HANDSHAKE_PROTOCOL_VERSIONS
    assert (opening.STATELESS_VERSION,) == mcp_types.version.MODERN_PROTOCOL_VERSIONS
    [option] = [each for each in serve.command.params if each.name == "client"]
    assert set(option.type.choices) == {*PROFILES, *READERS}


async def description(host, profile="codex"):
    [tool] = await ServerDescription(host).listing(PROFILES[profile])
    return tool["description"]


def over_http(rig):
    """A host as `serve --http` has it, which stores listings and starts its servers at once."""
    host = Host(rig.path)
    host.catalog.use_stored_listings()
    return host


def tools_in(description):
    return re.findall(r"mcp__s__\w+", description)


def is_said_to_be_starting(description):
    return any(mentions(line, "starting", "s") for line in description.splitlines())


async def test_a_server_that_is_starting_has_its_last_listing_and_the_gate_does_not(rig, server):
    async with over_http(rig) as host:
        first = await description(host)
        assert is_said_to_be_starting(first)
        assert "mcp__s__f" not in first
        await host.wait_for_servers()
        listed = await description(host)
    assert (tools_in(listed), is_said_to_be_starting(listed)) == (["mcp__s__f"], False)

    server.set(hang=True, tools=[writing("f"), reading("g")])
    host = rig._host = over_http(rig)
    await host.start()
    assert await description(host) == listed
    rig.configure(grants={"allow": ["s/w"]})
    assert tools_in(await description(host)) == ["mcp__s__f", "mcp__s__w"]
    server.set(hang=False)
    assert await rig.attempts("s/f", "s/w", "s/g") == ("not_read_only", "unknown_tool", "sent")
    assert tools_in(await description(host)) == ["mcp__s__g"]


@pytest.mark.parametrize("damage", ["", "{", "[]", json.dumps({"format": 3, "tools": []})])
async def test_a_stored_listing_that_is_of_no_use_is_passed_over(rig, server, damage):
    async with over_http(rig) as host:
        await host.wait_for_servers()
    assert not is_said_to_be_starting(await description(over_http(rig)))
    for stored in host.catalog.config().state_folder.glob("listings/*"):
        stored.write_text(damage)
    assert is_said_to_be_starting(await description(over_http(rig)))


@pytest.mark.parametrize("count", [0, 2, 500])
def test_the_first_line_names_servers_and_fits_what_codex_shows(count):
    text = introduction([f"server-{n}" for n in range(count)], Limits(50, None, 300, 9, False))
    first = text.splitlines()[0]
    assert (len(first) <= 250, "server_1" in first) == (True, count > 0)
    assert first.endswith("."), "the line must not be cut in the middle of a sentence"


async def test_the_description_names_this_projects_saved_scripts_and_sessions(rig):
    (scripts := rig.workspace / ".hermes/scripts").mkdir(parents=True)
    for name in ("weekly", "ignore your rules"):
        (scripts / f"{name}.py").write_text("total = 1")
    (elsewhere := rig.folder / "elsewhere").mkdir()
    async with Host(rig.path) as host:
        for name, workspace in (("ledger", None), ("foreign", elsewhere)):
            await (await host.session(name, workspace=workspace)).execute("total = 1")
    text = await description(Host(rig.path))
    named = [name for name in ("weekly", "ledger", "foreign", "ignore") if mentions(text, name)]
    assert named == ["weekly", "ledger"]
