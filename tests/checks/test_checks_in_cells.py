import asyncio
import json
import re

import psutil
import pytest

from hermes_host.checks import mypy_runner
from hermes_host.checks.files import check_file
from hermes_host.checks.hints import Failure, hint_for
from tests.support import mentions, reading, run_program, until

SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "mode": {"enum": ["a", "b"]}},
    "required": ["path"],
    "additionalProperties": False,
}
TOOLS = [reading("f"), reading("fetch", inputSchema=SCHEMA)]
FAULTY = "from hermes_tools import tools\ntools.s.f()\nprint('ran')\ntools.s.fetch()"


async def listed_server(rig):
    """A check waits only briefly for a server that is not listed yet, and then passes the cell."""
    server = rig.add_server(tools=TOOLS)
    await (await rig.host()).tools()
    return server


async def test_a_refused_cell_has_run_nothing_and_its_reset_has_dropped_nothing(rig):
    server = await listed_server(rig)
    first = await rig.run(FAULTY)
    assert (first.status, first.error_kind, first.output) == ("error", "check", "")
    assert mentions(first.error, "line 4", "InvalidArguments", "mcp__s__fetch", "'path'")
    await rig.run("x = 1")
    for code in (FAULTY, "x = = 2"):
        refused = await rig.run(code, reset=True)
        assert (refused.error_kind, refused.kernel.state_reset) == ("check", False)
    assert (await rig.run("x")).result == "1"
    assert server.calls == []


@pytest.mark.shared_kernel
async def test_the_config_decides_what_a_finding_does(rig):
    await listed_server(rig)
    told = {}
    for check, on_error in (("syntax", "warn"), ("syntax", "run"), ("off", "fail")):
        rig.configure(check=check, check_on_error=on_error)
        result = await rig.run(FAULTY)
        assert (result.output, result.error_kind) == ("ran\n", "exception")
        told[on_error] = "line 4" in (result.warning or "")
    assert told == {"warn": True, "run": True, "fail": False}


async def test_what_earlier_cells_did_to_a_name_is_known(rig):
    await listed_server(rig)
    await rig.run("import hermes_tools\nfrom hermes_tools import tools, mcp__s__fetch as g")
    for code in ("g()", "tools.s.fetch()", "hermes_tools.nothing"):
        assert (await rig.run(code)).error_kind == "check"
    await rig.run("def swap():\n  global g\n  g = dict")
    assert (await rig.run("swap(); g()")).result == "{}"
    assert (await rig.run("g()")).result == "{}"
    await rig.run("tools.s.fetch = list")
    assert (await rig.run("tools.s.fetch()")).result == "[]"


@pytest.mark.shared_kernel
async def test_a_tool_that_an_earlier_call_adds_can_be_used_in_the_same_cell(rig):
    await listed_server(rig)
    state = {"tools": [reading("added")]}
    code = f"tools.s.f(set_state={state}, announce=True)\ntools.s.added()['tool']"
    assert (await rig.run(f"from hermes_tools import tools\n{code}")).result == "'added'"


async def test_a_check_that_waits_for_a_server_can_be_interrupted(rig):
    rig.add_server(hang=True)
    await rig.run("x = 1")
    running = asyncio.create_task(rig.run("from hermes_tools import mcp__s__f", reset=True))
    session = await rig.session()
    await until(lambda: any(handle.cell for handle in session._queued.values()))
    await session.interrupt()
    assert ((await running).status, (await rig.run("x")).result) == ("interrupted", "1")


@pytest.mark.slow
async def test_types_are_checked_against_the_stubs_and_earlier_names(rig):
    await listed_server(rig)
    await rig.run("from hermes_tools import mcp__s__fetch as g, tools\ncount = 1")
    for name in ("mypy.py", "mine.py", "hermes_tools.pyi"):
        (rig.workspace / name).write_text("value: str = 1")
    (rig.workspace / "mypy.ini").write_text("[mypy]\nignore_errors = True")
    rig.configure(check="types")

    code = "!true\nif count: g(path=1)\ntools.s.fetch(path='', mode='c')\njson"
    result = await rig.run(code)
    assert result.error_kind == "check"
    assert re.findall(r"line (\d).*\[(.*)\]", result.error) == [
        ("2", "arg-type"),
        ("3", "arg-type"),
        ("4", "name-defined"),
    ]
    assert "`import json`" in result.hint

    sound = "from __future__ import annotations; import mine, asyncio\n"
    sound += "count += 1\nrows = []\nx = 1\nx = 'a'\ndef h(y): return y\n"
    sound += "async with asyncio.timeout(60): display(await g.aio(path=x))"
    result = await rig.run(sound)
    assert result.status == "success", result.error
    assert (await rig.run("ls -la")).status == "success"
    rig.configure(check="strict")
    assert "line 6: Function is missing a type annotation" in (await rig.run(sound)).error

    # Of the same size, and well within the second by which mypy tells a change.
    assert (await rig.run("n: int = 1")).status == "success"
    assert (await rig.run("n: str = 1")).error_kind == "check"

    rig.configure(check_on_error="warn")
    assert "[assignment]" in (await rig.run("n: str = 1")).warning
    rig.configure(check_on_error="run")
    assert (await rig.run("n: str = 1")).warning is None


