"""`exec`, `tools` and `demo`, run as a user runs them."""

import json
import subprocess
import sys

from tests.support import mentions, run_in_process, run_program


def test_exec_prints_all_the_output_and_the_last_expression(rig, server):
    rig.configure(max_output_bytes=1000)
    code = "from hermes_tools import tools\nprint('é' * 5000)\ntools.s.f()['tool']"
    finished = run_program("exec", "-", "--config", rig.path, input=code)
    assert (finished.returncode, finished.stdout) == (0, "é" * 5000 + "\n'f'\n")


def test_exec_with_json_prints_the_result_object_and_no_dead_path(rig):
    rig.configure(max_output_bytes=1000)
    finished = run_program("exec", "print('x' * 5000); 1 / 0", "--json", "--config", rig.path)
    reply = json.loads(finished.stdout)
    assert (finished.returncode, reply["status"], reply["stdout_truncated"]) == (1, "error", True)
    assert "stdout_spill_path" not in reply
    whole = run_in_process("artifact", reply["artifacts"][0]["id"], "--config", rig.path)
    assert whole.stdout == "x" * 5000 + "\n"


def test_exec_exits_with_124_on_a_timeout(rig):
    finished = run_in_process("exec", "while True: pass", "--timeout", "0.2", "--config", rig.path)
    assert finished.returncode == 124
    assert mentions(finished.stderr, 0.2)


def test_a_bad_config_or_usage_exits_with_2_and_no_traceback(rig):
    rig.configure(max_tool_calls="many")
    for arguments, cause in [
        (["exec", "1", "--config", rig.path], "code_execution.max_tool_calls"),
        (["serve", "--config", rig.folder / "none.yaml"], "none.yaml"),
        (["exec"], "CODE"),
    ]:
        finished = run_program(*arguments)
        assert finished.returncode == 2
        assert cause in finished.stderr
        assert "Traceback" not in finished.stderr


def test_tools_lists_every_tool_and_why_it_cannot_be_called(rig, server):
    rig.add_server("hidden")
    rig.configure_server("down", command="no-such-program")
    rig.configure(expose_mcp_tools=["s", "down"])
    rows = json.loads(run_in_process("tools", "--json", "--config", rig.path).stdout)
    keys = ("name", "server", "tool", "callable", "reason")
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("mcp__down__*", "down", None, False, "unavailable"),
        ("mcp__hidden__f", "hidden", "f", False, "not_exposed"),
        ("mcp__hidden__w", "hidden", "w", False, "not_exposed"),
        ("mcp__s__f", "s", "f", True, None),
        ("mcp__s__w", "s", "w", False, "not_read_only"),
    ]
    table = run_in_process("tools", "--config", rig.path).stdout
    assert mentions(table, "'s/w'", "code_execution.grants.allow")


def test_the_demo_joins_many_calls_reuses_a_variable_and_meets_both_refusals(rig):
    finished = run_program("demo", "--json", cwd=rig.workspace)
    joined, reused, write, overdrawn = json.loads(finished.stdout)
    assert finished.returncode == 0
    assert (joined["tool_calls_made"], "of 4000 orders" in joined["output"]) == (23, True)
    assert (reused["tool_calls_made"], "'late'" in reused["result"]) == (0, True)
    assert write["tool_errors"][0]["reason"] == "not_read_only"
    assert mentions(overdrawn["error"], "BudgetExceeded", 30)


def test_help_imports_nothing_heavy():
    code = "import sys, hermes_host.frontends.cli; print({'mcp', 'pydantic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
