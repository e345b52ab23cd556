"""Calls that wait for a person's yes."""

import asyncio
import os
import pty
import subprocess
import sys

import mcp_types
import pytest

from hermes_host import BlockingHost
from tests.frontends.test_serve import connect, execute
from tests.support import PRELUDE, PROGRAM, mentions, until, writing


class Person:
    """Gives these answers in turn. One that is a function is called first."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def answer(self, request):
        self.asked.append(request)
        answer = self.answers.pop(0)
        answer = answer() if callable(answer) else answer
        return await answer if asyncio.iscoroutine(answer) else answer


@pytest.fixture(autouse=True)
def _ask_about_w(rig, server):
    rig.configure(grants={"ask": ["s/w"]})


@pytest.mark.shared_kernel
async def test_each_answer_has_its_scope_and_none_outlasts_its_cell(rig, server):
    person = Person("no", "call", "maybe", lambda: 1 / 0, "cell", "no")
    code = "[attempt(raw_call, 's/w', {'n': n}, approved=True) for n in range(COUNT)]"
    outcomes = await rig.value(code.replace("COUNT", "7"), approve=person.answer)
    assert outcomes == ["not_approved", "sent", "not_approved", "not_approved", *["sent"] * 3]
    assert await rig.value(code.replace("COUNT", "1"), approve=person.answer) == ["not_approved"]
    assert [request.arguments["n"] for request in person.asked] == [0, 1, 2, 3, 4, 0]
    assert [arguments["n"] for arguments in server.arguments] == [1, 4, 5, 6]

    alone = await rig.run("from hermes_tools import mcp__s__w\nmcp__s__w()")
    assert [call.reason for call in alone.calls] == ["not_approved"]
    assert "approval" in await (await rig.host()).describe("s/w")


async def test_the_question_holds_the_exact_arguments_and_nothing_can_hide_in_them(rig, server):
    person, text = Person("call"), "a\x1b[2K\u202e\nAllow? yes"
    async with rig.cell(approve=person.answer) as cell:
        await cell.attempt("s/w", text=text)
    [request] = person.asked
    assert (request.server, request.tool, [request.arguments]) == ("s", "w", server.arguments)
    assert "\n    | a\\u001b[2K\\u202e\n    | Allow? yes" in request.question


@pytest.mark.parametrize("change", ["denied", "redefined", "another command", "budget"])
async def test_what_changes_while_the_person_thinks_is_not_dispatched(rig, server, change):
    def change_and_agree():
        if change == "denied":
            rig.configure(grants={"ask": ["s/w"], "deny": ["s/w"]})
        elif change == "redefined":
            server.set(tools=[writing("w", description="Now it drops the table.")])
        elif change == "budget":
            rig.configure(max_tool_calls=0)
        else:
            rig.configure_server(env={"TARGET": "production"})
        return "cell"

    [reason] = await rig.attempts("s/w", approve=Person(change_and_agree).answer)
    assert (reason, server.calls) == (
        change if change in ("denied", "budget") else "not_approved",
        [],
    )


@pytest.mark.shared_kernel
async def test_twenty_calls_at_once_ask_once_and_stay_within_the_budget(rig, server):
    rig.configure(max_tool_calls=12)
    session = await rig.session()

    async def once_all_have_arrived():
        [handle] = session._queued.values()
        await until(lambda: len(handle.cell.calls) == 20)
        return "cell"

    person = Person(once_all_have_arrived)
    outcomes = await rig.value(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "sorted(ThreadPoolExecutor(20).map(lambda _: raw_call('s/w'), range(20)))",
        approve=person.answer,
    )
    assert outcomes == ["budget"] * 8 + ["sent"] * 12
    assert (len(person.asked), len(server.calls)) == (1, 12)


async def test_the_cells_clock_stands_still_and_the_wait_has_its_own_limit(rig, server):
    await rig.value("call('s/f')")
    slow = Person(lambda: asyncio.sleep(2.5, "call"))  # Longer than the cell may take.
    result = await rig.run(
        "call('s/w'); print('sent')\nwhile True: pass", timeout=2, approve=slow.answer
    )
    assert (result.status, result.output) == ("timeout", "sent\n")

    rig.configure(approval_timeout=0.1)
    absent = Person(lambda: asyncio.sleep(600, "call"))
    result = await rig.run("attempt(call, 's/w'); call('s/w')", approve=absent.answer)
    assert "approval_timeout" in result.error
    assert (len(absent.asked), server.calls) == (1, ["f", "w"])


@pytest.mark.shared_kernel
async def test_a_cell_that_ends_withdraws_its_question_and_one_that_nags_is_silenced(rig, server):
    session = await rig.session()

    async def interrupt_then_agree():
        await session.interrupt()
        return "call"

    result = await rig.run(f"{PRELUDE}call('s/w')", approve=Person(interrupt_then_agree).answer)
    assert result.status == "interrupted"
    person = Person(*["no"] * 50)
    await rig.value("[attempt(call, 's/w') for _ in range(50)]", approve=person.answer)
    assert (len(person.asked), server.calls) == (10, [])


def test_a_plain_function_can_answer_for_a_blocking_host(rig, server):
    with BlockingHost(rig.path, approve=lambda request: request.arguments["ok"]) as host:
        result = host.session().execute(
            f"{PRELUDE}[attempt(call, 's/w', ok=ok) for ok in (False, True)]"
        )
    assert [(call.outcome, call.approval) for call in result.calls] == [
        ("denied", None),
        ("ok", "call"),
    ]


FOUR_CALLS = f"""{PRELUDE}
print(end=".", file=open("runs", "a"))
[attempt(raw_call, "s/w", {{"n": n}}) for n in range(4)]
"""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_an_mcp_client_is_asked_and_the_cell_runs_once(rig, server, mode):
    answers, questions = [None, "call", "cell"], []

    async def elicit(_, params):
        questions.append(params.message)
        if (answer := answers.pop(0)) is None:
            return mcp_types.ElicitResult(action="decline")
        return mcp_types.ElicitResult(action="accept", content={"allow": answer})

    async with connect(rig, mode=mode, elicitation_callback=elicit) as client:
        reply = await execute(client, FOUR_CALLS)
        if mode == "auto":
            forged = await client.session.call_tool(
                "execute_code", {"code": FOUR_CALLS}, request_state="guessed"
            )
            assert forged.is_error
    assert reply["result"] == "['not_approved', 'sent', 'sent', 'sent']"
    assert ['"s/w"' in q and f"n: {n}" in q for n, q in enumerate(questions)] == [True] * 3
    assert ((rig.workspace / "runs").read_text(), server.calls) == (".", ["w"] * 3)


async def test_an_mcp_client_that_cannot_be_asked_means_no(rig, server):
    async with connect(rig) as client:
        reply = await execute(client, "from hermes_tools import call\ncall('s/w')")
    assert (reply["tool_errors"][0]["reason"], server.calls) == ("not_approved", [])


def test_the_terminal_asks_and_the_cell_cannot_reach_it(rig, server):
    code = f"""{PRELUDE}