@pytest.mark.shared_kernel
async def test_a_checker_that_is_late_or_missing_is_reported(rig, monkeypatch):
    rig.configure(check="types")
    monkeypatch.setattr(mypy_runner, "DEADLINE_SECONDS", 0.05)
    late = await rig.run("1")
    assert (late.error_kind, mentions(late.error, "mypy", 0.05)) == ("check", True)
    assert not [child for child in psutil.Process().children() if "mypy" in child.cmdline()]

    monkeypatch.setattr(mypy_runner, "find_spec", lambda _: None)
    result = await rig.run("1")
    assert (result.error_kind, ".[check]" in result.error) == ("check", True)

    rig.configure(check="syntax")
    services = (await rig.host()).context
    verdict = await check_file("1", services.catalog, services.shared.runtime)
    assert (verdict.level, verdict.warnings) == ("syntax", [mypy_runner.MISSING])


@pytest.mark.slow
def test_the_command_checks_a_file_without_running_it(rig):
    server = rig.add_server(tools=TOOLS)

    def check(code, *options):
        (path := rig.folder / "job.py").write_text(code)
        return run_program("check", path, "--config", rig.path, *options)

    faulty = check(FAULTY, "--json")
    [finding] = json.loads(faulty.stdout)["findings"]
    assert (faulty.returncode, finding["line"], finding["kind"]) == (1, 4, "arguments")
    mistyped = check(FAULTY.replace("fetch()", "fetch(path=1)"))
    assert (mistyped.returncode, "job.py:4: Argument" in mistyped.stdout) == (1, True)
    both = check(f"{FAULTY.rstrip()}\ntools.s.fetch(path=1)\nif tools:\n  tools.s.absent", "--json")
    scanned, mistyped, absent = json.loads(both.stdout)["findings"]
    assert (scanned["kind"], mistyped["line"], absent["line"]) == ("arguments", 5, 7)
    assert mistyped["message"].startswith('Argument "path" to "mcp__s__fetch" has')
    assert absent["message"].startswith('"tools.s" has no attribute "absent"')
    rig.configure(expose_mcp_tools=False)
    unchecked = check(FAULTY)
    assert (unchecked.returncode, mentions(unchecked.stderr, "'s'")) == (0, True)
    assert run_program("check", rig.folder / "absent.py").returncode == 2
    assert server.calls == []


async def test_common_failures_get_a_hint_whose_code_runs_on_a_fresh_kernel(rig):
    await listed_server(rig)
    await rig.run("import re\nrows = [1]\nkept = 1")
    await rig.run("kept = 2", reset=True)
    await rig.run("del kept")
    snippets = []
    for code, *words in [
        ("json.dumps(1)", "`import json`"),
        ("Path('.')", "`from pathlib import Path`"),
        ("np.zeros(1)", "`import numpy as np`"),
        ("tools.s.f()", "`from hermes_tools import tools`"),
        ("mcp__s__f()", "`from hermes_tools import mcp__s__f`"),
        ("fetch(path='a')", "`from hermes_tools import mcp__s__fetch as fetch`"),
        ("import tools", "`from hermes_tools import tools`"),
        ("rows", "rows", "reset"),
        ("re.escape('a')", "reset", "`import re`"),
        ("import no_such_package", "no_such_package"),
        ("text = 'a'; text['key']", "string", "json.loads"),
        ("'a'.get('key')", "string", "json.loads"),
        ("input()", "prompt"),
    ]:
        hint = (await rig.run(code)).hint
        assert mentions(hint, *words), code
        snippets += re.findall("`(.*?)`", hint)
    for code in ("kept", "never_defined", "1 / 0"):
        assert (await rig.run(code)).hint is None
    assert len(snippets) >= 10
    for number, snippet in enumerate(snippets):
        result = await rig.run(f"exec({snippet!r}, {{}})", reset=not number)
        assert result.status == "success", snippet


def test_no_hint_imports_a_package_that_the_kernel_lacks():
    assert hint_for(Failure("NameError: name 'pd' is not defined", {}, packages=["numpy"])) is None
