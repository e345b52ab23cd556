"""What saves a model a failed cell: helpers that recall, and hints that name the cause."""

import re
import subprocess

import pytest

from hermes_host import Host
from hermes_stubs.render import fixed
from tests.support import PRELUDE, mentions, numbers, reading, text_reply


def cure(result):
    return re.search("`(.*?)`", result.hint)[1]


async def test_describe_and_search_know_every_built_in_name(rig):
    rig.add_server(tools=[reading("read_file", description="Read a file."), reading("git_log")])
    host = await rig.host()

    async def found(query):
        return [row["name"] for row in await host.search_tools(query)]

    for name in (*fixed.NAMES, *fixed.HELPERS, "map"):
        assert name in (await host.describe(name)).splitlines()[0]
        assert name == "read_file" or (await found(name))[0] == name
    assert "reason: str" in await host.describe("hermes_tools.ToolDenied")
    assert await found("read a file") == ["mcp__s__read_file", "read_file"]
    assert (await found("git log"), await found("shell command")) == (
        ["mcp__s__git_log"],
        ["terminal"],
    )


async def test_variables_history_and_scripts(rig, server):
    (scripts := rig.workspace / ".hermes/scripts").mkdir(parents=True)
    (scripts / "tidy.py").write_text('"""Tidies up."""')
    await (await (await rig.host()).session()).execute("rows = 'another session'")
    code = """from hermes_tools import *
import numpy
class Lazy(list):
    def __len__(self): raise SystemExit
rows, grid, lazy, n = [1, 2], numpy.zeros((2, 3)), Lazy(), 5
print("made")"""
    await rig.run(code, label="Make rows")
    assert (await rig.run("[tuple(v.values()) for v in variables()][2:]")).result == (
        "[('rows', 'list', 2),\n ('grid', 'ndarray', (2, 3)),\n ('lazy', 'Lazy', 0),\n"
        " ('n', 'int', None)]"
    )
    [earlier] = await rig.value("get_history(text='rows')")
    [whole] = await rig.value(f"get_history({earlier['id']!r})")
    assert (earlier["label"], whole["code"], whole["output"]) == ("Make rows", code, "made\n")
    assert await rig.value("[(s['name'], s['summary']) for s in list_scripts()]") == [
        ("tidy", "Tidies up.")
    ]


async def test_what_was_fetched_before_the_budget_ended_is_not_fetched_twice(rig, server):
    rig.configure(max_tool_calls=4)
    await rig.run(PRELUDE)
    code = "tools.s.f.map([{'n': 0}, {'n': 1}])[0].clear(); [call('s/f', n=n) for n in range(2, 6)]"
    failed = await rig.run(code)
    assert 4 in numbers(failed.hint)
    await rig.run("'a cell with no calls'")
    await rig.run(f"tools.s.f(n=4); {cure(failed)}")
    assert await rig.value("done") == [
        {"tool": "s/f", "arguments": {"n": n}, "result": {"tool": "f", "arguments": {"n": n}}}
        for n in range(4)
    ]
    await rig.run("from hermes_kernel.channel import kept_results; kept_results.MAX_BYTES = 3000")
    await rig.run("[tools.s.f(size=1000) for _ in range(4)];")
    assert await rig.value("len(last_results())") == 2


