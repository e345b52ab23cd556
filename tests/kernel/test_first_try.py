"""What saves a model a failed cell: helpers that recall, and hints that name the cause."""

import re
import subprocess

import pytest

from hermes_host import Host
from hermes_stubs.render import fixed
from tests.support import PRELUDE, mentions, numbers, reading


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
