"""Rules, limits and `why` on a running host."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hermes_host.config.models import ServerConfig
from hermes_host.tools.servers.throttle import Throttle
from tests.support import PRELUDE, mentions, numbers, reading, run_program, until, writing
from tests.tools.test_approvals import Person

FILESYSTEM = os.environ.get("HERMES_TESTS_FILESYSTEM_SERVER")
SCHEMA = {"type": "object", "properties": {"from": {"type": "string"}, "n": {"type": "integer"}}}


@pytest.fixture
def shop(rig):
    rig.configure(
        grants={
            "allow": [{"tool": "s/w", "when": {"from": "acme"}}],
            "ask": [{"tool": "s/w", "when": {"from": "acme", "n": {"min": 100}}}],
            "deny": [{"tool": "s/f", "when": {"n": 13}}],
        }
    )
    return rig.add_server(
        tools=[reading("f", inputSchema=SCHEMA), writing("w", inputSchema=SCHEMA)]
    )


async def test_every_way_to_call_meets_the_rule_under_the_arguments_own_name(rig, shop):
    outcomes = await rig.value(
        "w = tools.s.w\n"
        "ways = [w, w.raw, lambda **a: call('s/w', a), lambda **a: w.map([a])]\n"
        "[[attempt(way, from_='evil', n=1) for way in ways], raw_call('s/w', {'from': 'evil'}),"
        " w(from_='acme', n=1)['arguments']]"
    )
    refused = "arguments_not_allowed"
    assert outcomes == [[refused] * 4, refused, {"from": "acme", "n": 1}]
    assert shop.calls == ["w"]


async def test_why_describe_and_the_history_name_the_rule(rig, shop):
    host = await rig.host()
    calls = [{"from": "acme", "n": 1}, {"from": "acme"}, {"from": "evil"}, {"from": 1}]
    verdicts = [await host.why("s/w", call) for call in calls] + [await host.why("s/nothing")]
    assert [(found.verdict, found.reason) for found in verdicts] == [
        *(("allow", None), ("ask", None), ("deny", "arguments_not_allowed")),
        *(("deny", "invalid_arguments"), ("deny", "unknown_tool")),
    ]
    assert mentions(verdicts[1].detail, "'n'", "number")
    asked, allowed, otherwise = (await host.describe("s/w")).splitlines()[-3:]
    assert mentions(asked, "approval", "s/w", "from", '"acme"', "n", 100)
    assert (mentions(allowed, "s/w", "from", '"acme"'), numbers(allowed)) == (True, [])
    assert mentions(otherwise, "refused")
    assert (shop.calls, await host.history()) == ([], [])

    async with rig.cell(approve=lambda _: True) as cell:
        for call in calls[:3]:
            await cell.attempt("s/w", **call)
    await rig.attempts("s/f")
    await rig.attempts()
    [written] = await host.history(calls="written", whole=True)
    assert [call["rule"] for call in written["calls"]] == [found.rule for found in verdicts[:3]]
    refused = await host.history(calls="refused")
    assert [(c["calls_written"], c["calls_refused"]) for c in refused] == [(0, 1), (2, 1)]


async def test_a_glob_stops_vouching_once_the_server_marks_the_tool(rig):
    server = rig.add_server(tools=[writing("get_a"), writing("get_b")])
    rig.configure_server(read_only_tools=["get_*", "get_b"])
    rig.configure(catalog_max_age=0, max_write_calls=0)
    assert await rig.attempts("s/get_a", "s/get_b") == ("sent", "sent")
    for hints in ({"readOnlyHint": False}, {"destructiveHint": True}, {"readOnlyHint": "false"}):
        server.set(tools=[writing(name, annotations=hints) for name in ("get_a", "get_b")])
        assert await rig.attempts("s/get_a", "s/get_b") == ("not_read_only", "sent")


async def test_a_rule_that_cannot_do_what_was_meant_is_warned_of(rig, shop):
    rig.configure_server(read_only_tools=["gte_*"])
    rules = [{"tool": "s/w", "when": {"form": "a"}}, {"tool": "s/f", "when": {"n": 1}}]
    rig.configure(grants={"allow": [*rules, {"tool": "s/x", "max_calls": 1}]})
    await (host := await rig.host()).wait_for_servers()
    warnings = "\n".join(host.warnings())
    for words in ("'gte_*'", "'s/x'", "'form'", "'s/f'"):
        assert words in warnings


async def test_a_call_waits_its_turn_and_then_meets_the_gate(rig, server):
    rig.configure_server(rate_limit="2/hour")
    async with rig.cell() as first, rig.cell() as second:
        assert [await first.attempt(f"s/{t}") for t in "fwf"] == ["sent", "not_read_only", "sent"]
        waiting = [asyncio.create_task(cell.attempt("s/f")) for cell in (first, second)]
        await until(lambda: second.guest._cell.calls)
        rig.configure(grants={"deny": ["s/f"]})
        rig.configure_server(rate_limit="100/hour")
        assert await asyncio.gather(*waiting) == ["denied", "denied"]
    assert server.calls == ["f", "f"]


async def test_each_round_counts_for_the_rate_limit_and_keeps_its_turn(rig, server):
    rig.configure_server(rate_limit="2/hour", max_concurrency=1)
    throttle = (await rig.host()).catalog.throttle("s")
    async with rig.cell() as cell:
        calls = asyncio.create_task(cell.map("s/f", [{"rounds": 2}, {}]))
        await until(lambda: throttle._waiting_to_go_on or calls.done())
        assert len(server.calls) == 2
        rig.configure_server(rate_limit="3/hour")
        await until(lambda: len(server.calls) == 3)
        rig.configure_server(rate_limit="4/hour")
        assert await calls == ["sent", "sent"]
    assert server.arguments == [{"rounds": 2}] * 3 + [{}]


async def test_one_users_queue_of_calls_does_not_go_ahead_of_another_users_call():
    throttle, limits, order = Throttle(), ServerConfig(command="x", max_concurrency=1), []

    async def call(identity):
        await throttle.take(lambda: limits, identity)
        order.append(identity)
        await asyncio.sleep(0)
        throttle.give_back(was_used=False)

    await asyncio.gather(*map(call, "aaaaab"))
    assert "".join(order) == "aabaaa"


async def test_no_period_holds_more_calls_than_the_rate(rig, server):
    rig.configure_server(rate_limit="3/s")
    started = time.monotonic()
    async with rig.cell() as cell:
        assert await cell.map("s/f", [{"n": n} for n in range(4)]) == ["sent"] * 4
    assert time.monotonic() - started >= 1
    assert [call["n"] for call in server.arguments] == [0, 1, 2, 3]


async def test_no_more_calls_are_open_than_max_concurrency_and_a_question_holds_no_turn(
    rig, server
):
    rig.configure_server(max_concurrency=2)
    rig.configure(grants={"ask": ["s/w"]})
    await (host := await rig.host()).wait_for_servers()
    link, open_calls, counts = host.catalog.servers["s"], [], []
    request, reads_are_done = link.request, asyncio.Event()

    async def counted(*call):
        open_calls.append(call)
        counts.append(len(open_calls))
        try:
            return await request(*call)
        finally:
            open_calls.pop()

    async def agree(_):
        return await reads_are_done.wait()

    link.request = counted
    async with rig.cell(approve=agree) as asker, rig.cell() as reader:
        writes = asyncio.create_task(asker.map("s/w", [{}] * 3))
        await until(lambda: list(host.context.shared.approvals))
        assert await reader.map("s/f", [{}] * 10) == ["sent"] * 10
        reads_are_done.set()
        assert await writes == ["sent"] * 3
    assert max(counts) == 2


@pytest.mark.slow
def test_the_why_command(rig, shop):
    def why(*words):
        return run_program("why", *words, "--config", rig.path)

    found = json.loads(why("mcp__s__f", '{"n": 13}', "--json").stdout)
    assert (found["verdict"], found["reason"]) == ("deny", "denied")
    assert 'Allowed: s/w when from is "acme".' in why("s/w").stdout
    done = why("s/w", "{from: acme}")
    assert (done.returncode, "JSON" in done.stderr, shop.calls) == (2, True, [])


@pytest.mark.slow
async def test_the_real_git_server_writes_only_inside_the_rule(rig):
    def git(folder, *words):
        return subprocess.check_output(["git", "-C", folder, *words], text=True)

    ours, _ = repositories = [rig.folder / name for name in ("ours", "other")]
    for folder in repositories:
        git(rig.folder, "init", "--quiet", folder.name)
        for number in range(41):
            (folder / f"{number}.txt").touch()
    rig.configure_server("git", command=str(Path(sys.executable).with_name("mcp-server-git")))
    rig.configure_server("git", sandbox={"write": list(map(str, repositories))})
    inside = {"repo_path": {"under": str(ours)}}
    grants = {"allow": [{"tool": "git/git_add", "when": inside | {"files": "0.txt"}}]}
    rig.configure(
        grants=grants
        | {"ask": [{"tool": "git/git_add", "when": inside | {"files": {"not": "0.txt"}}}]}
    )
    person = Person("batch")
    outcomes = await rig.value(
        f"add, ours = tools.git.git_add, {str(ours)!r}\n"
        "add(repo_path=ours, files=['0.txt'])\n"
        "add.map([{'repo_path': ours, 'files': [f'{n}.txt']} for n in range(1, 41)], 1)\n"
        "attempt(add, repo_path=ours + '/../other', files=['0.txt'])",
        approve=person.answer,
    )
    assert (outcomes, len(person.asked)) == ("arguments_not_allowed", 1)
    assert [len(git(folder, "ls-files").split()) for folder in repositories] == [41, 0]


@pytest.mark.slow
@pytest.mark.skipif(not FILESYSTEM, reason="HERMES_TESTS_FILESYSTEM_SERVER is not set")
async def test_the_real_filesystem_server_takes_forty_writes_on_one_yes(rig):
    root = rig.folder / "files"
    for name in ("reports", "drafts"):
        (root / name).mkdir(parents=True)
    (root / "reports/link").symlink_to(root)
    rig.configure_server("files", command=FILESYSTEM, args=[str(root)])
    allow, ask = (
        [{"tool": "files/write_file", "when": {"path": {"under": str(root / name)}}}]
        for name in ("reports", "drafts")
    )
    rig.configure(grants={"allow": allow, "ask": ask})
    person = Person("batch", "no")
    result = await rig.run(
        f"""{PRELUDE}
write, root = tools.files.write_file, {str(root)!r}
write(path=f"{{root}}/reports/a", content="")
outside = "b", "reports/../b", "reports/link/b"
print([attempt(write, path=f"{{root}}/{{path}}", content="") for path in outside])

class Changing(dict):
    def items(self):  # Once for the question, and once for the call.
        before, self["content"] = dict(self), "changed"
        return before.items()

items = [{{"path": f"{{root}}/drafts/{{n}}", "content": "shown"}} for n in range(41)]
write.map([*items[:40], Changing(items[40])], return_exceptions=True)
""",
        approve=person.answer,
    )
    assert result.output == f"{['arguments_not_allowed'] * 3}\n", result.error
    assert [[call["content"] for call in r.batch] for r in person.asked] == [
        ["shown"] * 41,
        ["changed"],
    ]
    assert [path.read_text() for path in (root / "drafts").iterdir()] == ["shown"] * 40
    assert sorted(path.name for path in root.iterdir()) == ["drafts", "reports"]
    assert (root / "reports/a").exists()