@pytest.mark.shared_kernel
async def test_a_result_of_a_mistaken_form_gets_a_hint_that_leads_to_its_value(rig, server):
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    blocks = {"content": [image, *text_reply("a page")["content"]]}
    in_dict = text_reply("", structuredContent={"type": "text", "content": "a page"})
    await rig.run(f"{PRELUDE}\nimport json, re")
    for reply, uses, value in [
        (in_dict, ["{}.splitlines()[0]", "re.findall('.+', {})[0]", "{}[:9]", "'' + {}"], "a page"),
        (text_reply('{"content": "a page"}'), ["{}.strip()"], "a page"),
        (blocks, ["re.findall('.+', {})[0]", "{}.strip()"], "a page"),
        (text_reply('{"next": [], "rows": [1, 2]}'), ["{}[0]", "{}[:1][0]"], 1),
    ]:
        for use in uses:
            failed = await rig.run(f"result = tools.s.f(reply={reply!r})\n{use.format('result')}")
            assert mentions(failed.hint, "s/f"), use
            assert await rig.value(use.format(re.search(r"result\[.*\]", failed.hint)[0])) == value

    await rig.run(f"result = tools.s.f(reply={text_reply(str([{'id': 1}]))!r})")
    for code in ("result[0]['id']", "json.loads(result)"):
        parse = cure(await rig.run(code)).partition("(")[0]
        assert await rig.value(f"{parse}(result)[0]['id']") == 1
    other = await rig.run(f"tools.s.f(reply={text_reply('[draft] a page')!r})['id']")
    assert not mentions(other.hint, "s/f")
    assert (await rig.run("{}.strip()")).hint is None
    assert mentions((await rig.run("json.loads(tools.s.f())")).hint, "parsed")
    assert await rig.value("tools.s.f()['tool']") == "f"


async def test_an_edited_module_gets_a_hint_whose_cure_works(rig):
    (rig.workspace / "pack").mkdir()
    (module := rig.workspace / "pack/util.py").write_text("VALUE = 1")
    assert (await rig.run("from pack import util")).hint is None
    module.write_text("VALUE = 2")
    stale = await rig.run("util.VALUE")
    assert (stale.result, "pack.util" in stale.hint) == ("1", True)
    assert ((await rig.run("1")).hint, (await rig.run("util.NEW")).hint) == (None, stale.hint)
    fresh = await rig.run(f"{cure(stale)}\nutil.VALUE")
    assert (fresh.result, fresh.hint) == ("2", None)


@pytest.mark.parametrize(
    ("settings", "path", "causes"),
    [
        ({"read_only": True}, "a.txt", ["code_execution.read_only", "sandbox.write"]),
        ({}, ".git/config", ["git", "sandbox.write"]),
        ({}, "/usr/a.txt", ["sandbox.write"]),
    ],
)
async def test_a_refused_write_names_its_cause(rig, settings, path, causes):
    subprocess.run(["git", "init", "--quiet", rig.workspace], check=True)
    rig.configure(**settings)
    if (await (await rig.host()).sandbox()).backend != "bubblewrap":
        pytest.skip("only bubblewrap guards files inside the workspace")
    for code in ("open(%r, 'a')", "!touch %r"):
        result = await rig.run(f"import hermes_tools\n{code % path}")
        possible = ("code_execution.read_only", "git", "sandbox.write")
        told = result.hint or result.output.replace(path, "")
        assert [each for each in possible if mentions(told, each)] == causes, told


async def test_a_commit_has_the_users_name_and_nothing_else_of_their_config(rig, monkeypatch):
    (config := rig.folder / "gitconfig").write_text(
        '[user]\nname = "Zoë \\"Z\\" #1"\nemail = z@example.com\n[github]\ntoken = hidden\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    rig.configure(sandbox={"write": [".git"]})
    (planted := rig.workspace / "git").write_text(f"#!/bin/sh\ntouch {rig.folder}/ran")
    planted.chmod(0o755)
    subprocess.run(["git", "init", "--quiet", rig.workspace], check=True)
    commit = "!git commit -q --allow-empty -m x && git log -1 --format='%an %ae' && git config -l"
    output = (await rig.run(commit)).output
    assert (output.splitlines()[0], "hidden" in output) == ('Zoë "Z" #1 z@example.com', False)

    subprocess.run(["git", "config", "user.name", "Local"], cwd=rig.workspace, check=True)
    assert (await rig.run(commit, reset=True)).output.startswith("Local z@example.com")
    monkeypatch.setenv("PATH", str(rig.workspace), prepend=":")
    async with Host(rig.path) as host:
        await (await host.session()).execute("pass")
    assert not (rig.folder / "ran").exists()
