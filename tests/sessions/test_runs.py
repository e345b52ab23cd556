"""One-shot runs and saved scripts."""

import json

import pytest

from hermes_host import HostError, NotFound, SessionError
from tests.support import mentions, numbers


@pytest.fixture
def save(rig):
    def save(name, text, folder=rig.workspace):
        (path := folder / ".hermes/scripts" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return save


async def test_a_run_is_fresh_has_true_line_numbers_and_evicts_no_session(rig):
    rig.configure(max_session_kernels=1, checkpoint="off", max_output_bytes=1000)
    await rig.run("x = 1")
    host = await rig.host()
    result = await host.run_python("\n\nprint('y' * 5000)\nx\n", label="try")
    assert "line 4" in result.error
    assert "NameError" in result.error
    assert mentions(result.output, "artifact", "output.txt")
    assert (await host.artifact(result.artifacts[0].id))[1].read_text() == "y" * 5000 + "\n"
    assert (await rig.run("x")).result == "1"
    assert (await host.history(result.id))[0]["label"] == "try"


async def test_a_command_gives_its_status_and_stays_off_the_command_line(rig):
    script = (
        "echo out; echo err >&2; cat /proc/$$/cmdline | grep -c marker-[t]ext # marker-text\nexit 3"
    )
    result = await (await rig.host()).run_command(script)
    assert result.output == "out\n0\n--- stderr ---\nerr\n"
    assert (result.exit_code, numbers(result.error)) == (3, [3])
    slow = await (await rig.host()).run_command("echo begun; sleep 600", timeout=1)
    assert (slow.status, slow.output) == ("timeout", "begun\n")


async def test_steps_share_one_budget_and_serial_ones_stop_at_a_failure(rig, server):
    rig.configure(max_tool_calls=3)
    twice = {"code": "from hermes_tools import call\ncall('s/f'); call('s/f')"}
    steps = [twice, {"command": "print(6 * 7)", "interpreter": "python", "label": "p"}, twice]
    result = await (await rig.host()).run_python(steps=[*steps, {"command": "touch never"}])
    assert [step.status for step in result.steps] == ["success", "success", "error"]
    assert numbers(result.error) == [3, 4, 1], "the step that failed, all steps, and those left"
    assert result.to_dict()["steps"][1].items() >= {"output": "42\n", "label": "p"}.items()
    assert (result.steps[2].calls[1].reason, result.tool_calls_made) == ("budget", 3)
    assert (server.calls, (rig.workspace / "never").exists()) == (["f"] * 3, False)


async def test_parallel_steps_run_at_once_and_their_events_are_told_apart(rig):
    heard = {}

    async def listen(event, step):
        heard[step] = heard.get(step, "") + event.text

    meet = "touch {0}; until [ -e {1} ]; do sleep 0.01; done; echo {0}"
    steps = [{"command": meet.format(*pair)} for pair in ("ab", "ba")]
    result = await (await rig.host()).run_command(steps=steps, parallel=True, on_event=listen)
    assert (result.status, heard) == ("success", {0: "a\n", 1: "b\n"})


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({}, "code.*steps"),
        ({"steps": []}, "steps.*list"),
        ({"steps": [{"code": "open('ran', 'w')"}, {"cod": "1"}]}, r"steps\[1\]"),
        ({"steps": [{"code": "1", "command": "1"}]}, "code.*command"),
        ({"code": "1", "dir": 5}, "dir.*string"),
        ({"code": "1", "timeout": 0}, "timeout"),
    ],
)
async def test_bad_input_names_the_field_and_runs_nothing(rig, arguments, fault):
    host = await rig.host()
    with pytest.raises(SessionError, match=fault):
        await host.run_python(**arguments)
    assert await host.history() == []


async def test_scripts_are_found_from_the_nearest_folder_outward(rig, save):
    users = rig.folder / "xdg_config_home/hermes-kernel/scripts"
    users.mkdir(parents=True)
    (users / "mine.py").write_text('"""The user\'s own.\n\nMore."""\nprint("mine")')
    outer = save("top-files.py", "print('outer')", rig.folder)
    save("top-files.py", "#!/usr/bin/env python\n# Lists files.\ndef count(): return 3\n")
    host = await rig.host()
    listed = [(info.name, info.summary, info.shadows) for info in await host.scripts()]
    assert listed == [("mine", "The user's own.", []), ("top-files", "Lists files.", [str(outer)])]
    assert (await host.run_script("mine")).output == "mine\n"
    with pytest.raises(NotFound, match=f"top-files.*{users}"):
        await host.run_script("topfiles")
    assert await rig.value("from hermes_scripts import top_files\ntop_files.count()") == 3
    assert mentions((await rig.run("from hermes_scripts import mien")).error, "mine")


