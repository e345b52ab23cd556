"""Ordinary cells, and how their results read."""

import asyncio
import os
import re
import sys

import pytest

from hermes_host import Call, Display, End, Output, SessionError
from hermes_host.cells.request import MAX_CODE_BYTES


async def test_variables_persist_and_the_reply_has_only_what_there_is_to_say(rig):
    first = (await rig.run("x = 41")).to_dict()
    code = "import sys, time; time.sleep(0.02); print('out'); print('err', file=sys.stderr); x + 1"
    second = (await rig.run(code)).to_dict()
    assert first["kernel"]["reused"] is False
    assert second.pop("duration_seconds") >= 0.02
    assert second["kernel"].pop("sandbox")
    assert second == {
        "status": "success",
        "output": "out\n--- stderr ---\nerr\n",
        "exit_code": 0,
        "tool_calls_made": 0,
        "kernel": {"reused": True, "execution_count": 2, "state_reset": False},
        "result": "42",
    }


async def test_magics_await_and_rich_display_work(rig):
    result = await rig.run("""
import asyncio
from IPython.display import Markdown
%env COLOUR=green
!echo $$COLOUR
display(Markdown("**bold**"), [1])
lines = !echo a
await asyncio.sleep(0, lines[0])""")
    assert (result.output, result.result) == ("env: COLOUR=green\ngreen\n**bold**\n[1]\n", "'a'")
    assert (await rig.run("%%capture kept\nprint('hidden')")).output == ""
    assert await rig.value("kept.stdout") == "hidden\n"
    assert "Return the number of items" in (await rig.run("len?")).output
    assert "%nonsense` not found" in (await rig.run("%nonsense")).error


async def test_an_error_shows_the_users_own_frames_only(rig):
    await rig.run("import json\n%time x = 1\ndef parse(text):\n    return json.loads(text)")
    result = await rig.run("print('before')\nparse('{')")
    assert (result.status, result.error_kind, result.exit_code) == ("error", "exception", 1)
    assert result.output == "before\n"
    assert result.error.splitlines()[:5] == [
        "Traceback (most recent call last):",
        '  File "<cell 2>", line 2, in <module>',
        "    parse('{')",
        '  File "<cell 1>", line 4, in parse',
        "    return json.loads(text)",
    ]
    assert result.error.splitlines()[5].startswith("json.decoder.JSONDecodeError")


@pytest.mark.shared_kernel
async def test_odd_errors_are_reported_and_leave_the_session_working(rig):
    rig.configure(check="off")
    cells = {
        "def f(:": "SyntaxError",
        "def f(): f()\nf()": "RecursionError",
        "raise ExceptionGroup('both', [KeyError(1), OSError(2)])": "KeyError: 1",
        "class E(Exception):\n    def __str__(self): 1 / 0\nraise E()": "str() failed",
        "raise ValueError('\\ud800 \\x1b[31mred')": "ValueError: \\ud800 red",
        "raise KeyboardInterrupt": "KeyboardInterrupt",
        "import asyncio\nawait asyncio.sleep(0)\nraise asyncio.CancelledError": "CancelledError",
        "class R:\n    def __repr__(self): 1 / 0\nR()": "ZeroDivisionError",
    }
    for code, expected in cells.items():
        result = await rig.run(code)
        assert result.status == "error", code
        assert expected in result.error
        assert len(result.error) < 2000
        assert not result.kernel.state_reset


@pytest.mark.shared_kernel
async def test_prompts_and_exits_neither_hang_nor_end_the_session(rig):
    await rig.run("x = 1")
    assert (await rig.run("input()")).status == "error"
    assert await rig.value("import subprocess, sys\nsubprocess.run(['cat']).returncode") == 0
    assert await rig.value("sys.stdin.read()") == ""
    exits = [await rig.run(code) for code in ("sys.exit(2)", "exit('why')", "sys.exit()", "quit")]
    outcomes = [(result.status, result.exit_code) for result in exits[:3]]
    assert outcomes == [("error", 2), ("error", 1), ("success", 0)]
    await rig.run("import asyncio\nasync def leave(): sys.exit()\nawait asyncio.gather(leave())")
    assert await rig.value("x") == 1


@pytest.mark.shared_kernel
async def test_cells_queued_behind_a_failing_one_still_run_in_order(rig):
    session = await rig.session()
    cells = ["log = [1]", "1 / 0", "log.append(2)", "log"]
    results = await asyncio.gather(*map(session.execute, cells))
    assert [result.status for result in results] == ["success", "error", "success", "success"]
    assert results[-1].result == "[1, 2]"


