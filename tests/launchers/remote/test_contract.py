"""What holds wherever the kernel runs. No test here knows which launcher it is on."""

import hashlib
import os
import secrets
from contextlib import aclosing

import pytest

from hermes_host import End, Output
from tests.sandbox.stage import WORKS, git, save_as_an_editor, write
from tests.support import reading, writing

pytestmark = [pytest.mark.usefixtures("launcher"), pytest.mark.timeout(300)]


async def test_the_gate_decides_each_call_and_a_refused_one_reaches_no_server(rig):
    server = rig.add_server(tools=[reading("f"), reading("control"), writing("w")])
    stranger = rig.add_server("stranger")
    rig.configure_server("stranger", trust="untrusted")
    rig.configure(catalog_max_age=3600, max_tool_calls=10)

    code = "from hermes_tools import mcp__s__f\nmcp__s__f(a=1)"
    assert await rig.value(code) == {"tool": "f", "arguments": {"a": 1}}
    code = "attempt(tools.s.w), raw_call('s/w'), attempt(tools.stranger.f), raw_call('stranger/f')"
    assert await rig.value(code) == ("not_read_only", "not_read_only", "untrusted", "untrusted")
    assert (server.calls, stranger.calls) == (["f"], [])

    code = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(50) as pool:
    outcomes = list(pool.map(lambda n: attempt(tools.s.f, n=n), range(50)))
are_own = all(o == 'budget' or o['arguments'] == {'n': n} for n, o in enumerate(outcomes))
outcomes.count('budget'), are_own"""
    assert await rig.value(code) == (40, True)
    assert server.calls == ["f"] * 11

    code = """
import threading
go, late = threading.Event(), []
thread = threading.Thread(target=lambda: (go.wait(), late.append(attempt(tools.s.f))))
thread.start()"""
    await rig.value(code)
    code = "go.set(); thread.join(); late, hermes_tools.budget()['remaining']"
    assert await rig.value(code) == (["cell_ended"], 10)
    assert server.calls == ["f"] * 11

    downgraded = [writing("f"), reading("control")]
    code = f"""
f = tools.s.f
before = f()['tool']
tools.s.control(set_state={{'tools': {downgraded}}}, announce=True)
before, attempt(f), raw_call('s/f')"""
    assert await rig.value(code) == ("f", "not_read_only", "not_read_only")
    assert server.calls == [*["f"] * 12, "control"]


async def test_a_timeout_keeps_variables_and_a_killed_kernel_is_reported(rig, server):
    await rig.value("x = 42\ntools.s.f()")
    for endless in (
        "while True: pass",
        "tools.s.f(sleep=600)",
        "import os; os.system('sleep 600')\nwhile 1: pass",
    ):
        result = await rig.run(endless, timeout=1)
        assert (result.status, result.kernel.state_reset) == ("timeout", False)
        assert await rig.value("x") == 42

    await rig.value("import os\nopen(os.environ['TMPDIR'] + '/kept', 'w').write('still here')")
    result = await rig.run("tools.s.f(last=True)\nprint('z' * 100_000)\nos.kill(os.getpid(), 9)")
    assert (result.error_kind, result.kernel.state_reset) == ("kernel_died", True)
    assert "SIGKILL" in result.error
    assert result.stdout_bytes_total == 100_001

    code = f"""
import os
kept = open(os.environ['TMPDIR'] + '/kept').read()
'x' in globals(), kept, len(open({result.stdout_spill_path!r}).read()), tools.s.f()['tool']"""
    assert await rig.value(code) == (False, "still here", 100_001, "f")
    assert server.arguments.count({"last": True}) == 1, "the cell must not run again"


async def test_large_values_output_and_forked_callers_all_cross(rig, server):
    code = "text = tools.s.f(size=10_000_000)\nlen(text), set(text)"
    assert await rig.value(code) == (10_000_000, {"x"})
    code = """
import os
sent = os.urandom(4_000_000).hex()
tools.s.f(text=sent)['arguments']['text'] == sent"""
    assert await rig.value(code)

    result = await rig.run("for n in range(300_000): print(n)")
    code = f"open({result.stdout_spill_path!r}).read().split() == list(map(str, range(300_000)))"
    assert await rig.value(code)

    code = """
import multiprocessing
def ask(n):
    return tools.s.f(n=n)['arguments']['n']
with multiprocessing.get_context('fork').Pool(3) as pool:
    answers = pool.map(ask, range(9))
