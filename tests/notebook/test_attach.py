"""`sessions` and `attach`, against a host that stands for an agent's."""

import asyncio
import json
import os
import re
import socket
import sys

import pexpect
import pytest
from click.testing import CliRunner
from jupyter_client import AsyncKernelClient

from hermes_host.frontends.cli import main
from hermes_host.notebook import attach_server
from hermes_host.notebook.events import inert_bundle
from tests.notebook.frontend import Frontend
from tests.support import PROGRAM, mentions, numbers, until

pytestmark = pytest.mark.slow


async def command(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, main, arguments)


async def listed():
    return json.loads((await command("sessions", "--json")).stdout)


@pytest.fixture
async def attach():
    opened = []

    async def attach(session):
        path = (await command("attach", session)).stdout.strip()
        client = AsyncKernelClient()
        client.load_connection_file(path)
        opened.append(Frontend(client))
        opened[-1].path = path
        return await opened[-1].connect()

    yield attach
    for frontend in opened:
        await frontend.close()


async def test_a_person_shares_the_agents_variables_and_gate(rig, server, attach):
    rig.configure(max_tool_calls=2, grants={"ask": ["s/w"]})
    agent = await (await rig.host()).session("research")
    await agent.execute("from hermes_tools import tools\nfindings = [1, 2]")
    (row,) = await listed()
    assert (row["name"], row["state"], row["pid"]) == ("research", "idle", os.getpid())
    assert row["id"] in (await command("sessions")).stdout

    person = await attach("research")
    assert (await person.run("findings.append(3); findings")).result == "[1, 2, 3]"
    assert (await person.ask("complete", code="findi", cursor_pos=5))["matches"] == ["findings"]
    tooltip = await person.ask("inspect", code="findings", cursor_pos=8, detail_level=0)
    assert "[1, 2, 3]" in tooltip["data"]["text/plain"]
    for code, status in [("1", "complete"), ("if 1:\n  2", "incomplete"), ("!ls", "complete")]:
        assert (await person.ask("is_complete", code=code))["status"] == status

    spent = await person.run("for _ in range(3): tools.s.f()")
    assert (spent.reply["ename"], len(server.calls)) == ("BudgetExceeded", 2)
    told = await person.run("import hermes_tools as h; h.log('noted'); h.emit({'n': 1})")
    assert told.stream("stderr") == "[info] noted\n"
    assert told.displays[0]["application/json"] == {"n": 1}
    await person.run("tools.s.f(); tools.s.f()")
    assert numbers((await person.run("%calls")).displays[0]["text/plain"])[:3] == [2, 2, 0]
    assert "asks first" in (await person.run("%tools")).displays[0]["text/plain"]
    asking = person.start("tools.s.w()")
    person.answer("y", await person.prompt())
    assert (await person.finish(asking)).status == "ok"
    assert server.calls[-1] == "w"

    active = await person.run("""
print("\\x1b]52;c;eA==\\x07plain\\x9b")
display({
    "text/html": "<b onclick='f()'>bold</b><script>f()</script>",
    "application/javascript": "f()",
    "image/svg+xml": "<svg onload='f()'/>",
    "text/plain": "text",
}, raw=True)
""")
    assert active.stream("stdout") == "plain\n"
    (shown,) = active.displays
    assert sorted(shown) == ["text/html", "text/plain"]
    assert "<b>bold</b>" in shown["text/html"]
    assert "f()" not in shown["text/html"]

    hidden = await agent.execute(f"open({person.path!r})")
    assert "FileNotFoundError" in hidden.error or "PermissionError" in hidden.error

    # An interrupt stops the person's cell, running or queued, and never the agent's.
    own = person.start("import os, time\nprint('go'); time.sleep(600)")
    await person.until(lambda: own.stream("stdout"))
    await person.ask("interrupt", "control")
    assert (await person.finish(own)).reply["ename"] == "KeyboardInterrupt"
    code = "open('started', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)"
    working = asyncio.create_task(agent.execute(code))
    await until((rig.workspace / "started").exists)
    queued = person.start("findings.clear()")
    await person.until(lambda: queued.of("execute_input"))
    await person.ask("interrupt", "control")
    assert (await person.finish(queued)).reply["ename"] == "KeyboardInterrupt"
    (rig.workspace / "go").touch()
    assert (await working).status == "success"

    # What the agent must hear is not used up on the person.
    await person.run("os._exit(1)")
    assert "NameError" in (await person.run("findings")).traceback
    assert (await agent.execute("findings = [1, 2, 3]")).kernel.state_reset
    sources = [cell["source"] for cell in await (await rig.host()).history(limit=3)]
    assert sources == ["python", "attach", "attach"]

    assert (await person.run("exit")).reply["payload"][0]["source"] == "ask_exit"
    await person.ask("shutdown", "control", restart=True)
    assert (await agent.execute("findings")).result == "[1, 2, 3]"

    await agent.close()
    await until(lambda: not os.path.exists(person.path))
    assert await listed() == []