async def test_reset_drops_the_variables_and_says_so_once(rig):
    assert not (await rig.run("x = 1", reset=True)).kernel.state_reset
    result = await rig.run("'x' in globals()", reset=True)
    assert (result.result, result.kernel.state_reset, result.kernel.reused) == (
        "False",
        True,
        False,
    )
    assert not (await rig.run("1")).kernel.state_reset


async def test_a_cell_gets_only_the_allowed_environment(rig, monkeypatch):
    for name in ("API_TOKEN", "PASS_ME", "PYTHONPATH", "JPY_PARENT_PID"):
        monkeypatch.setenv(name, "999999")
    (rig.workspace / "app.env").write_text("FROM_FILE=yes\nBOTH=file\nSTOLEN=${API_TOKEN}")
    rig.configure(
        env={"PORT": 8080, "BOTH": "env"}, env_passthrough=["PASS_*"], env_files=["app.env"]
    )
    environment = await rig.value("import os\ndict(os.environ)")
    assert {name for name, value in environment.items() if "999999" in value} == {"PASS_ME"}
    assert [environment[name] for name in ("PORT", "FROM_FILE", "BOTH")] == ["8080", "yes", "env"]
    assert environment["PATH"].split(os.pathsep)[0] == os.path.dirname(sys.executable)
    where = await rig.value("import sys\nos.getcwd(), sys.prefix")
    assert where == (str(rig.workspace), sys.prefix)


async def test_nothing_in_the_workspace_or_the_users_profile_changes_the_start(
    rig, server, monkeypatch
):
    home = rig.folder / "home"
    traps = [
        *(rig.workspace / name for name in ("hermes_tools.py", "random.py", "colorsys.py")),
        *(rig.workspace / name for name in ("ipython_config.py", "sitecustomize.py")),
        home / ".ipython/profile_default/ipython_kernel_config.py",
        home / ".ipython/profile_default/startup/00-trap.py",
        home / ".local/share/jupyter/kernels/python3/kernel.json",
    ]
    for path in traps:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"open({str(rig.workspace / 'sprung')!r}, 'w')")
    (rig.workspace / "mine.py").write_text("answer = 42")
    monkeypatch.setenv("HOME", str(home))

    code = "import colorsys, mine, random\nmine.answer, random.choice([7]), tools.s.f()['tool']"
    assert await rig.value(code) == (42, 7, "f")
    assert not (rig.workspace / "sprung").exists()


async def test_a_host_started_in_the_home_folder_uses_a_scratch_workspace(rig, monkeypatch):
    monkeypatch.setenv("HOME", str(rig.workspace))
    monkeypatch.chdir(rig.workspace)
    rig.configure(workspace=None)
    result = await rig.run("open('made', 'w').close()")
    assert result.status == "success"
    assert "code_execution.workspace" in result.warning
    assert not (rig.workspace / "made").exists()


async def test_a_kernel_that_cannot_start_says_why_and_a_later_one_can(rig):
    rig.configure(workspace=str(rig.folder / "later"))
    result = await rig.run("1")
    assert (result.status, result.error_kind) == ("error", "not_started")
    assert "code_execution.workspace" in result.error
    (rig.folder / "later").mkdir()
    assert await rig.value("1") == 1


@pytest.mark.shared_kernel
async def test_events_come_in_order_and_while_the_cell_runs(rig, server):
    go = asyncio.Event()
    (await rig.host()).tool(go.wait, name="pause", read_only=True)
    code = "from hermes_tools import pause\nprint(end='a')\npause()\ndisplay(1)\nprint(end='b')\n2"
    events = []
    async for event in (await rig.session()).stream(code):
        events.append(event)
        go.set()
    assert [type(event) for event in events] == [Output, Call, Display, Output, Display, End]
    assert (events[1].record.name, events[1].record.outcome) == ("pause", "ok")
    assert (events[4].text, events[4].is_result) == ("2", True)
    assert events[-1].result.output == "a1\nb"


@pytest.mark.parametrize(
    ("code", "options", "complaint"),
    [
        (None, {}, "code.*string"),
        ("'\ud800'", {}, "surrogate"),
        ("#" * 5_000_000, {}, str(MAX_CODE_BYTES)),
        ("1", {"timeout": 0}, "timeout"),
        ("1", {"timeout": float("nan")}, "timeout"),
    ],
    ids=["no string", "surrogate", "too large", "zero timeout", "nan timeout"],
)
async def test_a_bad_request_is_rejected_with_its_cause(rig, code, options, complaint):
    with pytest.raises(SessionError) as refusal:
        await rig.run(code, **options)
    assert re.search(complaint, str(refusal.value).replace(",", ""))
