"""The replies that known clients get, and the shapes of older protocol versions."""

import json

import pytest

from hermes_host.cells.request import CellRequest, ReplyLimit
from hermes_host.cells.result import plain_text
from hermes_host.serving.mcp.description import PROFILES
from tests.frontends.wire import served
from tests.support import PRELUDE, mentions

FLOODS = [
    "for n in range(20_000): print(f'line{n:05}')",
    "print('\\n' * 40_000, 'é\"' * 40_000)",
    "import sys; print('o\\n' * 9000); print('e\\n' * 9000, file=sys.stderr); [[0] * 90] * 900",
    "print('x' * 90_000); raise ValueError('long\\n' * 90_000)",
    "for n in range(3000): hermes_tools.emit([n]); hermes_tools.log('at {n}', n=n); print(n)",
]


async def plain(rig, code, reply_limit=ReplyLimit(49_000)):  # noqa: B008
    cell = (await rig.session()).accept(CellRequest(code, reply_limit=reply_limit))
    return plain_text(await cell.result(), reply_limit)


async def test_it_says_only_what_needs_saying_and_each_error_once(rig, server):
    rig.configure(grants={"allow": ["s/w"], "deny": ["s/f"]})
    await rig.run(PRELUDE)
    assert [await plain(rig, code) for code in ("print(1)", "x = 1", "print(end='a'); x")] == [
        *("1\n", "(no output)", "a\n1")
    ]
    failed = await plain(rig, "tools.s.w(); call('s/f')")
    assert failed.count("'mcp__s__f'") == 1
    assert "mcp__s__w (1 ok)" in failed
    caught = await plain(rig, "for _ in range(3): attempt(call, 's/f')")
    assert (mentions(caught, 3), caught.count("'mcp__s__f'")) == (True, 1)
    assert "\n" not in caught
    stored = await plain(rig, "hermes_tools.emit([1]); hermes_tools.artifact('a.txt', 'hi');")
    assert stored.startswith("emit: [1]\nartifact: a.txt, 2 bytes, hermes")
    assert (await plain(rig, "import os; os._exit(3)")).endswith("(variables reset)")


@pytest.mark.parametrize("client", ["codex", "opencode"])
@pytest.mark.shared_kernel
async def test_no_reply_passes_the_room_and_what_is_cut_can_be_read(rig, client):
    reply_limit = PROFILES[client].reply_limit
    await rig.run(PRELUDE)
    for code in FLOODS:
        text = await plain(rig, code, reply_limit)
        assert len(text.encode()) <= reply_limit.bytes, code
        assert text.count("\n") <= reply_limit.lines, code
        assert ("ValueError: long" in text) == ("ValueError" in code)
        path = text.partition("\nstdout_spill_path: ")[2].partition("\n")[0]
        assert await rig.value(f"len(open({path!r}).read())") > 13_000, code


@pytest.mark.slow
def test_the_clients_name_picks_the_profile_unless_the_flag_does(rig):
    picture = "display({'image/png': b'picture'}, raw=True)"
    with served(rig, name="claude-code") as wire:
        instructions = wire.greet()["instructions"]
        [tool] = wire.ask("tools/list")["tools"]
        assert (tool["_meta"]["anthropic/alwaysLoad"], "outputSchema" in tool) == (True, False)
        assert instructions[:60] not in tool["description"]
        assert tool["inputSchema"]["properties"].keys() >= {"wait", "stop"}
        reply = wire.call(code=picture)
        assert ("structuredContent" in reply, reply["content"][1]["type"]) == (False, "image")
        assert wire.call(code="1 / 0")["isError"]
    with served(rig, "--client", "generic", name="claude-code") as wire:
        wire.greet()
        [tool] = wire.ask("tools/list")["tools"]
        assert (tool["inputSchema"]["required"], "_meta" in tool) == (["code"], False)
        assert "wait" not in tool["inputSchema"]["properties"]
        reply = wire.call(code="print(1)")
        assert json.loads(reply["content"][0]["text"]) == reply["structuredContent"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "blocks", "choices"),
    [
        ("2025-03-26", ["text"], {"enum", "enumNames"}),
        ("2025-06-18", ["text", "resource_link"], {"enum", "enumNames"}),
        ("2025-11-25", ["text", "resource_link"], {"oneOf"}),
    ],
)
def test_a_version_gets_only_the_shapes_that_it_has(rig, server, version, blocks, choices):
    rig.configure(grants={"ask": ["s/w"]})
    code = f"{PRELUDE}tools.s.w(); hermes_tools.artifact('a.txt', 'hi')"
    with served(rig, version=version, capabilities={"elicitation": {}}) as wire:
        wire.greet()
        id = wire.send("tools/call", name="execute_code", arguments={"code": code})
        form = wire.next("elicitation/create")
        wire.write(id=form["id"], result={"action": "accept", "content": {"allow": "call"}})
        assert [block["type"] for block in wire.result(id)["content"]] == blocks
    allow = form["params"]["requestedSchema"]["properties"]["allow"]
    assert (allow.keys() - {"type", "title"}, server.calls) == (choices, ["w"])