async def test_an_interrupted_cell_tells_of_the_write_that_it_sent(rig, server, attach):
    rig.configure(grants={"allow": ["s/w"]})
    await (await (await rig.host()).session("research")).execute("from hermes_tools import tools")
    person = await attach("research")
    await person.run("tools.s.f()")
    writing = person.start("import time\ntools.s.w(); print('sent'); time.sleep(600)")
    await person.until(lambda: writing.stream("stdout"))
    await person.ask("interrupt", "control")
    assert (await person.finish(writing)).reply["ename"] == "KeyboardInterrupt"
    assert mentions(writing.stream("stderr"), "mcp__s__w")
    await person.run("'what a frontend runs by itself'", silent=True)
    table = (await person.run("%calls")).displays[0]["text/plain"]
    assert (mentions(table, "tools.s.w"), mentions(table, "tools.s.f")) == (True, False)


async def test_a_person_can_follow_the_hints_and_the_agent_keeps_its_variables(rig, attach):
    (data := rig.folder / "data").mkdir()
    (data / "x.csv").touch()
    agent = await (await rig.host()).session("research")
    await agent.execute("findings = [1, 2]")
    person = await attach("research")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()}).close()"
        walls = {"open('../data/x.csv').close()": {"read": [str(data)]}, connect: {"network": True}}
        for code, edit in walls.items():
            hint = (await person.run(code)).stream("stderr")
            assert mentions(hint, f"code_execution.sandbox.{next(iter(edit))}")
            assert not re.search("reset|the user", hint)
            rig.configure(sandbox=edit)
            assert (await person.run(re.search(r"%\w+", hint)[0])).status == "ok"
            assert (await person.run(code)).status == "ok"
    for code in ("input()", "import no_such_package"):
        hint = (await person.run(code)).stream("stderr")
        assert ("Hint" in hint, re.search("[Tt]he user|notebook", hint)) == (True, None)
    result = await agent.execute("findings")
    assert (result.result, result.kernel.restored) == ("[1, 2]", True)


async def test_unknown_sessions_dead_hosts_and_visitors_without_the_key(rig):
    host = await rig.host()
    await host.session()
    missing = await command("attach", "nobody")
    assert (missing.exit_code, "'nobody'" in missing.stderr) == (2, True)

    services = host.context
    for line in (b'{"op": "list", "key": "guess"}\n', b'{"op": "list"}\n', b"\xff\n"):
        reader, writer = await asyncio.open_unix_connection(
            services.shared.runtime.path / attach_server.SOCKET
        )
        writer.write(line)
        assert list(json.loads(await reader.readline())) == ["error"]
        writer.close()

    cards = attach_server.cards_folder(services.catalog.config().state_folder)
    (rig.folder / "killed").mkdir()
    (cards / "a.json").write_text(json.dumps({"version": 1, "folder": str(rig.folder / "killed")}))
    (cards / "b.json").write_text("")
    assert [row["state"] for row in await listed()] == ["empty"]
    await host.close()
    assert sorted(card.name for card in cards.iterdir()) == ["a.json", "b.json"]


@pytest.mark.parametrize(
    "html",
    [
        "a<img src=x onerror=f()><a href='javascript:f()'>b</a><iframe srcdoc='f()'></iframe>",
        "a<td colspan='1\" onclick=\"f()' style='position: fixed'><style>@import f()</style>",
        "a<svg><script>f()</script></svg><form action='f()'><input autofocus onfocus=f()>",
        "a<!--><script>f()</script>--><scr<script>ipt>&lt;script&gt;<math><mi xlink:href=f()>",
    ],
)
def test_only_bare_tags_are_left_of_an_attached_sessions_html(html):
    inner = inert_bundle({"text/html": html})["text/html"].partition(">")[2]
    tags = {part.partition(">")[0] for part in inner.split("<")[1:]}
    assert tags <= {"td", "/section"}
    assert inner.startswith("a")


async def test_the_console_opens_on_a_session_and_leaves_it_alive(rig):
    agent = await (await rig.host()).session("research")
    await agent.execute("answer = 6 * 7")
    path = (await command("attach", "research")).stdout.strip()

    def use(*words):
        console = pexpect.spawn(words[0], [*words[1:], "--simple-prompt"], timeout=90)
        console.delaybeforesend = None  # As with pasted input.
        try:
            console.expect_exact("research")
            console.expect_exact("In [")
            console.sendline("answer += 1; answer")
            console.expect(r"Out\[\d\]: 4\d")
            console.expect_exact("In [")
            console.sendline("exit")
            console.expect(pexpect.EOF)
        finally:
            console.close()
        return console.exitstatus

    assert await asyncio.to_thread(use, PROGRAM, "attach", "research", "--console") == 0
    existing = (sys.executable, "-m", "jupyter_console", "--existing", path)
    assert await asyncio.to_thread(use, *existing) == 0
    assert (await agent.execute("answer")).result == "44"