@pytest.mark.parametrize(
    ("source", "export", "output", "result"),
    [
        ("import sys\nprint(__name__, sys.argv[1:])", None, "__main__ ['a', '-b']\n", None),
        ("def main(argv):\n    return {'got': argv}", None, "", "{'got': ['a', '-b']}"),
        ("import asyncio\nasync def main():\n    return await asyncio.sleep(0, 7)", None, "", "7"),
        ("def main():\n    return [0] * 1200", None, "", str([0] * 1200)),
        ("def main():\n    print(1)\nif __name__ == '__main__':\n    main()", None, "1\n", None),
        ("def f(x, y):\n    return x + y\nif __name__ == '__main__':\n    1/0", "f", "", "'a-b'"),
    ],
)
async def test_a_script_runs_once_by_its_entry_point(rig, save, source, export, output, result):
    save("job.py", source)
    ran = await (await rig.host()).run_script("job", ["a", "-b"], export=export)
    assert (ran.status, ran.output, ran.result) == ("success", output, result)


async def test_a_script_that_exits_gives_its_status_and_no_traceback(rig, save):
    save("job.py", "import argparse\nargparse.ArgumentParser().parse_args()")
    result = await (await rig.host()).run_script("job", ["--bad"])
    assert (result.exit_code, numbers(result.error), "\n" in result.error) == (2, [2], False)
    assert "unrecognized arguments: --bad" in result.output


async def test_phases_see_the_script_and_its_outcome(rig, save):
    phases = {
        "before": "hidden = 1; print('before', script.name, script.args)",
        "prefix": "factor = 2  # ${NOT_A_VARIABLE}",
        "on_success": "print('won', script.result)",
        "on_error": "print('lost', type(script.error).__name__)",
        "suffix": "print('after', script.status, 'hidden' in globals())",
    }
    rig.configure(phases=phases)
    path = save("job.py", "\ndef main(argv):\n    return factor / int(argv[0])")
    host = await rig.host()
    won, lost = await host.run_script("job", ["1"]), await host.run_script("job", ["0"])
    assert won.output == "before job ['1']\nwon 2.0\nafter success False\n"
    assert lost.output == "before job ['0']\nlost ZeroDivisionError\nafter error False\n"
    assert lost.error.splitlines()[1:3] == [
        f'  File "{path}", line 3, in main',
        "    return factor / int(argv[0])",
    ]


async def test_a_link_that_a_cell_laid_does_not_make_the_host_read_for_it(rig, save):
    private = rig.folder / "private"
    private.mkdir()
    (private / "keys.py").write_text("# the private text")
    save("plain.py", "").with_name("keys.py").symlink_to(private / "keys.py")
    host = await rig.host()
    assert "private text" not in str(await host.scripts())
    with pytest.raises(HostError, match=r"keys\.py.*sandbox"):
        await host.run_script("keys")
    assert mentions((await rig.run("import hermes_scripts.keys")).error, "keys.py", "sandbox")
    with pytest.raises(HostError, match=r"keys\.py.*sandbox"):
        await host.runs.run_script(str(private / "keys.py"), [], None, by_user=False)
    assert (await host.run_script(str(private / "keys.py"))).status == "success"


async def test_a_notebook_runs_cell_by_cell_and_renews_no_agents_budget(rig, server):
    rig.configure(max_tool_calls=1)
    sources = ["from hermes_tools import call\ncall('s/f'); print(1)", "call('s/f')\n'end'"]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    (rig.workspace / "n.ipynb").write_text(json.dumps({"cells": cells}))
    host = await rig.host()
    result = await host.run_script("n.ipynb")
    assert (result.output, result.result, result.tool_calls_made) == ("1\n", "'end'", 2)
    agents = await host.runs.run_script("n.ipynb", [], None, by_user=False)
    assert numbers(agents.error)[:2] == [2, 2]
    assert agents.calls[-1].reason == "budget"


async def test_a_notebooks_tags_are_obeyed(rig):
    def save_notebook(*cells):
        cells = [{"cell_type": "code", "source": s, "metadata": {"tags": t}} for s, *t in cells]
        (rig.workspace / "n.ipynb").write_text(json.dumps({"cells": cells}))

    host, expected = await rig.host(), ("1/0", "raises-exception")
    save_notebook(("print(1)", "skip-execution"), expected, ("print(3)",), expected)
    result = await host.run_script("n.ipynb")
    assert (result.status, result.exit_code, result.output) == ("success", 0, "3\n")
    assert (result.error, result.error_kind) == (None, None)

    save_notebook(expected, ("import os; os._exit(1)", "raises-exception"), ("print(3)",))
    assert numbers((await host.run_script("n.ipynb")).error)[:2] == [2, 3]


async def test_a_step_that_waits_for_a_slot_gets_what_is_left_of_the_runs_time(rig):
    rig.configure(max_session_kernels=1)
    host, limits = await rig.host(), {}
    get = host.pool.for_run

    def watched(*options):
        accept = (session := get(*options)).accept
        session.accept = lambda request: limits.setdefault(request.label, accept(request))
        return session

    host.pool.for_run = watched
    steps = [{"code": "import time; time.sleep(0.2)", "label": label} for label in "ab"]
    result = await host.run_python(steps=steps, parallel=True, timeout=100)
    assert limits["a"].cell.timeout == 100
    assert limits["b"].cell.timeout <= 100 - result.steps[0].duration_seconds