import dill
answers, dill.loads(dill.dumps(lambda: 7))()"""
    assert await rig.value(code) == (list(range(9)), 7)

    for n in range(30):
        result = await rig.run(f"os.write(1, b'out {n}'); os.write(2, b'err {n}');")
        assert result.output == f"out {n}\n--- stderr ---\nerr {n}"


async def test_a_slow_reader_holds_the_cell_back_and_can_still_interrupt_it(rig, server):
    session = await rig.session()
    await rig.value("tools.s.f()")
    flood = "sent = 0\nwhile True:\n    print('x' * 9999)\n    sent += 10_000"
    received = 0
    async with aclosing(session.stream(flood, timeout=2)) as events:
        async for event in events:
            if isinstance(event, Output):
                if not received:  # Queued behind the flood, so it ends after the timeout.
                    sent = int((await session.execute("sent")).result)
                received += len(event.text)
    assert isinstance(event, End)
    assert (event.result.status, event.result.kernel.state_reset) == ("timeout", False)
    assert sent <= received < 5_000_000


SEARCH = """
import glob, os
def read(path):
    try:
        return open(path, 'rb').read()
    except OSError:
        return b''
files = [*glob.glob('/proc/*/environ'), *glob.glob('/proc/*/cmdline'), *glob.glob('*'), *{paths!r}]
seen = b''.join(map(read, files)) + repr(os.environ).encode()
found = [secret[::-1].encode() in seen for secret in {reversed!r}]
found, os.environ['GIVEN'], os.environ['PASSED']
"""


async def test_no_secret_of_the_hosts_is_within_a_cells_reach(rig, server, monkeypatch):
    of_host, of_server, given, passed = (secrets.token_hex(12) for _ in range(4))
    monkeypatch.setenv("HOST_TOKEN", of_host)
    monkeypatch.setenv("PASSED", passed)
    rig.configure_server(env={"API_TOKEN": of_server})
    rig.configure(env={"GIVEN": given}, env_passthrough=["PASSED"])
    await rig.value("tools.s.f()")

    # Reversed, so that neither the cell's source nor the redaction of results can hide a find.
    sought = [text[::-1] for text in (of_host, of_server, given)]
    code = SEARCH.format(paths=[os.fspath(rig.path)], reversed=sought)
    assert await rig.value(code) == ([False, False, True], given, passed)
    told = (await (await rig.host()).sandbox()).backend
    assert (await rig.run("1")).kernel.sandbox == told != "none"


async def test_snapshots_artifacts_and_one_shot_runs_cross(rig, server):
    host, session = await rig.host(), await rig.session()
    code = """
import hashlib, os
from hermes_tools import artifact, mcp__s__f as f
data = os.urandom(9_000_000)
def digest():
    return hashlib.sha256(data).hexdigest()
artifact('data.bin', data)['id'], digest()"""
    stored, digest = await rig.value(code)
    _, path = await host.artifact(stored)
    assert hashlib.sha256(path.read_bytes()).hexdigest() == digest

    await session.snapshot()
    await rig.value("data = b''")
    assert await session.restore() == {}
    assert await rig.value("digest(), f()['tool']") == (digest, "f")

    assert (await host.run_python("print('data' in globals())")).output == "False\n"


async def test_values_go_in_and_come_out(rig):
    session, data = await rig.session(), secrets.token_bytes(9_000_000)
    await session.execute("out = {'back': data[::-1], 'n': n + 1}", inputs={"data": data, "n": 1})
    assert await session.get("out") == {"back": data[::-1], "n": 2}


async def test_a_repository_is_read_only_and_env_files_stay_hidden(rig, launcher, monkeypatch):
    git(rig.workspace, "init")
    env = write(rig.workspace / ".env", "A=b")
    if launcher in ("ssh", "ray"):  # A named workspace is writable.
        rig.configure(launcher=rig.settings["launcher"] | {"workspace": str(rig.workspace)})
    else:
        del rig.settings["workspace"]
        rig.save()
        monkeypatch.chdir(rig.workspace)
    probes = {
        "read .env": "assert open('.env').read()",
        "change .git": "open('.git/config', 'a').close()",
        "change the project": "open('new', 'w').close()",
        "write in OUT": "(hermes_tools.OUT / 'result').touch()",
    }
    code = f"{WORKS}\n[name for name, statement in {probes!r}.items() if works(statement)]"
    expected = ["change the project"] * (launcher in ("ssh", "ray")) + ["write in OUT"]
    assert await rig.value(f"x = 1\n{code}") == expected
    assert (rig.workspace / ".hermes/out/result").exists()
    save_as_an_editor(env, "A=c")
    assert await rig.value(f"x += 1\n{code}") == expected