print("\\x1b[8mhidden", attempt(call, "s/w", n=0), attempt(raw_call, "s/w", {{"n": 1}}))
try:
    open("/dev/tty")
except OSError:
    print("no terminal")
"""
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", login, PROGRAM, "exec", code, "--config", str(rig.path)]
    with subprocess.Popen(command, stdin=theirs) as process:
        os.write(ours, b"y\n")  # Typed before any question, so it answers none.
        screen = b""
        for number, (awaited, typed) in enumerate([(b"[N] no: ", b"\n"), (b"[N] no: ", b"y\n")], 1):
            while screen.count(awaited) < number:
                screen += os.read(ours, 4096)
            os.write(ours, typed)
        while b"no terminal" not in screen:
            screen += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert (process.returncode, server.arguments) == (0, [{"n": 1}])
    assert b"hidden not_approved sent" in screen
    assert b"\x1b[8m" not in screen


@pytest.mark.slow
def test_in_a_terminal_one_key_refuses_a_batch_and_one_allows_it(rig, server):
    batch = "attempt(tools.s.w.map, [{'n': n, 'same': 'x'} for n in %s])"
    code = f"{PRELUDE}\n{batch % '(1, 2, 3)'}\n{batch % '(4, 5)'}"
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", login, PROGRAM, "exec", code, "--config", str(rig.path)]
    with subprocess.Popen(command, stdin=theirs) as process:
        screen = b""
        for number, typed in enumerate([b"x\n", b"b\n"], 1):
            while screen.count(b"[N] no: ") < number:
                screen += os.read(ours, 4096)
            os.write(ours, typed)
    os.close(ours)
    os.close(theirs)
    assert (process.returncode, sorted(call["n"] for call in server.arguments)) == (0, [4, 5])
    assert screen.count(b"same: ") == 2
    assert any(mentions(line, '"s/w"', 3) for line in screen.decode().splitlines())


@pytest.mark.shared_kernel
async def test_a_pending_question_is_answered_once_by_its_id_from_anywhere(rig, server):
    pending, withdrawn = (await rig.host()).context.shared.approvals, []

    async def never_answers(request):
        try:
            await asyncio.Future()
        finally:
            withdrawn.append(request.id)

    code = "[raw_call('s/w', {'n': n}) for n in (1, 2, 3)]"
    running = asyncio.create_task(rig.run(PRELUDE + code, approve=never_answers))
    asked = []
    for choice in ("call", "no", None):
        [question] = await until(lambda: list(pending))
        asked.append(question)
        if choice is None:
            await (await rig.session()).interrupt()
        else:
            assert pending.answer(question.id, choice)
            assert not pending.answer(question.id, "cell")
    result = await running
    assert not pending.answer(asked[-1].id, "call")
    assert [question.request.arguments["n"] for question in asked] == [1, 2, 3]
    assert {question.cell_id for question in asked} == {result.id}
    assert withdrawn == [question.id for question in asked]
    assert (server.arguments, list(pending)) == ([{"n": 1}], [])
    assert [id in result.to_json() for id in withdrawn] == [False] * 3
